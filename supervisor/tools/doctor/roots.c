/* Whether the roots propagate, and whether they are kubelet's. */
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/mount/share.h"
#include "nsutil/path.h"
#include "supervisor/tools/doctor/checks.h"
#include "supervisor/tools/kubernetes/kubelet.h"
#include "supervisor/volume/roots/propagation.h"

static bool holds_targets(const struct roots *roots, const struct root *root)
{
	return root->level == LEVEL_PUBLISH || !roots_first(roots, LEVEL_PUBLISH);
}

static enum severity severity_of(const struct roots *roots, const struct root *root)
{
	return holds_targets(roots, root) && !root->optional ? SEVERITY_ERROR : SEVERITY_WARNING;
}

/* Roots are often equal or on one mount. Those for targets come first, and only the first is
 * checked. */
static bool shares_an_earlier_mount(const struct doctor_context *context, const struct root *root)
{
	struct mount_place place, earlier;

	for (const struct root *other = context->roots.list; other < root; other++)
		if (mount_table_place(context->table, root->path, &place) &&
		    mount_table_place(context->table, other->path, &earlier) &&
		    place.point == earlier.point)
			return true;
	return false;
}

/* The mount itself is changed, where `run` would bind the root onto itself: an engine looks at the
 * mount of the directory that it binds, which may lie above the root. */
static void report_on_host(struct doctor_context *context, const struct root *root,
			   const char *point)
{
	struct findings *findings = context->findings;
	struct err e;
	bool fixed = context->settings->fix && mount_share(context->table, point, &e) >= 0;

	finding_add(
		findings, fixed ? SEVERITY_FIXED : severity_of(&context->roots, root),
		"root-not-shared", root->name,
		"'%s' %s on the mount '%s', which %s not shared: a plugin's container is refused, "
		"or its mounts stay hidden from the host",
		root->name, fixed ? "lay" : "lies", point, fixed ? "was" : "is");
	finding_set(findings, "mount_point", "%s", point);
	if (fixed)
		finding_remedy(findings, "it is shared until the next boot; restart the plugin's "
					 "container, and install the systemd unit");
	else if (context->settings->fix)
		finding_remedy(findings, "--fix failed: %s", e.msg);
	else
		finding_remedy(findings, "run nssup doctor again with --fix, or use "
					 "'mount --make-rshared' on that mount");
}

/* `mount --make-rshared` in a container starts a group that the host is not in. */
static bool has_peer_on_host(const struct doctor_context *context, const struct root *root)
{
	struct mount_place place;

	return mount_table_place(context->table, root->path, &place) &&
	       mount_table_has_group(context->own_table, place.peer_group);
}

static void report_in_container(struct doctor_context *context, const struct root *root,
				const char *fault)
{
	const struct roots *roots = &context->roots;
	bool targets = holds_targets(roots, root);

	finding_add(context->findings, severity_of(roots, root), "root-not-shared", root->name,
		    "%s root '%s' %s, so %s", targets ? "target" : "staging", root->name, fault,
		    targets ? "the host would not see its mounts and workloads would write to the "
			      "node's own disk"
			    : "its mounts are lost with the container");
	finding_remedy(context->findings, "%s%s%s", roots->preset->propagation_remedy,
		       mntns_is_foreign(&context->ns)
			       ? "; 'nssup prepare --share' fixes a running container"
			       : "",
		       context->settings->fix ? "; --fix works only on the host" : "");
}

static void check_root(struct doctor_context *context, const struct root *root)
{
	const char *fault =
		propagation_fault(&context->roots, root, context->table, context->on_host);
	struct mount_place place;

	/* `run` moves such a staging root into the target root. */
	if (context->roots.preset->persistent_dir && !holds_targets(&context->roots, root))
		return;
	if (!fault && mntns_is_foreign(&context->ns) && !has_peer_on_host(context, root))
		fault = "is on a mount that is shared, but not with the host";
	if (fault && context->on_host && mount_table_place(context->table, root->path, &place))
		report_on_host(context, root, place.point);
	else if (fault)
		report_in_container(context, root, fault);
}

int check_propagation(struct doctor_context *context, struct err *e)
{
	(void)e;
	const struct roots *roots = &context->roots;

	if (context->roots_guessed && !context->on_host) {
		finding_add(
			context->findings, SEVERITY_WARNING, "no-roots", "",
			"this looks like a container, and no root is configured or recorded, so "
			"propagation was not checked");
		finding_remedy(context->findings,
			       "give --orchestrator, --target-root or the plugin's "
			       "--state-dir; on a node such as WSL2 or LXC, --host");
		return 0;
	}
	for (const struct root *root = roots->list; root < roots->list + roots->count; root++)
		if (!shares_an_earlier_mount(context, root))
			check_root(context, root);
	return 0;
}

static void report_kubelet_root(struct doctor_context *context, const char *real,
				const char *evidence)
{
	const struct root *first = &context->roots.list[0];

	finding_add(context->findings, SEVERITY_ERROR, "kubelet-root", real,
		    "kubelet's root is '%s' (%s), but the target root '%s' does not hold its pods",
		    real, evidence, first->name);
	finding_remedy(context->findings,
		       "mount kubelet's root into the plugin's container at the same path, set "
		       "--target-root %s" KUBELET_PODS ", --target-root %s" KUBELET_BLOCK_TARGETS
		       " and --staging-root %s" KUBELET_STAGING
		       ", and register in %s" KUBELET_REGISTRY,
		       real, real, real, real);
}

static int compare_with_process(struct doctor_context *context, const struct kube_value *given,
				struct err *e)
{
	char real[PATH_MAX], target[PATH_MAX + 16], matched[PATH_MAX], evidence[PATH_MAX + 8];

	if (path_clean(real, given->path, strlen(given->path), e) < 0 &&
	    path_resolve(real, given->path, e) < 0)
		return -1;
	snprintf(target, sizeof target, "%s/pods/any", real);
	snprintf(evidence, sizeof evidence, "from %s", given->source);
	if (roots_match(&context->roots, LEVEL_PUBLISH, WIRE_SPAN(target, strlen(target)), matched,
			e) < 0)
		report_kubelet_root(context, real, evidence);
	return 0;
}

/* A pod cannot see kubelet, but its /etc/hosts is a bind of ROOT/pods/UID/etc-hosts. */
static void compare_with_pod(struct doctor_context *context)
{
	const struct roots *roots = &context->roots;
	char pods[LOCATION_SIZE], location[LOCATION_SIZE];
	struct mount_place hosts, place;

	if (!point_locate(context->table, "/etc/hosts", &hosts, pods) ||
	    fnmatch("*/pods/*/etc-hosts", pods, 0) != 0)
		return;
	pods[path_parent_length(pods, path_parent_length(pods, strlen(pods)))] = '\0';
	for (const struct root *root = roots->list; root < roots->list + roots->count; root++)
		if (holds_targets(roots, root) &&
		    point_locate(context->table, root->path, &place, location) &&
		    place.layer.device == hosts.layer.device && path_below(location, pods))
			return;
	pods[path_parent_length(pods, strlen(pods))] = '\0';
	report_kubelet_root(context, pods,
			    "by this pod's /etc/hosts, as a path within that file's filesystem");
}

int check_kubelet_root(struct doctor_context *context, struct err *e)
{
	struct kube_processes running = kube_processes_find();
	struct kubelet kubelet;

	if (context->roots_guessed || !context->roots.preset->labels_mounts)
		return 0;
	if (!kube_processes_node(&running)) {
		compare_with_pod(context);
		return 0;
	}
	if (kubelet_find(&kubelet, e) < 0)
		return -1;
	return compare_with_process(context, &kubelet.flags.of[KUBE_ROOT_DIR], e);
}
