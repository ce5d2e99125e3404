#include "supervisor/volume/request/entries.h"

#include <string.h>

#include "nsutil/yaml.h"

void entries_copy(struct wire_buffer *out, uint32_t to, struct wire_span message, uint32_t from)
{
	for (struct wire_span bytes; wire_next_bytes(&message, from, &bytes);)
		wire_put_bytes(out, to, bytes.data, bytes.size);
}

void entries_from_json(struct wire_buffer *out, uint32_t to, json_t *object)
{
	const char *key;
	json_t *value;

	json_object_foreach(object, key, value)
		wire_put_entry(out, to, WIRE_SPAN(key, strlen(key)),
			       WIRE_SPAN(json_string_value(value), json_string_length(value)));
}

static int fill(json_t *secrets, const struct yaml_node *root, struct err *e)
{
	if (root->kind != YAML_KIND_MAP || root->count == 0)
		return yaml_fail(e, root, "expected secrets, one 'name: value' on each line");
	for (const struct yaml_node *member = root->first; member; member = member->next) {
		if (!member->text)
			return yaml_expect(member, YAML_KIND_TEXT, e);
		if (json_object_set_new(secrets, member->key, json_string(member->text)) < 0)
			return err_nomem(e);
	}
	return 0;
}

json_t *secrets_read(const char *path, struct err *e)
{
	AUTO_YAML struct yaml_node *root = yaml_tree_read(path, e);
	json_auto_t *secrets = root ? json_object() : NULL;

	if (root && fill(secrets, root, e) == 0)
		return json_incref(secrets);
	err_prepend(e, "--secrets");
	return NULL;
}

int entries_read_secrets(struct wire_buffer *out, const char *path, struct err *e)
{
	json_auto_t *secrets = secrets_read(path, e);

	if (!secrets)
		return -1;
	entries_from_json(out, ENTRIES_FIELD, secrets);
	return out->failed ? err_nomem(e) : 0;
}
