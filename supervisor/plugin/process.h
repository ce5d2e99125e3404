/* process.h: keeps the plugin running.
 *
 * A restart comes after PROCESS_FIRST_DELAY_MS, and each further one waits twice as long, up to
 * PROCESS_MAX_DELAY_MS; a plugin that ran for PROCESS_STABLE_MS starts that over. When the
 * plugin ends by itself its daemons are left alive. Only a process of its session that still
 * serves its socket is killed: that is the real plugin behind a wrapper script. */
#pragma once

#include "supervisor/config/settings.h"
#include "supervisor/plugin/spawn.h"
#include "supervisor/worker/children.h"

enum {
	PROCESS_FIRST_DELAY_MS = 100,
	PROCESS_MAX_DELAY_MS = 10000,
	PROCESS_STABLE_MS = 10000
};

struct plugin_process;

enum process_event {
	PROCESS_STARTED,
	PROCESS_EXITED,
	PROCESS_FINISHED /* the last event: it will not be started again */
};

/* What these point to must outlive the process object. */
struct process_options {
	struct spawn_options spawn;
	enum restart_policy restart;
	void (*notify)(void *arg, enum process_event event);
	void *arg;
};

struct plugin_process *process_new(struct event_base *base, struct children *children,
				   const struct process_options *options, struct err *e);
/* Kills a plugin that still runs, and removes its socket. Accepts NULL. */
void process_free(struct plugin_process *process);

/* Begins the plugin's first start. If that fails, it is logged and not retried: PROCESS_FINISHED
 * follows, perhaps from within, and process_exit_status() is 126 or 127. */
void process_start(struct plugin_process *process);

/* Sends a signal to the process that was started, if it runs. */
void process_signal(struct plugin_process *process, int number);
/* Kills the plugin, but neither its helpers nor its daemons, and starts it again whatever the
 * policy. False if it is not running. */
bool process_restart(struct plugin_process *process);
/* From now on, a plugin that exits is finished. So is one that waits for its restart. */
void process_end_restarts(struct plugin_process *process);
/* Sends a signal to the process that was started and to the one that serves the socket, and is
 * finished once both have ended. SIGKILL, or any signal while no member of the process group serves
 * the socket, goes to the whole group, and it is finished once that is empty. */
void process_stop(struct plugin_process *process, int number);

/* 0 while it does not run. */
pid_t process_pid(const struct plugin_process *process);
unsigned process_restarts(const struct plugin_process *process);
/* Of the last run, as a shell reports it. 128+SIGKILL while it runs. */
int process_exit_status(const struct plugin_process *process);
