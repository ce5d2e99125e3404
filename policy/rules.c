#include "policy/rules.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "policy/names.h"
#include "policy/schema.h"

enum {
	LAST_SYSCALL_ARG = 5
};

/* What differs between the lists. */
struct rule_section {
	bool loads_modules; /* its rules have another form, and nothing below applies */
	bool takes_errno;   /* the keys `when` and `errno` */
	void (*decide_all)(struct profile *profile, const struct profile_rule *rule);
	int (*decide_one)(struct profile *profile, const struct profile_rule *rule,
			  const struct yaml_node *name, struct err *e);
	enum grant_kind grant; /* for a list under `broker`, which has neither function */
};

/* A file may overrule what it inherits, and its own `all`, but may not contradict itself. */
static int check_first_mention(const struct profile_rule *earlier, const struct profile_rule *rule,
			       const struct yaml_node *name, struct err *e)
{
	if (earlier && earlier->depth == rule->depth && !earlier->names_all)
		return yaml_fail(e, name, "'%s' already has a rule, at %s", name->text,
				 earlier->origin);
	return 0;
}

static void decide_all_capabilities(struct profile *profile, const struct profile_rule *rule)
{
	for (size_t i = 0; i < ARRAY_SIZE(profile->capabilities); i++)
		profile->capabilities[i] = rule;
}

static int decide_capability(struct profile *profile, const struct profile_rule *rule,
			     const struct yaml_node *name, struct err *e)
{
	int number = names_capability_number(name->text);

	if (number < 0 || number >= PROFILE_CAPABILITY_COUNT)
		return yaml_fail(e, name, "unknown capability '%.64s'", name->text);
	if (check_first_mention(profile->capabilities[number], rule, name, e) < 0)
		return -1;
	profile->capabilities[number] = rule;
	return 0;
}

static void decide_all_syscalls(struct profile *profile, const struct profile_rule *rule)
{
	profile->syscall_count = 0;
	profile->other_syscalls = rule;
}

static int decide_syscall(struct profile *profile, const struct profile_rule *rule,
			  const struct yaml_node *name, struct err *e)
{
	char lower[PROFILE_SYSCALL_NAME_SIZE] = "";
	size_t length = 0;

	for (; name->text[length] && length < sizeof(lower) - 1; length++)
		lower[length] = tolower((unsigned char)name->text[length]);
	if (name->text[length] || !names_is_syscall(lower))
		return yaml_fail(e, name, "unknown system call '%.64s'", name->text);
	if (check_first_mention(profile_syscall_rule(profile, lower), rule, name, e) < 0)
		return -1;
	return profile_set_syscall(profile, lower, rule) < 0 ? err_nomem(e) : 0;
}

static int decide_grant(struct profile *profile, enum grant_kind kind,
			const struct profile_rule *rule, const struct yaml_node *name,
			struct err *e)
{
	struct grants packed;
	char text[PATH_MAX];

	if (grants_normalize(kind, name->text, text, e) < 0)
		return yaml_wrap(e, name);

	const struct profile_rule *earlier = profile_grant_rule(profile, kind, text);
	if (check_first_mention(earlier, rule, name, e) < 0)
		return -1;
	if (!earlier && !rule->allow)
		return yaml_fail(
			e, name,
			"'deny' takes back an inherited grant, and there is none of '%.64s'", text);
	if (profile_set_grant(profile, kind, text, rule) < 0)
		return err_nomem(e);
	if (!profile_pack_grants(profile, &packed))
		return yaml_fail(e, name, "the names under 'broker' take more than %d bytes",
				 GRANTS_SIZE);
	return 0;
}

static int read_condition(const struct yaml_node *map, struct profile_condition *when,
			  struct err *e)
{
	const struct yaml_node *arg, *mask, *equals;
	const struct schema_key keys[] = { { "arg", &arg },
					   { "mask", &mask },
					   { "equals", &equals } };
	uint64_t index;

	if (schema_members(map, keys, ARRAY_SIZE(keys), e) < 0)
		return -1;
	if (!arg || !equals)
		return yaml_fail(e, map, "'when' needs 'arg' and 'equals'");

	when->mask = UINT64_MAX;
	if (schema_number(arg, LAST_SYSCALL_ARG, &index, e) < 0 ||
	    schema_number(equals, UINT64_MAX, &when->equals, e) < 0 ||
	    (mask && schema_number(mask, UINT64_MAX, &when->mask, e) < 0))
		return -1;
	when->arg = index;
	if (!when->mask)
		return yaml_fail(e, map, "with a 'mask' of 0 the condition tests nothing");
	if (when->equals & ~when->mask)
		return yaml_fail(e, equals, "'equals' has bits outside 'mask', so it never holds");
	return 0;
}

static int read_when_and_errno(struct profile_rule *rule, const struct yaml_node *when,
			       const struct yaml_node *error, struct err *e)
{
	if (when && (!rule->allow || rule->names_all))
		return yaml_fail(e, when, "'when' goes only with 'allow' and named calls");
	if (when && read_condition(when, &rule->when, e) < 0)
		return -1;
	if (!error)
		return 0;

	if (profile_rule_always_allows(rule))
		return yaml_fail(e, error, "'errno' goes only with 'deny' or 'when'");
	if (yaml_expect(error, YAML_KIND_TEXT, e) < 0)
		return -1;
	rule->error = names_errno_number(error->text);
	if (rule->error < 0)
		return yaml_fail(e, error, "'errno' must be %s, not '%.64s'", names_errno_choices,
				 error->text);
	return 0;
}

/* `names` is one name or a list of them. */
static const struct yaml_node *first_name(const struct yaml_node *names)
{
	return names->kind == YAML_KIND_LIST ? names->first : names;
}

static bool is_all(const struct yaml_node *name)
{
	return name->kind == YAML_KIND_TEXT && strcasecmp(name->text, "all") == 0;
}

static int decide_names(struct profile *profile, const struct rule_section *section,
			const struct profile_rule *rule, const struct yaml_node *names,
			bool first_rule, struct err *e)
{
	for (const struct yaml_node *name = first_name(names); name;
	     name = name == names ? NULL : name->next) {
		if (name->kind != YAML_KIND_TEXT)
			return yaml_fail(e, name, "'%s' takes a name or a list of names",
					 names->key);
		if (!section->decide_one) {
			if (decide_grant(profile, section->grant, rule, name, e) < 0)
				return -1;
		} else if (!is_all(name)) {
			if (section->decide_one(profile, rule, name, e) < 0)
				return -1;
		} else if (first_rule && names->count <= 1) {
			section->decide_all(profile, rule);
		} else {
			return yaml_fail(e, name,
					 "'all' must stand alone, in the list's first rule");
		}
	}
	return 0;
}

/* The profile owns the rule. */
static struct profile_rule *add_rule(struct profile *profile, const struct yaml_node *entry,
				     unsigned depth)
{
	struct profile_rule *rule = calloc(1, sizeof(*rule));

	if (!rule)
		return NULL;
	if (asprintf(&rule->origin, "%s:%u", entry->file, entry->line) < 0) {
		free(rule);
		return NULL;
	}
	rule->error = EPERM;
	rule->depth = depth;
	rule->next = profile->rules;
	profile->rules = rule;
	return rule;
}

static int read_rule(struct profile *profile, const struct rule_section *section,
		     const struct yaml_node *entry, bool first_rule, unsigned depth, struct err *e)
{
	const struct yaml_node *allow, *deny, *reason, *when = NULL, *error = NULL;
	const struct schema_key keys[] = {
		{ "allow", &allow }, { "deny", &deny },   { "reason", &reason },
		{ "when", &when },   { "errno", &error },
	};

	if (entry->kind != YAML_KIND_MAP)
		return yaml_fail(e, entry, "a rule must look like {allow: [NAME], reason: TEXT}");
	if (schema_members(entry, keys, ARRAY_SIZE(keys) - (section->takes_errno ? 0 : 2), e) < 0)
		return -1;
	if (!allow == !deny)
		return yaml_fail(e, entry, "a rule needs either 'allow' or 'deny'");

	const struct yaml_node *names = allow ?: deny;
	struct profile_rule *rule = add_rule(profile, entry, depth);
	if (!rule)
		return err_nomem(e);
	rule->allow = allow;
	rule->names_all = first_name(names) && is_all(first_name(names));

	if (schema_text(reason, &rule->reason, e) < 0 ||
	    read_when_and_errno(rule, when, error, e) < 0 ||
	    decide_names(profile, section, rule, names, first_rule, e) < 0)
		return -1;
	if (allow && !rule->reason)
		return yaml_fail(e, entry, "a rule that allows something needs a 'reason'");
	return 0;
}

static int add_module(struct profile *profile, const struct profile_rule *rule,
		      const struct yaml_node *name, struct err *e)
{
	struct profile_module module = { .rule = rule };
	size_t length = 0, index = 0;

	if (name->kind != YAML_KIND_TEXT)
		return yaml_fail(e, name, "'load' takes a name or a list of names");
	for (; length < sizeof(module.name) - 1; length++) {
		char c = name->text[length];

		if (!isalnum((unsigned char)c) && c != '_' && (c != '-' || !length))
			break;
		module.name[length] = c == '-' ? '_' : c;
	}
	if (!length || name->text[length])
		return yaml_fail(e, name, "'%.64s' is not the name of a kernel module", name->text);

	while (index < profile->module_count &&
	       strcmp(profile->modules[index].name, module.name) != 0)
		index++;
	if (index == PROFILE_MAX_MODULES)
		return yaml_fail(e, name, "a profile lists at most %d modules",
				 PROFILE_MAX_MODULES);
	profile->modules[index] = module;
	profile->module_count += index == profile->module_count;
	return 0;
}

static int read_module_rule(struct profile *profile, const struct yaml_node *entry, unsigned depth,
			    struct err *e)
{
	const struct yaml_node *names = NULL, *reason = NULL;
	const struct schema_key keys[] = { { "load", &names }, { "reason", &reason } };
	struct profile_rule *rule = add_rule(profile, entry, depth);

	if (!rule)
		return err_nomem(e);
	rule->allow = true;
	if ((entry->kind == YAML_KIND_MAP &&
	     schema_members(entry, keys, ARRAY_SIZE(keys), e) < 0) ||
	    schema_text(reason, &rule->reason, e) < 0)
		return -1;
	if (!names || !rule->reason)
		return yaml_fail(e, entry, "a rule must look like {load: [NAME], reason: TEXT}");
	for (const struct yaml_node *name = first_name(names); name;
	     name = name == names ? NULL : name->next)
		if (add_module(profile, rule, name, e) < 0)
			return -1;
	return 0;
}

static int read_list(struct profile *profile, const struct rule_section *section,
		     const struct yaml_node *list, unsigned depth, struct err *e)
{
	if (!list || list->kind == YAML_KIND_NULL)
		return 0;

	int result = yaml_expect(list, YAML_KIND_LIST, e);
	for (const struct yaml_node *entry = list->first; entry && result == 0; entry = entry->next)
		result = section->loads_modules ? read_module_rule(profile, entry, depth, e)
						: read_rule(profile, section, entry,
							    entry == list->first, depth, e);
	return result;
}

static int read_broker(struct profile *profile, const struct yaml_node *map, unsigned depth,
		       struct err *e)
{
	const struct yaml_node *lists[GRANT_KIND_COUNT], *hotplug;
	struct schema_key keys[GRANT_KIND_COUNT + 1] = { [GRANT_KIND_COUNT] = { "hotplug",
										&hotplug } };

	if (!map)
		return 0;
	if (map->kind != YAML_KIND_MAP) {
		if (schema_flag(map, &profile->brokered, e) < 0)
			return err_hint(e, "it may also be a map of grants");
		if (!profile->brokered)
			profile_drop_grants(profile);
		return 0;
	}

	profile->brokered = true;
	for (enum grant_kind kind = 0; kind < GRANT_KIND_COUNT; kind++)
		keys[kind] = (struct schema_key){ grant_keys[kind], &lists[kind] };
	if (schema_members(map, keys, ARRAY_SIZE(keys), e) < 0 ||
	    (hotplug && schema_flag(hotplug, &profile->hotplug, e) < 0))
		return -1;
	for (enum grant_kind kind = 0; kind < GRANT_KIND_COUNT; kind++)
		if (read_list(profile, &(struct rule_section){ .grant = kind }, lists[kind], depth,
			      e) < 0)
			return -1;
	return 0;
}

int rules_read(struct profile *profile, const struct rule_lists *lists, unsigned depth,
	       struct err *e)
{
	static const struct rule_section capabilities = { .decide_all = decide_all_capabilities,
							  .decide_one = decide_capability };
	static const struct rule_section syscalls = { .takes_errno = true,
						      .decide_all = decide_all_syscalls,
						      .decide_one = decide_syscall };
	static const struct rule_section modules = { .loads_modules = true };

	if (read_list(profile, &capabilities, lists->capabilities, depth, e) < 0 ||
	    read_broker(profile, lists->broker, depth, e) < 0 ||
	    read_list(profile, &syscalls, lists->syscalls, depth, e) < 0)
		return -1;
	return read_list(profile, &modules, lists->modules, depth, e);
}
