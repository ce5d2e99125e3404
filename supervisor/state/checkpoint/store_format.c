#include "supervisor/state/checkpoint/store_format.h"

#include <endian.h>
#include <stdint.h>
#include <string.h>
#include <zlib.h>

/* ESCAPE to END are never found in a frame's body, so no record can pass for a frame, and damage
 * would have to write all three bytes of `start` to make one. UTF-8 has none of them. */
enum {
	ESCAPE = 0xf9,
	END = 0xfd,
	ESCAPED_BASE = '0',
	WORD = 4,
	VERSION_AT = 8,
	HEADER_CRC_AT = 12
};

static const unsigned char start[] = { 0xfa, 0xfb, 0xfc };
static const unsigned char magic[VERSION_AT] = { 'N', 'S', 'S', 'U', 'P', 'C', 'K', 'P' };

struct scan {
	const unsigned char *limit;
	unsigned char *body; /* of the frame last decoded */
	size_t body_room;
};

static void put_word(unsigned char *at, uint32_t value)
{
	value = htole32(value);
	memcpy(at, &value, WORD);
}

static uint32_t get_word(const unsigned char *at)
{
	uint32_t value;

	memcpy(&value, at, WORD);
	return le32toh(value);
}

/* Seeded with the version, so that salvage never takes another version's frames for its own. */
static uint32_t record_crc(const void *record, size_t size)
{
	return size ? crc32(STORE_VERSION, record, size) : STORE_VERSION;
}

void store_format_header(unsigned char header[STORE_HEADER_SIZE])
{
	memcpy(header, magic, sizeof magic);
	put_word(header + VERSION_AT, STORE_VERSION);
	put_word(header + HEADER_CRC_AT, crc32(0, header, HEADER_CRC_AT));
}

static bool is_reserved(unsigned char byte)
{
	return byte >= ESCAPE && byte <= END;
}

static unsigned char *put_escaped(unsigned char *out, const unsigned char *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		if (is_reserved(bytes[i])) {
			*out++ = ESCAPE;
			*out++ = bytes[i] - ESCAPE + ESCAPED_BASE;
		} else {
			*out++ = bytes[i];
		}
	}
	return out;
}

size_t store_format_frame(unsigned char *frame, const void *record, size_t size)
{
	unsigned char prefix[2 * WORD];
	unsigned char *out = mempcpy(frame, start, sizeof start);

	put_word(prefix, size);
	put_word(prefix + WORD, record_crc(record, size));
	out = put_escaped(out, prefix, sizeof prefix);
	out = put_escaped(out, record, size);
	*out++ = END;
	return out - frame;
}

/* Returns where the `size` decoded bytes ended, or NULL if they are not all there. */
static const unsigned char *get_escaped(const unsigned char *in, const unsigned char *limit,
					unsigned char *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		if (in == limit)
			return NULL;
		bytes[i] = *in++;
		if (!is_reserved(bytes[i]))
			continue;
		if (bytes[i] != ESCAPE || in == limit || *in < ESCAPED_BASE ||
		    *in > ESCAPED_BASE + END - ESCAPE)
			return NULL;
		bytes[i] = *in++ - ESCAPED_BASE + ESCAPE;
	}
	return in;
}

/* If an intact record follows a start mark at `at`, returns where its END belongs. */
static const unsigned char *decode(struct scan *scan, const unsigned char *at, size_t *size)
{
	unsigned char prefix[2 * WORD];

	if (scan->limit - at < (ptrdiff_t)sizeof start || memcmp(at, start, sizeof start) != 0)
		return NULL;
	at = get_escaped(at + sizeof start, scan->limit, prefix, sizeof prefix);
	if (!at)
		return NULL;
	*size = get_word(prefix);
	if (*size > scan->body_room)
		return NULL;
	at = get_escaped(at, scan->limit, scan->body, *size);
	return at && record_crc(scan->body, *size) == get_word(prefix + WORD) ? at : NULL;
}

/* Could these last bytes be a write that never finished? Some filesystems show zeros for it. */
static bool is_torn(struct scan *scan, const unsigned char *tail)
{
	const unsigned char *limit = scan->limit;
	size_t size;

	while (limit > tail && limit[-1] == 0)
		limit--;
	if (limit == tail)
		return true;

	const unsigned char *end = decode(scan, tail, &size);
	if (end)
		return end >= limit;
	return limit[-1] != END && (*tail != start[0] || !memchr(tail, END, limit - tail));
}

static int check_header(const unsigned char *data, size_t size, bool *intact, struct err *e)
{
	*intact = size >= STORE_HEADER_SIZE && memcmp(data, magic, sizeof magic) == 0 &&
		  get_word(data + HEADER_CRC_AT) == crc32(0, data, HEADER_CRC_AT);
	if (*intact && get_word(data + VERSION_AT) != STORE_VERSION)
		return err_set(
			e, ERR_STATE, 0,
			"it has format version %u and this nssup knows only %d, so it is left "
			"untouched; use the newer nssup that wrote it",
			get_word(data + VERSION_AT), STORE_VERSION);
	return 0;
}

int store_format_scan(const unsigned char *data, size_t size, store_record_fn *take, void *owner,
		      struct store_report *report, struct err *e)
{
	size_t body_room = size < STORE_MAX_RECORD ? size : STORE_MAX_RECORD;
	AUTO_FREE unsigned char *body = malloc(body_room + 1);
	struct scan scan = { .limit = data + size, .body = body, .body_room = body_room };
	bool header_intact;

	if (!body)
		return err_nomem(e);
	if (check_header(data, size, &header_intact, e) < 0)
		return -1;

	const unsigned char *at = header_intact ? data + STORE_HEADER_SIZE : data;
	for (const unsigned char *next; at < scan.limit; at = next) {
		size_t record_size;
		const unsigned char *end = decode(&scan, at, &record_size);

		if (end && end < scan.limit && *end == END) {
			int verdict = take(owner, body, record_size, e);

			if (verdict < 0)
				return -1;
			next = end + 1;
			if (verdict == STORE_BAD_RECORD)
				report->damaged_bytes += next - at;
			else
				report->records++;
			continue;
		}
		next = memmem(at + 1, scan.limit - at - 1, start, sizeof start);
		if (!next && at != data && is_torn(&scan, at)) {
			report->torn_bytes = scan.limit - at;
			break;
		}
		next = next ? next : scan.limit;
		report->damaged_bytes += next - at;
	}
	report->damaged = !header_intact || report->damaged_bytes > 0;
	return 0;
}
