/* schema.h: the shapes of YAML that every part of a profile shares. Errors name file and line. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "nsutil/err.h"
#include "nsutil/yaml.h"

/* A key that a map may hold, and where its member (or NULL) goes. */
struct schema_key {
	const char *name;
	const struct yaml_node **member;
};

/* Sorts the members of `map` into `keys`, ignoring letter case. Any other key is an error. */
int schema_members(const struct yaml_node *map, const struct schema_key *keys, size_t count,
		   struct err *e);

/* Reads a member that is a decimal or 0x number, at most `max`. */
int schema_number(const struct yaml_node *member, uint64_t max, uint64_t *value, struct err *e);

/* Reads a member that is true or false. */
int schema_flag(const struct yaml_node *member, bool *value, struct err *e);

/* Copies a member that is text to *copy, which the caller frees. A blank one leaves it alone. */
int schema_text(const struct yaml_node *member, char **copy, struct err *e);
