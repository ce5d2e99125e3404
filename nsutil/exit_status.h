/* exit_status.h: how a child's end is told. */
#pragma once

#include <sys/wait.h>

/* A waitpid() status as a shell reports it: the exit status, or 128+N for signal N. */
static inline int child_exit_status(int status)
{
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
