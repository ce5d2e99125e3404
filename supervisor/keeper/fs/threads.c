#include "supervisor/keeper/fs/threads.h"

#include <errno.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "nsutil/clock.h"

#define INTERRUPT_SIGNAL SIGUSR1

enum {
	STACK_SIZE = 256 << 10,
	/* A signal that comes just before a system call does not end it, so it is repeated. */
	SIGNAL_AGAIN_MS = 50,
	/* After so long without a request, spare threads, buffers and descriptors are given up. */
	IDLE_MS = 1000
};

struct fs_thread {
	LIST_ENTRY(fs_thread) entry;
	pthread_t id;
	bool busy, signalled;
	int64_t interrupted_ms;

	uid_t uid;
	gid_t gid;
	void *buffer;
};

struct stale_pages {
	SLIST_ENTRY(stale_pages) entry;
	struct kept_inode *inode;
};

static LIST_HEAD(, fs_thread) threads;
static unsigned thread_count, idle_count;
static int64_t last_request_ms; /* 0 once all has been given up */
static SLIST_HEAD(, stale_pages) stale;
static bool dropping_pages;
static int wakeup_fd = -1;
static __thread struct fs_thread self;

void threads_wake_main(void)
{
	eventfd_write(wakeup_fd, 1);
}

static int thread_spawn(void *(*work)(void *), void *arg)
{
	pthread_attr_t attributes;
	pthread_t id;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);

	int error = pthread_create(&id, &attributes, work, arg);
	pthread_attr_destroy(&attributes);
	return error;
}

/* Unlike the other ids, these two are each thread's own. Neither call reports a failure. */
int thread_act_as(uid_t uid, gid_t gid)
{
	if (uid == self.uid && gid == self.gid && uid != (uid_t)-1)
		return 0;
	setfsuid(uid);
	setfsgid(gid);
	self.uid = setfsuid(-1);
	self.gid = setfsgid(-1);
	return uid == self.uid && gid == self.gid ? 0 : EPERM;
}

void *thread_buffer(void)
{
	return self.buffer ?: (self.buffer = valloc(TRANSFER_MAX));
}

static void send_signal(struct fs_thread *thread)
{
	thread->signalled = true;
	pthread_kill(thread->id, INTERRUPT_SIGNAL);
}

/* Any system call takes a signal that is still on its way, which must not hit the next request. */
static void take_signal(void)
{
	if (self.signalled)
		sched_yield();
	self.signalled = false;
}

static void on_interrupt(fuse_req_t req, void *arg)
{
	(void)req;
	struct fs_thread *thread = arg;

	fs_lock();
	thread->interrupted_ms = thread->interrupted_ms ?: clock_now_ms();
	send_signal(thread);
	fs_wake();
	fs_unlock();
	threads_wake_main();
}

void thread_allow_interrupt(fuse_req_t req)
{
	fuse_req_interrupt_func(req, on_interrupt, &self);
}

void thread_forbid_interrupt(fuse_req_t req)
{
	fuse_req_interrupt_func(req, NULL, NULL);
	fs_lock();
	self.interrupted_ms = 0;
	take_signal();
	fs_unlock();
}

int64_t thread_interrupted_ms(void)
{
	return self.interrupted_ms;
}

static void *serve(void *unused);

static int add_thread(void)
{
	int error = thread_count < THREADS_MAX ? thread_spawn(serve, NULL) : EAGAIN;

	thread_count += !error;
	idle_count += !error;
	return error;
}

static void process(const struct fuse_buf *request)
{
	fs_lock();
	self.busy = true;
	take_signal();
	if (--idle_count == 0)
		add_thread();
	if (!last_request_ms)
		threads_wake_main();
	last_request_ms = clock_now_ms();
	fs_unlock();

	fuse_session_process_buf(fs.session, request);

	fs_lock();
	self.busy = false;
	idle_count++;
	fs_unlock();
}

static bool leave_if_spare(void)
{
	fs_lock();

	bool spare = idle_count > 1;
	if (spare) {
		LIST_REMOVE(&self, entry);
		idle_count--;
		thread_count--;
	}
	fs_unlock();
	return spare;
}

static void *serve(void *unused)
{
	(void)unused;
	struct fuse_buf request = { .mem = NULL };

	self = (struct fs_thread){ .id = pthread_self(), .uid = -1, .gid = -1 };
	/* For a umask of its own. */
	if (unshare(CLONE_FS) < 0)
		_exit(1);
	fs_lock();
	LIST_INSERT_HEAD(&threads, &self, entry);
	fs_unlock();
	for (;;) {
		int size = fuse_session_receive_buf(fs.session, &request);

		if (size > 0) {
			process(&request);
			continue;
		}
		if (size == 0 || (size != -EINTR && size != -ENOMEM))
			_exit(size < 0);
		free(request.mem);
		free(self.buffer);
		request.mem = self.buffer = NULL;
		if (leave_if_spare())
			return NULL;
	}
}

static void ignore_signal(int number)
{
	(void)number;
}

int threads_start(void)
{
	/* Else each thread gets a heap of its own, and a freed buffer stays in it. */
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_THRESHOLD, 128 << 10);
	wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (wakeup_fd < 0 ||
	    sigaction(INTERRUPT_SIGNAL, &(struct sigaction){ .sa_handler = ignore_signal }, NULL) <
		    0)
		return errno;
	fs_lock();

	int error = add_thread();
	fs_unlock();
	return error;
}

int threads_wakeup_fd(void)
{
	return wakeup_fd;
}

/* In a thread of its own, since the kernel first waits for the requests on those pages. */
static void *drop_stale_pages(void *unused)
{
	(void)unused;
	fs_lock();
	for (struct stale_pages *pages; (pages = SLIST_FIRST(&stale)); free(pages)) {
		SLIST_REMOVE_HEAD(&stale, entry);
		fs_unlock();
		fuse_lowlevel_notify_inval_inode(fs.session, inode_id(pages->inode), 0, 0);
		fs_lock();
		inode_unhold(pages->inode);
	}
	dropping_pages = false;
	fs_unlock();
	return NULL;
}

void threads_drop_pages(struct kept_inode *inode)
{
	struct stale_pages *pages = malloc(sizeof *pages);

	/* A read still fails once the attributes have expired. */
	if (!pages)
		return;
	pages->inode = inode;
	inode->holds++;
	SLIST_INSERT_HEAD(&stale, pages, entry);
	threads_wake_main();
}

int threads_tend(void)
{
	struct fs_thread *thread;
	eventfd_t wakeups;

	eventfd_read(wakeup_fd, &wakeups);
	fs_lock();

	bool idle = last_request_ms && clock_now_ms() - last_request_ms >= IDLE_MS;
	bool soon = false;
	LIST_FOREACH(thread, &threads, entry) {
		if (thread->interrupted_ms || (idle && !thread->busy))
			send_signal(thread);
		soon = soon || thread->interrupted_ms;
	}
	if (!SLIST_EMPTY(&stale) && !dropping_pages) {
		dropping_pages = thread_spawn(drop_stale_pages, NULL) == 0;
		soon = true;
	}
	if (idle) {
		inodes_trim();
		last_request_ms = 0;
	}

	int wait_ms = soon ? SIGNAL_AGAIN_MS : last_request_ms ? IDLE_MS : -1;
	fs_unlock();
	if (idle)
		malloc_trim(0);
	return wait_ms;
}
