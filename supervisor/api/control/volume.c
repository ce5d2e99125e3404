#include <string.h>

#include "supervisor/api/control/control.h"
#include "supervisor/api/control/spec.h"
#include "supervisor/api/report.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/managed.h"
#include "supervisor/volume/request/entries.h"
#include "supervisor/volume/walk.h"

enum {
	VOLUME_NAME_MAX = 128
};

struct volume_command {
	struct op op;
	struct inquiry *inquiry;
	const struct verb *verb;
	struct wire_buffer secrets;
	char target[PATH_MAX]; /* empty if none is given */
};

static int want_created(struct volume_command *command)
{
	struct managed *managed = command->op.volume->managed;

	if (managed->goal == GOAL_DELETED)
		managed->goal = GOAL_CREATED;
	return 0;
}

static int want_attached(struct volume_command *command)
{
	command->op.volume->managed->goal = GOAL_ATTACHED;
	return 0;
}

static int want_published(struct volume_command *command)
{
	struct op *op = &command->op;
	struct volume_table *volumes = &op->node->volumes;
	struct volume_path *vpath =
		volume_find_path(volumes, op->volume, LEVEL_PUBLISH, command->target);
	const struct volume_path *rival = vpath_around(volumes, command->target);
	bool read_only = inquiry_flag(command->inquiry, "read_only");

	if (!vpath && (rival || (rival = vpath_within(volumes, command->target))))
		return err_set(&op->err, ERR_CONFLICT, 0,
			       "'%s' belongs to volume '%s'; give another --target", rival->path,
			       volume_label(rival->volume));
	if (vpath && vpath->wanted && vpath->asked_read_only != read_only)
		return err_set(&op->err, ERR_CONFLICT, 0,
			       "it is published there %s --read-only; unpublish it first",
			       read_only ? "without" : "with");
	if (!vpath && !(vpath = vpath_new(volumes, op->volume, LEVEL_PUBLISH, command->target)))
		return err_nomem(&op->err);
	vpath->wanted = true;
	vpath->asked_read_only = read_only;
	return want_attached(command);
}

static int want_unpublished(struct volume_command *command)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &command->op.volume->paths, entry)
		if (vpath->level == LEVEL_PUBLISH &&
		    (!*command->target || strcmp(vpath->path, command->target) == 0))
			vpath->wanted = false;
	return 0;
}

static int want_detached(struct volume_command *command)
{
	command->op.volume->managed->goal = GOAL_CREATED;
	*command->target = '\0';
	return want_unpublished(command);
}

static int want_deleted(struct volume_command *command)
{
	want_detached(command);
	command->op.volume->managed->goal = GOAL_DELETED;
	return 0;
}

static const struct verb {
	const char *name;
	int (*want)(struct volume_command *command);
	bool is_setup;
} verbs[] = {
	{ "create", want_created, true },    { "attach", want_attached, true },
	{ "publish", want_published, true }, { "unpublish", want_unpublished, false },
	{ "detach", want_detached, false },  { "delete", want_deleted, false },
};

static int take_ownership_spec(struct volume_command *command)
{
	struct op *op = &command->op;
	struct volume *volume = op->volume;
	json_t *request = command->inquiry->request;
	bool is_setup = command->verb->is_setup, defines = !volume->managed;

	if (defines && command->verb->want != want_created &&
	    !(is_setup && inquiry_text(command->inquiry, "volume_id")))
		return err_set(&op->err, ERR_NO_VOLUME, 0, "there is no such volume%s",
			       is_setup ? "; create it first, or give --volume-id"
					: "; 'nssup status' lists them");
	if (defines ? spec_define(op->node, volume, request, &op->err) < 0
		    : is_setup && spec_amend(volume, request, &op->err) < 0)
		return -1;
	if (command->secrets.size > 0) {
		volume->managed->had_secrets = true;
		if (wire_buffer_set(&volume->managed->secrets, op->secrets) < 0)
			return err_nomem(&op->err);
	}
	return command->verb->want(command);
}

static void converged(struct op *op)
{
	struct volume_command *command = (struct volume_command *)op;
	struct volume_path *vpath =
		volume_find_path(&op->node->volumes, op->volume, LEVEL_PUBLISH, command->target);

	/* Whoever is told that it failed does not expect it to happen at the next start. */
	if (op->failed && vpath && !vpath->established && op->err.kind != ERR_PLUGIN_DOWN) {
		vpath->wanted = false;
		op->volume->unsaved = true;
	}
	if (op->failed && op->volume->managed && op->volume->managed->goal == GOAL_DELETED) {
		op->volume->managed->goal = GOAL_CREATED;
		checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	}
	if (!op->failed && vpath && vpath->wanted && vpath->ownership != OWNERSHIP_SETTLED)
		walk_await(op, vpath, op_end);
	else
		op_end(op);
}

static int record_ownership_spec(struct volume_command *command)
{
	struct op *op = &command->op;

	if (command->verb->is_setup)
		return checkpoint_save_volume(&op->node->volumes, op->volume, STORE_NEW_WORK,
					      &op->err);
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	return 0;
}

static void begin(struct op *op)
{
	struct volume_command *command = (struct volume_command *)op;

	if (take_ownership_spec(command) < 0) {
		op_fail(op);
		return;
	}
	/* From here on, a failure has an ownership spec to take back. */
	op->arrived = converged;
	if (record_ownership_spec(command) < 0)
		op_fail(op);
	else
		managed_converge(op, converged);
}

static void ended(struct op *op)
{
	struct volume_command *command = (struct volume_command *)op;
	struct mount_table *table = op->failed ? NULL : mount_table_read(&op->node->ns, &op->err);

	if (!table) {
		err_prepend(&op->err, "cannot %s volume '%s'", command->verb->name,
			    op->volume->name);
		inquiry_fail(command->inquiry, &op->err);
	} else {
		inquiry_answer(command->inquiry,
			       json_pack("{s:o}", "volume",
					 op->volume->managed
						 ? report_volume(op->node, op->volume, table)
						 : json_null()));
	}
	mount_table_free(table);
	wire_buffer_free(&command->secrets);
	free(command);
}

/* It becomes the name of a directory. */
static int check_name(const char *name, struct err *e)
{
	static const char allowed[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-";

	if (name && *name && *name != '.' && strlen(name) <= VOLUME_NAME_MAX &&
	    !name[strspn(name, allowed)])
		return 0;
	return err_set(e, ERR_INVALID, 0,
		       "'%.200s' cannot name a volume; use up to %d letters, digits, '.', '_' and "
		       "'-', and no '.' first",
		       name ? name : "", VOLUME_NAME_MAX);
}

static int understand(struct volume_command *command, struct err *e)
{
	const struct inquiry *inquiry = command->inquiry;
	const char *verb = inquiry_text(inquiry, "verb"), *target = inquiry_text(inquiry, "target");
	struct node *node = command->op.node;

	for (size_t i = 0; verb && i < ARRAY_SIZE(verbs); i++)
		if (strcmp(verbs[i].name, verb) == 0)
			command->verb = &verbs[i];
	if (!command->verb)
		return err_set(e, ERR_INVALID, 0,
			       "the supervisor does not know this verb; restart it with this "
			       "version of nssup");
	if (check_name(inquiry_text(inquiry, "name"), e) < 0)
		return -1;
	if (command->verb->want == want_published && !target)
		return err_set(e, ERR_INVALID, 0, "publish needs --target PATH");
	if (target &&
	    volume_find_path(&node->volumes,
			     volume_by_name(&node->volumes, inquiry_text(inquiry, "name")),
			     LEVEL_PUBLISH, target))
		memcpy(command->target, target, strlen(target) + 1);
	else if (target && node_match_path(node, LEVEL_PUBLISH, WIRE_SPAN(target, strlen(target)),
					   command->target, e) < 0)
		return -1;
	if (!node->link)
		return err_set(
			e, ERR_INVALID, 0,
			"no supervisor is running on '%s'; give the --state-dir of its 'nssup "
			"run', or else --plugin-socket or the plugin's command after --",
			node->settings->state_dir);
	if (!node_has_plugin(node) || !link_facts(node->link)->known[ASK_CONTROLLER])
		return err_set(e, ERR_PLUGIN_DOWN, 0, "the plugin is not ready: %s",
			       node_has_plugin(node) ? "it does not say what it can do"
						     : link_obstacle(node->link));
	entries_from_json(&command->secrets, ENTRIES_FIELD,
			  json_object_get(inquiry->request, "secrets"));
	command->op.secrets = wire_buffer_span(&command->secrets);
	return command->secrets.failed ? err_nomem(e) : 0;
}

static int submit(struct volume_command *command, struct err *e)
{
	struct op *op = &command->op;
	const char *name = inquiry_text(command->inquiry, "name");

	if (understand(command, e) < 0)
		return -1;
	op->volume = volume_by_name(&op->node->volumes, name);
	if (!op->volume && !(op->volume = volume_new(&op->node->volumes, NULL, name)))
		return err_nomem(e);
	return op_submit(op, begin, ended, e);
}

void handle_volume(struct inquiry *inquiry)
{
	struct volume_command *command = calloc(1, sizeof *command);
	struct err e;

	if (!command) {
		inquiry_answer(inquiry, NULL);
		return;
	}
	command->inquiry = inquiry;
	command->op.node = inquiry->parts->node;
	if (submit(command, &e) == 0)
		return;
	inquiry_fail(inquiry, &e);
	wire_buffer_free(&command->secrets);
	free(command);
}
