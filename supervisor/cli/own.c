#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/clock.h"
#include "nsutil/fd.h"
#include "nsutil/own/own.h"
#include "nsutil/text.h"
#include "supervisor/cli/command.h"

struct progress_line {
	sigset_t stop_signals;
	bool on_terminal, shown;
	const char *changed; /* "changed", or what a dry run says instead */
	int64_t start_ms;
};

static double elapsed_seconds(const struct progress_line *line)
{
	return (double)(clock_now_ms() - line->start_ms) / 1000;
}

static void print_counts(FILE *out, const struct progress_line *line,
			 const struct own_counts *counts)
{
	fprintf(out, "%" PRIu64 " seen, %" PRIu64 " %s, %" PRIu64 " failed in %.1f s", counts->seen,
		counts->changed, line->changed, counts->failed, elapsed_seconds(line));
}

static bool show_progress(const struct own_counts *counts, void *context)
{
	struct progress_line *line = context;

	if (line->on_terminal) {
		fputs("\r", stderr);
		print_counts(stderr, line, counts);
		line->shown = true;
	}
	return sigtimedwait(&line->stop_signals, NULL, &(struct timespec){ 0 }) < 0;
}

/* Dying between chown and chmod would cost a file its set-ID bits, so these wait for a tick. */
static void hold_stop_signals(sigset_t *set)
{
	struct sigaction hangup;

	sigemptyset(set);
	sigaddset(set, SIGINT);
	sigaddset(set, SIGTERM);
	if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* nohup */
		sigaddset(set, SIGHUP);
	sigprocmask(SIG_BLOCK, set, NULL);
}

static int print_summary(const struct settings *settings, const struct progress_line *line,
			 const char *directory, const struct own_result *result, struct err *e)
{
	char name[TEXT_ESCAPED_SIZE(PATH_MAX)], why[TEXT_ESCAPED_SIZE(sizeof(result->error.msg))];
	const char *outcome = own_outcome_name(result->outcome);

	text_escape(name, sizeof(name), directory, strlen(directory));
	if (!settings->json) {
		printf("%s: %s: ", name, outcome);
		print_counts(stdout, line, &result->counts);
		putchar('\n');
		return 0;
	}

	text_escape(why, sizeof(why), result->error.msg, strlen(result->error.msg));
	json_auto_t *summary = json_pack(
		"{ss ss ss? sb sI sI sI sf}", "directory", name, "outcome", outcome, "reason",
		result->outcome == OWN_DONE ? NULL : why, "dry_run", settings->dry_run, "seen",
		(json_int_t)result->counts.seen, "changed", (json_int_t)result->counts.changed,
		"failed", (json_int_t)result->counts.failed, "seconds", elapsed_seconds(line));
	if (!summary)
		return err_nomem(e);
	json_dumpf(summary, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
	putchar('\n');
	return 0;
}

static int exit_status(const struct settings *settings, const char *directory,
		       const struct own_result *result, struct err *e)
{
	if (result->outcome == OWN_DONE || result->outcome == OWN_ROOT_MATCHES)
		return 0;
	if (result->outcome == OWN_CANCELLED)
		return err_set(e, ERR_STATE, 0, "'%s': stopped by a signal; run it again to finish",
			       directory);
	if (own_outcome_is_error(result->outcome) &&
	    settings->ownership_errors == OWNERSHIP_ERRORS_FAIL)
		return err_set(e, ERR_STATE, 0, "'%s': %s", directory, result->error.msg);
	log_warn("'%s': %s", directory, result->error.msg);
	return 0;
}

int command_own(const struct settings *settings, const struct arguments *arguments, struct err *e)
{
	const char *directory = arguments->operands[0];
	struct own_result result;

	if (ownership_spec_is_empty(&settings->ownership))
		return err_set(e, ERR_INVALID, 0,
			       "nothing to do; give --owner, --fs-group or --mode");

	AUTO_FD int root = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (root < 0)
		return err_set(e, errno == ENOENT || errno == ENOTDIR ? ERR_INVALID : ERR_STATE,
			       errno, "cannot open the directory '%s'", directory);

	AUTO_FD int proc = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct progress_line line = { .on_terminal = isatty(STDERR_FILENO),
				      .changed = settings->dry_run ? "would change" : "changed",
				      .start_ms = clock_now_ms() };
	struct own_options options = { .proc_fd = proc,
				       .dry_run = settings->dry_run,
				       .progress = show_progress,
				       .context = &line };

	hold_stop_signals(&line.stop_signals);
	int status = own_apply(root, &settings->ownership, &options, &result, e);
	if (line.shown)
		fputs("\r\033[K", stderr);
	if (status < 0)
		return err_wrap(e, "'%s'", directory);
	if (print_summary(settings, &line, directory, &result, e) < 0)
		return -1;
	return exit_status(settings, directory, &result, e);
}
