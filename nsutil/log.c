#include "nsutil/log.h"

#include <poll.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/clock.h"
#include "nsutil/fd.h"
#include "nsutil/hash.h"
#include "nsutil/text.h"

/* A line within PIPE_BUF is never interleaved with the plugin's output. */
enum {
	MESSAGE_SIZE = 1900,
	LINE_SIZE = 4096,
	RECENT_COUNT = 64
};

struct recent {
	uint64_t hash;
	int64_t window_start;
	unsigned written, left_out;
};

static const char *const level_names[] = { "error", "warn", "info", "debug" };
static enum log_level threshold = LOG_LEVEL_INFO;
static enum log_format line_format = LOG_FORMAT_TEXT;
static struct recent recent[RECENT_COUNT];
static bool may_lose;
static unsigned lost;

void log_configure(enum log_level level, enum log_format format)
{
	threshold = level;
	line_format = format;
}

void log_allow_loss(void)
{
	may_lose = true;
}

static struct recent *find_recent(const char *message, int64_t now)
{
	uint64_t hash = hash_text(HASH_START, message);
	struct recent *victim = recent;

	for (struct recent *r = recent; r < recent + RECENT_COUNT; r++) {
		if (r->hash == hash)
			return r;
		if (r->window_start < victim->window_start)
			victim = r;
	}
	*victim = (struct recent){ .hash = hash, .window_start = now };
	return victim;
}

static bool admit(const char *message, unsigned *left_out)
{
	int64_t now = clock_now_ms();
	struct recent *r = find_recent(message, now);

	if (now - r->window_start >= LOG_WINDOW_MS) {
		*left_out = r->left_out;
		*r = (struct recent){ .hash = r->hash, .window_start = now };
	}
	if (r->written == LOG_BURST) {
		r->left_out++;
		return false;
	}
	r->written++;
	return true;
}

static int format_json(char *line, enum log_level level, const char *message, unsigned left_out)
{
	struct timespec now;
	struct tm utc;
	char time[32];

	clock_gettime(CLOCK_REALTIME, &now);
	strftime(time, sizeof time, "%FT%T", gmtime_r(&now.tv_sec, &utc));

	int n = snprintf(line, LINE_SIZE, "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"msg\":\"",
			 time, now.tv_nsec / 1000000, level_names[level]);
	for (; *message; message++) {
		if (*message == '"' || *message == '\\')
			line[n++] = '\\';
		line[n++] = *message;
	}
	if (left_out)
		return n + snprintf(line + n, LINE_SIZE - n, "\",\"suppressed\":%u}\n", left_out);
	return n + snprintf(line + n, LINE_SIZE - n, "\"}\n");
}

static int format_text(char *line, enum log_level level, const char *message, unsigned left_out)
{
	if (left_out)
		return snprintf(line, LINE_SIZE, "nssup: %s: %s (%u repeats suppressed)\n",
				level_names[level], message, left_out);
	return snprintf(line, LINE_SIZE, "nssup: %s: %s\n", level_names[level], message);
}

/* O_NONBLOCK would not do: the plugin shares that flag. */
static bool has_room(void)
{
	struct pollfd output = { .fd = STDERR_FILENO, .events = POLLOUT };

	return !may_lose || poll(&output, 1, lost ? 0 : LOG_TIMEOUT_MS) != 0;
}

static bool write_line(enum log_level level, const char *message, unsigned left_out)
{
	char line[LINE_SIZE];

	if (!has_room())
		return false;

	int length = line_format == LOG_FORMAT_JSON ? format_json(line, level, message, left_out)
						    : format_text(line, level, message, left_out);
	fd_write_all(STDERR_FILENO, line, length);
	return true;
}

static void deliver(enum log_level level, const char *message, unsigned left_out)
{
	if (lost) {
		char note[80];

		snprintf(note, sizeof note, "%u lines were lost, as standard error was full", lost);
		if (write_line(LOG_LEVEL_WARN, note, 0))
			lost = 0;
	}
	if (lost || !write_line(level, message, left_out))
		lost++;
}

void log_line(enum log_level level, const char *fmt, ...)
{
	if (level > threshold)
		return;

	int saved = errno;
	char raw[MESSAGE_SIZE], message[MESSAGE_SIZE];
	unsigned left_out = 0;
	va_list args;

	va_start(args, fmt);
	vsnprintf(raw, sizeof raw, fmt, args);
	va_end(args);
	text_escape(message, sizeof message, raw, strlen(raw));
	if (admit(message, &left_out))
		deliver(level, message, left_out);
	errno = saved;
}
