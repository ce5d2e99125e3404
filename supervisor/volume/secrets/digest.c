#include "supervisor/volume/secrets/digest.h"

#include <argon2.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/secret.h"
#include "proto/grpc/events.h"
#include "supervisor/volume/request/request.h"

/* Recorded digests depend on these. The slow pair is the one of OWASP's that needs least memory,
 * since a plugin's container may have little. */
enum {
	QUICK_KIB = 8,
	QUICK_PASSES = 1,
	SLOW_KIB = 7168,
	SLOW_PASSES = 5
};

/* malloc() would keep the memory, and its lock must not be held when the other thread clones. */
static int map_memory(uint8_t **memory, size_t size)
{
	void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	*memory = mapped == MAP_FAILED ? NULL : mapped;
	return *memory ? ARGON2_OK : ARGON2_MEMORY_ALLOCATION_ERROR;
}

static void unmap_memory(uint8_t *memory, size_t size)
{
	munmap(memory, size);
}

static int hash(void *out, const uint8_t *salt, struct wire_span input, uint32_t kib,
		uint32_t passes)
{
	argon2_context context = {
		.out = out,
		.outlen = SECRETS_HASH_SIZE,
		.pwd = (uint8_t *)input.data,
		.pwdlen = input.size,
		.salt = (uint8_t *)salt,
		.saltlen = SECRETS_SALT_SIZE,
		.t_cost = passes,
		.m_cost = kib,
		.lanes = 1,
		.threads = 1,
		.version = ARGON2_VERSION_13,
		.allocate_cbk = map_memory,
		.free_cbk = unmap_memory,
	};

	return argon2id_ctx(&context) == ARGON2_OK ? 0 : -1;
}

int fingerprint_of_bytes(struct secrets_fingerprint *out, const uint8_t salt[SECRETS_SALT_SIZE],
			 struct wire_span bytes)
{
	return hash(out->bytes, salt, bytes, QUICK_KIB, QUICK_PASSES);
}

struct map_entry {
	struct wire_span key, value;
};

static int compare_spans(struct wire_span a, struct wire_span b)
{
	if (a.size != b.size)
		return a.size < b.size ? -1 : 1;
	return a.size ? memcmp(a.data, b.data, a.size) : 0;
}

static int compare_entries(const void *left, const void *right)
{
	const struct map_entry *a = left, *b = right;

	return compare_spans(a->key, b->key) ?: compare_spans(a->value, b->value);
}

/* With NULL it only counts them. */
static size_t list_entries(struct map_entry *list, struct wire_span message, uint32_t number)
{
	struct map_entry entry;
	size_t count = 0;

	for (struct wire_span bytes; wire_next_bytes(&message, number, &bytes);) {
		if (wire_entry(bytes, &entry.key, &entry.value) < 0 ||
		    request_is_tokens(entry.key, entry.value, NULL))
			continue;
		if (list)
			list[count] = entry;
		count++;
	}
	return count;
}

int fingerprint_of_map(struct secrets_fingerprint *out, const uint8_t salt[SECRETS_SALT_SIZE],
		       struct wire_span message, uint32_t field)
{
	size_t count = list_entries(NULL, message, field);

	if (count == 0)
		return 0;

	AUTO_FREE struct map_entry *list = calloc(count, sizeof *list);
	AUTO_WIRE struct wire_buffer sorted = { 0 };
	if (!list)
		return -1;
	list_entries(list, message, field);
	qsort(list, count, sizeof *list, compare_entries);
	for (size_t i = 0; i < count; i++)
		wire_put_entry(&sorted, 1, list[i].key, list[i].value);
	if (sorted.failed || fingerprint_of_bytes(out, salt, wire_buffer_span(&sorted)) < 0)
		return -1;
	return 1;
}

bool fingerprints_equal(const struct secrets_fingerprint *a, const struct secrets_fingerprint *b)
{
	return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

struct secrets_digest digest_compute(const uint8_t salt[SECRETS_SALT_SIZE],
				     const struct secrets_fingerprint *fingerprint)
{
	struct secrets_digest digest;

	memcpy(digest.salt, salt, sizeof digest.salt);
	digest.known = hash(digest.hash, salt, WIRE_SPAN(fingerprint->bytes, SECRETS_HASH_SIZE),
			    SLOW_KIB, SLOW_PASSES) == 0;
	return digest;
}

bool digests_equal(const struct secrets_digest *a, const struct secrets_digest *b)
{
	return a->known && b->known && memcmp(a->hash, b->hash, sizeof a->hash) == 0;
}

struct digest_job {
	uint8_t salt[SECRETS_SALT_SIZE];
	struct secrets_fingerprint fingerprint;
	struct secrets_digest digest;

	pthread_t thread;
	bool running;
	int finished_fd;
	struct event *finished;
	digest_done_fn *done;
	void *arg;
};

static void *run_job(void *arg)
{
	struct digest_job *job = arg;

	job->digest = digest_compute(job->salt, &job->fingerprint);
	eventfd_write(job->finished_fd, 1);
	return NULL;
}

static void on_finished(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct digest_job *job = arg;

	pthread_join(job->thread, NULL);
	job->running = false;
	job->done(job->arg, job->digest);
}

struct digest_job *digest_job_start(struct event_base *base, const uint8_t salt[SECRETS_SALT_SIZE],
				    const struct secrets_fingerprint *fingerprint,
				    digest_done_fn *done, void *arg)
{
	struct digest_job *job = FAULT_INJECTED("digest.start") ? NULL : malloc(sizeof *job);

	if (!job)
		return NULL;
	*job = (struct digest_job){ .fingerprint = *fingerprint,
				    .finished_fd = eventfd(0, EFD_CLOEXEC),
				    .done = done,
				    .arg = arg };
	memcpy(job->salt, salt, sizeof job->salt);
	if (job->finished_fd >= 0)
		job->finished = event_new(base, job->finished_fd, EV_READ, on_finished, job);
	/* The thread inherits the signals that are blocked for signalfd. */
	job->running = job->finished && event_add(job->finished, NULL) == 0 &&
		       pthread_create(&job->thread, NULL, run_job, job) == 0;
	if (job->running)
		return job;
	digest_job_free(job);
	return NULL;
}

void digest_job_free(struct digest_job *job)
{
	if (!job)
		return;
	if (job->running)
		pthread_join(job->thread, NULL);
	event_release(&job->finished);
	fd_close(&job->finished_fd);
	secret_free(job);
}
