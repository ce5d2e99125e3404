/* quirks.h: makes up for calls and fields that an orchestrator leaves out, and for its haste.
 *
 * Each function does nothing unless the preset has the quirk that it names. */
#pragma once

#include "supervisor/api/csi/volume_call.h"

/* probes_once: answers Probe with "ready" once the link is up, whatever the plugin would say. */
void quirks_route_probe(struct route *route, const struct node *node, struct router *router);

/* Replaces the call's request, made from `message`, with one that has `readonly` for a reader
 * (drops_read_only), and a staging path if the plugin needs one (probes_once). */
int quirks_complete_request(struct volume_call *vc, struct wire_span message, struct err *e);
/* For such a staging path that is not known yet: gives it the request that its caller never sent.
 * False if it has taken control. */
bool quirks_supply_stage(struct op *op, struct volume_path *staging);

/* short_deadline: a caller that ran out of time starts over, with no more time than before. So until it
 * has heard the answer to a publish, what holds already is not asked of the plugin again. */
void quirks_note_hearing(const struct volume_call *vc, bool heard);
void quirks_skip_repeat(struct op *op, const struct volume_path *vpath);

/* never_unstages: takes control of an unpublish, and unstages after the last one. The debt is
 * recorded with the unpublish's intent, as a staging path that is no longer wanted, so that
 * recovery pays it after a crash. */
void quirks_unpublish(struct op *op, struct volume_path *target);
/* A new stage or publish cancels the debt. Takes NULL. */
void quirks_keep_staged(struct op *op, struct volume_path *staging);
