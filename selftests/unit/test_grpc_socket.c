#include <fcntl.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "nsutil/fd.h"
#include "proto/grpc/socket.h"

static char directory[32];

static int set_up(void **unused)
{
	(void)unused;
	snprintf(directory, sizeof directory, "/tmp/nssup-socket-XXXXXX");
	return mkdtemp(directory) ? 0 : -1;
}

/* Fails if anything was left behind. */
static int tear_down(void **unused)
{
	(void)unused;
	return rmdir(directory);
}

static void schemes_are_optional(void **unused)
{
	struct err e;

	(void)unused;
	assert_string_equal(grpc_socket_path("unix:///a/b"), "/a/b");
	assert_string_equal(grpc_socket_path("UNIX:/a/b"), "/a/b");
	assert_string_equal(grpc_socket_path("unix.sock"), "unix.sock");
	assert_int_equal(grpc_socket_listen("unix://", 0600, &e), -1);
	assert_int_equal(e.kind, ERR_INVALID);
}

static void only_a_stale_socket_is_replaced(const char *path)
{
	struct stat status;
	struct err e;

	assert_int_equal(grpc_socket_connect(path, &e), -1);
	assert_int_equal(e.sys, ENOENT);

	AUTO_FD int first = grpc_socket_listen(path, 0600, &e);
	assert_int_equal(stat(path, &status), 0);
	assert_int_equal(status.st_mode, S_IFSOCK | 0600);
	assert_int_equal(grpc_socket_listen(path, 0600, &e), -1);
	assert_int_equal(e.kind, ERR_CONFLICT);

	fd_close(&first);
	assert_int_equal(grpc_socket_connect(path, &e), -1);
	assert_int_equal(e.sys, ECONNREFUSED);
	AUTO_FD int second = grpc_socket_listen(path, 0600, &e);
	AUTO_FD int client = grpc_socket_connect(path, &e);
	assert_true(second >= 0 && client >= 0);
	assert_int_equal(unlink(path), 0);

	AUTO_FD int file = open(path, O_CREAT | O_WRONLY | O_CLOEXEC, 0600);
	assert_true(file >= 0);
	assert_int_equal(grpc_socket_listen(path, 0600, &e), -1);
	assert_non_null(strstr(e.msg, "not a socket"));
	assert_int_equal(unlink(path), 0);
}

static void paths_of_any_length_work(void **unused)
{
	static const int lengths[] = { 40, 107, 108, 109, 270 };
	char path[PATH_MAX];

	(void)unused;
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		snprintf(path, sizeof path, "%s/%0*d", directory,
			 lengths[i] - (int)strlen(directory) - 1, 0);
		only_a_stale_socket_is_replaced(path);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(schemes_are_optional),
		cmocka_unit_test_setup_teardown(paths_of_any_length_work, set_up, tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
