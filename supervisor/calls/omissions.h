/* omissions.h: makes up for calls and fields that an orchestrator leaves out, and for its haste.
 *
 * Each function does nothing unless the preset has the habit that it names. */
#pragma once

#include "supervisor/calls/volume_call.h"

/* probes_once: answers Probe with "ready" once the link is up, whatever the plugin would say. */
void omissions_route_probe(struct route *route, const struct node *node, struct router *router);

/* Replaces the call's request, made from `message`, with one that has `readonly` for a reader
 * (drops_read_only), and a staging path if the plugin needs one (probes_once). */
int omissions_complete_request(struct volume_call *vc, struct wire_span message, struct err *e);
/* For such a staging path that is not known yet: gives it the request that its caller never sent.
 * False if it has taken control. */
bool omissions_supply_stage(struct op *op, struct site *staging);

/* is_hasty: a caller that ran out of time starts over, with no more time than before. So until it
 * has heard the answer to a publish, what holds already is not asked of the plugin again. */
void omissions_note_hearing(const struct volume_call *vc, bool heard);
void omissions_skip_repeat(struct op *op, const struct site *site);

/* never_unstages: takes control of an unpublish, and unstages after the last one. The debt is
 * recorded with the unpublish's intent, as a staging path that is no longer wanted, so that
 * recovery pays it after a crash. */
void omissions_unpublish(struct op *op, struct site *target);
/* A new stage or publish cancels the debt. Takes NULL. */
void omissions_keep_staged(struct op *op, struct site *staging);
