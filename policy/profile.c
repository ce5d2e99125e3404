#include "policy/profile.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

void profile_free(struct profile *profile)
{
	if (!profile)
		return;
	while (profile->rules) {
		struct profile_rule *rule = profile->rules;

		profile->rules = rule->next;
		free(rule->reason);
		free(rule->origin);
		free(rule);
	}
	profile_drop_grants(profile);
	free(profile->syscalls);
	for (size_t i = 0; i < ARRAY_SIZE(profile->files); i++)
		free(profile->files[i]);
	free(profile->description);
	free(profile->name);
	free(profile);
}

uint64_t profile_capability_mask(const struct profile *profile)
{
	uint64_t mask = 0;

	for (unsigned number = 0; number < PROFILE_CAPABILITY_COUNT; number++)
		if (profile->capabilities[number] && profile->capabilities[number]->allow)
			mask |= UINT64_C(1) << number;
	return mask;
}

/* Leaves in *index where the name stands, or where it belongs. */
static bool find_syscall(const struct profile *profile, const char *name, size_t *index)
{
	size_t low = 0, high = profile->syscall_count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (strcmp(profile->syscalls[middle].name, name) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	*index = low;
	return low < profile->syscall_count && strcmp(profile->syscalls[low].name, name) == 0;
}

const struct profile_rule *profile_syscall_rule(const struct profile *profile, const char *name)
{
	size_t index;

	return find_syscall(profile, name, &index) ? profile->syscalls[index].rule
						   : profile->other_syscalls;
}

int profile_set_syscall(struct profile *profile, const char *name, const struct profile_rule *rule)
{
	enum {
		GROWTH = 512
	};
	size_t index, count = profile->syscall_count;
	struct profile_syscall *calls = profile->syscalls;

	if (!find_syscall(profile, name, &index)) {
		if (count % GROWTH == 0) {
			calls = reallocarray(calls, count + GROWTH, sizeof(*calls));
			if (!calls)
				return -1;
			profile->syscalls = calls;
		}
		memmove(&calls[index + 1], &calls[index], (count - index) * sizeof(*calls));
		snprintf(calls[index].name, sizeof(calls[index].name), "%s", name);
		profile->syscall_count++;
	}
	calls[index].rule = rule;
	return 0;
}

bool profile_pack_grants(const struct profile *profile, struct grants *grants)
{
	*grants = (struct grants){ 0 };
	for (const struct profile_grant *grant = profile->grants; grant; grant = grant->next)
		if (grant->rule->allow && !grants_add(grants, grant->kind, grant->name))
			return false;
	return true;
}

static bool is_grant(const struct profile_grant *grant, enum grant_kind kind, const char *name)
{
	return grant->kind == kind && strcmp(grant->name, name) == 0;
}

const struct profile_rule *profile_grant_rule(const struct profile *profile, enum grant_kind kind,
					      const char *name)
{
	for (const struct profile_grant *grant = profile->grants; grant; grant = grant->next)
		if (is_grant(grant, kind, name))
			return grant->rule;
	return NULL;
}

int profile_set_grant(struct profile *profile, enum grant_kind kind, const char *name,
		      const struct profile_rule *rule)
{
	struct profile_grant **slot = &profile->grants;
	size_t size = strlen(name) + 1;

	while (*slot && !is_grant(*slot, kind, name))
		slot = &(*slot)->next;
	if (!*slot && !(*slot = calloc(1, sizeof(**slot) + size)))
		return -1;
	(*slot)->kind = kind;
	(*slot)->rule = rule;
	memcpy((*slot)->name, name, size);
	return 0;
}

void profile_drop_grants(struct profile *profile)
{
	for (struct profile_grant *grant; (grant = profile->grants); free(grant))
		profile->grants = grant->next;
}

bool profile_filters_syscalls(const struct profile *profile)
{
	for (size_t i = 0; i < profile->syscall_count; i++)
		if (!profile_rule_always_allows(profile->syscalls[i].rule))
			return true;
	return !profile->other_syscalls->allow || profile->brokered;
}

bool profile_confines(const struct profile *profile)
{
	return profile_capability_mask(profile) != UINT64_MAX || profile_filters_syscalls(profile);
}

bool profile_rule_allows_user_namespace(const struct profile_rule *rule, const char *name)
{
	const struct profile_condition *when = &rule->when;

	/* The flags of clone3 are in memory, where no condition reaches. */
	if (strcmp(name, "clone") != 0 && strcmp(name, "unshare") != 0)
		return rule->allow && strcmp(name, "clone3") == 0;
	return rule->allow && (when->arg != 0 || !(when->mask & ~when->equals & CLONE_NEWUSER));
}
