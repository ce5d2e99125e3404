/* names.h: the names of system calls, capabilities and errors, as profiles spell them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whether some architecture has a system call of this lower-case name. */
bool names_is_syscall(const char *name);
/* Its number on `arch` (AUDIT_ARCH_X86_64 or AUDIT_ARCH_AARCH64), or -1 if it has none there. */
int names_syscall_number(uint32_t arch, const char *name);
/* Writes the name of a call of this machine's architecture. False if it has none that is known. */
bool names_syscall_name(int number, char *name, size_t size);

/* The number of "CAP_CHOWN" or "CHOWN", in either letter case, or -1. */
int names_capability_number(const char *name);

enum {
	NAMES_CAPABILITY_SIZE = 40
};

/* Writes "CAP_CHOWN", or the number if it has no name yet. Returns `name`. */
char *names_capability_name(int number, char name[NAMES_CAPABILITY_SIZE]);
/* The names of those in a mask, with commas between. Cuts what does not fit. Returns `out`. */
char *names_capability_list(uint64_t mask, char *out, size_t size);

/* The value of "EPERM" or another error that a profile may answer with, in either case, or -1. */
int names_errno_number(const char *name);
/* Those errors' names, for a message. */
extern const char names_errno_choices[];
