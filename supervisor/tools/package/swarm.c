#include "supervisor/tools/package/docker_plugin.h"
#include "supervisor/tools/package/given.h"
#include "supervisor/tools/package/package.h"

static int check(struct recipe *recipe, const struct settings *settings, struct err *e)
{
	(void)recipe;
	return given_check(settings, e);
}

int package_swarm(const struct settings *settings, const struct arguments *arguments, struct err *e)
{
	static const struct docker_plugin_kind kind = {
		.types = { "docker.csicontroller/1.0", "docker.csinode/1.0" },
		.check = check,
	};

	return docker_plugin_write(&kind, settings, arguments, e);
}
