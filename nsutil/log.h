/* log.h: one line per event on standard error, as text or JSON.
 *
 * Arguments may hold anything: the line is escaped as a whole. A line that repeats is written
 * LOG_BURST times per LOG_WINDOW_MS; the next one written says how many were left out. Keeps
 * errno and never allocates. For one thread at a time. */
#pragma once

#include "nsutil/util.h"

enum {
	LOG_BURST = 5,
	LOG_WINDOW_MS = 30000,
	LOG_TIMEOUT_MS = 1000
};

enum log_level {
	LOG_LEVEL_ERROR,
	LOG_LEVEL_WARN,
	LOG_LEVEL_INFO,
	LOG_LEVEL_DEBUG
};
enum log_format {
	LOG_FORMAT_TEXT,
	LOG_FORMAT_JSON
};

void log_configure(enum log_level level, enum log_format format);

/* For a server. From now on, once standard error has been full for LOG_TIMEOUT_MS, lines are
 * dropped until it has room again; then one says how many. */
void log_allow_loss(void);

void log_line(enum log_level level, const char *fmt, ...) PRINTF_LIKE(2, 3);

#define log_error(...) log_line(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warn(...) log_line(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_info(...) log_line(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_line(LOG_LEVEL_DEBUG, __VA_ARGS__)
