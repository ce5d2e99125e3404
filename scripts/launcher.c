/* The static front of a bundle: see supervisor/worker/bundle.h. */
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "supervisor/worker/bundle.h"

static int fail(const char *what, const char *path)
{
	fprintf(stderr, "nssup: error: cannot %s '%s': %s\n", what, path, strerror(errno));
	return 1;
}

static int prepare_environment(const char *self)
{
	for (char **entry = environ; *entry; entry++)
		if (bundle_hides(*entry) && asprintf(entry, BUNDLE_HIDDEN_PREFIX "%s", *entry) < 0)
			return -1;
	return setenv(BUNDLE_VARIABLE, self, 1);
}

int main(int argc, char **argv)
{
	/* Unlike /proc/self/exe, this is there in an empty root. */
	const char *executed = (char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
	char self[PATH_MAX], loader[PATH_MAX + 16], program[PATH_MAX + 16];

	if (!realpath(executed, self))
		return fail("find", executed);

	int dir_length = (int)(strrchr(self, '/') - self);
	snprintf(loader, sizeof loader, "%.*s/" BUNDLE_LOADER, dir_length, self);
	snprintf(program, sizeof program, "%.*s/" BUNDLE_PROGRAM, dir_length, self);

	char *front[] = { "nssup", "--inhibit-cache", "--library-path", "$ORIGIN", program };
	AUTO_FREE char **words = calloc(ARRAY_SIZE(front) + argc + 1, sizeof *words);
	if (!words || prepare_environment(self) < 0)
		return fail("prepare to run", program);
	memcpy(words, front, sizeof front);
	for (int i = 1; i < argc; i++)
		words[ARRAY_SIZE(front) + i - 1] = argv[i];
	execv(loader, words);
	return fail("execute", loader);
}
