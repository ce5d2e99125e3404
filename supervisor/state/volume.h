/* volume.h: one volume of the volume table, which makes and frees it, and what its paths add up to.
 */
#pragma once

#include <event2/event.h>

#include "supervisor/state/volume_path.h"

enum managed_goal {
	GOAL_CREATED,
	GOAL_ATTACHED,
	GOAL_DELETED
};

enum {
	CONTAINER_ID_MAX = 128,
	CONTAINER_USERS_MAX = 1024
};

struct container_user {
	char id[CONTAINER_ID_MAX + 1];
	unsigned mounts;
	bool seen;
};

/* How Docker or Podman uses a volume (volume/managed/containers.h). */
struct container_use {
	char *target; /* NULL once it has been released */
	bool own_attachment;
	struct container_user *users;
	size_t user_count;

	/* Never written down. */
	int64_t last_used_ms; /* the last Mount or the last time that a container had it */
	pid_t holder;         /* by the last search */
	unsigned searches;    /* since the last Mount or Unmount */
};

/* For a volume of `nssup volume`. checkpoint.proto describes the fields. */
struct managed {
	enum managed_goal goal;
	struct level_state attachment; /* only its phase counts */
	bool imported, had_secrets, create_failed;
	struct wire_buffer create_request, capability, context, publish_context;
	char *node_id;
	struct wire_buffer secrets; /* never in the checkpoint */
	struct secrets_record secrets_record;
	int64_t created, size, controller_size, node_size;
	struct container_use containers;
};

enum volume_timer_kind {
	VOLUME_TIMER_HEAL,
	VOLUME_TIMER_RECHECK, /* after a call that timed out */
	VOLUME_TIMER_WORKLOADS,
	VOLUME_TIMER_RELEASE,
	VOLUME_TIMER_COUNT
};

typedef void volume_timer_fn(void *arg, struct volume *volume);

struct volume_timer {
	struct event *event; /* NULL until it is first started */
	volume_timer_fn *due;
	void *arg;
	struct volume *volume;
};

TAILQ_HEAD(op_queue, op);

struct volume {
	char *id;   /* NULL until a managed volume has been created */
	char *name; /* NULL unless it is managed */
	TAILQ_ENTRY(volume) entry;
	TAILQ_HEAD(, volume_path) paths;
	struct managed *managed;
	char *last_error;
	const char *unshared_flag; /* mount_unshared_flag(), once a mount of it has been stale */
	bool recorded;             /* the checkpoint may have it */
	bool unsaved;              /* the checkpoint lags behind */
	size_t saved_paths;        /* at its last save, for checkpoint.c... */
	uint64_t saved_generation; /* ...as is writer_generation() */

	/* Work in progress (op.h, walk.h). */
	struct op_queue queue; /* the first has the volume to itself */
	struct op_queue parked;
	unsigned working_ops; /* of both queues, but for routine probes */
	unsigned calls;       /* that the plugin has not answered yet */
	unsigned hung_calls;
	struct ownership_walk *walk;
	bool has_worker;            /* which may have taken a mount off, to put it back */
	uint64_t reads_at_last_job; /* table_reader_count() when the last such worker ended */

	struct volume_timer timers[VOLUME_TIMER_COUNT];

	/* For recovery/watch.h: it was being worked on when it should have been looked at. */
	bool compare_owed, daemon_check_owed;

	/* For recovery/healer.h. */
	bool healing; /* a heal is due, or under way */
	unsigned heal_attempts, dead_paths;
	int64_t heal_turn_ms;
	struct holder *stranded; /* workloads that the last heal could not reach */
	unsigned stranded_count, workload_attempts;
	bool repairs_workloads;  /* the last search was to */
	bool caller_starts_over; /* see api/csi/quirks.h */
};

void volume_unmanage(struct volume *volume);
/* One with no Mount yet, and its id cut to fit. Moves the others. */
struct container_user *container_user_new(struct container_use *use, const char *id);

/* For messages: its name if it has one, else its id. */
const char *volume_label(const struct volume *volume);
bool volume_is_busy(const struct volume *volume);
/* Whether it is busy with more than routine probes. */
bool volume_has_work(const struct volume *volume);
/* By its record, and by its last probes. */
bool volume_has_fuse(const struct volume *volume);
bool volume_is_hung(const struct volume *volume);
/* Whether it has a mount of which no probe has told anything yet. */
bool volume_awaits_probe(const struct volume *volume);
/* Whether there is anything to write down. */
bool volume_is_known(const struct volume *volume);
/* The most telling of its paths' states: a transient one, else the highest. */
enum volume_state volume_state(const struct volume *volume);
/* The call that a managed volume's existence or attachment still needs, such as "create", or NULL.
 */
const char *volume_pending_call(const struct volume *volume);
/* Whether a target works again, but its workloads have yet to be seen to. */
bool volume_has_unfinished_heal(const struct volume *volume);
/* Starts the timer, or starts it anew. It ends with the volume. */
int volume_start_timer(struct volume *volume, enum volume_timer_kind kind, struct event_base *base,
		       int64_t delay_ms, volume_timer_fn *due, void *arg);
/* NULL clears it. */
void volume_set_error(struct volume *volume, const char *text);
