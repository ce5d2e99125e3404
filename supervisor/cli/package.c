#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/text.h"
#include "supervisor/cli/command.h"
#include "supervisor/config/options.h"
#include "supervisor/config/spelling.h"
#include "supervisor/tools/package/given.h"
#include "supervisor/tools/package/package.h"
#include "supervisor/worker/bundle.h"

static int package_bundle(const struct settings *settings, const struct arguments *arguments,
			  struct err *e)
{
	if (!settings->output || arguments->plugin)
		return err_set(e, ERR_INVALID, 0, "usage: nssup package bundle --output DIR");
	return bundle_copy(AT_FDCWD, settings->output, e);
}

static const struct package_target {
	const char *name;
	command_fn *write;
	int max_operands;  /* after the target's name */
	const char *takes; /* of the options of `package`; NULL if deployment.h checks them */
} targets[] = {
	/* clang-format off */
	{ "swarm", package_swarm, 1, "output name image rootfs catalogue" },
	{ "docker", package_docker, 1, "output name image rootfs catalogue" },
	{ "kubernetes", package_kubernetes, 0, NULL },
	{ "nomad", package_nomad, 0, NULL },
	{ "bundle", package_bundle, 0, "output" },
	{ "oci", package_oci, 1, "" },
	{ .name = NULL },
	/* clang-format on */
};

const char *command_package_verb(size_t index)
{
	return index < ARRAY_SIZE(targets) ? targets[index].name : NULL;
}

static const struct package_target *find_target(const char *name, struct err *e)
{
	char known[128] = "";

	for (const struct package_target *target = targets; target->name; target++) {
		if (spelling_same(name, strlen(name), target->name, strlen(target->name)))
			return target;
		text_append(known, sizeof known, "|", "%s", target->name);
	}
	return err_set_null(e, ERR_INVALID, 0, "the target '%.100s' is not one of %s", name, known);
}

static int check_options(const struct package_target *target, const struct settings *settings,
			 struct err *e)
{
	char command[32];

	snprintf(command, sizeof command, "package %s", target->name);
	for (const struct option_spec *option = options; target->takes && option->name; option++)
		if (!(option->scopes & (FOR_RUN | FOR_HOOK)) &&
		    !given_is_among(option->name, target->takes) &&
		    given_refuse(settings, option->name, command, e) < 0)
			return -1;
	return 0;
}

int command_package(const struct settings *settings, const struct arguments *arguments,
		    struct err *e)
{
	const struct package_target *target = find_target(arguments->operands[0], e);
	const struct arguments rest = { .operands = arguments->operands + 1,
					.operand_count = arguments->operand_count - 1,
					.plugin = arguments->plugin,
					.words = arguments->words };

	if (!target)
		return -1;
	if (rest.operand_count > target->max_operands)
		return err_set(e, ERR_INVALID, 0,
			       "unexpected argument '%.100s'; the plugin's command line goes after "
			       "'--'",
			       rest.operands[target->max_operands]);
	if (settings->pid)
		return err_set(e, ERR_INVALID, 0, "'nssup package' does not take --pid");
	if (target->write != package_oci &&
	    (settings->shares.count || settings->allowed_host_dirs.count))
		return err_set(e, ERR_INVALID, 0,
			       "--share and --allow-host-dir are only for 'nssup package oci'");
	return check_options(target, settings, e) < 0 ? -1 : target->write(settings, &rest, e);
}
