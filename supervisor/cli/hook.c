#include <signal.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "supervisor/cli/command.h"
#include "supervisor/container/hook/annotations.h"
#include "supervisor/container/hook/container_lock.h"
#include "supervisor/container/hook/hook_daemon.h"
#include "supervisor/container/prepare.h"

static int start(struct hook *hook, struct err *e)
{
	const struct settings *settings = hook->settings;
	bool supervise = hook_wants_supervisor(settings);

	if (hook_check_settings(settings, e) < 0 || hook_apply_profile(settings, e) < 0)
		return -1;
	if (supervise) {
		int served = container_lock_check(settings, &hook->state, e);

		if (served < 0)
			return -1;
		hook->supervise = !served;
	}
	if (hook_prepare(hook, &hook->ns, e) < 0)
		return -1;
	return hook->supervise || hook->unsettled ? hook_daemon_start(hook, e) : 0;
}

static int act(struct hook *hook, struct settings *settings, struct err *e)
{
	json_t *annotations = annotations_that_count(settings, hook->state.annotations);

	if (!annotations_ask(annotations) && !prepare_is_asked(settings) &&
	    !hook_wants_supervisor(settings))
		return 0;
	if (hook->state.stopped) {
		if (annotations_apply(settings, annotations, e) < 0)
			return -1;
		return hook_wants_supervisor(settings)
			       ? container_lock_stop_holder(settings, &hook->state, e)
			       : 0;
	}
	if (hook_open_container(hook, e) < 0)
		return -1;
	if (annotations_apply(settings, annotations, e) == 0 && start(hook, e) == 0)
		return 0;
	/* A runtime need not stop a container whose poststart hook has failed. */
	if (hook->pivoted)
		pidfd_send_signal(hook->ns.pid_fd, SIGKILL, NULL, 0);
	return -1;
}

int command_hook(const struct settings *settings, const struct arguments *arguments, struct err *e)
{
	(void)arguments;
	struct hook hook = { .settings = settings, .ns = MNTNS_CLOSED };

	if (settings->pid)
		return err_set(e, ERR_INVALID, 0,
			       "'nssup hook' does not take --pid: the runtime names the process");

	int result = oci_state_read(&hook.state, STDIN_FILENO, e);
	/* Annotations are a fourth source of options, which only this command can read. */
	if (result == 0 && act(&hook, (struct settings *)settings, e) < 0)
		result = err_wrap(e, "container '%.64s'", hook.state.id);
	mntns_close(&hook.ns);
	oci_state_clear(&hook.state);
	return result;
}
