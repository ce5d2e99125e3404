#include "supervisor/api/control/control.h"
#include "supervisor/api/report.h"
#include "supervisor/volume/managed/command.h"

/* The command, and what it borrows. */
struct volume_inquiry {
	struct volume_command command;
	struct inquiry *inquiry;
	struct text_list mount_flags;
	struct wire_buffer parameters, context, secrets;
};

static void volume_inquiry_free(struct volume_inquiry *v)
{
	text_list_clear(&v->mount_flags);
	wire_buffer_free(&v->parameters);
	wire_buffer_free(&v->context);
	wire_buffer_free(&v->secrets);
	free(v);
}

/* Another command may have deleted the volume meanwhile. */
static void on_table(void *arg, const struct mount_table *table, const struct err *e)
{
	struct inquiry *inquiry = arg;
	const struct node *node = inquiry->parts->node;
	const struct volume *volume =
		volume_by_name(&node->volumes, object_string(inquiry->request, "name"));

	if (!table)
		inquiry_fail(inquiry, e);
	else if (volume && volume->managed)
		inquiry_answer(inquiry,
			       json_pack("{s:o}", "volume", report_volume(node, volume, table)));
	else
		inquiry_answer(inquiry, json_pack("{s:n}", "volume"));
}

static void on_done(struct volume_command *command, const struct volume *volume,
		    const struct err *failure)
{
	(void)volume;
	struct volume_inquiry *v = (struct volume_inquiry *)command;
	struct inquiry *inquiry = v->inquiry;

	if (failure)
		inquiry_fail(inquiry, failure);
	else
		table_reader_ask(inquiry->parts->node->reader, &inquiry->table_request, on_table,
				 inquiry);
	volume_inquiry_free(v);
}

static int decode(struct volume_inquiry *v, struct err *e)
{
	const struct inquiry *inquiry = v->inquiry;

	if (inquiry_list(inquiry, "mount_flags", &v->mount_flags) < 0 ||
	    inquiry_map(inquiry, "parameters", &v->parameters) < 0 ||
	    inquiry_map(inquiry, "context", &v->context) < 0 ||
	    inquiry_secrets(inquiry, &v->secrets) < 0)
		return err_nomem(e);
	v->command = (struct volume_command){
		.verb = volume_verb_parse(object_string(inquiry->request, "verb")),
		.name = object_string(inquiry->request, "name"),
		.target = object_string(inquiry->request, "target"),
		.read_only = object_flag(inquiry->request, "read_only"),
		.secrets = wire_buffer_span(&v->secrets),
		.for_containers = object_flag(inquiry->request, "for_containers"),
		.user = object_text(inquiry->request, "user"),
		.engine = json_integer_value(json_object_get(inquiry->request, "engine")),
		.undoes_create = object_flag(inquiry->request, "undoes_create"),
		.done = on_done,
	};
	v->command.spec = (struct volume_spec){
		.volume_id = object_string(inquiry->request, "volume_id"),
		.size = json_integer_value(json_object_get(inquiry->request, "size")),
		.fs_type = object_string(inquiry->request, "fs_type"),
		.mount_flags = v->mount_flags.items,
		.mount_flag_count = v->mount_flags.count,
		.access_mode = json_integer_value(json_object_get(inquiry->request, "access_mode")),
		.has_block = json_is_boolean(json_object_get(inquiry->request, "block")),
		.block = object_flag(inquiry->request, "block"),
		.unique_name = v->command.for_containers,
		.parameters = wire_buffer_span(&v->parameters),
		.context = wire_buffer_span(&v->context),
	};
	if (v->command.verb == VERB_COUNT)
		return err_set(e, ERR_INVALID, 0,
			       "the supervisor does not know this verb; restart it with this "
			       "version of nssup");
	return 0;
}

void handle_volume(struct inquiry *inquiry)
{
	struct volume_inquiry *v = calloc(1, sizeof *v);
	struct err e;

	if (!v) {
		inquiry_answer(inquiry, NULL);
		return;
	}
	v->inquiry = inquiry;
	if (decode(v, &e) == 0 && volume_command_start(inquiry->parts->node, &v->command, &e) == 0)
		return;
	inquiry_fail(inquiry, &e);
	volume_inquiry_free(v);
}
