/* The real operations, from a call or a recovery down to the checkpoint's records, through random
 * histories of failures, crashes and reboots. machine/model.c asserts the rules for each call that
 * reaches the plugin, and this file those for what a caller is told. */
#include "selftests/unit/machine/fakes.h"
#include "selftests/unit/machine/model.h"
#include "selftests/unit/support.h"
#include "supervisor/api/csi/volume_call.h"
#include "supervisor/volume/managed/command.h"

enum {
	SEEDS = 300,
	EVENTS = 150,
	TARGETS = 2,
	STEPS_MAX = 200 /* jobs and calls of one operation */
};

#define STAGING "/model/staging"
static const char *const targets[TARGETS] = { "/model/first", "/model/second" };

static struct node_parts parts;
static struct node *node;
static struct caller caller;
static bool staged;          /* as the orchestrator believes */
static bool asked_this_boot; /* for a mount */

static unsigned seed, actions_seen[ACTION_COUNT], states_seen[VOLUME_STATE_COUNT];

/* Only counts. */
FAKE(machine_next);
struct step fake_machine_next(const struct path_chain *chain, enum volume_state goal)
{
	struct step step = real_machine_next(chain, goal);

	for (enum level level = 0; level < LEVEL_COUNT; level++)
		if (chain->levels[level].in_chain)
			states_seen[machine_state(level, chain->levels[level].phase)]++;
	actions_seen[step.action]++;
	return step;
}

/* These start timers for a recovery, which here may come at any time instead. */
FAKE(recovery_revisit);
void fake_recovery_revisit(struct recovery *recovery, struct volume *volume)
{
	(void)recovery, (void)volume;
}

FAKE(recovery_after_call_timeout);
void fake_recovery_after_call_timeout(struct recovery *recovery, struct volume *volume)
{
	(void)recovery, (void)volume;
}

FAKE(recovery_after_call);
void fake_recovery_after_call(struct recovery *recovery)
{
	(void)recovery;
}

static void start_nssup(void)
{
	struct err e;

	node = node_open(&parts, NODE_SERVING, &e);
	if (!node) {
		print_error("%s\n", e.msg);
		abort();
	}
	node->link = (struct plugin_link *)&model;
}

static void kill_nssup(void)
{
	fakes_kill();
	node_halt(node);
	node_close(node);
}

/* Runs the operation that was started. False if it fails, or nssup is killed on the way. */
static bool finish(void)
{
	for (int steps = 0; steps < STEPS_MAX; steps++) {
		event_base_loop(parts.base, EVLOOP_NONBLOCK);
		if (caller.answered)
			return caller.ok;
		if (model_is_faulty() && model_roll(16) == 0) {
			if (model_roll(2))
				fakes_serve(false);
			kill_nssup();
			start_nssup();
			return false;
		}
		assert_true(fakes_serve(true));
	}
	fail_msg("no end after %d steps", STEPS_MAX);
	return false;
}

static void begin(bool asks_for_mount)
{
	caller = (struct caller){ 0 };
	model.may_stage_anew = asks_for_mount;
	asked_this_boot = asked_this_boot || asks_for_mount;
}

static int access_mode(void)
{
	return model.shareable
		       ? CSI__V1__VOLUME_CAPABILITY__ACCESS_MODE__MODE__MULTI_NODE_MULTI_WRITER
		       : CSI__V1__VOLUME_CAPABILITY__ACCESS_MODE__MODE__SINGLE_NODE_WRITER;
}

static void put_capability(struct wire_buffer *request, uint32_t field)
{
	Csi__V1__VolumeCapability capability = CSI__V1__VOLUME_CAPABILITY__INIT;
	Csi__V1__VolumeCapability__MountVolume mount =
		CSI__V1__VOLUME_CAPABILITY__MOUNT_VOLUME__INIT;
	Csi__V1__VolumeCapability__AccessMode access =
		CSI__V1__VOLUME_CAPABILITY__ACCESS_MODE__INIT;
	AUTO_WIRE struct wire_buffer nested = { 0 };

	access.mode = access_mode();
	capability.access_mode = &access;
	capability.mount = &mount;
	wire_append_message(&nested, &capability.base);
	wire_put_bytes(request, field, nested.data, nested.size);
}

/* As an orchestrator. */
static bool call(enum level level, bool up, const char *path)
{
	static const struct sequence *const sequences[LEVEL_COUNT][2] = {
		[LEVEL_STAGE] = { &unstage_call, &stage_call },
		[LEVEL_PUBLISH] = { &unpublish_call, &publish_call },
	};
	const struct request_layout *layout = &request_layouts[level];
	struct call_kind kind = { .level = level,
				  .is_setup = up,
				  .sequence = sequences[level][up] };
	struct call_route route = { .node = node, .kind = &kind };
	AUTO_WIRE struct wire_buffer request = { 0 };

	wire_put_bytes(&request, REQUEST_ID, VOLUME, strlen(VOLUME));
	wire_put_bytes(&request, up ? layout->path : TEARDOWN_PATH, path, strlen(path));
	if (up)
		put_capability(&request, layout->capability);
	if (up && level == LEVEL_PUBLISH)
		wire_put_bytes(&request, layout->staging_path, STAGING, strlen(STAGING));
	begin(up);
	model.setting_up = up;
	model.unstaging = level == LEVEL_STAGE;
	handle_volume_call((struct grpc_call *)&caller, wire_buffer_span(&request), &route);
	return finish();
}

static void on_command_done(struct volume_command *command, const struct volume *volume,
			    const struct err *e)
{
	(void)command, (void)volume;
	caller = (struct caller){ true, !e };
}

/* As `nssup volume`, whose goals stand until they are changed. */
static bool command(enum volume_verb verb, const char *target)
{
	struct volume_command given = {
		.verb = verb,
		.name = VOLUME,
		.target = target,
		.spec = { .volume_id = VOLUME, .access_mode = access_mode() },
		.done = on_command_done,
	};
	struct err e;

	begin(true);
	model.setting_up = verb <= VERB_PUBLISH || verb == VERB_UNPUBLISH;
	model.unstaging = true;
	assert_ok(volume_command_start(node, &given, &e));
	return finish();
}

/* The result is durable before the caller hears of it. */
static void assert_up(const char *path)
{
	struct volume_table stored;

	assert_true(place_works(model_place(path)));
	fakes_read_store(&stored);

	const struct volume_path *vpath = vpath_find(&stored, path);
	assert_true(vpath && vpath->state.phase == PHASE_UP);
	volume_table_clear(&stored);
}

static bool stage(void)
{
	if (model.managed)
		return command(VERB_ATTACH, NULL);
	if (!call(LEVEL_STAGE, true, STAGING))
		return false;
	assert_up(STAGING);
	model_place(STAGING)->detached_dead = false;
	staged = true;
	return true;
}

static bool publish(const char *target)
{
	if (model.managed ? !command(VERB_PUBLISH, target)
			  : !(staged || stage()) || !call(LEVEL_PUBLISH, true, target))
		return false;
	assert_up(target);
	model_place(target)->promised = true;
	return true;
}

static bool unpublish(const char *target)
{
	model_place(target)->promised = false;
	if (model.managed ? !command(VERB_UNPUBLISH, target) : !call(LEVEL_PUBLISH, false, target))
		return false;
	assert_int_equal(model_place(target)->layers, 0);
	return true;
}

/* An orchestrator may try this while targets are mounted. */
static bool unstage(void)
{
	for (int i = 0; i < TARGETS; i++)
		if (model.managed || model_place(targets[i])->layers == 0)
			model_place(targets[i])->promised = false;
	staged = false;
	if (model.managed ? !command(VERB_DETACH, NULL) : !call(LEVEL_STAGE, false, STAGING))
		return false;
	assert_int_equal(model_mounts(LEVEL_STAGE) + model_mounts(LEVEL_PUBLISH), 0);
	assert_false(model.attached);
	return true;
}

static bool take_down(void)
{
	for (int i = 0; i < TARGETS; i++)
		if (!unpublish(targets[i]))
			return false;
	return unstage();
}

/* Rule 8, from what is true and not from what nssup has recorded. */
static bool has_evidence(void)
{
	const struct place *staging = model_place(STAGING);

	if (!asked_this_boot)
		return false;
	for (int i = 0; i < TARGETS; i++)
		if (model_place(targets[i])->layers > 0)
			return true;
	return model.shareable || place_is_dead(staging) || staging->detached_dead;
}

static void on_recovered(void *arg, struct volume *volume, struct recovery_rows *rows, bool failed)
{
	(void)arg, (void)volume, (void)rows;
	caller = (struct caller){ true, !failed };
}

static bool recover(bool named)
{
	struct volume *volume = volume_by_id(&node->volumes, VOLUME);
	struct recovery_terms terms = { .plan = { .named = named, .with_plugin = true },
					.done = on_recovered };
	struct err e;

	if (!volume)
		return true;
	begin(named || model.managed || has_evidence());
	model.setting_up = model.managed;
	model.unstaging = true;
	assert_ok(recover_volume(node, volume, &terms, &e));
	return finish();
}

static void reboot(void)
{
	struct volume_table stored;

	kill_nssup();
	fakes_cut_power();
	fakes_read_store(&stored);
	for (struct place *place = model.places; place < model.places + model.place_count;
	     place++) {
		const struct volume_path *vpath = vpath_find(&stored, place->path);

		place->layers = 0;
		place->detached_dead = false;
		/* A path that is wanted again starts afresh after a reboot. */
		if (vpath && vpath->state.wanted && vpath->state.established)
			place->owes_inverse = false;
	}
	volume_table_clear(&stored);
	model.boot++;
	asked_this_boot = false;
	start_nssup();
}

/* That its daemon has died stays true, whoever takes the mount away. */
static void lose_mount(struct place *place)
{
	place->detached_dead = place->detached_dead || place_is_dead(place);
	place->layers = 0;
}

static void happen(void)
{
	const char *target = targets[model_roll(TARGETS)];
	unsigned event = model_roll(16);

	if (event == 0) {
		reboot();
	} else if (event == 1) {
		model.last_dead_device = model.fuse ? model.last_device : 0;
	} else if (event == 2) {
		for (unsigned i = 0; i < model.place_count; i++)
			if (model_roll(2))
				lose_mount(&model.places[i]);
	} else if (event < 8) {
		publish(target);
	} else if (event < 10) {
		unpublish(target);
	} else if (event == 10) {
		stage();
	} else if (event == 11) {
		unstage();
	} else if (event == 12) {
		take_down();
	} else {
		recover(model_roll(4) == 0);
	}
}

static void run_history(void)
{
	model = (struct model){ .random = { seed, 0x330e, seed },
				.fault_percent = 30,
				.fuse = seed % 7 != 0,
				.shareable = seed % 3 == 0,
				.managed = seed % 4 == 0,
				.plain_attach = seed % 5 == 0 };
	staged = asked_this_boot = false;
	start_nssup();
	for (int i = 0; i < EVENTS; i++)
		happen();

	/* Once the faults end, the volume can be brought down and up again. */
	model.fault_percent = 0;
	assert_true(take_down() || (model.managed && !volume_by_name(&node->volumes, VOLUME)));
	assert_true(publish(targets[0]));
	kill_nssup();
	fakes_erase_store();
}

static void test_any_history_keeps_the_rules_and_converges(void **state)
{
	(void)state;
	static struct settings settings;
	struct err e;

	assert_ok(settings_init(&settings, FOR_RUN, &e));
	parts = (struct node_parts){ .settings = &settings, .base = event_base_new() };
	parts.stop = stop_new(parts.base, 0, &e);
	for (seed = 1; seed <= SEEDS; seed++)
		run_history();
	stop_free(parts.stop);
	event_base_free(parts.base);
	settings_free(&settings);

	for (int i = 0; i < VOLUME_STATE_COUNT; i++)
		assert_true(states_seen[i] > 0);
	for (int i = 0; i < ACTION_REFUSE_STAGING; i++)
		assert_true(actions_seen[i] > 0);
	assert_true(model_jobs_seen[JOB_OVERMOUNT] > 0 && model_jobs_seen[JOB_DETACH_DEAD] > 0);
}

static int name_the_failed_seed(void **state)
{
	(void)state;
	if (seed <= SEEDS)
		print_error("with seed %u\n", seed);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(test_any_history_keeps_the_rules_and_converges,
					  name_the_failed_seed),
	};

	log_configure(LOG_LEVEL_ERROR, LOG_FORMAT_TEXT);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
