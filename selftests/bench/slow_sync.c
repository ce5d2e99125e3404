/* For LD_PRELOAD: adds 50 ms to each sync of this program, and of none that it starts. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((constructor)) static void spare_children(void)
{
	unsetenv("LD_PRELOAD");
}

static int slowly(long call, int fd)
{
	usleep(50000);
	return (int)syscall(call, fd);
}

int fsync(int fd)
{
	return slowly(SYS_fsync, fd);
}

int fdatasync(int fd)
{
	return slowly(SYS_fdatasync, fd);
}
