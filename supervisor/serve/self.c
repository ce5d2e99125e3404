#include "supervisor/serve/self.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

int self_prepare(struct rlimit *open_files, struct err *e)
{
	/* Otherwise the checkpoint could be opened as standard error. */
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			return err_sys(e, "cannot open /dev/null");
	if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
		return err_sys(e, "cannot turn core dumps off");
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);

	if (getrlimit(RLIMIT_NOFILE, open_files) < 0)
		return err_sys(e, "cannot read the limit on open files");
	/* If this is refused, the old limit serves a quieter node well enough. */
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ open_files->rlim_max, open_files->rlim_max });
	return 0;
}
