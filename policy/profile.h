/* profile.h: what a plugin may do, as plain data.
 *
 * A profile is a YAML file, built in or on disk; docs/reference/profiles.md has the format.
 * Loading follows `extends` and leaves one rule for each capability and system call. Nothing
 * here depends on the architecture or touches the process: confine.h applies a profile. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "nsutil/err.h"
#include "policy/grants.h"

#define PROFILE_DEFAULT "default"

enum {
	PROFILE_VERSION = 1,
	PROFILE_MAX_FILES = 8, /* in a chain of `extends` */
	PROFILE_CAPABILITY_COUNT = 64,
	PROFILE_MAX_MODULES = 32,
	PROFILE_MODULE_NAME_SIZE = 56,
	PROFILE_SYSCALL_NAME_SIZE = 32
};

/* Holds if (argument number `arg` & mask) == equals. With a mask of 0 it always holds. */
struct profile_condition {
	unsigned arg;
	uint64_t mask, equals;
};

/* One entry of a file's `capabilities`, `syscalls` or `modules`. */
struct profile_rule {
	bool allow;
	bool names_all;                /* written as `all` */
	int error;                     /* the errno of a refused call */
	struct profile_condition when; /* an allowed call for which this does not hold is refused */
	char *reason;                  /* NULL if a refusal gives none */
	char *origin;                  /* "FILE:LINE" */
	unsigned depth;                /* of its file: 0 is the one loaded, 1 the one it extends */
	struct profile_rule *next;     /* for profile_free() */
};

struct profile_syscall {
	char name[PROFILE_SYSCALL_NAME_SIZE];
	const struct profile_rule *rule;
};

struct profile_module {
	char name[PROFILE_MODULE_NAME_SIZE]; /* as /sys/module spells it: _ for - */
	const struct profile_rule *rule;
};

/* One name under `broker`. Its rule allows it, or takes an inherited grant back. */
struct profile_grant {
	enum grant_kind kind;
	const struct profile_rule *rule;
	struct profile_grant *next;
	char name[];
};

struct profile {
	char *name;                     /* as given to profile_load() */
	char *description;              /* or NULL */
	char *files[PROFILE_MAX_FILES]; /* by depth; NULL for one that is built in */

	/* By capability number: the rule that decides it. NULL is a refusal too. */
	const struct profile_rule *capabilities[PROFILE_CAPABILITY_COUNT];

	/* Sorted, each name once; some may not exist on this architecture. */
	struct profile_syscall *syscalls;
	size_t syscall_count;
	/* For every other call: never NULL, and without a condition. */
	const struct profile_rule *other_syscalls;

	/* For modules.h, each once, inherited ones first. With any, nssup needs CAP_SYS_MODULE. */
	struct profile_module modules[PROFILE_MAX_MODULES];
	size_t module_count;

	/* The plugin's mounts go through the broker, and it runs in the sandbox. */
	bool brokered;
	bool hotplug;                 /* its /dev shows devices that appear later */
	struct profile_grant *grants; /* each once, inherited ones first */

	struct profile_rule *rules; /* owns them */
};

/* Loads a built-in profile by name, or a file if `name` holds a slash or ends in .yaml or .yml.
 * Returns NULL on failure; a fault in the profile is ERR_INVALID and names the file and line. */
struct profile *profile_load(const char *name, struct err *e);
bool profile_name_is_file(const char *name);
/* Accepts NULL. */
void profile_free(struct profile *profile);

DEFINE_CLEANUP(struct profile *, profile_free)
#define AUTO_PROFILE __attribute__((cleanup(profile_free_indirect)))

static inline bool profile_rule_always_allows(const struct profile_rule *rule)
{
	return rule->allow && !rule->when.mask;
}

/* Whether the system call `name` could make a user namespace under that rule. */
bool profile_rule_allows_user_namespace(const struct profile_rule *rule, const char *name);

/* The granted capabilities, one bit each. */
uint64_t profile_capability_mask(const struct profile *profile);
/* The rule that decides the system call of this name. Never NULL. */
const struct profile_rule *profile_syscall_rule(const struct profile *profile, const char *name);
/* Makes `rule` decide that call, whose name must fit. Returns 0, or -1 if out of memory. */
int profile_set_syscall(struct profile *profile, const char *name, const struct profile_rule *rule);
/* The grants that are in force. False if they do not fit, which profile_load() has ruled out. */
bool profile_pack_grants(const struct profile *profile, struct grants *grants);
/* The rule that decides that name, or NULL. */
const struct profile_rule *profile_grant_rule(const struct profile *profile, enum grant_kind kind,
					      const char *name);
/* Makes `rule` decide it. Returns 0, or -1 if out of memory. */
int profile_set_grant(struct profile *profile, enum grant_kind kind, const char *name,
		      const struct profile_rule *rule);
void profile_drop_grants(struct profile *profile);
/* False if every system call is allowed, so that no filter is needed. */
bool profile_filters_syscalls(const struct profile *profile);
/* True if the profile takes anything away. Such a profile also means no_new_privs. */
bool profile_confines(const struct profile *profile);
