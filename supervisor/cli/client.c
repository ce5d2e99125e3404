#include "supervisor/cli/client.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/clock.h"
#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "nsutil/secret.h"
#include "nsutil/tool.h"
#include "proto/grpc/once.h"
#include "proto/grpc/socket.h"
#include "supervisor/config/preset.h"
#include "supervisor/daemon/supervisor.h"
#include "supervisor/state/checkpoint/store.h"
#include "supervisor/volume/secrets/file.h"

enum {
	ANSWER_LIMIT = 1 << 30,
	LOCK_POLL_MS = 50,
	LOOK_PATIENCE_MS = 1000,
	SOCKET_SIZE = PATH_MAX + sizeof CONTROL_SOCKET
};

struct outcome {
	struct supervisor *supervisor;
	json_t *answer;
	struct err *e;
};

static json_t *read_answer(const struct grpc_reply *reply, struct err *e)
{
	if (reply->code != GRPC_OK)
		return err_set_null(
			e, reply->code == GRPC_INVALID_ARGUMENT ? ERR_INVALID : ERR_STATE, 0,
			reply->from_peer ? "%s" : "the supervisor did not answer: %s; see its log",
			reply->text);

	json_t *answer =
		json_loadb((const char *)reply->message.data, reply->message.size, 0, NULL);
	return answer ?: err_set_null(e, ERR_INTERNAL, 0, "the supervisor's answer cannot be read");
}

static json_t *ask_over_socket(const char *socket, const char *method, json_t *request,
			       int64_t timeout_ms, struct err *e)
{
	bool with_sets = json_object_get(request, SECRETS_SETS);
	char full_method[64];

	snprintf(full_method, sizeof full_method, "%s%s", method,
		 with_sets ? CONTROL_WITH_SETS : "");

	AUTO_SECRET char *text = json_dumps(request, JSON_COMPACT);
	struct grpc_once call = { .address = socket,
				  .root_fd = -1,
				  .method = full_method,
				  .message = WIRE_SPAN(text, text ? strlen(text) : 0),
				  .timeout_ms = timeout_ms,
				  .reply_limit = ANSWER_LIMIT };
	struct grpc_reply *reply = text ? grpc_call_once(&call) : NULL;

	if (!reply)
		return err_nomem_null(e);

	json_t *answer = read_answer(reply, e);
	if (!answer && with_sets && strstr(reply->text, full_method))
		err_fill(e, ERR_STATE, 0,
			 "the running supervisor is too old for 'volumes' and 'shared' in "
			 "--secrets; restart it with this version of nssup");
	grpc_reply_free(reply);
	return answer;
}

static void on_answer(void *arg, json_t *answer, const struct err *e)
{
	struct outcome *outcome = arg;

	outcome->answer = json_incref(answer);
	if (!answer)
		*outcome->e = *e;
	if (outcome->supervisor)
		supervisor_stop(outcome->supervisor);
}

static json_t *ask_own(struct supervisor *s, const char *method, json_t *request, struct err *e)
{
	struct outcome outcome = { .supervisor = s, .e = e };

	/* Standard output is for the answer, so what the plugin prints goes with the log. */
	AUTO_FD int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	if (output >= 0)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	control_ask(s->control, method, request, on_answer, &outcome);
	supervisor_run(s);
	if (output >= 0)
		dup2(output, STDOUT_FILENO);
	outcome.supervisor = NULL;
	supervisor_close(s);
	return outcome.answer;
}

int docker_plugin_path(const char *plugin, const char *inside, char path[PATH_MAX], struct err *e)
{
	AUTO_FREE char *id = tool_output(
		TOOL("docker", "plugin", "inspect", "--format={{.Id}}", "--", plugin), e);
	AUTO_FREE char *root =
		id ? tool_output(TOOL("docker", "info", "--format={{.DockerRootDir}}"), e) : NULL;

	if (!root)
		return err_wrap(e, "cannot find the Docker plugin '%s'", plugin);

	int length = snprintf(path, PATH_MAX, "%s/plugins/%s", root, id);
	if (access(path, X_OK) < 0) {
		err_fill(e, ERR_STATE, errno, "cannot reach the Docker plugin '%s' at '%s'", plugin,
			 path);
		return err_hint(e, "run this as root, on the node itself");
	}
	snprintf(path + length, PATH_MAX - length, "/" DOCKER_PROPAGATED_MOUNT "%s",
		 path_below(SWARM_TARGET_ROOT, inside));
	return 0;
}

/* Its paths mean nothing on the host, so no supervisor of our own can stand in for it. */
static json_t *ask_docker_plugin(const char *plugin, const char *method, json_t *request,
				 int64_t timeout_ms, struct err *e)
{
	char socket[PATH_MAX];

	if (docker_plugin_path(plugin, SWARM_STATE_DIR "/" CONTROL_SOCKET, socket, e) < 0)
		return NULL;

	AUTO_FD int connection = grpc_socket_connect(socket, e);
	if (connection >= 0)
		return ask_over_socket(socket, method, request, timeout_ms, e);
	return err_set_null(
		e, ERR_STATE, 0,
		"no nssup is running in the Docker plugin '%s'; enable it, or see 'nssup logs "
		"--docker-plugin %s'",
		plugin, plugin);
}

static bool is_served_in(char socket[SOCKET_SIZE], const char *dir, struct err *e)
{
	snprintf(socket, SOCKET_SIZE, "%s/" CONTROL_SOCKET, dir);

	AUTO_FD int connection = grpc_socket_connect(socket, e);
	return connection >= 0;
}

json_t *ask(const struct settings *settings, const struct arguments *arguments, enum ask_mode mode,
	    const char *method, json_t *request, struct err *e)
{
	struct supervisor_options options = { .plugin =
						      mode == ASK_TO_ACT ? arguments->plugin : NULL,
					      .only_look = mode == ASK_TO_LOOK };
	int64_t timeout_ms =
		strcmp(method, CONTROL_STATUS) == 0 ? settings->worker_timeout_ms : GRPC_NO_TIMEOUT;
	int64_t started = clock_now_ms();
	char socket[SOCKET_SIZE], other_dir[ENDPOINT_PATH_SIZE];
	bool told = false;

	if (!request)
		return err_nomem_null(e);
	if (settings->docker_plugin)
		return ask_docker_plugin(settings->docker_plugin, method, request, timeout_ms, e);
	/* The lock's holder may be starting or stopping, or be a command like this one. */
	for (;; usleep(LOCK_POLL_MS * 1000)) {
		int64_t waited = clock_now_ms() - started;

		if (is_served_in(socket, settings->state_dir, e))
			return ask_over_socket(socket, method, request, timeout_ms, e);

		int locked = store_is_locked(settings->state_dir, e);
		if (locked < 0)
			return NULL;
		if (locked && endpoint_control_dir(other_dir, settings->state_dir, false, e) == 0 &&
		    is_served_in(socket, other_dir, e))
			return ask_over_socket(socket, method, request, timeout_ms, e);
		if (locked &&
		    waited < (options.only_look ? LOOK_PATIENCE_MS : settings->call_timeout_ms)) {
			if (!told && waited >= LOOK_PATIENCE_MS)
				log_info("waiting for another nssup to finish with '%s'",
					 settings->state_dir);
			told = waited >= LOOK_PATIENCE_MS;
			continue;
		}

		struct supervisor *s = supervisor_open(settings, &options, e);
		if (s)
			return ask_own(s, method, request, e);
		if (locked || e->kind != ERR_CONFLICT ||
		    store_is_locked(settings->state_dir, &(struct err){ 0 }) <= 0)
			return NULL;
	}
}

int ask_add_secrets(json_t *request, const struct settings *settings, struct err *e)
{
	bool inherited = settings_source(settings, "secrets") != SOURCE_OPTION;

	if (!settings->secrets)
		return 0;
	if (json_object_set_new(request, "secrets_inherited", json_boolean(inherited)) < 0)
		return err_nomem(e);
	return secrets_file_read(request, settings->secrets, e);
}

int ask_add_text(json_t *container, const char *key, const char *text, struct err *e)
{
	if (!text)
		return 0;

	json_t *string = json_string(text);
	if ((key ? json_object_set_new(container, key, string)
		 : json_array_append_new(container, string)) < 0)
		return err_set(e, ERR_INVALID, 0, "'%s' is not UTF-8 text", key ? key : text);
	return 0;
}

void warn_without_checkpoint(const struct settings *settings)
{
	char path[PATH_MAX + sizeof STORE_NAME];

	if (settings->docker_plugin)
		return;
	snprintf(path, sizeof path, "%s/" STORE_NAME, settings->state_dir);
	if (access(path, F_OK) < 0 && errno == ENOENT)
		log_warn("'%s' holds no checkpoint; give the driver's --state-dir, or "
			 "--docker-plugin NAME",
			 settings->state_dir);
}
