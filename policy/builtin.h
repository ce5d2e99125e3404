/* builtin.h: the text of policy/profiles/NAME.yaml, put into the program by policy.mk. */
#pragma once

struct builtin_profile {
	const char *name;
	const char *text;
};

/* Sorted by name. The last entry's name is NULL. */
extern const struct builtin_profile builtin_profiles[];
