#include "supervisor/plugin/link.h"

#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"
#include "proto/csi.h"
#include "proto/grpc/events.h"

enum {
	/* The pause before another try is an eighth of the time waited so far, within these. */
	CONNECT_MIN_PAUSE_MS = 2,
	ASK_MIN_PAUSE_MS = 100,
	DOWN_MAX_PAUSE_MS = 250,
	UP_MAX_PAUSE_MS = 60000,

	QUESTION_TIMEOUT_MS = 5000,
	FIRST_WARNING_MS = 3000,
	WARNING_INTERVAL_MS = 60000,
	MAX_CRASHES = 3,
	NODE_QUESTIONS = 1 << ASK_NAME | 1 << ASK_NODE,
	CONTROLLER_QUESTIONS = 1 << ASK_SERVICES | 1 << ASK_CONTROLLER
};

enum link_state {
	IDLE,
	PROBING,
	ASKING,
	UP
};

struct plugin_link {
	const char *socket;
	bool in_container;
	struct grpc_channel *channel;
	struct grpc_invocation *call;
	struct event *retry, *lost;
	TAILQ_HEAD(, link_listener) listeners;

	enum link_state state;
	int64_t waiting_since, warn_at;
	int64_t call_began, accepting_since; /* the latter is 0 until a call gets through */
	enum plugin_question question;
	bool question_is_open;
	unsigned wanted, unanswered;      /* a bit for each question */
	unsigned crashes[QUESTION_COUNT]; /* how often in a row the plugin died when asked it */
	struct plugin_facts facts;
	char obstacle[512];
};

#define set_obstacle(link, ...) snprintf((link)->obstacle, sizeof(link)->obstacle, __VA_ARGS__)

static void notify_listeners(struct plugin_link *link, enum link_event event)
{
	struct link_listener *next;

	for (struct link_listener *l = TAILQ_FIRST(&link->listeners); l; l = next) {
		next = TAILQ_NEXT(l, entry);
		l->notify(l->arg, event);
	}
}

static void retry_later(struct plugin_link *link, int64_t min_pause_ms)
{
	int64_t now = clock_now_ms();
	int64_t max_pause_ms = link->state == UP ? UP_MAX_PAUSE_MS : DOWN_MAX_PAUSE_MS;
	int64_t pause_ms = MIN(MAX((now - link->waiting_since) / 8, min_pause_ms), max_pause_ms);

	if (link->state != UP && now >= link->warn_at) {
		log_warn("waiting for the plugin: %s", link->obstacle);
		link->warn_at = now + WARNING_INTERVAL_MS;
	}
	timer_start(link->retry, pause_ms);
}

/* A Go plugin may crash on a call to a service that it was told not to run. */
static void count_crash(struct plugin_link *link)
{
	if (++link->crashes[link->question] < MAX_CRASHES)
		return;
	log_warn("the plugin dies whenever it is asked %s; not asking again",
		 facts_method(&link->facts, link->question));
	link->wanted &= ~(1U << link->question);
}

/* Drops all progress, and enters IDLE or PROBING. */
static void start_over(struct plugin_link *link, enum link_state state)
{
	bool was_up = link->state == UP;

	if (was_up || link->state == IDLE) {
		link->waiting_since = clock_now_ms();
		link->warn_at = link->waiting_since + FIRST_WARNING_MS;
	}
	if (link->question_is_open)
		count_crash(link);
	link->question_is_open = false;
	grpc_invocation_cancel(link->call);
	link->call = NULL;
	link->state = state;
	link->accepting_since = 0;
	link->question = 0;
	link->unanswered = link->wanted;
	evtimer_del(link->retry);
	if (state == PROBING)
		retry_later(link, CONNECT_MIN_PAUSE_MS);
	if (was_up)
		notify_listeners(link, LINK_DOWN);
}

static void call_plugin(struct plugin_link *link, const char *method, int64_t timeout_ms,
			grpc_reply_fn *on_reply)
{
	link->call_began = clock_now_ms();
	link->call = grpc_invoke(link->channel, method, NULL, WIRE_SPAN("", 0), timeout_ms,
				 on_reply, link);
	if (!link->call)
		retry_later(link, ASK_MIN_PAUSE_MS);
}

/* False, having started over, if there was no plugin to take the call. */
static bool call_got_through(struct plugin_link *link, const struct grpc_reply *reply)
{
	link->call = NULL;
	if (reply->from_peer || reply->code != GRPC_UNAVAILABLE) {
		if (!link->accepting_since)
			link->accepting_since = link->call_began;
		return true;
	}
	if (!link->in_container && access(link->socket, F_OK) < 0 && errno == ENOENT)
		set_obstacle(link,
			     "its socket '%s' does not exist; the plugin must listen on "
			     "$CSI_ENDPOINT, on {endpoint} in its arguments, or on --plugin-socket",
			     link->socket);
	else
		set_obstacle(link, "%s", reply->text);
	start_over(link, PROBING);
	return false;
}

static void end_questions(struct plugin_link *link)
{
	bool was_up = link->state == UP;

	link->state = UP;
	link->question = 0;
	if (link->unanswered)
		retry_later(link, ASK_MIN_PAUSE_MS);
	if (was_up)
		return;
	log_info("the plugin is ready%s%s%s%s", link->facts.name[0] ? ": " : "", link->facts.name,
		 link->facts.version[0] ? " " : "", link->facts.version);
	notify_listeners(link, LINK_UP);
}

static bool take_answer(struct plugin_link *link, const struct wire_span *answer)
{
	if (facts_learn(&link->facts, link->question, answer) < 0)
		return false;
	link->unanswered &= ~(1U << link->question);
	if (link->state == UP)
		notify_listeners(link, LINK_LEARNED);
	return true;
}

static grpc_reply_fn on_answer;

static void ask_next(struct plugin_link *link)
{
	for (; link->question < QUESTION_COUNT; link->question++) {
		if (!(link->unanswered & 1U << link->question))
			continue;

		const char *method = facts_method(&link->facts, link->question);
		if (method) {
			if (link->state != UP)
				set_obstacle(link, "it has not answered %s yet", method);
			call_plugin(link, method, QUESTION_TIMEOUT_MS, on_answer);
			link->question_is_open = link->call != NULL;
			return;
		}
		if (!(link->unanswered & 1U << ASK_SERVICES))
			take_answer(link, NULL);
	}
	end_questions(link);
}

static void on_answer(struct grpc_reply *reply, void *arg)
{
	struct plugin_link *link = arg;
	struct wire_span answer = wire_buffer_span(&reply->message);

	if (call_got_through(link, reply)) {
		link->question_is_open = false;
		link->crashes[link->question] = 0;

		bool taken = reply->code == GRPC_OK
				     ? take_answer(link, &answer)
				     : reply->code == GRPC_UNIMPLEMENTED && take_answer(link, NULL);
		if (!taken)
			log_line(link->state == UP ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN,
				 "the plugin gave no usable answer to %s (%s: %s); will ask again",
				 facts_method(&link->facts, link->question),
				 grpc_code_name(reply->code), reply->text);
		link->question++;
		ask_next(link);
	}
	grpc_reply_free(reply);
}

static bool probe_succeeded(struct plugin_link *link, const struct grpc_reply *reply)
{
	if (reply->code == GRPC_OK)
		set_obstacle(link, "it answers Probe with 'not ready'");
	else
		set_obstacle(link, "Probe ends with %s: %s", grpc_code_name(reply->code),
			     reply->text);
	return facts_probe_succeeded(reply);
}

static void on_probed(struct grpc_reply *reply, void *arg)
{
	struct plugin_link *link = arg;

	if (call_got_through(link, reply)) {
		bool ready = probe_succeeded(link, reply);
		bool timed_out = reply->code == GRPC_DEADLINE_EXCEEDED && !reply->from_peer;

		timed_out |= clock_now_ms() - link->accepting_since >= LINK_PATIENCE_MS;
		if (!ready && timed_out)
			log_warn("passing calls to the plugin after %d s, although %s",
				 LINK_PATIENCE_MS / 1000, link->obstacle);
		if (ready || timed_out) {
			link->state = ASKING;
			ask_next(link);
		} else {
			retry_later(link, ASK_MIN_PAUSE_MS);
		}
	}
	grpc_reply_free(reply);
}

static void on_retry(int fd, short what, void *arg)
{
	struct plugin_link *link = arg;
	int64_t waited = link->accepting_since ? clock_now_ms() - link->accepting_since : 0;

	(void)fd;
	(void)what;
	if (link->call)
		return;
	if (link->state != PROBING) {
		ask_next(link);
		return;
	}
	if (!link->accepting_since && !link->in_container && access(link->socket, F_OK) == 0)
		set_obstacle(link, "it has not answered Probe yet");
	call_plugin(link, CSI_PROBE, MAX(LINK_PATIENCE_MS - waited, DOWN_MAX_PAUSE_MS), on_probed);
}

static void on_lost(int fd, short what, void *arg)
{
	struct plugin_link *link = arg;

	(void)fd;
	(void)what;
	/* In the other states, the next call finds out. */
	if (link->state != UP)
		return;
	set_obstacle(link, "it has closed its connection");
	start_over(link, PROBING);
}

struct plugin_link *link_new(struct event_base *base, const char *socket, struct err *e)
{
	struct plugin_link *link = calloc(1, sizeof *link);

	if (link) {
		link->socket = socket;
		link->wanted = NODE_QUESTIONS;
		TAILQ_INIT(&link->listeners);
		set_obstacle(link, "it has not been started");
		link->channel = grpc_channel_new(base, socket);
		link->retry = evtimer_new(base, on_retry, link);
		link->lost = evtimer_new(base, on_lost, link);
		if (link->channel && link->retry && link->lost) {
			grpc_channel_watch(link->channel, link->lost);
			return link;
		}
	}
	link_free(link);
	return err_nomem_null(e);
}

void link_free(struct plugin_link *link)
{
	if (!link)
		return;
	grpc_invocation_cancel(link->call);
	grpc_channel_free(link->channel);
	event_release(&link->retry);
	event_release(&link->lost);
	free(link);
}

void link_set_root(struct plugin_link *link, int root_fd)
{
	link->in_container = true;
	grpc_channel_set_root(link->channel, root_fd);
}

void link_connect(struct plugin_link *link)
{
	set_obstacle(link, "it is starting");
	start_over(link, PROBING);
}

void link_disconnect(struct plugin_link *link)
{
	set_obstacle(link, "it has exited");
	grpc_channel_disconnect(link->channel);
	start_over(link, IDLE);
}

void link_need_controller(struct plugin_link *link)
{
	unsigned added = CONTROLLER_QUESTIONS & ~link->wanted;

	if (!added || link->crashes[ASK_SERVICES] || link->crashes[ASK_CONTROLLER])
		return;
	link->wanted |= added;
	link->unanswered |= added;
	if (link->state == UP && !link->call) {
		evtimer_del(link->retry);
		event_active(link->retry, EV_TIMEOUT, 0);
	}
}

void link_listen(struct plugin_link *link, struct link_listener *listener, link_event_fn *notify,
		 void *arg)
{
	*listener = (struct link_listener){ .notify = notify, .arg = arg };
	TAILQ_INSERT_TAIL(&link->listeners, listener, entry);
}

void link_unlisten(struct plugin_link *link, struct link_listener *listener)
{
	if (listener->notify)
		TAILQ_REMOVE(&link->listeners, listener, entry);
	listener->notify = NULL;
}

bool link_is_up(const struct plugin_link *link)
{
	return link->state == UP;
}

const char *link_obstacle(const struct plugin_link *link)
{
	return link->obstacle;
}

struct grpc_channel *link_channel(const struct plugin_link *link)
{
	return link->channel;
}

const struct plugin_facts *link_facts(const struct plugin_link *link)
{
	return &link->facts;
}
