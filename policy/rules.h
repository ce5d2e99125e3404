/* rules.h: reads a file's lists of rules on top of what a profile has inherited.
 *
 * `list` may be NULL, and `depth` tells this file from the others in the chain. After a failure
 * the profile is fit only to be freed. */
#pragma once

#include "nsutil/yaml.h"
#include "policy/profile.h"

int rules_read_capabilities(struct profile *profile, const struct yaml_node *list, unsigned depth,
			    struct err *e);
int rules_read_broker(struct profile *profile, const struct yaml_node *map, unsigned depth,
		      struct err *e);
int rules_read_syscalls(struct profile *profile, const struct yaml_node *list, unsigned depth,
			struct err *e);
int rules_read_modules(struct profile *profile, const struct yaml_node *list, unsigned depth,
		       struct err *e);
