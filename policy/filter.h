/* filter.h: turns a profile's system call rules into a seccomp program. Makes no system call.
 *
 * The program is a binary search over runs of call numbers that share a verdict. libseccomp's
 * compiler tests each number by itself; it takes longer than all the rest of nssup's start-up, and
 * its longer program takes the kernel longer to load. The unit tests compare the two. */
#pragma once

#include <linux/filter.h>
#include <stdint.h>

#include "nsutil/err.h"
#include "policy/profile.h"

/* Compiles for `arch`, AUDIT_ARCH_X86_64 or AUDIT_ARCH_AARCH64. A call through any other ABI
 * (i386, x32, 32-bit Arm) kills the process. The caller frees program->filter. */
int filter_compile(const struct profile *profile, uint32_t arch, struct sock_fprog *program,
		   struct err *e);
