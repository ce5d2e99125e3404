/* defaults.h: the fs type and mount flags of a volume whose orchestrator gives none. Pure.
 *
 * The request is strongest, then the volume's keys, then the options. A raw block volume gets
 * neither: with them, a plugin would format it. */
#pragma once

#include "proto/wire.h"
#include "supervisor/config/settings.h"
#include "supervisor/config/value.h"

struct mount_defaults {
	char fs_type[FS_TYPE_SIZE];    /* may be empty */
	struct wire_span flags_of_key; /* within the message that was read */
	const struct text_list *flags_of_options;
	bool fs_type_is_option, gave_fs_type;
};

/* Reads the keys in map `field` of `message`; none for 0. ERR_INVALID names a bad one. */
int defaults_read(struct mount_defaults *defaults, const struct settings *settings,
		  struct wire_span message, uint32_t field, struct err *e);

bool defaults_are_empty(const struct mount_defaults *defaults);

/* For wire_rewrite(): appends a VolumeCapability with what it lacks. `arg` is the defaults. */
wire_edit_fn defaults_fill;

/* Appends to a new volume's context, map `field`, the type that the option has given it. So the
 * volume keeps that type on a node whose option names another. */
void defaults_put_key(struct wire_buffer *out, uint32_t field,
		      const struct mount_defaults *defaults);
