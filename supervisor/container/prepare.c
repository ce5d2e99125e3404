#include "supervisor/container/prepare.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/clock.h"
#include "nsutil/container.h"
#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/mount/share.h"
#include "nsutil/own/own.h"
#include "nsutil/path.h"
#include "supervisor/container/share.h"
#include "supervisor/container/undo.h"
#include "supervisor/volume/roots/propagation.h"

enum {
	LOCK_TIMEOUT_MS = 10000,
	LOCK_POLL_MS = 2
};

struct container_work {
	const struct settings *settings;
	struct ownership_spec spec; /* with the host's ids */
	struct shared_bind *binds;
	size_t count;
	struct mount_table *host_before, *host;
};

bool prepare_is_asked(const struct settings *settings)
{
	return settings->shares.count > 0 || settings->staging_roots.count > 0 ||
	       settings->target_roots.count > 0 || settings->orchestrator != ORCHESTRATOR_NONE;
}

static int attach_share(struct undo *undo, const struct mount_table *host,
			struct shared_bind *share, struct err *e)
{
	char given[PATH_MAX];

	memcpy(given, share->dir, sizeof given);
	if (path_resolve(share->dir, given, e) < 0)
		return -1;
	/* The runtime has yet to write the container's labels and limits there. */
	if (path_overlaps(share->dir, "/proc"))
		return err_set(e, ERR_INVALID, 0,
			       "'%s' cannot be mounted over; give a DIR apart from /proc",
			       share->dir);
	if (undo_note_dirs(undo, share->dir, e) < 0 ||
	    path_make_dirs(share->dir, strlen(share->dir), 0, 0755, e) < 0 ||
	    undo_note_shared_bind(undo, share, e) < 0)
		return -1;
	return shared_bind_attach(share, undo->ns, host, e);
}

/* From inside, a mount that is shared with nobody looks like one that is shared with the host. */
static int check_propagation(const struct container_work *work, const struct mntns *inside,
			     const struct roots *roots, struct err *e)
{
	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(inside, e);
	bool strict = roots->preset->must_propagate && work->settings->guards == GUARDS_ENFORCE;

	if (!table)
		return -1;
	for (size_t i = 0; i < roots->count; i++) {
		const struct root *root = &roots->list[i];
		struct mount_place place;

		if (root->level != LEVEL_PUBLISH || root->optional ||
		    (mount_table_place(table, root->path, &place) &&
		     mount_table_has_group(work->host, place.peer_group)))
			continue;
		err_fill(e, ERR_STATE, 0,
			 "the host will not see mounts beneath the target root '%s'; give --share "
			 "HOSTDIR:%s",
			 root->name, root->name);
		if (strict)
			return -1;
		log_warn("%s", e->msg);
	}
	return 0;
}

static int own_root(struct undo *undo, const struct ownership_spec *spec, const char *path,
		    struct err *e)
{
	struct own_options options = { .proc_fd = undo->ns->proc_fd };
	struct own_result result;

	AUTO_FD int dir = path_open_dir(path, strlen(path), NULL, e);
	if (dir < 0 || undo_note_ownership(undo, path, e) < 0)
		return -1;
	if (FAULT_INJECTED("prepare.own"))
		return err_sys(e, "cannot set the ownership of '%s'", path);
	if (own_apply(dir, spec, &options, &result, e) < 0)
		return err_wrap(e, "cannot set the ownership of '%s'", path);
	if (result.outcome != OWN_DONE && result.outcome != OWN_ROOT_MATCHES)
		return err_set(e, ERR_STATE, 0, "cannot set the ownership of '%s': %s", path,
			       result.error.msg);
	return 0;
}

static int prepare_roots(const struct container_work *work, struct undo *undo, struct roots *roots,
			 const struct mount_table *before, struct err *e)
{
	const struct root *end = roots->list + roots->count;

	for (const struct root *root = roots->list; root < end; root++)
		if (!root->optional && (undo_note_dirs(undo, root->path, e) < 0 ||
					undo_note_sharing(undo, before, root->path, e) < 0))
			return -1;
	if (check_propagation(work, undo->ns, roots, e) < 0 ||
	    roots_prepare(roots, undo->ns, work->settings->guards == GUARDS_WARN, e) < 0)
		return -1;
	for (size_t i = 0; i < roots->count && !ownership_spec_is_empty(&work->spec); i++)
		if (!roots->list[i].optional &&
		    own_root(undo, &work->spec, roots->list[i].path, e) < 0)
			return -1;
	return 0;
}

static int work_inside(const struct mntns *inside, void *data, struct err *e)
{
	const struct container_work *work = data;
	const struct settings *settings = work->settings;
	struct undo undo = { .ns = inside };
	AUTO_MOUNT_TABLE struct mount_table *before = NULL;
	struct roots roots = { 0 };
	int result = 0;

	umask(0);
	for (size_t i = 0; result == 0 && i < work->count; i++)
		if (attach_share(&undo, work->host, &work->binds[i], e) < 0)
			result = err_wrap(e, "cannot share '%s'", settings->shares.items[i]);
	if (result == 0)
		result = roots_resolve(&roots, inside, &presets[settings->orchestrator],
				       &settings->staging_roots, &settings->target_roots, e);
	if (result == 0 && roots.count > 0) {
		before = mount_table_read(inside, e);
		result = before ? prepare_roots(work, &undo, &roots, before, e) : -1;
	}
	result = undo_finish(&undo, result, e);
	roots_clear(&roots);
	return result;
}

static int parse_shares(struct container_work *work, struct err *e)
{
	const struct text_list *shares = &work->settings->shares;
	/* An annotation's path was resolved when it was allowed. A symlink in it is newer, and may
	 * be the work of a container. */
	bool resolved = settings_source(work->settings, "share") == SOURCE_ANNOTATION;

	work->binds = calloc(shares->count + 1, sizeof *work->binds);
	if (!work->binds)
		return err_nomem(e);
	while (work->count < shares->count) {
		const char *text = shares->items[work->count];
		struct shared_bind *share = &work->binds[work->count++];

		*share = SHARED_BIND_INIT;
		if ((resolved ? share_split : share_parse)(text, share->host_dir, share->dir, e) <
		    0)
			return -1;

		AUTO_FD int dir = path_open_dir(share->host_dir, strlen(share->host_dir), NULL, e);
		if (dir < 0)
			return err_wrap(e, "cannot share '%s': on the host", text);
	}
	return 0;
}

static int share_on_host(struct container_work *work, struct undo *undo, struct err *e)
{
	work->host = work->host_before = mount_table_read(undo->ns, e);
	for (size_t i = 0; work->host && i < work->count; i++) {
		const char *dir = work->binds[i].host_dir;

		if (undo_note_sharing(undo, work->host_before, dir, e) < 0)
			return -1;

		int changed = mount_share(work->host, dir, e);
		if (changed < 0)
			return -1;
		if (changed && work->host != work->host_before)
			mount_table_free(work->host);
		if (changed)
			work->host = mount_table_read(undo->ns, e);
	}
	for (size_t i = 0; work->host && i < work->count; i++)
		if (shared_bind_clone(&work->binds[i], e) < 0)
			return -1;
	return work->host ? 0 : -1;
}

/* Two preparations at once would each add the mount that both find missing. They queue for a
 * lock on the host's namespace; anyone may hold that, so it is not waited for without end. */
static int lock_host(const struct mntns *host)
{
	int lock = openat(host->proc_fd, "self/ns/mnt", O_RDONLY | O_CLOEXEC);
	int64_t deadline = clock_now_ms() + LOCK_TIMEOUT_MS;

	while (flock(lock, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK &&
	       clock_now_ms() < deadline)
		usleep(LOCK_POLL_MS * 1000);
	return lock;
}

int prepare_container(const struct mntns *ns, const struct settings *settings, bool own_roots,
		      struct err *e)
{
	struct container_work work = { .settings = settings };
	struct mntns host = MNTNS_CLOSED;
	struct undo undo = { .ns = &host };

	host.proc_fd = ns->proc_fd;
	if (own_roots)
		work.spec = settings->ownership;
	work.spec.change = OWN_CHANGE_ROOT_ONLY;
	if (container_check_apart(ns, e) < 0 || container_translate(ns, &work.spec, e) < 0)
		return -1;

	int lock = lock_host(&host);
	int result = parse_shares(&work, e) < 0 || share_on_host(&work, &undo, e) < 0
			     ? -1
			     : mntns_run(ns, work_inside, &work, sizeof work, e);

	/* Before the undoing: an unattached clone is a peer too. */
	for (size_t i = 0; i < work.count; i++)
		shared_bind_close(&work.binds[i]);
	result = undo_finish(&undo, result, e);
	fd_close(&lock);
	if (work.host != work.host_before)
		mount_table_free(work.host);
	mount_table_free(work.host_before);
	free(work.binds);
	return result;
}
