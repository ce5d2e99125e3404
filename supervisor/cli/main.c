#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/secret.h"
#include "supervisor/cli/command.h"
#include "supervisor/cli/help.h"
#include "supervisor/config/inherit.h"
#include "supervisor/config/spelling.h"
#include "supervisor/keeper/keeper.h"
#include "supervisor/worker/bundle.h"
#include "supervisor/worker/job.h"

/* Otherwise the checkpoint could become descriptor 2, and have log lines written into it. */
static int fill_standard_descriptors(struct err *e)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
			return err_sys(e, "cannot open /dev/null");
	return 0;
}

static bool has_option(char **words, const char *option)
{
	for (; *words && strcmp(*words, "--") != 0; words++)
		if (strcmp(*words, option) == 0)
			return true;
	return false;
}

static const struct command *find_command(const char *name, struct err *e)
{
	struct near_miss miss = { .typed = name, .length = strlen(name) };

	for (const struct command *command = commands; command->name; command++) {
		if (strcmp(command->name, name) == 0)
			return command;
		near_miss_consider(&miss, command->name);
	}
	if (*name == '-')
		err_fill(e, ERR_INVALID, 0, "expected a command before '%.*s'",
			 (int)strcspn(name, "="), name);
	else
		err_fill(e, ERR_INVALID, 0, "unknown command '%.100s'", name);
	if (miss.best)
		err_append(e, "did you mean '%s'?", miss.best);
	else
		err_append(e, "'nssup --help' lists the commands");
	return NULL;
}

static int run_command(const struct command *command, char **words, struct err *e)
{
	AUTO_SETTINGS struct settings settings = { 0 };
	struct arguments arguments = { 0 };
	int status = settings_init(&settings, command->scope, e);

	if (status == 0)
		status = arguments_parse(command, words, &settings, &arguments, e);
	if (status == 0)
		status = settings_inherit(&settings, e);
	log_configure(settings.log_level, settings.log_format);
	if (status == 0) {
		settings_warn_of_variables(&settings);
		status = command->run(&settings, &arguments, e);
	}
	if (status < 0 && command->failed)
		command->failed(e);
	free(arguments.operands);
	return status;
}

static int dispatch(char **words, struct err *e)
{
	if (!*words) {
		help_overview(stderr);
		return 2;
	}
	if (has_option(words, "--version") || strcmp(*words, "version") == 0) {
		puts("nssup " NSSUP_VERSION);
		return 0;
	}

	bool help = has_option(words, "--help") || has_option(words, "-h");
	if (strcmp(*words, "help") == 0) {
		help = true;
		words++;
	}
	if (help && (!*words || **words == '-')) {
		help_overview(stdout);
		return 0;
	}

	const struct command *command = find_command(*words, e);
	if (!command)
		return -1;
	if (!help)
		return run_command(command, words + 1, e);
	help_command(stdout, command);
	return 0;
}

int main(int argc, char **argv)
{
	bundle_init();
	if (argc > 1 && strcmp(argv[1], WORKER_ARGUMENT) == 0)
		return worker_main(argv[2]);
	if (argc > 1 && strcmp(argv[1], KEEPER_ARGUMENT) == 0)
		return keeper_main(KEEPER_SOCKET_FD);
	/* Requests to the supervisor may hold secrets. */
	json_set_alloc_funcs(malloc, secret_free);

	struct err e;
	int status = fill_standard_descriptors(&e);

	if (status == 0)
		status = dispatch(argc > 0 ? argv + 1 : argv, &e);
	if ((fflush(stdout) != 0 || ferror(stdout)) && status == 0)
		status = err_sys(&e, "cannot write to standard output");
	if (status >= 0)
		return status;
	err_add_advice(&e);
	log_error("%s", e.msg);
	return err_exit_status(&e);
}
