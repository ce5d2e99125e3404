#include "policy/recorder.h"

#include <linux/capability.h>
#include <string.h>

#include "nsutil/path.h"
#include "policy/filter.h"
#include "policy/names.h"
#include "policy/show.h"

static const struct profile_rule seen = { .allow = true, .reason = "seen in use" };
static const struct profile_rule essential = { .allow = true, .reason = "every process needs it" };
static const struct profile_rule unseen = { .names_all = true, .error = ENOSYS };

void recorder_note_call(struct profile_recorder *recorder, int number, bool allowed)
{
	if (number < 0 || number >= RECORDER_CALLS)
		return;
	recorder->calls[number].seen = true;
	recorder->calls[number].refused |= !allowed;
}

static size_t depth_of(const char *path, size_t length)
{
	size_t depth = 0;

	for (; length > 0; length = path_parent_length(path, length))
		depth++;
	return depth;
}

static bool widens_a_grant(const struct grants *base, const char *dir)
{
	GRANTS_FOREACH(granted, base, GRANT_DIRECTORY)
		if (path_below(dir, granted) && !grants_allow(base, GRANT_DIRECTORY, dir))
			return true;
	return false;
}

/* Each volume has a source of its own, so a grant is for the directory that holds them. Two
 * merge into their common ancestor. Neither step leads from a deeper path up to one as wide as
 * /var/lib, unless the base grants that, or to one above a grant of the base. */
static void note_directory(struct profile_recorder *recorder, const struct grants *base,
			   const char *source)
{
	struct grants others = { 0 };
	char dir[PATH_MAX], common[PATH_MAX];

	snprintf(dir, sizeof dir, "%.*s",
		 (int)(path_parent_length(source, strlen(source)) ?: strlen(source)), source);
	if ((depth_of(dir, strlen(dir)) == 2 && !grants_allow(base, GRANT_DIRECTORY, dir)) ||
	    widens_a_grant(base, dir))
		snprintf(dir, sizeof dir, "%s", source);
	for (enum grant_kind kind = 0; kind < GRANT_KIND_COUNT; kind++)
		GRANTS_FOREACH(name, &recorder->grants, kind) {
			size_t length = kind == GRANT_DIRECTORY ? strlen(dir) : 0;

			for (memcpy(common, dir, sizeof dir); length && !path_below(common, name);)
				common[length = path_parent_length(common, length)] = '\0';
			if (length && (path_overlaps(dir, name) || (depth_of(common, length) > 2 &&
								    !widens_a_grant(base, common))))
				dir[length] = '\0';
			else
				grants_add(&others, kind, name);
		}
	recorder->grants = others;
	recorder->overflowed |= !grants_add(&recorder->grants, GRANT_DIRECTORY, dir);
}

void recorder_note_grants(struct profile_recorder *recorder, const struct grants *base,
			  const struct grants *used)
{
	for (enum grant_kind kind = 0; kind < GRANT_KIND_COUNT; kind++)
		GRANTS_FOREACH(name, used, kind) {
			if (kind == GRANT_DIRECTORY)
				note_directory(recorder, base, name);
			else if (kind != GRANT_DEVICE)
				recorder->overflowed |= !grants_add(&recorder->grants, kind, name);
		}
}

/* A program falls back from the first kind of refusal, and the broker cannot do without the second.
 */
static bool base_lacks_call(const struct profile_recorder *recorder, const struct profile *base,
			    int number, const char *name)
{
	return recorder->calls[number].refused &&
	       !filter_rule_is_fallback(profile_syscall_rule(base, name)) &&
	       !(base->brokered && profile_rule_allows_user_namespace(&seen, name));
}

static int learn_additions(struct profile *learnt, const struct profile_recorder *recorder,
			   const struct profile *base)
{
	char name[PROFILE_SYSCALL_NAME_SIZE];
	struct grants granted = { 0 };
	int result = 0;

	for (int number = 0; number < RECORDER_CALLS; number++)
		if (names_syscall_name(number, name, sizeof name) &&
		    base_lacks_call(recorder, base, number, name))
			result |= profile_set_syscall(learnt, name, &seen);
	profile_pack_grants(base, &granted);
	for (enum grant_kind kind = 0; kind < GRANT_KIND_COUNT; kind++)
		GRANTS_FOREACH(thing, &recorder->grants, kind)
			if (!grants_allow(&granted, kind, thing))
				result |= profile_set_grant(learnt, kind, thing, &seen);
	return result;
}

static int learn_calls(struct profile *learnt, const struct profile_recorder *recorder,
		       const struct profile *base)
{
	char name[PROFILE_SYSCALL_NAME_SIZE];
	int result = 0;

	for (int number = 0; number < RECORDER_CALLS; number++) {
		if (!recorder->calls[number].seen || !names_syscall_name(number, name, sizeof name))
			continue;

		const struct profile_rule *rule = profile_syscall_rule(base, name);
		bool keeps_condition = rule->when.mask && !recorder->calls[number].refused;
		if (base->brokered && profile_rule_allows_user_namespace(&seen, name)) {
			/* No brokered profile may have more of these than the base has. */
			if (!rule->allow)
				continue;
			keeps_condition = true;
		}
		result |= profile_set_syscall(learnt, name, keeps_condition ? rule : &seen);
	}
	for (const char *const *call = filter_essential_calls; *call; call++)
		result |= profile_set_syscall(learnt, *call, &essential);
	/* They would get ENOSYS anyway, but with a line in the log each time. */
	for (size_t i = 0; i < base->syscall_count; i++)
		if (filter_rule_is_fallback(base->syscalls[i].rule))
			result |= profile_set_syscall(learnt, base->syscalls[i].name,
						      base->syscalls[i].rule);
	return result;
}

/* The use of a capability cannot be watched, but some serve only certain calls. */
static void learn_capabilities(struct profile *learnt, const struct profile *base)
{
	static const struct {
		int capability;
		const char *calls[5];
	} uses[] = {
		{ CAP_CHOWN, { "chown", "fchown", "lchown", "fchownat" } },
		{ CAP_MKNOD, { "mknod", "mknodat" } },
		{ CAP_SYS_CHROOT, { "chroot", "setns" } },
	};

	memcpy(learnt->capabilities, base->capabilities, sizeof learnt->capabilities);
	for (size_t i = 0; i < ARRAY_SIZE(uses); i++) {
		const char *const *call = uses[i].calls;

		while (*call && !profile_syscall_rule(learnt, *call)->allow)
			call++;
		if (!*call)
			learnt->capabilities[uses[i].capability] = NULL;
	}
}

/* Devices are opened without the broker's knowledge, so those of `base` are kept. */
static int learn_grants(struct profile *learnt, const struct profile_recorder *recorder,
			const struct profile *base)
{
	int result = 0;

	for (const struct profile_grant *grant = base->grants; grant; grant = grant->next)
		if (grant->kind == GRANT_DEVICE && grant->rule->allow)
			result |= profile_set_grant(learnt, grant->kind, grant->name, grant->rule);
	for (enum grant_kind kind = 0; kind < GRANT_KIND_COUNT; kind++)
		GRANTS_FOREACH(name, &recorder->grants, kind)
			result |= profile_set_grant(learnt, kind, name, &seen);
	return result;
}

static int learn_everything(struct profile *learnt, const struct profile_recorder *recorder,
			    const struct profile *base)
{
	learnt->other_syscalls = &unseen;

	int result = learn_calls(learnt, recorder, base) | learn_grants(learnt, recorder, base);
	learn_capabilities(learnt, base);
	memcpy(learnt->modules, base->modules, sizeof learnt->modules);
	learnt->module_count = base->module_count;
	return result;
}

int recorder_write(const struct profile_recorder *recorder, const struct profile *base,
		   bool from_scratch, FILE *out, struct err *e)
{
	struct profile learnt = { .description =
					  "Learnt by watching the plugin. Review it before use.",
				  .brokered = base->brokered,
				  .hotplug = base->hotplug };
	char extends[PATH_MAX];

	/* A relative name would be looked for beside the new file. */
	if (!profile_name_is_file(base->name))
		snprintf(extends, sizeof extends, "%s", base->name);
	else if (path_resolve(extends, base->name, e) < 0)
		return -1;

	int result = from_scratch ? learn_everything(&learnt, recorder, base)
				  : learn_additions(&learnt, recorder, base);
	if (result < 0)
		(void)err_nomem(e);
	else if (recorder->overflowed)
		result = err_set(e, ERR_STATE, 0, "the plugin used more than a profile can grant");
	else
		result = profile_show(&learnt, from_scratch ? NULL : extends, out, e);
	profile_drop_grants(&learnt);
	free(learnt.syscalls);
	return result;
}
