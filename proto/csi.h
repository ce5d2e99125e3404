/* csi.h: CSI's method names, and helpers for the messages generated from csi.proto. */
#pragma once

#include <stdbool.h>

#include "proto/csi.pb-c.h"

#define CSI_GET_PLUGIN_INFO "/csi.v1.Identity/GetPluginInfo"
#define CSI_GET_PLUGIN_CAPABILITIES "/csi.v1.Identity/GetPluginCapabilities"
#define CSI_PROBE "/csi.v1.Identity/Probe"

#define CSI_CREATE_VOLUME "/csi.v1.Controller/CreateVolume"
#define CSI_DELETE_VOLUME "/csi.v1.Controller/DeleteVolume"
#define CSI_CONTROLLER_PUBLISH_VOLUME "/csi.v1.Controller/ControllerPublishVolume"
#define CSI_CONTROLLER_UNPUBLISH_VOLUME "/csi.v1.Controller/ControllerUnpublishVolume"
#define CSI_CONTROLLER_GET_CAPABILITIES "/csi.v1.Controller/ControllerGetCapabilities"

#define CSI_NODE_STAGE_VOLUME "/csi.v1.Node/NodeStageVolume"
#define CSI_NODE_UNSTAGE_VOLUME "/csi.v1.Node/NodeUnstageVolume"
#define CSI_NODE_PUBLISH_VOLUME "/csi.v1.Node/NodePublishVolume"
#define CSI_NODE_UNPUBLISH_VOLUME "/csi.v1.Node/NodeUnpublishVolume"
#define CSI_NODE_GET_VOLUME_STATS "/csi.v1.Node/NodeGetVolumeStats"
#define CSI_NODE_EXPAND_VOLUME "/csi.v1.Node/NodeExpandVolume"
#define CSI_NODE_GET_CAPABILITIES "/csi.v1.Node/NodeGetCapabilities"
#define CSI_NODE_GET_INFO "/csi.v1.Node/NodeGetInfo"

/* For every unpack() and free_unpacked(): it wipes what it frees. */
extern ProtobufCAllocator csi_allocator;

/* The value of `key` in a map, or NULL. Of several entries the last wins, as it does in Go. */
const ProtobufCBinaryData *csi_map_get(Csi__V1__Entry *const *entries, size_t count,
				       const char *key);

/* Whether a `bytes` field is exactly `text`. */
bool csi_bytes_equal(ProtobufCBinaryData bytes, const char *text);

/* `text` as a `bytes` field, which borrows it. NULL gives an empty field. */
ProtobufCBinaryData csi_bytes(const char *text);

/* A `bytes` field as a string that the caller frees. NULL with errno EINVAL if it holds a NUL,
 * or with ENOMEM. */
char *csi_bytes_dup(ProtobufCBinaryData bytes);
