#include "supervisor/volume/secrets/digests.h"

#include <string.h>
#include <sys/random.h>

#include "nsutil/secret.h"
#include "proto/grpc/events.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/request/entries.h"
#include "supervisor/volume/secrets/digest.h"

enum {
	RETRY_MS = 1000
};

/* The state of a sequence that waits for the running job. */
struct digest_waiter {
	struct op *op; /* NULL unless it is in the list */
	LIST_ENTRY(digest_waiter) entry;
	struct secrets_fingerprint fingerprint;
	bool is_for_file;
};

struct digests {
	struct node *node;
	uint8_t salt[SECRETS_SALT_SIZE];
	bool salt_is_recorded;

	struct digest_job *job; /* NULL while none runs */
	struct secrets_fingerprint job_fingerprint;
	struct event *retry;
	LIST_HEAD(, digest_waiter) waiters;

	/* Of the last file, which a pass over all volumes asks for again and again. */
	struct secrets_fingerprint file_fingerprint;
	struct secrets_digest file_digest;
};

typedef bool record_test_fn(const struct secrets_record *record, const void *arg);

static struct secrets_record *find_in_volume(struct volume *volume, record_test_fn *test,
					     const void *arg)
{
	struct volume_path *vpath;

	if (volume->managed && test(&volume->managed->secrets_record, arg))
		return &volume->managed->secrets_record;
	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (test(&vpath->record.secrets, arg))
			return &vpath->record.secrets;
	return NULL;
}

static const struct secrets_record *find_record(const struct digests *digests, record_test_fn *test,
						const void *arg)
{
	const struct secrets_record *record;
	struct volume *volume;

	TAILQ_FOREACH(volume, &digests->node->volumes.list, entry)
		if ((record = find_in_volume(volume, test, arg)))
			return record;
	return NULL;
}

static bool has_digest(const struct secrets_record *record, const void *unused)
{
	(void)unused;
	return record->digest.known;
}

/* With NULL, any fingerprint will do. */
static bool is_due(const struct secrets_record *record, const void *fingerprint)
{
	return record->digest_due &&
	       (!fingerprint || fingerprints_equal(&record->fingerprint, fingerprint));
}

static bool is_computed(const struct secrets_record *record, const void *fingerprint)
{
	return record->has_fingerprint && !record->digest_due &&
	       fingerprints_equal(&record->fingerprint, fingerprint);
}

static void take_digest(struct volume *volume, struct secrets_record *record,
			const struct secrets_digest *digest)
{
	if (!digests_equal(&record->digest, digest))
		volume->unsaved = true;
	record->digest = *digest;
	record->digest_due = false;
}

/* Such an operation saves the digest with its result, which is synced. */
static bool awaits_job(const struct digests *digests, const struct volume *volume)
{
	const struct digest_waiter *waiter;

	LIST_FOREACH(waiter, &digests->waiters, entry)
		if (waiter->op->volume == volume && !waiter->is_for_file &&
		    fingerprints_equal(&waiter->fingerprint, &digests->job_fingerprint))
			return true;
	return false;
}

static void give_to_records(struct digests *digests, const struct secrets_digest *digest)
{
	struct volume_table *volumes = &digests->node->volumes;
	struct secrets_record *record;
	struct volume *volume;

	TAILQ_FOREACH(volume, &volumes->list, entry) {
		bool was_due = false;

		while ((record = find_in_volume(volume, is_due, &digests->job_fingerprint))) {
			take_digest(volume, record, digest);
			was_due = true;
		}
		if (was_due && volume->unsaved && !awaits_job(digests, volume))
			checkpoint_note_volume(volumes, volume, STORE_LAZY);
	}
}

static void stop_waiting(void *state)
{
	struct digest_waiter *waiter = state;

	if (waiter->op)
		LIST_REMOVE(waiter, entry);
	waiter->op = NULL;
}

static void resume(struct digest_waiter *waiter)
{
	op_resume(waiter->op);
	stop_waiting(waiter);
}

/* A file comes first, since a recovery waits for it. */
static const struct secrets_fingerprint *next_fingerprint(const struct digests *digests)
{
	if (!LIST_EMPTY(&digests->waiters))
		return &LIST_FIRST(&digests->waiters)->fingerprint;

	const struct secrets_record *record = find_record(digests, is_due, NULL);
	return record ? &record->fingerprint : NULL;
}

static void give_up_for_now(struct digests *digests)
{
	while (!LIST_EMPTY(&digests->waiters))
		resume(LIST_FIRST(&digests->waiters));
	timer_start(digests->retry, RETRY_MS);
}

static digest_done_fn on_digest;

static void start_next(struct digests *digests)
{
	const struct secrets_fingerprint *next = digests->job ? NULL : next_fingerprint(digests);

	if (!next)
		return;
	digests->job_fingerprint = *next;
	digests->job =
		digest_job_start(digests->node->base, digests->salt, next, on_digest, digests);
	if (!digests->job)
		give_up_for_now(digests);
}

static void on_digest(void *arg, struct secrets_digest digest)
{
	struct digests *digests = arg;

	digest_job_free(digests->job);
	digests->job = NULL;
	if (!digest.known) {
		give_up_for_now(digests);
		return;
	}
	give_to_records(digests, &digest);
	for (struct digest_waiter *waiter = LIST_FIRST(&digests->waiters), *next; waiter;
	     waiter = next) {
		next = LIST_NEXT(waiter, entry);
		if (!fingerprints_equal(&waiter->fingerprint, &digests->job_fingerprint))
			continue;
		if (waiter->is_for_file) {
			digests->file_fingerprint = waiter->fingerprint;
			digests->file_digest = waiter->op->secrets_digest = digest;
		}
		resume(waiter);
	}
	explicit_bzero(&digests->job_fingerprint, sizeof digests->job_fingerprint);
	start_next(digests);
}

static void on_retry(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	start_next(arg);
}

struct digests *digests_new(struct node *node, struct err *e)
{
	struct digests *digests = err_calloc(sizeof *digests, e);

	if (!digests)
		return NULL;
	digests->node = node;
	digests->retry = evtimer_new(node->base, on_retry, digests);

	const struct secrets_record *recorded = find_record(digests, has_digest, NULL);
	digests->salt_is_recorded = recorded;
	if (recorded)
		memcpy(digests->salt, recorded->digest.salt, SECRETS_SALT_SIZE);
	if (digests->retry &&
	    (recorded || getrandom(digests->salt, SECRETS_SALT_SIZE, 0) == SECRETS_SALT_SIZE))
		return digests;
	(void)err_sys(e, "cannot prepare the digests of secrets");
	digests_free(digests);
	return NULL;
}

void digests_free(struct digests *digests)
{
	if (!digests)
		return;
	digest_job_free(digests->job);
	event_release(&digests->retry);
	secret_free(digests);
}

int digests_update(struct digests *digests, struct volume *volume, struct secrets_record *record,
		   struct wire_span message, uint32_t field)
{
	struct secrets_fingerprint fingerprint = { 0 };
	int found = fingerprint_of_map(&fingerprint, digests->salt, message, field);

	if (found < 0)
		return -1;
	if (found && record->has_fingerprint &&
	    fingerprints_equal(&fingerprint, &record->fingerprint))
		return 0;

	/* After a restart they are most likely the same, so the digest stands until that is known.
	 */
	bool changed = record->has_fingerprint || record->predates_digests ||
		       record->only_tokens == (found > 0);
	if (changed) {
		record->digest.known = record->predates_digests = false;
		record->only_tokens = !found;
		volume->unsaved = true;
	}
	record->fingerprint = fingerprint;
	record->has_fingerprint = record->digest_due = found;
	if (!found)
		return 0;

	const struct secrets_record *same = find_record(digests, is_computed, &fingerprint);
	if (same)
		take_digest(volume, record, &same->digest);
	else
		start_next(digests);
	return 0;
}

static int wait_for_job(struct op *op)
{
	struct digest_waiter *waiter = op_state(op);
	struct digests *digests = op->node->digests;

	waiter->op = op;
	LIST_INSERT_HEAD(&digests->waiters, waiter, entry);
	op_suspend(op);
	start_next(digests);
	return STEP_NEXT;
}

static int check_file_digest(struct op *op)
{
	const struct digest_waiter *waiter = op_state(op);

	if (!waiter->is_for_file || op->secrets_digest.known)
		return STEP_NEXT;
	return err_set(
		&op->err, ERR_PENDING, 0,
		"cannot compare --secrets with its own: nssup is short of memory, threads or "
		"descriptors");
}

static const struct sequence waiting = {
	.steps = { wait_for_job, check_file_digest },
	.free_state = stop_waiting,
};

int digests_await(struct op *op, const struct secrets_record *record)
{
	const struct digests *digests = op->node->digests;

	if (!digests->job || !is_due(record, &digests->job_fingerprint))
		return STEP_NEXT;
	return op_run(op, &waiting, (struct digest_waiter){ .fingerprint = record->fingerprint });
}

int digests_compute_for(struct op *op, struct wire_span entries)
{
	struct digests *digests = op->node->digests;
	struct digest_waiter waiter = { .is_for_file = true };
	int found = fingerprint_of_map(&waiter.fingerprint, digests->salt, entries, ENTRIES_FIELD);

	if (found <= 0)
		return found < 0 ? err_nomem(&op->err) : STEP_NEXT;
	if (!fingerprints_equal(&waiter.fingerprint, &digests->file_fingerprint))
		return op_run(op, &waiting, waiter);
	op->secrets_digest = digests->file_digest;
	return STEP_NEXT;
}

struct secrets_digest digests_compute_now(struct digests *digests, struct wire_span entries)
{
	struct secrets_fingerprint fingerprint;

	if (!digests->salt_is_recorded ||
	    fingerprint_of_map(&fingerprint, digests->salt, entries, ENTRIES_FIELD) <= 0)
		return (struct secrets_digest){ .known = false };
	return digest_compute(digests->salt, &fingerprint);
}
