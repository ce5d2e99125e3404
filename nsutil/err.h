/* err.h: an error is a kind, a cause and a message.
 *
 * A failing function fills a struct err and returns -1 (or NULL). Callers add context with
 * err_wrap(); only a command or an RPC handler reports it. Filling one never allocates,
 * and it holds no pointer, so it can be copied between processes. */
#pragma once

#include <errno.h>
#include <stdbool.h>

#include "nsutil/util.h"

enum err_kind {
	ERR_INTERNAL,
	ERR_INVALID, /* wrong usage, configuration or request */
	ERR_NO_VOLUME,
	ERR_CONFLICT,
	ERR_STATE,   /* cannot be done as things stand */
	ERR_PENDING, /* not yet: try again */
	ERR_PLUGIN_DOWN,
	ERR_NO_SPACE,
	ERR_KIND_COUNT
};

struct err {
	enum err_kind kind;
	int sys; /* errno, or 0 */
	char msg[1024];
};

/* Sets the message, followed by the text of `sys` unless that is 0. */
void err_fill(struct err *e, enum err_kind kind, int sys, const char *fmt, ...) PRINTF_LIKE(4, 5);
/* Puts "context: " before the message. */
void err_prepend(struct err *e, const char *fmt, ...) PRINTF_LIKE(2, 3);
/* Puts "; remedy" after the message. */
void err_append(struct err *e, const char *fmt, ...) PRINTF_LIKE(2, 3);

static inline int err_failure(void)
{
	return -1;
}

/* The same three as expressions worth -1. They are macros so that analysers can see that. */
#define err_set(...) (err_fill(__VA_ARGS__), err_failure())
#define err_wrap(...) (err_prepend(__VA_ARGS__), err_failure())
#define err_hint(...) (err_append(__VA_ARGS__), err_failure())

#define err_sys(e, ...) err_set(e, ERR_INTERNAL, errno, __VA_ARGS__)
#define err_nomem(e) err_set(e, ERR_INTERNAL, 0, "out of memory")

/* For a function that returns a pointer. */
#define err_set_null(...) (err_fill(__VA_ARGS__), NULL)
#define err_nomem_null(e) ((void)err_nomem(e), NULL)

/* Returns zeroed memory, or NULL with *e filled. */
static inline void *err_calloc(size_t size, struct err *e)
{
	return calloc(1, size) ?: err_nomem_null(e);
}

/* Whether the same work may succeed later with nothing put right, as after a failed fork. */
bool err_is_temporary(const struct err *e);

/* The exit status of a command that failed with this error: 2 for ERR_INVALID, else 1. */
int err_exit_status(const struct err *e);
/* For whoever reports an error: appends advice, unless the message has a remedy of its own. */
void err_add_advice(struct err *e);
