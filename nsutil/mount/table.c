#include "nsutil/mount/table.h"

#include <fcntl.h>
#include <libmount.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/hash.h"
#include "nsutil/path.h"

enum {
	OUTSIDE = -1
}; /* the parent of mounts whose real parent is beyond our root */

struct entry {
	int id, parent;
	const char *point;
	struct libmnt_fs *fs;
	const struct entry *under; /* the next layer down at the same point */
};

struct amendment {
	struct amendment *next;
	struct mount_view view;
	char path[];
};

struct mount_table {
	struct amendment *amendments;
	struct libmnt_table *parsed;
	struct entry *entries; /* sorted by parent, then point */
	size_t count;
};

static int compare_ids(const void *a, const void *b)
{
	return ((const struct entry *)a)->id - ((const struct entry *)b)->id;
}

static int compare_key(const struct entry *entry, int parent, const char *point, size_t length)
{
	if (entry->parent != parent)
		return entry->parent < parent ? -1 : 1;
	return strncmp(entry->point, point, length);
}

static int compare_places(const void *a, const void *b)
{
	const struct entry *other = b;

	return compare_key(a, other->parent, other->point, PATH_MAX);
}

/* The first child of `parent` whose point starts with `length` bytes of `prefix`, or NULL. */
static struct entry *first_child(const struct mount_table *table, int parent, const char *prefix,
				 size_t length)
{
	size_t low = 0, high = table->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (compare_key(&table->entries[middle], parent, prefix, length) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	if (low == table->count || compare_key(&table->entries[low], parent, prefix, length) != 0)
		return NULL;
	return &table->entries[low];
}

static struct entry *child_at(const struct mount_table *table, int parent, const char *path,
			      size_t length)
{
	struct entry *child = first_child(table, parent, path, length);

	return child && child->point[length] == '\0' ? child : NULL;
}

static void link_entries(struct mount_table *table)
{
	struct entry *entries = table->entries;

	qsort(entries, table->count, sizeof *entries, compare_ids);
	for (size_t i = 0; i < table->count; i++) {
		struct entry key = { .id = entries[i].parent };

		if (key.id == entries[i].id ||
		    !bsearch(&key, entries, table->count, sizeof key, compare_ids))
			entries[i].parent = OUTSIDE;
	}
	qsort(entries, table->count, sizeof *entries, compare_places);
	for (size_t i = 0; i < table->count; i++) {
		const char *point = entries[i].point;
		struct entry *over = child_at(table, entries[i].id, point, strlen(point));

		if (over)
			over->under = &entries[i];
	}
}

static int index_entries(struct mount_table *table, struct err *e)
{
	struct libmnt_iter *iterator = mnt_new_iter(MNT_ITER_FORWARD);
	struct libmnt_fs *fs;

	table->entries = calloc(mnt_table_get_nents(table->parsed) + 1, sizeof *table->entries);
	if (!iterator || !table->entries) {
		mnt_free_iter(iterator);
		return err_nomem(e);
	}
	while (mnt_table_next_fs(table->parsed, iterator, &fs) == 0)
		if (mnt_fs_get_target(fs) && mnt_fs_get_fstype(fs) && mnt_fs_get_root(fs))
			table->entries[table->count++] =
				(struct entry){ .id = mnt_fs_get_id(fs),
						.parent = mnt_fs_get_parent_id(fs),
						.point = mnt_fs_get_target(fs),
						.fs = fs };
	mnt_free_iter(iterator);
	link_entries(table);
	return 0;
}

int mount_table_load(struct mount_table *table, int mountinfo_fd, struct err *e)
{
	AUTO_FD int copy = fcntl(mountinfo_fd, F_DUPFD_CLOEXEC, 0);
	FILE *stream = copy >= 0 && lseek(copy, 0, SEEK_SET) == 0 ? fdopen(copy, "r") : NULL;

	if (!stream)
		return err_sys(e, "cannot read the mount table");
	fd_take(&copy);

	table->parsed = mnt_new_table();
	int result = table->parsed ? mnt_table_parse_stream(table->parsed, stream, "mountinfo")
				   : -ENOMEM;
	fclose(stream);
	if (result != 0)
		return err_set(e, ERR_INTERNAL, abs(result), "cannot parse the mount table");
	return index_entries(table, e);
}

struct mount_table *mount_table_new(void)
{
	return calloc(1, sizeof(struct mount_table));
}

struct mount_table *mount_table_parse(int mountinfo_fd, struct err *e)
{
	struct mount_table *table = mount_table_new();

	if (table ? mount_table_load(table, mountinfo_fd, e) < 0 : err_nomem(e)) {
		mount_table_free(table);
		return NULL;
	}
	return table;
}

/* libmount takes the source "/dev/root" as its cue to ask libblkid for a better name, which reads
 * and writes files. In a container those are the image's, so it is shown "/dev/ROOT". */
struct mount_table *mount_table_from_text(char *text, struct err *e)
{
	static const char real[] = " /dev/root ", masked[] = " /dev/ROOT ";

	for (char *line = text; (line = strstr(line, " - "));) {
		line += strlen(" - ");
		line += strcspn(line, " ");
		if (strncmp(line, real, strlen(real)) == 0)
			memcpy(line, masked, sizeof masked - 1);
	}

	AUTO_FD int copy = memfd_create("mountinfo", MFD_CLOEXEC);
	if (copy >= 0 && fd_write_all(copy, text, strlen(text)) == 0)
		return mount_table_parse(copy, e);
	return err_set_null(e, ERR_INTERNAL, errno, "cannot copy the mount table");
}

struct mount_table *mount_table_read(const struct mntns *ns, struct err *e)
{
	AUTO_FD int fd = mntns_open_mountinfo(ns, e);

	if (fd < 0 || !ns->entered)
		return fd < 0 ? NULL : mount_table_parse(fd, e);

	AUTO_FREE char *text = fd_read_all(fd, INT_MAX, NULL, e);
	return text ? mount_table_from_text(text, e) : NULL;
}

void mount_table_free(struct mount_table *table)
{
	if (!table)
		return;
	for (struct amendment *amendment; (amendment = table->amendments);) {
		table->amendments = amendment->next;
		free(amendment);
	}
	mnt_unref_table(table->parsed);
	free(table->entries);
	free(table);
}

/* The mount on which a walk along `path` ends. */
static const struct entry *resolve(const struct mount_table *table, const char *path)
{
	const struct entry *current = child_at(table, OUTSIDE, "/", 1), *next;

	for (size_t end = 0; path[end] && path[end + 1];) {
		end += 1 + strcspn(path + end + 1, "/");
		/* Ids are reused, so a table read while it changed could hold a cycle. */
		for (size_t left = table->count;
		     left > 0 &&
		     (next = child_at(table, current ? current->id : OUTSIDE, path, end));
		     left--)
			current = next;
	}
	return current;
}

static const struct libmnt_optmap attribute_names[] = {
	{ .name = "ro", .id = MOUNT_ATTR_RDONLY },
	{ .name = "nosuid", .id = MOUNT_ATTR_NOSUID },
	{ .name = "nodev", .id = MOUNT_ATTR_NODEV },
	{ .name = "noexec", .id = MOUNT_ATTR_NOEXEC },
	{ .name = "noatime", .id = MOUNT_ATTR_NOATIME },
	{ .name = "nodiratime", .id = MOUNT_ATTR_NODIRATIME },
	{ .name = "nosymfollow", .id = MOUNT_ATTR_NOSYMFOLLOW },
	{ .name = "idmapped", .id = MOUNT_ATTR_IDMAP },
	{ .name = NULL },
};

static void describe(const struct entry *entry, struct mount_layer *layer)
{
	const char *source = mnt_fs_get_source(entry->fs);
	const char *options = mnt_fs_get_fs_options(entry->fs) ?: "";
	unsigned long attributes = 0;

	mnt_optstr_get_flags(mnt_fs_get_vfs_options(entry->fs), &attributes, attribute_names);
	layer->device = mnt_fs_get_devno(entry->fs);
	layer->attributes = attributes;
	layer->read_only = layer->attributes & MOUNT_ATTR_RDONLY;
	layer->fs_read_only = strncmp(options, "ro", 2) == 0 && (!options[2] || options[2] == ',');
	mount_layer_describe(layer, mnt_fs_get_fstype(entry->fs), source ? source : "",
			     mnt_fs_get_root(entry->fs), options);
}

static void count_layers(const struct entry *top, struct mount_stack *stack)
{
	struct mount_layer layer;

	for (const struct entry *entry = top; entry; entry = entry->under) {
		describe(entry, &layer);
		if (!mount_stack_add(stack, &layer))
			break;
	}
}

static const struct entry *bottom_of(const struct mount_table *table, const struct entry *entry)
{
	for (size_t left = table->count; left > 0 && entry && entry->under; left--)
		entry = entry->under;
	return entry;
}

size_t mount_table_each_beneath(const struct mount_table *table, const char *dir,
				mount_visitor *visit, void *data)
{
	const struct entry *holder = resolve(table, dir), *end = table->entries + table->count;
	int parent = holder ? holder->id : OUTSIDE;
	char prefix[PATH_MAX + 1];
	size_t length = snprintf(prefix, sizeof prefix, "%s/", dir[1] ? dir : ""), count = 0;

	for (const struct entry *child = first_child(table, parent, prefix, length);
	     child && child < end && compare_key(child, parent, prefix, length) == 0; child++) {
		const struct entry *top = resolve(table, child->point);

		if (bottom_of(table, top) != child || !child->point[length])
			continue;
		count++;
		if (visit) {
			struct mount_stack stack = { .layers = 0 };

			count_layers(top, &stack);
			visit(child->point, &stack, data);
		}
	}
	return count;
}

struct collector {
	struct mount_view *view;
	const char *path;
};

static void collect(const char *point, const struct mount_stack *found, void *data)
{
	struct collector *collector = data;
	struct mount_stack *stack =
		mount_view_add(collector->view, path_below(collector->path, point));

	if (stack) {
		stack->top = found->top;
		stack->bottom = found->bottom;
		stack->layers = found->layers;
		stack->alike = found->alike;
		stack->copies = found->copies;
	}
}

static struct amendment *find_amendment(const struct mount_table *table, const char *path)
{
	struct amendment *amendment = table->amendments;

	while (amendment && strcmp(amendment->path, path) != 0)
		amendment = amendment->next;
	return amendment;
}

void mount_table_amend(struct mount_table *table, const char *path, const struct mount_view *view)
{
	struct amendment *amendment = find_amendment(table, path);
	size_t size = strlen(path) + 1;

	if (!amendment) {
		amendment = malloc(sizeof *amendment + size);
		if (!amendment)
			return;
		memcpy(amendment->path, path, size);
		amendment->next = table->amendments;
		table->amendments = amendment;
	}
	amendment->view = *view;
	if (view->kind != PATH_MOUNT_POINT)
		amendment->view.kind = PATH_UNKNOWN;
}

void mount_table_view(const struct mount_table *table, const char *path, struct mount_view *view)
{
	const struct amendment *amendment = find_amendment(table, path);
	const struct entry *top = resolve(table, path);

	if (amendment) {
		*view = amendment->view;
		return;
	}
	view->count = 0;
	view->existing = 0;
	view->kind = PATH_UNKNOWN;
	if (top && strcmp(top->point, path) == 0) {
		view->kind = PATH_MOUNT_POINT;
		view->existing = strlen(path);
		count_layers(top, mount_view_add(view, ""));
	} else {
		mount_table_each_beneath(table, path, collect, &(struct collector){ view, path });
	}
}

/* libmount's mnt_fs_get_propagation() tells the kind, but not the peer group. */
static unsigned tagged_number(const char *tags, const char *name)
{
	const char *tag = tags ? strstr(tags, name) : NULL;

	return tag ? (unsigned)strtoul(tag + strlen(name), NULL, 10) : 0;
}

static bool fill_place(const struct entry *entry, struct mount_place *place)
{
	if (!entry)
		return false;

	const char *tags = mnt_fs_get_optional_fields(entry->fs);
	place->id = entry->id;
	place->point = entry->point;
	place->root = mnt_fs_get_root(entry->fs);
	place->source = mnt_fs_get_source(entry->fs) ?: "";
	place->options = mnt_fs_get_fs_options(entry->fs) ?: "";
	place->peer_group = tagged_number(tags, "shared:");
	place->master = tagged_number(tags, "master:");
	place->unbindable = tags && strstr(tags, "unbindable");
	describe(entry, &place->layer);
	return true;
}

bool mount_table_has_mount(const struct mount_table *table, const char *point, dev_t device)
{
	const struct entry *entry = resolve(table, point);

	/* It is nearly always on top. */
	for (size_t i = 0; entry; entry = i < table->count ? &table->entries[i++] : NULL)
		if (mnt_fs_get_devno(entry->fs) == device && strcmp(entry->point, point) == 0)
			return true;
	return false;
}

bool mount_table_find_id(const struct mount_table *table, int id, struct mount_place *place)
{
	for (size_t i = 0; mount_table_entry(table, i, place); i++)
		if (place->id == id)
			return true;
	return false;
}

bool mount_table_has_group(const struct mount_table *table, unsigned group)
{
	for (size_t i = 0; group && i < table->count; i++) {
		const char *tags = mnt_fs_get_optional_fields(table->entries[i].fs);

		if (tagged_number(tags, "shared:") == group ||
		    tagged_number(tags, "master:") == group)
			return true;
	}
	return false;
}

bool mount_table_find_same(const struct mount_table *table, const char *path,
			   const struct mount_table *other, char out[PATH_MAX])
{
	const struct entry *holder = resolve(table, path);
	char within[PATH_MAX];

	if (!holder ||
	    !path_join(within, mnt_fs_get_root(holder->fs), path_below(holder->point, path)))
		return false;
	for (const struct entry *entry = other->entries; entry < other->entries + other->count;
	     entry++) {
		const char *below = path_below(mnt_fs_get_root(entry->fs), within);

		if (below && mnt_fs_get_devno(entry->fs) == mnt_fs_get_devno(holder->fs) &&
		    path_join(out, entry->point, below) && resolve(other, out) == entry)
			return true;
	}
	return false;
}

bool mount_table_place(const struct mount_table *table, const char *path, struct mount_place *place)
{
	return fill_place(resolve(table, path), place);
}

bool mount_table_bottom(const struct mount_table *table, const char *path,
			struct mount_place *place)
{
	return fill_place(bottom_of(table, resolve(table, path)), place);
}

bool mount_table_entry(const struct mount_table *table, size_t index, struct mount_place *place)
{
	return fill_place(index < table->count ? &table->entries[index] : NULL, place);
}

uint64_t mount_table_point_hash(const struct mount_table *table, size_t index)
{
	const struct entry *bottom = bottom_of(table, &table->entries[index]);
	char within[PATH_MAX];

	for (size_t i = 0; i < table->count; i++) {
		const struct entry *parent = &table->entries[i];
		const char *below = parent->id == bottom->parent
					    ? path_below(parent->point, bottom->point)
					    : NULL;
		dev_t device = mnt_fs_get_devno(parent->fs);

		if (below && path_join(within, mnt_fs_get_root(parent->fs), below))
			return hash_text(hash_bytes(HASH_START, &device, sizeof device), within);
	}
	return 0;
}
