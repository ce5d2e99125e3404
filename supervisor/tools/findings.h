/* findings.h: what a check has found, each with its remedy, as JSON and as text. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "nsutil/err.h"

enum severity {
	SEVERITY_ERROR,
	SEVERITY_WARNING, /* harms some plugins or set-ups, and leaves the exit status 0 */
	SEVERITY_FIXED
};

/* Starts zeroed. */
struct findings {
	json_t *list;    /* NULL while it is empty */
	bool incomplete; /* memory ran out */
};

void findings_clear(struct findings *findings);
#define AUTO_FINDINGS __attribute__((cleanup(findings_clear)))

/* `id` names the kind of finding, and `subject` the path, driver or the like that has it. */
void finding_begin(struct findings *findings, enum severity severity, const char *id,
		   const char *subject);
/* Sets another member of the latest finding. */
void finding_set(struct findings *findings, const char *key, const char *fmt, ...)
	PRINTF_LIKE(3, 4);
#define finding_add(findings, severity, id, subject, ...)                                          \
	(finding_begin(findings, severity, id, subject),                                           \
	 finding_set(findings, "problem", __VA_ARGS__))
#define finding_remedy(findings, ...) finding_set(findings, "remedy", __VA_ARGS__)

bool finding_is(json_t *finding, enum severity severity);

/* Appends the findings in a borrowed array. */
void findings_extend(struct findings *findings, json_t *more);

/* Prints them as text; or, if `report` is not NULL, prints that object with the members "healthy"
 * and "findings" added. Returns the exit status, or -1. */
int findings_print(const struct findings *findings, json_t *report, struct err *e);
