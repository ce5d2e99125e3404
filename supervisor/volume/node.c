#include "supervisor/volume/node.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "nsutil/container.h"
#include "nsutil/fd.h"
#include "nsutil/hash.h"
#include "nsutil/kernel.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/managed/containers.h"
#include "supervisor/volume/namespace_identity.h"
#include "supervisor/volume/op.h"
#include "supervisor/volume/roots/propagation.h"
#include "supervisor/volume/secrets/digests.h"
#include "supervisor/volume/secrets/file.h"
#include "supervisor/volume/secrets/keep.h"
#include "supervisor/volume/walk.h"

/* A state disk that takes longer is stuck. Swarm gives a call 15 s. */
enum {
	DISK_PATIENCE_MS = 5000
};

static void forget_keeper(const struct node *node, struct volume_path *vpath)
{
	AUTO_FD int state_dir = open(node->state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (node->volumes.writer)
		keeper_remove_socket(state_dir, vpath->record.keeper.id);
	vpath_forget_keeper(vpath);
}

/* Whatever has no mount to show for itself did not survive. Returns 1, or -1. */
static int forget_last_boot(struct node *node, struct err *e)
{
	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(&node->ns, e);
	struct volume *volume;
	struct volume_path *vpath;
	size_t lost = 0;

	if (!table)
		return -1;
	TAILQ_FOREACH(volume, &node->volumes.list, entry)
		TAILQ_FOREACH(vpath, &volume->paths, entry) {
			struct mount_view view;

			pins_clear(&vpath->observed.dead_filesystems);
			mount_table_view(table, vpath->path, &view);
			if (view.count == 0 && vpath->record.keeper.id)
				forget_keeper(node, vpath);
			if (view.count > 0 || !vpath->state.established || !vpath->state.wanted)
				continue;
			state_change(&vpath->state, EVENT_LOST_IN_REBOOT);
			/* The plugin is to remove a scratch mount, which nobody will ask for. */
			if (vpath->kind == VPATH_SCRATCH)
				state_change(&vpath->state, EVENT_TEARDOWN_BEGUN);
			lost++;
		}
	/* A first call that was interrupted is undone, never repeated in another boot. */
	TAILQ_FOREACH(volume, &node->volumes.list, entry)
		TAILQ_FOREACH(vpath, &volume->paths, entry)
			if (!volume->managed && !vpath->state.established)
				state_change(&vpath->state, EVENT_UNWANTED);
	containers_note_reboot(&node->volumes, table);
	if (lost > 0 && node->volumes.writer)
		log_info("the node has rebooted: %zu paths are back at NODE_READY", lost);
	return 1;
}

/* Returns 1 if volumes have changed, 0 if not, or -1. */
static int notice_boot(struct node *node, enum node_mode mode, bool beside_plugin, struct err *e)
{
	struct volume_table *volumes = &node->volumes;
	AUTO_FREE char *id = file_read(node->ns.proc_fd, "sys/kernel/random/boot_id", 64, NULL, e);

	if (!id)
		return -1;
	id[strcspn(id, "\n")] = '\0';

	bool same = strncmp(id, volumes->boot_id, sizeof volumes->boot_id - 1) == 0;
	if (mode != NODE_SERVING && namespace_identity_check(node, same, beside_plugin, e) < 0)
		return -1;
	snprintf(volumes->boot_id, sizeof volumes->boot_id, "%s", id);
	return same || TAILQ_EMPTY(&volumes->list) ? 0 : forget_last_boot(node, e);
}

static int choose_roots(struct node *node, enum node_mode mode, struct err *e)
{
	const struct settings *settings = node->settings;
	struct volume_table *volumes = &node->volumes;

	if (mode == NODE_SERVING || settings_is_set(settings, "orchestrator") ||
	    settings->staging_roots.count > 0 || settings->target_roots.count > 0) {
		volumes->orchestrator = settings->orchestrator;
		if (text_list_copy(&volumes->staging_roots, settings->staging_roots.items,
				   settings->staging_roots.count) < 0 ||
		    text_list_copy(&volumes->target_roots, settings->target_roots.items,
				   settings->target_roots.count) < 0)
			return err_nomem(e);
	}
	return roots_resolve(&node->roots, &node->ns, &presets[volumes->orchestrator],
			     &volumes->staging_roots, &volumes->target_roots, e);
}

static int prepare_to_act(struct node *node, bool rebooted, struct err *e)
{
	const struct settings *settings = node->settings;
	struct volume_table *volumes = &node->volumes;
	bool lenient = settings->guards == GUARDS_WARN;

	if (namespace_identity_require(node, e) < 0)
		return -1;
	if (!mntns_is_foreign(&node->ns) &&
	    roots_check_layout(&node->roots, settings->state_dir, settings->listen, e) < 0) {
		if (!lenient)
			return -1;
		log_warn("%s", e->msg);
	}
	if (roots_prepare(&node->roots, &node->ns, lenient, e) < 0 ||
	    namespace_identity_record(node, e) < 0)
		return -1;
	/* The new boot id must not be recorded without the states that follow from it. */
	if (rebooted)
		writer_rewrite(volumes->writer);
	else if (checkpoint_save_node(volumes, STORE_TEARDOWN | STORE_LAZY, e) < 0)
		return -1;
	/* The last nssup may have left a result unsynced, and a repeated call would not save it. */
	writer_flush(volumes->writer, TAILQ_EMPTY(&volumes->list) ? STORE_LAZY : 0);
	return 0;
}

static int open_namespace(struct node *node, struct mntns *container, struct err *e)
{
	struct ownership_spec spec = node->settings->ownership;
	pid_t pid = node->settings->pid;

	if (container) {
		node->ns = *container;
		*container = MNTNS_CLOSED;
	} else if ((pid ? container_open(&node->ns, pid, e) : mntns_open_own(&node->ns, e)) < 0) {
		return -1;
	}
	/* An id that the container lacks would fail every publish. */
	return container_translate(&node->ns, &spec, e);
}

static int read_secrets(struct node *node, struct err *e)
{
	json_auto_t *file = json_object();

	if (secrets_file_read(file, node->settings->secrets, e) < 0)
		return -1;
	return secrets_file_encode(&node->secrets, file) < 0 ? err_nomem(e) : 0;
}

static int open_checkpoint(struct node *node, enum node_mode mode, struct err *e)
{
	const struct settings *settings = node->settings;

	if (mode == NODE_LOOKING)
		return checkpoint_read(&node->volumes, settings->state_dir, e);
	return checkpoint_open(&node->volumes, settings->state_dir, node->base,
			       MIN(settings->worker_timeout_ms, DISK_PATIENCE_MS), e);
}

static int open_parts(struct node *node, const struct node_parts *parts, enum node_mode mode,
		      struct err *e)
{
	const struct settings *settings = node->settings;
	struct pool_limits limits = { settings->worker_timeout_ms, settings->call_timeout_ms };

	if (kernel_require(KERNEL_STATX, e) < 0)
		return err_wrap(e, "cannot tell mount points");
	if (mode == NODE_SERVING && settings->secrets && read_secrets(node, e) < 0)
		return -1;
	clock_gettime(CLOCK_REALTIME_COARSE, &node->started);
	if (open_namespace(node, parts->container, e) < 0 ||
	    path_resolve(node->state_dir, settings->state_dir, e) < 0)
		return -1;
	if (open_checkpoint(node, mode, e) < 0 || choose_roots(node, mode, e) < 0)
		return -1;

	int rebooted = notice_boot(node, mode, parts->starts_plugin || settings->pid, e);
	if (rebooted < 0 || (mode != NODE_LOOKING && prepare_to_act(node, rebooted, e) < 0))
		return -1;
	containers_note_start(&node->volumes);
	if (secrets_open(node, mode == NODE_LOOKING, e) < 0)
		return -1;
	node->reader = table_reader_new(node->base, &node->ns, node->stop, e);
	if (!node->reader)
		return -1;
	node->pool = pool_new(node->base, parts->children, &node->ns, limits);
	return node->pool ? 0 : err_nomem(e);
}

struct node *node_open(const struct node_parts *parts, enum node_mode mode, struct err *e)
{
	struct node *node = err_calloc(sizeof *node, e);

	if (!node)
		return NULL;
	*node = (struct node){ .settings = parts->settings,
			       .base = parts->base,
			       .stop = parts->stop,
			       .ns = MNTNS_CLOSED,
			       .plugin_capabilities = UINT64_MAX };
	volume_table_init(&node->volumes);
	if (open_parts(node, parts, mode, e) == 0)
		return node;
	node_close(node);
	return NULL;
}

void node_listen(struct node *node, struct node_listener *listener)
{
	LIST_INSERT_HEAD(&node->listeners, listener, entry);
}

void node_notify(const struct node *node, enum node_event event, struct volume *volume)
{
	const struct node_listener *listener;

	LIST_FOREACH(listener, &node->listeners, entry)
		if (listener->event == event)
			listener->notify(listener->arg, volume);
}

void node_wind_down(struct node *node)
{
	struct volume *volume;

	TAILQ_FOREACH(volume, &node->volumes.list, entry) {
		walk_interrupt(volume);
		op_unpark_all(volume);
	}
}

void node_halt(struct node *node)
{
	struct volume *volume;

	if (!node)
		return;
	LIST_INIT(&node->listeners);
	pool_free(node->pool);
	node->pool = NULL;
	table_reader_halt(node->reader);
	TAILQ_FOREACH(volume, &node->volumes.list, entry) {
		walk_discard(volume);
		op_discard_all(volume);
	}
	if (node->volumes.writer)
		checkpoint_finish(&node->volumes);
}

void node_close(struct node *node)
{
	if (!node)
		return;
	writer_free(node->volumes.writer);
	digests_free(node->digests);
	secret_store_close(node->secret_store);
	volume_table_clear(&node->volumes);
	secret_store_free(node->secret_store);
	roots_clear(&node->roots);
	table_reader_free(node->reader);
	mntns_close(&node->ns);
	wire_buffer_free(&node->secrets);
	free(node);
}

bool node_state_dir_takes_sockets(const struct node *node)
{
	const struct err *problem = writer_problem(node->volumes.writer);

	return !problem || problem->sys == ENOSPC || problem->sys == EDQUOT;
}

bool node_has_plugin(const struct node *node)
{
	return node->link && link_is_up(node->link);
}

bool node_may_start_work(const struct node *node)
{
	return node->pool && node_has_plugin(node) && !stop_has_begun(node->stop);
}

bool node_overlaps_state(const struct node *node, const char *path)
{
	return !mntns_is_foreign(&node->ns) && path_overlaps(path, node->state_dir);
}

int node_match_path(const struct node *node, enum level level, struct wire_span given,
		    char out[PATH_MAX], struct err *e)
{
	if (roots_match(&node->roots, level, given, out, e) < 0)
		return -1;
	if (!node_overlaps_state(node, out))
		return 0;
	err_fill(e, ERR_INVALID, 0, "it overlaps nssup's state directory");
	return roots_refuse(&node->roots, level, given, e);
}

static uint64_t path_key(const char *volume_id, const char *path)
{
	return hash_text(hash_text(HASH_START, volume_id), path);
}

uint64_t vpath_key(const struct volume_path *vpath)
{
	return path_key(vpath->volume->id, vpath->path);
}

/* Another link in its place has another time of change. */
static uint64_t symlink_key(const struct volume_path *vpath, const struct mount_view *view)
{
	int64_t changed[] = { view->changed.tv_sec, view->changed.tv_nsec };

	return hash_bytes(vpath_key(vpath), changed, sizeof changed);
}

static void remember(struct recent_paths *recent, uint64_t key)
{
	recent->keys[recent->count++ % RECENT_PATHS_MAX] = key;
}

static bool is_recent(const struct recent_paths *recent, uint64_t key)
{
	for (size_t i = 0; i < RECENT_PATHS_MAX; i++)
		if (recent->keys[i] == key)
			return true;
	return false;
}

void node_note_left_symlink(struct node *node, const struct volume_path *target,
			    const struct mount_view *view)
{
	remember(&node->left_symlinks, symlink_key(target, view));
}

bool symlink_may_be_plugins(const struct node *node, const struct volume_path *vpath,
			    const struct mount_view *view)
{
	const struct timespec *made = &view->changed, *started = &node->started;

	if (vpath->kind == VPATH_STAGING)
		return false;
	if (vpath->state.phase != PHASE_DOWN || vpath->state.established ||
	    is_recent(&node->left_symlinks, symlink_key(vpath, view)))
		return true;
	return !vpath->volume->managed &&
	       (made->tv_sec != started->tv_sec ? made->tv_sec < started->tv_sec
						: made->tv_nsec <= started->tv_nsec);
}

void node_note_taken_down(struct node *node, const struct volume_path *vpath)
{
	remember(&node->taken_down, vpath_key(vpath));
}

void node_forget_taken_down(struct node *node, const struct volume_path *vpath)
{
	uint64_t key = vpath_key(vpath);

	for (size_t i = 0; i < RECENT_PATHS_MAX; i++)
		if (node->taken_down.keys[i] == key)
			node->taken_down.keys[i] = 0;
}

bool node_took_down(const struct node *node, const struct volume_path *vpath)
{
	return !vpath->state.established && is_recent(&node->taken_down, vpath_key(vpath));
}

void node_note_unstaged(struct node *node, const struct volume_path *staging)
{
	if (staging->kind == VPATH_STAGING && staging->record.mount_count > 0)
		remember(&node->unstaged, vpath_key(staging));
}

bool node_was_unstaged(const struct node *node, const char *volume_id, const char *path)
{
	return is_recent(&node->unstaged, path_key(volume_id, path));
}
