/* call.h: the mount broker. Performs one mount, umount2 or ioctl in the place of a process that
 * waits in a seccomp notification, or refuses it.
 *
 * The arguments are copied once. Paths are resolved once, in the caller's mount namespace, and
 * what was checked is then used by descriptor. The call is never left to continue.
 *
 * It may hang on the caller's memory or on a filesystem, and it changes the process's namespace,
 * root and working directory while it works: use it in a worker that has one thread. Requests and
 * outcomes hold no pointers. */
#pragma once

#include <linux/seccomp.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "nsutil/err.h"
#include "policy/owner.h"

/* What became of a call that was performed or refused. */
struct broker_result {
	uint64_t fingerprint; /* of the call and its copied arguments; 0 for none */
	int64_t value;        /* what the call returns, or minus an errno */
	bool added_mount;
};

struct broker_request {
	pid_t thread; /* as `proc_fd` numbers it */
	struct seccomp_data data;
	/* Of an earlier call whose answer may not have arrived. If this is the same call again, it
	 * gets the same answer and nothing is done. */
	struct broker_result earlier;
	bool learning; /* grant whatever a profile could, and note it */
	struct grants grants;
};

struct broker_outcome {
	struct broker_result result;
	dev_t new_device; /* of an added mount that was recorded without one, or 0 */
	char refusal[sizeof((struct err *)0)->msg]; /* for the log; "" unless policy said no */
	struct grants used;                         /* when learning */
};

enum broker_question_kind {
	BROKER_CALLER,        /* only whether it still waits */
	BROKER_OWNER,         /* the owner of `where` */
	BROKER_MOUNTING,      /* the same; if that is in order, `planned` is to be mounted there */
	BROKER_UNMOUNTED,     /* a layer has been taken off where.path, and others remain */
	BROKER_UNMOUNTED_LAST /* likewise, and none does */
};

struct planned_mount {
	dev_t device;    /* 0 if the kernel has yet to choose it */
	dev_t disk;      /* the block device, if its mounts show another number; else 0 */
	uint64_t inode;  /* of its root, or 0 */
	dev_t subvolume; /* that root's st_dev, or 0 */
	bool own_filesystem;
};

struct broker_question {
	enum broker_question_kind kind;
	struct location where;
	struct planned_mount planned;
};

struct broker_answer {
	bool abandon; /* the caller has gone, so its number may be another process's by now */
	bool waits;   /* in this very call */
	enum mount_owner owner;
	bool in_root; /* with `owner`: the path is at or beneath one of the roots */
	int error;    /* an errno, if the planned mount could not be recorded */
};

/* Nothing is changed before a question has had another answer than `abandon`. */
typedef struct broker_answer broker_ask(const struct broker_question *question);

/* What the process that brokers must hold, one bit each. */
uint64_t broker_capabilities(void);
/* Fails with the name of a capability or system call that the broker needs and lacks. */
int broker_check(struct err *e);

/* Whether the broker performs this call. */
bool broker_takes(const struct seccomp_data *data);

/* `proc_fd` is a /proc that can be trusted. Holds nothing of the caller's when it returns. After a
 * failure the process is in the wrong namespace, and must exit. It may put a descriptor in *spent,
 * which is slow to close: do that after the outcome has been passed on. */
int broker_perform(int proc_fd, const struct broker_request *request, broker_ask *ask,
		   struct broker_outcome *outcome, int *spent, struct err *e);
