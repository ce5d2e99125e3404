/* The Kubernetes objects in the output of `kubectl get -o json`. */
#include "supervisor/tools/doctor/doctor.h"

#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "supervisor/worker/json.h"

enum {
	INPUT_LIMIT = 256 << 20
};

/* Drops a byte order mark, and narrows PowerShell's UTF-16 in place. Everything that is looked at
 * is ASCII, so other characters need not survive. Returns the start of the text. */
static const char *to_utf8(char *text, size_t *size)
{
	bool little = strncmp(text, "\xff\xfe", 2) == 0;

	if (strncmp(text, "\xef\xbb\xbf", 3) == 0) {
		*size -= 3;
		return text + 3;
	}
	if (!little && strncmp(text, "\xfe\xff", 2) != 0)
		return text;
	*size = *size / 2 - 1;
	for (size_t i = 0; i < *size; i++) {
		unsigned char low = text[2 * i + 2 + !little], high = text[2 * i + 2 + little];

		text[i] = high || low > 0x7f ? '?' : low;
	}
	text[*size] = '\0';
	return text;
}

/* The items of a typed list, as `kubectl get --raw` prints it, do not repeat their kind. */
static int add_object(json_t *objects, json_t *object, const char *list_kind, struct err *e)
{
	const char *kind = object_text(object, "kind"),
		   *name = object_text(object, "metadata.name");
	size_t length =
		*kind ? strlen(kind) : strlen(list_kind) - (*list_kind ? strlen("List") : 0);
	json_t *of_kind = json_object_getn(objects, *kind ? kind : list_kind, length);

	if (length == 0 || (of_kind && !*name))
		return err_set(e, ERR_INVALID, 0,
			       "it holds something that is not a Kubernetes object");
	return of_kind && json_object_set(of_kind, name, object) < 0 ? err_nomem(e) : 0;
}

static int add_document(json_t *objects, json_t *document, struct err *e)
{
	const char *kind = object_text(document, "kind"), *suffix = strstr(kind, "List");
	json_t *items = json_object_get(document, "items"), *item;
	size_t i;

	if (!suffix || strcmp(suffix, "List") != 0 || !json_is_array(items))
		return add_object(objects, document, "", e);
	json_array_foreach(items, i, item)
		if (add_object(objects, item, kind, e) < 0)
			return -1;
	return 0;
}

static int parse(json_t *objects, const char *text, size_t size, struct err *e)
{
	size_t at = strspn(text, " \t\r\n");

	if (at == size)
		return err_set(e, ERR_INVALID, 0, "it is empty");
	for (; at < size; at += strspn(text + at, " \t\r\n")) {
		json_error_t error;
		json_auto_t *document = json_loadb(
			text + at, size - at,
			JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &error);

		if (!document) {
			for (size_t i = 0; i < at; i++)
				error.line += text[i] == '\n';
			return err_set(e, ERR_INVALID, 0, "it is not JSON: line %d: %s", error.line,
				       error.text);
		}
		if (add_document(objects, document, e) < 0)
			return -1;
		at += error.position;
	}
	return 0;
}

static int read_file(json_t *objects, const char *file, struct err *e)
{
	bool standard = strcmp(file, "-") == 0;
	size_t size;
	AUTO_FREE char *bytes = standard ? fd_read_all(STDIN_FILENO, INPUT_LIMIT, &size, e)
					 : file_read(AT_FDCWD, file, INPUT_LIMIT, &size, e);
	const char *text = bytes ? to_utf8(bytes, &size) : NULL;

	if (text && parse(objects, text, size, e) == 0)
		return 0;
	if (!text)
		e->kind = ERR_INVALID;
	if (standard)
		return err_wrap(e, "cannot use standard input");
	return text ? err_wrap(e, "cannot use '%s'", file) : -1;
}

static int read_all(json_t *objects, char **files, struct err *e)
{
	const char *kind;
	json_t *of_kind;

	for (; *files; files++)
		if (read_file(objects, *files, e) < 0)
			return -1;
	json_object_foreach(objects, kind, of_kind)
		if (json_object_size(of_kind) > 0)
			return 0;
	return err_set(
		e, ERR_INVALID, 0,
		"the input holds no CSIDriver, CSINode, Node, StorageClass or PersistentVolume");
}

json_t *objects_read(char **files, struct err *e)
{
	json_auto_t *objects = json_pack("{s:{}, s:{}, s:{}, s:{}, s:{}}", "CSIDriver", "CSINode",
					 "Node", "StorageClass", "PersistentVolume");

	if (!objects)
		(void)err_nomem(e);
	else if (read_all(objects, files, e) == 0)
		return json_incref(objects);
	if (e->kind == ERR_INVALID)
		err_append(e, "run: " OBJECTS_COMMAND " | nssup doctor -");
	return NULL;
}
