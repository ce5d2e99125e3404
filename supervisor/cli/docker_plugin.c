#include "supervisor/cli/docker_plugin.h"

#include <stdio.h>
#include <unistd.h>

#include "nsutil/path.h"
#include "nsutil/tool.h"
#include "supervisor/config/preset.h"

int docker_plugin_path(const char *plugin, const char *inside, char path[PATH_MAX], struct err *e)
{
	AUTO_FREE char *id = tool_output(
		TOOL("docker", "plugin", "inspect", "--format={{.Id}}", "--", plugin), e);
	AUTO_FREE char *root =
		id ? tool_output(TOOL("docker", "info", "--format={{.DockerRootDir}}"), e) : NULL;

	if (!root)
		return err_wrap(e, "cannot find the Docker plugin '%s'", plugin);

	int length = snprintf(path, PATH_MAX, "%s/plugins/%s", root, id);
	if (access(path, X_OK) < 0) {
		err_fill(e, ERR_STATE, errno, "cannot reach the Docker plugin '%s' at '%s'", plugin,
			 path);
		return err_hint(e, "run this as root, on the node itself");
	}
	snprintf(path + length, PATH_MAX - length, "/" DOCKER_PROPAGATED_MOUNT "%s",
		 path_below(SWARM_TARGET_ROOT, inside));
	return 0;
}
