/* node.h: everything that work on a volume needs: the namespace, the roots, the volume table, the
 * workers and the plugin. */
#pragma once

#include "supervisor/plugin/link.h"
#include "supervisor/plugin/stop.h"
#include "supervisor/state/volume_table.h"
#include "supervisor/volume/roots/roots.h"
#include "supervisor/worker/pool.h"

enum {
	NODE_UNSTAGED_MEMORY = 128
};

struct node_parts {
	const struct settings *settings;
	struct event_base *base;
	struct children *children;
	struct stop *stop;
	struct mntns *container; /* a handle to take over, in place of --pid's; may be NULL */
	bool starts_plugin;
};

struct node {
	const struct settings *settings;
	struct event_base *base;
	struct stop *stop;
	struct plugin_link *link; /* NULL if there is no plugin; its owner sets it */

	struct mntns ns;
	bool elsewhere; /* the volume table's paths are not this namespace's (namespace_identity.h)
			 */
	bool brokered; /* the plugin may mount only at the volume table's paths, so it must add none
			*/
	struct roots roots;
	struct volume_table volumes;
	struct pool *pool;          /* NULL once the node is closing */
	struct wire_buffer secrets; /* of --secrets, as entries.h has them */

	/* Hears of the end of every operation, before an unknown volume is freed. May be NULL. */
	void (*volume_left)(void *arg, struct volume *volume);
	void *volume_left_arg;
	/* Hears that the plugin has failed a call of an operation. May be NULL. */
	void (*call_failed)(void *arg);
	void *call_failed_arg;

	/* Hashes of the staging paths whose mounts were taken down last. */
	uint64_t unstaged[NODE_UNSTAGED_MEMORY];
	unsigned unstaged_count;

	uint64_t recoveries_done, recoveries_failed; /* of one volume each */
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

/* Interrupts work that a stop should not wait for. */
void node_wind_down(struct node *node);

bool node_has_plugin(const struct node *node);

/* roots_match(), which also refuses a path at, above or beneath the state directory. */
int node_match_path(const struct node *node, enum level level, struct wire_span given,
		    char out[PATH_MAX], struct err *e);

/* A publish that comes after its unstage finds a path that the volume table no longer knows. These
 * tell it from a volume that was staged, without a mount, before nssup came. */
void node_note_unstaged(struct node *node, const struct volume_path *staging);
bool node_was_unstaged(const struct node *node, const char *volume_id, const char *path);
