/* managed.h: volumes of `nssup volume`, for which nssup is the orchestrator.
 *
 * A command only records what is wanted: the volume's goal, and which paths are wanted. Converging
 * on that is the same work whether a command or recovery asks for it, so any crash is resumed. */
#pragma once

#include "supervisor/volume/op.h"

/* Creates, attaches, stages and publishes, or the reverse, until the volume is as it is wanted.
 * Takes control, and goes on at `arrived`. Ownership may still be pending then. */
void managed_converge(struct op *op, op_fn *arrived);

/* The call that its existence or attachment still needs, such as "create", or NULL. */
const char *managed_pending_call(const struct volume *volume);
bool managed_has_secrets(const struct node *node, const struct volume *volume,
			 struct wire_span offered);

/* For controller.c and managed.c. The first two go on at `next` unless they fail. */
void controller_create(struct op *op, op_fn *next);
void controller_delete(struct op *op, op_fn *next);
/* Appends the volume's secrets to op->outgoing; fails if it had some and they are lost. */
int managed_put_secrets(struct op *op, uint32_t field);
