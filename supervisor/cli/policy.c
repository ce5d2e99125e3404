#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/log.h"
#include "policy/builtin.h"
#include "policy/export.h"
#include "policy/recorder.h"
#include "policy/show.h"
#include "supervisor/broker/handover.h"
#include "supervisor/cli/command.h"
#include "supervisor/daemon/supervisor.h"
#include "supervisor/worker/json.h"

typedef int profile_verb(const struct settings *settings, const struct profile *profile,
			 struct err *e);

static int list_one(const struct settings *settings, const struct profile *profile, struct err *e)
{
	(void)settings, (void)e;
	printf("%-15s %s\n", profile->name, profile->description);
	return 0;
}

static int show(const struct settings *settings, const struct profile *profile, struct err *e)
{
	(void)settings;
	return profile_show(profile, NULL, stdout, e);
}

static int check(const struct settings *settings, const struct profile *profile, struct err *e)
{
	(void)settings;
	if (confine_check(profile, e) < 0)
		return -1;
	puts("ok");
	return 0;
}

static int export(const struct settings *settings, const struct profile *profile, struct err *e)
{
	char listener[PATH_MAX];

	if (handover_path(listener, settings->state_dir, e) < 0)
		return -1;

	json_auto_t *document = settings->security_context ? export_security_context(profile, e)
							   : export_seccomp(profile, listener, e);
	if (!document)
		return -1;
	print_json(document);
	return 0;
}

static int with_profile(profile_verb *verb, const struct settings *settings, const char *name,
			struct err *e)
{
	AUTO_PROFILE struct profile *profile = profile_load(name, e);

	return profile ? verb(settings, profile, e) : -1;
}

static int list(const struct settings *settings, struct err *e)
{
	for (const struct builtin_profile *builtin = builtin_profiles; builtin->name; builtin++)
		if (with_profile(list_one, settings, builtin->name, e) < 0)
			return -1;
	return 0;
}

static int watch_plugin(const struct settings *settings, char **plugin, FILE *out, struct err *e)
{
	AUTO_FREE struct profile_recorder *recorder = calloc(1, sizeof *recorder);
	struct supervisor_options options = { .plugin = plugin,
					      .serve = true,
					      .recorder = recorder };

	if (!recorder)
		return err_nomem(e);

	struct supervisor *s = supervisor_open(settings, &options, e);
	if (!s)
		return -1;
	log_warn("learning: the plugin is not confined. Use it in every way, then stop nssup");

	int status = supervisor_run(s);
	int result =
		status == SPAWN_CANNOT_RUN || status == SPAWN_NOT_FOUND
			? err_set(e, ERR_STATE, 0, "the plugin did not run, so nothing was learnt")
			: recorder_write(recorder, s->profile, settings->from_scratch, out, e);
	supervisor_close(s);
	return result;
}

/* The file is made first, so that a wrong name does not cost a whole session. */
static int learn(const struct settings *settings, const char *path, char **plugin, struct err *e)
{
	if (!path || !plugin || !settings->listen)
		return err_set(e, ERR_INVALID, 0,
			       "usage: nssup policy learn FILE --listen PATH [options] -- PLUGIN "
			       "[ARG...]");

	FILE *out = fopen(path, "wxe");
	if (!out)
		return err_set(e, ERR_INVALID, errno, "cannot create '%s'", path);

	int result = watch_plugin(settings, plugin, out, e);
	bool failed = ferror(out);
	if ((fclose(out) != 0 || failed) && result == 0)
		result = err_sys(e, "cannot write '%s'", path);
	if (result < 0)
		unlink(path);
	else
		log_info("wrote the profile '%s'", path);
	return result;
}

static const struct {
	const char *name;
	profile_verb *run; /* NULL if it does not work on one profile */
} verbs[] = { { "list", NULL },
	      { "show", show },
	      { "check", check },
	      { "export", export },
	      { "learn", NULL } };

const char *command_policy_verb(size_t index)
{
	return index < ARRAY_SIZE(verbs) ? verbs[index].name : NULL;
}

int command_policy(const struct settings *settings, const struct arguments *arguments,
		   struct err *e)
{
	const char *verb = arguments->operands[0], *operand = arguments->operands[1];

	if (strcmp(verb, "learn") == 0)
		return learn(settings, operand, arguments->plugin, e);
	if (arguments->plugin)
		return err_set(e, ERR_INVALID, 0, "only 'nssup policy learn' starts a plugin");
	if (strcmp(verb, "list") == 0)
		return operand ? err_set(e, ERR_INVALID, 0, "usage: nssup policy list")
			       : list(settings, e);
	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
		if (strcmp(verb, verbs[i].name) == 0)
			return with_profile(verbs[i].run, settings, operand ?: settings->profile,
					    e);
	return err_set(e, ERR_INVALID, 0,
		       "unknown verb '%.64s'; use list, show, check, export or learn", verb);
}
