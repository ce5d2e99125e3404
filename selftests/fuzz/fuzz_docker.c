/* The body of a request on --docker-socket, for each method. */
#include <strings.h>

#include "nsutil/text.h"
#include "selftests/fuzz/harness.h"
#include "supervisor/api/docker/protocol.h"
#include "supervisor/state/volume_table.h"
#include "supervisor/worker/json.h"

void fuzz_start(void)
{
}

/* Each option is either nssup's, and then has its member, or reaches the driver as it was. */
static void check_options(json_t *request, json_t *given)
{
	static const char *const members[] = { "size",        "fs_type",   "mount_flags",
					       "access_mode", "volume_id", NULL };
	bool exists = json_object_get(request, "volume_id");
	json_t *others = json_object_get(request, exists ? "context" : "parameters"), *value;
	size_t taken = 0, i;
	const char *key;

	require(json_is_object(others));
	json_object_foreach(request, key, value)
		taken += text_is_among(key, members);
	require(taken + json_object_size(others) == json_object_size(given));
	json_object_foreach(others, key, value)
		require(*key && json_is_string(value) && strcasecmp(key, "secret") != 0 &&
			json_equal(value, json_object_get(given, key)));
	json_array_foreach(json_object_get(request, "mount_flags"), i, value)
		require(json_string_length(value) > 0);
	value = json_object_get(request, "size");
	require(!value || (json_integer_value(value) > 0 && !exists));
	value = json_object_get(request, "access_mode");
	require(!value || (json_integer_value(value) >= 1 && json_integer_value(value) <= 7));
}

static void check(enum docker_method method, struct wire_span input, json_t *given)
{
	struct err e;
	json_auto_t *request = docker_request_parse(method, input, &e);

	if (!request) {
		require_refusal(&e);
		return;
	}
	require(json_equal(json_object_get(request, "name"), json_object_get(given, "Name")));
	/* No caller chooses where a volume is mounted, or with which secrets. */
	require(!json_object_get(request, "target") && !json_object_get(request, "secrets"));
	if (method == DOCKER_CREATE)
		check_options(request, json_object_get(given, "Opts"));
	if (method >= DOCKER_MOUNT)
		require(strlen(object_string(request, "user")) <= CONTAINER_ID_MAX &&
			strcmp(object_text(request, "user"), object_text(given, "ID")) == 0);
}

void fuzz_one(struct wire_span input)
{
	json_auto_t *given = json_loadb((const char *)input.data, input.size, 0, NULL);

	for (enum docker_method method = DOCKER_GET; method < DOCKER_METHOD_COUNT; method++)
		check(method, input, given);
}
