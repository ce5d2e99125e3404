#include "supervisor/api/registrar.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "nsutil/text.h"
#include "proto/grpc/events.h"
#include "proto/grpc/server.h"
#include "proto/grpc/socket.h"
#include "supervisor/api/socket_watch.h"

#define GET_INFO "/pluginregistration.Registration/GetInfo"
#define NOTIFY_STATUS "/pluginregistration.Registration/NotifyRegistrationStatus"

/* Field numbers of the messages PluginInfo and RegistrationStatus. */
enum {
	INFO_TYPE = 1,
	INFO_NAME = 2,
	INFO_ENDPOINT = 3,
	INFO_SUPPORTED_VERSIONS = 4,
	STATUS_REGISTERED = 1,
	STATUS_ERROR = 2
};

enum {
	MESSAGE_LIMIT = 64 << 10,
	FIRST_RETRY_MS = 1000,
	FIRST_WARNING_MS = 5000,
	LONGEST_RETRY_MS = 60000,
	LONGEST_WARNING_MS = 300000
};

struct registrar {
	struct plugin_link *link;
	struct link_listener listener;
	const char *dir;
	char endpoint[PATH_MAX];
	char name[sizeof((struct plugin_facts *)0)->name];

	struct grpc_server *server; /* NULL while there is no socket of ours */
	char socket[PATH_MAX];
	struct stat socket_identity;

	struct socket_watch *watch;
	struct event *retry, *warning;
	unsigned retries, warnings;
	bool registered;
	struct err obstacle;
};

static void back_off(struct event *timer, int64_t first_ms, int64_t longest_ms, unsigned *attempts)
{
	if (!evtimer_pending(timer, NULL))
		timer_start(timer, backoff_ms(first_ms, longest_ms, (*attempts)++));
}

static void on_warning(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct registrar *registrar = arg;

	log_warn("not registered: %s", registrar->obstacle.msg);
	back_off(registrar->warning, FIRST_WARNING_MS, LONGEST_WARNING_MS, &registrar->warnings);
}

/* Logs the obstacle, and starts over after a while. */
static void fail(struct registrar *registrar)
{
	log_error("not registered: %s", registrar->obstacle.msg);
	registrar->registered = false;
	event_del(registrar->warning);
	back_off(registrar->retry, FIRST_RETRY_MS, LONGEST_RETRY_MS, &registrar->retries);
}

static void put_text(struct wire_buffer *out, uint32_t number, const char *text)
{
	wire_put_bytes(out, number, text, strlen(text));
}

static void on_get_info(struct grpc_call *call, struct wire_span request, void *arg)
{
	(void)request;
	struct registrar *registrar = arg;
	AUTO_WIRE struct wire_buffer info = { 0 };

	put_text(&info, INFO_TYPE, "CSIPlugin");
	put_text(&info, INFO_NAME, registrar->name);
	put_text(&info, INFO_ENDPOINT, registrar->endpoint);
	put_text(&info, INFO_SUPPORTED_VERSIONS, "1.0.0");
	if (info.failed)
		grpc_call_fail(call, GRPC_UNAVAILABLE, "out of memory");
	else
		grpc_call_respond(call, wire_buffer_span(&info));
	/* After a refusal, its reason is the better one to show. */
	if (registrar->obstacle.kind == ERR_PENDING)
		err_fill(&registrar->obstacle, ERR_PENDING, 0,
			 "kubelet has found the socket in '%s' but has not confirmed; probably it "
			 "cannot reach '%s', which must be --listen as the host sees it "
			 "(--registration-path)",
			 registrar->dir, registrar->endpoint);
}

static void confirmed(struct registrar *registrar)
{
	log_info("kubelet has registered the driver '%s'", registrar->name);
	registrar->registered = true;
	registrar->retries = 0;
	registrar->warnings = 0;
	event_del(registrar->retry);
	event_del(registrar->warning);
}

static void refused(struct registrar *registrar, struct wire_span reason)
{
	char text[512];

	text_escape(text, sizeof text, reason.size ? (const char *)reason.data : "", reason.size);
	err_fill(&registrar->obstacle, ERR_STATE, 0,
		 "kubelet has refused the driver '%s' in '%s': %s", registrar->name, registrar->dir,
		 *text ? text : "it gave no reason");
	if (strstr(text, "dial") || strstr(text, "deadline exceeded"))
		err_append(&registrar->obstacle,
			   "probably '%s' is not --listen as the host sees it; set "
			   "--registration-path",
			   registrar->endpoint);
	else
		err_append(&registrar->obstacle,
			   "probably the driver's name or its answer to NodeGetInfo does not suit "
			   "this node; see kubelet's log");
	fail(registrar);
}

static void on_status(struct grpc_call *call, struct wire_span request, void *arg)
{
	struct wire_span rest = request;
	struct wire_field field;
	bool registered = false;
	int more;

	while ((more = wire_next(&rest, &field)) > 0)
		if (field.number == STATUS_REGISTERED && field.type == WIRE_VARINT)
			registered = field.varint != 0;
	if (more < 0) {
		grpc_call_fail(call, GRPC_INVALID_ARGUMENT, "the request is malformed");
		return;
	}
	if (registered)
		confirmed(arg);
	else
		refused(arg, wire_find(request, STATUS_ERROR));
	grpc_call_respond(call, WIRE_SPAN("", 0));
}

static void on_call(struct grpc_call *call, void *arg)
{
	const char *method = grpc_call_method(call);

	if (strcmp(method, GET_INFO) == 0)
		grpc_call_read(call, on_get_info, arg);
	else if (strcmp(method, NOTIFY_STATUS) == 0)
		grpc_call_read(call, on_status, arg);
	else
		grpc_call_fail(call, GRPC_UNIMPLEMENTED, "this is the registration socket");
}

static bool socket_is_ours(const struct registrar *registrar)
{
	return registrar->server &&
	       grpc_socket_is_at(registrar->socket, &registrar->socket_identity);
}

static void withdraw(struct registrar *registrar)
{
	if (socket_is_ours(registrar))
		unlink(registrar->socket);
	grpc_server_free(registrar->server);
	registrar->server = NULL;
	registrar->registered = false;
}

static int open_socket(struct registrar *registrar, struct err *e)
{
	if (!*registrar->name || strchr(registrar->name, '/'))
		return err_set(e, ERR_INVALID, 0,
			       "the plugin's answer to GetPluginInfo, '%s', is no driver's name",
			       registrar->name);
	if (snprintf(registrar->socket, PATH_MAX, "%s/%s-reg.sock", registrar->dir,
		     registrar->name) >= PATH_MAX)
		return err_set(e, ERR_INVALID, 0, "--registration-dir is too long");

	int fd = grpc_socket_listen(registrar->socket, 0600, e);
	if (fd < 0 && e->kind == ERR_CONFLICT)
		return err_hint(e, "a node-driver-registrar must not run beside nssup");
	if (fd < 0)
		return -1;
	if (lstat(registrar->socket, &registrar->socket_identity) < 0)
		registrar->socket_identity = (struct stat){ 0 };
	registrar->server =
		grpc_server_new(event_get_base(registrar->retry), fd, on_call, registrar);
	if (!registrar->server)
		return err_nomem(e);
	grpc_server_set_message_limit(registrar->server, MESSAGE_LIMIT);
	return 0;
}

static void announce(struct registrar *registrar)
{
	withdraw(registrar);
	event_del(registrar->retry);
	if (open_socket(registrar, &registrar->obstacle) < 0) {
		fail(registrar);
		return;
	}
	log_info("waiting for kubelet at '%s'", registrar->socket);
	err_fill(&registrar->obstacle, ERR_PENDING, 0,
		 "kubelet has not called the socket in '%s'; probably that is not the directory "
		 "plugins_registry in its --root-dir (under k0s /var/lib/k0s/kubelet, under "
		 "microk8s /var/snap/microk8s/common/var/lib/kubelet), or kubelet is not running",
		 registrar->dir);
	back_off(registrar->warning, FIRST_WARNING_MS, LONGEST_WARNING_MS, &registrar->warnings);
}

static void on_retry(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	announce(arg);
}

/* The pause lets a registrar that has removed the socket put its own there, and be reported. */
static void on_dir_changed(void *arg)
{
	struct registrar *registrar = arg;

	if (!registrar->server || socket_is_ours(registrar))
		return;
	withdraw(registrar);
	err_fill(&registrar->obstacle, ERR_STATE, 0, "the socket '%s' has been removed",
		 registrar->socket);
	fail(registrar);
}

static void on_link_event(void *arg, enum link_event event)
{
	struct registrar *registrar = arg;
	const struct plugin_facts *facts = link_facts(registrar->link);

	if (event == LINK_DOWN || !facts->known[ASK_NAME] ||
	    (registrar->server && strcmp(facts->name, registrar->name) == 0))
		return;
	memcpy(registrar->name, facts->name, sizeof registrar->name);
	announce(registrar);
}

static int find_places(struct registrar *registrar, const struct settings *settings, struct err *e)
{
	const char *path = settings->registration_path ?: settings->listen;
	struct stat status;

	registrar->dir = settings->registration_dir;
	if (stat(registrar->dir, &status) == 0 && !S_ISDIR(status.st_mode))
		errno = ENOTDIR;
	else if (access(registrar->dir, W_OK) == 0)
		errno = 0;
	if (errno) {
		err_fill(e, ERR_INVALID, errno, "--registration-dir: cannot use '%s'",
			 registrar->dir);
		return err_hint(e, "mount kubelet's directory plugins_registry there");
	}
	if (path_clean(registrar->endpoint, path, strlen(path), e) < 0)
		return err_wrap(e, "--registration-path: kubelet cannot be sent to '%s'", path);
	return 0;
}

/* Registration works without the watch. */
static void watch_dir(struct registrar *registrar, struct event_base *base)
{
	struct err e;

	registrar->watch = socket_watch_new(base, registrar->dir, on_dir_changed, registrar, &e);
	if (!registrar->watch)
		log_warn("a registration socket that is removed will not be made anew: %s", e.msg);
}

struct registrar *registrar_new(struct event_base *base, struct plugin_link *link,
				const struct settings *settings, struct err *e)
{
	struct registrar *registrar = err_calloc(sizeof *registrar, e);

	if (!registrar)
		return NULL;
	registrar->link = link;
	registrar->retry = evtimer_new(base, on_retry, registrar);
	registrar->warning = evtimer_new(base, on_warning, registrar);
	if ((registrar->retry && registrar->warning ? find_places(registrar, settings, e)
						    : err_nomem(e)) < 0) {
		registrar_free(registrar);
		return NULL;
	}
	err_fill(&registrar->obstacle, ERR_PENDING, 0, "the plugin has not told its name yet");
	watch_dir(registrar, base);
	link_listen(link, &registrar->listener, on_link_event, registrar);
	return registrar;
}

void registrar_free(struct registrar *registrar)
{
	if (!registrar)
		return;
	withdraw(registrar);
	link_unlisten(registrar->link, &registrar->listener);
	socket_watch_free(registrar->watch);
	event_release(&registrar->retry);
	event_release(&registrar->warning);
	free(registrar);
}

const char *registrar_obstacle(const struct registrar *registrar)
{
	return registrar->registered ? NULL : registrar->obstacle.msg;
}
