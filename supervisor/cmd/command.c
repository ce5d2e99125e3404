#include "supervisor/cmd/command.h"

const struct command commands[] = {
	{ .name = "run",
	  .scope = FOR_RUN,
	  .run = command_run,
	  .plugin = PLUGIN_REQUIRED,
	  .usage = "[options] -- PLUGIN [ARG...]",
	  .summary = "start a CSI plugin confined, and serve its socket",
	  .details = "The plugin gets its own socket in CSI_ENDPOINT, and in place of {endpoint}\n"
		     "in its arguments. The exit status is the plugin's.\n",
	  .example = "nssup run --listen /run/csi.sock -- my-plugin --endpoint {endpoint}" },
	{ .name = "own",
	  .scope = FOR_OWN,
	  .run = command_own,
	  .min_operands = 1,
	  .max_operands = 1,
	  .usage = "DIR [options]",
	  .summary = "apply ownership to a directory tree",
	  .details = "Give at least one of --owner, --fs-group and --mode. Entries that are right\n"
		     "already are not written, and no link or mount below DIR is followed.\n",
	  .example = "nssup own /data --fs-group 999 --fs-group-change OnRootMismatch" },
	{ .name = NULL },
};
