#include "selftests/unit/machine/fakes.h"

#include "proto/grpc/call.h"
#include "selftests/unit/machine/model.h"
#include "selftests/unit/support.h"
#include "supervisor/recovery/network.h"
#include "supervisor/state/checkpoint/records.h"

/* What stands for a handle that nobody looks into. */
static max_align_t handle;

/* Workers and the plugin. One volume waits for one thing at a time. */

static struct {
	task_fn *on_job;
	grpc_reply_fn *on_reply;
	void *arg;
	struct job job;
	const char *method;
	struct wire_buffer request;
} waiting;

FAKE(pool_submit);
struct task *fake_pool_submit(struct pool *pool, const char *volume, const struct job *job,
			      task_fn *notify, void *arg)
{
	(void)pool, (void)volume;
	assert_false(waiting.on_job || waiting.on_reply);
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
	assert_false(waiting.on_job || waiting.on_reply);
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

/* The store. */

enum {
	RECORDS_MAX = 64,
	RECORDS_BEFORE_COMPACTION = 8
};

static struct {
	struct wire_buffer records[RECORDS_MAX];
	size_t count, synced;
	store_snapshot_fn *snapshot;
	void *owner; /* NULL once it has been killed */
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
	disk.owner = NULL;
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
struct store *fake_store_open(const char *state_dir, store_snapshot_fn *snapshot, void *owner,
			      struct err *e)
{
	(void)state_dir, (void)e;
	disk.snapshot = snapshot;
	disk.owner = owner;
	return (struct store *)&handle;
}

FAKE(store_close);
void fake_store_close(struct store *store)
{
	(void)store;
}

FAKE(store_load);
int fake_store_load(struct store *store, store_record_fn *take, struct store_report *report,
		    struct err *e)
{
	(void)store, (void)report, (void)e;
	replay(take, disk.owner, disk.count);
	return 0;
}

FAKE(store_is_salvaging);
bool fake_store_is_salvaging(const struct store_snapshot *snapshot)
{
	(void)snapshot;
	return false;
}

FAKE(store_emit);
int fake_store_emit(struct store_snapshot *snapshot, const void *record, size_t size, struct err *e)
{
	(void)snapshot, (void)e;
	assert_true(disk.count < RECORDS_MAX);
	return wire_buffer_set(&disk.records[disk.count++], WIRE_SPAN(record, size));
}

FAKE(store_sync);
int fake_store_sync(struct store *store, struct err *e)
{
	(void)store, (void)e;
	if (!disk.owner)
		return 0;
	disk.synced = disk.count;
	model.write_failed = false;
	return 0;
}

FAKE(store_compact);
int fake_store_compact(struct store *store, struct err *e)
{
	keep_records(0);
	return disk.snapshot(disk.owner, NULL, e) < 0 ? -1 : fake_store_sync(store, e);
}

FAKE(store_append);
int fake_store_append(struct store *store, const void *record, size_t size, unsigned flags,
		      struct err *e)
{
	if (!disk.owner)
		return 0;
	if (flags == STORE_NEW_WORK && model_is_faulty() && model_roll(4) == 0) {
		model.write_failed = true;
		return err_set(e, ERR_NO_SPACE, ENOSPC, "the disk is full");
	}
	if (disk.count >= RECORDS_BEFORE_COMPACTION)
		assert_int_equal(fake_store_compact(store, e), 0);
	assert_int_equal(fake_store_emit(NULL, record, size, e), 0);
	return flags & STORE_LAZY ? 0 : fake_store_sync(store, e);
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
