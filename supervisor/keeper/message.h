/* message.h: the messages of proto/keeper.proto, with their descriptors. Failure is -1 or NULL,
 * with errno set. */
#pragma once

#include "nsutil/fd.h"
#include "proto/keeper.pb-c.h"

#define KEEPER_COMMAND(name) NSSUP__KEEPER__REQUEST__COMMAND__##name

/* The descriptors of a request, in order. */
enum {
	KEEPER_FD_SOURCE,
	KEEPER_FD_CONNECTION,
	KEEPER_FD_FUSE,
	KEEPER_FD_LISTENER
};

int keeper_send(int socket, const ProtobufCMessage *message, const struct fd_list *fds);
/* The caller frees the message with protobuf_c_message_free_unpacked(), and closes the descriptors
 * in any case. A hang-up is ECONNRESET. */
void *keeper_receive(int socket, const ProtobufCMessageDescriptor *type, struct fd_list *fds);
