#include "supervisor/keeper/message.h"

enum {
	MESSAGE_MAX = 16 << 10
};

int keeper_send(int socket, const ProtobufCMessage *message, const struct fd_list *fds)
{
	uint8_t bytes[MESSAGE_MAX];

	if (protobuf_c_message_get_packed_size(message) > sizeof bytes) {
		errno = EMSGSIZE;
		return -1;
	}
	return fd_send_list(socket, bytes, protobuf_c_message_pack(message, bytes), fds);
}

void *keeper_receive(int socket, const ProtobufCMessageDescriptor *type, struct fd_list *fds)
{
	uint8_t bytes[MESSAGE_MAX];
	ssize_t size = fd_receive_list(socket, bytes, sizeof bytes, fds);

	if (size < 0)
		return NULL;
	errno = size == 0 ? ECONNRESET : EBADMSG;
	return size == 0 ? NULL : protobuf_c_message_unpack(type, NULL, size, bytes);
}
