#include "nsutil/mount/view.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nsutil/hash.h"
#include "nsutil/text.h"

static bool starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool mount_directory_is_in_source(const char *fs_type)
{
	return strcmp(fs_type, "nfs") == 0 || strcmp(fs_type, "nfs4") == 0;
}

const char *mount_unshared_flag(const char *fs_type)
{
	if (strcmp(fs_type, "nfs") == 0 || strcmp(fs_type, "nfs4") == 0)
		return "nosharecache";
	if (strcmp(fs_type, "cifs") == 0 || strcmp(fs_type, "smb3") == 0)
		return "nosharesock";
	return NULL;
}

struct mount_directory mount_directory(const char *fs_type, const char *source, const char *root)
{
	const char *text = mount_directory_is_in_source(fs_type) ? source : root;
	const char *end = strstr(text, "//deleted") ?: text + strlen(text);

	while (end > text && end[-1] == '/')
		end--;
	return (struct mount_directory){ text, (int)(end - text) };
}

void mount_layer_describe(struct mount_layer *layer, const char *fs_type, const char *source,
			  const char *root, const char *options)
{
	struct mount_directory directory = mount_directory(fs_type, source, root);

	/* Since Linux 6.15, ext4 stops writing without saying "ro". */
	layer->fs_read_only = layer->fs_read_only || strstr(options, "emergency_ro");
	layer->root_hash = hash_text(HASH_START, root);
	layer->directory_hash = hash_bytes(HASH_START, directory.text, directory.length);
	snprintf(layer->fs_type, sizeof layer->fs_type, "%.*s", (int)strcspn(fs_type, "."),
		 fs_type);
	/* A raw block volume is a bind of its device node. */
	if (strcmp(fs_type, "devtmpfs") == 0)
		snprintf(layer->source, sizeof layer->source, "/dev%s", root);
	else
		snprintf(layer->source, sizeof layer->source, "%s", source);
}

static bool mount_layer_same(const struct mount_layer *a, const struct mount_layer *b)
{
	return a->device == b->device && a->root_hash == b->root_hash &&
	       a->read_only == b->read_only;
}

uint64_t mount_whole_root_hash(void)
{
	return hash_text(HASH_START, "/");
}

bool mount_layer_is_whole(const struct mount_layer *layer)
{
	return layer->root_hash == mount_whole_root_hash();
}

bool mount_layer_is_fuse(const struct mount_layer *layer)
{
	return starts_with(layer->fs_type, "fuse");
}

static bool block_device_is_local(const char *sysfs_link)
{
	char place[PATH_MAX];
	ssize_t length = readlink(sysfs_link, place, sizeof place - 1);

	if (length < 0)
		return false;
	place[length] = '\0';
	if (strstr(place, "/virtual/"))
		return strstr(place, "/block/loop") || strstr(place, "/block/ram") ||
		       strstr(place, "/block/zram");
	/* On a bus, unless it is rbd or an iSCSI session. */
	return !strstr(place, "/rbd") && !strstr(place, "/session");
}

bool mount_layer_is_local(const struct mount_layer *layer)
{
	static const char *const never_remote[] = { "tmpfs", "ramfs", "overlay", "zfs", NULL };
	char link[160];

	if (text_is_among(layer->fs_type, never_remote))
		return true;
	if (major(layer->device) != 0)
		snprintf(link, sizeof link, "/sys/dev/block/%u:%u", major(layer->device),
			 minor(layer->device));
	else if (starts_with(layer->source, "/dev/"))
		snprintf(link, sizeof link, "/sys/class/block/%s", layer->source + strlen("/dev/"));
	else /* A FUSE daemon that passes a directory through names it as its source. */
		return mount_layer_is_fuse(layer) && layer->source[0] == '/' &&
		       layer->source[1] != '/';
	return block_device_is_local(link);
}

bool mount_stack_add(struct mount_stack *stack, const struct mount_layer *layer)
{
	stack->bottom = *layer;
	if (stack->layers == 0)
		stack->top = *layer;
	else if (stack->copies + 1 == stack->layers && mount_layer_same(&stack->top, layer))
		stack->copies++;
	if (stack->alike == stack->layers && strcmp(layer->fs_type, stack->top.fs_type) == 0)
		stack->alike++;
	return ++stack->layers < MOUNT_LAYERS_MAX;
}

struct mount_stack *mount_view_add(struct mount_view *view, const char *below)
{
	if (view->count == MOUNT_VIEW_MAX || strlen(below) >= sizeof view->stacks[0].below)
		return NULL;

	struct mount_stack *stack = &view->stacks[view->count++];
	stack->layers = stack->alike = stack->copies = 0;
	memcpy(stack->below, below, strlen(below) + 1);
	return stack;
}

const struct mount_stack *mount_view_find(const struct mount_view *view, const char *below)
{
	for (unsigned i = 0; i < view->count; i++)
		if (strcmp(view->stacks[i].below, below) == 0)
			return &view->stacks[i];
	return NULL;
}
