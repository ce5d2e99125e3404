/* job.h: what the supervisor asks of a worker process, and what comes back. Plain data. */
#pragma once

#include <limits.h>

#include "nsutil/mount/binds.h"
#include "nsutil/mount/holders.h"
#include "nsutil/mount/probe.h"
#include "nsutil/mount/users.h"
#include "nsutil/mount/view.h"
#include "nsutil/own/map.h"
#include "nsutil/own/own.h"
#include "policy/broker/call.h"
#include "supervisor/keeper/client.h"

/* A worker is this program, started with this argument and these descriptors. */
#define WORKER_ARGUMENT "--internal-worker"
enum {
	WORKER_SOCKET_FD = 3,
	WORKER_PROC_FD,
	WORKER_NS_FD,
	WORKER_ROOT_FD
};

/* Its first message says only that it has started. */
enum {
	WORKER_GREETING_SIZE = 1
};

enum job_kind {
	JOB_INSPECT,
	JOB_PROBE,
	JOB_SHRINK,
	JOB_RESOLVE, /* follows the symlinks in the path */
	JOB_MAKE_DIR,
	JOB_REMOVE_DIR,
	JOB_UNSTACK_COPIES,
	JOB_UNSTACK_TO,
	JOB_FLATTEN,
	JOB_MAKE_READ_ONLY,
	JOB_ISOLATE,
	JOB_PIN, /* gives a descriptor that keeps the filesystem at the path in being */
	JOB_OVERMOUNT,
	JOB_HOLDERS, /* gives a descriptor too */
	JOB_HEAL_HOLDER,
	JOB_USERS,
	JOB_BINDS,
	JOB_VISIBLE, /* whether another process has the mount too */
	JOB_UNMOUNT, /* every layer, if it is unused */
	JOB_UNMOUNT_INSIDE,
	JOB_DETACH_DEAD,
	JOB_DETACH_ALL,
	JOB_DETACH_UPPER, /* every layer but the lowest */
	JOB_OWN,
	JOB_PLAN_MAP,
	JOB_MAP,
	JOB_ATTACH_MAP,
	JOB_STOP_PROPAGATION,
	/* These, and a JOB_PROBE of a target with a keeper, take the state directory as their first
	 * descriptor. They give a connection to the keeper. */
	JOB_KEEPER_START, /* the second is the socket of the process */
	JOB_KEEPER_ATTACH,
	JOB_KEEPER_RELEASE,
	JOB_BROKER /* each JOB_RUNNING is a question, and waits for task_answer() */
};

struct job {
	enum job_kind kind;
	bool background;    /* for the pool: part of a routine probe */
	bool probes_fuse;   /* likewise, for JOB_PROBE */
	struct fd_list fds; /* the pool takes copies */
	union {
		struct {
			size_t existing;
			mode_t mode;
		} make;
		unsigned keep;
		struct {
			char source[PATH_MAX];
			unsigned anchor;
		} overmount; /* JOB_ATTACH_MAP too */
		struct keeper_task keeper;
		struct device_filter devices; /* JOB_HOLDERS */
		struct holder_repair holder;
		struct user_search users;
		struct bind_search binds;
		pid_t viewer; /* JOB_VISIBLE */
		bool abort;   /* JOB_DETACH_ALL: fail the requests that hang */
		bool alone;   /* JOB_MAP */
		struct {
			struct ownership_spec spec;
			bool distrust_root;
			bool must_be_mounted;
		} own;
		struct {
			struct ownership_spec spec;
			bool reader;
		} plan_map;
		struct broker_request broker;
	};
	struct own_map map;  /* for JOB_MAP, JOB_ATTACH_MAP and JOB_OVERMOUNT */
	char path[PATH_MAX]; /* clean */
};

enum job_status {
	JOB_RUNNING,
	JOB_DONE,
	JOB_FAILED,
	JOB_HUNG
};

struct job_result {
	enum job_status status;
	struct err err; /* for JOB_FAILED and JOB_HUNG */
	int fd;         /* of a job that gives one and is done; the receiver's to close */
	union {
		struct mount_view view;
		struct {
			struct mount_probe probe;
			struct keeper_report keeper;
		};
		char resolved[PATH_MAX];
		uint64_t mount_id; /* JOB_PIN: the unique one of the descriptor */
		int holder;        /* a holder_state */
		struct mount_users users;
		pid_t binder; /* JOB_BINDS */
		int visible;
		struct own_result own;
		struct own_map_plan map_plan;
		struct broker_question question;
		struct broker_outcome broker;
	};
};

/* The worker's main(): performs jobs until its socket closes. `foreign` is NULL, or for a
 * container the "UID:GID" of its root. */
int worker_main(const char *foreign);

/* Starts a worker, and returns the supervisor's end of its socket. It is a fresh run of this
 * program and not a fork, so it holds none of the supervisor's secrets. */
int worker_spawn(const struct mntns *ns, pid_t *pid, struct err *e);
