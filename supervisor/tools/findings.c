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

void finding_begin(struct findings *findings, enum severity severity, const char *id,
		   const char *subject)
{
	json_t *finding = json_pack("{s:s, s:s, s:o}", "id", id, "severity",
				    severity_names[severity], "subject", report_text(subject));

	if (json_array_append_new(list_of(findings), finding) < 0)
		findings->incomplete = true;
}

void finding_set(struct findings *findings, const char *key, const char *fmt, ...)
{
	json_t *latest = json_array_get(findings->list, json_array_size(findings->list) - 1);
	va_list values;
	AUTO_FREE char *text = NULL;

	va_start(values, fmt);
	if (vasprintf(&text, fmt, values) < 0)
		text = NULL;
	va_end(values);
	if (!text || json_object_set_new(latest, key, report_text(text)) < 0)
		findings->incomplete = true;
}

void findings_extend(struct findings *findings, json_t *more)
{
	if (json_array_extend(list_of(findings), more) < 0)
		findings->incomplete = true;
}

bool finding_is(json_t *finding, enum severity severity)
{
	return strcmp(object_text(finding, "severity"), severity_names[severity]) == 0;
}

static void print_text(const struct findings *findings)
{
	json_t *finding;
	size_t i;

	json_array_foreach(findings->list, i, finding) {
		printf("%s ", object_text(finding, "severity"));
		table_note(object_text(finding, "id"), object_text(finding, "problem"));
		table_note("  remedy", object_text(finding, "remedy"));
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
