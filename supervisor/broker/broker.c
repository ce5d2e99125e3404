#include "supervisor/broker/broker.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "policy/names.h"
#include "proto/grpc/events.h"
#include "supervisor/broker/pending.h"
#include "supervisor/worker/bundle.h"

#ifndef SECCOMP_IOCTL_NOTIF_SET_FLAGS
#define SECCOMP_IOCTL_NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP 1UL
#endif

struct listener_watch {
	LIST_ENTRY(listener_watch) entry;
	struct broker *broker;
	struct seccomp_listener listener;
	struct event *readable;
};

struct broker {
	struct node *node;
	const struct profile *profile;
	struct pending_syscalls pending;
	LIST_HEAD(, listener_watch) watches;
	struct sandbox sandbox;
	struct children *children;
	struct child_watch disk_child;
	bool adding_disks;
	char socket_dir[PATH_MAX], keeper_dir[PATH_MAX],
		older_log[PATH_MAX + sizeof OLDER_LOG_SUFFIX];
};

static void watch_free(struct listener_watch *watch)
{
	pending_forget(&watch->broker->pending, &watch->listener);
	LIST_REMOVE(watch, entry);
	event_release(&watch->readable);
	fd_close(&watch->listener.fd);
	free(watch);
}

static void log_refusal(const char *name, int number, const struct profile_rule *rule)
{
	if (!name[0])
		log_warn("refused the plugin the system call %d, which is newer than this nssup",
			 number);
	else
		log_warn("refused the plugin the system call %s%s, with %s (%s); to allow it, add "
			 "'syscalls: [{allow: %s, reason: WHY}]'",
			 name, rule->allow ? " for its arguments" : "",
			 strerrorname_np(rule->error), rule->origin, name);
}

static void serve(struct broker *broker, struct seccomp_listener *listener,
		  const struct seccomp_notif *notification)
{
	const struct seccomp_data *data = &notification->data;
	struct profile_recorder *recorder = broker->pending.recorder;
	char name[PROFILE_SYSCALL_NAME_SIZE];

	names_syscall_name(data->nr, name, sizeof name);

	const struct profile_rule *rule = profile_syscall_rule(broker->profile, name);
	bool allowed =
		rule->allow && (data->args[rule->when.arg] & rule->when.mask) == rule->when.equals;
	if (recorder)
		recorder_note_call(recorder, data->nr, allowed);

	if (broker->profile->brokered && broker_takes(data) && (allowed || recorder)) {
		pending_add(&broker->pending, listener, notification);
	} else if (recorder) {
		listener_continue(listener, notification->id);
	} else if (allowed) {
		log_warn("the plugin's seccomp filter sent %s here, so it was not made from the "
			 "profile '%s'",
			 name, broker->profile->name);
		listener_answer(listener, notification->id, -EPERM);
	} else {
		log_refusal(name, data->nr, rule);
		listener_answer(listener, notification->id, -rule->error);
	}
}

static void on_readable(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct listener_watch *watch = arg;
	struct seccomp_notif notification;
	int received = listener_receive(&watch->listener, &notification);

	if (received > 0)
		serve(watch->broker, &watch->listener, &notification);
	else if (received < 0)
		watch_free(watch);
}

static void take(struct broker *broker, struct seccomp_listener listener)
{
	struct listener_watch *watch = malloc(sizeof *watch);

	if (watch) {
		*watch = (struct listener_watch){ .broker = broker, .listener = listener };
		LIST_INSERT_HEAD(&broker->watches, watch, entry);
		/* Since Linux 6.6 this saves waking another processor for each call. */
		ioctl(listener.fd, SECCOMP_IOCTL_NOTIF_SET_FLAGS,
		      SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
		watch->readable = event_new(broker->node->base, listener.fd, EV_READ | EV_PERSIST,
					    on_readable, watch);
		if (watch->readable && event_add(watch->readable, NULL) == 0)
			return;
		watch_free(watch);
	} else {
		fd_close(&listener.fd);
	}
	log_error("cannot watch the plugin's seccomp listener; its calls there get ENOSYS");
}

struct pool *broker_pool(const struct broker *broker)
{
	return broker->pending.pool;
}

void broker_take_listener(void *broker, int listener)
{
	take(broker, (struct seccomp_listener){ listener, false });
}

void broker_take_foreign_listener(struct broker *broker, int listener)
{
	take(broker, (struct seccomp_listener){ listener, true });
}

static void name_parent(char out[PATH_MAX], const char *path)
{
	snprintf(out, PATH_MAX, "%.*s", (int)path_parent_length(path, strlen(path)) ?: 1, path);
}

const struct sandbox *broker_sandbox(struct broker *broker, const char *socket)
{
	const struct settings *settings = broker->node->settings;
	const struct profile *profile = broker->profile;
	char log[PATH_MAX];

	if (!profile->brokered)
		return NULL;
	if (settings->log_file && realpath(settings->log_file, log))
		snprintf(broker->older_log, sizeof broker->older_log, "%s" OLDER_LOG_SUFFIX, log);
	name_parent(broker->socket_dir, socket);
	/* A keeper works on any directory that it is sent, and its service makes the socket anew.
	 */
	if (settings->keeper_socket)
		name_parent(broker->keeper_dir, settings->keeper_socket);
	broker->sandbox = (struct sandbox){
		.state_dir = settings->state_dir,
		.socket_dir = broker->socket_dir,
		/* Through --listen it could name any path under the roots to itself. */
		.hidden = { settings->listen, settings->secrets, settings->log_file,
			    broker->older_log, settings_secret_store(settings),
			    broker->node->control_dir, settings->docker_socket,
			    broker->keeper_dir },
		.read_only = { settings->config, bundle_self() },
		.owners = { &broker->pending.grants, owned_mounts_owner,
			    broker->pending.owned_mounts },
		.hotplug = profile->hotplug,
	};
	for (size_t i = 0; i < PROFILE_MAX_FILES; i++)
		broker->sandbox.read_only[2 + i] = profile->files[i];
	return &broker->sandbox;
}

struct disk_job {
	const struct broker *broker;
	int dev;
};

static int add_disks(int channel, void *arg)
{
	(void)channel;
	const struct disk_job *job = arg;
	const struct mntns *ns = &job->broker->node->ns;
	struct err e;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	fd_close_others((int[]){ job->dev, ns->proc_fd }, 2);
	if (sandbox_add_disks(&job->broker->sandbox, ns, job->dev, &e) < 0)
		log_warn("cannot give the plugin the disks that have become free: %s", e.msg);
	return 0;
}

static void on_disks_added(void *arg, pid_t pid, int status)
{
	(void)pid, (void)status;
	((struct broker *)arg)->adding_disks = false;
}

void broker_add_disks(struct broker *broker, pid_t plugin)
{
	const struct mntns *ns = &broker->node->ns;
	char path[32];
	pid_t child;

	if (!broker->profile->brokered || broker->profile->hotplug || broker->adding_disks ||
	    !plugin)
		return;
	snprintf(path, sizeof path, "%d/root/dev", plugin);

	AUTO_FD int dev = openat(ns->proc_fd, path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct disk_job job = { broker, dev };
	int channel = dev < 0 ? -1 : child_start(add_disks, &job, CHILD_PIPE, &child);
	if (channel < 0)
		return;
	close(channel);
	broker->adding_disks = true;
	children_watch(broker->children, &broker->disk_child, child, on_disks_added, broker);
}

struct broker *broker_new(struct node *node, struct children *children,
			  const struct profile *profile, struct profile_recorder *recorder,
			  struct err *e)
{
	struct pool_limits limits = { .job_ms = node->settings->call_timeout_ms };
	struct broker *broker = calloc(1, sizeof *broker);
	struct pool *pool = broker ? pool_new(node->base, children, &node->ns, limits) : NULL;

	if (!pool) {
		free(broker);
		return err_nomem_null(e);
	}
	node->brokered = profile->brokered;
	broker->node = node;
	broker->children = children;
	broker->profile = profile;
	broker->pending = (struct pending_syscalls){ .pool = pool,
						     .writer = node->volumes.writer,
						     .recorder = recorder };
	profile_pack_grants(profile, &broker->pending.grants);
	if (profile->brokered && !(broker->pending.owned_mounts = owned_mounts_new(node, e))) {
		broker_free(broker);
		return NULL;
	}
	return broker;
}

void broker_free(struct broker *broker)
{
	if (!broker)
		return;
	children_unwatch(&broker->disk_child);
	pool_free(broker->pending.pool);
	for (struct listener_watch *watch = LIST_FIRST(&broker->watches), *next; watch;
	     watch = next) {
		next = LIST_NEXT(watch, entry);
		watch_free(watch);
	}
	pending_clear(&broker->pending);
	owned_mounts_free(broker->pending.owned_mounts);
	free(broker);
}
