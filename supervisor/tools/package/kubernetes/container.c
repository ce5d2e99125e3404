#include "supervisor/tools/package/kubernetes/container.h"

#include <string.h>

#include "nsutil/path.h"
#include "supervisor/config/value.h"
#include "supervisor/tools/package/kubernetes/pod.h"

#define DEFAULT_CSI_ADDRESS "/run/csi/socket"

enum {
	WORD_SIZE = 512 /* variables that quote each other could otherwise fill the memory */
};

static json_t *expand(const json_t *variables, const char *text)
{
	char word[WORD_SIZE];
	size_t length = 0;

	while (*text && length < sizeof word - 1) {
		size_t span = strncmp(text, "$(", 2) == 0 ? strcspn(text + 2, "$)") : 0;
		const char *value =
			span && text[2 + span] == ')'
				? json_string_value(json_object_getn(variables, text + 2, span))
				: NULL;

		if (value) {
			length += snprintf(word + length, sizeof word - length, "%s", value);
			text += span + 3;
		} else {
			word[length++] = *text;
			text += strncmp(text, "$$", 2) == 0 ? 2 : 1;
		}
	}
	return json_stringn_nocheck(word, length < sizeof word ? length : sizeof word - 1);
}

bool container_is_wrapped(const struct yaml_node *node)
{
	const struct yaml_node *program = yaml_items_of(node, "command");

	return program && program->text && strcmp(program->text, POD_NSSUP) == 0;
}

/* Some drivers put their sidecars into their own image, so the program counts as well. */
static enum container_role find_role(const struct container *container)
{
	static const struct {
		const char *name;
		enum container_role role;
	} sidecars[] = {
		{ "livenessprobe", ROLE_LIVENESS },
		{ "liveness-probe", ROLE_LIVENESS },
		{ "csi-provisioner", ROLE_PROVISIONER },
		{ "external-provisioner", ROLE_PROVISIONER },
		{ "attacher", ROLE_OTHER_SIDECAR },
		{ "resizer", ROLE_OTHER_SIDECAR },
		{ "snapshotter", ROLE_OTHER_SIDECAR },
		{ "health-monitor", ROLE_OTHER_SIDECAR },
		{ "-proxy", ROLE_OTHER_SIDECAR },
	};
	const char *program = json_string_value(json_array_get(container->words, 0)) ?: "-";
	const char *image = strrchr(container->image, '/') ?: container->image;

	if (container_is_wrapped(container->node))
		return ROLE_WRAPPED;
	if (words_flag(container->words, REGISTRATION_FLAG))
		return ROLE_REGISTRAR;
	if (container_shares(container, NULL))
		return ROLE_UNKNOWN;
	for (size_t i = 0; i < ARRAY_SIZE(sidecars); i++)
		if (strstr(image, sidecars[i].name) ||
		    (*program != '-' && strstr(program, sidecars[i].name)))
			return sidecars[i].role;
	return ROLE_UNKNOWN;
}

int container_read(struct container *container, const struct yaml_node *node, struct err *e)
{
	static const char *const lists[] = { "command", "args" };

	*container = (struct container){ .node = node,
					 .name = yaml_text_of(node, "name"),
					 .image = yaml_text_of(node, "image"),
					 .words = json_array(),
					 .variables = json_object() };
	if (!container->words || !container->variables)
		return err_nomem(e);
	YAML_FOREACH(variable, node, "env") {
		const char *value = yaml_text_of(variable, "value");

		if (*value && json_object_set_new_nocheck(container->variables,
							  yaml_text_of(variable, "name"),
							  expand(container->variables, value)) < 0)
			return err_nomem(e);
	}
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		YAML_FOREACH(word, node, lists[i])
			if (json_array_append_new(container->words, expand(container->variables,
									   word->text ?: "")) < 0)
				return err_nomem(e);
	container->role = find_role(container);
	return 0;
}

void container_clear(struct container *container)
{
	json_decref(container->words);
	json_decref(container->variables);
}

static bool clean_path(char clean[PATH_MAX], const char *path)
{
	return path_clean(clean, path, strlen(path), &(struct err){ 0 }) == 0;
}

bool container_shares(const struct container *container, const char *path)
{
	char point[PATH_MAX];

	YAML_FOREACH(mount, container->node, "volumeMounts")
		if (strcmp(yaml_text_of(mount, "mountPropagation"), "Bidirectional") == 0 &&
		    clean_path(point, yaml_text_of(mount, "mountPath")) &&
		    (!path || path_below(point, path)))
			return true;
	return false;
}

bool container_mounts(const struct container *container, const char *volume, char path[PATH_MAX])
{
	YAML_FOREACH(mount, container->node, "volumeMounts")
		if (strcmp(yaml_text_of(mount, "name"), volume) == 0 &&
		    clean_path(path, yaml_text_of(mount, "mountPath")))
			return true;
	return false;
}

static bool has_last_name(const json_t *word, const char *name)
{
	const char *slash = strrchr(json_string_value(word), '/');

	return slash && strcmp(slash + 1, name) == 0;
}

bool container_names_file(const struct container *container, const char *name)
{
	const char *variable;
	json_t *word;
	size_t i;

	json_array_foreach(container->words, i, word)
		if (has_last_name(word, name))
			return true;
	json_object_foreach(container->variables, variable, word)
		if (has_last_name(word, name))
			return true;
	return false;
}

const char *container_variable(const struct container *container, const char *name)
{
	return json_string_value(json_object_get(container->variables, name)) ?: "";
}

bool container_find_socket(const struct container *sidecar, struct socket_address *address)
{
	const char *path = words_flag(sidecar->words, "csi-address") ?: DEFAULT_CSI_ADDRESS;
	char point[PATH_MAX];

	address->volume = NULL;
	address->mount_length = 0;
	if (value_socket(path, &path, &(struct err){ 0 }) < 0 || !clean_path(address->path, path))
		return false;
	YAML_FOREACH(mount, sidecar->node, "volumeMounts")
		if (clean_path(point, yaml_text_of(mount, "mountPath")) &&
		    strlen(point) > address->mount_length && strcmp(point, "/") != 0 &&
		    *(path_below(point, address->path) ?: "")) {
			address->volume = yaml_text_of(mount, "name");
			address->mount_length = strlen(point);
		}
	return address->volume;
}
