#include "supervisor/recovery/workloads.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/clock.h"
#include "nsutil/hash.h"
#include "nsutil/kernel.h"
#include "nsutil/log.h"
#include "supervisor/recovery/holder_search.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/inspect.h"

enum {
	FIRST_DELAY_MS = 1000,
	LONGEST_DELAY_MS = 256000
};

/* What a target showed before it was healed. */
struct dead_mount {
	dev_t device;
	uint64_t directory_hash;
	struct volume_path *source; /* shows the same now; NULL if it is another volume's */
	uint64_t id_limit;          /* as in struct holder_repair */
	bool shared;                /* another volume shows the very same directory */
	bool held;                  /* by a workload that is listed... */
	bool unfinished;            /* ...and that another attempt may heal */
};

struct workload_search {
	bool repair, again;
	struct holder_search search;
	void *dead_mounts;

	const struct held_mount *held; /* whose job is under way... */
	struct dead_mount *dead;       /* ...and what it holds */
	struct device_filter hung;
	bool saw_container;
	struct holder *stranded;
	unsigned stranded_count;
};

static int compare_dead_mounts(const void *left, const void *right)
{
	const struct dead_mount *a = left, *b = right;

	if (a->device != b->device)
		return a->device < b->device ? -1 : 1;
	return (a->directory_hash > b->directory_hash) - (a->directory_hash < b->directory_hash);
}

static struct dead_mount *find_dead_mount(const struct workload_search *s, dev_t device,
					  uint64_t directory_hash)
{
	struct dead_mount key = { .device = device, .directory_hash = directory_hash };
	struct dead_mount **found = tfind(&key, &s->dead_mounts, compare_dead_mounts);

	return found ? *found : NULL;
}

/* Of several targets a writable one is the source: a clone never has more rights than that. */
static int add_dead_mount(struct op *op, struct dead_mount dead)
{
	struct workload_search *s = op_state(op);
	struct dead_mount *entry = find_dead_mount(s, dead.device, dead.directory_hash);

	if (entry && entry->source && dead.source) {
		if (entry->source->record.traits.read_only)
			entry->source = dead.source;
		if (dead.id_limit == 0)
			entry->id_limit = 0;
	}
	if (entry && !dead.source)
		entry->shared = true;
	if (entry)
		return 0;
	device_filter_add(&s->search.devices, dead.device);
	entry = malloc(sizeof *entry);
	if (entry)
		*entry = dead;
	if (entry && tsearch(entry, &s->dead_mounts, compare_dead_mounts))
		return 0;
	free(entry);
	return err_nomem(&op->err);
}

/* The deepest one at or above a directory, since a workload may have been given a sub-path. */
static struct dead_mount *dead_mount_around(const struct workload_search *s, dev_t device,
					    const char *directory, const char **sub_path)
{
	struct dead_mount *deepest = NULL;
	uint64_t hash = HASH_START;

	for (const char *rest = directory;; hash = hash_bytes(hash, rest++, 1)) {
		struct dead_mount *dead =
			*rest == '/' || !*rest ? find_dead_mount(s, device, hash) : NULL;

		if (dead) {
			deepest = dead;
			*sub_path = rest;
		}
		if (!*rest)
			return deepest;
	}
}

static bool is_source(const struct volume_path *vpath)
{
	return vpath->kind == VPATH_TARGET && vpath->state.phase == PHASE_UP &&
	       vpath_view(vpath)->kind == PATH_MOUNT_POINT &&
	       vpath_health(vpath, vpath_view(vpath)) == MOUNT_OK;
}

static int inspect_targets(struct op *op)
{
	return inspect_many(op, NULL, INSPECT_MOUNTS);
}

static int add_dead_mounts_of(struct op *op, struct volume_path *target)
{
	const struct workload_search *s = op_state(op);
	const struct mount_stack *stack = vpath_view(target)->stacks;
	const struct pins *pins = &target->observed.dead_filesystems;

	for (const struct pin *pin = pins->list; pin < pins->list + pins->count; pin++) {
		struct dead_mount dead = { pin->device, pin->directory_hash, .source = target };

		/* No mount has an id below 1. */
		if (pin->fd < 0 && pin->device != stack->top.device)
			dead.id_limit = pin->mount_id ?: 1;
		if (add_dead_mount(op, dead) < 0)
			return -1;
	}
	if (stack->layers == 1 || (pins->count == 0 && !(s->again && vpath_scratch(target))))
		return 0;
	/* The bottom layer keeps its own device number. */
	return add_dead_mount(op, (struct dead_mount){ stack->bottom.device,
						       stack->bottom.directory_hash,
						       .source = target });
}

static int start_search(struct op *op)
{
	struct workload_search *s = op_state(op);
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (is_source(vpath) && add_dead_mounts_of(op, vpath) < 0)
			return -1;
	s->search.op = op;
	return s->dead_mounts ? holder_search_start(&s->search) : STEP_DONE;
}

static int exclude_layer(struct op *op, const char *point, const struct mount_layer *layer,
			 const char *directory)
{
	const char *sub_path;

	if (!dead_mount_around(op_state(op), layer->device, directory, &sub_path))
		return 0;

	const struct volume_path *owner = vpath_around(&op->node->volumes, point);
	struct dead_mount other = { layer->device, layer->directory_hash, .source = NULL };
	return owner && owner->volume != op->volume ? add_dead_mount(op, other) : 0;
}

/* Volumes on one share have one device, and one's directory may be another's or lie inside it. */
static int exclude_other_volumes(struct op *op)
{
	struct workload_search *s = op_state(op);
	const struct held_mount *held = NULL;

	if (!holder_search_succeeded(&s->search))
		return -1;
	while ((held = holder_search_next(&s->search, held)) && held->holder.pid == 0) {
		const char *point = held_mount_point(held);

		if (exclude_layer(op, point, &held->bottom, point + held->bottom_directory) < 0 ||
		    exclude_layer(op, point, &held->top, point + held->top_directory) < 0)
			return -1;
	}
	return STEP_NEXT;
}

/* Kubelet binds the sub-paths of POD/volumes/kubernetes.io~csi/NAME/mount beneath
 * POD/volume-subpaths/NAME, and gives a container that bind again each time it starts. */
static bool is_sub_path_bind(const struct op *op, const char *point)
{
	static const char binds[] = "/volume-subpaths/";
	const char *pod_end = strstr(point, binds);
	char target[PATH_MAX];

	if (!pod_end)
		return false;

	const char *name = pod_end + strlen(binds);
	snprintf(target, sizeof target, "%.*s/volumes/kubernetes.io~csi/%.*s/mount",
		 (int)(pod_end - point), point, (int)strcspn(name, "/"), name);
	return volume_find_path(&op->node->volumes, op->volume, VPATH_TARGET, target);
}

/* The dead mount of this volume's that it shows, or whose restrictions it has lost. */
static struct dead_mount *dead_mount_of(const struct workload_search *s,
					const struct held_mount *held, const char **sub_path)
{
	struct dead_mount *dead = dead_mount_around(
		s, held->top.device, held_mount_point(held) + held->top_directory, sub_path);

	if (dead)
		return dead->source ? dead : NULL;
	dead = dead_mount_around(s, held->bottom.device,
				 held_mount_point(held) + held->bottom_directory, sub_path);
	if (!dead || !dead->source || !held_mount_lost_restrictions(held))
		return NULL;

	/* Each target may have a filesystem of its own by now. */
	const struct volume_path *vpath;
	TAILQ_FOREACH(vpath, &dead->source->volume->paths, entry)
		if (is_source(vpath) && vpath_view(vpath)->stacks[0].top.device == held->top.device)
			return dead;
	return NULL;
}

static int list_stranded(struct op *op, const struct err *failure)
{
	struct workload_search *s = op_state(op);
	const struct volume *volume = op->volume;
	const struct holder *holder = &s->held->holder;
	bool news = true;

	s->dead->held = true;
	if (failure && failure->kind != ERR_STATE && failure->kind != ERR_INVALID)
		s->dead->unfinished = true;
	for (unsigned i = 0; news && i < volume->stranded_count; i++)
		news = volume->stranded[i].pid != holder->pid ||
		       strcmp(volume->stranded[i].path, holder->path) != 0;
	if (holder->pid == 0)
		log_warn("volume '%s': cannot heal kubelet's bind at '%s': %s",
			 volume_label(volume), held_mount_point(s->held),
			 failure ? failure->msg : "it is dead");
	else if (failure && (news || !s->dead->unfinished))
		log_warn("cannot heal '%s' in process %d: %s", held_mount_point(s->held),
			 holder->pid, failure->msg);
	if (news && holder->pid != 0)
		log_warn("volume '%s': process %d (container '%s') needs a restart: its mount at "
			 "'%s' is dead",
			 volume_label(volume), holder->pid, holder->container, holder->path);

	struct holder *grown = reallocarray(s->stranded, s->stranded_count + 1, sizeof *grown);
	if (!grown)
		return err_nomem(&op->err);
	s->stranded = grown;
	grown[s->stranded_count++] = *holder;
	return 0;
}

static int take_outcome(struct op *op)
{
	struct workload_search *s = op_state(op);

	if (op->result->status == JOB_HUNG)
		device_filter_add(&s->hung, s->held->top.device);
	if (op->result->status != JOB_DONE)
		return list_stranded(op, &op->result->err);
	op->healed_workloads += op->result->holder == HOLDER_HEALED;
	return op->result->holder == HOLDER_DEAD ? list_stranded(op, NULL) : 0;
}

static int start_holder_job(struct op *op, const char *sub_path)
{
	const struct workload_search *s = op_state(op);
	const struct volume_path *target = s->dead->source;
	bool in_container = s->held->holder.pid != 0;
	struct job job = { .kind = JOB_HEAL_HOLDER,
			   .holder = { .held = *s->held,
				       .id_limit = s->dead->id_limit,
				       .target = vpath_view(target)->stacks[0].top,
				       .target_length = strlen(target->path),
				       .replace = s->repair || !in_container } };

	/* Only the path of kubelet's bind tells whose it is. No mount has an id below 1. */
	if (s->dead->shared && in_container)
		job.holder.id_limit = 1;
	snprintf(job.holder.point, sizeof job.holder.point, "%s", held_mount_point(s->held));
	return op_job(op, &job, target->path, sub_path);
}

static int heal_next_holder(struct op *op)
{
	static const struct err hangs = { .kind = ERR_PENDING, .msg = "its filesystem hangs" };
	struct workload_search *s = op_state(op);
	const char *sub_path = "";

	if (op->result && take_outcome(op) < 0)
		return -1;
	while ((s->held = holder_search_next(&s->search, s->held))) {
		bool in_container = s->held->holder.pid != 0;

		s->saw_container = s->saw_container || in_container;
		s->dead = dead_mount_of(s, s->held, &sub_path);
		if (!s->dead || (!in_container && !is_sub_path_bind(op, held_mount_point(s->held))))
			continue;
		/* Each job that hangs keeps the volume's calls waiting, but restrictions cannot
		 * wait. */
		if (!device_filter_has(&s->hung, s->held->top.device) ||
		    held_mount_lost_restrictions(s->held))
			return then(start_holder_job(op, sub_path), STEP_AGAIN);
		if (list_stranded(op, &hangs) < 0)
			return -1;
	}
	return STEP_NEXT;
}

/* Lets go of the dead filesystems that no workload holds any longer. */
static void release_pins(const struct workload_search *s, struct pins *pins)
{
	for (unsigned i = pins->count; i-- > 0;) {
		struct pin *pin = &pins->list[i];
		const struct dead_mount *dead =
			find_dead_mount(s, pin->device, pin->directory_hash);

		pin->settled = !dead->unfinished;
		if (!dead->held)
			pins_remove(pins, i);
	}
}

static void warn_of_unseen_workloads(struct op *op, const struct workload_search *s)
{
	struct node *node = op->node;

	if (node->warned_of_unseen_workloads || s->saw_container ||
	    mntns_sees_all_processes(&node->ns))
		return;
	node->warned_of_unseen_workloads = true;
	log_warn(
		"nssup cannot see the processes of workloads; if one has a healed volume read-only "
		"with slave propagation, it now has it writable; give nssup the host's process "
		"namespace");
}

static int record_result(struct op *op)
{
	struct workload_search *s = op_state(op);
	struct volume *volume = op->volume;
	struct volume_path *vpath;
	bool had_pins = false;

	if (op->healed_workloads > 0)
		log_info("volume '%s': healed %u mounts of its workloads", volume_label(volume),
			 op->healed_workloads);
	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		if (!is_source(vpath) || vpath->observed.dead_filesystems.count == 0)
			continue;
		if (vpath->record.isolated && !vpath->record.traits.read_only)
			warn_of_unseen_workloads(op, s);
		release_pins(s, &vpath->observed.dead_filesystems);
		had_pins = true;
	}
	if (had_pins)
		checkpoint_note_volume(&op->node->volumes, volume, STORE_LAZY);
	free(volume->stranded);
	volume->stranded = s->stranded;
	volume->stranded_count = s->stranded_count;
	s->stranded = NULL;
	return STEP_NEXT;
}

/* The pins stay unsettled, so the volume needs attention, and the search is made again. */
static int on_search_failure(struct op *op)
{
	log_warn("volume '%s': cannot look for its workloads: %s", volume_label(op->volume),
		 op->err.msg);
	return STEP_DONE;
}

static void workload_search_free(void *state)
{
	struct workload_search *s = state;

	holder_search_end(&s->search);
	tdestroy(s->dead_mounts, free);
	free(s->stranded);
}

static const struct sequence workload_search = {
	.steps = {
		inspect_targets,
		start_search,
		exclude_other_volumes,
		heal_next_holder, /* again for each */
		record_result,
	},
	.on_failure = on_search_failure,
	.free_state = workload_search_free,
};

int workloads_search(struct op *op, bool repair, bool again)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (vpath->observed.dead_filesystems.count > 0 ||
		    (again && vpath->kind == VPATH_SCRATCH)) {
			op->volume->repairs_workloads = repair;
			return op_run(op, &workload_search,
				      (struct workload_search){ .repair = repair, .again = again });
		}
	return STEP_NEXT;
}

static int search_again(struct op *op)
{
	bool repair = op->volume->repairs_workloads || op->node->settings->heal == HEAL_WORKLOADS;

	return workloads_search(op, repair, false);
}

static void free_op(struct op *op)
{
	free(op);
}

static void on_due(void *node, struct volume *volume)
{
	static const struct sequence later = { .steps = { search_again } };
	struct op *op = malloc(sizeof *op);
	struct err e;

	if (op)
		*op = (struct op){ .node = node, .volume = volume, .only_inspects = true };
	if (op && op_submit(op, &later, free_op, &e) == 0)
		return;
	free(op);
	log_warn("cannot look for the workloads of a healed volume: out of memory");
}

void workloads_consider(struct node *node, struct volume *volume)
{
	struct event *timer = volume->timers[VOLUME_TIMER_WORKLOADS].event;
	unsigned attempts = volume->workload_attempts;

	if (!volume_has_unfinished_heal(volume)) {
		volume->workload_attempts = 0;
		if (timer)
			event_del(timer);
		return;
	}
	if ((timer && evtimer_pending(timer, NULL)) || stop_has_begun(node->stop))
		return;
	volume->workload_attempts++;
	volume_start_timer(volume, VOLUME_TIMER_WORKLOADS, node->base,
			   attempts ? backoff_ms(FIRST_DELAY_MS, LONGEST_DELAY_MS, attempts - 1)
				    : 0,
			   on_due, node);
}

int workloads_check(enum heal_mode mode, struct err *e)
{
	if (mode == HEAL_WORKLOADS && kernel_require(KERNEL_ALTER_CLONES, e) < 0)
		return err_wrap(e, "cannot use '--heal workloads'");
	return 0;
}
