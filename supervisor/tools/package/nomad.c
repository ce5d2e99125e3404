#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/log.h"
#include "supervisor/config/options.h"
#include "supervisor/tools/package/deployment.h"
#include "supervisor/tools/package/given.h"
#include "supervisor/tools/package/package.h"

#define JOB_FILE "plugin.nomad.hcl"
#define VOLUME_FILE "volume.hcl"
/* Every task of an allocation sees /alloc. */
#define BUNDLE_DIR "/alloc/nssup"
/* Of the plugin's directories, only /local/csi outlasts its allocation. */
#define STATE_DIR "/local/csi/nssup"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_."

enum {
	NAME_LIMIT = 63,
	DEFAULT_SIZE = 1 << 30,
	LAST_ACCESS_MODE = 5 /* MULTI_NODE_MULTI_WRITER; Nomad lacks the later ones */
};

static const struct deployment_rules rules = {
	.target = "package nomad",
	.needs = "name image bundle-image output",
	.takes = "namespace node-only volume-name volume-id context size "
		 "access-mode " DEPLOYMENT_VOLUME_OPTIONS,
	.fixes = "state-dir",
};

/* These are the volume's, so that the driver's other volumes can have others. */
static const char *const ownership_options[] = { "owner", "fs-group", "mode", "fs-group-change" };

/* Nomad makes directories of these names. */
static int check_name(const char *option, const char *name, struct err *e)
{
	if (!name || (!name[strspn(name, NAME_CHARACTERS)] && strlen(name) <= NAME_LIMIT &&
		      !strchr("-_.", *name)))
		return 0;
	return err_set(e, ERR_INVALID, 0,
		       "--%s: '%.100s' is not a name of up to %d letters, digits, '-', '_' and '.' "
		       "that begins with a letter or a digit",
		       option, name, NAME_LIMIT);
}

static int check(const struct settings *settings, json_t *given, struct err *e)
{
	AUTO_FREE char *values = json_dumps(given, 0);

	if (!values)
		return err_nomem(e);
	if (strstr(values, "${"))
		return err_set(e, ERR_INVALID, 0,
			       "an option holds '${', which Nomad would replace in a variable");
	if (settings->access_mode > LAST_ACCESS_MODE)
		return err_set(e, ERR_INVALID, 0,
			       "--access-mode: Nomad lacks this one; use single-node-writer");
	if (settings->context.count > 0 && !settings->volume_id)
		return err_set(
			e, ERR_INVALID, 0,
			"--context is for a volume that exists already; give --volume-id, or "
			"use --parameter");
	if (check_name("name", settings->name, e) < 0 ||
	    check_name("namespace", settings->namespace, e) < 0)
		return -1;
	return check_name("volume-name", settings->volume_name, e);
}

static void add_pairs(struct document *out, const struct pair_list *pairs)
{
	for (size_t i = 0; i < pairs->count; i++)
		document_add(out, "  %q = %q\n", pairs->items[i].key, pairs->items[i].value);
}

/* Takes the volume's ownership out of `given`. */
static void add_ownership(struct document *out, json_t *given)
{
	for (size_t i = 0; i < ARRAY_SIZE(ownership_options); i++) {
		const char *value = json_string_value(json_object_get(given, ownership_options[i]));

		if (value)
			document_add(out, "  \"nssup.%s\" = %q\n", ownership_options[i], value);
		json_object_del(given, ownership_options[i]);
	}
}

static void add_mount_options(struct document *out, const struct settings *settings)
{
	if (!settings->fs_type && settings->mount_flags.count == 0)
		return;
	document_add(out, "\nmount_options {\n");
	if (settings->fs_type)
		document_add(out, "  fs_type = %q\n", settings->fs_type);
	document_add(out, "  mount_flags = [");
	for (size_t i = 0; i < settings->mount_flags.count; i++)
		document_add(out, "%s%q", i ? ", " : "", settings->mount_flags.items[i]);
	document_add(out, "]\n}\n");
}

static void add_volume(struct document *out, const struct settings *settings, json_t *given)
{
	const char *name = settings->volume_name ?: "data";
	char size[NUMBER_SIZE], mode[OPTION_LABEL_SIZE];

	option_choice(mode, option_find("access-mode", strlen("access-mode")),
		      settings->access_mode);
	document_add(out,
		     "# nomad volume %s " VOLUME_FILE "\n"
		     "type      = \"csi\"\n"
		     "id        = %q\n"
		     "name      = %q\n"
		     "plugin_id = %q\n",
		     settings->volume_id ? "register" : "create", name, name, settings->name);
	if (settings->namespace)
		document_add(out, "namespace = %q\n", settings->namespace);
	snprintf(size, sizeof size, "%" PRId64, settings->size ?: DEFAULT_SIZE);
	if (settings->volume_id)
		document_add(out, "\nexternal_id = %q\n", settings->volume_id);
	if (settings->size || !settings->volume_id)
		document_add(out, "\ncapacity_min = %q\n", size);
	document_add(out,
		     "\ncapability {\n"
		     "  access_mode     = %q\n"
		     "  attachment_mode = \"file-system\"\n"
		     "}\n",
		     mode);
	add_mount_options(out, settings);

	/* nssup copies its keys from the parameters to the context of a volume that it creates. */
	document_add(out, "\nparameters {\n");
	add_pairs(out, &settings->parameters);
	if (settings->volume_id)
		document_add(out, "}\n\ncontext {\n");
	add_pairs(out, &settings->context);
	add_ownership(out, given);
	document_add(out, "}\n");
}

static void add_bundle_task(struct document *out, const struct settings *settings)
{
	document_add(out,
		     "    task \"nssup\" {\n"
		     "      driver = \"docker\"\n"
		     "\n"
		     "      lifecycle {\n"
		     "        hook = \"prestart\"\n"
		     "      }\n"
		     "\n"
		     "      config {\n"
		     "        image        = %a\n"
		     "        entrypoint   = [\"/nssup\"]\n"
		     "        args         = [\"package\", \"bundle\", \"--output\", \"" BUNDLE_DIR
		     "\"]\n"
		     "        network_mode = \"none\"\n"
		     "      }\n"
		     "    }\n",
		     settings->bundle_image);
}

static void add_plugin_task(struct document *out, const struct settings *settings, json_t *given,
			    const json_t *plugin)
{
	char grace[NUMBER_SIZE];

	document_add(out,
		     "    task \"plugin\" {\n"
		     "      driver       = \"docker\"\n"
		     "      user         = \"0\"\n"
		     "      kill_timeout = \"%ss\"\n"
		     "\n"
		     "      config {\n"
		     "        image        = %a\n"
		     "        privileged   = true\n"
		     "        network_mode = \"host\"\n"
		     "        entrypoint   = [\"" BUNDLE_DIR "/nssup\", \"run\", \"--\"]\n"
		     "        args = [\n",
		     deployment_grace(grace, settings), settings->image);
	for (size_t i = 0; i < json_array_size(plugin); i++)
		document_add(out, "          %a,\n", json_string_value(json_array_get(plugin, i)));
	document_add(out, "        ]\n");
	if (deployment_needs_host_pids(given))
		document_add(out, "        pid_mode = \"host\"\n");
	document_add(out, "      }\n"
			  "\n"
			  "      env {\n"
			  "        NSSUP_ORCHESTRATOR = \"nomad\"\n"
			  "        NSSUP_NODE_NAME = \"${node.unique.name}\"\n"
			  "        NSSUP_STATE_DIR = \"" STATE_DIR "\"\n");
	deployment_add_variables(out, "        %s = %q\n", given);
	document_add(out,
		     "      }\n"
		     "\n"
		     "      csi_plugin {\n"
		     "        id             = %q\n"
		     "        type           = %q\n"
		     "        mount_dir      = \"/csi\"\n"
		     "        health_timeout = \"2m\"\n"
		     "      }\n"
		     "    }\n",
		     settings->name, settings->node_only ? "node" : "monolith");
}

static void add_job(struct document *out, const struct settings *settings, json_t *given,
		    const json_t *plugin)
{
	document_add(out, "# nomad job run " JOB_FILE "\njob %q {\n  type = \"system\"\n",
		     settings->name);
	if (settings->namespace)
		document_add(out, "  namespace = %q\n", settings->namespace);
	document_add(out, "\n  group \"node\" {\n");
	add_bundle_task(out, settings);
	document_add(out, "\n");
	add_plugin_task(out, settings, given, plugin);
	document_add(out, "  }\n}\n");
}

static int save(const char *dir, const struct document *job, const struct document *volume,
		struct err *e)
{
	char job_path[PATH_MAX], volume_path[PATH_MAX];

	if (document_check(job, e) < 0 || document_check(volume, e) < 0)
		return -1;
	if (snprintf(job_path, PATH_MAX, "%s/" JOB_FILE, dir) >= PATH_MAX ||
	    snprintf(volume_path, PATH_MAX, "%s/" VOLUME_FILE, dir) >= PATH_MAX)
		return err_set(e, ERR_INVALID, 0, "--output is too long");
	if (mkdir(dir, 0777) < 0 && errno != EEXIST)
		return err_sys(e, "cannot create '%s'", dir);
	if (document_save(job, job_path, e) < 0)
		return -1;
	if (document_save(volume, volume_path, e) < 0) {
		unlink(job_path);
		return -1;
	}
	log_info("wrote '%s' and '%s'", job_path, volume_path);
	return 0;
}

int package_nomad(const struct settings *settings, const struct arguments *arguments, struct err *e)
{
	AUTO_DOCUMENT struct document job = { .format = DOCUMENT_NOMAD };
	AUTO_DOCUMENT struct document volume = { .format = DOCUMENT_NOMAD };
	json_auto_t *given = deployment_options(&rules, settings, e);
	json_auto_t *plugin =
		given ? deployment_command(settings, arguments->plugin, given, e) : NULL;

	if (!plugin || check(settings, given, e) < 0)
		return -1;
	/* Nomad gives every node plugin the host's /dev; its own /secrets ends with the allocation.
	 */
	if (given_default_store(given, DEV_SECRET_STORE, e) < 0)
		return -1;
	add_volume(&volume, settings, given);
	add_job(&job, settings, given, plugin);
	return save(settings->output, &job, &volume, e);
}
