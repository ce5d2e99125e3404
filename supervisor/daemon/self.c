#include "supervisor/daemon/self.h"

#include <signal.h>
#include <sys/prctl.h>

int self_prepare(struct rlimit *open_files, struct err *e)
{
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
