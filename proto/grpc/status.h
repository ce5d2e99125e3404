/* status.h: gRPC's status codes, and the text forms of a status and a timeout. Pure functions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "nsutil/err.h"

enum grpc_code {
	GRPC_OK,
	GRPC_CANCELLED,
	GRPC_UNKNOWN,
	GRPC_INVALID_ARGUMENT,
	GRPC_DEADLINE_EXCEEDED,
	GRPC_NOT_FOUND,
	GRPC_ALREADY_EXISTS,
	GRPC_PERMISSION_DENIED,
	GRPC_RESOURCE_EXHAUSTED,
	GRPC_FAILED_PRECONDITION,
	GRPC_ABORTED,
	GRPC_OUT_OF_RANGE,
	GRPC_UNIMPLEMENTED,
	GRPC_INTERNAL,
	GRPC_UNAVAILABLE,
	GRPC_DATA_LOSS,
	GRPC_UNAUTHENTICATED,
	GRPC_CODE_COUNT
};

enum {
	GRPC_NO_TIMEOUT = -1,
	GRPC_TIMEOUT_SIZE = 24
};

/* Such as "UNAVAILABLE". */
const char *grpc_code_name(enum grpc_code code);
enum grpc_code grpc_code_of_err(enum err_kind kind);
/* The code in a grpc-status value; GRPC_UNKNOWN for anything else. */
enum grpc_code grpc_code_parse(const char *value);

/* Percent-encodes a grpc-message. What does not fit is cut between characters. */
void grpc_text_encode(char *out, size_t size, const char *text);
/* Decodes a grpc-message in place. Bad escapes, and %00, stay as they are. */
void grpc_text_decode(char *text);

/* A grpc-timeout value in milliseconds, rounded up. False if it is malformed. */
bool grpc_timeout_parse(const char *value, int64_t *ms);
void grpc_timeout_format(char out[GRPC_TIMEOUT_SIZE], int64_t ms);
