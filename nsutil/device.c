#include "nsutil/device.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/path.h"

int device_open_sysfs(void)
{
	AUTO_FD int sys = open("/sys", O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct statfs status;

	if (sys < 0 || fstatfs(sys, &status) < 0 || status.f_type != SYSFS_MAGIC)
		return -1;
	return fd_take(&sys);
}

bool device_name(const struct stat *node, char name[NAME_MAX + 1])
{
	AUTO_FD int sys = device_open_sysfs();
	char link[64], target[PATH_MAX];

	snprintf(link, sizeof link, "dev/%s/%u:%u", S_ISBLK(node->st_mode) ? "block" : "char",
		 major(node->st_rdev), minor(node->st_rdev));

	ssize_t length = sys < 0 ? -1 : readlinkat(sys, link, target, sizeof target - 1);
	if (length <= 0)
		return false;
	target[length] = '\0';
	snprintf(name, NAME_MAX + 1, "%.*s", NAME_MAX, path_last_name(target));
	return true;
}

dev_t device_read_number(const char *path)
{
	struct err ignored;
	AUTO_FREE char *text = file_read(AT_FDCWD, path, 1 << 16, NULL, &ignored);
	char *rest = "";
	unsigned long first = text ? strtoul(text, &rest, 10) : 0;

	return *rest == ':' ? makedev(first, strtoul(rest + 1, NULL, 10)) : 0;
}

uint64_t device_sequence(dev_t device)
{
	static const char *const names[] = { "diskseq", "../diskseq" }; /* a partition has none */
	AUTO_FD int sys = major(device) ? device_open_sysfs() : -1;
	char path[64];
	struct err ignored;

	for (size_t i = 0; sys >= 0 && i < ARRAY_SIZE(names); i++) {
		snprintf(path, sizeof path, "dev/block/%u:%u/%s", major(device), minor(device),
			 names[i]);

		AUTO_FREE char *text = file_read(sys, path, 1 << 16, NULL, &ignored);
		if (text)
			return strtoull(text, NULL, 10);
	}
	return 0;
}

int device_try_claim(int dir, const char *path)
{
	AUTO_FD int fd = openat(dir, path, O_RDONLY | O_EXCL | O_NONBLOCK | O_CLOEXEC);

	return fd < 0 ? errno : 0;
}
