/* filter.h: has libseccomp turn a profile's system call rules into a seccomp program. */
#pragma once

#include <linux/filter.h>
#include <seccomp.h>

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
/* The calls that the mount broker may take. Likewise. */
extern const char *const filter_brokered_calls[];

/* A rule that answers ENOSYS to calls that it names is there to make programs fall back. */
bool filter_rule_is_fallback(const struct profile_rule *rule);

/* Compiles for `arch`, AUDIT_ARCH_X86_64 or AUDIT_ARCH_AARCH64. A call through any other ABI
 * (i386, x32, 32-bit Arm) kills the process. The program for another machine lacks the calls that
 * are newer than libseccomp, and serves only for checks. The caller frees program->filter. */
int filter_compile(const struct profile *profile, uint32_t arch, enum filter_mode mode,
		   struct sock_fprog *program, struct err *e);

/* Where a call goes that its rule allows. */
enum filter_route {
	ROUTE_KERNEL,
	ROUTE_LISTENER,
	ROUTE_BY_REQUEST /* ioctl */
};

enum filter_route filter_route(const struct profile *profile, const char *call);

/* A rule in libseccomp's sense: the action applies if all the tests hold. */
struct filter_case {
	uint32_t action; /* SCMP_ACT_ALLOW, SCMP_ACT_NOTIFY or SCMP_ACT_ERRNO() */
	unsigned test_count;
	struct scmp_arg_cmp tests[2];
};

typedef int filter_case_fn(void *arg, const struct filter_case *next);

/* Passes `add` the cases of a rule, and stops at its first failure. Cases with different actions
 * never overlap, since libseccomp promises no order among them. */
int filter_split_rule(const struct profile_rule *rule, enum filter_route route, filter_case_fn *add,
		      void *arg);
