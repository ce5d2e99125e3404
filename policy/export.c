#include "policy/export.h"

#include <ctype.h>
#include <string.h>
#include <sys/capability.h>

#include "policy/filter.h"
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

struct export_entries {
	json_t *list;
	uint32_t default_action;
	json_t *names; /* of the calls that are being added */
};

static const char *action_name(uint32_t action)
{
	if (action == SCMP_ACT_NOTIFY)
		return "SCMP_ACT_NOTIFY";
	return action == SCMP_ACT_ALLOW ? "SCMP_ACT_ALLOW" : "SCMP_ACT_ERRNO";
}

/* NULL unless the action is SCMP_ACT_ERRNO(). */
static json_t *errno_of(uint32_t action)
{
	return action == SCMP_ACT_ERRNO(action) ? json_integer(action & UINT16_MAX) : NULL;
}

/* A case has one test at most here, since no brokered call with a condition is exported. */
static int add_entry(void *arg, const struct filter_case *next)
{
	static const char *const ops[] = { [SCMP_CMP_EQ] = "SCMP_CMP_EQ",
					   [SCMP_CMP_NE] = "SCMP_CMP_NE",
					   [SCMP_CMP_MASKED_EQ] = "SCMP_CMP_MASKED_EQ" };
	const struct export_entries *out = arg;
	const struct scmp_arg_cmp *test = next->tests;

	/* libseccomp refuses an entry that repeats the default. */
	if (next->action == out->default_action)
		return 0;

	json_t *entry = json_pack("{s:O, s:s, s:o*}", "names", out->names, "action",
				  action_name(next->action), "errnoRet", errno_of(next->action));
	if (json_array_append_new(out->list, entry) < 0)
		return -1;
	if (next->test_count == 0)
		return 0;
	return json_object_set_new(entry, "args",
				   json_pack("[{s:i, s:I, s:I, s:s}]", "index", (int)test->arg,
					     "value", (json_int_t)test->datum_a, "valueTwo",
					     (json_int_t)test->datum_b, "op", ops[test->op]));
}

static bool goes_to_broker(const struct profile *profile, const char *call)
{
	return filter_route(profile, call) != ROUTE_KERNEL &&
	       profile_syscall_rule(profile, call)->allow;
}

static int add_brokered(struct export_entries out, const struct profile *profile, const char *call,
			struct err *e)
{
	const struct profile_rule *rule = profile_syscall_rule(profile, call);
	json_auto_t *names = json_pack("[s]", call);

	if (rule->when.mask)
		return err_set(e, ERR_INVALID, 0,
			       "%s: a condition on %s cannot be exported along with the broker",
			       rule->origin, call);
	out.names = names;
	return filter_split_rule(rule, filter_route(profile, call), add_entry, &out) < 0
		       ? err_nomem(e)
		       : 0;
}

static bool is_first_of_its_rule(const struct profile *profile, size_t index)
{
	for (size_t i = 0; i < index; i++)
		if (profile->syscalls[i].rule == profile->syscalls[index].rule)
			return false;
	return true;
}

static int add_rule(struct export_entries out, const struct profile *profile,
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
	out.names = names;
	return filter_split_rule(rule, ROUTE_KERNEL, add_entry, &out) < 0 ? err_nomem(e) : 0;
}

json_t *export_seccomp(const struct profile *profile, const char *listener, struct err *e)
{
	const struct profile_rule *others = profile->other_syscalls;
	uint32_t action = others->allow ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(others->error);
	json_auto_t *entries = json_array();
	struct export_entries out = { .list = entries, .default_action = action };

	for (size_t i = 0; i < profile->syscall_count; i++)
		if (is_first_of_its_rule(profile, i) &&
		    add_rule(out, profile, profile->syscalls[i].rule, e) < 0)
			return NULL;
	for (const char *const *call = filter_brokered_calls; *call; call++)
		if (goes_to_broker(profile, *call) && add_brokered(out, profile, *call, e) < 0)
			return NULL;

	json_auto_t *seccomp =
		json_pack("{s:s, s:s*, s:o*, s:O}", "defaultAction", action_name(action),
			  "listenerPath", profile->brokered ? listener : NULL, "defaultErrnoRet",
			  errno_of(action), "syscalls", entries);
	if (!seccomp || (profile->brokered && !json_object_get(seccomp, "listenerPath")))
		return err_nomem_null(e);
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
	return context ?: err_nomem_null(e);
}
