#include "supervisor/volume/table_reader.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/heap.h"
#include "proto/grpc/events.h"

enum reader_state {
	READER_IDLE,
	READER_READING,
	READER_FREEING /* which also takes time for every mount */
};

struct table_reader {
	struct stop *stop;
	int mountinfo_fd; /* kept, since to open a container's takes a process */
	int ended_fd;
	struct event *begin, *ended;
	TAILQ_HEAD(, table_request) requests;
	void (*seen)(void *arg, const struct mount_table *table);
	void *seen_arg;

	enum reader_state state;
	bool has_thread, halted;
	pthread_t thread;
	uint64_t reads;
	int64_t cost_us;

	/* The thread's, until it has been joined. */
	struct mount_table *table;
	bool failed;
	struct err err;
	int64_t thread_us;
};

static int64_t thread_time_us(void)
{
	struct timespec spent;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &spent);
	return (int64_t)spent.tv_sec * 1000000 + spent.tv_nsec / 1000;
}

static int load(struct mount_table *table, int mountinfo_fd, struct err *e)
{
	if (!table)
		return err_nomem(e);
	if (mount_table_load(table, mountinfo_fd, e) < 0)
		return -1;
	return FAULT_INJECTED("table.read") ? err_sys(e, "cannot read the mount table") : 0;
}

static void *run_thread(void *arg)
{
	struct table_reader *reader = arg;
	int64_t before_us = thread_time_us();

	if (reader->state == READER_READING)
		reader->failed = load(reader->table, reader->mountinfo_fd, &reader->err) < 0;
	else
		mount_table_free(reader->table);
	reader->thread_us = thread_time_us() - before_us;
	eventfd_write(reader->ended_fd, 1);
	return NULL;
}

/* The thread inherits the signals that are blocked for signalfd. */
static void enter(struct table_reader *reader, enum reader_state state)
{
	reader->state = state;
	reader->has_thread = !reader->halted && !FAULT_INJECTED("table.thread") &&
			     pthread_create(&reader->thread, NULL, run_thread, reader) == 0;
	if (!reader->has_thread)
		run_thread(reader);
}

static void begin_read(struct table_reader *reader)
{
	stop_work_begin(reader->stop);
	reader->reads++;
	reader->table = mount_table_new();
	enter(reader, READER_READING);
}

static void deliver(struct table_reader *reader)
{
	const struct mount_table *table = reader->failed ? NULL : reader->table;
	struct table_request *request;

	reader->cost_us = reader->thread_us;
	if (table && reader->seen)
		reader->seen(reader->seen_arg, table);
	while ((request = TAILQ_FIRST(&reader->requests)) && request->after < reader->reads) {
		table_request_cancel(request);
		request->done(request->arg, table, &reader->err);
	}
}

/* Waits for the thread, and goes to the next state. */
static void advance(struct table_reader *reader)
{
	if (reader->has_thread)
		pthread_join(reader->thread, NULL);
	eventfd_read(reader->ended_fd, &(eventfd_t){ 0 });
	if (reader->state == READER_READING) {
		deliver(reader);
		enter(reader, READER_FREEING);
		return;
	}
	reader->table = NULL;
	reader->state = READER_IDLE;
	heap_trim();
	if (!TAILQ_EMPTY(&reader->requests))
		begin_read(reader);
	stop_work_end(reader->stop);
}

static void on_ended(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	advance(arg);
}

static void on_begin(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct table_reader *reader = arg;

	if (reader->state == READER_IDLE && !TAILQ_EMPTY(&reader->requests))
		begin_read(reader);
}

static void answer_all_now(struct table_reader *reader)
{
	on_begin(-1, 0, reader);
	while (reader->state != READER_IDLE)
		advance(reader);
}

void table_reader_ask(struct table_reader *reader, struct table_request *request, table_fn *done,
		      void *arg)
{
	table_request_cancel(request);
	*request = (struct table_request){
		.reader = reader, .after = reader->reads, .done = done, .arg = arg
	};
	TAILQ_INSERT_TAIL(&reader->requests, request, entry);
	if (!reader->halted)
		wake_up(reader->begin);
	else if (reader->state == READER_IDLE)
		answer_all_now(reader);
}

void table_request_cancel(struct table_request *request)
{
	if (request->reader)
		TAILQ_REMOVE(&request->reader->requests, request, entry);
	request->reader = NULL;
}

void table_reader_note_view(struct table_reader *reader, const char *path,
			    const struct mount_view *view)
{
	if (reader->state == READER_READING && reader->table)
		mount_table_amend(reader->table, path, view);
}

void table_reader_observe(struct table_reader *reader,
			  void (*seen)(void *arg, const struct mount_table *table), void *arg)
{
	reader->seen = seen;
	reader->seen_arg = arg;
}

uint64_t table_reader_count(const struct table_reader *reader)
{
	return reader->reads;
}

int64_t table_reader_cost_us(const struct table_reader *reader)
{
	return reader->cost_us;
}

static int start(struct table_reader *reader, struct event_base *base, const struct mntns *ns,
		 struct err *e)
{
	reader->mountinfo_fd = mntns_open_mountinfo(ns, e);
	if (reader->mountinfo_fd < 0)
		return -1;
	reader->ended_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (reader->ended_fd < 0)
		return err_sys(e, "cannot create an eventfd");
	reader->begin = evtimer_new(base, on_begin, reader);
	reader->ended = event_new(base, reader->ended_fd, EV_READ | EV_PERSIST, on_ended, reader);
	if (!reader->begin || !reader->ended || event_add(reader->ended, NULL) < 0)
		return err_nomem(e);
	return 0;
}

struct table_reader *table_reader_new(struct event_base *base, const struct mntns *ns,
				      struct stop *stop, struct err *e)
{
	struct table_reader *reader = err_calloc(sizeof *reader, e);

	if (!reader)
		return NULL;
	*reader = (struct table_reader){ .stop = stop, .mountinfo_fd = -1, .ended_fd = -1 };
	TAILQ_INIT(&reader->requests);
	if (start(reader, base, ns, e) == 0)
		return reader;
	table_reader_free(reader);
	return NULL;
}

void table_reader_halt(struct table_reader *reader)
{
	if (!reader)
		return;
	reader->halted = true;
	answer_all_now(reader);
}

void table_reader_free(struct table_reader *reader)
{
	if (!reader)
		return;
	event_release(&reader->begin);
	event_release(&reader->ended);
	fd_close(&reader->mountinfo_fd);
	fd_close(&reader->ended_fd);
	free(reader);
}
