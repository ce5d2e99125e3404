#include "supervisor/tools/flexvolume/layout.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>

#include "nsutil/path.h"
#include "nsutil/text.h"

int layout_find(struct layout *layout, struct err *e)
{
	if (kubelet_find(&layout->kubelet, e) == 0 &&
	    kubelet_read_config(&layout->kubelet, e) == 0 &&
	    manager_find(&layout->manager, &layout->kubelet, e) == 0)
		return 0;
	memset(layout, 0, sizeof *layout);
	kube_value_set(&layout->kubelet.flags.of[KUBE_PLUGIN_DIR], KUBELET_DEFAULT_PLUGIN_DIR,
		       "default", e);
	return -1;
}

const struct kube_value *layout_in_use(const struct layout *layout)
{
	return &layout->kubelet.flags.of[KUBE_PLUGIN_DIR];
}

unsigned long dir_mount_flags(const char *dir)
{
	struct statvfs status;
	char head[PATH_MAX];

	for (size_t length = strlen(dir);; length = path_parent_length(dir, length)) {
		snprintf(head, sizeof head, "%.*s", length ? (int)length : 1, dir);
		if (statvfs(head, &status) == 0)
			return status.f_flag;
		if (length == 0)
			return 0;
	}
}

static bool is_usable(const char *dir)
{
	return !(dir_mount_flags(dir) & (ST_RDONLY | ST_NOEXEC));
}

static bool same_dir(const char *a, const char *b)
{
	char first[PATH_MAX], second[PATH_MAX];
	struct err e;

	if (!*a || !*b)
		return false;
	return path_same_file(AT_FDCWD, a, AT_FDCWD, b) ||
	       (path_resolve(first, a, &e) == 0 && path_resolve(second, b, &e) == 0 &&
		strcmp(first, second) == 0);
}

#define advise(out, ...) text_append(out, LAYOUT_ADVICE_SIZE, "; ", __VA_ARGS__)

/* The file in which a setting stands, if it is one; else `otherwise`. */
static const char *file_of(const struct kube_value *value, const char *otherwise)
{
	return *value->path && value->source[0] == '/' ? value->source : otherwise;
}

static void advise_kubelet(char *out, const struct kubelet *kubelet, const char *dir)
{
	const struct kube_value *now = &kubelet->flags.of[KUBE_PLUGIN_DIR];
	const char *config = file_of(now, kubelet->flags.of[KUBE_CONFIG].path);

	if (kubelet->flags.k3s)
		advise(out, "set \"volume-plugin-dir=%s\" under kubelet-arg in %s, and restart k3s",
		       dir, kubelet->plugin_dir_is_flag ? now->source : K3S_CONFIG);
	else if (!kubelet->plugin_dir_is_flag && *config)
		advise(out, "set \"volumePluginDir: %s\" in %s, and restart kubelet", dir, config);
	else
		advise(out, "set --volume-plugin-dir=%s in %s, and restart kubelet", dir,
		       file_of(now, "kubelet's arguments"));
}

static void advise_manager(char *out, const struct manager *manager, const char *dir)
{
	if (manager->kind == MANAGER_K3S)
		advise(out,
		       "set \"flex-volume-plugin-dir=%s\" under kube-controller-manager-arg in %s, "
		       "and restart k3s",
		       dir, file_of(&manager->dir, K3S_CONFIG));
	else if (manager->kind == MANAGER_POD)
		advise(out,
		       "in %s, set --flex-volume-plugin-dir=%s and mount a hostPath volume with "
		       "\"path: %s\" at \"mountPath: %s\"",
		       manager->manifest, dir, dir, dir);
	else
		advise(out, "start kube-controller-manager%s with --flex-volume-plugin-dir=%s",
		       manager->kind == MANAGER_ABSENT ? ", wherever it runs," : "", dir);
}

const char *layout_advice(char out[LAYOUT_ADVICE_SIZE], const struct layout *layout,
			  const char *dir)
{
	const struct manager *manager = &layout->manager;
	bool moves = !same_dir(layout_in_use(layout)->path, dir);

	*out = '\0';
	if (moves)
		advise_kubelet(out, &layout->kubelet, dir);
	if (manager->kind == MANAGER_ABSENT ? moves : !same_dir(manager->host.path, dir))
		advise_manager(out, manager, dir);
	return out;
}

/* The directory to agree on: one that is named already, if it will do. */
static const char *best_dir(const struct layout *layout, const char *given)
{
	const char *const named[] = { given ?: "", layout_in_use(layout)->path,
				      layout->manager.host.path };

	for (size_t i = 0; i < ARRAY_SIZE(named); i++)
		if (*named[i] && is_usable(named[i]))
			return named[i];
	/* Where /var is noexec, /opt is the usual place for programs. */
	return is_usable(FLEXVOLUME_FALLBACK_DIR)
		       ? FLEXVOLUME_FALLBACK_DIR
		       : "/opt/libexec/kubernetes/kubelet-plugins/volume/exec";
}

static void check_mount(struct findings *findings, const char *whose, const char *dir,
			const char *remedy)
{
	unsigned long flags = dir_mount_flags(dir);

	if (flags & ST_RDONLY) {
		finding_add(findings, SEVERITY_ERROR, "flexvolume-read-only", dir,
			    "%s '%s' is read-only, so no driver can be installed", whose, dir);
		finding_remedy(findings, "%s", remedy);
	}
	if (flags & ST_NOEXEC) {
		finding_add(findings, SEVERITY_ERROR, "flexvolume-noexec", dir,
			    "%s '%s' is on a noexec mount, so no driver can run", whose, dir);
		finding_remedy(findings, "%s", remedy);
	}
}

static void check_manager(const struct manager *manager, const char *in_use, const char *remedy,
			  struct findings *findings)
{
	if (*manager->duplicate) {
		finding_add(
			findings, SEVERITY_WARNING, "flexvolume-two-manifests", manager->duplicate,
			"both '%s' and '%s' describe kube-controller-manager, and kubelet may run "
			"either",
			manager->manifest, manager->duplicate);
		finding_remedy(findings, "move the copy out of that directory");
	}
	if (!*manager->host.path) {
		finding_add(findings, SEVERITY_ERROR, "flexvolume-not-mounted", manager->dir.path,
			    "kube-controller-manager's pod has no host directory at '%s', so it "
			    "sees no driver",
			    manager->dir.path);
		finding_remedy(findings, "%s", remedy);
	} else if (!same_dir(manager->host.path, in_use)) {
		finding_add(findings, SEVERITY_ERROR, "flexvolume-differs", manager->host.path,
			    "kube-controller-manager uses the host's '%s', but kubelet '%s'",
			    manager->host.path, in_use);
		finding_remedy(findings, "%s", remedy);
		check_mount(findings, "kube-controller-manager's directory", manager->host.path,
			    remedy);
	}
}

void layout_check(const struct layout *layout, const char *given, struct findings *findings)
{
	const char *in_use = layout_in_use(layout)->path, *best = best_dir(layout, given);
	char remedy[LAYOUT_ADVICE_SIZE];

	/* Both programs may be right already, and only --dir wrong. */
	if (!*layout_advice(remedy, layout, best))
		advise(remedy, "use '%s'", best);
	if (given && !layout->kubelet.found)
		in_use = given;
	if (given && !same_dir(given, in_use)) {
		finding_add(findings, SEVERITY_ERROR, "flexvolume-differs", given,
			    "kubelet uses '%s', not '%s'", in_use, given);
		finding_remedy(findings, "%s", remedy);
		check_mount(findings, "the directory", given, remedy);
	}
	check_mount(findings, layout->kubelet.found ? "kubelet's directory" : "the directory",
		    in_use, remedy);
	if (layout->manager.kind != MANAGER_ABSENT)
		check_manager(&layout->manager, in_use, remedy, findings);
}
