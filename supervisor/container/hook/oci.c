#include "supervisor/container/hook/oci.h"

#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/secret.h"
#include "supervisor/config/value.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
/* No runtime can use a string with a NUL in it, so none begins like this. */
#define NUMBER_MARK "\"\\u0000"

enum {
	OCI_DOCUMENT_LIMIT = 16 << 20
};

/* The length of the JSON string at `text`, with its quotes; of the rest if it has no end. */
static size_t string_length(const char *text)
{
	size_t length = 1;

	while (text[length] && text[length] != '"')
		length += text[length] == '\\' && text[length + 1] ? 2 : 1;
	return length + (text[length] == '"');
}

/* The length of the JSON number at `text`, or 0. */
static size_t number_length(const char *text)
{
	if (*text != '-' && (*text < '0' || *text > '9'))
		return 0;

	size_t length = strspn(text, "-+.eE0123456789");
	json_auto_t *number =
		json_loadb(text, length, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
	return number ? length : 0;
}

static size_t mark_token(FILE *out, const char *text)
{
	size_t length = number_length(text);

	if (length)
		fprintf(out, NUMBER_MARK "%.*s\"", (int)length, text);
	else
		fwrite(text, 1, length = *text == '"' ? string_length(text) : 1, out);
	return length;
}

static size_t unmark_token(FILE *out, const char *text)
{
	size_t length = *text == '"' ? string_length(text) : 1, mark = strlen(NUMBER_MARK);

	if (strncmp(text, NUMBER_MARK, mark) == 0)
		fwrite(text + mark, 1, length - mark - 1, out);
	else
		fwrite(text, 1, length, out);
	return length;
}

/* `copy` writes the token at `text` and returns its length. */
static char *rewrite(const char *text, size_t (*copy)(FILE *out, const char *text))
{
	char *result = NULL;
	size_t size;
	FILE *out = open_memstream(&result, &size);

	if (!out)
		return NULL;
	while (*text)
		text += copy(out, text);
	fputc('\n', out);

	bool failed = ferror(out);
	if (fclose(out) == 0 && !failed)
		return result;
	free(result);
	return NULL;
}

static const char *skip_mark(const char *text)
{
	return strncmp(text, BYTE_ORDER_MARK, 3) == 0 ? text + 3 : text;
}

json_t *oci_parse(const char *text, size_t size, struct err *e)
{
	const char *start = skip_mark(text);
	json_error_t error;

	/* jansson overlooks one that follows a number. */
	if (memchr(text, '\0', size))
		return err_set_null(e, ERR_INVALID, 0,
				    "it is not JSON in UTF-8: it holds a NUL byte");

	json_auto_t *document =
		json_loadb(start, size - (start - text),
			   JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES, &error);

	if (json_is_object(document))
		return json_incref(document);
	if (document)
		err_fill(e, ERR_INVALID, 0, "it is not a JSON object");
	else if (size == 0)
		err_fill(e, ERR_INVALID, 0, "it is empty");
	else
		err_fill(e, ERR_INVALID, 0, "it is not JSON: line %d: %s", error.line, error.text);
	return NULL;
}

json_t *oci_config_read(const char *bundle, bool to_rewrite, struct err *e)
{
	char path[PATH_MAX];
	size_t size;

	snprintf(path, sizeof path, "%s/config.json", bundle);

	AUTO_FREE char *text = file_read(AT_FDCWD, path, OCI_DOCUMENT_LIMIT, &size, e);
	if (!text) {
		e->kind = ERR_INVALID;
		return NULL;
	}

	json_t *config = oci_parse(text, size, e);
	if (!config)
		err_prepend(e, "cannot use '%s'", path);
	if (!config || !to_rewrite)
		return config;
	json_decref(config);

	AUTO_FREE char *marked = rewrite(skip_mark(text), mark_token);
	config = marked ? json_loads(marked, JSON_ALLOW_NUL, NULL) : NULL;
	return config ?: err_nomem_null(e);
}

char *oci_config_dump(json_t *config)
{
	AUTO_SECRET char *marked = json_dumps(config, JSON_INDENT(2));

	return marked ? rewrite(marked, unmark_token) : NULL;
}

double oci_config_number(json_t *value)
{
	const char *text = json_string_value(value);

	return json_string_length(value) > 0 && !*text ? strtod(text + 1, NULL) : 0;
}

/* In the order of STATUSES. */
enum oci_status {
	CREATING,
	CREATED,
	RUNNING,
	STOPPED
};
#define STATUSES "creating|created|running|stopped"

static int take_text(const struct oci_state *state, const char *key, const char **text,
		     struct err *e)
{
	*text = json_string_value(json_object_get(state->document, key));
	if (!*text || !**text)
		return err_set(e, ERR_INVALID, 0, "'%s' is missing, empty or not text", key);
	return 0;
}

static int take_pid(struct oci_state *state, struct err *e)
{
	double number = json_number_value(json_object_get(state->document, "pid"));

	if (number < 1 || number > INT32_MAX || number != (pid_t)number)
		return err_set(e, ERR_INVALID, 0, "'pid' is missing or not a process id");
	state->pid = (pid_t)number;
	return 0;
}

static int take_fields(struct oci_state *state, struct err *e)
{
	json_t *annotations = json_object_get(state->document, "annotations");
	const char *word;
	int status;

	if (take_text(state, "id", &state->id, e) < 0 ||
	    take_text(state, "bundle", &state->bundle, e) < 0 ||
	    take_text(state, "status", &word, e) < 0)
		return -1;
	if (value_choice(word, STATUSES, &status, e) < 0)
		return err_wrap(e, "'status'");
	if (annotations && !json_is_null(annotations) && !json_is_object(annotations))
		return err_set(e, ERR_INVALID, 0, "'annotations' is not an object");
	state->annotations = annotations;
	state->running = status == RUNNING;
	state->stopped = status == STOPPED;
	return state->stopped ? 0 : take_pid(state, e);
}

int oci_state_read(struct oci_state *state, int fd, struct err *e)
{
	size_t size;

	*state = (struct oci_state){ 0 };
	if (isatty(fd))
		return err_set(
			e, ERR_INVALID, 0,
			"'nssup hook' is run by an OCI runtime, and reads a container's state "
			"on standard input; by hand, use 'nssup prepare'");

	AUTO_FREE char *text = fd_read_all(fd, OCI_DOCUMENT_LIMIT, &size, e);
	state->document = text ? oci_parse(text, size, e) : NULL;
	if (!state->document || take_fields(state, e) < 0)
		return err_wrap(e, "cannot use the container's state on standard input");
	return 0;
}

void oci_state_clear(struct oci_state *state)
{
	json_decref(state->document);
	*state = (struct oci_state){ 0 };
}
