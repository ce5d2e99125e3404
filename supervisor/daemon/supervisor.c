#include "supervisor/daemon/supervisor.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "nsutil/heap.h"
#include "nsutil/log.h"
#include "nsutil/notify.h"
#include "nsutil/path.h"
#include "policy/capabilities.h"
#include "policy/confine.h"
#include "policy/modules.h"
#include "proto/grpc/events.h"
#include "supervisor/api/docker/docker.h"
#include "supervisor/broker/owned_mounts.h"
#include "supervisor/daemon/container_socket.h"
#include "supervisor/daemon/docker_restart.h"
#include "supervisor/recovery/watch.h"
#include "supervisor/recovery/workloads.h"
#include "supervisor/volume/managed/release.h"
#include "supervisor/worker/program.h"
#include "supervisor/worker/signals.h"

static void on_drained(void *arg)
{
	stop_work_end(arg);
}

void supervisor_stop(struct supervisor *s)
{
	if (stop_has_begun(s->stop))
		return;
	stop_begin(s->stop, s->process);
	node_wind_down(s->node);
	docker_api_shut(s->docker);
	registrar_free(s->registrar);
	s->registrar = NULL;
	if (s->router) {
		stop_work_begin(s->stop);
		router_drain(s->router, on_drained, s->stop);
	}
}

static bool signal_means_stop(const struct supervisor *s, int number)
{
	/* A terminal that has hung up no longer passes for one. */
	if (number == SIGHUP)
		return s->on_terminal && !isatty(STDERR_FILENO);
	return number == SIGTERM || number == SIGINT;
}

static void on_signal(void *arg, int number)
{
	struct supervisor *s = arg;

	if (!signal_means_stop(s, number)) {
		process_signal(s->process, number);
	} else if (!stop_has_begun(s->stop)) {
		log_info("stopping on signal %d (%s)", number, strsignal(number));
		docker_restart_note_stop(s->node);
		supervisor_stop(s);
	}
}

static void add_forwarded_signals(sigset_t *set)
{
	static const int named[] = { SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGPWR };
	struct sigaction hangup;

	for (size_t i = 0; i < ARRAY_SIZE(named); i++)
		sigaddset(set, named[i]);
	for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
		sigaddset(set, number);
	/* Under nohup it stays ignored. */
	if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
		sigaddset(set, SIGHUP);
}

static int open_loop(struct supervisor *s, bool forward_signals, struct err *e)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGTERM);
	sigaddset(&set, SIGINT);
	if (forward_signals)
		add_forwarded_signals(&set);
	s->on_terminal = isatty(STDERR_FILENO);

	s->base = event_base_new();
	if (!s->base)
		return err_sys(e, "cannot create the event loop");
	s->signals = signals_new(s->base, &set, on_signal, s, e);
	s->children = s->signals ? children_new(s->base, e) : NULL;
	s->stop = s->children ? stop_new(s->base, s->settings->stop_timeout_ms, e) : NULL;
	return s->stop ? 0 : -1;
}

/* The next plugin could not make its socket on a state disk that takes no writes. */
static void move_socket_if_needed(struct supervisor *s)
{
	const char *socket = s->endpoint.socket;
	struct err e;

	if (!*s->endpoint.private_dir || stop_has_begun(s->stop))
		return;
	if (node_state_dir_takes_sockets(s->node) &&
	    (endpoint_server_pid(socket) > 0 || endpoint_remove_socket(socket, &e) == 0))
		return;
	/* The process, the link and the sandbox borrow what this changes. */
	if (endpoint_move(&s->endpoint, s->settings->state_dir, &e) == 0)
		broker_sandbox(s->broker, socket);
	else
		log_warn("cannot move the plugin's socket off the state disk: %s", e.msg);
}

static void report_ready(const struct supervisor *s)
{
	struct err e;

	if (s->is_service && notify_ready(&e) < 0)
		log_warn("%s", e.msg);
}

static void on_process_event(void *arg, enum process_event event)
{
	struct supervisor *s = arg;

	switch (event) {
	case PROCESS_STARTED:
		link_connect(s->link);
		if (process_restarts(s->process) == 0)
			report_ready(s);
		break;
	case PROCESS_EXITED:
		link_disconnect(s->link);
		move_socket_if_needed(s);
		break;
	case PROCESS_FINISHED:
		stop_plugin_finished(s->stop);
		supervisor_stop(s);
		break;
	}
}

static int prepare_confinement(struct supervisor *s, bool learning, struct err *e)
{
	s->profile = profile_load(s->settings->profile, e);
	s->confinement = s->profile ? confine_prepare(s->profile, learning, e) : NULL;
	return s->confinement ? modules_load(s->profile, e) : -1;
}

/* A container's plugin is confined by its runtime, which hands the filter's listener over. */
static int open_broker(struct supervisor *s, const struct supervisor_options *options,
		       struct err *e)
{
	bool for_runtime = options->serve && mntns_is_foreign(&s->node->ns);

	if (for_runtime && !(s->profile = profile_load(s->settings->profile, e)))
		return -1;
	if (!s->profile || (for_runtime && !s->profile->brokered))
		return 0;
	s->broker = broker_new(s->node, s->children, s->profile, options->recorder, e);
	if (!s->broker || !for_runtime)
		return s->broker ? 0 : -1;
	if (broker_check(e) < 0)
		return -1;
	s->handover = handover_new(s->base, s->broker, s->settings->state_dir, e);
	return s->handover ? 0 : -1;
}

static void on_call_failed(void *arg, struct volume *volume)
{
	(void)volume;
	struct supervisor *s = arg;

	broker_add_disks(s->broker, process_pid(s->process));
}

static int open_process(struct supervisor *s, char *const *command, struct rlimit open_files,
			struct err *e)
{
	const struct settings *settings = s->settings;

	if ((settings->plugin_socket
		     ? endpoint_named(&s->endpoint, settings->plugin_socket, e)
		     : endpoint_private(&s->endpoint, settings->state_dir,
					!node_state_dir_takes_sockets(s->node), e)) < 0)
		return -1;

	struct process_options options = {
		.spawn = { command, s->endpoint.socket, s->confinement, open_files,
			   settings->node_name, broker_sandbox(s->broker, s->endpoint.socket),
			   broker_take_listener, s->broker },
		.restart = settings->restart,
		.notify = on_process_event,
		.arg = s,
	};
	s->process = process_new(s->base, s->children, &options, e);
	if (!s->process)
		return -1;
	if (capabilities_held(&s->node->plugin_capabilities, e) < 0)
		return -1;
	s->node->plugin_capabilities &= profile_capability_mask(s->profile);
	s->node->open_calls =
		open_calls_new(s->process, s->node->ns.proc_fd, settings->call_timeout_ms);
	if (!s->node->open_calls)
		return err_nomem(e);
	s->failed_calls = (struct node_listener){ NODE_CALL_FAILED, on_call_failed, .arg = s };
	node_listen(s->node, &s->failed_calls);
	return 0;
}

static int open_link(struct supervisor *s, const char *socket, struct err *e)
{
	const struct mntns *ns = &s->node->ns;

	if (!socket)
		return 0;
	if (mntns_is_foreign(ns) && socket_locate(ns, socket, s->container_socket, e) < 0)
		return -1;
	s->link = link_new(s->base, mntns_is_foreign(ns) ? s->container_socket : socket, e);
	if (s->link && mntns_is_foreign(ns))
		link_set_root(s->link, ns->root_fd);
	return s->link ? 0 : -1;
}

static void on_container_ended(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	log_info("stopping, since the container has ended");
	supervisor_stop(arg);
}

/* The handle would keep all the container's mounts alive. */
static int watch_container(struct supervisor *s, struct err *e)
{
	if (!mntns_is_foreign(&s->node->ns))
		return 0;
	s->container_ended = event_new(s->base, s->node->ns.pid_fd, EV_READ, on_container_ended, s);
	return s->container_ended && event_add(s->container_ended, NULL) == 0 ? 0 : err_nomem(e);
}

static bool is_plugin_socket(const struct supervisor *s, const char *socket,
			     const char *plugin_socket)
{
	const struct mntns *ns = &s->node->ns;

	return mntns_is_foreign(ns) ? socket_is_host_file(ns, s->container_socket, socket)
				    : path_same_file(AT_FDCWD, socket, AT_FDCWD, plugin_socket);
}

static int open_router(struct supervisor *s, const char *plugin_socket, struct err *e)
{
	const char *socket = s->settings->listen;

	s->router = router_new(s->base, s->link, socket, s->settings->call_timeout_ms, e);
	if (!s->router)
		return -1;
	if (is_plugin_socket(s, socket, plugin_socket))
		return err_set(e, ERR_INVALID, 0,
			       "--listen and --plugin-socket both name '%s'; the plugin needs a "
			       "socket of its own",
			       socket);
	log_info("listening on '%s'", socket);
	return 0;
}

static int open_sidecars(struct supervisor *s, struct err *e)
{
	const struct settings *settings = s->settings;
	struct monitor_parts parts = { s->node, s->router, s->process, &s->registrar };

	if (settings->registration_path && !settings->registration_dir)
		return err_set(e, ERR_INVALID, 0, "--registration-path needs --registration-dir");
	if (settings->registration_dir &&
	    !(s->registrar = registrar_new(s->base, s->link, settings, e)))
		return -1;
	if (settings->http_endpoint &&
	    !(s->monitor = monitor_new(&parts, settings->http_endpoint, e)))
		return -1;
	return 0;
}

static int open_node(struct supervisor *s, const struct supervisor_options *options, struct err *e)
{
	struct node_parts parts = { .settings = s->settings,
				    .base = s->base,
				    .children = s->children,
				    .stop = s->stop,
				    .container = options->container,
				    .starts_plugin = options->plugin != NULL };
	enum node_mode visit = options->only_look ? NODE_LOOKING : NODE_VISITING;

	s->node = node_open(&parts, options->serve ? NODE_SERVING : visit, e);
	return s->node ? watch_container(s, e) : -1;
}

/* Any volume may have to be torn down. */
static void keep_reserves(void *arg, struct volume *unused)
{
	(void)unused;
	struct supervisor *s = arg;
	const struct volume *volume = TAILQ_FIRST(&s->node->volumes.list);

	if (!s->node->pool)
		return;
	while (volume && !volume_is_known(volume))
		volume = TAILQ_NEXT(volume, entry);
	if (volume)
		heap_reserve();
	pool_keep_spare(s->node->pool, volume != NULL);
	if (s->node->brokered)
		pool_keep_spare(broker_pool(s->broker), volume != NULL);
}

static int open_services(struct supervisor *s, bool serve, const char *plugin_socket, struct err *e)
{
	s->node->link = s->link;
	/* Before the router, so that recovery is queued ahead of the calls that were held. */
	s->recovery = recovery_new(s->node, serve);
	if (!s->recovery)
		return err_nomem(e);
	if (serve && open_router(s, plugin_socket, e) < 0)
		return -1;
	if (serve && !(s->calls = calls_new(s->node, s->recovery, s->router)))
		return err_nomem(e);
	if (serve && !(s->watch = watch_new(s->node, s->recovery, s->children)))
		return err_nomem(e);
	if (serve && open_sidecars(s, e) < 0)
		return -1;
	if (serve) {
		s->ended_operations =
			(struct node_listener){ NODE_OPERATION_ENDED, keep_reserves, .arg = s };
		node_listen(s->node, &s->ended_operations);
		keep_reserves(s, NULL);
		release_watch_all(s->node);
	}
	s->control = control_new(
		&(struct control_parts){ s->node, s->recovery, s->process, serve, s->router }, e);
	if (s->control && serve && s->settings->docker_socket &&
	    !(s->docker = docker_api_new(s->node, s->control, e)))
		return -1;
	return s->control ? 0 : -1;
}

/* Forbids core dumps and tracing, since secrets pass through memory. The old limit on descriptors,
 * which the plugin should get, is left in *open_files. */
static int prepare_self(struct rlimit *open_files, struct err *e)
{
	if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
		return err_sys(e, "cannot turn core dumps off");
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);

	if (getrlimit(RLIMIT_NOFILE, open_files) < 0)
		return err_sys(e, "cannot read the limit on open files");
	/* If this is refused, the old limit serves a quieter node well enough. */
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ open_files->rlim_max, open_files->rlim_max });
	return program_open(e);
}

static int open_parts(struct supervisor *s, const struct supervisor_options *options, struct err *e)
{
	struct rlimit open_files;

	if (options->plugin && s->settings->pid)
		return err_set(e, ERR_INVALID, 0,
			       "with --pid the plugin is the container's, and nssup starts none; "
			       "give --plugin-socket in place of a command");
	if (options->serve && workloads_check(s->settings->heal, e) < 0)
		return -1;
	if (options->serve)
		log_allow_loss();
	if (prepare_self(&open_files, e) < 0 || open_loop(s, options->plugin != NULL, e) < 0)
		return -1;
	if (options->plugin && prepare_confinement(s, options->recorder, e) < 0)
		return -1;

	/* Nothing on disk is touched before the lock is ours. */
	if (open_node(s, options, e) < 0 || open_broker(s, options, e) < 0)
		return -1;
	if (options->plugin && open_process(s, options->plugin, open_files, e) < 0)
		return -1;
	const char *plugin_socket = s->process ? s->endpoint.socket : s->settings->plugin_socket;
	if ((options->plugin || options->serve) && !s->node->brokered)
		owned_mounts_forget(&s->node->volumes);
	if (!options->only_look && open_link(s, plugin_socket, e) < 0)
		return -1;
	return open_services(s, options->serve, plugin_socket, e);
}

struct supervisor *supervisor_open(const struct settings *settings,
				   const struct supervisor_options *options, struct err *e)
{
	struct supervisor *s = err_calloc(sizeof *s, e);

	if (!s)
		return NULL;
	s->settings = settings;
	s->connect_later = options->connect_later;
	s->is_service = options->is_service;
	if (open_parts(s, options, e) < 0) {
		supervisor_close(s);
		return NULL;
	}
	return s;
}

int supervisor_run(struct supervisor *s)
{
	if (s->process)
		process_start(s->process);
	else
		report_ready(s);
	if (s->link && !s->process && !s->connect_later)
		link_connect(s->link);
	if (event_base_dispatch(s->base) < 0) {
		log_error("the event loop failed: %s", strerror(errno));
		return 1;
	}
	return s->process ? process_exit_status(s->process) : 0;
}

void supervisor_close(struct supervisor *s)
{
	if (!s)
		return;
	monitor_free(s->monitor);
	registrar_free(s->registrar);
	router_free(s->router);
	control_shut(s->control);
	node_halt(s->node);
	docker_api_free(s->docker);
	free(s->control);
	free(s->calls);
	watch_free(s->watch);
	recovery_free(s->recovery);
	link_free(s->link);
	if (s->node)
		open_calls_free(s->node->open_calls);
	process_free(s->process);
	endpoint_close(&s->endpoint);
	handover_free(s->handover);
	broker_free(s->broker);
	confine_free(s->confinement);
	event_release(&s->container_ended);
	profile_free(s->profile);
	node_close(s->node);
	stop_free(s->stop);
	children_free(s->children);
	signals_free(s->signals);
	if (s->base)
		event_base_free(s->base);
	free(s);
}
