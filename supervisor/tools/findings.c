#include "supervisor/tools/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "supervisor/tools/table.h"
#include "supervisor/worker/json.h"

static const char *const severity_names[] = {
	[SEVERITY_ERROR] = "error", [SEVERITY_WARNING] = "warning", [SEVERITY_FIXED] = "fixed"
};

void findings_clear(struct findings *findings)
{
	json_decref(findings->list);
	*findings = (struct findings){ 0 };
}

static json_t *list_of(struct findings *findings)
{
	if (!findings->list)
		findings->list = json_array();
	return findings->list;
}

PRINTF_LIKE(3, 0)
static void set_member(struct findings *findings, const char *key, const char *fmt, va_list values)
{
	json_t *latest = json_array_get(findings->list, json_array_size(findings->list) - 1);
	char *text;

	if (vasprintf(&text, fmt, values) < 0) {
		findings->incomplete = true;
		return;
	}
	if (json_object_set_new(latest, key, report_text(text)) < 0)
		findings->incomplete = true;
	free(text);
}

void finding_add(struct findings *findings, enum severity severity, const char *id,
		 const char *subject, const char *fmt, ...)
{
	json_t *finding = json_pack("{s:s, s:s, s:o}", "id", id, "severity",
				    severity_names[severity], "subject", report_text(subject));
	va_list values;

	if (json_array_append_new(list_of(findings), finding) < 0)
		findings->incomplete = true;
	va_start(values, fmt);
	set_member(findings, "problem", fmt, values);
	va_end(values);
}

void finding_set(struct findings *findings, const char *key, const char *fmt, ...)
{
	va_list values;

	va_start(values, fmt);
	set_member(findings, key, fmt, values);
	va_end(values);
}

void findings_extend(struct findings *findings, json_t *more)
{
	if (json_array_extend(list_of(findings), more) < 0)
		findings->incomplete = true;
}

static const char *member(json_t *finding, const char *key)
{
	return json_string_value(json_object_get(finding, key)) ?: "";
}

bool finding_is(json_t *finding, enum severity severity)
{
	return strcmp(member(finding, "severity"), severity_names[severity]) == 0;
}

static void print_text(const struct findings *findings)
{
	json_t *finding;
	size_t i;

	json_array_foreach(findings->list, i, finding) {
		printf("%s ", member(finding, "severity"));
		table_note(member(finding, "id"), member(finding, "problem"));
		table_note("  remedy", member(finding, "remedy"));
	}
	if (i == 0)
		puts("no problem found");
}

int findings_print(const struct findings *findings, json_t *report, struct err *e)
{
	bool healthy = true;
	json_t *finding;
	size_t i;

	if (findings->incomplete)
		return err_nomem(e);
	json_array_foreach(findings->list, i, finding)
		if (finding_is(finding, SEVERITY_ERROR))
			healthy = false;
	if (!report) {
		print_text(findings);
		return !healthy;
	}
	if (json_object_set_new(report, "healthy", json_boolean(healthy)) < 0 ||
	    json_object_set_new(report, "findings", json_incref(findings->list) ?: json_array()) <
		    0)
		return err_nomem(e);
	print_json(report);
	return !healthy;
}
