#include "supervisor/volume/secrets/keep.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/log.h"
#include "supervisor/volume/secrets/digest.h"
#include "supervisor/volume/secrets/digests.h"
#include "supervisor/volume/secrets/file.h"

/* With the boot in the name, a tmpfs that a reboot has spared gives nothing back. `vpath` is NULL
 * for a managed volume's own secrets. */
static int name_file(struct stored_secret *file, const struct node *node,
		     const struct volume *volume, const struct volume_path *vpath, struct err *e)
{
	static const uint8_t no_salt[SECRETS_SALT_SIZE];
	const char *const parts[] = { node->volumes.boot_id, vpath ? volume->id : volume->name,
				      vpath ? vpath->path : "" };
	AUTO_WIRE struct wire_buffer key = { 0 };
	struct secrets_fingerprint hash;

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		wire_append(&key, parts[i] ?: "", strlen(parts[i] ?: "") + 1);
	if (key.failed || fingerprint_of_bytes(&hash, no_salt, wire_buffer_span(&key)) < 0)
		return err_nomem(e);
	for (size_t i = 0; i < sizeof file->name / 2; i++)
		snprintf(file->name + 2 * i, 3, "%02x", hash.bytes[i]);
	return 0;
}

/* The call goes on without the store, as it would without nssup. */
static void store(struct op *op, struct secrets_record *record, const struct volume_path *vpath,
		  struct wire_span content)
{
	struct secret_store *secret_store = op->node->secret_store;
	struct err e;

	record->restored = false;
	if (secret_store && (name_file(&record->stored, op->node, op->volume, vpath, &e) < 0 ||
			     secret_store_write(secret_store, &record->stored, content, &e) < 0))
		log_warn("volume '%s': its secrets will not outlast nssup: %s",
			 volume_label(op->volume), e.msg);

	bool in_store = record->stored.store != NULL;
	op->volume->unsaved = op->volume->unsaved || in_store != record->in_store;
	record->in_store = in_store;
}

/* What request_without_secrets() leaves out. */
static int secret_fields(struct wire_buffer *out, enum level level, struct wire_span request)
{
	uint32_t field = request_layouts[level].secrets;

	entries_copy(out, field, request, field);
	return request_copy_tokens(out, level, request);
}

/* A decoder merges the maps of two messages that follow each other. */
static int join_with_record(struct volume_path *vpath, const struct wire_buffer *fields)
{
	AUTO_WIRE struct wire_buffer whole = { 0 };

	wire_append(&whole, vpath->record.request.data, vpath->record.request.size);
	wire_append(&whole, fields->data, fields->size);
	return whole.failed ? -1
			    : wire_buffer_set(&vpath->secret_request, wire_buffer_span(&whole));
}

static int keep_fields(struct op *op, struct volume_path *vpath, const struct wire_buffer *fields)
{
	store(op, &vpath->record.secrets, vpath, wire_buffer_span(fields));
	if (digests_update(op->node->digests, op->volume, &vpath->record.secrets,
			   wire_buffer_span(fields),
			   request_layouts[vpath_level(vpath)].secrets) < 0)
		return err_nomem(&op->err);
	return 0;
}

int secrets_keep(struct op *op, struct volume_path *vpath, struct wire_span request)
{
	AUTO_WIRE struct wire_buffer fields = { 0 };

	if (!vpath->record.traits.had_secrets) {
		wire_buffer_free(&vpath->secret_request);
		secrets_record_clear(&vpath->record.secrets);
		return 0;
	}
	if (wire_buffer_set(&vpath->secret_request, request) < 0 ||
	    secret_fields(&fields, vpath_level(vpath), request) < 0)
		return err_nomem(&op->err);
	if (vpath->kind != VPATH_SCRATCH)
		return keep_fields(op, vpath, &fields);

	struct volume_path *target = scratch_target(&op->node->volumes, vpath);
	if (!target)
		return 0;
	if (join_with_record(target, &fields) < 0)
		return err_nomem(&op->err);
	return keep_fields(op, target, &fields);
}

int secrets_keep_managed(struct op *op, struct wire_span entries)
{
	struct managed *managed = op->volume->managed;

	if (entries.size == 0 || entries.data == managed->secrets.data)
		return 0;
	managed->had_secrets = true;
	store(op, &managed->secrets_record, NULL, entries);
	if (digests_update(op->node->digests, op->volume, &managed->secrets_record, entries,
			   ENTRIES_FIELD) < 0 ||
	    wire_buffer_set(&managed->secrets, entries) < 0)
		return err_nomem(&op->err);
	return 0;
}

static int read_stored(struct node *node, const struct volume *volume,
		       const struct volume_path *vpath, struct secrets_record *record,
		       struct wire_buffer *out, struct err *e)
{
	if (!record->in_store)
		return 0;
	if (name_file(&record->stored, node, volume, vpath, e) < 0 ||
	    secret_store_read(node->secret_store, &record->stored, out, e) < 0)
		return err_wrap(e, "--secret-store");
	record->restored = out->size > 0;
	return 0;
}

static int restore(struct node *node, struct volume *volume, struct err *e)
{
	struct managed *managed = volume->managed;
	struct volume_path *vpath;

	if (managed && managed->had_secrets &&
	    read_stored(node, volume, NULL, &managed->secrets_record, &managed->secrets, e) < 0)
		return -1;
	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		AUTO_WIRE struct wire_buffer fields = { 0 };

		if (!vpath->record.traits.had_secrets)
			continue;
		if (read_stored(node, volume, vpath, &vpath->record.secrets, &fields, e) < 0)
			return -1;
		if (fields.size > 0 && join_with_record(vpath, &fields) < 0)
			return err_nomem(e);
	}
	return 0;
}

static int open_store(struct node *node, bool only_read, struct err *e)
{
	const char *dir = settings_secret_store(node->settings);
	struct volume *volume;

	if (!dir)
		return 0;
	node->secret_store = secret_store_open(dir, node->settings->state_dir, only_read, e);
	if (!node->secret_store && e->kind != ERR_CONFLICT)
		return -1;
	/* Any user could otherwise keep the plugin from starting. */
	if (!node->secret_store) {
		log_warn("secrets will not outlast nssup: %s", e->msg);
		return 0;
	}
	TAILQ_FOREACH(volume, &node->volumes.list, entry)
		if (restore(node, volume, e) < 0)
			return -1;
	secret_store_remove_unread(node->secret_store);
	return 0;
}

int secrets_open(struct node *node, bool only_read, struct err *e)
{
	node->digests = digests_new(node, e);
	if (!node->digests)
		return -1;
	node->secrets_digest = digests_compute_now(
		node->digests, secrets_file_plain(wire_buffer_span(&node->secrets)));
	node->began_with_one_volume = volume_table_has_one(&node->volumes);
	return open_store(node, only_read, e);
}
