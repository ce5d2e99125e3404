/* digest.h: tells one set of secrets from another without keeping either.
 *
 * A fingerprint is a quick hash of a set, whatever the order of its entries. A digest is a slow
 * hash of the fingerprint, and is fit for the checkpoint. Both are Argon2id with the same salt. */
#pragma once

#include <event2/event.h>

#include "supervisor/state/secrets_record.h"

/* Of map `field` in `message`, less its service-account tokens, which change all the time. Returns
 * 1, 0 if nothing else is there, or -1 if memory has run out. */
int fingerprint_of_map(struct secrets_fingerprint *out, const uint8_t salt[SECRETS_SALT_SIZE],
		       struct wire_span message, uint32_t field);
int fingerprint_of_bytes(struct secrets_fingerprint *out, const uint8_t salt[SECRETS_SALT_SIZE],
			 struct wire_span bytes);
bool fingerprints_equal(const struct secrets_fingerprint *a, const struct secrets_fingerprint *b);

/* Takes tens of milliseconds. The result is not `known` if memory has run out. */
struct secrets_digest digest_compute(const uint8_t salt[SECRETS_SALT_SIZE],
				     const struct secrets_fingerprint *fingerprint);
/* False unless both are known. */
bool digests_equal(const struct secrets_digest *a, const struct secrets_digest *b);

/* digest_compute() on a thread that lasts only as long as that. `done` runs in the event loop, and
 * frees the job. NULL if the system is short of something. */
struct digest_job;
typedef void digest_done_fn(void *arg, struct secrets_digest digest);
struct digest_job *digest_job_start(struct event_base *base, const uint8_t salt[SECRETS_SALT_SIZE],
				    const struct secrets_fingerprint *fingerprint,
				    digest_done_fn *done, void *arg);
/* Waits for the thread. Takes NULL. */
void digest_job_free(struct digest_job *job);
