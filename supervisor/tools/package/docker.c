#include "supervisor/tools/package/docker_plugin.h"
#include "supervisor/tools/package/given.h"
#include "supervisor/tools/package/package.h"

#define SECRETS_FILE "/" PLUGIN_BUNDLE_DIR "/secrets.yaml"

/* Docker sends no secrets, and a package may be pushed. So the file stays on each host. */
static int bind_secrets(struct recipe *recipe, const char *path, struct err *e)
{
	if (path[0] != '/')
		return err_set(e, ERR_INVALID, 0,
			       "--secrets '%s' must be an absolute path: the plugin reads that "
			       "file on each host",
			       path);
	if (json_array_append_new(recipe->mounts,
				  recipe_bind("secrets", path, SECRETS_FILE, true)) < 0 ||
	    json_object_set_new(recipe->options, "secrets", json_string(SECRETS_FILE)) < 0)
		return err_nomem(e);
	return 0;
}

static int check(struct recipe *recipe, const struct settings *settings, struct err *e)
{
	struct settings others = *settings;

	others.secrets = NULL;
	if (given_check(&others, e) < 0)
		return -1;
	return settings->secrets ? bind_secrets(recipe, settings->secrets, e) : 0;
}

int package_docker(const struct settings *settings, const struct arguments *arguments,
		   struct err *e)
{
	static const struct docker_plugin_kind kind = {
		.types = { "docker.volumedriver/1.0" },
		.volume_socket = PLUGIN_SOCKET_DIR "volumes.sock",
		.check = check,
	};

	return docker_plugin_write(&kind, settings, arguments, e);
}
