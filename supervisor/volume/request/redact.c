#include "supervisor/volume/request/redact.h"

#include <string.h>

#include "nsutil/text.h"
#include "proto/fields.h"
#include "supervisor/volume/request/entries.h"
#include "supervisor/volume/request/request.h"

enum {
	SHORTEST_SECRET = 3
};

static void redact(struct redaction text, struct wire_span secret)
{
	const char *end = text.original + strlen(text.original);

	if (secret.size < SHORTEST_SECRET)
		return;
	for (const char *found = text.original;
	     (found = memmem(found, end - found, secret.data, secret.size)); found++)
		memset(text.masked + (found - text.original), '*', secret.size);
}

/* A flag such as "user=a,password=b", or the JSON around a token, may be quoted in pieces. */
static void redact_pieces(struct redaction text, struct wire_span secret, const char *separators)
{
	redact(text, secret);
	for (size_t start = 0, end = 0; end <= secret.size; end++)
		if (end == secret.size || strchr(separators, secret.data[end])) {
			redact(text, WIRE_SPAN(secret.data + start, end - start));
			start = end + 1;
		}
}

static void redact_entries(struct redaction text, struct wire_span message, uint32_t number,
			   bool only_tokens)
{
	for (struct wire_span bytes, key, value; wire_next_bytes(&message, number, &bytes);)
		if (wire_entry(bytes, &key, &value) == 0 &&
		    (!only_tokens || request_is_tokens(key, value, NULL)))
			redact_pieces(text, value, only_tokens ? "\"" : "\n");
}

void redact_map(struct redaction text, struct wire_span message, uint32_t field)
{
	redact_entries(text, message, field, false);
}

/* Flags that hold no secret, and that whoever reads an error needs to see. */
static const char *const plain_flags[] = {
	"ro",           "rw",          "bind",        "defaults",    "_netdev",    "sync",
	"async",        "noatime",     "nodiratime",  "relatime",    "nosuid",     "nodev",
	"noexec",       "discard",     "nouuid",      "errors=",     "data=",      "compress=",
	"uid=",         "gid=",        "vers=",       "nfsvers=",    "proto=",     "port=",
	"hard",         "soft",        "nolock",      "noac",        "noresvport", "timeo=",
	"retrans=",     "rsize=",      "wsize=",      "nconnect=",   "actimeo=",   "sec=",
	"nosharecache", "nosharesock", "dir_mode=",   "file_mode=",  "cache=",     "mfsymlinks",
	"noperm",       "nobrl",       "noserverino", "allow_other", NULL
};

/* A value must be one word, since some plugins take several arguments from one flag. */
static bool is_plain(struct wire_span option)
{
	char text[32];

	if (option.size >= sizeof text ||
	    strlen(text_escape(text, sizeof text, (const char *)option.data, option.size)) !=
		    option.size)
		return false;

	char *value = strchr(text, '=');
	if (value && value[1 + strspn(value + 1, "abcdefghijklmnopqrstuvwxyz0123456789.:-")])
		return false;
	if (value)
		value[1] = '\0';
	return text_is_among(text, plain_flags);
}

/* What follows an unknown option may be the rest of a password with a comma in it. */
static struct wire_span skip_plain_options(struct wire_span flag)
{
	for (;;) {
		const uint8_t *comma = flag.size ? memchr(flag.data, ',', flag.size) : NULL;
		size_t length = comma ? (size_t)(comma - flag.data) : flag.size;

		if (!is_plain(WIRE_SPAN(flag.data, length)))
			return flag;
		length += comma != NULL;
		flag = WIRE_SPAN(flag.data + length, flag.size - length);
	}
}

/* A decoder merges the parts of a message that is given twice, so each counts. */
static void redact_capability(struct redaction text, struct wire_span capability)
{
	for (struct wire_span mount; wire_next_bytes(&capability, CAPABILITY_MOUNT, &mount);)
		for (struct wire_span flag; wire_next_bytes(&mount, MOUNT_FLAGS, &flag);)
			redact_pieces(text, skip_plain_options(flag), ",=");
}

void redact_request(struct redaction text, enum level level, struct wire_span message)
{
	const struct request_layout *layout = &request_layouts[level];

	redact_entries(text, message, layout->secrets, false);
	redact_entries(text, message, layout->context, true);
	for (struct wire_span part; wire_next_bytes(&message, layout->capability, &part);)
		redact_capability(text, part);
}

void redact_expand(struct redaction text, struct wire_span message)
{
	redact_map(text, message, EXPAND_SECRETS);
	for (struct wire_span part; wire_next_bytes(&message, EXPAND_CAPABILITY, &part);)
		redact_capability(text, part);
}

void redact_volume(struct redaction text, const struct volume *volume)
{
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		redact_request(text, vpath_level(vpath), wire_buffer_span(&vpath->record.request));
		redact_request(text, vpath_level(vpath), wire_buffer_span(&vpath->secret_request));
	}
	if (volume->managed) {
		redact_map(text, wire_buffer_span(&volume->managed->secrets), ENTRIES_FIELD);
		redact_capability(text, wire_buffer_span(&volume->managed->capability));
	}
}
