#include "supervisor/cli/volume_show.h"

#include <stdio.h>
#include <string.h>

#include "supervisor/api/control/control.h"
#include "supervisor/cli/client.h"
#include "supervisor/cli/show.h"
#include "supervisor/tools/table.h"
#include "supervisor/worker/json.h"

/* Those of `status` that have a name. */
static json_t *ask_volumes(const struct settings *settings, const struct arguments *arguments,
			   struct err *e)
{
	json_auto_t *request = json_object();
	json_auto_t *status = ask(settings, arguments, ASK_TO_LOOK, CONTROL_STATUS, request, e);
	json_auto_t *named = json_array();
	json_t *volume;
	size_t i;

	if (!status)
		return NULL;
	json_array_foreach(json_object_get(status, "volumes"), i, volume)
		if (object_string(volume, "name") && json_array_append(named, volume) < 0)
			return err_nomem_null(e);
	return json_incref(named) ?: err_nomem_null(e);
}

/* As --size takes it. */
static json_t *show_size(json_t *size)
{
	static const char *const units[] = { "", "Ki", "Mi", "Gi", "Ti", "Pi" };
	long long number = json_integer_value(size);
	size_t unit = 0;

	for (; number > 0 && number % 1024 == 0 && unit + 1 < ARRAY_SIZE(units); unit++)
		number /= 1024;
	return number > 0 ? json_sprintf("%lld%s", number, units[unit]) : json_null();
}

/* The members of the volume and of its "managed", as text. */
static json_t *make_row(json_t *volume)
{
	json_t *managed = json_object_get(volume, "managed"), *row = json_copy(volume);

	json_object_update(row, managed);
	json_object_set_new(row, "size", show_size(json_object_get(managed, "size")));
	json_object_set_new(row, "pending_size",
			    show_size(json_object_get(managed, "pending_size")));
	json_object_set_new(
		row, "users",
		json_sprintf("%zu", json_array_size(json_object_get(managed, "users"))));
	return row;
}

int volume_list(const struct settings *settings, const struct arguments *arguments, struct err *e)
{
	static const struct column columns[] = {
		{ "NAME", "name" }, { "STATE", "state" }, { "HEALTH", "health" },
		{ "SIZE", "size" }, { "USERS", "users" }, { "ID", "id" },
		{ .title = NULL },
	};
	json_auto_t *volumes = ask_volumes(settings, arguments, e);
	json_auto_t *answer = json_pack("{s:O*}", "volumes", volumes);
	json_auto_t *rows = json_array();
	json_t *volume;
	size_t i;

	if (!volumes)
		return -1;
	json_array_foreach(volumes, i, volume)
		json_array_append_new(rows, make_row(volume));
	if (settings->json)
		print_json(answer);
	else
		table_print(columns, rows);
	return 0;
}

static void show_details(json_t *volume)
{
	static const struct column lines[] = {
		{ "id", "id" },
		{ "created", "created" },
		{ "size", "size" },
		{ "expanding to", "pending_size" },
		{ "filesystem", "fs_type" },
		{ "access mode", "access_mode" },
	};
	json_auto_t *row = make_row(volume);
	json_auto_t *volumes = json_pack("[O]", volume);
	json_t *user;
	size_t i;

	for (i = 0; i < ARRAY_SIZE(lines); i++)
		if (object_string(row, lines[i].key))
			table_note(lines[i].title, object_text(row, lines[i].key));
	if (object_flag(row, "imported"))
		table_note("imported", "nssup did not create it, and never deletes its data");
	json_array_foreach(object_at(volume, "managed.users"), i, user)
		table_note("user", object_text(user, ""));
	putchar('\n');
	show_volumes(volumes);
}

int volume_inspect(const struct settings *settings, const struct arguments *arguments,
		   struct err *e)
{
	const char *name = arguments->operands[1];
	json_auto_t *volumes = ask_volumes(settings, arguments, e);
	json_t *volume;
	size_t i;

	if (!volumes)
		return -1;
	json_array_foreach(volumes, i, volume) {
		if (strcmp(object_text(volume, "name"), name) != 0)
			continue;

		json_auto_t *answer = json_pack("{s:O}", "volume", volume);
		if (settings->json)
			print_json(answer);
		else
			show_details(volume);
		return 0;
	}
	return err_set(e, ERR_NO_VOLUME, 0,
		       "there is no volume '%.200s'; 'nssup volume list' shows them", name);
}
