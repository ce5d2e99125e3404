#include "nsutil/log.h"
#include "policy/export.h"
#include "proto/grpc/events.h"
#include "supervisor/api/control/control.h"
#include "supervisor/api/report.h"
#include "supervisor/recovery/pass.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/namespace_identity.h"

/* A running supervisor answers by then with what it knows, however many volumes hang. */
enum {
	PROBES_MS = 2 * POOL_PROBE_MS
};

struct status_inquiry {
	struct inquiry *inquiry; /* NULL once it is answered */
	struct event *timer;
};

static json_t *report_plugin(const struct control_parts *parts)
{
	const struct node *node = parts->node;
	const struct plugin_facts *facts = node->link ? link_facts(node->link) : NULL;
	const char *name = facts && *facts->name ? facts->name : node->volumes.driver;
	pid_t pid = parts->process ? process_pid(parts->process) : node->ns.pid;

	return json_pack(
		"{s:o, s:o, s:b, s:o, s:i, s:o}", "name", report_text(*name ? name : NULL),
		"version", report_text(facts && *facts->version ? facts->version : NULL), "ready",
		node_has_plugin(node), "pid", pid ? json_integer(pid) : json_null(), "restarts",
		parts->process ? (int)process_restarts(parts->process) : 0, "capabilities",
		parts->process ? export_capabilities(node->plugin_capabilities) : json_null());
}

static void on_table(void *arg, const struct mount_table *table, const struct err *e)
{
	struct inquiry *inquiry = arg;
	const struct control_parts *parts = inquiry->parts;
	const struct node *node = parts->node;
	bool healthy = parts->serving ? node_has_plugin(node) : !node->volumes.damaged;

	if (!table) {
		inquiry_fail(inquiry, e);
		return;
	}

	const char *problem = checkpoint_problem(&node->volumes);
	const char *worker_error = pool_obstacle(node->pool);
	const char *socket_error = parts->router ? router_obstacle(parts->router) : NULL;
	json_t *volumes = report_volumes(node, table, &healthy);
	inquiry_answer(inquiry,
		       json_pack("{s:b, s:b, s:s, s:b, s:o, s:o, s:o, s:o, s:o}", "healthy",
				 healthy && !problem && !worker_error && !socket_error, "running",
				 parts->serving, "orchestrator", node->roots.preset->name,
				 "checkpoint_damaged", node->volumes.damaged, "checkpoint_error",
				 report_text(problem), "worker_error", report_text(worker_error),
				 "socket_error", report_text(socket_error), "plugin",
				 report_plugin(parts), "volumes", volumes));
}

static void answer(struct inquiry *inquiry)
{
	table_reader_ask(inquiry->parts->node->reader, &inquiry->table_request, on_table, inquiry);
}

static void on_timer(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct status_inquiry *status = arg;

	answer(status->inquiry);
	status->inquiry = NULL;
}

static void on_probed(void *arg, const struct recovery_rows *rows, bool failed)
{
	(void)rows, (void)failed;
	struct status_inquiry *status = arg;

	if (status->inquiry)
		answer(status->inquiry);
	event_release(&status->timer);
	free(status);
}

/* Only a request tells a mount that has failed from one that works. */
void handle_status(struct inquiry *inquiry)
{
	struct node *node = inquiry->parts->node;
	struct pass_options options = { .scope = PASS_HUNG,
					.terms.dry_run = true,
					.probe_all = true };
	struct status_inquiry *status = calloc(1, sizeof *status);
	struct err e;

	if (!status) {
		inquiry_answer(inquiry, NULL);
		return;
	}
	status->inquiry = inquiry;
	if (namespace_identity_require(node, &e) < 0) {
		log_warn("%s", e.msg);
		on_probed(status, NULL, true);
		return;
	}
	if (inquiry->parts->serving) {
		/* Nobody waits for these; the next status has the result. */
		pass_start(node, &options, NULL, NULL, &e);
		status->timer = evtimer_new(node->base, on_timer, status);
		if (status->timer)
			timer_start(status->timer, PROBES_MS);
	}
	options.scope = PASS_RESPONSIVE;
	if (pass_start(node, &options, on_probed, status, &e) < 0)
		on_probed(status, NULL, true);
}
