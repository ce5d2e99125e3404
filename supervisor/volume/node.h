/* node.h: everything that work on a volume needs: the namespace, the roots, the volume table, the
 * workers and the plugin. */
#pragma once

#include "supervisor/plugin/endpoint.h"
#include "supervisor/plugin/link.h"
#include "supervisor/plugin/open_calls.h"
#include "supervisor/plugin/stop.h"
#include "supervisor/state/volume_table.h"
#include "supervisor/volume/roots/roots.h"
#include "supervisor/volume/table_reader.h"
#include "supervisor/worker/pool.h"

enum {
	RECENT_PATHS_MAX = 128
};

/* The latest paths of some kind, as hashes. */
struct recent_paths {
	uint64_t keys[RECENT_PATHS_MAX];
	unsigned count;
};

struct node_parts {
	const struct settings *settings;
	struct event_base *base;
	struct children *children;
	struct stop *stop;
	struct mntns *container; /* a handle to take over, in place of --pid's; may be NULL */
	bool starts_plugin;
};

/* All that the layers above this one are told of. */
enum node_event {
	NODE_OPERATION_ENDED, /* before a volume that is no longer known is freed */
	NODE_PASS_BEGUN, /* recovery has adopted and queued what the mount table shows; no volume */
	NODE_CALL_FAILED /* the plugin has answered a call of an operation with an error */
};

/* Lives in its owner until the node has been halted. */
struct node_listener {
	enum node_event event;
	void (*notify)(void *arg, struct volume *volume);
	void *arg;
	LIST_ENTRY(node_listener) entry;
};

struct node {
	const struct settings *settings;
	struct event_base *base;
	struct stop *stop;
	struct plugin_link *link;      /* NULL if there is no plugin; its owner sets it */
	struct open_calls *open_calls; /* likewise; NULL unless we run the plugin */

	struct mntns ns;
	bool brokered; /* the plugin may mount only at the volume table's paths, so it must add none
			*/
	uint64_t plugin_capabilities; /* a bit for each; all are set unless we run the plugin */
	struct roots roots;
	struct volume_table volumes;
	struct table_reader *reader;          /* of the mount table, for all who run on the loop */
	char control_dir[ENDPOINT_PATH_SIZE]; /* if not the state directory; else "" */
	struct pool *pool;                    /* NULL once the node is closing */

	/* For secrets/. */
	struct wire_buffer secrets; /* of --secrets, as secrets/file.h encodes them */
	struct secrets_digest secrets_digest;
	struct digests *digests;
	struct secret_store *secret_store; /* may be NULL */
	bool began_with_one_volume;

	LIST_HEAD(, node_listener) listeners;

	struct recent_paths unstaged, taken_down, left_symlinks;
	char state_dir[PATH_MAX]; /* with symlinks resolved */
	struct timespec started;  /* by the clock that stamps files */
	bool scratch_has_worked;  /* the plugin has taken a scratch mount */

	unsigned recoveries_unqueued; /* passes that wait for the mount table, ahead of any call */
	LIST_HEAD(, holder_search) holder_searches; /* see recovery/holder_search.h */
	bool searching_holders, warned_of_unseen_workloads;

	uint64_t recoveries_done, recoveries_failed; /* of one volume each */
	uint64_t keeper_deaths, keeper_failed_files;
};

enum node_mode {
	NODE_SERVING,  /* the roots are those of the settings */
	NODE_VISITING, /* for one command: unless the settings name roots, the recorded ones */
	NODE_LOOKING   /* likewise, and nothing is locked or changed */
};

/* Locks the state directory, loads the checkpoint, notices a reboot and prepares the roots. While
 * another supervisor has the lock, fails with ERR_CONFLICT and has touched nothing. */
struct node *node_open(const struct node_parts *parts, enum node_mode mode, struct err *e);
/* Ends the workers, and the operations that remain as failed. Takes NULL. */
void node_halt(struct node *node);
/* Gives up the lock. An opened node must have been halted. Takes NULL. */
void node_close(struct node *node);

void node_listen(struct node *node, struct node_listener *listener);
void node_notify(const struct node *node, enum node_event event, struct volume *volume);

/* Interrupts work that a stop should not wait for. */
void node_wind_down(struct node *node);

/* As far as is known, its disk is neither frozen nor read-only. */
bool node_state_dir_takes_sockets(const struct node *node);

bool node_has_plugin(const struct node *node);
/* Whether work that nobody has asked for can begin: the plugin is ready, and no stop has begun. */
bool node_may_start_work(const struct node *node);

/* roots_match(), which also refuses a path at, above or beneath the state directory. */
int node_match_path(const struct node *node, enum level level, struct wire_span given,
		    char out[PATH_MAX], struct err *e);

/* Whether a clean path with no symlink in it is at, above or beneath the state directory. */
bool node_overlaps_state(const struct node *node, const char *path);

/* Some plugins publish a symlink. One at a path that nssup does not know is taken for that only if
 * it is older than nssup, which would else have seen it being made. */
bool symlink_may_be_plugins(const struct node *node, const struct volume_path *vpath,
			    const struct mount_view *view);

/* For a path that is down by nssup's doing, which its caller has yet to learn: the plugin has taken
 * it down at nssup's own call, or has never got the publish. */
void node_note_taken_down(struct node *node, const struct volume_path *vpath);
void node_forget_taken_down(struct node *node, const struct volume_path *vpath);
bool node_took_down(const struct node *node, const struct volume_path *vpath);

/* A hash of its volume and its path. Scratch mounts are named by it, so it must never change. */
uint64_t vpath_key(const struct volume_path *vpath);

/* For a target that is still a symlink after its unpublish, for symlink_may_be_plugins(). */
void node_note_left_symlink(struct node *node, const struct volume_path *target,
			    const struct mount_view *view);

/* A publish that comes after its unstage finds a path that the volume table no longer knows. These
 * tell it from a volume that was staged, without a mount, before nssup came. */
void node_note_unstaged(struct node *node, const struct volume_path *staging);
bool node_was_unstaged(const struct node *node, const char *volume_id, const char *path);
