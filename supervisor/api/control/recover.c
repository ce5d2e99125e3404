#include "supervisor/api/control/control.h"
#include "supervisor/api/report.h"
#include "supervisor/recovery/pass.h"
#include "supervisor/recovery/unknown_mounts.h"
#include "supervisor/recovery/workloads.h"
#include "supervisor/volume/namespace_identity.h"

static json_t *report_rows(const struct recovery_rows *rows)
{
	static const char *const results[] = { [ROW_NONE] = "none",
					       [ROW_PLANNED] = "planned",
					       [ROW_WAITING] = "waiting",
					       [ROW_DONE] = "done",
					       [ROW_FAILED] = "failed" };
	const struct recovery_row *row;
	json_t *steps = json_array();

	TAILQ_FOREACH(row, rows, entry)
		json_array_append_new(
			steps, json_pack("{s:o, s:o, s:s, s:s?, s:s, s:s, s:o}", "volume",
					 report_text(row->volume), "path", report_text(row->path),
					 "state", machine_state_name(row->state), "kernel",
					 row->kernel, "step", row->step, "result",
					 results[row->result], "reason", report_text(row->reason)));
	return steps;
}

static void add_orphan(void *orphans, bool is_mount, const char *path, const char *volume)
{
	json_array_append_new(orphans,
			      json_pack("{s:s, s:o, s:o}", "kind", is_mount ? "mount" : "directory",
					"path", report_text(path), "volume", report_text(volume)));
}

/* What the pass has done, while the answer waits for the mount table. */
struct recover_outcome {
	struct inquiry *inquiry;
	json_t *steps;
	bool healthy;
};

static void on_table(void *arg, const struct mount_table *table, const struct err *e)
{
	AUTO_FREE struct recover_outcome *outcome = arg;
	json_auto_t *steps = outcome->steps;
	struct inquiry *inquiry = outcome->inquiry;
	const struct node *node = inquiry->parts->node;

	if (!table) {
		inquiry_fail(inquiry, e);
		return;
	}

	json_t *volumes = report_volumes(node, table, &outcome->healthy), *orphans = json_array();
	unknown_mounts_list(node, table, add_orphan, orphans);
	inquiry_answer(inquiry, json_pack("{s:b, s:b, s:O, s:o, s:o}", "healthy", outcome->healthy,
					  "dry_run", object_flag(inquiry->request, "dry_run"),
					  "steps", steps, "orphans", orphans, "volumes", volumes));
}

static void on_probed(void *arg, const struct recovery_rows *rows, bool failed)
{
	(void)rows, (void)failed;
	struct recover_outcome *outcome = arg;
	struct inquiry *inquiry = outcome->inquiry;

	table_reader_ask(inquiry->parts->node->reader, &inquiry->table_request, on_table, outcome);
}

static void on_done(void *arg, const struct recovery_rows *rows, bool failed)
{
	struct inquiry *inquiry = arg;
	struct node *node = inquiry->parts->node;
	bool healthy = !failed && !rows_have(rows, ROW_PLANNED) && !rows_have(rows, ROW_WAITING) &&
		       (node->volumes.writer || !node->volumes.damaged);
	struct recover_outcome *outcome = malloc(sizeof *outcome);

	if (!outcome) {
		inquiry_answer(inquiry, NULL);
		return;
	}
	*outcome = (struct recover_outcome){ inquiry, report_rows(rows), healthy };

	/* The answer gives the health of every volume, named or not. */
	struct pass_options unprobed = { .scope = PASS_UNPROBED,
					 .terms.dry_run = true,
					 .probe_all = true };
	struct err e;
	if (pass_start(node, &unprobed, on_probed, outcome, &e) < 0)
		on_probed(outcome, NULL, true);
}

static enum heal_mode heal_mode_of(const struct inquiry *inquiry)
{
	json_t *workloads = json_object_get(inquiry->request, "heal_workloads");

	if (!workloads)
		return inquiry->parts->node->settings->heal;
	return json_is_true(workloads) ? HEAL_WORKLOADS : HEAL_NODE;
}

static int start(struct inquiry *inquiry, struct text_list *listed, struct err *e)
{
	struct node *node = inquiry->parts->node;
	enum heal_mode heal = heal_mode_of(inquiry);
	AUTO_WIRE struct wire_buffer secrets = { 0 };

	if (inquiry_list(inquiry, "volumes", listed) < 0 || inquiry_secrets(inquiry, &secrets) < 0)
		return err_nomem(e);
	if (workloads_check(heal, e) < 0 || namespace_identity_require(node, e) < 0)
		return -1;

	bool named = listed->count > 0;
	struct pass_options options = { named ? PASS_LISTED : PASS_ALL, listed,
					recovery_usual_terms(inquiry->parts->recovery),
					.prune = object_flag(inquiry->request, "prune") };
	struct recovery_terms *terms = &options.terms;

	terms->plan.named = named;
	terms->plan.forced = named && object_flag(inquiry->request, "force");
	/* A plan made without the lock starts no plugin, but counts on it. */
	terms->plan.with_plugin = node->volumes.writer
					  ? node_has_plugin(node)
					  : object_flag(inquiry->request, "has_plugin");
	terms->dry_run = object_flag(inquiry->request, "dry_run") || !node->volumes.writer;
	terms->forget = named && object_flag(inquiry->request, "forget");
	terms->skip_busy = true;
	terms->heal_workloads = heal == HEAL_WORKLOADS;
	terms->secrets = wire_buffer_span(&secrets);
	return pass_start(node, &options, on_done, inquiry, e);
}

void handle_recover(struct inquiry *inquiry)
{
	struct text_list listed = { 0 };
	struct err e;

	if (start(inquiry, &listed, &e) < 0)
		inquiry_fail(inquiry, &e);
	text_list_clear(&listed);
}
