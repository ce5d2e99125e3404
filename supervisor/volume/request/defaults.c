#include "supervisor/volume/request/defaults.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/mount/options.h"
#include "nsutil/secret.h"
#include "nsutil/text.h"
#include "proto/fields.h"
#include "supervisor/volume/request/keys.h"

enum {
	FLAGS_MAX = 4096 /* what mount(2) takes */
};

/* The flags may hold a password, so they are not quoted. */
static int check_flags(struct wire_span flags, struct err *e)
{
	if (flags.size >= FLAGS_MAX)
		return err_set(e, ERR_INVALID, 0, KEY_MOUNT_FLAG ": the value is too long");
	for (size_t i = 0, length; i < flags.size; i += length) {
		length = text_utf8_length((const char *)flags.data + i, flags.size - i);
		if (length == 0 || flags.data[i] < ' ')
			return err_set(e, ERR_INVALID, 0,
				       KEY_MOUNT_FLAG ": the value must be one line of text, with "
						      "commas between the flags");
	}
	return 0;
}

/* A plugin with such a key of its own may prefer the capability's type, and format with it. */
static bool has_plugins_fs_type(struct wire_span message, uint32_t field)
{
	static const char *const names[] = { "fstype", "fs_type", "fs-type" };

	for (struct wire_span entry, key, value; wire_next_bytes(&message, field, &entry);) {
		if (wire_entry(entry, &key, &value) < 0 || value.size == 0)
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(names); i++)
			if (keys_is_named(key, names[i]))
				return true;
	}
	return false;
}

int defaults_read(struct mount_defaults *defaults, const struct settings *settings,
		  struct wire_span message, uint32_t field, struct err *e)
{
	struct wire_span type = keys_find(message, field, KEY_FS_TYPE);
	const char *option = has_plugins_fs_type(message, field) ? NULL : settings->default_fs_type;
	char text[2 * FS_TYPE_SIZE];

	*defaults = (struct mount_defaults){
		.flags_of_key = keys_find(message, field, KEY_MOUNT_FLAG),
		.flags_of_options = &settings->default_mount_flags,
		.fs_type_is_option = type.size == 0,
	};
	text_escape(text, sizeof text, (const char *)type.data, type.size);
	if (type.size == 0)
		snprintf(defaults->fs_type, sizeof defaults->fs_type, "%s", option ?: "");
	else if (value_fs_type(text, defaults->fs_type, e) < 0)
		return err_wrap(e, KEY_FS_TYPE);
	return check_flags(defaults->flags_of_key, e);
}

/* Plugins look for a flag such as "ro" only as a whole entry. */
static void put_flags(struct wire_buffer *mount, const char *list)
{
	size_t length;

	for (const char *flag; (flag = mount_options_next(&list, &length));)
		wire_put_bytes(mount, MOUNT_FLAGS, flag, length);
	/* What is no option is the plugin's to refuse. */
	if (*list)
		wire_put_bytes(mount, MOUNT_FLAGS, list, strlen(list));
}

static bool has_flags(struct wire_span mount)
{
	for (struct wire_span flag; wire_next_bytes(&mount, MOUNT_FLAGS, &flag);)
		if (flag.size > 0)
			return true;
	return false;
}

static int fill_mount(struct wire_buffer *out, struct wire_span mount, void *arg)
{
	struct mount_defaults *defaults = arg;
	const struct text_list *options = defaults->flags_of_options;

	wire_append(out, mount.data, mount.size);
	if (*defaults->fs_type && wire_find(mount, MOUNT_FS_TYPE).size == 0) {
		wire_put_bytes(out, MOUNT_FS_TYPE, defaults->fs_type, strlen(defaults->fs_type));
		defaults->gave_fs_type = true;
	}
	if (!has_flags(mount)) {
		struct wire_span key = defaults->flags_of_key;
		AUTO_SECRET char *flags = strndup((const char *)key.data, key.size);

		if (!flags)
			return -1;
		put_flags(out, flags);
		for (size_t i = 0; !*flags && i < options->count; i++)
			put_flags(out, options->items[i]);
	}
	return out->failed ? -1 : 0;
}

bool defaults_are_empty(const struct mount_defaults *defaults)
{
	return !*defaults->fs_type && defaults->flags_of_key.size == 0 &&
	       defaults->flags_of_options->count == 0;
}

int defaults_fill(struct wire_buffer *out, struct wire_span capability, void *defaults)
{
	return wire_rewrite(out, capability, CAPABILITY_MOUNT, fill_mount, defaults);
}

void defaults_put_key(struct wire_buffer *out, uint32_t field,
		      const struct mount_defaults *defaults)
{
	if (defaults->gave_fs_type && defaults->fs_type_is_option)
		wire_put_entry(out, field, WIRE_SPAN(KEY_FS_TYPE, strlen(KEY_FS_TYPE)),
			       WIRE_SPAN(defaults->fs_type, strlen(defaults->fs_type)));
}
