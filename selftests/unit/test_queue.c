/* A volume's queue of operations. */
#include "selftests/unit/support.h"
#include "supervisor/volume/op.h"

/* Else each retry of a call that hangs would leave one more probe in the queue. */
static void test_a_waiting_look_is_found_anywhere_in_the_queue(void **state)
{
	(void)state;
	struct op running = { .only_inspects = true, .place = OP_RUNNING };
	struct op look = { .only_inspects = true, .place = OP_QUEUED };
	struct op retry = { .place = OP_QUEUED };
	struct volume volume = { .queue = TAILQ_HEAD_INITIALIZER(volume.queue) };

	TAILQ_INSERT_TAIL(&volume.queue, &running, entry);
	TAILQ_INSERT_TAIL(&volume.queue, &retry, entry);
	assert_false(op_inspection_is_queued(&volume));
	TAILQ_INSERT_BEFORE(&retry, &look, entry);
	assert_true(op_inspection_is_queued(&volume));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_waiting_look_is_found_anywhere_in_the_queue),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
