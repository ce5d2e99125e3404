#include "supervisor/recovery/pass.h"

#include <string.h>

#include "supervisor/recovery/unknown_mounts.h"
#include "supervisor/volume/dirs.h"

/* More would swamp the plugin, and hold a worker for each volume of a cluster that hangs. */
enum {
	VOLUMES_AT_ONCE = 32
};

/* Volumes come and go while a pass runs, so it keeps their names and not pointers. */
struct volume_label {
	char *label;
	bool managed;
};

struct pass {
	struct op dir_removal; /* removes directories at the end */
	struct node *node;
	struct recovery_terms terms;
	struct wire_buffer secrets;
	enum pass_scope scope;
	struct table_request table_request;
	bool prune, removes_dirs, queue_behind;
	pass_done_fn *done;
	void *arg;

	struct volume_label *labels;
	size_t count, next;
	unsigned active, unfinished;
	struct text_list dirs;
	struct recovery_rows rows;
	bool failed;
};

static void pass_free(struct pass *pass)
{
	while (pass->count > 0)
		free(pass->labels[--pass->count].label);
	free(pass->labels);
	text_list_clear(&pass->dirs);
	wire_buffer_free(&pass->secrets);
	rows_clear(&pass->rows);
	free(pass);
}

static void finish(struct op *op)
{
	struct pass *pass = (struct pass *)op;

	if (pass->done)
		pass->done(pass->arg, &pass->rows, pass->failed);
	pass_free(pass);
}

/* Unasked, an orphan's record is only dropped, once somebody else has removed it. */
static int inspect_if_orphan(struct op *op)
{
	struct pass *pass = (struct pass *)op;

	if (pass->dirs.count == 0)
		return STEP_DONE;

	const struct made_dir *dir =
		made_dir_find(&op->node->volumes, pass->dirs.items[pass->dirs.count - 1]);
	if (!dir || !dir->orphaned || pass->prune)
		return STEP_NEXT;
	return op_job(op, &(struct job){ .kind = JOB_INSPECT }, dir->path, "");
}

static int remove_dir(struct op *op)
{
	struct text_list *dirs = &((struct pass *)op)->dirs;
	AUTO_FREE char *path = dirs->items[--dirs->count];

	if (op->result && (op->result->status != JOB_DONE || op->result->view.kind != PATH_ABSENT))
		return STEP_RESTART;
	return then(dirs_remove(op, path), STEP_RESTART);
}

static const struct sequence dir_removal = { .steps = { inspect_if_orphan, remove_dir } };

/* Directories that a crash left behind, and those that were not empty at the time. */
static int list_dirs(struct pass *pass)
{
	const struct volume_table *volumes = &pass->node->volumes;
	const struct made_dir *dir;

	LIST_FOREACH(dir, &volumes->dirs, entry)
		if (!vpath_within(volumes, dir->path) && text_list_add(&pass->dirs, dir->path) < 0)
			return -1;
	return 0;
}

static void remove_dirs(struct pass *pass)
{
	struct volume_table *volumes = &pass->node->volumes;
	struct op *op = &pass->dir_removal;
	struct err e;

	op->node = pass->node;
	op->only_inspects = true;
	/* No real volume has an empty id. */
	if (pass->removes_dirs && !stop_has_begun(op->node->stop) && op->node->pool &&
	    list_dirs(pass) == 0 && pass->dirs.count > 0 &&
	    ((op->volume = volume_by_id(volumes, "")) ||
	     (op->volume = volume_new(volumes, "", NULL))) &&
	    op_submit(op, &dir_removal, finish, &e) == 0)
		return;
	finish(op);
}

static void ignore_outcome(void *arg, struct volume *volume, struct recovery_rows *rows,
			   bool failed)
{
	(void)arg, (void)volume, (void)rows, (void)failed;
}

/* At most one probe of a volume waits for its turn. */
static void probe_apart(struct node *node, struct volume *volume, bool fuse_only, bool background)
{
	struct recovery_terms terms = { .dry_run = true,
					.fuse_only = fuse_only,
					.background = background,
					.done = ignore_outcome };
	struct err e;

	if (node->pool && !op_inspection_is_queued(volume) &&
	    recover_volume(node, volume, &terms, &e) < 0)
		log_warn("cannot probe volume '%s': %s", volume_label(volume), e.msg);
}

void pass_probe_suspect(struct node *node, struct volume *volume)
{
	probe_apart(node, volume, true, false);
}

static bool is_in_scope(const struct pass *pass, const struct volume *volume)
{
	if (pass->scope == PASS_UNPROBED)
		return volume_awaits_probe(volume);
	if (pass->scope == PASS_HUNG)
		return volume_is_hung(volume) && TAILQ_EMPTY(&volume->queue);
	return !volume_is_hung(volume) && (!pass->terms.fuse_only || volume_has_fuse(volume));
}

/* Asked at the volume's turn, since another pass may have come first. */
static bool takes_probe(const struct pass *pass, struct volume *volume)
{
	if (!is_in_scope(pass, volume) || op_inspection_is_queued(volume))
		return false;
	if (!op_work_is_queued(volume))
		return true;
	if (pass->queue_behind)
		probe_apart(pass->node, volume, pass->terms.fuse_only, true);
	return false;
}

static void start_more(struct pass *pass)
{
	struct node *node = pass->node;
	struct err e;

	while (pass->active < VOLUMES_AT_ONCE && pass->next < pass->count) {
		const struct volume_label *next = &pass->labels[pass->next++];
		struct volume *volume = next->managed ? volume_by_name(&node->volumes, next->label)
						      : volume_by_id(&node->volumes, next->label);

		if (!volume || (pass->terms.background && !takes_probe(pass, volume)))
			continue;
		if (!node->pool || recover_volume(node, volume, &pass->terms, &e) < 0) {
			pass->failed = true;
			continue;
		}
		pass->active++;
		pass->unfinished++;
	}
}

static void on_paused(void *arg)
{
	struct pass *pass = arg;

	pass->active--;
	start_more(pass);
}

static void on_done(void *arg, struct volume *volume, struct recovery_rows *rows, bool failed)
{
	(void)volume;
	struct pass *pass = arg;

	TAILQ_CONCAT(&pass->rows, rows, entry);
	pass->failed = pass->failed || failed;
	if (--pass->unfinished == 0)
		remove_dirs(pass);
}

static int select_volume(struct pass *pass, const struct volume *volume)
{
	/* It doubles at each power of two. */
	if ((pass->count & (pass->count - 1)) == 0) {
		struct volume_label *labels =
			reallocarray(pass->labels, 2 * pass->count + 1, sizeof *labels);

		if (!labels)
			return -1;
		pass->labels = labels;
	}
	pass->labels[pass->count] =
		(struct volume_label){ strdup(volume_label(volume)), volume->name };
	return pass->labels[pass->count++].label ? 0 : -1;
}

static bool is_suspect(const struct volume_table *volumes, const struct volume_path *vpath,
		       const struct mount_view *view)
{
	if (vpath->kind == VPATH_SCRATCH)
		return scratch_is_spent(volumes, vpath);
	return !vpath_is_settled(vpath, view) || vpath_health(vpath, view) != MOUNT_OK;
}

static bool needs_recovery(const struct volume_table *volumes, const struct volume *volume,
			   const struct mount_table *table)
{
	const struct volume_path *vpath;
	struct mount_view view;

	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		mount_table_view(table, vpath->path, &view);
		if (view_has_fuse(&view) || is_suspect(volumes, vpath, &view))
			return true;
	}
	return volume_pending_call(volume);
}

static bool may_adopt(const struct pass *pass)
{
	const struct node *node = pass->node;

	return !pass->terms.dry_run && (node->roots.preset->labels_mounts || node->volumes.damaged);
}

static int select_from_table(struct pass *pass, const struct mount_table *table, struct err *e)
{
	struct node *node = pass->node;
	const struct volume *volume;

	if (may_adopt(pass))
		unknown_mounts_adopt(node, table);
	TAILQ_FOREACH(volume, &node->volumes.list, entry)
		if (volume_is_known(volume) &&
		    (pass->scope == PASS_ALL || needs_recovery(&node->volumes, volume, table)) &&
		    select_volume(pass, volume) < 0)
			return err_nomem(e);
	return 0;
}

static void begin(struct pass *pass)
{
	start_more(pass);
	if (pass->unfinished == 0)
		remove_dirs(pass);
}

static void on_table(void *arg, const struct mount_table *table, const struct err *failure)
{
	struct pass *pass = arg;
	struct node *node = pass->node;
	bool automatic = pass->scope == PASS_SUSPECTS;
	struct err e;

	node->recoveries_unqueued -= automatic;
	if (!table || select_from_table(pass, table, &e) < 0) {
		log_error("cannot recover: %s", table ? e.msg : failure->msg);
		pass->failed = true;
	}
	begin(pass);
	if (automatic)
		node_notify(node, NODE_PASS_BEGUN, NULL);
}

static int select_all(struct pass *pass, struct err *e)
{
	const struct volume *volume;

	TAILQ_FOREACH(volume, &pass->node->volumes.list, entry)
		if (volume_is_known(volume) && select_volume(pass, volume) < 0)
			return err_nomem(e);
	return 0;
}

static int select_refused(struct pass *pass, struct err *e)
{
	const struct volume *volume;
	const struct volume_path *vpath;

	TAILQ_FOREACH(volume, &pass->node->volumes.list, entry) {
		TAILQ_FOREACH(vpath, &volume->paths, entry)
			if (vpath_was_refused(vpath))
				break;
		if (vpath && !volume_is_busy(volume) && select_volume(pass, volume) < 0)
			return err_nomem(e);
	}
	return 0;
}

static int select_listed(struct pass *pass, const struct text_list *listed, struct err *e)
{
	const struct volume_table *volumes = &pass->node->volumes;

	for (size_t i = 0; i < listed->count; i++) {
		const char *label = listed->items[i];
		const struct volume *volume = volume_by_name(volumes, label);

		if (!volume)
			volume = volume_by_id(volumes, label);
		if (!volume || !volume_is_known(volume))
			return err_set(e, ERR_NO_VOLUME, 0,
				       "there is no volume '%s'; 'nssup status' lists them", label);
		if (select_volume(pass, volume) < 0)
			return err_nomem(e);
	}
	return 0;
}

int pass_start(struct node *node, const struct pass_options *options, pass_done_fn *done, void *arg,
	       struct err *e)
{
	struct pass *pass = calloc(1, sizeof *pass);

	if (!pass)
		return err_nomem(e);
	*pass = (struct pass){ .node = node,
			       .terms = options->terms,
			       .scope = options->scope,
			       .queue_behind = options->queue_behind,
			       .prune = options->prune,
			       .done = done,
			       .arg = arg };
	TAILQ_INIT(&pass->rows);
	wire_append(&pass->secrets, options->terms.secrets.data, options->terms.secrets.size);
	pass->terms.secrets = wire_buffer_span(&pass->secrets);
	pass->terms.fuse_only = options->scope >= PASS_REFUSED && !options->probe_all;
	pass->terms.plan.only_refused = options->scope == PASS_REFUSED;
	pass->terms.background = options->scope >= PASS_UNPROBED;
	pass->terms.paused = on_paused;
	pass->terms.done = on_done;
	pass->terms.arg = pass;
	pass->removes_dirs =
		!options->terms.dry_run && (options->scope != PASS_LISTED || options->prune);

	int result = 0;
	if (pass->secrets.failed)
		result = err_nomem(e);
	else if (options->scope == PASS_LISTED)
		result = select_listed(pass, options->listed, e);
	else if (options->scope == PASS_REFUSED)
		result = select_refused(pass, e);
	else if (options->scope >= PASS_UNPROBED)
		result = select_all(pass, e);
	if (result < 0) {
		pass_free(pass);
		return -1;
	}
	if (pass->scope <= PASS_ALL && (!TAILQ_EMPTY(&node->volumes.list) || may_adopt(pass))) {
		node->recoveries_unqueued += pass->scope == PASS_SUSPECTS;
		table_reader_ask(node->reader, &pass->table_request, on_table, pass);
	} else {
		begin(pass);
	}
	return 0;
}
