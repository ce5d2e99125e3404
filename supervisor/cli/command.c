#include "supervisor/cli/command.h"

#include <string.h>

#include "supervisor/config/options.h"

#include "supervisor/container/hook/hook.h"

const struct command commands[] = {
	{ .name = "run",
	  .scope = FOR_RUN,
	  .run = command_run,
	  .takes_plugin = true,
	  .usage = "[options] -- PLUGIN [ARG...]",
	  .summary = "start a CSI plugin confined, and serve its socket",
	  .details =
		  "The plugin gets its own socket in CSI_ENDPOINT, and in place of {endpoint}\n"
		  "in its arguments; {node} is the node's name. The exit status is the plugin's.\n"
		  "With --pid and --plugin-socket, and no command, it serves a container's "
		  "plugin.\n",
	  .example = "nssup run --listen /run/csi.sock -- my-plugin --endpoint {endpoint}" },
	{ .name = "status",
	  .scope = FOR_STATUS,
	  .run = command_status,
	  .usage = "[options]",
	  .summary = "show the plugin and every volume, beside what the kernel shows",
	  .details = "It works with no supervisor running. The exit status is 1 if anything needs\n"
		     "attention.\n",
	  .example = "nssup status --state-dir /var/lib/nssup --json" },
	{ .name = "recover",
	  .scope = FOR_RECOVER,
	  .run = command_recover,
	  .max_operands = INT_MAX,
	  .takes_plugin = true,
	  .usage = "[options] [VOLUME...] [-- PLUGIN [ARG...]]",
	  .summary = "compare the checkpoint with the kernel, show the plan and carry it out",
	  .details =
		  "A volume that may be in use on another node is mounted again only if you name\n"
		  "it. With no supervisor running, it uses --plugin-socket or starts PLUGIN;\n"
		  "with neither, it does what needs no plugin and lists the rest.\n",
	  .example = "nssup recover --dry-run" },
	{ .name = "logs",
	  .scope = FOR_LOGS,
	  .run = command_logs,
	  .usage = "[options]",
	  .summary = "print what nssup and its plugin have logged to --log-file",
	  .details = "A plugin made by 'nssup package swarm' or 'docker' keeps such a file.\n",
	  .example = "nssup logs --docker-plugin rbd" },
	{ .name = "volume",
	  .scope = FOR_VOLUME,
	  .run = command_volume,
	  .verb = command_volume_verb,
	  .min_operands = 1,
	  .max_operands = 2,
	  .takes_plugin = true,
	  .usage = "VERB [NAME] [options] [-- PLUGIN [ARG...]]",
	  .summary = "drive a volume to a goal, with no orchestrator",
	  .details = "VERB is create, attach, publish, expand, unpublish, detach or delete. Each\n"
		     "takes the steps on its way: publish attaches and stages, detach unpublishes\n"
		     "and unstages. With no supervisor running, it uses --plugin-socket or starts\n"
		     "PLUGIN. The verbs list and inspect change nothing, and list takes no NAME.\n",
	  .example = "nssup volume publish pg-data --target /srv/pg --owner 999" },
	{ .name = "doctor",
	  .scope = FOR_DOCTOR,
	  .run = command_doctor,
	  .max_operands = INT_MAX,
	  .usage = "[options] [FILE...]",
	  .summary = "check a host, a container or a cluster, and name each remedy",
	  .details =
		  "Give it the sockets and roots of the plugin's 'nssup run', or its --state-dir.\n"
		  "With FILE, or - for standard input, it checks the output of\n"
		  "  kubectl get csidrivers,csinodes,nodes,storageclasses,pv -o json\n"
		  "The exit status is 1 if it finds an error.\n",
	  .example = "nssup doctor --orchestrator kubernetes" },
	{ .name = "flexvolume",
	  .scope = FOR_FLEXVOLUME,
	  .run = command_flexvolume,
	  .verb = command_flexvolume_verb,
	  .min_operands = 1,
	  .max_operands = 3,
	  .usage = "VERB [VENDOR/DRIVER [FILE]] [options]",
	  .summary = "check the FlexVolume directory; install, list and remove drivers",
	  .details = "VERB is check, install VENDOR/DRIVER FILE, list or remove VENDOR/DRIVER.\n"
		     "install runs the driver's init call first.\n",
	  .example = "nssup flexvolume install example.com/cifs ./cifs" },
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
	{ .name = "prepare",
	  .scope = FOR_PREPARE,
	  .run = command_prepare,
	  .usage = "--pid PID [options]",
	  .summary = "enter a container's mount namespace and prepare its roots",
	  .details = "It makes each share, then creates the roots, makes them propagate and sets\n"
		     "their ownership. It may be repeated, and undoes its steps if one fails.\n",
	  .example = "nssup prepare --pid 4242 --share /srv/csi:/csi --target-root /csi/targets" },
	{ .name = "hook",
	  .scope = FOR_HOOK | FOR_PREPARE | FOR_RUN,
	  .except = "pid",
	  .run = command_hook,
	  .failed = hook_tell_runtime,
	  .usage = "[options]",
	  .summary = "prepare and supervise a container, as an OCI runtime's hook",
	  .details = "It reads the container's state on standard input, and further options from\n"
		     "its nssup.* annotations. With --listen and --plugin-socket it leaves a\n"
		     "supervisor on the host until the container ends.\n",
	  .example = "nssup hook --allow-host-dir /srv/csi" },
	{ .name = "keeper",
	  .scope = FOR_KEEPER,
	  .run = command_keeper,
	  .usage = "--keeper-socket PATH [options]",
	  .summary = "start the keepers of FUSE volumes outside the plugin's container",
	  .details =
		  "Give 'nssup run' the same --keeper-socket, and --heal keep. One service does\n"
		  "for all the drivers of a node. Stopping it stops no keeper, but the end of\n"
		  "its container does.\n",
	  .example = "nssup keeper --keeper-socket /run/nssup-keeper/keeper.sock" },
	{ .name = "policy",
	  .scope = FOR_POLICY | FOR_RUN,
	  .run = command_policy,
	  .verb = command_policy_verb,
	  .min_operands = 1,
	  .max_operands = 2,
	  .takes_plugin = true,
	  .usage = "VERB [PROFILE] [options] [-- PLUGIN [ARG...]]",
	  .summary = "list, show, check, export and learn profiles",
	  .details =
		  "VERB is list, show, check, export or learn. PROFILE is a name or a file.\n"
		  "learn takes the options of run, and watches PLUGIN until nssup is stopped.\n"
		  "Then it writes the smallest profile for what it saw to the new file PROFILE.\n",
	  .example = "nssup policy show strict" },
	{ .name = "package",
	  .scope = FOR_PACKAGE | FOR_HOOK | FOR_RUN,
	  .except = "pid",
	  .run = command_package,
	  .verb = command_package_verb,
	  .min_operands = 1,
	  .max_operands = INT_MAX,
	  .takes_plugin = true,
	  .usage = "TARGET [ARG...] [options] [-- PLUGIN [ARG...]]",
	  .summary = "write what an orchestrator needs to run a driver under nssup",
	  .details =
		  "  swarm [RECIPE]  a directory for 'docker plugin create', from --image or\n"
		  "                  --rootfs; RECIPE is ceph-rbd, cephfs, host-path, nfs, smb\n"
		  "                  or a file\n"
		  "  docker [RECIPE] the same, as a volume plugin for Docker without a swarm\n"
		  "  kubernetes      what runs a node plugin in a cluster; with --wrap, a "
		  "driver's\n"
		  "                  own manifests from standard input, with nssup in them\n"
		  "  nomad           a job that runs a node plugin\n"
		  "  oci BUNDLE      the hook and the confinement, in an OCI bundle's config.json\n"
		  "  bundle          nssup itself, in a form that runs in any image\n\n"
		  "The options of 'nssup run' become the settings of what is written.\n",
	  .example =
		  "nssup package swarm ceph-rbd --output rbd\n"
		  "nssup package kubernetes --wrap --bundle-image nssup:" NSSUP_VERSION
		  " <driver.yaml\n"
		  "nssup package kubernetes --name my.csi.example.com --image my-driver:1.0 \\\n"
		  "    --bundle-image nssup:" NSSUP_VERSION " -- /driver --endpoint {endpoint}\n"
		  "nssup package nomad --name my-driver --image my-driver:1.0 --output job \\\n"
		  "    --bundle-image nssup:" NSSUP_VERSION " -- /driver --endpoint {endpoint}\n"
		  "nssup package oci /srv/bundle --share /srv/csi:/csi --target-root /csi/targets\n"
		  "nssup package bundle --output /opt/nssup" },
	{ .name = NULL },
};

bool command_takes(const struct command *command, const struct option_spec *option)
{
	return (option->scopes & command->scope) &&
	       !(command->except && strcmp(command->except, option->name) == 0);
}
