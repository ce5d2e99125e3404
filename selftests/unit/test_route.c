#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>

#include "nsutil/route.h"
#include "selftests/unit/support.h"

static struct err e;

/* `commands` are lines for ip(8). */
static void ip(const char *commands)
{
	char *argv[] = { "ip", "-batch", "commands", NULL };
	int status = -1;
	pid_t child;

	put_file("commands", commands, strlen(commands));
	assert_int_equal(posix_spawnp(&child, "ip", NULL, NULL, argv, environ), 0);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void new_network(void)
{
	if (unshare(CLONE_NEWNET) < 0) {
		print_message("needs root\n");
		skip();
	}
	ip("link set lo up\nlink add near type veth peer name far\nlink set near up\n");
}

static void test_which_routes_count(void **state)
{
	static const struct {
		const char *commands;
		int usable;
	} cases[] = {
		{ "", 0 },
		{ "route add default dev lo\n", 0 },
		{ "route add blackhole 192.0.2.0/24\nroute add unreachable default\n", 0 },
		{ "address add 169.254.7.7/16 dev near\naddress add fe80::7/64 dev near\n", 0 },
		{ "address add 192.0.2.1/24 dev near\n", 1 },
		{ "address add 192.0.2.1/24 dev near\nlink set far down\n", 0 },
		{ "address add 2001:db8::1/64 dev near nodad\n", 1 },
		{ "route add default dev near table 7\n", 1 },
		{ "route add default nexthop dev lo nexthop dev near\n", 1 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		new_network();
		ip("link set far up\n");
		ip(cases[i].commands);
		if (route_usable(&e) != cases[i].usable)
			fail_msg("wrong after: %s", cases[i].commands);
	}
}

static void test_watch_wakes_for_a_carrier_and_a_route(void **state)
{
	(void)state;
	new_network();
	ip("address add 192.0.2.1/24 dev near\n");

	AUTO_FD int fd = route_watch(&e);
	struct pollfd watch = { .fd = fd, .events = POLLIN };
	assert_ok(fd);
	route_watch_drain(fd);
	assert_int_equal(route_usable(&e), 0);
	ip("link set far up\n");
	assert_int_equal(poll(&watch, 1, 60000), 1);
	assert_int_equal(route_usable(&e), 1);

	/* With no link up, nothing else stirs. */
	ip("link delete near\n");
	route_watch_drain(fd);
	assert_int_equal(poll(&watch, 1, 0), 0);
	ip("route add blackhole 192.0.2.0/24\n");
	assert_int_equal(poll(&watch, 1, 60000), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scratch_test(test_which_routes_count),
		scratch_test(test_watch_wakes_for_a_carrier_and_a_route),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
