#include "nsutil/own/root.h"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"

/* A set of attributes is a mask of their positions here. */
static const char *const attributes[] = {
	"user.nssup.unfinished-owner",
	"user.nssup.unfinished-group",
};

static unsigned wanted_attributes(const struct own_root *root)
{
	return (root->spec->has_owner ? 1 : 0) | (root->spec->has_group ? 2 : 0);
}

/* One that cannot be read counts as present if `in_doubt`. */
static unsigned present_attributes(const struct own_root *root, bool in_doubt)
{
	unsigned present = 0;

	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		if (fgetxattr(root->fd, attributes[i], NULL, 0) >= 0 ||
		    (in_doubt && errno != ENODATA && errno != ENOTSUP && errno != ENOSYS))
			present |= 1U << i;
	}
	return present & wanted_attributes(root);
}

/* Returns those that could be added. */
static unsigned add_attributes(const struct own_root *root, unsigned set)
{
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		if (set & 1U << i)
			fsetxattr(root->fd, attributes[i], "1", 1, 0);
	}
	return set & present_attributes(root, false);
}

static int remove_attributes(const struct own_root *root, unsigned set)
{
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		if (set & 1U << i && fremovexattr(root->fd, attributes[i]) < 0 && errno != ENODATA)
			return -1;
	}
	return 0;
}

bool own_root_is_right(const struct own_root *root)
{
	struct own_inode target = own_target(root->spec, &root->found, true);

	return own_same(&root->found, &target);
}

bool own_root_is_finished(const struct own_root *root)
{
	const struct ownership_spec *spec = root->spec;

	return own_root_is_right(root) && present_attributes(root, true) == 0 &&
	       !(spec->has_owner && spec->owner == OWN_STAND_IN_ID) &&
	       !(spec->has_group && spec->group == OWN_STAND_IN_ID);
}

static int examine(const struct own_root *root, struct own_inode *now, struct err *e)
{
	if (own_stat(root->mount, root->fd, "", now) < 0)
		return err_sys(e, "cannot examine the directory");
	return 0;
}

/* Takes the root to `target` and looks whether it got there. */
static int change(const struct own_root *root, const struct own_inode *target, struct err *e)
{
	struct own_inode now;

	if (examine(root, &now, e) < 0)
		return -1;
	if (own_same(&now, target))
		return 0;
	if (own_write(root->mount, root->fd, &now, target) < 0)
		return err_set(e, ERR_STATE, errno, "cannot change the root to %u:%u, mode %04o",
			       target->uid, target->gid, target->mode & ALLPERMS);
	if (examine(root, &now, e) < 0)
		return -1;
	if (own_lacks_only_set_gid(&now, target))
		return err_set(e, ERR_STATE, EPERM, OWN_NEEDS_FSETID);
	if (!own_same(&now, target))
		return err_set(e, ERR_STATE, 0,
			       "the root is %u:%u, mode %04o, after a change to %u:%u, mode %04o",
			       now.uid, now.gid, now.mode & ALLPERMS, target->uid, target->gid,
			       target->mode & ALLPERMS);
	return 0;
}

static bool try_change(const struct own_root *root, const struct own_inode *target)
{
	struct err ignored;

	return change(root, target, &ignored) == 0;
}

/* For a root without attributes. A group alone needs no stand-in if only the mode is changing. */
static bool set_stand_in_ids(const struct own_root *root, const struct own_inode *waiting)
{
	const struct ownership_spec *spec = root->spec;
	struct own_inode stand_in = *waiting;

	if (spec->has_owner && (waiting->uid != spec->owner || !spec->has_group))
		stand_in.uid = OWN_STAND_IN_ID;
	if (spec->has_group && (waiting->gid != spec->group || spec->has_mode))
		stand_in.gid = OWN_STAND_IN_ID;
	if (own_same(&stand_in, waiting) || !try_change(root, &stand_in))
		return false;

	AUTO_FD int again = own_open_directory(root->fd);
	if (again >= 0 || errno != EACCES)
		return true;
	/* Without CAP_DAC_OVERRIDE, giving the root away has shut us out of the tree. */
	stand_in.uid = waiting->uid;
	return try_change(root, &stand_in) && !own_same(&stand_in, waiting);
}

static int probe(const struct own_root *root, struct err *e)
{
	struct own_inode waiting = root->found;
	struct own_inode trial = own_target(root->spec, &root->found, true);

	/* Kubelet knows nothing of the attributes, but it does look at this bit. */
	if (root->spec->has_group && (waiting.gid != trial.gid || !root->has_attributes)) {
		waiting.mode &= ~S_ISGID;
		if (change(root, &waiting, e) < 0 && e->sys != 0)
			return -1;
	}
	if (!root->has_attributes && set_stand_in_ids(root, &waiting))
		return 0;

	/* The ids may be right already; a filesystem that refuses chown refuses this one too. */
	if (fchown(root->fd, trial.uid, trial.gid) < 0)
		return err_set(e, ERR_STATE, errno, "cannot change the root to %u:%u", trial.uid,
			       trial.gid);
	CRASH_POINT("own.probe");

	struct own_inode now;
	if (examine(root, &now, e) < 0)
		return -1;
	if (now.uid != trial.uid || now.gid != trial.gid)
		return err_set(e, ERR_STATE, 0, "the root is %u:%u after a change to %u:%u",
			       now.uid, now.gid, trial.uid, trial.gid);
	/* Whoever has the root keeps it until the walk is through, if we may give it back. */
	try_change(root, &waiting);
	return 0;
}

static int make_durable(const struct own_root *root, struct err *e)
{
	if (fsync(root->fd) < 0 && errno != EINVAL && errno != ENOTSUP && errno != ENOSYS)
		return err_sys(e, "cannot sync the root");
	return 0;
}

int own_root_mark(struct own_root *root, struct err *e)
{
	CRASH_POINT("own.mark.before");
	unsigned missing = wanted_attributes(root) & ~present_attributes(root, false);
	unsigned added = add_attributes(root, missing);

	root->has_attributes = added == missing;
	if (probe(root, e) < 0) {
		if (try_change(root, &root->found))
			remove_attributes(root, added);
		return -1;
	}
	root->is_marked = true;
	if (make_durable(root, e) < 0)
		return -1;
	CRASH_POINT("own.mark.after");
	return 0;
}

/* The workload may have changed the mode during the walk, so this starts from a new look. */
static int set_without(const struct own_root *root, mode_t withheld, struct err *e)
{
	struct own_inode now;

	CRASH_POINT("own.root.before");
	if (FAULT_INJECTED("own.root"))
		return err_sys(e, "cannot change the root");
	if (examine(root, &now, e) < 0)
		return -1;

	struct own_inode target = own_target(root->spec, &now, true);
	target.mode &= ~withheld;
	if (change(root, &target, e) < 0)
		return -1;
	CRASH_POINT("own.root.after");
	return 0;
}

int own_root_set(const struct own_root *root, struct err *e)
{
	return set_without(root, 0, e);
}

int own_root_finish(const struct own_root *root, struct err *e)
{
	unsigned present = present_attributes(root, false);

	if (own_root_set(root, e) < 0)
		return -1;
	if (remove_attributes(root, present) < 0) {
		/* Without CAP_DAC_OVERRIDE, giving the root away took our right to write it. */
		if (errno != EACCES || !try_change(root, &root->found) ||
		    remove_attributes(root, present) < 0)
			return err_sys(e, "cannot mark the root as finished");
		if (own_root_set(root, e) < 0)
			return -1;
	}
	CRASH_POINT("own.unmark.after");
	return root->is_marked ? make_durable(root, e) : 0;
}

int own_root_finish_partly(const struct own_root *root, struct err *e)
{
	bool by_set_gid = root->spec->has_group && !root->spec->has_mode;

	if (root->has_attributes && (!by_set_gid || own_root_is_right(root)))
		return own_root_set(root, e);
	return by_set_gid ? set_without(root, S_ISGID, e) : 0;
}
