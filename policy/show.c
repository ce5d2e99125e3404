#include "policy/show.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include "nsutil/text.h"
#include "policy/export.h"

enum {
	WIDTH = 96,
	TEXT_MAX = 4 * PATH_MAX
};

struct show_item {
	const char *name;
	const struct profile_rule *rule; /* NULL once it has been written */
};

/* One of a profile's lists. */
struct show_list {
	FILE *out;
	const char *key;
	int indent;
	bool has_errno;
	const struct profile_rule *others; /* to be written as `all`, or NULL */
	struct show_item *items;
	size_t count;
};

static void write_text(FILE *out, int indent, const char *key, const char *text)
{
	char quoted[TEXT_MAX];

	if (text)
		fprintf(out, "%*s%s: %s\n", indent, "", key,
			text_quote_yaml(quoted, sizeof quoted, text));
}

static void write_names(const struct show_list *list, const struct profile_rule *rule, int column)
{
	const char *separator = "[";
	char quoted[TEXT_MAX];

	for (struct show_item *item = list->items; item < list->items + list->count; item++) {
		if (item->rule != rule)
			continue;

		/* The broker's names can be anything, and YAML takes "null" for nothing. */
		const char *name = list->indent ? text_quote_yaml(quoted, sizeof quoted, item->name)
						: item->name;
		column += fprintf(list->out, "%s", separator);
		if (*separator == ',' && column + strlen(name) > WIDTH)
			column = fprintf(list->out, "\n%*s", list->indent + 5, "");
		column += fprintf(list->out, "%s%s", *separator == ',' ? " " : "", name);
		separator = ",";
		item->rule = NULL;
	}
	fputs("]\n", list->out);
}

static void write_rule(const struct show_list *list, const struct profile_rule *rule)
{
	const struct profile_condition *when = &rule->when;
	int indent = list->indent + 4;
	FILE *out = list->out;
	char origin[TEXT_MAX];

	if (rule->origin)
		fprintf(out, "%*s# %s\n", indent - 2, "",
			text_escape(origin, sizeof origin, rule->origin, strlen(rule->origin)));

	int column = fprintf(out, "%*s- %s: ", indent - 2, "", rule->allow ? "allow" : "deny");
	if (rule == list->others)
		fputs("all\n", out);
	else
		write_names(list, rule, column);
	if (when->mask)
		fprintf(out, "%*swhen: {arg: %u, mask: %#" PRIx64 ", equals: %#" PRIx64 "}\n",
			indent, "", when->arg, when->mask, when->equals);
	if (list->has_errno && !profile_rule_always_allows(rule) && rule->error != EPERM)
		fprintf(out, "%*serrno: %s\n", indent, "", strerrorname_np(rule->error));
	write_text(out, indent, "reason", rule->reason);
}

/* Empties the list. */
static void write_list(struct show_list *list)
{
	if (list->others || list->count > 0)
		fprintf(list->out, "%s%*s%s:\n", list->indent ? "" : "\n", list->indent, "",
			list->key);
	if (list->others)
		write_rule(list, list->others);
	for (size_t i = 0; i < list->count; i++)
		if (list->items[i].rule && list->items[i].rule != list->others)
			write_rule(list, list->items[i].rule);
	list->count = 0;
}

static int write_capabilities(const struct profile *profile, struct show_list list)
{
	/* No capability has the last number, so only `all` can have decided it. */
	const struct profile_rule *rest = profile->capabilities[PROFILE_CAPABILITY_COUNT - 1];
	json_auto_t *names = export_capabilities(UINT64_MAX);
	size_t number;
	json_t *name;

	list.key = "capabilities";
	list.others = rest && rest->allow ? rest : NULL;
	json_array_foreach(names, number, name) {
		const struct profile_rule *rule = profile->capabilities[number];

		if (rule && (rule->allow || list.others))
			list.items[list.count++] =
				(struct show_item){ json_string_value(name), rule };
	}
	write_list(&list);
	return names ? 0 : -1;
}

static void write_broker(const struct profile *profile, struct show_list list)
{
	fprintf(list.out, "\nbroker:\n  hotplug: %s\n", profile->hotplug ? "true" : "false");
	list.indent = 2;
	for (enum grant_kind kind = 0; kind < GRANT_KIND_COUNT; kind++) {
		list.key = grant_keys[kind];
		for (const struct profile_grant *grant = profile->grants; grant;
		     grant = grant->next)
			if (grant->kind == kind && grant->rule->allow)
				list.items[list.count++] =
					(struct show_item){ grant->name, grant->rule };
		write_list(&list);
	}
}

static void write_modules(const struct profile *profile, FILE *out)
{
	if (profile->module_count > 0)
		fputs("\nmodules:\n", out);
	for (size_t i = 0; i < profile->module_count; i++) {
		write_text(out, 2, "- load", profile->modules[i].name);
		write_text(out, 4, "reason", profile->modules[i].rule->reason);
	}
}

static void write_syscalls(const struct profile *profile, struct show_list list)
{
	list.key = "syscalls";
	list.has_errno = true;
	list.others = profile->other_syscalls;
	for (; list.count < profile->syscall_count; list.count++)
		list.items[list.count] = (struct show_item){ profile->syscalls[list.count].name,
							     profile->syscalls[list.count].rule };
	write_list(&list);
}

int profile_show(const struct profile *profile, const char *extends, FILE *out, struct err *e)
{
	AUTO_FREE struct show_item *items =
		calloc(profile->syscall_count + GRANTS_SIZE, sizeof *items);
	struct show_list list = { .out = out, .items = items };

	fprintf(out, "version: %d\n", PROFILE_VERSION);
	write_text(out, 0, "description", profile->description);
	write_text(out, 0, "extends", extends);
	if (!items || write_capabilities(profile, list) < 0)
		return err_nomem(e);
	if (profile->brokered)
		write_broker(profile, list);
	write_modules(profile, out);
	write_syscalls(profile, list);
	return 0;
}
