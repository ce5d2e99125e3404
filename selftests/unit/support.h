/* support.h: cmocka, a scratch directory and a few assertions, for unit tests. */
#pragma once

#include <fcntl.h>
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/fd.h"

#include <cmocka.h>

#define assert_contains(text, part)                                                                \
	do {                                                                                       \
		if (!strstr(text, part))                                                           \
			fail_msg("\"%s\" lacks \"%s\"", text, part);                               \
	} while (0)

/* For a call that fills `e`. */
#define assert_ok(call)                                                                            \
	do {                                                                                       \
		if ((call) < 0)                                                                    \
			fail_msg("%s", e.msg);                                                     \
	} while (0)

/* A test that runs in an empty directory in memory. */
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)

static inline int remove_visited(const char *path, const struct stat *status, int type,
				 struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

static inline int remove_tree(const char *path)
{
	return nftw(path, remove_visited, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static inline int scratch_enter(void **state)
{
	*state = strdup("/dev/shm/nssup-unit-XXXXXX");
	return *state && mkdtemp(*state) ? chdir(*state) : -1;
}

static inline int scratch_leave(void **state)
{
	AUTO_FREE char *path = *state;

	return chdir("/") < 0 ? -1 : remove_tree(path);
}

static inline void put_file(const char *path, const void *data, size_t size)
{
	AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	assert_int_equal(fd_write_all(fd, data, size), 0);
}

static inline char *get_file(const char *path, size_t *size)
{
	struct err e;
	char *data = file_read(AT_FDCWD, path, 1 << 28, size, &e);

	if (!data) {
		print_error("%s\n", e.msg);
		abort();
	}
	return data;
}

static inline void assert_file_holds(const char *path, const void *data, size_t size)
{
	size_t actual_size;
	AUTO_FREE char *actual = get_file(path, &actual_size);

	assert_int_equal(actual_size, size);
	assert_memory_equal(actual, data, size);
}
