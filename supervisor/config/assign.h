/* assign.h: stores one value in the field of one option. For the files of this folder.
 *
 * `label` is the option as the user spelled it, and begins every error. */
#pragma once

#include "nsutil/yaml.h"
#include "supervisor/config/options.h"

/* Replaces the value, or adds one item to a repeatable option. */
int assign_text(struct settings *settings, const struct option_spec *option, const char *label,
		const char *text, struct err *e);

/* The same from a single value, a list or, for pairs, a map. Errors carry the file and line. */
int assign_yaml(struct settings *settings, const struct option_spec *option, const char *label,
		const struct yaml_node *node, struct err *e);

/* Adds every item of a repeatable option's variable. */
int assign_list(struct settings *settings, const struct option_spec *option, const char *label,
		const char *text, struct err *e);

/* Frees what the field points to, and empties it. */
void assign_clear(struct settings *settings, const struct option_spec *option);

/* Says whether `source` may set the option, and if so records it, dropping a value of lower
 * precedence. */
bool assign_claim(struct settings *settings, const struct option_spec *option,
		  enum setting_source source);
