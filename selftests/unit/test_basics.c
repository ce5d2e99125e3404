/* nsutil's errors, text, log and descriptors. */
#include <jansson.h>
#include <sys/wait.h>
#include <time.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"
#include "nsutil/text.h"
#include "selftests/unit/support.h"

static struct err e;
static time_t fake_seconds = 1000;

int clock_gettime(clockid_t clock, struct timespec *now)
{
	(void)clock;
	*now = (struct timespec){ .tv_sec = fake_seconds };
	return 0;
}

static void test_error_tells_a_story(void **state)
{
	(void)state;
	assert_int_equal(err_set(&e, ERR_INVALID, ENOENT, "cannot open '%s'", "%s"), -1);
	assert_int_equal(err_wrap(&e, "volume %d", 7), -1);
	assert_int_equal(err_hint(&e, "make it"), -1);
	assert_string_equal(e.msg,
			    "volume 7: cannot open '%s': No such file or directory; make it");
	assert_true(e.sys == ENOENT && err_exit_status(&e) == 2);
	assert_int_equal(err_nomem(&e), -1);
	assert_true(e.sys == 0 && err_exit_status(&e) == 1);
}

static void test_long_error_keeps_its_cause_and_remedy(void **state)
{
	(void)state;
	err_fill(&e, ERR_STATE, EIO, "path %5000d", 1);
	assert_contains(e.msg, ": Input/output error");
	err_prepend(&e, "volume %5000d", 1);
	assert_contains(e.msg, "volume ");
	assert_contains(e.msg, "Input/output error");
	err_append(&e, "try this");
	assert_contains(e.msg, "; try this");
	assert_contains(e.msg, "Input/output error");
}

static void test_advice_yields_to_a_remedy(void **state)
{
	(void)state;
	err_fill(&e, ERR_STATE, EBUSY, "cannot unmount");
	err_add_advice(&e);
	err_add_advice(&e);
	assert_string_equal(e.msg, "cannot unmount: Device or resource busy; end what uses it");
	err_fill(&e, ERR_STATE, EBUSY, "cannot unmount");
	err_append(&e, "wait");
	err_add_advice(&e);
	assert_string_equal(e.msg, "cannot unmount: Device or resource busy; wait");
}

static void test_escape(void **state)
{
	static const char *const cases[][2] = {
		{ "é€😀 \"", "é€😀 \"" },
		{ "\n\t\r\x1b\x7f", "\\n\\t\\r\\x1b\\x7f" },
		{ "\xc2\x9b", "\\xc2\\x9b" },                   /* a terminal's CSI */
		{ "\xc0\xaf", "\\xc0\\xaf" },                   /* overlong */
		{ "\xed\xa0\x80", "\\xed\\xa0\\x80" },          /* surrogate */
		{ "\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80" }, /* past U+10FFFF */
		{ "\xe2\x82", "\\xe2\\x82" },
	};
	char out[32];

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(text_escape(out, sizeof out, cases[i][0], strlen(cases[i][0])),
				    cases[i][1]);
	assert_string_equal(text_escape(out, TEXT_ESCAPED_SIZE(2), "\0\0", 2), "\\x00\\x00");
	assert_string_equal(text_escape(out, 4, "a€", 4), "a");
}

static int start_capture(enum log_format format)
{
	int saved = dup(STDERR_FILENO);
	AUTO_FD int fd = open("log", O_WRONLY | O_CREAT, 0600);

	log_configure(LOG_LEVEL_INFO, format);
	dup2(fd, STDERR_FILENO);
	return saved;
}

static char *end_capture(int saved)
{
	dup2(saved, STDERR_FILENO);
	close(saved);
	return get_file("log", NULL);
}

static void test_log_limits_repeats(void **state)
{
	int saved = start_capture(LOG_FORMAT_TEXT);

	(void)state;
	log_debug("hidden");
	for (int i = 0; i < LOG_BURST + 3; i++)
		log_warn("a");
	errno = EXDEV;
	log_error("b\nc");
	int kept = errno;
	fake_seconds += LOG_WINDOW_MS / 1000;
	log_warn("a");

	AUTO_FREE char *log = end_capture(saved);
	assert_int_equal(kept, EXDEV);
	assert_string_equal(log, "nssup: warn: a\nnssup: warn: a\nnssup: warn: a\nnssup: warn: a\n"
				 "nssup: warn: a\nnssup: error: b\\nc\n"
				 "nssup: warn: a (3 repeats suppressed)\n");
}

static void test_json_log_is_json_whatever_it_holds(void **state)
{
	char text[5000] = "\xff\n\\";
	int saved = start_capture(LOG_FORMAT_JSON);

	(void)state;
	memset(text + 3, '"', sizeof text - 4);
	log_info("%s", text);

	AUTO_FREE char *log = end_capture(saved);
	json_t *line = json_loads(log, 0, NULL);
	assert_non_null(line);
	assert_in_range(strlen(log), 1, 4096);
	assert_string_equal(json_string_value(json_object_get(line, "level")), "info");
	assert_contains(json_string_value(json_object_get(line, "msg")), "\\xff\\n\\\"\"");
	json_decref(line);
}

static void test_read_up_to_a_limit(void **state)
{
	static const char data[8192] = "a\0b";

	(void)state;
	for (size_t size = 4094; size <= 4097; size++) {
		size_t got;

		put_file("f", data, size);
		AUTO_FREE char *text = file_read(AT_FDCWD, "f", size, &got, &e);
		assert_true(text && got == size && memcmp(text, data, size + 1) == 0);
		assert_null(file_read(AT_FDCWD, "f", size - 1, NULL, &e));
		assert_int_equal(e.kind, ERR_INVALID);
	}
	assert_null(file_read(AT_FDCWD, "/dev/zero", 100000, NULL, &e));
	assert_null(file_read(AT_FDCWD, ".", 10, NULL, &e));
	assert_string_equal(e.msg, "cannot read '.': read failed: Is a directory");
}

static void test_closing(void **state)
{
	int fd = open("/dev/null", O_RDONLY), status = -1;

	(void)state;
	if (fork() == 0) {
		for (int copy = 20; copy < 25; copy++)
			dup2(fd, copy);
		fd_close_others((int[]){ 23, -1, 21, 23 }, 4);
		for (int other = 2; other < 30; other++)
			if ((fcntl(other, F_GETFD) >= 0) !=
			    (other == 2 || other == 21 || other == 23))
				_exit(1);
		_exit(0);
	}
	wait(&status);
	assert_int_equal(status, 0);

	int number = fd;
	errno = EXDEV;
	fd_close(&fd);
	assert_true(errno == EXDEV && fd == -1 && fcntl(number, F_GETFD) < 0);
}

static void test_backoff_doubles_up_to_its_limit(void **state)
{
	(void)state;
	assert_int_equal(backoff_ms(100, 1000, 0), 100);
	assert_int_equal(backoff_ms(100, 1000, 3), 800);
	assert_int_equal(backoff_ms(100, 1000, 4), 1000);
	assert_int_equal(backoff_ms(100, 1000, 62), 1000);
	assert_int_equal(backoff_ms(100, 1000, 64), 1000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_error_tells_a_story),
		cmocka_unit_test(test_long_error_keeps_its_cause_and_remedy),
		cmocka_unit_test(test_advice_yields_to_a_remedy),
		cmocka_unit_test(test_escape),
		scratch_test(test_log_limits_repeats),
		scratch_test(test_json_log_is_json_whatever_it_holds),
		scratch_test(test_read_up_to_a_limit),
		cmocka_unit_test(test_closing),
		cmocka_unit_test(test_backoff_doubles_up_to_its_limit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
