/* The checkpoint store under kills, failing calls, power cuts and a full disk. */
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "nsutil/fault.h"
#include "nsutil/log.h"
#include "selftests/unit/volume_table.h"

enum {
	KEYS = 3,
	STEPS = 24,
	PADDING = 5000, /* so that the workload compacts */
	KILLED = 42
};

enum start {
	START_EMPTY,
	START_TORN,
	START_DAMAGED,
	START_COUNT
};

/* What the store has said, in memory that outlives a killed workload. */
static struct promises {
	uint32_t written[KEYS], durable[KEYS];
} * promised;

static struct err e;
static struct volume_table volumes;

/* The disk as a power cut would leave it: only what a sync has carried there. */
static struct disk {
	bool on;
	unsigned syncs, failing_sync;
	struct image {
		ino_t inode;
		int pin; /* keeps the inode's number from being used again */
		char *bytes;
		size_t size;
	} images[32], *named;
	size_t count;
} disk;

static void assert_keeps(const char *dir, const uint32_t least[KEYS])
{
	struct volume_table stored;

	assert_ok(volume_table_read(&stored, dir, &e));
	for (int key = 0; key < KEYS; key++)
		assert_in_range(stored.versions[key], least[key], 1 + STEPS);
}

static struct image *image_of(const char *path)
{
	struct stat status;

	if (stat(path, &status) < 0)
		return NULL;
	for (size_t i = 0; i < disk.count; i++)
		if (disk.images[i].inode == status.st_ino)
			return &disk.images[i];
	assert_in_range(disk.count, 0, ARRAY_SIZE(disk.images) - 1);
	disk.images[disk.count] = (struct image){ status.st_ino, .pin = open(path, O_RDONLY) };
	return &disk.images[disk.count++];
}

/* A rename that was not synced may have reached the disk, or not. */
static void cut_the_power(void)
{
	struct image *outcomes[] = { disk.named, image_of("state/checkpoint") };

	mkdir("after", 0700);
	for (size_t i = 0; i < ARRAY_SIZE(outcomes); i++) {
		put_file("after/checkpoint", outcomes[i] ? outcomes[i]->bytes : "",
			 outcomes[i] ? outcomes[i]->size : 0);
		assert_keeps("after", promised->durable);
	}
}

/* As in Linux, what a failed sync should have written is not tried again. */
static void sync_image(const char *path, bool fails)
{
	struct image *image = image_of(path);
	size_t size;
	char *bytes = get_file(path, &size);

	if (!image)
		abort();
	if (fails && size > image->size)
		memset(bytes + image->size, 0, size - image->size);
	if (image->bytes)
		memcpy(bytes, image->bytes, size < image->size ? size : image->size);
	free(image->bytes);
	image->bytes = bytes;
	image->size = size;
}

int fsync(int fd)
{
	struct stat status;
	char path[32];

	if (!disk.on)
		return syscall(SYS_fsync, fd);
	cut_the_power();

	bool fails = ++disk.syncs == disk.failing_sync;
	snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
	if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
		sync_image(path, fails);
	else if (!fails)
		disk.named = image_of("state/checkpoint");
	errno = EIO;
	return fails ? -1 : 0;
}

int fdatasync(int fd)
{
	return fsync(fd);
}

static void reset(enum start start)
{
	for (size_t i = 0; i < disk.count; i++) {
		close(disk.images[i].pin);
		free(disk.images[i].bytes);
	}
	disk = (struct disk){ 0 };
	*promised = (struct promises){ 0 };
	remove_tree("state");
	if (start == START_EMPTY)
		return;
	assert_ok(volume_table_open(&volumes, "state", 0, &e));
	for (int key = 0; key < KEYS; key++) {
		assert_ok(volume_table_set(&volumes, key, 1, STORE_NEW_WORK, &e));
		promised->written[key] = promised->durable[key] = 1;
	}
	volume_table_close(&volumes);
	sync_image("state/checkpoint", false);
	disk.named = image_of("state/checkpoint");

	AUTO_FD int fd = open("state/checkpoint", O_WRONLY | O_APPEND);
	assert_ok(fd_write_all(fd, "\xfa\xfb\xfcxx\xfd", start == START_TORN ? 5 : 6));
}

/* Goes on after a failure, as a supervisor does. Returns how many there were. */
static unsigned workload(void)
{
	unsigned failures = 0;

	while (volume_table_open(&volumes, "state", PADDING, &e) < 0)
		if (++failures == 5)
			return failures;
	for (uint32_t step = 1; step <= STEPS; step++) {
		unsigned flags = (step % 4 < 2 ? STORE_LAZY : 0) | (step % 5 ? 0 : STORE_TEARDOWN);

		if (volume_table_set(&volumes, step % KEYS, 1 + step, flags, &e) < 0) {
			failures++;
			continue;
		}
		promised->written[step % KEYS] = 1 + step;
		if (!(flags & STORE_LAZY) || (step % 8 == 0 && writer_flush(volumes.writer, 0)))
			memcpy(promised->durable, promised->written, sizeof promised->durable);
		if (disk.on)
			cut_the_power();
	}
	volume_table_close(&volumes);
	return failures;
}

static void test_power_cut_around_every_sync_and_failed_sync(void **state)
{
	(void)state;
	for (enum start start = 0; start < START_COUNT; start++)
		for (unsigned n = 0, syncs = 0; n <= syncs; n++) {
			reset(start);
			disk.on = true;
			disk.failing_sync = n;
			assert_in_range(workload(), 0, n > 0);
			assert_true(volumes.emitted > 0);
			syncs = disk.syncs;
			assert_in_range(syncs, STEPS / 2, STEPS);
		}
	reset(START_EMPTY);
}

static void test_first_append_syncs_a_dead_writers_rename(void **state)
{
	(void)state;
	reset(START_TORN);
	disk.named = NULL;
	*promised = (struct promises){ 0 };
	disk.on = true;
	assert_int_equal(workload(), 0);
	reset(START_EMPTY);
}

static void test_records_that_are_queued_together_share_a_sync(void **state)
{
	(void)state;
	reset(START_EMPTY);
	assert_ok(volume_table_open(&volumes, "state", 0, &e));
	disk.on = true;
	for (uint32_t key = 0; key < 100; key++)
		assert_ok(volume_table_queue(&volumes, key, 1, STORE_NEW_WORK, &e));
	assert_true(writer_flush(volumes.writer, STORE_LAZY));
	assert_int_equal(disk.syncs, 1);
	assert_stored(&volumes, "state");
	volume_table_close(&volumes);
	reset(START_EMPTY);
}

#ifdef NSSUP_FAULT_POINTS

/* Points `first` to `last` of one kind go wrong. */
static struct plan {
	const char *kind;
	unsigned first, last, seen;
	int error;
} plan;

bool fault_point(const char *kind, const char *name)
{
	(void)name;
	if (!plan.kind || strcmp(kind, plan.kind) != 0 || ++plan.seen < plan.first ||
	    plan.seen > plan.last)
		return false;
	if (!plan.error)
		_exit(KILLED);
	errno = plan.error;
	return true;
}

static void assert_recovers(enum start start)
{
	assert_keeps("state", promised->written);
	assert_ok(volume_table_open(&volumes, "state", 0, &e));
	assert_true(start == START_DAMAGED || !volumes.report.damaged);
	assert_ok(volume_table_set(&volumes, 0, 99, STORE_NEW_WORK, &e));
	assert_stored(&volumes, "state");
	volume_table_close(&volumes);
	assert_int_equal(access("state/checkpoint.new", F_OK), -1);
	assert_int_equal(access("state/checkpoint.damaged.1", F_OK) == 0, start == START_DAMAGED);
	assert_int_equal(access("state/checkpoint.damaged.2", F_OK), -1);
}

static void test_kill_at_every_point(void **state)
{
	(void)state;
	for (enum start start = 0; start < START_COUNT; start++) {
		int status;
		unsigned n = 0;

		do {
			n++;
			reset(start);
			if (fork() == 0) {
				plan = (struct plan){ "crash", .first = n, .last = n };
				_exit(workload());
			}
			assert_ok(wait(&status));
			assert_recovers(start);
		} while (WEXITSTATUS(status) == KILLED);
		assert_int_equal(status, 0);
		assert_true(n > 3 * STEPS);
	}
}

static void sweep_errors(enum start start, int error, unsigned burst)
{
	for (unsigned n = 1, points = 1; n <= points; n++) {
		reset(start);
		disk.on = true;
		plan = (struct plan){ "error", .first = n, .last = n + burst - 1, .error = error };
		assert_in_range(workload(), 0, burst);
		points = plan.seen;
		assert_true(points > STEPS);
		plan.kind = NULL;
		disk.on = false;
		assert_recovers(start);
	}
}

static void test_error_at_every_point(void **state)
{
	(void)state;
	for (enum start start = 0; start < START_COUNT; start++)
		for (unsigned burst = 1; burst <= 3; burst++) {
			sweep_errors(start, EIO, burst);
			sweep_errors(start, ENOSPC, burst);
		}
}

#endif

static void fill_the_disk(void)
{
	static const char block[4096];
	AUTO_FD int fd = open("state/filler", O_WRONLY | O_CREAT | O_APPEND, 0600);

	while (fd_write_all(fd, block, sizeof block) == 0)
		;
	assert_int_equal(errno, ENOSPC);
}

static void mount_small_disk(void)
{
	reset(START_EMPTY);
	if (unshare(CLONE_NEWNS) < 0) {
		print_message("needs root\n");
		skip();
	}
	assert_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	assert_ok(mkdir("state", 0700));
	assert_ok(mount("tmpfs", "state", "tmpfs", 0, "size=2m"));
}

static void test_full_disk_refuses_new_work_and_allows_teardown(void **state)
{
	uint32_t live = 0;

	(void)state;
	mount_small_disk();
	assert_ok(volume_table_open(&volumes, "state", 500, &e));
	for (; volume_table_set(&volumes, live, 1, STORE_NEW_WORK, &e) == 0; live++)
		if (live == 200)
			fill_the_disk();
	assert_in_range(live, 201, 220);
	assert_int_equal(e.sys, ENOSPC);
	assert_contains(e.msg, "cannot record new work in 'state/checkpoint': No space left");

	/* Far more than the reserve holds, across restarts, while a neighbour takes what it can. */
	for (uint32_t step = 0; step < 12 * live; step++) {
		if (step % 1000 == 0) {
			volume_table_close(&volumes);
			assert_ok(volume_table_open(&volumes, "state", 500, &e));
		}
		fill_the_disk();
		assert_ok(
			volume_table_set(&volumes, step / 12, 11 - step % 12, STORE_TEARDOWN, &e));
	}
	assert_stored(&volumes, "state");
	assert_ok(unlink("state/filler"));
	assert_ok(volume_table_set(&volumes, 0, 1, STORE_NEW_WORK, &e));
	volume_table_close(&volumes);
	assert_ok(umount("state"));
}

static void test_start_on_a_full_disk(void **state)
{
	(void)state;
	mount_small_disk();
	fill_the_disk();
	assert_ok(volume_table_open(&volumes, "state", 0, &e));
	assert_int_equal(volume_table_set(&volumes, 0, 1, STORE_NEW_WORK, &e), -1);
	assert_int_equal(e.sys, ENOSPC);
	assert_ok(unlink("state/filler"));
	assert_ok(volume_table_set(&volumes, 0, 1, STORE_NEW_WORK, &e));
	volume_table_close(&volumes);

	AUTO_FD int fd = open("state/checkpoint", O_WRONLY);
	assert_ok(fd_write_all(fd, "damage", 6));
	fd_close(&fd);
	fill_the_disk();
	assert_ok(volume_table_open(&volumes, "state", 0, &e));
	assert_true(volumes.report.damaged && volumes.versions[0] == 1);
	assert_ok(volume_table_set(&volumes, 0, 2, STORE_TEARDOWN, &e));
	assert_stored(&volumes, "state");
	volume_table_close(&volumes);
	assert_ok(umount("state"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scratch_test(test_power_cut_around_every_sync_and_failed_sync),
		scratch_test(test_first_append_syncs_a_dead_writers_rename),
		scratch_test(test_records_that_are_queued_together_share_a_sync),
#ifdef NSSUP_FAULT_POINTS
		scratch_test(test_kill_at_every_point),
		scratch_test(test_error_at_every_point),
#endif
		scratch_test(test_full_disk_refuses_new_work_and_allows_teardown),
		scratch_test(test_start_on_a_full_disk),
	};

	promised = mmap(NULL, sizeof *promised, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	log_configure(LOG_LEVEL_ERROR, LOG_FORMAT_TEXT);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
