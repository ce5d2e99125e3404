#include "nsutil/userns.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/fault.h"
#include "nsutil/fd.h"

/* The child sends each descriptor with an errno, and lives until its socket is closed. */
struct child {
	int proc_fd, tree;
	int (*work)(const struct child *child);
	int socket;
	pid_t pid;
};

static int give(const struct child *child, int fd)
{
	int error = 0;

	return fd < 0 ? -1 : fd_send_with(child->socket, &error, sizeof error, fd);
}

/* No user namespace can be made in one. Afterwards "/" is the topmost mount at the true root. */
static int leave_chroot(int proc_fd)
{
	AUTO_FD int own = openat(proc_fd, "self/ns/mnt", O_RDONLY | O_CLOEXEC);

	return own < 0 ? -1 : setns(own, CLONE_NEWNS);
}

static int run_child(int socket, void *arg)
{
	struct child *child = arg;
	int error;

	child->socket = socket;
	fd_close_others((int[]){ socket, child->proc_fd, child->tree }, child->tree < 0 ? 2 : 3);
	if (leave_chroot(child->proc_fd) < 0 || child->work(child) < 0) {
		error = errno;
		return fd_send_with(socket, &error, sizeof error, -1) < 0;
	}
	return recv(socket, &error, sizeof error, 0) < 0;
}

static void end_child(struct child *child)
{
	if (child->socket < 0)
		return;
	fd_close(&child->socket);
	child_wait(child->pid);
}

#define AUTO_CHILD __attribute__((cleanup(end_child)))

static int start_child(struct child *child, struct err *e)
{
	child->socket = FAULT_INJECTED("userns.fork")
				? -1
				: child_start(run_child, child, CHILD_SOCKET, &child->pid);
	return child->socket < 0 ? err_sys(e, "cannot start a helper process") : 0;
}

static int take(const struct child *child, struct err *e)
{
	int error = 0, fd = -1;

	if (fd_receive(child->socket, &error, sizeof error, &fd) == sizeof error && fd >= 0)
		return fd;
	fd_close(&fd);
	if (error == 0)
		return err_set(e, ERR_PENDING, 0, "a helper process has failed");
	if (error == ENOSPC)
		return err_set(
			e, ERR_STATE, 0,
			"cannot make a user namespace: the limit is reached; raise the sysctl "
			"user.max_user_namespaces");
	err_fill(e, ERR_STATE, error, "cannot make a user namespace");
	return error == EPERM ? err_hint(e, "allow unshare and setns in the container's seccomp "
					    "profile, and give it CAP_SYS_CHROOT")
			      : -1;
}

/* /proc may know the child by another id, and only the child itself may open its namespace. */
static int make_namespace(const struct child *child)
{
	if (unshare(CLONE_NEWUSER) < 0 ||
	    give(child, openat(child->proc_fd, "self", O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
		return -1;
	return give(child, openat(child->proc_fd, "self/ns/user", O_RDONLY | O_CLOEXEC));
}

static int write_map(int process_dir, const char *name, struct id_swap swap, struct err *e)
{
	char text[IDMAP_SWAP_TEXT_SIZE];
	AUTO_FD int fd = openat(process_dir, name, O_WRONLY | O_CLOEXEC);

	idmap_format_swap(text, swap);
	if (fd >= 0 && fd_write_all(fd, text, strlen(text)) == 0)
		return 0;
	err_fill(e, ERR_STATE, errno, "cannot write the %s of a user namespace", name);
	return e->sys == EPERM
		       ? err_hint(e, "nssup needs CAP_SETUID, CAP_SETGID and CAP_SETFCAP in "
				     "the host's user namespace")
		       : -1;
}

int userns_swapping(int proc_fd, struct id_swap users, struct id_swap groups, struct err *e)
{
	AUTO_CHILD struct child child = { proc_fd, -1, make_namespace, .socket = -1 };
	AUTO_FD int process_dir = start_child(&child, e) < 0 ? -1 : take(&child, e);
	AUTO_FD int userns = process_dir < 0 ? -1 : take(&child, e);

	if (userns < 0 || write_map(process_dir, "uid_map", users, e) < 0 ||
	    write_map(process_dir, "gid_map", groups, e) < 0)
		return -1;
	return fd_take(&userns);
}

/* The kernel locks the flags of the mounts that it copies for a less privileged user namespace. To
 * be among them, the tree becomes the root of a mount namespace that nobody else sees. */
static int make_locked_copy(const struct child *child)
{
	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_PRIVATE, NULL) < 0 ||
	    move_mount(child->tree, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
	    fchdir(child->tree) < 0 || chroot(".") < 0 || unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
		return -1;
	return give(child,
		    open_tree(AT_FDCWD, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
}

int userns_lock_read_only(int proc_fd, int tree, unsigned attributes, struct err *e)
{
	/* These stay unlocked: runc 1.1 clears them in a read-only bind, and fails if it cannot. */
	struct mount_attr before = {
		.attr_set = MOUNT_ATTR_RDONLY,
		.attr_clr = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC,
	};
	struct mount_attr after = { .attr_set = attributes };
	AUTO_CHILD struct child child = { proc_fd, tree, make_locked_copy, .socket = -1 };

	if (mount_setattr(tree, "", AT_EMPTY_PATH, &before, sizeof before) < 0)
		return err_set(e, ERR_STATE, errno, "cannot make a mount read-only");

	AUTO_FD int copy = start_child(&child, e) < 0 ? -1 : take(&child, e);
	if (copy >= 0 && mount_setattr(copy, "", AT_EMPTY_PATH, &after, sizeof after) < 0)
		return err_set(e, ERR_STATE, errno, "cannot restrict a mount");
	return fd_take(&copy);
}
