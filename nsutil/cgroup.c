#include "nsutil/cgroup.h"

#include <fcntl.h>
#include <glob.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "nsutil/fd.h"

#define TOP "/sys/fs/cgroup/"
#define MEMBERS "cgroup.procs"

int cgroup_leave(struct err *e)
{
	bool unified = access(TOP MEMBERS, F_OK) == 0;
	glob_t found = { 0 };
	int result = 0;

	glob(unified ? TOP MEMBERS : TOP "*/" MEMBERS, 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		AUTO_FD int members = open(found.gl_pathv[i], O_WRONLY | O_CLOEXEC);

		if (members < 0 || dprintf(members, "%d\n", getpid()) < 0)
			result = err_sys(e, "cannot write to '%s'", found.gl_pathv[i]);
	}
	globfree(&found);
	return result;
}
