/* file.h: the file of --secrets.
 *
 * A plain file is one map of secrets. Any other declares whom each of its sets is for.
 *
 * In a control request the first is the member "secrets" and the second "secret_sets". Encoded, a
 * plain file is entries as entries.h has them, and each declared set is a nested message of such
 * entries. */
#pragma once

#include "supervisor/state/volume_table.h"
#include "supervisor/volume/request/entries.h"

#define SECRETS_PLAIN "secrets"
#define SECRETS_SETS "secret_sets"

/* Reads YAML or JSON into one of those members of `request`. No error quotes a value. */
int secrets_file_read(json_t *request, const char *path, struct err *e);
/* Encodes those members. Returns -1 if memory has run out. */
int secrets_file_encode(struct wire_buffer *out, json_t *request);

/* Each takes an encoded file, and returns entries or nothing. */
struct wire_span secrets_file_plain(struct wire_span file);
/* The volume's own set for that level, else the shared one. */
struct wire_span secrets_file_declared(struct wire_span file, const struct volume_table *volumes,
				       const struct volume *volume, enum level level);
