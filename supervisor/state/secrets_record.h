/* secrets_record.h: what a path, or a volume of `nssup volume`, knows of its secrets besides the
 * secrets themselves. volume/secrets/ fills it. One that is all zeros matches no secrets. */
#pragma once

#include <string.h>

#include "supervisor/state/secret_store.h"

enum {
	SECRETS_SALT_SIZE = 16,
	SECRETS_HASH_SIZE = 32
};

struct secrets_digest {
	bool known;
	uint8_t salt[SECRETS_SALT_SIZE], hash[SECRETS_HASH_SIZE];
};

/* A quick hash, which is never written down. */
struct secrets_fingerprint {
	uint8_t bytes[SECRETS_HASH_SIZE];
};

struct secrets_record {
	struct secrets_digest digest;
	bool predates_digests; /* a version that kept none wrote it */
	bool only_tokens;      /* service-account tokens were its only secrets */
	bool in_store;         /* else a file in the store is from before a run without it */

	/* In memory only. */
	struct secrets_fingerprint fingerprint;
	bool has_fingerprint;
	bool digest_due; /* the fingerprint's digest is yet to be computed */
	bool restored;   /* the secrets are from the store, and no call has confirmed them */
	struct stored_secret stored;
};

static inline void secrets_record_clear(struct secrets_record *record)
{
	stored_secret_remove(&record->stored);
	explicit_bzero(record, sizeof *record);
}
