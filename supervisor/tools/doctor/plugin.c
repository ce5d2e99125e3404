/* Whether the plugin and its supervisor answer, and what the supervisor reports. */
#include <string.h>
#include <unistd.h>

#include "proto/csi.h"
#include "proto/grpc/once.h"
#include "supervisor/daemon/container_socket.h"
#include "supervisor/plugin/endpoint.h"
#include "supervisor/plugin/facts.h"
#include "supervisor/tools/doctor/checks.h"
#include "supervisor/worker/json.h"

/* Returns 1 if the plugin is ready, 0 after a finding, or -1. */
static int probe(struct doctor_context *context, const struct mntns *ns, const char *socket,
		 struct err *e)
{
	struct findings *findings = context->findings;
	char inside[PATH_MAX];

	doctor_progress(context);
	if (mntns_is_foreign(ns) && socket_locate(ns, socket, inside, e) < 0)
		return -1;

	struct grpc_reply *reply = grpc_call_once(&(struct grpc_once){
		.address = mntns_is_foreign(ns) ? inside : socket,
		.root_fd = ns->root_fd,
		.method = CSI_PROBE,
		.timeout_ms = context->settings->worker_timeout_ms,
	});
	if (!reply)
		return err_nomem(e);

	bool ready = facts_probe_succeeded(reply);
	if (!reply->from_peer || reply->code == GRPC_DEADLINE_EXCEEDED) {
		finding_add(findings, SEVERITY_ERROR, "plugin-silent", socket,
			    "the plugin at '%s' does not answer Probe: %s", socket, reply->text);
		finding_remedy(findings,
			       "check that it runs and that this is its socket, read its log, "
			       "and restart it if it is stuck");
	} else if (!ready) {
		finding_add(findings, SEVERITY_ERROR, "plugin-not-ready", socket,
			    "the plugin at '%s' is not ready%s%s", socket, *reply->text ? ": " : "",
			    reply->text);
		finding_remedy(findings,
			       "read its log; it may still be starting, or waiting for its "
			       "storage");
	}
	grpc_reply_free(reply);
	return ready;
}

static void report_volumes_of(struct findings *findings, json_t *status)
{
	json_t *volume;
	size_t i;

	json_array_foreach(json_object_get(status, "volumes"), i, volume) {
		const char *id = object_string(volume, "id") ?: object_string(volume, "name");
		const char *health = object_text(volume, "health");
		const char *error = object_text(volume, "last_error");

		if (!id || !object_flag(volume, "needs_attention"))
			continue;
		finding_add(findings, SEVERITY_ERROR, "volume-unhealthy", id,
			    "volume '%s' needs attention (state %s, health %s)%s%s", id,
			    object_text(volume, "state"), health, *error ? ": " : "", error);
		finding_remedy(findings, "%s",
			       strcmp(health, "unknown") == 0
				       ? "its paths are another mount namespace's: run this in the "
					 "plugin's container, or give --pid"
				       : "'nssup recover --dry-run' shows what would put it right");
	}
}

/* NULL if no supervisor has run here, or after a finding. */
static json_t *ask_for_status(struct doctor_context *context)
{
	const struct settings *settings = context->settings;
	struct err e;

	if (access(settings->state_dir, F_OK) < 0 && errno == ENOENT)
		return NULL;

	json_t *status = context->get_status(settings, &e);
	if (!status) {
		finding_add(context->findings, SEVERITY_ERROR, "status-unknown",
			    settings->state_dir, "there is no status for '%s': %s",
			    settings->state_dir, e.msg);
		finding_remedy(context->findings,
			       "run as root; if the supervisor is stuck, kill it and "
			       "start it again, which unmounts nothing");
	}
	return status;
}

int check_plugin(struct doctor_context *context, struct err *e)
{
	const struct settings *settings = context->settings;
	json_auto_t *status = ask_for_status(context);
	bool running = object_flag(status, "running");
	char private[PATH_MAX];

	report_volumes_of(context->findings, status);
	if (object_flag(status, "checkpoint_damaged")) {
		finding_add(context->findings, SEVERITY_ERROR, "checkpoint-damaged",
			    settings->state_dir,
			    "the checkpoint in '%s' is damaged, and may lack volumes",
			    settings->state_dir);
		finding_remedy(context->findings,
			       "the next 'nssup run' or 'nssup recover' salvages what is intact; "
			       "then check 'nssup status'");
	}

	if (check_driver_capabilities(context, status, e) < 0)
		return -1;

	/* A supervisor takes a plugin for ready until it exits, even if it no longer answers. */
	int ready = 1;
	if (settings->plugin_socket)
		ready = probe(context, &context->ns, settings->plugin_socket, e);
	else if (running && endpoint_find(private, settings->state_dir))
		ready = probe(context, &context->own, private, e);
	if (ready > 0 && settings->listen)
		ready = probe(context, &context->own, settings->listen, e);
	if (ready > 0 && running && !object_flag(status, "plugin.ready")) {
		finding_add(context->findings, SEVERITY_ERROR, "plugin-silent", settings->state_dir,
			    "the supervisor of '%s' is waiting for its plugin",
			    settings->state_dir);
		finding_remedy(context->findings,
			       "read the plugin's log, and check that it listens on "
			       "the socket in its CSI_ENDPOINT or {endpoint}");
	}
	return ready < 0 ? -1 : 0;
}
