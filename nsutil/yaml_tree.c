/* The part of yaml.h that looks at a finished tree, and frees it. */
#include "nsutil/yaml.h"

#include <string.h>

#include "nsutil/secret.h"

void yaml_tree_free(struct yaml_node *root)
{
	for (struct yaml_node *next; root; root = next) {
		next = root->next;
		yaml_tree_free(root->first);
		secret_free(root->key);
		secret_free(root->text);
		secret_free(root->tag);
		free(root);
	}
}

const struct yaml_node *yaml_member(const struct yaml_node *map, const char *key)
{
	const struct yaml_node *found = NULL, *merged = NULL;

	if (!map || map->kind != YAML_KIND_MAP)
		return NULL;
	for (const struct yaml_node *member = map->first; member; member = member->next)
		if (strcmp(member->key, key) == 0)
			found = member;
		else if (member->key_plain && strcmp(member->key, "<<") == 0)
			merged = member;
	if (found || !merged || merged->kind != YAML_KIND_LIST)
		return found ?: yaml_member(merged, key);
	for (const struct yaml_node *item = merged->first; item && !found; item = item->next)
		found = yaml_member(item, key);
	return found;
}

const char *yaml_text_of(const struct yaml_node *map, const char *key)
{
	const struct yaml_node *node = yaml_member(map, key);

	return node && node->kind == YAML_KIND_TEXT ? node->text : "";
}

const struct yaml_node *yaml_items_of(const struct yaml_node *map, const char *key)
{
	const struct yaml_node *node = yaml_member(map, key);

	return node && node->kind == YAML_KIND_LIST ? node->first : NULL;
}

int yaml_expect(const struct yaml_node *node, enum yaml_kind kind, struct err *e)
{
	static const char *const names[] = {
		[YAML_KIND_NULL] = "nothing",
		[YAML_KIND_TEXT] = "a single value",
		[YAML_KIND_LIST] = "a list",
		[YAML_KIND_MAP] = "a map of 'key: value' lines",
	};

	if (node->kind == kind)
		return 0;
	if (node->key)
		return yaml_fail(e, node, "'%s' must be %s, not %s", node->key, names[kind],
				 names[node->kind]);
	return yaml_fail(e, node, "expected %s, not %s", names[kind], names[node->kind]);
}
