#include "supervisor/container/hook/state.h"

#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "supervisor/config/value.h"
#include "supervisor/container/hook/oci.h"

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
