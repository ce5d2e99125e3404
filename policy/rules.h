/* rules.h: reads a file's lists of rules on top of what a profile has inherited.
 *
 * `depth` tells this file from the others in the chain. After a failure
 * the profile is fit only to be freed. */
#pragma once

#include "nsutil/yaml.h"
#include "policy/profile.h"

/* Each may be NULL. */
struct rule_lists {
	const struct yaml_node *capabilities, *broker, *syscalls, *modules;
};

int rules_read(struct profile *profile, const struct rule_lists *lists, unsigned depth,
	       struct err *e);
