#include "supervisor/keeper/client.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/mount/fuse.h"
#include "nsutil/mount/overmount.h"
#include "nsutil/mount/unstack.h"
#include "nsutil/path.h"
#include "supervisor/keeper/message.h"
#include "supervisor/keeper/mount.h"

/* Less than a job's time, so that a keeper that hangs holds up no unpublish. */
enum {
	REPLY_WAIT_MS = 3000
};

static struct sockaddr_un address_of(uint64_t id)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof address.sun_path, "keeper-%016" PRIx64 ".sock", id);
	return address;
}

static int new_socket(const struct keeper_client *client)
{
	return fchdir(client->state_dir) < 0
		       ? -1
		       : socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

void keeper_remove_socket(int state_dir, uint64_t id)
{
	unlinkat(state_dir, address_of(id).sun_path, 0);
}

static int open_target(const struct keeper_client *client)
{
	struct err e;
	AUTO_FD int parent = path_open_parent(client->target, &e);

	return openat(parent, path_last_name(client->target), O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

static bool await_readable(int fd)
{
	errno = ETIMEDOUT;
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, REPLY_WAIT_MS) > 0;
}

/* What a reply has beside the report. */
struct keeper_answer {
	dev_t device;
	struct fd_list fds;
};

static void answer_close(struct keeper_answer *answer)
{
	fd_list_close(&answer->fds);
}

#define AUTO_ANSWER __attribute__((cleanup(answer_close)))

static void take_reply(const struct keeper_client *client, const Nssup__Keeper__Reply *reply)
{
	struct keeper_report *report = client->report;
	AUTO_FD int target = open_target(client);

	*report = (struct keeper_report){
		.state = reply->source_device ? KEEPER_SERVING : KEEPER_PAUSED,
		.on_top = mount_device_of(target) == reply->device,
		.crowded = reply->crowded,
		.source_device = reply->source_device,
		.deaths = reply->deaths,
		.failed_count = reply->failed_count,
		.file_count = MIN(reply->n_failed_files, KEEPER_FILES_MAX),
	};
	for (unsigned i = 0; i < report->file_count; i++) {
		ProtobufCBinaryData name =
			reply->failed_files[reply->n_failed_files - report->file_count + i];

		snprintf(report->files[i], KEEPER_FILE_SIZE, "%.*s", (int)name.len,
			 name.len ? (const char *)name.data : "");
	}
}

/* On *client->connection. */
static int exchange(const struct keeper_client *client, const Nssup__Keeper__Request *request,
		    const struct fd_list *fds, struct keeper_answer *answer, struct err *e)
{
	int socket = *client->connection;
	Nssup__Keeper__Reply *reply = NULL;

	if (keeper_send(socket, &request->base, fds) < 0 || !await_readable(socket) ||
	    !(reply = keeper_receive(socket, &nssup__keeper__reply__descriptor, &answer->fds)))
		return err_set(e, ERR_PENDING, errno, "its keeper does not answer");
	answer->device = reply->device;
	take_reply(client, reply);

	int result =
		*reply->error ? err_set(e, ERR_STATE, 0, "its keeper says: %s", reply->error) : 0;
	nssup__keeper__reply__free_unpacked(reply, NULL);
	return result;
}

static int call(const struct keeper_client *client, const Nssup__Keeper__Request *request,
		const struct fd_list *fds, struct keeper_answer *answer, struct err *e)
{
	struct sockaddr_un address = address_of(client->task->id);

	fd_close(client->connection);
	*client->connection = new_socket(client);
	if (*client->connection < 0)
		return err_sys(e, "cannot reach its keeper");
	if (connect(*client->connection, (struct sockaddr *)&address, sizeof address) < 0)
		err_fill(e, ERR_PENDING, errno, "cannot reach its keeper");
	else if (exchange(client, request, fds, answer, e) == 0)
		return 0;
	fd_close(client->connection);
	if (e->sys != ENOENT && e->sys != ECONNREFUSED && e->sys != ECONNRESET && e->sys != EPIPE)
		return -1;
	*client->report = (struct keeper_report){ .state = KEEPER_GONE };
	if (e->sys == ECONNREFUSED)
		keeper_remove_socket(client->state_dir, client->task->id);
	return 0;
}

static int call_plain(const struct keeper_client *client, int command, struct keeper_answer *answer,
		      struct err *e)
{
	Nssup__Keeper__Request request = NSSUP__KEEPER__REQUEST__INIT;

	request.command = command;
	return call(client, &request, &(struct fd_list){ .count = 0 }, answer, e);
}

static Nssup__Keeper__Request request_for(int command, const struct keeper_source *source)
{
	Nssup__Keeper__Request request = NSSUP__KEEPER__REQUEST__INIT;

	request.command = command;
	request.source_device = source->layer.device;
	request.default_permissions = source->default_permissions;
	request.allow_other = source->allow_other;
	return request;
}

static int mount_on_target(const struct keeper_client *client, int tree, struct err *e)
{
	if (tree < 0 || mount_attach(client->target, tree, e) < 0)
		return -1;
	client->report->on_top = true;
	return 0;
}

static int listen_as_keeper(const struct keeper_client *client, struct err *e)
{
	struct sockaddr_un address = address_of(client->task->id);
	AUTO_FD int fd = new_socket(client);

	if (fd < 0 || fchmod(fd, 0600) < 0 ||
	    bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0)
		return err_sys(e, "cannot make a socket in the state directory");
	return fd_take(&fd);
}

/* If this fails halfway the mount goes with its descriptor, and the keeper with its mount. */
static int start(const struct keeper_client *client, struct err *e)
{
	AUTO_FD_LIST struct fd_list fds = { .count = 0 };
	AUTO_ANSWER struct keeper_answer answer = { .device = 0 };
	struct keeper_source source;

	if (keeper_source_open(client->ns, client->target, &source, &fds, e) < 0)
		return -1;
	if ((fds.list[fds.count++] = open("/dev/fuse", O_RDWR | O_CLOEXEC | O_NOCTTY)) < 0)
		return err_sys(e, "cannot open '/dev/fuse'");

	AUTO_FD int tree = keeper_mount_new(&source, fds.list[KEEPER_FD_FUSE], e);
	if (tree < 0 || (fds.list[fds.count++] = listen_as_keeper(client, e)) < 0)
		return -1;

	Nssup__Keeper__Request request = request_for(KEEPER_COMMAND(START), &source);
	request.device = mount_device_of(tree);
	request.timeout_ms = client->task->timeout_ms;
	request.cache_ms = client->task->cache_ms;
	return exchange(client, &request, &fds, &answer, e) < 0 ? -1
								: mount_on_target(client, tree, e);
}

int keeper_start(const struct keeper_client *client, int socket, struct err *e)
{
	*client->connection = fcntl(socket, F_DUPFD_CLOEXEC, 0);
	if (start(client, e) == 0)
		return 0;
	client->report->state = KEEPER_GONE;
	keeper_remove_socket(client->state_dir, client->task->id);
	return -1;
}

int keeper_attach(const struct keeper_client *client, struct err *e)
{
	const struct keeper_report *report = client->report;
	const char *path = client->task->source;
	AUTO_FD_LIST struct fd_list fds = { .count = 0 };
	AUTO_ANSWER struct keeper_answer answer = { .device = 0 };
	struct keeper_source source;

	if (call_plain(client, KEEPER_COMMAND(STATUS), &answer, e) < 0)
		return -1;
	if (report->state == KEEPER_GONE || (report->on_top && (report->state == KEEPER_SERVING ||
								strcmp(path, client->target) == 0)))
		return 0;
	if (keeper_source_open(client->ns, path, &source, &fds, e) < 0)
		return -1;

	Nssup__Keeper__Request request = request_for(KEEPER_COMMAND(ATTACH), &source);
	if (call(client, &request, &fds, &answer, e) < 0)
		return -1;
	CRASH_POINT("keeper.attached");
	if (report->state == KEEPER_GONE || report->on_top)
		return 0;

	AUTO_FD int tree = keeper_mount_new(&source, answer.fds.count ? answer.fds.list[0] : -1, e);
	return mount_on_target(client, tree, e);
}

/* A keeper refuses this attribute by itself, so the answer shows that it serves its mount. */
static bool serves_target(const struct keeper_client *client)
{
	struct err e;
	AUTO_FD int parent = path_open_parent(client->target, &e);

	return fchdir(parent) == 0 &&
	       lgetxattr(path_last_name(client->target), "trusted.nssup", NULL, 0) < 0 &&
	       errno == EOPNOTSUPP;
}

int keeper_probe(const struct keeper_client *client, struct mount_probe *probe, struct err *e)
{
	static const struct mount_probe paused = { PROBE_DAEMON_GONE, ENOTCONN, true };
	struct keeper_report *report = client->report;
	AUTO_ANSWER struct keeper_answer answer = { .device = 0 };

	if (call_plain(client, KEEPER_COMMAND(STATUS), &answer, e) < 0)
		return -1;
	if (report->on_top && serves_target(client)) {
		*probe = answer.fds.count > 0 ? mount_probe_fd(answer.fds.list[0]) : paused;
		return 0;
	}
	*probe = mount_probe(client->target);
	report->replaced =
		report->state == KEEPER_PAUSED && !report->on_top && probe->finding == PROBE_WORKS;
	if (report->replaced)
		*probe = paused;
	return 0;
}

int keeper_release(const struct keeper_client *client, struct err *e)
{
	AUTO_ANSWER struct keeper_answer answer = { .device = 0 };
	struct err ignored;

	call_plain(client, KEEPER_COMMAND(STATUS), &answer, &ignored);
	fd_list_close(&answer.fds);
	if (mount_unstack(client->ns, client->target, REMOVE_ABOVE_KEEP, 1, e) < 0)
		return -1;
	if (client->task->shared)
		return 0;

	struct keeper_report last = *client->report;
	/* The daemon is to see its files closed before the plugin ends it. A keeper that a workload
	 * still has mounted goes on for as long as that daemon does. */
	if (fuse_connection_state(fuse_connections_kept(), answer.device) == FUSE_CONNECTION_OPEN)
		call_plain(client, KEEPER_COMMAND(STOP), &answer, &ignored);
	else if (*client->connection >= 0)
		await_readable(*client->connection);
	*client->report = last;
	keeper_remove_socket(client->state_dir, client->task->id);
	return 0;
}
