#include "supervisor/volume/request/keys.h"

#include <string.h>
#include <strings.h>

#include "nsutil/text.h"

#define PREFIX "nssup."

bool keys_is_ours(struct wire_span key, struct wire_span value, void *unused)
{
	(void)value, (void)unused;
	return key.size >= strlen(PREFIX) &&
	       strncasecmp((const char *)key.data, PREFIX, strlen(PREFIX)) == 0;
}

static bool next_key(struct wire_span *rest, uint32_t number, struct wire_span *key,
		     struct wire_span *value)
{
	for (struct wire_span bytes; wire_next_bytes(rest, number, &bytes);)
		if (wire_entry(bytes, key, value) == 0 && keys_is_ours(*key, *value, NULL))
			return true;
	return false;
}

void keys_copy(struct wire_buffer *out, uint32_t to, struct wire_span message, uint32_t from)
{
	for (struct wire_span key, value; next_key(&message, from, &key, &value);)
		wire_put_entry(out, to, key, value);
}

/* YAML's block scalars end in a newline. */
static struct wire_span without_newline(struct wire_span value)
{
	while (value.size > 0 &&
	       (value.data[value.size - 1] == '\n' || value.data[value.size - 1] == '\r'))
		value.size--;
	return value;
}

bool keys_is_named(struct wire_span key, const char *name)
{
	return key.size == strlen(name) && strncasecmp((const char *)key.data, name, key.size) == 0;
}

struct wire_span keys_find(struct wire_span message, uint32_t field, const char *name)
{
	struct wire_span found = WIRE_SPAN("", 0);

	for (struct wire_span key, value; next_key(&message, field, &key, &value);)
		if (keys_is_named(key, name))
			found = without_newline(value);
	return found;
}

static int check_heal(const char *key, const char *value, struct err *e)
{
	if (strcasecmp(value, "keep") != 0 && strcasecmp(value, "node") != 0)
		return err_set(e, ERR_INVALID, 0, "%s: '%s' is neither keep nor node", key, value);
	return 0;
}

static int parse_one(struct ownership_spec *spec, const char *key, const char *value, struct err *e)
{
	const char *name = key + strlen(PREFIX);

	if (strcasecmp(name, "owner") == 0) {
		spec->has_owner = true;
		return own_parse_id(key, value, &spec->owner, e);
	}
	if (strcasecmp(name, "fs-group") == 0) {
		spec->has_group = true;
		return own_parse_id(key, value, &spec->group, e);
	}
	if (strcasecmp(name, "mode") == 0) {
		spec->has_mode = true;
		return own_parse_mode(key, value, &spec->mode, e);
	}
	if (strcasecmp(name, "fs-group-change") == 0)
		return own_parse_change(key, value, &spec->change, e);
	if (strcasecmp(name, "ownership-method") == 0)
		return own_parse_method(key, value, &spec->method, e);
	if (strcasecmp(name, "heal") == 0)
		return check_heal(key, value, e);
	return err_set(e, ERR_INVALID, 0,
		       "unknown key '%s'; there are nssup.owner, nssup.fs-group, nssup.mode, "
		       "nssup.fs-group-change, nssup.ownership-method, nssup.heal, " KEY_FS_TYPE
		       " and " KEY_MOUNT_FLAG,
		       key);
}

int keys_parse(struct ownership_spec *spec, struct wire_span message, uint32_t field, struct err *e)
{
	for (struct wire_span key, value; next_key(&message, field, &key, &value);) {
		char key_text[80], value_text[80];

		if (keys_is_named(key, KEY_FS_TYPE) || keys_is_named(key, KEY_MOUNT_FLAG))
			continue;
		value = without_newline(value);
		text_escape(key_text, sizeof key_text, (const char *)key.data, key.size);
		if (value.size >= sizeof value_text)
			return err_set(e, ERR_INVALID, 0, "%s: the value is too long", key_text);
		text_escape(value_text, sizeof value_text, (const char *)value.data, value.size);
		if (*value_text && parse_one(spec, key_text, value_text, e) < 0)
			return -1;
	}
	return 0;
}

bool keys_want_keeper(struct wire_span message, uint32_t field, bool otherwise)
{
	struct wire_span value = keys_find(message, field, PREFIX "heal");

	return value.size > 0 ? keys_is_named(value, "keep") : otherwise;
}
