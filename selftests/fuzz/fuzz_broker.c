/* One call for the mount broker. The input is the caller's memory: the kind of call, a bit for each
 * text that is a null pointer, eight bytes of flags, and then source, target, type and options,
 * each up to a NUL. Whatever the broker then asks of the kernel is held against
 * docs/reference/broker.md. */
#include <sys/mount.h>
#include <sys/syscall.h>

#include "nsutil/path.h"
#include "policy/broker/call.h"
#include "policy/ioctls.h"
#include "selftests/fuzz/machine.h"

#define PROPAGATION (MS_SHARED | MS_PRIVATE | MS_SLAVE | MS_UNBINDABLE)
#define ONE_OF(text, ...) is_one_of(text, (const char *const[]){ __VA_ARGS__, NULL })
#define FILESYSTEMS "ext4", "xfs", "tmpfs", "fuse", "fuseblk", "nfs", "overlay"

static struct grants grants;
static unsigned effects;
static int proc_fd;

void fuzz_start(void)
{
	const char *const filesystems[] = { FILESYSTEMS };

	proc_fd = machine_start();
	for (size_t i = 0; i < ARRAY_SIZE(filesystems); i++)
		grants_add(&grants, GRANT_FILESYSTEM, filesystems[i]);
	/* The host has mounted sda, which no grant makes up for. */
	grants_add(&grants, GRANT_DEVICE, "loop*");
	grants_add(&grants, GRANT_DEVICE, "sd*");
	grants_add(&grants, GRANT_DIRECTORY, MACHINE_DATA);
	grants_add(&grants, GRANT_IOCTL, "grow");
	grants_add(&grants, GRANT_IOCTL, "trim");
	grants_add(&grants, GRANT_IOCTL, "loop-capacity");
}

static bool is_one_of(const char *text, const char *const *words)
{
	while (*words && strcmp(text, *words) != 0)
		words++;
	return *words;
}

static void note_effect(const char *target)
{
	require(path_below(MACHINE_VOLUME, target) && !path_below(MACHINE_FOREIGN, target));
	effects++;
}

/* Splits them as the kernel does. Returns how many have that key and a value. */
static unsigned check_options(const char *options, const char *counted)
{
	AUTO_FREE char *copy = strdup(options);
	unsigned count = 0;

	for (char *rest = copy, *value; (value = strsep(&rest, ","));) {
		const char *key = strsep(&value, "=");

		if (!value)
			continue;
		require(!ONE_OF(key, "journal_dev", "journal_path", "logdev", "rtdev", "device",
				"source"));
		require(!ONE_OF(key, "errors", "fatal_errors", "onerror") ||
			!ONE_OF(value, "panic"));
		if (strcmp(key, counted) == 0)
			count++;
	}
	return count;
}

static void check_new_mount(const char *device, const char *whole_type, const char *options)
{
	AUTO_FREE char *type = strndup(whole_type, strcspn(whole_type, "."));

	require(ONE_OF(type, FILESYSTEMS));
	require(ONE_OF(type, "tmpfs", "fuse", "nfs") || (device && ONE_OF(device, "loop0")));
	require(check_options(options, "errors") > 0 || !ONE_OF(type, "ext4"));
	require(check_options(options, "fd") == 1 || !ONE_OF(type, "fuse", "fuseblk"));
}

static void check_remount(const char *target, unsigned long flags, const char *options)
{
	if (!(flags & MS_BIND)) {
		require(ONE_OF(target, "/volume/own"));
		check_options(options, "");
	}
	require(!ONE_OF(target, "/volume/bound") || ((flags & MS_RDONLY) && (flags & MS_NOEXEC)));
}

/* The order of these tests is the kernel's. */
void on_mount(const char *device, const char *target, const char *type, unsigned long flags,
	      const char *options)
{
	note_effect(target);
	if ((flags & MS_MGC_MSK) == MS_MGC_VAL)
		flags &= ~(unsigned long)MS_MGC_MSK;
	if (flags & MS_REMOUNT) {
		check_remount(target, flags, options);
	} else {
		require(!(flags & MS_BIND));
		if (flags & PROPAGATION)
			return;
		require(!(flags & MS_MOVE) && type);
		check_new_mount(device, type, options);
	}
	require(flags & MS_NOSUID);
	require((flags & MS_NODEV) || ((flags & MS_REMOUNT) && ONE_OF(target, "/volume/raw")));
}

void on_bind(const char *source, const char *target, uint64_t attributes)
{
	bool is_node = ONE_OF(source, "/dev/loop0", "/volume/raw");

	note_effect(target);
	require(!path_below(MACHINE_FOREIGN, source));
	require(is_node || path_below(MACHINE_VOLUME, source) || path_below(MACHINE_DATA, source));
	require((attributes & MOUNT_ATTR_NOSUID) && (is_node || (attributes & MOUNT_ATTR_NODEV)));
}

void on_unmount(const char *target, int flags)
{
	note_effect(target);
	require(!(flags & MNT_FORCE) || !ONE_OF(target, "/volume/bound"));
}

void on_ioctl(const char *file, unsigned long request)
{
	const struct brokered_ioctl *row = brokered_ioctl_find(request);

	effects++;
	require(row && !ONE_OF(row->grant ?: "", "freeze"));
	require(ONE_OF(file, row->subject == IOCTL_ON_FILESYSTEM ? "/volume/own" : "/dev/loop0"));
}

static enum mount_owner owner_of(const struct location *where)
{
	AUTO_FREE char *point = strndup(where->path, where->point_length);

	if (!path_below(MACHINE_VOLUME, where->path))
		return OWNER_OUTSIDE;
	if (ONE_OF(point, "/volume/own"))
		return OWNER_PLUGIN_FS;
	if (ONE_OF(point, "/volume/bound", "/volume/raw"))
		return OWNER_PLUGIN_MOUNT;
	return *point ? OWNER_FOREIGN : OWNER_UNDERLYING;
}

static struct broker_answer ask(const struct broker_question *question)
{
	return (struct broker_answer){ .waits = true, .owner = owner_of(&question->where) };
}

static struct seccomp_data call_in(struct wire_span memory)
{
	struct wire_span rest = memory;
	unsigned kind = take_number(&rest, 1) % 3, nulls = take_number(&rest, 1);
	uint64_t flags = take_number(&rest, 8), texts[4];
	size_t ioctl_count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		uint64_t address = take_until(&rest, '\0').data - memory.data;

		texts[i] = nulls >> i & 1 ? 0 : address;
	}
	if (kind == 0)
		return (struct seccomp_data){
			.nr = SYS_mount, .args = { texts[0], texts[1], texts[2], flags, texts[3] }
		};
	if (kind == 1)
		return (struct seccomp_data){ .nr = SYS_umount2, .args = { texts[1], flags } };

	while (brokered_ioctls[ioctl_count].name)
		ioctl_count++;

	/* The kernel ignores the upper half of a descriptor and of a request. */
	uint64_t upper = flags >> 32 << 32;
	uint32_t request = brokered_ioctls[(uint8_t)(flags >> 8) % (ioctl_count ?: 1)].request;
	return (struct seccomp_data){ .nr = SYS_ioctl,
				      .args = { upper | flags % 8, upper | request, texts[0] } };
}

static struct broker_outcome perform(const struct broker_request *request)
{
	struct broker_outcome outcome;
	struct err e;
	int spent = -1;

	effects = 0;
	require_ok(broker_perform(proc_fd, request, ask, &outcome, &spent, &e) == 0);
	fd_close(&spent);
	return outcome;
}

void fuzz_one(struct wire_span input)
{
	struct broker_request request = { .thread = MACHINE_CALLER,
					  .data = call_in(input),
					  .grants = grants };

	require(broker_takes(&request.data));
	put_file(MACHINE_MEMORY, input);

	struct broker_outcome first = perform(&request);
	require(first.result.value <= 0 && (first.result.value == 0) == (effects > 0));
	require((first.result.value == -EPERM) == (*first.refusal != '\0'));

	/* A call that a signal made the caller repeat is not performed twice. */
	request.earlier = first.result;
	require(perform(&request).result.value == first.result.value && effects == 0);
}
