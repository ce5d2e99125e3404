/* Mounts that multiply, are stacked, are dead or hang. */
#include <stdio.h>
#include <string.h>

#include "nsutil/path.h"
#include "supervisor/tools/doctor/checks.h"
#include "supervisor/worker/pool.h"

/* One for each mount beneath the roots. All mounts of a filesystem give the same answer, so
 * only the first is probed. */
struct probe {
	struct probing *probing;
	const char *path;
	dev_t device;
	enum job_status status;
	int dead_errno;
};

struct probing {
	struct doctor_context *context;
	struct event_base *base;
	struct probe *probes;
	size_t count, waiting;
	struct err *failure;
	bool failed;
};

static bool relates(const struct roots *roots, const char *path, bool or_above)
{
	for (const struct root *root = roots->list; root < roots->list + roots->count; root++)
		if (path_below(root->path, path) || (or_above && path_below(path, root->path)))
			return true;
	return false;
}

/* With no root to go by the whole machine is looked at, and other programs leave such mounts. */
static enum severity layout_severity(const struct doctor_context *context)
{
	return context->roots.list[0].path[1] ? SEVERITY_ERROR : SEVERITY_WARNING;
}

/* A mount that is a peer of its parent, and shows the place where it is mounted, gets each mount
 * twice: once directly, and once from the parent. A volume bound from elsewhere does not. */
static void check_nesting(struct doctor_context *context, const char *path)
{
	char parent[PATH_MAX], location[LOCATION_SIZE];
	struct mount_place inner, outer;

	snprintf(parent, sizeof parent, "%.*s", (int)path_parent_length(path, strlen(path)) ?: 1,
		 path);
	if (!mount_table_place(context->table, path, &inner) ||
	    !mount_table_place(context->table, parent, &outer) || !inner.peer_group ||
	    inner.peer_group != outer.peer_group)
		return;
	point_location(&outer, path, location);
	if (!path_below(inner.root, location))
		return;
	finding_add(context->findings, layout_severity(context), "nested-shared", path,
		    "the shared mount '%s' lies inside its own peer '%s', so mounts beneath it are "
		    "doubled, and multiply when a container binds it again",
		    path, outer.point);
	finding_remedy(
		context->findings,
		"mount only '%s', or only directories that do not contain each other; unmount "
		"the copies after draining the node",
		outer.point);
}

static void check_stack(struct doctor_context *context, const struct point *point)
{
	if (point->copies == 0)
		return;
	finding_add(
		context->findings, layout_severity(context), "stacked-mount", point->path,
		"'%s' has %s%u mounts on top of each other; a plugin that unmounts once and then "
		"deletes the directory would delete the volume's files",
		point->path, point->layers == MOUNT_LAYERS_MAX ? "at least " : "", point->layers);
	finding_remedy(context->findings, "'nssup recover' takes the copies off its own volumes; "
					  "elsewhere, unmount until one is left");
}

static void on_probed(void *arg, const struct job_result *result)
{
	struct probe *probe = arg;
	struct probing *probing = probe->probing;

	probe->status = result->status;
	if (result->status == JOB_DONE)
		probe->dead_errno =
			result->probe.finding > PROBE_INCONCLUSIVE ? result->probe.error : 0;
	if (result->status == JOB_FAILED) {
		*probing->failure = result->err;
		probing->failed = true;
	}
	doctor_progress(probing->context);
	if (--probing->waiting == 0)
		event_base_loopbreak(probing->base);
}

static int by_device(const void *a, const void *b)
{
	const struct probe *first = a, *second = b;

	if (first->device != second->device)
		return first->device < second->device ? -1 : 1;
	return strcmp(first->path, second->path);
}

static bool is_first_of_device(const struct probing *probing, size_t i)
{
	return i == 0 || probing->probes[i].device != probing->probes[i - 1].device;
}

static int submit_all(struct probing *probing, struct pool *pool, struct err *e)
{
	for (size_t i = 0; i < probing->count; i++) {
		struct probe *probe = &probing->probes[i];
		struct job job = { .kind = JOB_PROBE };

		if (!is_first_of_device(probing, i))
			continue;
		snprintf(job.path, sizeof job.path, "%s", probe->path);
		if (!pool || !pool_submit(pool, probe->path, &job, on_probed, probe))
			return err_nomem(e);
		probing->waiting++;
	}
	return 0;
}

static int probe_all(struct probing *probing, struct err *e)
{
	int64_t limit = probing->context->settings->worker_timeout_ms;

	if (!(probing->base = event_base_new()))
		return err_nomem(e);

	struct children *children = children_new(probing->base, e);
	struct pool *pool = children ? pool_new(probing->base, children, &probing->context->ns,
						(struct pool_limits){ limit, limit })
				     : NULL;
	int result = children ? submit_all(probing, pool, e) : -1;
	if (result == 0 && probing->waiting > 0)
		event_base_dispatch(probing->base);
	pool_free(pool);
	children_free(children);
	event_base_free(probing->base);
	return probing->failed ? -1 : result;
}

static void report_probe(struct findings *findings, const char *path, const struct probe *probe)
{
	if (probe->status == JOB_HUNG) {
		finding_add(findings, SEVERITY_ERROR, "hung-mount", path,
			    "the filesystem at '%s' does not answer", path);
		finding_remedy(findings,
			       "bring back its server, device or FUSE daemon; failing that, "
			       "stop its workloads and detach it with 'umount -l'");
	} else if (probe->dead_errno) {
		finding_add(findings, SEVERITY_ERROR, "dead-mount", path,
			    "the filesystem at '%s' is dead: %s", path,
			    strerror(probe->dead_errno));
		finding_remedy(findings, "'nssup recover' mounts its own volumes again; elsewhere, "
					 "unmount it and restart its workloads");
	}
}

int check_mounts(struct doctor_context *context, struct err *e)
{
	size_t count;
	AUTO_FREE struct point *points = points_list(context->table, &count, e);
	AUTO_FREE struct probe *probes = points ? calloc(count, sizeof *probes) : NULL;
	struct probing probing = { .context = context, .probes = probes, .failure = e };

	if (!probes)
		return err_nomem(e);
	for (const struct point *point = points + 1; point < points + count; point++) {
		struct mount_place place;

		if (!relates(&context->roots, point->path, true) ||
		    !mount_table_place(context->table, point->path, &place))
			continue;
		check_nesting(context, point->path);
		check_stack(context, point);
		if (relates(&context->roots, point->path, false))
			probes[probing.count++] = (struct probe){ .probing = &probing,
								  .path = point->path,
								  .device = place.layer.device };
	}
	qsort(probes, probing.count, sizeof *probes, by_device);

	int result = probe_all(&probing, e);
	for (size_t i = 0, first = 0; i < probing.count; i++) {
		if (is_first_of_device(&probing, i))
			first = i;
		report_probe(context->findings, probes[i].path, &probes[first]);
	}
	return result;
}
