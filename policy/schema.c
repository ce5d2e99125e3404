#include "policy/schema.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "nsutil/text.h"

static int unknown_key(const struct yaml_node *member, const struct schema_key *keys, size_t count,
		       struct err *e)
{
	char names[256] = "";

	for (size_t i = 0; i < count; i++)
		text_append(names, sizeof names, ", ", "%s", keys[i].name);
	return yaml_fail(e, member, "unknown key '%.64s'; the keys here are %s", member->key,
			 names);
}

int schema_members(const struct yaml_node *map, const struct schema_key *keys, size_t count,
		   struct err *e)
{
	for (size_t i = 0; i < count; i++)
		*keys[i].member = NULL;
	if (yaml_expect(map, YAML_KIND_MAP, e) < 0)
		return -1;

	for (const struct yaml_node *member = map->first; member; member = member->next) {
		size_t i = 0;

		while (i < count && strcasecmp(keys[i].name, member->key) != 0)
			i++;
		if (i == count)
			return unknown_key(member, keys, count, e);
		if (*keys[i].member)
			return yaml_fail(e, member, "'%s' is given twice", keys[i].name);
		*keys[i].member = member;
	}
	return 0;
}

int schema_number(const struct yaml_node *member, uint64_t max, uint64_t *value, struct err *e)
{
	if (yaml_expect(member, YAML_KIND_TEXT, e) < 0)
		return -1;

	const char *text = member->text;
	/* YAML 1.1 and 1.2 disagree on whether a leading zero means octal. */
	bool ambiguous = text[0] == '0' && isdigit((unsigned char)text[1]);
	char *end;

	errno = 0;
	*value = strtoull(text, &end, 0);
	if (!isdigit((unsigned char)text[0]) || ambiguous || *end || errno || *value > max)
		return yaml_fail(e, member,
				 "'%s' must be a decimal or 0x number from 0 to %" PRIu64
				 ", not '%.64s'",
				 member->key, max, text);
	return 0;
}

int schema_flag(const struct yaml_node *member, bool *value, struct err *e)
{
	const char *text = member->text ?: "";

	*value = strcasecmp(text, "true") == 0;
	if (!*value && strcasecmp(text, "false") != 0)
		return yaml_fail(e, member, "'%s' must be true or false", member->key);
	return 0;
}

int schema_text(const struct yaml_node *member, char **copy, struct err *e)
{
	if (!member || member->kind == YAML_KIND_NULL)
		return 0;
	if (yaml_expect(member, YAML_KIND_TEXT, e) < 0)
		return -1;
	if (!member->text[strspn(member->text, " \t\r\n")])
		return 0;
	*copy = strdup(member->text);
	return *copy ? 0 : err_nomem(e);
}
