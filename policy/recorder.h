/* recorder.h: what a plugin was seen to do, and a profile that allows it. */
#pragma once

#include <stdio.h>

#include "policy/profile.h"

enum {
	RECORDER_CALLS = 1024
};

/* Begins as all zeros. */
struct profile_recorder {
	struct {
		bool seen;
		bool refused; /* the profile that it ran under would have refused it */
	} calls[RECORDER_CALLS];
	struct grants grants; /* for directories: each bind's source */
	bool overflowed;
};

void recorder_note_call(struct profile_recorder *recorder, int number, bool allowed);
void recorder_note_grants(struct profile_recorder *recorder, const struct grants *base,
			  const struct grants *used);

/* Writes a profile that extends `base`, the one that the plugin ran under, by what it lacks. With
 * `from_scratch` it extends none, and allows only what was used. */
int recorder_write(const struct profile_recorder *recorder, const struct profile *base,
		   bool from_scratch, FILE *out, struct err *e);
