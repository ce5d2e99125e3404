#include <stdio.h>
#include <string.h>

#include "nsutil/path.h"
#include "supervisor/api/control/control.h"
#include "supervisor/cli/client.h"
#include "supervisor/cli/command.h"
#include "supervisor/cli/show.h"
#include "supervisor/cli/volume_show.h"
#include "supervisor/volume/managed/command.h"
#include "supervisor/worker/json.h"

static int add_pairs(json_t *object, const struct pair_list *pairs, struct err *e)
{
	for (size_t i = 0; i < pairs->count; i++)
		if (ask_add_text(object, pairs->items[i].key, pairs->items[i].value, e) < 0)
			return -1;
	return 0;
}

/* As the volume's own keys, they reach a running supervisor and outlast a reboot. */
static void add_ownership(json_t *context, const struct settings *settings)
{
	const struct ownership_spec *spec = &settings->ownership;

	if (spec->has_owner)
		json_object_set_new(context, "nssup.owner", json_sprintf("%u", spec->owner));
	if (spec->has_group)
		json_object_set_new(context, "nssup.fs-group", json_sprintf("%u", spec->group));
	if (spec->has_mode)
		json_object_set_new(context, "nssup.mode", json_sprintf("%04o", spec->mode));
	if (settings_is_set(settings, "fs-group-change"))
		json_object_set_new(context, "nssup.fs-group-change",
				    json_string(own_change_name(spec->change)));
	if (settings_is_set(settings, "ownership-method"))
		json_object_set_new(context, "nssup.ownership-method",
				    json_string(own_method_name(spec->method)));
}

/* The operator's own symlinks are followed, but not the last name, which may be a hung mount. */
static int add_target(json_t *request, const struct settings *settings, struct err *e)
{
	const char *target = settings->target;
	char clean[PATH_MAX], parent[PATH_MAX], resolved[PATH_MAX], joined[2 * PATH_MAX];

	if (!target)
		return 0;
	if (path_clean(clean, target, strlen(target), e) < 0)
		return err_wrap(e, "--target '%s' is refused", target);
	/* The host's symlinks say nothing of a container's path. */
	if (settings->pid || settings->docker_plugin)
		return ask_add_text(request, "target", clean, e);
	snprintf(parent, sizeof parent, "%.*s/", (int)path_parent_length(clean, strlen(clean)),
		 clean);
	if (path_resolve(resolved, parent, e) < 0)
		return -1;
	snprintf(joined, sizeof joined, "%s/%s", resolved[1] ? resolved : "",
		 path_last_name(clean));
	return ask_add_text(request, "target", joined, e);
}

static int fill_request(json_t *request, const struct settings *settings, char **operands,
			struct err *e)
{
	json_t *context = json_object_get(request, "context");

	if (!request)
		return err_nomem(e);
	if (settings->size > 0)
		json_object_set_new(request, "size", json_integer(settings->size));
	if (settings_is_set(settings, "access-mode"))
		json_object_set_new(request, "access_mode", json_integer(settings->access_mode));
	if (settings_is_set(settings, "block"))
		json_object_set_new(request, "block", json_boolean(settings->block));
	add_ownership(context, settings);
	for (size_t i = 0; i < settings->mount_flags.count; i++)
		if (ask_add_text(json_object_get(request, "mount_flags"), NULL,
				 settings->mount_flags.items[i], e) < 0)
			/* It may hold a password, so it is not quoted. */
			return err_set(e, ERR_INVALID, 0,
				       "--mount-flag: value %zu is not UTF-8 text", i + 1);
	if (ask_add_text(request, "verb", operands[0], e) < 0 ||
	    ask_add_text(request, "name", operands[1], e) < 0 ||
	    ask_add_text(request, "volume_id", settings->volume_id, e) < 0 ||
	    ask_add_text(request, "fs_type", settings->fs_type, e) < 0 ||
	    add_target(request, settings, e) < 0 ||
	    add_pairs(json_object_get(request, "parameters"), &settings->parameters, e) < 0 ||
	    add_pairs(context, &settings->context, e) < 0)
		return -1;
	return ask_add_secrets(request, settings, e);
}

static int drive_volume(const struct settings *settings, const struct arguments *arguments,
			struct err *e)
{
	json_auto_t *request = json_pack("{s:{}, s:{}, s:[], s:b}", "parameters", "context",
					 "mount_flags", "read_only", settings->read_only);
	json_auto_t *answer = NULL;

	if (fill_request(request, settings, arguments->operands, e) < 0 ||
	    !(answer = ask(settings, arguments, ASK_TO_ACT, CONTROL_VOLUME, request, e)))
		return -1;

	json_t *volume = json_object_get(answer, "volume");
	json_auto_t *volumes = json_pack("[O]", volume);
	if (settings->json)
		print_json(answer);
	else if (json_is_object(volume))
		show_volumes(volumes);
	return 0;
}

const char *command_volume_verb(size_t index)
{
	return index == VERB_COUNT       ? "list"
	       : index == VERB_COUNT + 1 ? "inspect"
					 : volume_verb_name(index);
}

int command_volume(const struct settings *settings, const struct arguments *arguments,
		   struct err *e)
{
	const char *verb = arguments->operands[0];
	bool lists = strcmp(verb, "list") == 0, inspects = strcmp(verb, "inspect") == 0;

	if (!lists && !inspects && volume_verb_parse(verb) == VERB_COUNT)
		return err_set(e, ERR_INVALID, 0,
			       "unknown verb '%s'; there are create, attach, publish, expand, "
			       "unpublish, detach, delete, list and inspect",
			       verb);
	if (arguments->operand_count != (lists ? 1 : 2))
		return err_set(e, ERR_INVALID, 0, "usage: nssup volume %s%s [options]", verb,
			       lists ? "" : " NAME");
	return (lists      ? volume_list
		: inspects ? volume_inspect
			   : drive_volume)(settings, arguments, e);
}
