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

/* Which calls go to the filter's listener, besides those that the broker performs. */
enum filter_mode {
	FILTER_SILENT,
	FILTER_REPORTING, /* refused ones, unless the rule is a fallback's */
	FILTER_LEARNING   /* all but those and the essential ones */
};

/* What a process needs to be started and to handle a signal. Ends with NULL. */
extern const char *const filter_essential_calls[];

/* A rule that answers ENOSYS to calls that it names is there to make programs fall back. */
bool filter_rule_is_fallback(const struct profile_rule *rule);

/* Compiles for `arch`, AUDIT_ARCH_X86_64 or AUDIT_ARCH_AARCH64. A call through any other ABI
 * (i386, x32, 32-bit Arm) kills the process. The caller frees program->filter. */
int filter_compile(const struct profile *profile, uint32_t arch, enum filter_mode mode,
		   struct sock_fprog *program, struct err *e);

/* Turns a program of FILTER_REPORTING, of a profile that is not brokered, into a silent one. */
void filter_silence(struct sock_fprog *program);
