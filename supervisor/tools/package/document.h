/* document.h: a YAML or HCL file, built from templates in which users' text stays text.
 *
 * In a template, each of these takes the next value:
 *   %q  as a quoted string
 *   %a  likewise, where the orchestrator expands variables once more: arguments, and in a pod
 *       the values of variables
 *   %s  as %q without the quotes, for a part of a string, or for a word that has been checked
 * Start with { .format = ... }. Failures are kept until the document is saved. */
#pragma once

#include "nsutil/err.h"
#include "proto/wire.h"

enum document_format {
	DOCUMENT_KUBERNETES,
	DOCUMENT_NOMAD
};

struct document {
	enum document_format format;
	struct wire_buffer text;
	bool not_utf8;
};

void document_fill(struct document *document, const char *template, const char *const *values);
#define document_add(document, template, ...)                                                      \
	document_fill(document, template, (const char *const[]){ __VA_ARGS__ __VA_OPT__(, ) NULL })

/* Fails if the document could not be built. */
int document_check(const struct document *document, struct err *e);
/* Writes a new file, or with NULL to standard output. It replaces nothing. */
int document_save(const struct document *document, const char *path, struct err *e);

void document_clear(struct document *document);
#define AUTO_DOCUMENT __attribute__((cleanup(document_clear)))
