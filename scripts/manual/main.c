#include <error.h>
#include <unistd.h>

#include "scripts/manual/manual.h"

static FILE *create(const char *name)
{
	FILE *out = fopen(name, "we");

	if (!out)
		error(1, errno, "cannot create '%s'", name);
	return out;
}

static void finish(FILE *out, const char *name)
{
	if (ferror(out) || fclose(out) != 0)
		error(1, errno, "cannot write '%s'", name);
}

static void write_file(const char *name, void (*print)(FILE *out))
{
	FILE *out = create(name);

	print(out);
	finish(out, name);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		error(2, 0, "give the directory to write to");
	if (chdir(argv[1]) < 0)
		error(1, errno, "cannot enter '%s'", argv[1]);

	for (const struct command *command = commands; command->name; command++) {
		char name[NAME_MAX];

		snprintf(name, sizeof name, "nssup-%s.8", command->name);
		FILE *out = create(name);
		man_command(out, command);
		finish(out, name);
	}
	write_file("nssup.bash", complete_bash);
	write_file("nssup.zsh", complete_zsh);
	write_file("nssup.8", man_overview);
	return 0;
}
