#include "selftests/unit/machine/model.h"

#include <fcntl.h>

#include "selftests/unit/support.h"
#include "supervisor/volume/request/request.h"
#include "supervisor/volume/scratch.h"

struct model model;
unsigned model_jobs_seen[JOB_BROKER];

unsigned model_roll(unsigned sides)
{
	return (unsigned)nrand48(model.random) % sides;
}

bool model_is_faulty(void)
{
	return model_roll(100) < model.fault_percent;
}

struct place *model_place(const char *path)
{
	struct place *place = model.places;

	for (; place < model.places + model.place_count; place++)
		if (strcmp(place->path, path) == 0)
			return place;
	assert_true(++model.place_count <= PLACES_MAX);
	snprintf(place->path, sizeof place->path, "%.127s", path);
	return place;
}

struct place *model_staging(void)
{
	for (unsigned i = 0; i < model.place_count; i++)
		if (model.places[i].level == LEVEL_STAGE)
			return &model.places[i];
	return NULL;
}

unsigned model_mounts(enum level level)
{
	unsigned count = 0;

	for (unsigned i = 0; i < model.place_count; i++)
		if (model.places[i].level == level)
			count += model.places[i].layers;
	return count;
}

static dev_t top_of(const struct place *place)
{
	return place && place->layers > 0 ? place->devices[place->layers - 1] : 0;
}

bool place_works(const struct place *place)
{
	return top_of(place) > model.last_dead_device;
}

bool place_is_dead(const struct place *place)
{
	return top_of(place) && !place_works(place);
}

static void add_layer(struct place *place, dev_t device)
{
	assert_true(place->layers < MOUNT_LAYERS_MAX);
	place->devices[place->layers++] = device;
}

void model_view(const char *path, struct mount_view *view)
{
	const struct place *place = model_place(path);

	*view = (struct mount_view){ .kind = PATH_EMPTY_DIR, .existing = strlen(path) };
	if (place->layers == 0)
		return;
	view->kind = PATH_MOUNT_POINT;

	struct mount_stack *stack = mount_view_add(view, "");
	for (unsigned i = place->layers; i-- > 0;) {
		struct mount_layer layer = { .device = place->devices[i] };

		mount_layer_describe(&layer, model.fuse ? "fuse" : "nfs", "server:/", "/", "");
		mount_stack_add(stack, &layer);
	}
}

static bool is_scratch(const struct place *place)
{
	return strstr(place->path, SCRATCH_NAME);
}

void model_run_job(const struct job *job, struct job_result *result)
{
	*result = (struct job_result){ .status = JOB_DONE, .fd = -1 };
	/* The model has no directories and no containers. */
	if (job->kind == JOB_REMOVE_DIR)
		return;
	if (job->kind == JOB_HOLDERS) {
		result->fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
		return;
	}

	struct place *place = model_place(job->path);
	switch (job->kind) {
	case JOB_INSPECT:
		model_view(job->path, &result->view);
		break;
	case JOB_PROBE:
		if (place_is_dead(place))
			result->probe = (struct mount_probe){ PROBE_DAEMON_GONE, ENOTCONN, true };
		break;
	case JOB_UNSTACK_COPIES:
		while (place->layers > 1 && place->devices[place->layers - 2] == top_of(place))
			place->layers--;
		break;
	case JOB_UNSTACK_TO:
		while (place->layers > 1 && place->layers > job->keep)
			place->layers--;
		break;
	case JOB_FLATTEN:
		place->devices[0] = top_of(place);
		place->layers = 1;
		break;
	case JOB_OVERMOUNT:
		assert_true(place_is_dead(place) &&
			    place_works(model_place(job->overmount.source)));
		add_layer(place, top_of(model_place(job->overmount.source)));
		break;
	case JOB_DETACH_DEAD:
		assert_true(place_is_dead(place));
		place->layers = 0;
		place->detached_dead = true;
		break;
	case JOB_DETACH_ALL:
		assert_true(is_scratch(place));
		place->layers = 0;
		place->owes_inverse = false;
		break;
	case JOB_UNMOUNT:
		place->layers = 0;
		break;
	case JOB_UNMOUNT_INSIDE:
		result->status = JOB_FAILED;
		break;
	case JOB_USERS:
	case JOB_ISOLATE:
	case JOB_PIN:
		break;
	default:
		fail_msg("the model has no job of kind %d", job->kind);
		return;
	}
	model_jobs_seen[job->kind]++;
}

static struct place *place_in(struct wire_span request, uint32_t field, enum level level)
{
	struct wire_span given = wire_find(request, field);
	AUTO_FREE char *path = strndup((const char *)given.data, given.size);
	struct place *place = model_place(path);

	place->level = level;
	return place;
}

static struct level_state stored_state(const struct volume_table *stored, const struct place *place)
{
	const struct volume_path *vpath = vpath_find(stored, place->path);

	return vpath ? vpath->state : (struct level_state){ .phase = PHASE_DOWN };
}

static enum phase stored_attachment(const struct volume_table *stored)
{
	const struct volume *volume = volume_by_id(stored, VOLUME);

	return volume ? volume->managed->attachment.phase : PHASE_DOWN;
}

/* What becomes of a call. One that fails may have done its work. */
struct outcome {
	enum grpc_code code;
	bool acts;
};

static void set_up(struct place *place, struct level_state stored, struct outcome outcome)
{
	bool stages = place->level == LEVEL_STAGE;

	/* Write-ahead. Only the repeat of what holds needs no record. */
	assert_true(stored.phase == PHASE_SETUP || (stored.phase == PHASE_UP && place->layers > 0));
	assert_false(place->owes_inverse);
	/* The plugin gets a dead target only in place of a scratch mount that it has failed. */
	assert_true(!place_is_dead(place) || (!stages && model.scratch_failed));
	if (is_scratch(place))
		model.scratch_failed = outcome.code != GRPC_OK;
	assert_true(model.attached || model.plain_attach || !model.managed);
	if (stages)
		assert_true(place->layers > 0 || model.may_stage_anew);
	else
		assert_true(place_works(model_staging()));
	if (!outcome.acts)
		return;
	if (place->layers == 0)
		add_layer(place, stages ? ++model.last_device : top_of(model_staging()));
	else if (model_roll(4) == 0 &&
		 !place_is_dead(place)) /* Some plugins mount again without looking. */
		add_layer(place, top_of(place));
}

static void tear_down(struct place *place, struct level_state stored, struct outcome outcome)
{
	assert_int_equal(stored.phase, PHASE_TEARDOWN);
	assert_in_range(place->layers, 0, 1);
	/* Nothing is unpublished in order to repair. */
	assert_false(place->promised);
	if (place->level == LEVEL_STAGE)
		assert_int_equal(model_mounts(LEVEL_PUBLISH), 0);

	/* A call for a path that nssup does not know is only passed on. */
	bool known = stored.established || place->layers > 0 || place->owes_inverse;
	if (outcome.acts)
		place->layers = 0;
	/* A failure may be overlooked if it is final and leaves nothing mounted, or if the call is
	 * nssup's own repeat on the way to the one that it was asked for. */
	bool on_the_way = model.setting_up ||
			  (model.unstaging && place->level == LEVEL_PUBLISH && place->layers == 0);
	place->owes_inverse = known && !on_the_way && !is_scratch(place) &&
			      outcome.code != GRPC_OK &&
			      (outcome.code != GRPC_INTERNAL || place->layers > 0);
}

static void attach(enum phase stored, struct outcome outcome)
{
	assert_int_equal(stored, PHASE_SETUP);
	assert_false(model.plain_attach || model.owes_detach);
	model.attached = model.attached || outcome.acts;
}

static void detach(enum phase stored, struct outcome outcome)
{
	assert_int_equal(stored, PHASE_TEARDOWN);
	assert_int_equal(model_mounts(LEVEL_STAGE) + model_mounts(LEVEL_PUBLISH), 0);
	model.attached = model.attached && !outcome.acts;
	model.owes_detach = outcome.code != GRPC_OK;
}

enum grpc_code model_answer(const char *method, struct wire_span request,
			    const struct volume_table *stored, struct wire_buffer *answer)
{
	static const enum grpc_code failures[] = { GRPC_UNAVAILABLE, GRPC_INTERNAL,
						   GRPC_DEADLINE_EXCEEDED };
	struct outcome outcome = { GRPC_OK, true };

	if (model_is_faulty()) {
		outcome.code = failures[model_roll(ARRAY_SIZE(failures))];
		outcome.acts = model_roll(2);
	}
	for (enum level level = LEVEL_STAGE; level < LEVEL_COUNT; level++) {
		const struct request_layout *layout = &request_layouts[level];
		bool up = strcmp(method, layout->setup_method) == 0;

		if (!up && strcmp(method, layout->teardown_method) != 0)
			continue;

		struct place *place = place_in(request, up ? layout->path : TEARDOWN_PATH, level);
		(up ? set_up : tear_down)(place, stored_state(stored, place), outcome);
		return outcome.code;
	}
	if (strcmp(method, CSI_CONTROLLER_PUBLISH_VOLUME) == 0) {
		attach(stored_attachment(stored), outcome);
	} else if (strcmp(method, CSI_CONTROLLER_UNPUBLISH_VOLUME) == 0) {
		detach(stored_attachment(stored), outcome);
	} else {
		Csi__V1__NodeGetInfoResponse info = CSI__V1__NODE_GET_INFO_RESPONSE__INIT;

		assert_string_equal(method, CSI_NODE_GET_INFO);
		info.node_id = "node";
		wire_append_message(answer, &info.base);
	}
	return outcome.code;
}
