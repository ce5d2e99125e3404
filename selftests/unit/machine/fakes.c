#include "selftests/unit/machine/fakes.h"

#include "proto/grpc/call.h"
#include "selftests/unit/machine/model.h"
#include "selftests/unit/support.h"
#include "supervisor/recovery/network.h"
#include "supervisor/state/checkpoint/records.h"
#include "supervisor/state/checkpoint/writer.h"

/* What stands for a handle that nobody looks into. */
static max_align_t handle;

static bool has_queued_records(void);
static void write_queued_records(bool heard);

/* Workers and the plugin. One volume waits for one thing at a time. */

static struct {
	task_fn *on_job;
	grpc_reply_fn *on_reply;
	void *arg;
	struct job job;
	const char *method;
	struct wire_buffer request;
} waiting;

FAKE(pool_is_stuck);
bool fake_pool_is_stuck(const struct pool *pool, const char *volume, enum job_kind kind)
{
	(void)pool, (void)volume, (void)kind;
	return false;
}

FAKE(pool_submit);
struct task *fake_pool_submit(struct pool *pool, const char *volume, const struct job *job,
			      task_fn *notify, void *arg)
{
	(void)pool, (void)volume;
	assert_false(waiting.on_job || waiting.on_reply || has_queued_records());
	waiting.job = *job;
	waiting.on_job = notify;
	waiting.arg = arg;
	return (struct task *)&handle;
}

FAKE(grpc_invoke);
struct grpc_invocation *fake_grpc_invoke(struct grpc_channel *channel, const char *method,
					 const struct grpc_metadata *metadata,
					 struct wire_span message, int64_t timeout_ms,
					 grpc_reply_fn *on_reply, void *arg)
{
	(void)channel, (void)metadata, (void)timeout_ms;
	assert_false(waiting.on_job || waiting.on_reply || has_queued_records());
	assert_int_equal(wire_buffer_set(&waiting.request, message), 0);
	waiting.method = method;
	waiting.on_reply = on_reply;
	waiting.arg = arg;
	return (struct grpc_invocation *)&handle;
}

FAKE(grpc_invocation_cancel);
void fake_grpc_invocation_cancel(struct grpc_invocation *invocation)
{
	(void)invocation;
}

static struct grpc_reply *call_plugin(void)
{
	struct grpc_reply *reply = malloc(sizeof *reply);
	struct volume_table stored;

	*reply = (struct grpc_reply){ .text = strdup(""), .reached_peer = true };
	fakes_read_store(&stored);
	reply->code = model_answer(waiting.method, wire_buffer_span(&waiting.request), &stored,
				   &reply->message);
	reply->has_message = reply->code == GRPC_OK;
	reply->from_peer = reply->code != GRPC_DEADLINE_EXCEEDED;
	volume_table_clear(&stored);
	wire_buffer_free(&waiting.request);
	return reply;
}

bool fakes_serve(bool heard)
{
	task_fn *on_job = waiting.on_job;
	grpc_reply_fn *on_reply = waiting.on_reply;
	struct job_result result;

	if (has_queued_records()) {
		write_queued_records(heard);
		return true;
	}
	waiting.on_job = NULL;
	waiting.on_reply = NULL;
	if (on_job)
		model_run_job(&waiting.job, &result);
	if (on_job && heard)
		on_job(waiting.arg, &result);
	if (on_reply && heard)
		on_reply(call_plugin(), waiting.arg);
	else if (on_reply)
		grpc_reply_free(call_plugin());
	return on_job || on_reply;
}

FAKE(link_is_up);
bool fake_link_is_up(const struct plugin_link *link)
{
	return link != NULL;
}

FAKE(link_channel);
struct grpc_channel *fake_link_channel(const struct plugin_link *link)
{
	(void)link;
	return NULL;
}

FAKE(link_facts);
const struct plugin_facts *fake_link_facts(const struct plugin_link *link)
{
	static struct plugin_facts facts = { .known = { true, true, true, true }, .stage = true };

	(void)link;
	facts.attach = !model.plain_attach;
	return &facts;
}

/* The caller. */

FAKE(grpc_call_metadata);
const struct grpc_metadata *fake_grpc_call_metadata(const struct grpc_call *call)
{
	static const struct grpc_metadata none;

	(void)call;
	return &none;
}

FAKE(grpc_call_watch);
void fake_grpc_call_watch(struct grpc_call *call, grpc_gone_fn *on_gone, void *arg)
{
	(void)call, (void)on_gone, (void)arg;
}

FAKE(grpc_call_reply);
void fake_grpc_call_reply(struct grpc_call *call, const struct grpc_reply *reply)
{
	*(struct caller *)call = (struct caller){ true, reply->code == GRPC_OK };
}

FAKE(grpc_call_respond);
void fake_grpc_call_respond(struct grpc_call *call, struct wire_span message)
{
	(void)message;
	*(struct caller *)call = (struct caller){ true, true };
}

FAKE(grpc_call_fail_err);
void fake_grpc_call_fail_err(struct grpc_call *call, const struct err *e)
{
	(void)e;
	*(struct caller *)call = (struct caller){ true, false };
}

/* The store and its writer. */

enum {
	RECORDS_MAX = 64,
	RECORDS_BEFORE_COMPACTION = 8
};

static struct {
	struct wire_buffer records[RECORDS_MAX];
	size_t count, synced;
	struct writer_parts parts; /* with no owner once that has been killed */
	uint64_t generation;

	struct queued {
		struct wire_buffer bytes;
		unsigned flags;
		struct writer_wait *wait;
	} queue[RECORDS_MAX];
	size_t queued;
	struct writer_wait *collecting;
} disk;

static void keep_records(size_t count)
{
	while (disk.count > count)
		wire_buffer_free(&disk.records[--disk.count]);
	disk.synced = count;
}

void fakes_kill(void)
{
	wire_buffer_free(&waiting.request);
	waiting.on_job = NULL;
	waiting.on_reply = NULL;
	disk.parts.owner = NULL;
	while (disk.queued > 0)
		wire_buffer_free(&disk.queue[--disk.queued].bytes);
}

void fakes_cut_power(void)
{
	keep_records(disk.synced);
}

void fakes_erase_store(void)
{
	keep_records(0);
}

static void replay(store_record_fn *take, void *owner, size_t count)
{
	struct err e;

	for (size_t i = 0; i < count; i++)
		assert_int_equal(take(owner, disk.records[i].data, disk.records[i].size, &e), 0);
}

void fakes_read_store(struct volume_table *table)
{
	volume_table_init(table);
	replay(record_apply, table, disk.synced);
}

FAKE(store_open);
struct store *fake_store_open(const char *state_dir, struct err *e)
{
	(void)state_dir, (void)e;
	return (struct store *)&handle;
}

FAKE(store_load);
int fake_store_load(struct store *store, store_record_fn *take, void *owner,
		    struct store_report *report, struct err *e)
{
	(void)store, (void)e;
	*report = (struct store_report){ 0 };
	replay(take, owner, disk.count);
	return 0;
}

FAKE(store_emit);
int fake_store_emit(struct wire_buffer *snapshot, const void *record, size_t size, struct err *e)
{
	(void)snapshot, (void)e;
	assert_true(disk.count < RECORDS_MAX);
	return wire_buffer_set(&disk.records[disk.count++], WIRE_SPAN(record, size));
}

static void sync_records(void)
{
	disk.synced = disk.count;
}

FAKE(writer_rewrite);
void fake_writer_rewrite(struct writer *writer)
{
	(void)writer;
	keep_records(0);
	assert_int_equal(disk.parts.snapshot(disk.parts.owner, NULL, &(struct err){ 0 }), 0);
	sync_records();
}

static bool has_queued_records(void)
{
	return disk.queued > 0;
}

static bool write_record(const struct queued *record)
{
	if (record->flags == STORE_NEW_WORK && model_is_faulty() && model_roll(4) == 0) {
		disk.generation++;
		return false;
	}
	assert_int_equal(fake_store_emit(NULL, record->bytes.data, record->bytes.size, NULL), 0);
	if (!(record->flags & STORE_LAZY))
		sync_records();
	return true;
}

static void write_queued_records(bool heard)
{
	bool compacts = disk.count >= RECORDS_BEFORE_COMPACTION;

	if (compacts)
		fake_writer_rewrite(NULL);
	for (struct queued *record = disk.queue; record < disk.queue + disk.queued; record++) {
		struct writer_wait *wait = heard ? record->wait : NULL;
		bool written = compacts || write_record(record);

		wire_buffer_free(&record->bytes);
		if (wait && !written)
			wait->lost = wait->lost_eager = wait->refused = true;
		if (wait && --wait->pending == 0)
			wait->settled(wait->arg);
	}
	disk.queued = 0;
}

FAKE(writer_new);
struct writer *fake_writer_new(const struct writer_parts *parts, struct err *e)
{
	(void)e;
	disk.parts = *parts;
	return (struct writer *)&handle;
}

FAKE(writer_free);
void fake_writer_free(struct writer *writer)
{
	(void)writer;
}

FAKE(writer_append);
int fake_writer_append(struct writer *writer, const void *record, size_t size, unsigned flags,
		       struct err *e)
{
	(void)writer, (void)e;
	if (!disk.parts.owner)
		return 0;
	assert_true(disk.queued < RECORDS_MAX);
	disk.queue[disk.queued] = (struct queued){ .flags = flags, .wait = disk.collecting };
	if (disk.collecting)
		disk.collecting->pending++;
	return wire_buffer_set(&disk.queue[disk.queued++].bytes, WIRE_SPAN(record, size));
}

FAKE(writer_collect);
void fake_writer_collect(struct writer *writer, struct writer_wait *wait)
{
	(void)writer;
	disk.collecting = wait;
}

FAKE(writer_abandon);
void fake_writer_abandon(struct writer *writer, struct writer_wait *wait)
{
	(void)writer;
	/* Only a kill ends an operation before its records are written. */
	assert_true(wait->pending == 0 || !disk.parts.owner);
}

FAKE(writer_last_problem);
const struct err *fake_writer_last_problem(const struct writer *writer)
{
	static const struct err full = { ERR_PENDING, ENOSPC, "the disk is full" };

	(void)writer;
	return &full;
}

FAKE(writer_generation);
uint64_t fake_writer_generation(const struct writer *writer)
{
	(void)writer;
	return disk.generation;
}

FAKE(writer_flush);
bool fake_writer_flush(struct writer *writer, unsigned flags)
{
	(void)writer;
	if (!disk.parts.owner)
		return false;
	if (has_queued_records())
		write_queued_records(true);
	if (!(flags & STORE_LAZY))
		sync_records();
	return true;
}

/* The kernel. */

FAKE(file_read);
char *fake_file_read(int dir_fd, const char *path, size_t limit, size_t *size, struct err *e)
{
	char *id;

	if (!strstr(path, "boot_id"))
		return real_file_read(dir_fd, path, limit, size, e);
	return asprintf(&id, "boot-%u", model.boot) < 0 ? NULL : id;
}

FAKE(mount_table_read);
struct mount_table *fake_mount_table_read(const struct mntns *ns, struct err *e)
{
	(void)ns, (void)e;
	return (struct mount_table *)&handle;
}

FAKE(mount_table_view);
void fake_mount_table_view(const struct mount_table *table, const char *path,
			   struct mount_view *view)
{
	(void)table;
	model_view(path, view);
}

FAKE(mount_table_free);
void fake_mount_table_free(struct mount_table *table)
{
	(void)table;
}

FAKE(network_is_ready);
bool fake_network_is_ready(struct network_wait *wait)
{
	(void)wait;
	return true;
}
