/* For each line of input, prints the nanoseconds that getppid() and an ioctl() take, each at its
 * best over a few batches. So several of these can take turns, on the processor that the
 * line names. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
	BATCHES = 4,
	CALLS = 1000
};

static double now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double best_ns(long number)
{
	double best = 1e9;

	for (int batch = 0; batch < BATCHES; batch++) {
		double start = now_ns();

		for (int call = 0; call < CALLS; call++)
			syscall(number, -1, FIONREAD, NULL);

		double each = (now_ns() - start) / CALLS;
		best = each < best ? each : best;
	}
	return best;
}

int main(void)
{
	char line[32];
	cpu_set_t processors;

	while (fgets(line, sizeof line, stdin)) {
		CPU_ZERO(&processors);
		CPU_SET(strtoul(line, NULL, 10), &processors);
		if (sched_setaffinity(0, sizeof processors, &processors) < 0)
			return 1;
		printf("%f %f\n", best_ns(SYS_getppid), best_ns(SYS_ioctl));
		fflush(stdout);
	}
	return 0;
}
