/* checkpoint.h: the volume table as records of the store, and back.
 *
 * A save only queues its records: writer.h says what becomes of them, and in an operation op.h
 * waits for that. What a save writes does not grow with the number of volumes, nor with that of a
 * volume's paths. `flags` are those of store.h. */
#pragma once

#include "supervisor/state/checkpoint/writer.h"
#include "supervisor/state/volume_table.h"

/* Fills an empty volume table, without a lock or a change. Logs any damage. */
int checkpoint_read(struct volume_table *volumes, const char *state_dir, struct err *e);
/* Locks the state directory, does the same, and sets volumes->writer, which the caller frees. */
int checkpoint_open(struct volume_table *volumes, const char *state_dir, struct event_base *base,
		    int64_t patience_ms, struct err *e);
/* Before a stop: blocks until all is durable, in records that every release knows. */
void checkpoint_finish(struct volume_table *volumes);

/* What is wrong with the state disk, or NULL. It also has the disk tried for the next caller. */
const char *checkpoint_problem(const struct volume_table *volumes);

int checkpoint_save_node(struct volume_table *volumes, unsigned flags, struct err *e);
/* A failure leaves volume->unsaved set. */
int checkpoint_save_volume(struct volume_table *volumes, struct volume *volume, unsigned flags,
			   struct err *e);
/* For teardown and bookkeeping, which go on whatever the disk says. */
void checkpoint_note_volume(struct volume_table *volumes, struct volume *volume, unsigned flags);
/* The same two when only one path has changed. They spare the search for changes in the others. */
int checkpoint_save_path(struct volume_table *volumes, struct volume_path *vpath, unsigned flags,
			 struct err *e);
void checkpoint_note_path(struct volume_table *volumes, struct volume_path *vpath, unsigned flags);
int checkpoint_save_dir(struct volume_table *volumes, const struct made_dir *dir, bool removed,
			unsigned flags, struct err *e);
int checkpoint_save_owned_mount(struct volume_table *volumes, const struct owned_mount *owned_mount,
				bool gone, unsigned flags, struct err *e);
