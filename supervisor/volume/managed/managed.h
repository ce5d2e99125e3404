/* managed.h: volumes of `nssup volume`, Docker and Podman, for which nssup is the orchestrator.
 *
 * A command only records what is wanted: the volume's goal, and which paths are wanted. Converging
 * on that is the same work whether a command or recovery asks for it, so any crash is resumed. */
#pragma once

#include "supervisor/volume/op.h"

/* Creates, attaches, stages and publishes, or the reverse, until the volume is as it is wanted.
 * Ownership may still be pending then. A target that is busy with another call is passed over,
 * unless it is `target`, or that is empty. */
int managed_converge(struct op *op, const char *target);

/* Makes a path unwanted. If a reboot has taken its mount, the plugin is still to be told: it may
 * keep records of its mounts, and refuse to detach until then. */
void managed_give_up_path(struct volume_path *vpath);

/* The controller's calls (controller.c). */
int controller_create(struct op *op);
int controller_delete(struct op *op);
int controller_attach(struct op *op);
int controller_detach(struct op *op);
/* For a change that takes no call. Never fails. */
int controller_note_attachment(struct op *op, enum state_event event);

/* Sends a request, and keeps the volume until it is answered; and decodes the answer. */
int controller_send(struct op *op, const char *method, const ProtobufCMessage *request);
void *controller_reply(struct op *op, const ProtobufCMessageDescriptor *type);

/* Notes the size that the volume is to have (expand.c). */
int expand_want(struct op *op, int64_t size);
/* Makes the calls that this still takes; the node's waits for a writable target. Unless the
 * operator has just `asked`, a failure is only logged. */
int expand_if_due(struct op *op, bool asked);

/* What a managed volume's requests are made of, decoded. */
struct managed_fields {
	Csi__V1__VolumeCapability *capability;
	Csi__V1__Map *context, *publish_context, *secrets;
};

/* Fails if the volume had secrets and they are lost. */
int managed_fields_decode(struct op *op, struct managed_fields *fields);
void managed_fields_free(struct managed_fields *fields);
#define AUTO_MANAGED_FIELDS __attribute__((cleanup(managed_fields_free)))
