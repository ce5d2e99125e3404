/* usage: mount_by_descriptor STAGED TARGET
 *
 * Mounts a tmpfs, resizes it and binds it read-only, with the calls that mount(8) has made since
 * util-linux 2.39. Neither Debian 12's build of it nor conda-forge's makes them. */
#include <err.h>
#include <fcntl.h>
#include <sys/mount.h>
#include <unistd.h>

static int checked(int result, const char *call)
{
	if (result < 0)
		err(1, "%s", call);
	return result;
}

#define MUST(call) checked(call, #call)

int main(int argc, char **argv)
{
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };

	if (argc != 3)
		errx(2, "needs two directories");

	int context = MUST(fsopen("tmpfs", FSOPEN_CLOEXEC));
	MUST(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0));
	int staged = MUST(fsmount(context, FSMOUNT_CLOEXEC, 0));
	MUST(move_mount(staged, "", AT_FDCWD, argv[1], MOVE_MOUNT_F_EMPTY_PATH));

	context = MUST(fspick(staged, "", FSPICK_EMPTY_PATH | FSPICK_CLOEXEC));
	MUST(fsconfig(context, FSCONFIG_SET_STRING, "size", "1m", 0));
	MUST(fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0));

	int bind = MUST(open_tree(AT_FDCWD, argv[1], OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
	MUST(mount_setattr(bind, "", AT_EMPTY_PATH, &read_only, sizeof(read_only)));
	MUST(move_mount(bind, "", AT_FDCWD, argv[2], MOVE_MOUNT_F_EMPTY_PATH));
	/* LeakSanitizer's exit handler would need ptrace. */
	_exit(0);
}
