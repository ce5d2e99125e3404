#include "supervisor/api/docker/protocol.h"

#include <string.h>
#include <strings.h>

#include "nsutil/mount/options.h"
#include "supervisor/config/options.h"
#include "supervisor/config/value.h"
#include "supervisor/state/volume_table.h"
#include "supervisor/worker/json.h"

static const struct {
	const char *path, *verb;
} methods[DOCKER_METHOD_COUNT] = {
	[DOCKER_ACTIVATE] = { .path = "/Plugin.Activate" },
	[DOCKER_CAPABILITIES] = { .path = "/VolumeDriver.Capabilities" },
	[DOCKER_LIST] = { .path = "/VolumeDriver.List" },
	[DOCKER_GET] = { .path = "/VolumeDriver.Get" },
	[DOCKER_PATH] = { .path = "/VolumeDriver.Path" },
	[DOCKER_CREATE] = { .path = "/VolumeDriver.Create", .verb = "create" },
	[DOCKER_REMOVE] = { .path = "/VolumeDriver.Remove", .verb = "delete" },
	[DOCKER_MOUNT] = { .path = "/VolumeDriver.Mount", .verb = "publish" },
	[DOCKER_UNMOUNT] = { .path = "/VolumeDriver.Unmount" },
};

enum docker_method docker_method_parse(const char *path)
{
	enum docker_method method = 0;

	while (method < DOCKER_METHOD_COUNT && strcmp(path, methods[method].path) != 0)
		method++;
	return method;
}

/* Each gives the value of one option, or NULL. */

static json_t *parse_text(const char *text, struct err *e)
{
	return json_string(text) ?: err_nomem_null(e);
}

static json_t *parse_size(const char *text, struct err *e)
{
	int64_t bytes;

	if (value_size(text, &bytes, e) < 0)
		return NULL;
	if (bytes == 0)
		return err_set_null(e, ERR_INVALID, 0,
				    "it is 0; leave it out for the driver's own size");
	return json_integer(bytes) ?: err_nomem_null(e);
}

static json_t *parse_access_mode(const char *text, struct err *e)
{
	const struct option_spec *option = option_find("access-mode", strlen("access-mode"));
	int index;

	if (value_choice(text, option->value, &index, e) < 0)
		return NULL;
	return json_integer(index + option->least) ?: err_nomem_null(e);
}

static json_t *parse_mount_flags(const char *text, struct err *e)
{
	json_auto_t *flags = json_array();
	size_t length;

	for (const char *flag; (flag = mount_options_next(&text, &length));)
		if (json_array_append_new(flags, json_stringn(flag, length)) < 0)
			return err_nomem_null(e);
	if (*text)
		return err_set_null(e, ERR_INVALID, 0, "it is not a list of mount options");
	return json_incref(flags) ?: err_nomem_null(e);
}

/* Named as those of `nssup volume create`. All others are the driver's, or nssup.* keys. */
static const struct volume_option {
	const char *name, *member;
	json_t *(*parse)(const char *text, struct err *e);
} volume_options[] = {
	{ "size", "size", parse_size },
	{ "fs-type", "fs_type", parse_text },
	{ "mount-flag", "mount_flags", parse_mount_flags },
	{ "access-mode", "access_mode", parse_access_mode },
	{ "volume-id", "volume_id", parse_text },
};

static const struct volume_option *find_option(const char *key)
{
	for (size_t i = 0; i < ARRAY_SIZE(volume_options); i++)
		if (strcasecmp(key, volume_options[i].name) == 0)
			return &volume_options[i];
	return NULL;
}

/* Those that a user would try, and those with which a StorageClass names one. */
static bool asks_for_secret(const char *key)
{
	static const char kubernetes[] = "csi.storage.k8s.io/";
	size_t length = strcspn(key, ".");

	if (strncmp(key, kubernetes, strlen(kubernetes)) == 0)
		return strstr(key, "-secret-");
	return length >= strlen("secret") && strncasecmp(key, "secrets", length) == 0;
}

static int take_option(json_t *request, json_t *others, const char *key, json_t *value,
		       struct err *e)
{
	const struct volume_option *option = find_option(key);

	if (!*key)
		return err_set(e, ERR_INVALID, 0, "it has no name");
	if (!json_is_string(value))
		return err_set(e, ERR_INVALID, 0, "its value is not text");
	if (asks_for_secret(key))
		return err_set(e, ERR_INVALID, 0,
			       "'docker volume inspect' shows every option; give secrets to nssup "
			       "with --secrets");
	if (!option)
		return json_object_set(others, key, value) < 0 ? err_nomem(e) : 0;
	if (json_object_get(request, option->member))
		return err_set(e, ERR_INVALID, 0, "it is given twice");
	/* An unset variable in a Compose file must not make a new, empty volume. */
	if (json_string_length(value) == 0)
		return err_set(e, ERR_INVALID, 0, "it has no value");

	json_t *parsed = option->parse(json_string_value(value), e);
	if (!parsed)
		return -1;
	return json_object_set_new(request, option->member, parsed) < 0 ? err_nomem(e) : 0;
}

static int take_options(json_t *request, json_t *given, struct err *e)
{
	json_auto_t *others = json_object();
	const char *key;
	json_t *value;

	if (given && !json_is_null(given) && !json_is_object(given))
		return err_set(e, ERR_INVALID, 0, "the request's Opts is not an object");
	json_object_foreach(given, key, value)
		if (take_option(request, others, key, value, e) < 0)
			return err_wrap(e, "option '%.100s' is refused", key);

	bool exists = json_object_get(request, "volume_id");
	if (exists && json_object_get(request, "size"))
		return err_set(e, ERR_INVALID, 0,
			       "option 'size' is refused: a volume with a volume-id has its size");
	return json_object_set(request, exists ? "context" : "parameters", others) < 0
		       ? err_nomem(e)
		       : 0;
}

/* Docker sent none before 1.12. */
static int take_id(json_t *request, json_t *id, struct err *e)
{
	if (id && (!json_is_string(id) || json_string_length(id) > CONTAINER_ID_MAX))
		return err_set(e, ERR_INVALID, 0, "the request's ID is not text of up to %d bytes",
			       CONTAINER_ID_MAX);
	if (json_object_set_new(request, "user", json_string(json_string_value(id) ?: "")) < 0)
		return err_nomem(e);
	return 0;
}

json_t *docker_request_parse(enum docker_method method, struct wire_span body, struct err *e)
{
	if (method < DOCKER_GET)
		return json_object() ?: err_nomem_null(e);

	/* jansson's own message would quote the text, which may hold a password. */
	json_auto_t *given =
		json_loadb((const char *)body.data, body.size, JSON_REJECT_DUPLICATES, NULL);
	const char *name = object_string(given, "Name");
	if (!name)
		return err_set_null(e, ERR_INVALID, 0,
				    "the request is not a JSON object with a Name");

	json_auto_t *request = json_pack("{s:s, s:s*, s:b}", "name", name, "verb",
					 methods[method].verb, "for_containers", true);
	if (!request)
		return err_nomem_null(e);
	if (method == DOCKER_CREATE && take_options(request, json_object_get(given, "Opts"), e) < 0)
		return NULL;
	if (method >= DOCKER_MOUNT && take_id(request, json_object_get(given, "ID"), e) < 0)
		return NULL;
	return json_incref(request);
}
