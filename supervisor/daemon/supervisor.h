/* supervisor.h: the one start-up path, the loop, and the orderly stop.
 *
 *	s = supervisor_open(settings, &options, e);
 *	...begin a job on s->base, which ends by calling supervisor_stop(s)...
 *	status = supervisor_run(s);
 *	supervisor_close(s);
 *
 * A stop, also on SIGTERM or SIGINT, takes at most --stop-timeout and unmounts nothing. It refuses
 * new calls, waits for calls and work in progress, then ends the plugin. */
#pragma once

#include <stdbool.h>

#include "supervisor/api/control/control.h"
#include "supervisor/api/csi/calls.h"
#include "supervisor/api/csi/router.h"
#include "supervisor/api/http/monitor.h"
#include "supervisor/broker/handover.h"
#include "supervisor/config/settings.h"
#include "supervisor/plugin/endpoint.h"
#include "supervisor/plugin/link.h"
#include "supervisor/plugin/process.h"
#include "supervisor/plugin/stop.h"
#include "supervisor/worker/children.h"

struct supervisor_options {
	/* The command to start. If NULL, the plugin is whatever serves --plugin-socket; if that is
	 * unset too, there is none. */
	char *const *plugin;
	bool serve;              /* the orchestrator's socket, --listen; needs a plugin */
	bool only_look;          /* take no lock, change nothing and use no plugin */
	struct mntns *container; /* a handle to take over, in place of --pid's; may be NULL */
	bool connect_later;      /* the caller will call link_connect() */
	bool is_service;         /* tell a service manager when the start has succeeded */
	struct profile_recorder *recorder; /* to learn a profile in; may be NULL */
};

struct supervisor {
	const struct settings *settings;
	struct event_base *base;
	struct node *node;
	struct control *control;
	struct children *children;
	struct plugin_process *process; /* NULL unless we run the plugin */
	struct plugin_link *link;       /* NULL if there is no plugin */
	struct router *router;          /* NULL unless serving */
	struct stop *stop;              /* modules report their work to it */
	struct profile *profile;        /* NULL unless we confine a plugin or broker its mounts */

	/* Private. */
	struct signals *signals;
	struct recovery *recovery;
	struct calls *calls;
	struct mount_watch *watch;
	struct registrar *registrar;
	struct monitor *monitor;
	struct docker_api *docker;
	struct confinement *confinement;
	struct broker *broker;
	struct handover *handover;
	struct node_listener failed_calls, ended_operations;
	struct endpoint endpoint;
	struct event *container_ended;
	char container_socket[PATH_MAX];
	bool on_terminal, connect_later, is_service;
};

/* Does everything short of starting the plugin. Borrows `settings` and the command. While another
 * supervisor has the state directory, fails with ERR_CONFLICT and has touched nothing. */
struct supervisor *supervisor_open(const struct settings *settings,
				   const struct supervisor_options *options, struct err *e);

/* Starts the plugin and runs the loop until a stop is complete. A plugin that ends and is not to be
 * restarted causes one, and so does the end of the container. Returns the plugin's exit status, or
 * 0 if we ran none. Logs its errors. */
int supervisor_run(struct supervisor *s);

/* Begins the stop, unless it has begun. Calls nothing back before it returns. */
void supervisor_stop(struct supervisor *s);

/* Removes our sockets and gives up the lock. Accepts NULL. */
void supervisor_close(struct supervisor *s);
