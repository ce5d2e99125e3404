/* csi.h: CSI's method names, and helpers for the messages generated from csi.proto. */
#pragma once

#include <stdbool.h>

#include "nsutil/err.h"
#include "proto/csi.pb-c.h"
#include "proto/wire.h"

#define CSI_GET_PLUGIN_INFO "/csi.v1.Identity/GetPluginInfo"
#define CSI_GET_PLUGIN_CAPABILITIES "/csi.v1.Identity/GetPluginCapabilities"
#define CSI_PROBE "/csi.v1.Identity/Probe"

#define CSI_CREATE_VOLUME "/csi.v1.Controller/CreateVolume"
#define CSI_DELETE_VOLUME "/csi.v1.Controller/DeleteVolume"
#define CSI_CONTROLLER_PUBLISH_VOLUME "/csi.v1.Controller/ControllerPublishVolume"
#define CSI_CONTROLLER_UNPUBLISH_VOLUME "/csi.v1.Controller/ControllerUnpublishVolume"
#define CSI_CONTROLLER_EXPAND_VOLUME "/csi.v1.Controller/ControllerExpandVolume"
#define CSI_CONTROLLER_GET_CAPABILITIES "/csi.v1.Controller/ControllerGetCapabilities"

#define CSI_NODE_STAGE_VOLUME "/csi.v1.Node/NodeStageVolume"
#define CSI_NODE_UNSTAGE_VOLUME "/csi.v1.Node/NodeUnstageVolume"
#define CSI_NODE_PUBLISH_VOLUME "/csi.v1.Node/NodePublishVolume"
#define CSI_NODE_UNPUBLISH_VOLUME "/csi.v1.Node/NodeUnpublishVolume"
#define CSI_NODE_GET_VOLUME_STATS "/csi.v1.Node/NodeGetVolumeStats"
#define CSI_NODE_GET_VOLUME_HEALTH "/csi.v1.Node/NodeGetVolumeHealth"
#define CSI_NODE_EXPAND_VOLUME "/csi.v1.Node/NodeExpandVolume"
#define CSI_NODE_GET_CAPABILITIES "/csi.v1.Node/NodeGetCapabilities"
#define CSI_NODE_GET_INFO "/csi.v1.Node/NodeGetInfo"

#define CSI_MODE(name) CSI__V1__VOLUME_CAPABILITY__ACCESS_MODE__MODE__##name

enum {
	/* All that decoding one message may allocate. That bounds its time too: protobuf-c copies
	 * a nested message's lists anew for each part that it comes in. */
	CSI_DECODING_LIMIT = 32 << 20
};

/* Decodes a message from outside, for csi_free(). NULL with ERR_INVALID if it is malformed or
 * beyond that limit. */
void *csi_unpack(const ProtobufCMessageDescriptor *type, struct wire_span message, struct err *e);
/* Wipes and frees it. Takes NULL. */
void csi_free(void *decoded);

static inline void csi_free_indirect(void *pointer)
{
	csi_free(*(void **)pointer);
}

/* Frees the message when it leaves scope. Initialise it where it is declared. */
#define AUTO_CSI __attribute__((cleanup(csi_free_indirect)))

/* Sets a repeated field of `message` to one of another message, which it borrows. */
#define CSI_BORROW(message, field, from, from_field)                                               \
	((message)->field = (from)->from_field, (message)->n_##field = (from)->n_##from_field)

/* CSI_MODE(UNKNOWN) if it has none. Takes NULL. */
int csi_access_mode(const Csi__V1__VolumeCapability *capability);
bool csi_mode_is_read_only(int mode);

/* Appends the content of the nested message `number`. It may come in several parts, which a decoder
 * merges, and of which wire_find() would give the last alone. */
void csi_merge(struct wire_buffer *out, struct wire_span message, uint32_t number);

/* The value of `key` in a map, or NULL. Of several entries the last wins, as it does in Go. */
const ProtobufCBinaryData *csi_map_get(Csi__V1__Entry *const *entries, size_t count,
				       const char *key);

/* Whether a `bytes` field is exactly `text`. */
bool csi_bytes_equal(ProtobufCBinaryData bytes, const char *text);

/* `text` as a `bytes` field, which borrows it. NULL gives an empty field. */
ProtobufCBinaryData csi_bytes(const char *text);

static inline ProtobufCBinaryData csi_span_bytes(struct wire_span span)
{
	return (ProtobufCBinaryData){ .len = span.size, .data = (uint8_t *)span.data };
}
