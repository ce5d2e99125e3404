/* containers.h: a managed volume as Docker and Podman use it.
 *
 * All their containers share one target. Each Mount records its id as a user, and the last Unmount
 * releases the volume. But the engines lose Unmounts and repeat ids (docs/internals/docker.md), so
 * the kernel has the last word both ways: a volume that a container has is never released, and one
 * that none has had for --docker-release-after is, whoever is still recorded. */
#pragma once

#include "supervisor/volume/op.h"

/* Where the volume of that name is, or would be, published for containers. */
int containers_target(const struct node *node, const char *name, char out[PATH_MAX], struct err *e);
/* That path, or NULL. */
struct volume_path *containers_vpath(const struct volume_table *volumes,
				     const struct volume *volume);

/* For a Mount, whose goal must be recorded next. */
int containers_add_user(struct op *op, const char *id, const char *target);
/* Undoes one Mount of that id. True if others of it remain. */
bool containers_drop_mount(struct volume *volume, const char *id);
/* A Mount's last step: the target works, and the engine's process sees it. */
int containers_check_mount(struct op *op, const char *id, pid_t engine);

/* Asks the kernel, and leaves in managed->containers.holder a thread that has the volume, 0 if none
 * has, or -1 if there is no mount to go by. `thorough` is that of nsutil/mount/binds.h. */
int containers_search(struct op *op, bool thorough);
/* Before a command takes the target down: fails if a container has it, or is about to. A
 * command that `deletes` overrules an engine only on the evidence that a release would need. */
int containers_require_none(struct op *op, bool deletes);
/* Forgets the users, and makes the goal what it would be without them. */
void containers_let_go(struct volume_table *volumes, struct volume *volume);

/* For a checkpoint that has just been read. The first lets go of the volumes that a reboot has left
 * without mounts; the second drops the Mounts that were never answered. */
void containers_note_reboot(struct volume_table *volumes, const struct mount_table *table);
void containers_note_start(struct volume_table *volumes);
/* Whether recovery must mount nothing for a planned volume: only a Mount, or the operator, may. */
bool containers_await_mount(const struct volume_table *volumes, const struct volume *volume);
