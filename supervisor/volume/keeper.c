#include "supervisor/volume/keeper.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "nsutil/log.h"
#include "proto/grpc/socket.h"
#include "supervisor/keeper/keeper.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/check.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/steps.h"
#include "supervisor/worker/program.h"

struct keeping {
	struct volume_path *target;
};

static bool shares_keeper(const struct volume_path *a, const struct volume_path *b)
{
	return a->record.keeper.id == b->record.keeper.id;
}

/* `socket` may be -1. */
static int submit(struct op *op, struct job *job, const struct volume_path *target,
		  const char *below, int socket)
{
	/* The open checkpoint keeps this path in the kernel's cache. */
	AUTO_FD int state_dir = open(op->node->state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);

	job->keeper.id = target->record.keeper.id;
	job->fds = (struct fd_list){ .list = { state_dir, socket }, .count = socket < 0 ? 1 : 2 };
	return op_job(op, job, target->path, below);
}

int keeper_job(struct op *op, struct job *job, struct volume_path *target, const char *below)
{
	return submit(op, job, target, below, -1);
}

static void log_losses(struct op *op, const struct volume_path *target,
		       const struct keeper_report *report)
{
	const struct keeper_record *record = &target->record.keeper;
	const char *label = volume_label(op->volume);
	uint64_t deaths = report->deaths - record->deaths;
	uint64_t failed = report->failed_count - record->failed_count;
	unsigned named = MIN(failed, report->file_count);

	if (deaths > 0)
		log_warn("volume '%s': the FUSE daemon behind '%s' has died (%" PRIu64
			 " so far); what it had not stored yet is lost",
			 label, target->path, report->deaths);
	for (unsigned i = report->file_count - named; i < report->file_count; i++)
		log_error(
			"volume '%s': the open file '%s' in '%s' has not outlived its daemon, and "
			"gives I/O errors until it is opened again",
			label, report->files[i], target->path);
	if (failed > named)
		log_error("volume '%s': nor have %" PRIu64 " more open files in '%s'", label,
			  failed - named, target->path);
	op->node->keeper_deaths += deaths;
	op->node->keeper_failed_files += failed;
}

static void record_losses(struct op *op, struct volume_path *target,
			  const struct keeper_report *report)
{
	struct volume_table *volumes = &op->node->volumes;
	struct volume_path *vpath;

	if (report->deaths <= target->record.keeper.deaths &&
	    report->failed_count <= target->record.keeper.failed_count)
		return;
	if (volumes->writer)
		log_losses(op, target, report);
	TAILQ_FOREACH(vpath, &op->volume->paths, entry) {
		struct keeper_record *record = &vpath->record.keeper;

		if (!shares_keeper(vpath, target))
			continue;
		record->deaths = report->deaths;
		record->failed_count = report->failed_count;
		text_list_clear(&record->failed_files);
		for (unsigned i = 0; i < report->file_count; i++)
			text_list_add(&record->failed_files, report->files[i]);
	}
	if (volumes->writer)
		checkpoint_note_volume(volumes, op->volume, STORE_TEARDOWN | STORE_LAZY);
}

void keeper_take_report(struct op *op, struct volume_path *target)
{
	const struct job_result *result = op->result;
	const struct keeper_report *report = &result->keeper;
	struct keeper_observed *observed = &target->observed.keeper;

	if (result->status != JOB_DONE || report->state == KEEPER_UNKNOWN)
		return;
	if (report->state == KEEPER_GONE && observed->state != KEEPER_GONE &&
	    target->state.established && op->node->volumes.writer)
		log_warn("volume '%s': the keeper of '%s' has ended; files that were open there "
			 "are dead, and it is healed as if it had had none",
			 volume_label(op->volume), target->path);
	vpath_disconnect_keeper(target);
	*observed = (struct keeper_observed){ .state = report->state,
					      .replaced = report->replaced,
					      .source_device = report->source_device,
					      .connected = result->fd >= 0,
					      .connection = result->fd };
	record_losses(op, target, report);
}

int keeper_resume(struct op *op, struct volume_path *target, const char *source)
{
	struct job job = { .kind = JOB_KEEPER_ATTACH };
	struct volume_path *vpath;

	snprintf(job.keeper.source, sizeof job.keeper.source, "%s", source);
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (shares_keeper(vpath, target))
			invalidate_observation(vpath);
	return keeper_job(op, &job, target, "");
}

/* Two keepers on one filesystem would each have a cache of their own, and appends through one
 * would overwrite those through the other. */
static const struct volume_path *find_peer(const struct op *op, const struct volume_path *target)
{
	const struct volume_path *staging = vpath_staging(&op->node->volumes, target), *other;
	const struct mount_layer *top = &vpath_view(target)->stacks[0].top;
	bool binds_staging = staging && staging->record.mount_count > 0 &&
			     staging->record.mounts[0].device == top->device;

	TAILQ_FOREACH(other, &op->volume->paths, entry)
		if (other != target && other->record.keeper.id &&
		    other->observed.keeper.state != KEEPER_GONE &&
		    other->record.keeper.source_hash == top->root_hash &&
		    (other->observed.keeper.source_device == top->device ||
		     (binds_staging && vpath_is_target_of(other, staging))))
			return other;
	return NULL;
}

/* A power cut ends the keeper too, so the record needs no sync. */
static int save(struct op *op, struct volume_path *target)
{
	return checkpoint_save_path(&op->node->volumes, target, STORE_LAZY, &op->err);
}

static int choose_existing(struct op *op)
{
	struct volume_path *target = ((struct keeping *)op_state(op))->target;
	const struct volume_path *peer = find_peer(op, target);
	struct keeper_record *record = &target->record.keeper;

	vpath_set_warning(target, WARNING_KEEPER, NULL);
	if (!peer || shares_keeper(peer, target))
		return STEP_NEXT;
	vpath_forget_keeper(target);
	*record = peer->record.keeper;
	record->failed_files = (struct text_list){ .count = 0 };
	text_list_copy(&record->failed_files, peer->record.keeper.failed_files.items,
		       peer->record.keeper.failed_files.count);
	return save(op, target);
}

static int mount_existing(struct op *op)
{
	struct volume_path *target = ((struct keeping *)op_state(op))->target;

	return target->record.keeper.id ? keeper_resume(op, target, target->path) : STEP_NEXT;
}

static int inspect_target(struct op *op)
{
	struct volume_path *target = ((struct keeping *)op_state(op))->target;

	if (op->result)
		keeper_take_report(op, target);
	if (op->result && op->result->status == JOB_DONE && op->result->keeper.on_top)
		return then(inspect(op, target, INSPECT_MOUNTS), STEP_DONE);
	if (op_check_job(op) < 0)
		log_warn("volume '%s': '%s' gets a keeper of its own: %s", volume_label(op->volume),
			 target->path, op->err.msg);
	return inspect(op, target, INSPECT_MOUNTS);
}

static int name_new(struct op *op)
{
	struct volume_path *target = ((struct keeping *)op_state(op))->target;
	const struct mount_stack *stack = mount_view_find(vpath_view(target), "");
	struct keeper_record *record = &target->record.keeper;

	/* An interrupted publish has left a keeper that has died since, and it is healed next. */
	if (!stack || stack->layers > 1)
		return STEP_DONE;
	vpath_forget_keeper(target);
	record->source_hash = stack->top.root_hash;
	if (getrandom(&record->id, sizeof record->id, 0) < 0)
		return err_sys(&op->err, "cannot name a keeper");
	record->id |= 1;
	return save(op, target);
}

static int ask_service(const char *path, int socket, struct err *e)
{
	AUTO_FD int service = grpc_socket_connect(path, e);

	if (service < 0)
		return -1;
	return fd_send_with(service, "", 1, socket) < 0 ? err_sys(e, "cannot write to '%s'", path)
							: 0;
}

/* Returns a connection to a process that waits to become a keeper. */
static int start_process(struct op *op, struct volume_path *target)
{
	const char *service = op->node->settings->keeper_socket;
	const char *arguments[] = { KEEPER_ARGUMENT, NULL };
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return err_sys(&op->err, "cannot start a keeper");

	AUTO_FD int ours = pair[0];
	AUTO_FD int theirs = pair[1];
	if (service && ask_service(service, theirs, &op->err) == 0)
		return fd_take(&ours);
	if (service)
		check_warn(target, WARNING_KEEPER,
			   "its keeper ends with the plugin's container, since 'nssup keeper' was "
			   "not running: %s",
			   op->err.msg);
	return program_spawn(arguments, &theirs, 1, &op->err) < 0 ? -1 : fd_take(&ours);
}

static int go_without(struct op *op, struct volume_path *target)
{
	check_warn(target, WARNING_KEEPER, "it has no keeper: %s", op->err.msg);
	vpath_forget_keeper(target);
	return then(inspect(op, target, INSPECT_MOUNTS), STEP_DONE);
}

static int start_new(struct op *op)
{
	struct volume_path *target = ((struct keeping *)op_state(op))->target;
	const struct settings *settings = op->node->settings;
	struct job job = { .kind = JOB_KEEPER_START,
			   .keeper = { .timeout_ms = settings->keep_timeout_ms,
				       .cache_ms = settings->keep_cache_ms } };

	AUTO_FD int socket = start_process(op, target);
	if (socket < 0)
		return go_without(op, target);
	invalidate_observation(target);
	return submit(op, &job, target, "", socket);
}

static int check_started(struct op *op)
{
	struct volume_path *target = ((struct keeping *)op_state(op))->target;

	keeper_take_report(op, target);
	if (op_check_job(op) == 0)
		return inspect(op, target, INSPECT_MOUNTS);
	/* A worker that was lost may have mounted it, which the caller's next attempt finds out. */
	return op->result->status == JOB_FAILED && op->result->keeper.state == KEEPER_GONE
		       ? go_without(op, target)
		       : unmount_check(op);
}

int keeper_set_up(struct op *op, struct volume_path *target)
{
	static const struct sequence keeping = {
		.steps = { choose_existing, mount_existing, inspect_target, name_new, start_new,
			   check_started },
	};

	return op_run(op, &keeping, (struct keeping){ .target = target });
}

static int unmount_keeper(struct op *op)
{
	struct volume_path *target = ((struct keeping *)op_state(op))->target, *other;
	struct job job = { .kind = JOB_KEEPER_RELEASE };

	TAILQ_FOREACH(other, &op->volume->paths, entry)
		if (other != target && vpath_is_known(other) && shares_keeper(other, target))
			job.keeper.shared = true;
	invalidate_observation(target);
	return keeper_job(op, &job, target, "");
}

static int forget_keeper(struct op *op)
{
	struct volume_path *target = ((struct keeping *)op_state(op))->target;

	if (unmount_check(op) < 0)
		return inspect(op, target, INSPECT_MOUNTS);
	keeper_take_report(op, target);
	vpath_forget_keeper(target);
	op->volume->unsaved = true;
	return STEP_DONE;
}

static int name_users(struct op *op)
{
	return obstacle_name_users(op, ((struct keeping *)op_state(op))->target);
}

int keeper_tear_down(struct op *op, struct volume_path *target)
{
	static const struct sequence releasing = {
		.steps = { unmount_keeper, forget_keeper, name_users, op_fail },
	};

	return op_run(op, &releasing, (struct keeping){ .target = target });
}
