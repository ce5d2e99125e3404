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
/* Puts the recorded staging path in place of a wrong one, in op->call.message. */
void quirks_complete_expand(struct op *op);
/* For such a staging path that is not known yet: gives it the request that its caller never sent.
 */
int quirks_supply_stage(struct op *op, struct volume_path *staging);

/* short_deadline: a caller that ran out of time starts over, with no more time than before. So
 * until it has heard the answer to a publish, what holds already is not asked of the plugin again.
 */
void quirks_note_answer(const struct volume_call *vc, bool heard);
step_fn quirks_skip_repeat;

/* never_unstages: steps of an unpublish, which unstage after the last target. That is recorded with
 * the unpublish's intent, as a staging path that is no longer wanted, so that recovery finishes it
 * after a crash. */
step_fn quirks_adopt_staging, quirks_plan_unstage, quirks_unstage;
/* A new stage or publish cancels such an unstage. Takes NULL. */
void quirks_keep_staged(struct op *op, struct volume_path *staging);
