#include "policy/export.h"

#include <ctype.h>
#include <string.h>
#include <sys/capability.h>

#include "policy/ioctls.h"
#include "policy/names.h"

json_t *export_capabilities(uint64_t mask)
{
	json_auto_t *names = json_array();

	for (cap_value_t number = 0; number < PROFILE_CAPABILITY_COUNT; number++) {
		char name[NAMES_CAPABILITY_SIZE];

		if ((mask >> number & 1) &&
		    !isdigit((unsigned char)*names_capability_name(number, name)) &&
		    json_array_append_new(names, json_string(name)) < 0)
			return NULL;
	}
	return json_incref(names);
}

struct listing {
	const struct profile_rule *others;
	json_t *entries;
	bool failed;
};

static const char *action_name(bool allow)
{
	return allow ? "SCMP_ACT_ALLOW" : "SCMP_ACT_ERRNO";
}

/* Takes `test`, which may be NULL. libseccomp refuses an entry that repeats the default. */
static void add_entry(struct listing *out, json_t *names, bool allow, int error, json_t *test)
{
	json_auto_t *held = test;

	if (allow == out->others->allow && (allow || error == out->others->error))
		return;

	json_t *entry = json_pack("{s:O, s:s}", "names", names, "action", action_name(allow));
	out->failed |= !allow && json_object_set_new(entry, "errnoRet", json_integer(error)) < 0;
	out->failed |= held && json_object_set_new(entry, "args", json_pack("[O]", held)) < 0;
	out->failed |= json_array_append_new(out->entries, entry) < 0;
}

static json_t *comparison(struct listing *out, const char *op, unsigned arg, uint64_t value,
			  uint64_t second)
{
	json_t *test = json_pack("{s:i, s:I, s:I, s:s}", "index", (int)arg, "value",
				 (json_int_t)value, "valueTwo", (json_int_t)second, "op", op);

	out->failed |= !test;
	return test;
}

static void add_conditional(struct listing *out, json_t *names, const struct profile_rule *rule)
{
	const struct profile_condition *when = &rule->when;

	if (when->mask == UINT64_MAX) {
		add_entry(out, names, true, 0,
			  comparison(out, "SCMP_CMP_EQ", when->arg, when->equals, 0));
		add_entry(out, names, false, rule->error,
			  comparison(out, "SCMP_CMP_NE", when->arg, when->equals, 0));
		return;
	}
	add_entry(out, names, true, 0,
		  comparison(out, "SCMP_CMP_MASKED_EQ", when->arg, when->mask, when->equals));
	/* There is no masked "not equal", but the condition fails if any one bit differs. */
	for (uint64_t bit = 1; bit; bit <<= 1)
		if (when->mask & bit)
			add_entry(out, names, false, rule->error,
				  comparison(out, "SCMP_CMP_MASKED_EQ", when->arg, bit,
					     ~when->equals & bit));
}

static bool goes_to_broker(const struct profile *profile, const char *call)
{
	return profile->brokered && profile_syscall_rule(profile, call)->allow &&
	       (strcmp(call, "mount") == 0 || strcmp(call, "umount2") == 0 ||
		strcmp(call, "ioctl") == 0);
}

/* Takes `test`, which may be NULL. */
static void add_notification(struct listing *out, const char *call, json_t *test)
{
	json_t *entry = json_pack("{s:[s], s:s}", "names", call, "action", "SCMP_ACT_NOTIFY");

	out->failed |= test && json_object_set_new(entry, "args", json_pack("[o]", test)) < 0;
	out->failed |= json_array_append_new(out->entries, entry) < 0;
}

/* An entry cannot say "any request but these", and one without a condition would overrule the
 * others. So the requests whose bits under `mask` are `prefix` are halved until a half holds none
 * of the broker's, or just one request. */
static void add_ioctls(struct listing *out, uint32_t mask, uint32_t prefix)
{
	const struct brokered_ioctl *row = brokered_ioctls;
	uint32_t wider = mask >> 1 | 1U << 31;

	while (row->name && (row->request & mask) != prefix)
		row++;
	if (row->name && wider != mask) {
		add_ioctls(out, wider, prefix);
		add_ioctls(out, wider, prefix | (wider ^ mask));
		return;
	}

	json_t *test = comparison(out, "SCMP_CMP_MASKED_EQ", 1, mask, prefix);
	json_auto_t *names = json_pack("[s]", "ioctl");
	if (row->name)
		add_notification(out, "ioctl", test);
	else
		add_entry(out, names, true, 0, test);
}

static int add_brokered(struct listing *out, const struct profile *profile, struct err *e)
{
	static const char *const calls[] = { "mount", "umount2", "ioctl" };

	for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
		const struct profile_rule *rule = profile_syscall_rule(profile, calls[i]);

		if (!goes_to_broker(profile, calls[i]))
			continue;
		if (rule->when.mask)
			return err_set(
				e, ERR_INVALID, 0,
				"%s: a condition on %s cannot be exported along with the broker",
				rule->origin, calls[i]);
		if (strcmp(calls[i], "ioctl") == 0)
			add_ioctls(out, 0, 0);
		else
			add_notification(out, calls[i], NULL);
	}
	return 0;
}

static bool is_first_of_its_rule(const struct profile *profile, size_t index)
{
	for (size_t i = 0; i < index; i++)
		if (profile->syscalls[i].rule == profile->syscalls[index].rule)
			return false;
	return true;
}

static int add_rule(struct listing *out, const struct profile *profile,
		    const struct profile_rule *rule, struct err *e)
{
	const struct profile_condition *when = &rule->when;
	json_auto_t *names = json_array();

	if ((when->mask == UINT64_MAX ? when->equals : when->mask) > INT64_MAX)
		return err_set(e, ERR_INVALID, 0,
			       "%s: a condition on the top bit of 64 cannot be exported; give a "
			       "narrower 'mask'",
			       rule->origin);
	for (size_t i = 0; i < profile->syscall_count; i++)
		if (profile->syscalls[i].rule == rule &&
		    !goes_to_broker(profile, profile->syscalls[i].name) &&
		    json_array_append_new(names, json_string(profile->syscalls[i].name)) < 0)
			return err_nomem(e);
	if (json_array_size(names) == 0)
		return 0;
	if (when->mask)
		add_conditional(out, names, rule);
	else
		add_entry(out, names, rule->allow, rule->error, NULL);
	return 0;
}

json_t *export_seccomp(const struct profile *profile, const char *listener, struct err *e)
{
	const struct profile_rule *others = profile->other_syscalls;
	json_auto_t *seccomp = json_pack("{s:s}", "defaultAction", action_name(others->allow));
	json_auto_t *entries = json_array();
	struct listing out = { .others = others, .entries = entries };

	for (size_t i = 0; i < profile->syscall_count; i++)
		if (is_first_of_its_rule(profile, i) &&
		    add_rule(&out, profile, profile->syscalls[i].rule, e) < 0)
			return NULL;
	if (add_brokered(&out, profile, e) < 0)
		return NULL;
	if (out.failed ||
	    (profile->brokered &&
	     json_object_set_new(seccomp, "listenerPath", json_string(listener)) < 0) ||
	    (!others->allow &&
	     json_object_set_new(seccomp, "defaultErrnoRet", json_integer(others->error)) < 0) ||
	    json_object_set(seccomp, "syscalls", entries) < 0) {
		(void)err_nomem(e);
		return NULL;
	}
	return json_incref(seccomp);
}

json_t *export_security_context(const struct profile *profile, struct err *e)
{
	const char *name = basename(profile->name);
	json_auto_t *names = export_capabilities(profile_capability_mask(profile));
	json_t *context, *capability;
	size_t i;

	json_array_foreach(names, i, capability)
		json_string_set(capability, json_string_value(capability) + strlen("CAP_"));

	json_t *filter =
		profile_filters_syscalls(profile)
			? json_pack("{s:s, s:o}", "type", "Localhost", "localhostProfile",
				    json_sprintf("nssup/%.*s.json", (int)strcspn(name, "."), name))
			: json_pack("{s:s}", "type", "Unconfined");
	/* The API server does not take CAP_SYS_ADMIN together with no_new_privs. */
	bool escalates = profile_capability_mask(profile) >> CAP_SYS_ADMIN & 1;
	context = json_pack("{s:b, s:b, s:{s:[s], s:O}, s:o}", "privileged", false,
			    "allowPrivilegeEscalation", escalates, "capabilities", "drop", "ALL",
			    "add", names, "seccompProfile", filter);
	if (!context)
		(void)err_nomem(e);
	return context;
}
