/* One JSON document, as a container's state with its annotations, and as its bundle's config. */
#include <fcntl.h>

#include "nsutil/path.h"
#include "selftests/fuzz/harness.h"
#include "supervisor/config/options.h"
#include "supervisor/container/hook/annotations.h"
#include "supervisor/container/hook/hook.h"
#include "supervisor/container/hook/oci.h"
#include "supervisor/container/share.h"

#define ALLOWED "/srv"
#define STATE_DIR "/srv/state"

static int root = -1;

/* The scratch directory stands for the host. */
FAKE(realpath);
char *fake_realpath(const char *path, char *out)
{
	if (root < 0)
		return real_realpath(path, out);

	AUTO_FD int fd = path_open_in_root(root, path, O_PATH);
	return fd < 0 ? NULL : scratch_name(fd, out);
}

void fuzz_start(void)
{
	put_tree((const char *[]){ "etc/", "srv/", "srv/state/", "srv/a/", "srv/file",
				   "srv/out -> /etc", "srv/up -> ..", "srv/in -> state",
				   "srv/loop -> loop", "srv/state/out -> ../a", "link -> srv",
				   NULL });
	root = open(".", O_PATH | O_CLOEXEC);
}

static void require_beneath(const char *dir, const char *path)
{
	char resolved[PATH_MAX];
	struct err e;

	require_ok(path_resolve(resolved, path, &e) == 0);
	require(path_below(dir, resolved));
}

static void check_path(const struct settings *settings, const char *name, const char *path,
		       const char *dir)
{
	if (settings_source(settings, name) == SOURCE_ANNOTATION)
		require_beneath(dir, path);
}

/* What docs/reference/hooks.md promises, whatever the annotations say. */
static void check_settings(const struct settings *settings)
{
	static const char *const barred[] = { "profile",  "config",        "pid",
					      "log-file", "http-endpoint", "allow-host-dir" };
	char host_dir[PATH_MAX], dir[PATH_MAX];
	struct err e;

	for (size_t i = 0; i < ARRAY_SIZE(barred); i++)
		require(settings_source(settings, barred[i]) != SOURCE_ANNOTATION);
	check_path(settings, "listen", settings->listen, ALLOWED);
	check_path(settings, "registration-dir", settings->registration_dir, ALLOWED);
	check_path(settings, "registration-path", settings->registration_path, ALLOWED);
	check_path(settings, "state-dir", settings->state_dir, STATE_DIR);
	check_path(settings, "secrets", settings->secrets, STATE_DIR);
	for (size_t i = 0; i < settings->shares.count; i++) {
		require_ok(share_parse(settings->shares.items[i], host_dir, dir, &e) == 0);
		require(path_below(ALLOWED, host_dir) && !path_overlaps(STATE_DIR, host_dir));
	}
	if (hook_check_settings(settings, &e) == 0 && hook_wants_supervisor(settings))
		require(*settings->listen == '/' && *settings->plugin_socket == '/');
}

static void check_annotations(json_t *annotations)
{
	struct settings settings;
	struct err e;

	require_ok(settings_init(&settings, FOR_HOOK | FOR_PREPARE | FOR_RUN, &e) == 0 &&
		   settings_set(&settings, "allow-host-dir", ALLOWED, SOURCE_OPTION, &e) == 0 &&
		   settings_set(&settings, "state-dir", STATE_DIR, SOURCE_VARIABLE, &e) == 0);
	if (annotations_apply(&settings, annotations, &e) == 0)
		check_settings(&settings);
	else
		require(annotations_ask(annotations) &&
			(strstr(e.msg, "annotation") || strstr(e.msg, ANNOTATION_PREFIX)));
	settings_free(&settings);
}

static void check_state(void)
{
	AUTO_FD int fd = open("config.json", O_RDONLY | O_CLOEXEC);
	struct oci_state state;
	struct err e;

	if (oci_state_read(&state, fd, &e) < 0) {
		require_refusal(&e);
	} else {
		require(*state.id && *state.bundle);
		require(state.stopped ? state.pid == 0 : state.pid > 0);
		check_annotations(state.annotations);
	}
	oci_state_clear(&state);
}

/* `nssup package oci` must write back what it has read. */
static void check_rewriting(void)
{
	struct err e;
	json_auto_t *config = oci_config_read(".", false, &e);

	if (!config) {
		require_refusal(&e);
		return;
	}

	json_auto_t *marked = oci_config_read(".", true, &e);
	require_ok(marked);

	AUTO_FREE char *text = oci_config_dump(marked);
	require(text);

	json_auto_t *reread = oci_parse(text, strlen(text), &e);
	require_ok(reread);
	require(json_equal(reread, config));
}

void fuzz_one(struct wire_span input)
{
	put_file("config.json", input);
	check_state();
	check_rewriting();
}
