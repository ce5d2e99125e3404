/* broker.h: answers the plugin's seccomp listeners from the event loop.
 *
 * A call that the profile refuses is named in the log and gets its errno. One that the mount broker
 * takes (policy/broker/call.h) goes to a worker, in a pool of its own, and fails with ETIMEDOUT
 * after --call-timeout. The volume table's paths are where the plugin may mount.
 *
 * Each start of the plugin brings a listener, which is served until its last process has ended:
 * FUSE daemons outlive the plugin that started them. */
#pragma once

#include "policy/recorder.h"
#include "policy/sandbox/sandbox.h"
#include "supervisor/volume/node.h"

struct broker;

/* Borrows all of these. With `recorder`, calls are noted there and the profile refuses none. */
struct broker *broker_new(struct node *node, struct children *children,
			  const struct profile *profile, struct profile_recorder *recorder,
			  struct err *e);
/* Calls that still wait get ENOSYS from the kernel. Takes NULL. */
void broker_free(struct broker *broker);

struct pool *broker_pool(const struct broker *broker);

/* Takes the listener of a filter that nssup loaded. Fits spawn_options.take_listener. */
void broker_take_listener(void *broker, int listener);
/* Takes that of a runtime's filter, under which a signal can make a call begin again. */
void broker_take_foreign_listener(struct broker *broker, int listener);

/* What a plugin that serves `socket` is started in, or NULL if the profile has no broker. */
const struct sandbox *broker_sandbox(struct broker *broker, const char *socket);
/* Gives that plugin, in the background, the disks that a new start would. One that was in use when
 * it started may be what it has just failed for. */
void broker_add_disks(struct broker *broker, pid_t plugin);
