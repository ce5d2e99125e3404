#include "supervisor/volume/check.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/log.h"
#include "nsutil/text.h"
#include "supervisor/volume/compose.h"
#include "supervisor/volume/request/context.h"

static const char *const disk_types[] = { "ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", NULL };

struct wire_span check_request_of(const struct op *op, const struct volume_path *vpath)
{
	return wire_buffer_span(is_requested(op, vpath, true) ? &op->caller.request->message
							      : &vpath->record.request);
}

void check_warn(struct volume_path *vpath, enum path_warning kind, const char *fmt, ...)
{
	char text[1024];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof text, fmt, args);
	va_end(args);
	if (vpath->kind != VPATH_SCRATCH && vpath_set_warning(vpath, kind, text))
		log_warn("volume '%s' at '%s': %s", volume_label(vpath->volume), vpath->path, text);
}

/* The path whose request has decided what `vpath` shows, or NULL if that is its present one. */
static const struct volume_path *find_origin(const struct op *op, const struct volume_path *vpath,
					     bool fresh)
{
	const struct volume_path *other = vpath_staging(&op->node->volumes, vpath);
	const struct mount_stack *stack = mount_view_find(vpath_view(vpath), "");

	if (!fresh && vpath->state.established && vpath->record.request.size > 0)
		return vpath;
	if (other && other->record.request.size > 0)
		return other;
	TAILQ_FOREACH(other, &op->volume->paths, entry)
		if (stack && other != vpath && other->kind == VPATH_TARGET &&
		    other->record.request.size > 0 &&
		    vpath_shows(other, stack->top.device, stack->top.root_hash))
			return other;
	return NULL;
}

static bool name_differences(const struct op *op, const struct volume_path *vpath,
			     const struct volume_path *origin, char *keys, size_t size)
{
	struct wire_span request = check_request_of(op, vpath);

	*keys = '\0';
	if (origin && request.size > 0 && origin->record.request.size > 0)
		context_name_differences(
			keys, size, (struct context){ vpath_level(vpath), request },
			(struct context){ vpath_level(origin),
					  wire_buffer_span(&origin->record.request) });
	return *keys;
}

bool check_context_has_changed(const struct op *op, const struct volume_path *vpath)
{
	char keys[16];

	return name_differences(op, vpath, vpath, keys, sizeof keys);
}

/* Plugins take a volume's id for its identity, and do not mount it again for another context. */
void check_context(const struct op *op, struct volume_path *vpath, bool fresh)
{
	char keys[256];

	if (name_differences(op, vpath, find_origin(op, vpath, fresh), keys, sizeof keys))
		check_warn(vpath, WARNING_CONTEXT,
			   "it may show another volume's data: its volume_context differs in %s "
			   "from the one with which this id was mounted; give each volume an id "
			   "(volumeHandle) of its own",
			   keys);
	else if (fresh)
		vpath_set_warning(vpath, WARNING_CONTEXT, NULL);
}

/* Whether it shows a directory of a filesystem that was there before. A btrfs subvolume looks the
 * same, and so does a directory of the volume's own staged disk. */
static bool is_directory_of_node(const struct volume_path *staging, const struct mount_layer *layer)
{
	return !mount_layer_is_whole(layer) && strcmp(layer->fs_type, "btrfs") != 0 &&
	       !(staging && vpath_shows(staging, layer->device, mount_whole_root_hash()));
}

void check_filesystem(const struct op *op, struct volume_path *target)
{
	const struct mount_view *view = vpath_view(target);
	const struct mount_layer *top = &view->stacks[0].top;
	char asked[sizeof top->fs_type];

	request_fs_type(asked, sizeof asked, LEVEL_PUBLISH, check_request_of(op, target));

	bool disk = text_is_among(asked, disk_types);
	if (disk && view->count == 0 && view->kind != PATH_SYMLINK)
		check_warn(target, WARNING_FILESYSTEM,
			   "%s was asked for, but nothing is mounted, so workloads may write to "
			   "the node's own disk; see the plugin's log",
			   asked);
	else if (disk && view->count > 0 &&
		 is_directory_of_node(vpath_staging(&op->node->volumes, target), top) &&
		 mount_layer_is_local(top))
		check_warn(target, WARNING_FILESYSTEM,
			   "%s was asked for, but it shows a directory of the node's own %s; that "
			   "is right only for a plugin that keeps volumes in directories",
			   asked, top->fs_type);
	/* Other filesystems go by several names, such as nfs and nfs4. */
	else if (*asked && view->count > 0 && strcmp(asked, top->fs_type) != 0 &&
		 (disk || text_is_among(top->fs_type, disk_types)))
		check_warn(target, WARNING_FILESYSTEM,
			   "%s was asked for, but %s is mounted; check the volume's fs type", asked,
			   top->fs_type);
	else
		vpath_set_warning(target, WARNING_FILESYSTEM, NULL);
}

void check_writable(const struct op *op, struct volume_path *target, struct traits traits)
{
	const struct mount_view *view = vpath_view(target);
	struct wire_span request = check_request_of(op, target);

	if (request.size > 0 && !traits.read_only && !traits.block && view->count > 0 &&
	    view->stacks[0].top.read_only && !request_has_mount_flag(LEVEL_PUBLISH, request, "ro"))
		check_warn(target, WARNING_READ_ONLY,
			   "it is read-only, though it was not published so; check whether the "
			   "device or the share is write-protected, or was staged for a reader");
	else
		vpath_set_warning(target, WARNING_READ_ONLY, NULL);
}

static bool another_volume_is_xfs(const struct op *op)
{
	const struct volume *volume;
	const struct volume_path *vpath;

	TAILQ_FOREACH(volume, &op->node->volumes.list, entry)
		TAILQ_FOREACH(vpath, &volume->paths, entry)
			if (volume != op->volume && vpath->record.mount_count > 0 &&
			    strcmp(vpath->record.mounts[0].fs_type, "xfs") == 0)
				return true;
	return false;
}

/* XFS refuses a UUID that is mounted already with EINVAL, which mount(8) puts in these words. */
const char *check_explain_failure(const struct op *op)
{
	const char *text = op->call.reply->text;
	struct wire_span sent = wire_buffer_span(&op->call.message);
	enum level level =
		strcmp(op->call.method, CSI_NODE_STAGE_VOLUME) == 0 ? LEVEL_STAGE : LEVEL_PUBLISH;
	char asked[8];

	if (strcmp(op->call.method, request_layouts[level].setup_method) != 0 ||
	    !strstr(text, "wrong fs type") || strstr(text, "nouuid") ||
	    request_has_mount_flag(level, sent, "nouuid"))
		return NULL;
	request_fs_type(asked, sizeof asked, level, sent);
	if ((*asked && strcmp(asked, "xfs") != 0) || !another_volume_is_xfs(op))
		return NULL;
	return "probably it is a clone or a snapshot of an XFS volume that is mounted on this "
	       "node, "
	       "and has the same UUID (dmesg then says 'duplicate UUID'); add the mount option "
	       "nouuid";
}
