#include "supervisor/tools/package/rootfs.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "nsutil/log.h"
#include "nsutil/tool.h"
#include "supervisor/config/options.h"

#define UNPACK(archive, dir) TOOL("tar", "-x", "-p", "--numeric-owner", "-f", archive, "-C", dir)

int rootfs_copy(const char *from, const char *to, struct err *e)
{
	/* Absolute, so that tar takes it for neither an option nor a remote host. */
	char source[PATH_MAX];
	struct stat st;

	if (!realpath(from, source) || stat(source, &st) < 0)
		return err_set(e, ERR_INVALID, errno, "cannot read '%s'", from);
	if (!S_ISDIR(st.st_mode))
		return tool_run(UNPACK(source, to), e);
	return tool_run(TOOL("cp", "-a", "-x", "-T", source, to), e);
}

static int take_variable(json_t *environment, const char *entry)
{
	const char *equals = entry ? strchr(entry, '=') : NULL;

	if (!equals || json_object_getn(environment, entry, equals - entry))
		return 0;
	/* It would override the packager's options, and so could choose its own confinement. */
	if (strncmp(entry, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) == 0) {
		log_warn("ignoring the image's %.*s", (int)(equals - entry), entry);
		return 0;
	}
	return json_object_setn_new(environment, entry, equals - entry, json_string(equals + 1));
}

static int take_config(struct recipe *recipe, json_t *config)
{
	static const char *const command_parts[] = { "Entrypoint", "Cmd" };
	bool has_command = json_array_size(recipe->command) > 0;
	json_t *workdir = json_object_get(config, "WorkingDir"), *entry;
	size_t i;

	for (i = 0; i < ARRAY_SIZE(command_parts) && !has_command; i++) {
		json_t *words = json_object_get(config, command_parts[i]);

		if (json_is_array(words) && json_array_extend(recipe->command, words) < 0)
			return -1;
	}
	json_array_foreach(json_object_get(config, "Env"), i, entry)
		if (take_variable(recipe->environment, json_string_value(entry)) < 0)
			return -1;
	return json_is_string(workdir) ? json_object_set(recipe->about, "workdir", workdir) : 0;
}

/* Creating a container is the one command that pulls an image only if it is missing. */
static char *create_container(const char *image, struct err *e)
{
	return tool_output(TOOL("docker", "create", "--network=none", "--", image, "never-run"), e);
}

static void remove_container(const char *id)
{
	struct err e;

	if (tool_run(TOOL("docker", "rm", "--volumes", "--", id), &e) < 0)
		log_warn("cannot remove the container %s: %s", id, e.msg);
}

int rootfs_inspect_image(const char *image, struct recipe *recipe, struct err *e)
{
	AUTO_FREE char *id = create_container(image, e);

	if (!id)
		return -1;
	remove_container(id);

	AUTO_FREE char *text = tool_output(
		TOOL("docker", "image", "inspect", "--format={{json .Config}}", "--", image), e);
	if (!text)
		return -1;

	json_auto_t *config = json_loads(text, JSON_DECODE_ANY, NULL);
	if (!config)
		return err_set(e, ERR_STATE, 0, "docker's description of it is not JSON");
	return take_config(recipe, config) < 0 ? err_nomem(e) : 0;
}

int rootfs_export_image(const char *image, const char *to, struct err *e)
{
	AUTO_FREE char *id = create_container(image, e);

	if (!id)
		return -1;

	int result = tool_pipe(TOOL("docker", "export", "--", id), UNPACK("-", to), e);
	remove_container(id);
	return result;
}
