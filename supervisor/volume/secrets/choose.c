#include "supervisor/volume/secrets/choose.h"

#include "supervisor/volume/secrets/digest.h"
#include "supervisor/volume/secrets/digests.h"
#include "supervisor/volume/secrets/file.h"

#define NO_SPAN WIRE_SPAN(NULL, 0)

/* Whom secrets are sought for. */
struct secrets_owner {
	const struct volume *volume;
	enum level level;
	const struct secrets_record *record;
	bool had_secrets;
	struct chosen_secrets own;
};

static struct chosen_secrets from_entries(struct wire_span entries)
{
	return (struct chosen_secrets){ entries, ENTRIES_FIELD };
}

static struct chosen_secrets from_request(const struct wire_buffer *request, enum level level)
{
	return (struct chosen_secrets){ wire_buffer_span(request), request_layouts[level].secrets };
}

/* With no digest to go by, there must be nobody else whose secrets these could be. */
static bool plain_file_serves(const struct node *node, const struct secrets_owner *owner,
			      const struct secrets_digest *digest)
{
	if (!owner->record->predates_digests)
		return digests_equal(&owner->record->digest, digest);
	return owner->volume->managed ||
	       (node->began_with_one_volume && volume_table_has_one(&node->volumes));
}

static struct chosen_secrets choose(const struct node *node, const struct op *op,
				    const struct secrets_owner *owner)
{
	struct wire_span command_file = op ? op->secrets : NO_SPAN;
	struct wire_span command_plain = secrets_file_plain(command_file);
	struct wire_span node_file = wire_buffer_span(&node->secrets);
	struct wire_span command_set =
		secrets_file_declared(command_file, &node->volumes, owner->volume, owner->level);
	struct wire_span node_set =
		secrets_file_declared(node_file, &node->volumes, owner->volume, owner->level);

	/* What the operator says now replaces what nssup has, as after a rotation. */
	if (command_plain.size > 0 && op->secrets_win)
		return from_entries(command_plain);
	if (owner->record->only_tokens)
		return owner->own;
	if (command_set.size > 0)
		return from_entries(command_set);

	if (owner->own.message.size > 0 && !owner->record->restored)
		return owner->own;
	if (node_set.size > 0)
		return from_entries(node_set);
	if (owner->own.message.size > 0)
		return owner->own;

	if (command_plain.size > 0 && plain_file_serves(node, owner, &op->secrets_digest))
		return from_entries(command_plain);
	/* A volume of `nssup volume` that was given none takes those of `run`. */
	if (!owner->had_secrets || plain_file_serves(node, owner, &node->secrets_digest))
		return from_entries(secrets_file_plain(node_file));
	return from_entries(NO_SPAN);
}

struct wire_span secrets_for_managed(const struct node *node, const struct op *op,
				     const struct volume *volume)
{
	const struct managed *managed = volume->managed;
	struct secrets_owner owner = { volume, LEVEL_ATTACH, &managed->secrets_record,
				       managed->had_secrets,
				       from_entries(wire_buffer_span(&managed->secrets)) };

	return choose(node, op, &owner).message;
}

/* Another path of the volume may have been given the very same since. */
static struct chosen_secrets from_other_path(const struct volume_path *vpath)
{
	const struct volume_path *other;

	TAILQ_FOREACH(other, &vpath->volume->paths, entry)
		if (other->secret_request.size > 0 && !other->record.secrets.digest_due &&
		    digests_equal(&other->record.secrets.digest, &vpath->record.secrets.digest))
			return from_request(&other->secret_request, vpath_level(other));
	return from_entries(NO_SPAN);
}

/* Whether the digests show that it is published with other secrets than it is staged with. */
static bool stages_with_other_secrets(const struct volume_path *staging)
{
	const struct secrets_digest *staged = &staging->record.secrets.digest;
	const struct volume_path *target;
	bool differs = false;

	TAILQ_FOREACH(target, &staging->volume->paths, entry) {
		const struct secrets_digest *published = &target->record.secrets.digest;

		if (!vpath_is_target_of(target, staging))
			continue;
		if (digests_equal(staged, published))
			return false;
		differs = differs || (staged->known && published->known);
	}
	return differs;
}

/* The secrets of the call in hand serve its own path, and as a rule the stage beneath it. */
static struct chosen_secrets from_caller(const struct op *op, const struct volume_path *vpath)
{
	const struct request *request = op ? op->caller.request : NULL;

	if (!request || !request->is_setup || !request->traits.had_secrets)
		return from_entries(NO_SPAN);

	bool serves_stage = vpath->kind == VPATH_STAGING &&
			    (presets[op->node->volumes.orchestrator].one_set_of_secrets ||
			     !stages_with_other_secrets(vpath));
	if (vpath != op->caller.vpath && !serves_stage)
		return from_entries(NO_SPAN);

	struct chosen_secrets given = from_request(&request->message, request->level);
	bool any = vpath == op->caller.vpath || wire_find(given.message, given.field).size > 0;
	return any ? given : from_entries(NO_SPAN);
}

/* A scratch mount is a second publish of its target. */
static const struct volume_path *path_with_secrets(const struct node *node,
						   const struct volume_path *vpath)
{
	if (vpath->kind != VPATH_SCRATCH)
		return vpath;
	return scratch_target(&node->volumes, vpath) ?: vpath;
}

struct chosen_secrets secrets_for_path(const struct node *node, const struct op *op,
				       const struct volume_path *vpath)
{
	if (vpath->volume->managed)
		return from_entries(secrets_for_managed(node, op, vpath->volume));
	vpath = path_with_secrets(node, vpath);

	enum level level = vpath_level(vpath);
	struct secrets_owner owner = { vpath->volume, level, &vpath->record.secrets, true,
				       from_request(&vpath->secret_request, level) };
	struct chosen_secrets given = from_caller(op, vpath);

	/* They are newer than any that nssup has for that path. */
	if (given.message.size > 0 && vpath == op->caller.vpath)
		return given;

	struct chosen_secrets chosen = choose(node, op, &owner);
	if (chosen.message.size == 0)
		chosen = from_other_path(vpath);
	return chosen.message.size > 0 ? chosen : given;
}

bool vpath_has_secrets(const struct node *node, const struct op *op,
		       const struct volume_path *vpath)
{
	return !vpath->record.traits.had_secrets ||
	       secrets_for_path(node, op, vpath).message.size > 0;
}

bool managed_has_secrets(const struct node *node, const struct op *op, const struct volume *volume)
{
	return !volume->managed->had_secrets || secrets_for_managed(node, op, volume).size > 0;
}

static bool lacks_secrets(const struct op *op)
{
	const struct volume_path *vpath;

	if (op->volume->managed)
		return !managed_has_secrets(op->node, op, op->volume);
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (!vpath_has_secrets(op->node, op, vpath))
			return true;
	return false;
}

int secrets_compare_file(struct op *op)
{
	struct wire_span plain = secrets_file_plain(op->secrets);

	return plain.size > 0 && lacks_secrets(op) ? digests_compute_for(op, plain) : STEP_NEXT;
}

const char *secrets_reason_to_wait(const struct volume *volume, const struct volume_path *vpath)
{
	if (volume->managed)
		return "it needs its secrets, which were lost when nssup stopped; name it with "
		       "--secrets FILE";
	if (vpath->record.secrets.only_tokens)
		return "its service-account tokens were lost when nssup stopped; wait for the "
		       "orchestrator";
	if (vpath->record.secrets.digest.known)
		return "its secrets were lost when nssup stopped; wait for the orchestrator, or "
		       "give 'nssup recover' --secrets FILE with the same ones, or with new ones "
		       "and the volume's name";
	return "its secrets were lost when nssup stopped, and nssup cannot tell them from another "
	       "volume's; wait for the orchestrator, or give 'nssup recover' --secrets FILE and "
	       "the volume's name";
}
