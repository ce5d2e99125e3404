#include "supervisor/config/assign.h"

#include <string.h>

#include "nsutil/secret.h"
#include "supervisor/config/value.h"

enum {
	MAX_ITEMS = 1024
};

static void *field_of(struct settings *settings, const struct option_spec *option)
{
	return (char *)settings + option->offset;
}

static int set_text(char **field, const char *text, struct err *e)
{
	char *copy = strdup(text);

	if (!copy)
		return err_nomem(e);
	free(*field);
	*field = copy;
	return 0;
}

static int check_absolute(const char *path, struct err *e)
{
	if (*path != '/')
		return err_set(e, ERR_INVALID, 0, "'%s' is not an absolute path", path);
	return 0;
}

static int set_fs_type(char **field, const char *text, struct err *e)
{
	char type[FS_TYPE_SIZE];

	return value_fs_type(text, type, e) < 0 ? -1 : set_text(field, type, e);
}

static int check_room(size_t count, struct err *e)
{
	if (count == MAX_ITEMS)
		return err_set(e, ERR_INVALID, 0, "more than the limit of %d values", MAX_ITEMS);
	return 0;
}

static int add_text(struct text_list *list, const char *text, struct err *e)
{
	if (check_room(list->count, e) < 0)
		return -1;
	return text_list_add(list, text) < 0 ? err_nomem(e) : 0;
}

static int add_pair(struct pair_list *list, const char *key, size_t key_length, const char *value,
		    struct err *e)
{
	if (check_room(list->count, e) < 0)
		return -1;
	for (size_t i = 0; i < list->count; i++)
		if (strncmp(list->items[i].key, key, key_length) == 0 &&
		    !list->items[i].key[key_length])
			return err_set(e, ERR_INVALID, 0, "the key '%s' is given twice",
				       list->items[i].key);

	struct pair *items = reallocarray(list->items, list->count + 1, sizeof *items);
	if (!items)
		return err_nomem(e);
	list->items = items;

	struct pair pair = { strndup(key, key_length), strdup(value) };
	if (!pair.key || !pair.value) {
		free(pair.key);
		secret_free(pair.value);
		return err_nomem(e);
	}
	items[list->count++] = pair;
	return 0;
}

/* The text may hold a password, so it is not quoted. */
static int split_pair(struct pair_list *list, const char *text, struct err *e)
{
	size_t key_length = strcspn(text, "=");

	if (key_length == 0 || !text[key_length])
		return err_set(e, ERR_INVALID, 0, "value %zu is not of the form KEY=VALUE",
			       list->count + 1);
	return add_pair(list, text, key_length, text + key_length + 1, e);
}

static int set_choice(int *field, const struct option_spec *option, const char *text, struct err *e)
{
	if (value_choice(text, option->value, field, e) < 0)
		return -1;
	*field += option->least;
	return 0;
}

static int set_duration(int64_t *field, const struct option_spec *option, const char *text,
			struct err *e)
{
	int64_t ms;

	if (value_duration(text, &ms, e) < 0)
		return -1;
	if (ms < option->least)
		return err_set(e, ERR_INVALID, 0, "must be at least %dms", option->least);
	*field = ms;
	return 0;
}

static int parse_into(void *field, const struct option_spec *option, const char *text,
		      struct err *e)
{
	switch (option->type) {
	case OPTION_FLAG:
		return value_flag(text, field, e);
	case OPTION_ABSOLUTE:
		return check_absolute(text, e) < 0 ? -1 : set_text(field, text, e);
	case OPTION_SOCKET:
		return value_socket(text, &text, e) < 0 ? -1 : set_text(field, text, e);
	case OPTION_FS_TYPE:
		return set_fs_type(field, text, e);
	case OPTION_CHOICE:
		return set_choice(field, option, text, e);
	case OPTION_DURATION:
		return set_duration(field, option, text, e);
	case OPTION_SIZE:
		return value_size(text, field, e);
	case OPTION_PID:
		return value_pid(text, field, e);
	case OPTION_DIRS:
		return check_absolute(text, e) < 0 ? -1 : add_text(field, text, e);
	case OPTION_TEXTS:
		return add_text(field, text, e);
	case OPTION_PAIRS:
		return split_pair(field, text, e);
	default:
		return set_text(field, text, e);
	}
}

static int mark_given(bool *given, int result)
{
	*given |= result == 0;
	return result;
}

int assign_text(struct settings *settings, const struct option_spec *option, const char *label,
		const char *text, struct err *e)
{
	struct ownership_spec *spec = &settings->ownership;

	if (!*text)
		return err_set(e, ERR_INVALID, 0, "%s: the value is empty", label);
	switch (option->type) {
	case OPTION_OWNER:
		return mark_given(&spec->has_owner, own_parse_id(label, text, &spec->owner, e));
	case OPTION_GROUP:
		return mark_given(&spec->has_group, own_parse_id(label, text, &spec->group, e));
	case OPTION_MODE:
		return mark_given(&spec->has_mode, own_parse_mode(label, text, &spec->mode, e));
	case OPTION_CHANGE:
		return own_parse_change(label, text, &spec->change, e);
	default:
		if (parse_into(field_of(settings, option), option, text, e) < 0)
			return err_wrap(e, "%s", label);
		return 0;
	}
}

static int assign_member(struct pair_list *list, const char *label, const struct yaml_node *member,
			 struct err *e)
{
	if (member->kind != YAML_KIND_NULL && yaml_expect(member, YAML_KIND_TEXT, e) < 0)
		return -1;
	if (add_pair(list, member->key, strlen(member->key), member->text, e) < 0) {
		err_prepend(e, "%s", label);
		return yaml_wrap(e, member);
	}
	return 0;
}

static int assign_scalar(struct settings *settings, const struct option_spec *option,
			 const char *label, const struct yaml_node *node, struct err *e)
{
	if (yaml_expect(node, YAML_KIND_TEXT, e) < 0)
		return -1;
	return assign_text(settings, option, label, node->text, e) < 0 ? yaml_wrap(e, node) : 0;
}

int assign_yaml(struct settings *settings, const struct option_spec *option, const char *label,
		const struct yaml_node *node, struct err *e)
{
	bool pairs = node->kind == YAML_KIND_MAP && option->type == OPTION_PAIRS;
	bool items = node->kind == YAML_KIND_LIST && option_is_repeatable(option);

	if (!pairs && !items)
		return assign_scalar(settings, option, label, node, e);
	for (const struct yaml_node *child = node->first; child; child = child->next)
		if ((pairs ? assign_member(field_of(settings, option), label, child, e)
			   : assign_scalar(settings, option, label, child, e)) < 0)
			return -1;
	return 0;
}

/* Between absolute paths a comma or a colon separates too, as a slash follows it. */
static bool ends_item(const struct option_spec *option, const char *c)
{
	if (option->type == OPTION_DIRS && (*c == ',' || *c == ':')) {
		c += 1 + strspn(c + 1, " \r\n");
		return *c == '/' || !*c;
	}
	return !*c || *c == '\n' || *c == '\r';
}

int assign_list(struct settings *settings, const struct option_spec *option, const char *label,
		const char *text, struct err *e)
{
	if (*text == '[' || *text == '{') {
		AUTO_YAML struct yaml_node *root = yaml_tree_parse(label, text, strlen(text), e);

		return root ? assign_yaml(settings, option, option->name, root, e) : -1;
	}
	while (*(text += strspn(text, " \t\r\n"))) {
		size_t length = 0;

		while (!ends_item(option, text + length))
			length++;

		AUTO_SECRET char *item = strndup(text, length);
		if (!item)
			return err_nomem(e);
		if (assign_text(settings, option, label, item, e) < 0)
			return -1;
		text += length + (text[length] != '\0');
	}
	return 0;
}

void assign_clear(struct settings *settings, const struct option_spec *option)
{
	void *field = field_of(settings, option);

	if (option->type == OPTION_TEXT || option->type == OPTION_ABSOLUTE ||
	    option->type == OPTION_FS_TYPE || option->type == OPTION_SOCKET) {
		free(*(char **)field);
		*(char **)field = NULL;
	} else if (option->type == OPTION_PAIRS) {
		struct pair_list *pairs = field;

		for (size_t i = 0; i < pairs->count; i++) {
			free(pairs->items[i].key);
			secret_free(pairs->items[i].value);
		}
		free(pairs->items);
		*pairs = (struct pair_list){ 0 };
	} else if (option_is_repeatable(option)) {
		text_list_clear(field);
	}
}

bool assign_claim(struct settings *settings, const struct option_spec *option,
		  enum setting_source source)
{
	unsigned char *holder = &settings->sources[option - options];

	if (!(option->scopes & settings->scope) || source < *holder)
		return false;
	if (source > *holder && option_is_repeatable(option))
		assign_clear(settings, option);
	*holder = source;
	return true;
}
