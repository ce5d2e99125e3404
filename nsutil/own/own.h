/* own.h: gives a tree the ownership that kubelet gives it for fsGroup, and an owner if asked.
 *
 * Entries that are already right are not written. The walk stays on the root's mount, follows no
 * link, and changes only inodes that it holds open, so renames cannot redirect it. It uses under
 * 32 MiB and at most 160 descriptors, fewer if fewer are free. The root is marked as unfinished
 * during a walk and changed last, after a sync, so a walk that was stopped or killed is repeated
 * even under OWN_CHANGE_ON_ROOT_MISMATCH.
 *
 * own_apply() blocks, for ever on a hung filesystem. It starts threads, with all signals blocked,
 * and joins them before it returns; so enter namespaces first. It opens nothing by an absolute
 * path and never logs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "nsutil/err.h"
#include "nsutil/own/spec.h"

enum {
	OWN_PROGRESS_MS = 200,
	OWN_MAX_THREADS = 8
};

/* Counts of names, the root among them. In a dry run `changed` is what would change. */
struct own_counts {
	uint64_t seen, changed, failed;
};

struct own_options {
	/* A trusted /proc in which this process is visible; borrowed. Kernels before 6.6 need it,
	 * and with -1 a walk fails on those. */
	int proc_fd;
	bool dry_run;
	bool distrust_root; /* an earlier walk was interrupted, so the root proves nothing */
	unsigned threads;   /* 0 chooses by processors and filesystem */
	/* Called from the calling thread about every OWN_PROGRESS_MS; may be NULL. Returning false
	 * cancels: each thread finishes its current entry and stops. */
	bool (*progress)(const struct own_counts *counts, void *context);
	void *context;
};

enum own_outcome {
	OWN_DONE,
	OWN_ROOT_MATCHES, /* not walked, as OWN_CHANGE_ON_ROOT_MISMATCH allows */
	OWN_READ_ONLY,    /* left alone */
	OWN_REFUSED,      /* the root cannot be changed */
	OWN_IGNORED,      /* changing the root succeeds and has no effect */
	OWN_INCOMPLETE,   /* some entries failed; the rest are changed, the root stays marked */
	OWN_CANCELLED
};

/* Plain data, so it can be copied between processes. */
struct own_result {
	enum own_outcome outcome;
	struct own_counts counts;
	/* Why, for every outcome but OWN_DONE; for OWN_INCOMPLETE it names the first failure. It
	 * may hold file names, unescaped. */
	struct err error;
};

/* Applies `spec` to the directory root_fd, which is borrowed and may be O_PATH. Returns 0
 * with *result filled, whatever the outcome; or -1 with *e filled, and result->counts valid, when
 * the work could not be started or made durable. */
int own_apply(int root_fd, const struct ownership_spec *spec, const struct own_options *options,
	      struct own_result *result, struct err *e);

/* "done", "root-matches", "read-only", "refused", "ignored", "incomplete" or "cancelled". */
const char *own_outcome_name(enum own_outcome outcome);

/* True for the outcomes that --ownership-errors is about. */
static inline bool own_outcome_is_error(enum own_outcome outcome)
{
	return outcome == OWN_REFUSED || outcome == OWN_IGNORED || outcome == OWN_INCOMPLETE;
}
