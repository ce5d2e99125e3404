#include "policy/profile.h"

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
	free(profile->syscalls);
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

bool profile_filters_syscalls(const struct profile *profile)
{
	for (size_t i = 0; i < profile->syscall_count; i++)
		if (!profile_rule_always_allows(profile->syscalls[i].rule))
			return true;
	return !profile->other_syscalls->allow;
}

bool profile_confines(const struct profile *profile)
{
	return profile_capability_mask(profile) != UINT64_MAX || profile_filters_syscalls(profile);
}
