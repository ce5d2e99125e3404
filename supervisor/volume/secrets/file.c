#include "supervisor/volume/secrets/file.h"

#include <string.h>

#include "nsutil/yaml.h"
#include "supervisor/volume/request/request.h"

enum {
	FILE_SET = ENTRIES_FIELD + 1
};

enum {
	SET_VOLUME = 1, /* absent in the shared set */
	SET_VERB,       /* absent if it is for every call */
	SET_ENTRIES
};

static bool has_key(const struct yaml_node *member, const char *key)
{
	return strcasecmp(member->key, key) == 0;
}

static bool holds_a_map(const struct yaml_node *node)
{
	for (const struct yaml_node *member = node->first; member; member = member->next)
		if (member->kind == YAML_KIND_MAP)
			return node->kind == YAML_KIND_MAP;
	return false;
}

static json_t *read_map(const struct yaml_node *node, struct err *e)
{
	json_auto_t *secrets = json_object();

	if (node->kind != YAML_KIND_MAP || node->count == 0) {
		(void)yaml_fail(e, node, "expected secrets, one 'name: value' on each line");
		return NULL;
	}
	for (const struct yaml_node *member = node->first; member; member = member->next) {
		if (!member->text) {
			yaml_expect(member, YAML_KIND_TEXT, e);
			return NULL;
		}
		if (json_object_set_new(secrets, member->key, json_string(member->text)) < 0) {
			(void)err_nomem(e);
			return NULL;
		}
	}
	return json_incref(secrets);
}

static int add_set(json_t *sets, const char *volume, const char *verb, const struct yaml_node *node,
		   struct err *e)
{
	json_t *secrets = read_map(node, e);

	if (!secrets)
		return -1;

	json_t *set = json_pack("{s:s*, s:s*, s:o}", "volume", volume, "verb", verb, SECRETS_PLAIN,
				secrets);
	return json_array_append_new(sets, set) < 0 ? err_nomem(e) : 0;
}

static int add_volume(json_t *sets, const struct yaml_node *volume, struct err *e)
{
	if (!*volume->key)
		return yaml_fail(e, volume, "expected a volume's id or name");
	if (!holds_a_map(volume))
		return add_set(sets, volume->key, NULL, volume, e);
	for (const struct yaml_node *member = volume->first; member; member = member->next) {
		enum level level = has_key(member, "stage") ? LEVEL_STAGE : LEVEL_PUBLISH;
		const char *verb = request_layouts[level].setup_verb;

		if (!has_key(member, verb))
			return yaml_fail(e, member,
					 "expected either secrets, or only 'stage' and 'publish' "
					 "with secrets beneath them");
		if (add_set(sets, volume->key, verb, member, e) < 0)
			return -1;
	}
	return 0;
}

static int add_volumes(json_t *sets, const struct yaml_node *volumes, struct err *e)
{
	if (yaml_expect(volumes, YAML_KIND_MAP, e) < 0)
		return -1;
	for (const struct yaml_node *volume = volumes->first; volume; volume = volume->next)
		if (add_volume(sets, volume, e) < 0)
			return -1;
	return 0;
}

static json_t *read_sets(const struct yaml_node *root, struct err *e)
{
	json_auto_t *sets = json_array();

	for (const struct yaml_node *member = root->first; member; member = member->next) {
		int result;

		if (has_key(member, "volumes"))
			result = add_volumes(sets, member, e);
		else if (has_key(member, "shared"))
			result = add_set(sets, NULL, NULL, member, e);
		else
			result =
				yaml_fail(e, member,
					  "expected either one 'name: value' on each line, or only "
					  "'volumes' and 'shared' with secrets beneath them");
		if (result < 0)
			return NULL;
	}
	return json_incref(sets);
}

int secrets_file_read(json_t *request, const char *path, struct err *e)
{
	AUTO_YAML struct yaml_node *root = yaml_tree_read(path, e);

	if (!root)
		return err_wrap(e, "--secrets");

	/* No value of a plain file is a map, so it may have any key. */
	bool plain = !holds_a_map(root);
	json_t *content = plain ? read_map(root, e) : read_sets(root, e);
	if (!content)
		return err_wrap(e, "--secrets");
	if (json_object_set_new(request, plain ? SECRETS_PLAIN : SECRETS_SETS, content) < 0)
		return err_nomem(e);
	return 0;
}

static void put_text(struct wire_buffer *out, uint32_t number, json_t *text)
{
	if (json_is_string(text))
		wire_put_bytes(out, number, json_string_value(text), json_string_length(text));
}

int secrets_file_encode(struct wire_buffer *out, json_t *request)
{
	json_t *set;
	size_t i;

	entries_from_json(out, ENTRIES_FIELD, json_object_get(request, SECRETS_PLAIN));
	json_array_foreach(json_object_get(request, SECRETS_SETS), i, set) {
		AUTO_WIRE struct wire_buffer message = { 0 };
		AUTO_WIRE struct wire_buffer entries = { 0 };

		entries_from_json(&entries, ENTRIES_FIELD, json_object_get(set, SECRETS_PLAIN));
		put_text(&message, SET_VOLUME, json_object_get(set, "volume"));
		put_text(&message, SET_VERB, json_object_get(set, "verb"));
		wire_put_bytes(&message, SET_ENTRIES, entries.data, entries.size);
		wire_put_bytes(out, FILE_SET, message.data, message.size);
		if (entries.failed || message.failed)
			return -1;
	}
	return out->failed ? -1 : 0;
}

struct wire_span secrets_file_plain(struct wire_span file)
{
	struct wire_span rest = file;
	struct wire_field first;

	if (wire_next(&rest, &first) > 0 && first.number == ENTRIES_FIELD)
		return file;
	return WIRE_SPAN(NULL, 0);
}

/* As for `recover`, one volume's name wins over another's id. */
static bool means(struct wire_span label, const struct volume_table *volumes,
		  const struct volume *volume)
{
	return wire_span_is(label, volume->name) ||
	       (wire_span_is(label, volume->id) && !volume_by_name(volumes, volume->id));
}

struct wire_span secrets_file_declared(struct wire_span file, const struct volume_table *volumes,
				       const struct volume *volume, enum level level)
{
	struct wire_span shared = WIRE_SPAN(NULL, 0);
	struct wire_field set;

	while (wire_next(&file, &set) > 0 && set.number == FILE_SET) {
		struct wire_span name = wire_find(set.value, SET_VOLUME);
		struct wire_span verb = wire_find(set.value, SET_VERB);

		if (name.size == 0)
			shared = wire_find(set.value, SET_ENTRIES);
		else if (means(name, volumes, volume) &&
			 (verb.size == 0 || wire_span_is(verb, request_layouts[level].setup_verb)))
			return wire_find(set.value, SET_ENTRIES);
	}
	return shared;
}
