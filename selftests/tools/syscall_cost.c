/* Prints the nanoseconds that getppid() and an ioctl() take, each at its best over many batches. */
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
	BATCHES = 100,
	CALLS = 5000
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
	printf("%f %f\n", best_ns(SYS_getppid), best_ns(SYS_ioctl));
	return 0;
}
