/* map.h: ownership by an ID-mapped mount (nsutil/own/map.h), and the choice between it and a walk.
 *
 * A target's map is recorded before its mount is replaced, since a mapped mount no longer tells the
 * ids on the disk. From then on every new mount at that target gets the same map. */
#pragma once

#include "supervisor/volume/op.h"

/* Whether map_ownership() must have its say before the target may be walked. */
bool map_comes_first(const struct volume_path *target);

/* For a target whose ownership is pending, while the volume has no walk. Settles the ownership, or
 * sets *must_walk, or fails. The operation must look the target up again afterwards. */
int map_ownership(struct op *op, struct volume_path *target, bool *must_walk);

/* Gives an inspected target its recorded map back, if it has lost it, and inspects it again. If
 * that fails, a `fresh` mount is taken off. */
int map_restore(struct op *op, struct volume_path *target, bool fresh);

/* For a publish that has failed at a new `target`, which may be NULL: has the plugin take off a
 * mount that still waits for its map. Always fails, with op->err. */
int map_undo_publish(struct op *op, struct volume_path *target);

/* Before a walk. The maps that were made for the old ids, and lost in a reboot, are chosen anew. */
void map_forget_others(const struct volume_path *target);

/* Before the plugin is given an inspected target that may have a map: keeps what it mounts on top
 * from reaching the host and the workloads. */
int map_before_repeat(struct op *op, struct volume_path *target);

/* A step of a publish: answers a repeat for a mapped target without the plugin, if it can. */
int map_skip_repeat(struct op *op);
