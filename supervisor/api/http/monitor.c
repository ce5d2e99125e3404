#include "supervisor/api/http/monitor.h"

#include <string.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"
#include "nsutil/text.h"
#include "proto/csi.h"
#include "proto/grpc/events.h"
#include "supervisor/api/http/http.h"
#include "supervisor/api/http/metrics.h"
#include "supervisor/state/checkpoint/checkpoint.h"

enum {
	PROBE_TIMEOUT_MS = 3000,
	SCRAPE_PAUSE_MS = 200,
	/* Requests whose clients have been dropped wait too. */
	WAITERS_MAX = 4 * HTTP_CONNECTIONS
};

enum page {
	PAGE_HEALTH,
	PAGE_READINESS,
	PAGE_METRICS,
	PAGE_COUNT
};

static const char *const paths[PAGE_COUNT] = { "/healthz", "/readyz", "/metrics" };

struct waiters {
	struct evhttp_request *requests[WAITERS_MAX];
	size_t count;
};

struct monitor {
	struct monitor_parts parts;
	struct http_server *http;
	struct call_counts *calls;
	struct waiters waiters[PAGE_COUNT];
	struct grpc_invocation *probe;
	struct event *scrape;
	struct table_request table_request;
	int64_t next_scrape_ms;
};

static void answer_all(struct waiters *waiters, int status, const char *type, const char *text)
{
	while (waiters->count > 0)
		http_answer(waiters->requests[--waiters->count], status, type, text);
}

static void answer_line(struct waiters *waiters, int status, const char *text)
{
	char line[sizeof((struct err *)0)->msg + 1];
	size_t length = strlen(text_escape(line, sizeof line - 1, text, strlen(text)));

	memcpy(line + length, "\n", 2);
	answer_all(waiters, status, NULL, line);
}

/* `problem` is NULL if there is none. */
static void answer_health(struct waiters *waiters, const char *problem)
{
	answer_line(waiters, problem ? HTTP_SERVUNAVAIL : HTTP_OK, problem ? problem : "ok");
}

static void answer_probes(struct monitor *monitor, const char *problem)
{
	const struct registrar *registrar = *monitor->parts.registrar;
	const char *disk_problem = checkpoint_problem(&monitor->parts.node->volumes);

	problem = problem ?: router_obstacle(monitor->parts.router);
	/* A restart would not repair the disk, and would lose what is unrecorded. */
	if (disk_problem && !problem) {
		answer_line(&monitor->waiters[PAGE_HEALTH], HTTP_OK, disk_problem);
		problem = disk_problem;
	} else {
		answer_health(&monitor->waiters[PAGE_HEALTH], problem);
	}
	if (stop_has_begun(monitor->parts.node->stop))
		problem = "nssup is stopping";
	if (!problem)
		problem = pool_obstacle(monitor->parts.node->pool);
	if (!problem && registrar)
		problem = registrar_obstacle(registrar);
	answer_health(&monitor->waiters[PAGE_READINESS], problem);
}

static void on_probed(struct grpc_reply *reply, void *arg)
{
	struct monitor *monitor = arg;
	struct err e;

	monitor->probe = NULL;
	if (facts_probe_succeeded(reply)) {
		answer_probes(monitor, NULL);
	} else if (reply->code == GRPC_OK) {
		answer_probes(monitor, "the plugin says that it is not ready");
	} else {
		/* The plugin's own words are for the log, which has fewer readers. */
		err_fill(&e, ERR_PLUGIN_DOWN, 0, "the plugin's Probe has ended with %s",
			 grpc_code_name(reply->code));
		log_warn("%s: %s", e.msg, reply->text);
		answer_probes(monitor, e.msg);
	}
	grpc_reply_free(reply);
}

static void probe(struct monitor *monitor)
{
	struct plugin_link *link = monitor->parts.node->link;

	if (!link_is_up(link)) {
		answer_probes(monitor, "the plugin is not ready; the log says why");
		return;
	}
	if (!monitor->probe)
		monitor->probe = grpc_invoke(link_channel(link), CSI_PROBE, NULL, WIRE_SPAN("", 0),
					     PROBE_TIMEOUT_MS, on_probed, monitor);
	if (!monitor->probe)
		answer_probes(monitor, "out of memory");
}

static void on_table(void *arg, const struct mount_table *table, const struct err *failure)
{
	struct monitor *monitor = arg;
	struct err e;
	AUTO_FREE char *page =
		table ? metrics_page(&monitor->parts, monitor->calls, table, &e) : NULL;

	if (page)
		answer_all(&monitor->waiters[PAGE_METRICS], HTTP_OK, METRICS_TYPE, page);
	else
		answer_health(&monitor->waiters[PAGE_METRICS], table ? e.msg : failure->msg);
	monitor->next_scrape_ms = clock_now_ms() + SCRAPE_PAUSE_MS;
}

static void on_scrape(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct monitor *monitor = arg;

	table_reader_ask(monitor->parts.node->reader, &monitor->table_request, on_table, monitor);
}

static void scrape(struct monitor *monitor)
{
	int64_t wait_ms = monitor->next_scrape_ms - clock_now_ms();

	if (evtimer_pending(monitor->scrape, NULL) || table_request_waits(&monitor->table_request))
		return;
	if (timer_start(monitor->scrape, wait_ms) < 0)
		answer_health(&monitor->waiters[PAGE_METRICS], "out of memory");
}

static void on_request(struct evhttp_request *request, const char *path, void *arg)
{
	struct monitor *monitor = arg;
	enum page page = 0;

	while (page < PAGE_COUNT && strcmp(path, paths[page]) != 0)
		page++;
	if (page == PAGE_COUNT) {
		http_answer(request, HTTP_NOTFOUND, NULL, "try /healthz, /readyz or /metrics\n");
		return;
	}

	struct waiters *waiters = &monitor->waiters[page];
	if (waiters->count == WAITERS_MAX) {
		http_answer(request, HTTP_SERVUNAVAIL, NULL, "too many requests are waiting\n");
		return;
	}
	waiters->requests[waiters->count++] = request;
	(page == PAGE_METRICS ? scrape : probe)(monitor);
}

static int start(struct monitor *monitor, const char *endpoint, struct err *e)
{
	struct event_base *base = monitor->parts.node->base;
	struct http_address address;

	if (http_address_parse(endpoint, &address, e) < 0)
		return -1;
	monitor->calls = call_counts_new();
	monitor->scrape = evtimer_new(base, on_scrape, monitor);
	if (!monitor->calls || !monitor->scrape)
		return err_nomem(e);
	monitor->http = http_server_new(base, &address, on_request, monitor, e);
	if (!monitor->http)
		return -1;
	grpc_server_observe(router_server(monitor->parts.router), call_counts_add, monitor->calls);
	log_info("serving HTTP on port %u of %s", address.port,
		 *address.host ? address.host : "every address");
	return 0;
}

struct monitor *monitor_new(const struct monitor_parts *parts, const char *endpoint, struct err *e)
{
	struct monitor *monitor = err_calloc(sizeof *monitor, e);

	if (!monitor)
		return NULL;
	monitor->parts = *parts;
	if (start(monitor, endpoint, e) < 0) {
		monitor_free(monitor);
		return NULL;
	}
	return monitor;
}

void monitor_free(struct monitor *monitor)
{
	if (!monitor)
		return;
	grpc_server_observe(router_server(monitor->parts.router), NULL, NULL);
	grpc_invocation_cancel(monitor->probe);
	table_request_cancel(&monitor->table_request);
	for (size_t page = 0; page < PAGE_COUNT; page++)
		answer_health(&monitor->waiters[page], "nssup is stopping");
	http_server_free(monitor->http);
	event_release(&monitor->scrape);
	free(monitor->calls);
	free(monitor);
}
