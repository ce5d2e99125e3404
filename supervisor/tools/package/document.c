#include "supervisor/tools/package/document.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/text.h"

static void append(struct document *document, const char *text)
{
	wire_append(&document->text, text, strlen(text));
}

/* The double-quoted strings of YAML and of both versions of HCL share these escapes. */
static void append_escaped(struct document *document, const char *text)
{
	for (size_t left = strlen(text), length; left > 0; text += length, left -= length) {
		char escape[16];

		length = text_utf8_length(text, left);
		if (length == 0) {
			document->not_utf8 = true;
			return;
		}

		uint32_t point = text_code_point(text, length);
		bool opens_template =
			document->format == DOCUMENT_NOMAD && strchr("$%", *text) && text[1] == '{';
		if (point >= ' ' && point <= '~' && !opens_template)
			snprintf(escape, sizeof escape, "%s%c", strchr("\"\\", *text) ? "\\" : "",
				 *text);
		else
			snprintf(escape, sizeof escape, point > 0xffff ? "\\U%08x" : "\\u%04x",
				 point);
		append(document, escape);
	}
}

/* kubelet turns $$ into $, and Nomad's client takes each argument for an HCL template. */
static void append_argument(struct document *document, const char *text)
{
	AUTO_WIRE struct wire_buffer escaped = { 0 };

	for (const char *c = text; *c; c++) {
		if (document->format == DOCUMENT_KUBERNETES && *c == '$')
			wire_append(&escaped, "$$", 2);
		else if (document->format == DOCUMENT_NOMAD && strchr("$%", *c) &&
			 (c[1] == '{' || c[1] == *c))
			wire_append(&escaped, *c == '$' ? "${\"$\"}" : "${\"%\"}", 6);
		else
			wire_append(&escaped, c, 1);
	}
	wire_append(&escaped, "", 1);
	if (escaped.failed)
		document->text.failed = true;
	else
		append_escaped(document, (const char *)escaped.data);
}

void document_fill(struct document *document, const char *template, const char *const *values)
{
	for (const char *mark; (mark = strchr(template, '%')) && *values; template = mark + 2) {
		const char *quote = mark[1] == 's' ? "" : "\"";

		wire_append(&document->text, template, mark - template);
		append(document, quote);
		(mark[1] == 'a' ? append_argument : append_escaped)(document, *values++);
		append(document, quote);
	}
	append(document, template);
}

int document_check(const struct document *document, struct err *e)
{
	if (document->not_utf8)
		return err_set(e, ERR_INVALID, 0, "an option or an argument is not UTF-8 text");
	return document->text.failed ? err_nomem(e) : 0;
}

int document_save(const struct document *document, const char *path, struct err *e)
{
	const struct wire_buffer *text = &document->text;

	if (document_check(document, e) < 0)
		return -1;
	if (!path)
		return fd_write_all(STDOUT_FILENO, text->data, text->size) < 0
			       ? err_sys(e, "cannot write to standard output")
			       : 0;

	AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	if (fd < 0 && errno == EEXIST)
		return err_set(e, ERR_INVALID, 0,
			       "'%s' exists; remove it, or give another --output", path);
	if (fd < 0)
		return err_sys(e, "cannot create '%s'", path);
	if (fd_write_all(fd, text->data, text->size) == 0)
		return 0;
	err_fill(e, ERR_INTERNAL, errno, "cannot write '%s'", path);
	unlink(path);
	return -1;
}

void document_clear(struct document *document)
{
	wire_buffer_free(&document->text);
}
