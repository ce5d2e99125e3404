#include "supervisor/volume/managed/command.h"

#include <string.h>

#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/call.h"
#include "supervisor/volume/managed/containers.h"
#include "supervisor/volume/managed/describe.h"
#include "supervisor/volume/managed/managed.h"
#include "supervisor/volume/managed/release.h"
#include "supervisor/volume/record.h"
#include "supervisor/volume/secrets/choose.h"
#include "supervisor/volume/secrets/digests.h"
#include "supervisor/volume/secrets/keep.h"
#include "supervisor/volume/walk.h"

enum {
	VOLUME_NAME_MAX = 128
};

struct command_op {
	struct op op;
	struct volume_command *command;
	char target[PATH_MAX]; /* empty if none is given */
	bool goal_pending, user_added;
};

const char *volume_verb_name(size_t verb)
{
	static const char *const names[VERB_COUNT] = {
		[VERB_CREATE] = "create",   [VERB_ATTACH] = "attach",
		[VERB_PUBLISH] = "publish", [VERB_UNPUBLISH] = "unpublish",
		[VERB_DETACH] = "detach",   [VERB_DELETE] = "delete",
		[VERB_EXPAND] = "expand",
	};

	return verb < VERB_COUNT ? names[verb] : NULL;
}

enum volume_verb volume_verb_parse(const char *name)
{
	enum volume_verb verb = 0;

	while (verb < VERB_COUNT && !(name && strcmp(name, volume_verb_name(verb)) == 0))
		verb++;
	return verb;
}

static bool is_setup(const struct volume_command *command)
{
	return command->verb <= VERB_PUBLISH;
}

static bool is_teardown(const struct volume_command *command)
{
	return command->verb >= VERB_UNPUBLISH;
}

static bool is_mount(const struct volume_command *command)
{
	return command->for_containers && command->verb == VERB_PUBLISH;
}

static struct volume_path *find_target(struct command_op *c)
{
	return volume_find_path(&c->op.node->volumes, c->op.volume, VPATH_TARGET, c->target);
}

static int take_spec(struct op *op)
{
	const struct volume_command *command = ((struct command_op *)op)->command;
	struct volume *volume = op->volume;

	/* Another create may have had its turn first. */
	if (command->undoes_create && !(volume->managed && volume->managed->create_failed))
		return STEP_DONE;
	/* Whatever the failed create was given may be what was wrong with it. */
	if (volume->managed && volume->managed->create_failed &&
	    (command->verb == VERB_CREATE || command->spec.volume_id))
		volume_unmanage(volume);
	if (!volume->managed && command->verb != VERB_CREATE &&
	    !(is_setup(command) && command->spec.volume_id))
		return err_set(&op->err, ERR_NO_VOLUME, 0, "there is no such volume%s",
			       is_setup(command) && !is_mount(command)
				       ? "; create it first, or give --volume-id"
				       : "; 'nssup status' lists them");
	if (!volume->managed
		    ? spec_define(op->node, volume, &command->spec, &op->err) < 0
		    : is_setup(command) && spec_amend(volume, &command->spec, &op->err) < 0)
		return -1;
	return STEP_NEXT;
}

static int take_secrets(struct op *op)
{
	if (secrets_keep_managed(op, secrets_for_managed(op->node, op, op->volume)) < 0)
		return -1;
	return digests_await(op, &op->volume->managed->secrets_record);
}

/* Whether a teardown takes that path, which may be NULL. */
static bool takes_down(const struct command_op *c, const struct volume_path *vpath)
{
	return vpath && is_teardown(c->command) &&
	       (c->command->verb != VERB_UNPUBLISH || !*c->target ||
		strcmp(vpath->path, c->target) == 0);
}

static int refuse_if_in_use(struct op *op)
{
	const struct command_op *c = (struct command_op *)op;
	const struct volume_path *shared = containers_vpath(&op->node->volumes, op->volume), *vpath;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (c->command->for_containers && takes_down(c, vpath) && vpath != shared &&
		    vpath->kind == VPATH_TARGET && vpath->state.wanted)
			return err_set(&op->err, ERR_CONFLICT, 0,
				       "it is in use at '%s'; run 'nssup volume unpublish' first",
				       vpath->path);
	if (!takes_down(c, shared))
		return STEP_NEXT;
	return containers_require_none(op, c->command->verb == VERB_DELETE);
}

static int want_target(struct command_op *c)
{
	struct op *op = &c->op;
	struct volume_table *volumes = &op->node->volumes;
	struct volume_path *vpath = find_target(c);
	const struct volume_path *other =
		vpath_around(volumes, c->target) ?: vpath_within(volumes, c->target);
	bool read_only = is_mount(c->command) ? managed_is_read_only(op->volume->managed)
					      : c->command->read_only;

	if (!vpath && other)
		return err_set(&op->err, ERR_CONFLICT, 0,
			       "'%s' belongs to volume '%s'; give another --target", other->path,
			       volume_label(other->volume));
	if (vpath && vpath->state.wanted && vpath->record.asked_read_only != read_only)
		return err_set(&op->err, ERR_CONFLICT, 0,
			       "it is published there %s --read-only; unpublish it first",
			       read_only ? "without" : "with");
	if (!vpath && !(vpath = vpath_new(volumes, op->volume, VPATH_TARGET, c->target)))
		return err_nomem(&op->err);
	if (is_mount(c->command) && containers_add_user(op, c->command->user, c->target) < 0)
		return -1;
	c->user_added = is_mount(c->command);
	state_change(&vpath->state, EVENT_WANTED);
	vpath->record.asked_read_only = read_only;
	return 0;
}

static int set_goal(struct op *op)
{
	struct command_op *c = (struct command_op *)op;
	struct managed *managed = op->volume->managed;
	enum volume_verb verb = c->command->verb;
	struct volume_path *vpath;

	/* The end of a call would undo what is wanted now. */
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (takes_down(c, vpath) && vpath_is_busy(op, vpath))
			return then(op_park(op), STEP_RESTART);
	if (verb == VERB_PUBLISH && want_target(c) < 0)
		return -1;
	if (verb == VERB_EXPAND && expand_want(op, c->command->spec.size) < 0)
		return -1;
	if (takes_down(c, containers_vpath(&op->node->volumes, op->volume)))
		containers_let_go(&op->node->volumes, op->volume);
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (takes_down(c, vpath) && vpath->kind != VPATH_STAGING)
			managed_give_up_path(vpath);
	if (verb == VERB_ATTACH || (verb == VERB_PUBLISH && !is_mount(c->command)))
		managed->containers.own_attachment = false;
	if (verb == VERB_ATTACH || verb == VERB_PUBLISH)
		managed->goal = GOAL_ATTACHED;
	else if (verb == VERB_DELETE)
		managed->goal = GOAL_DELETED;
	else if (verb == VERB_DETACH || (verb == VERB_CREATE && managed->goal == GOAL_DELETED))
		managed->goal = GOAL_CREATED;
	/* To be deleted, it is first created again: only that tells its id, if it has one. */
	if (is_setup(c->command) || verb == VERB_DELETE)
		managed->create_failed = false;
	c->goal_pending = true;
	return STEP_NEXT;
}

static int record_goal(struct op *op)
{
	if (!is_teardown(((struct command_op *)op)->command))
		return checkpoint_save_volume(&op->node->volumes, op->volume, STORE_NEW_WORK,
					      &op->err);
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	return STEP_NEXT;
}

static int converge(struct op *op)
{
	const struct command_op *c = (struct command_op *)op;

	return c->command->verb == VERB_EXPAND ? expand_if_due(op, true)
					       : managed_converge(op, c->target);
}

static int await_ownership(struct op *op)
{
	const struct volume_path *target = find_target((struct command_op *)op);

	/* The volume is as it was asked to be, whatever comes of the walk. */
	((struct command_op *)op)->goal_pending = false;
	if (!target || !target->state.wanted || target->record.ownership == OWNERSHIP_SETTLED)
		return STEP_NEXT;
	return walk_await(op, target);
}

static int check_mount(struct op *op)
{
	const struct volume_command *command = ((struct command_op *)op)->command;

	return is_mount(command) ? containers_check_mount(op, command->user, command->engine)
				 : STEP_NEXT;
}

/* Whoever is told that it failed does not expect it to happen at the next start. */
static int take_goal_back(struct op *op)
{
	struct command_op *c = (struct command_op *)op;
	struct managed *managed = op->volume->managed;
	struct volume_path *target = find_target(c);

	/* No Unmount follows. The target is the other users' too, so it is left to release.h. */
	if (managed && c->user_added)
		containers_drop_mount(op->volume, c->command->user);
	if (!c->goal_pending || is_mount(c->command))
		return -1;
	if (managed && c->command->verb == VERB_EXPAND)
		managed->controller_size = 0;
	if (target && !target->state.established && op->err.kind != ERR_PLUGIN_DOWN) {
		state_change(&target->state, EVENT_UNWANTED);
		op->volume->unsaved = true;
	}
	if (managed && managed->goal == GOAL_DELETED) {
		managed->goal = GOAL_CREATED;
		checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	}
	return -1;
}

static const struct sequence any_verb = {
	.steps = {
		take_spec,
		take_secrets,
		refuse_if_in_use,
		set_goal,
		record_goal,
		converge,
		await_ownership,
		check_mount,
	},
	.on_failure = take_goal_back,
};

static void ended(struct op *op)
{
	struct volume_command *command = ((struct command_op *)op)->command;

	if (!op->failed && is_teardown(command))
		op->failed = record_check(op) < 0;
	if (op->failed)
		err_prepend(&op->err, "cannot %s volume '%s'", volume_verb_name(command->verb),
			    op->volume->name);
	if (is_mount(command))
		release_watch(op->node, op->volume);
	command->done(command, op->volume, op->failed ? &op->err : NULL);
	free(op);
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

static int take_target(struct command_op *c, struct err *e)
{
	const struct node *node = c->op.node;
	const char *target = c->command->target;
	const struct volume *volume = volume_by_name(&node->volumes, c->command->name);

	if (is_mount(c->command))
		return containers_target(node, c->command->name, c->target, e);
	if (!target)
		return c->command->verb == VERB_PUBLISH
			       ? err_set(e, ERR_INVALID, 0, "publish needs --target PATH")
			       : 0;
	/* One that is recorded may lie under roots that have changed since. */
	if (!volume_find_path(&node->volumes, volume, VPATH_TARGET, target))
		return node_match_path(node, LEVEL_PUBLISH, WIRE_SPAN(target, strlen(target)),
				       c->target, e);
	memcpy(c->target, target, strlen(target) + 1);
	return 0;
}

static int check_plugin(const struct node *node, struct err *e)
{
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
	return 0;
}

static int submit(struct command_op *c, struct err *e)
{
	struct op *op = &c->op;
	struct volume_table *volumes = &op->node->volumes;
	const char *name = c->command->name;

	if (check_name(name, e) < 0 || take_target(c, e) < 0 || check_plugin(op->node, e) < 0)
		return -1;
	op->volume = volume_by_name(volumes, name) ?: volume_new(volumes, NULL, name);
	return op->volume ? op_submit(op, &any_verb, ended, e) : err_nomem(e);
}

int volume_command_start(struct node *node, struct volume_command *command, struct err *e)
{
	struct command_op *c = malloc(sizeof *c);

	if (!c)
		return err_nomem(e);
	*c = (struct command_op){
		.op = { .node = node, .secrets = command->secrets, .secrets_win = true },
		.command = command
	};
	if (submit(c, e) == 0)
		return 0;
	free(c);
	return -1;
}
