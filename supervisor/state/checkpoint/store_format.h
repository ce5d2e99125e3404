/* store_format.h: the bytes of the checkpoint file, as docs/internals/checkpoint.md gives them.
 * No I/O. */
#pragma once

#include "supervisor/state/checkpoint/store.h"

enum {
	STORE_VERSION = 1,
	STORE_HEADER_SIZE = 16
};

/* Room for the frame of a record of `size` bytes, whatever they are. */
#define STORE_FRAME_ROOM(size) (2 * ((size) + 8) + 4)

void store_format_header(unsigned char header[STORE_HEADER_SIZE]);

/* Returns the frame's length. */
size_t store_format_frame(unsigned char *frame, const void *record, size_t size);

/* Passes on the intact records of a whole file, and adds to *report what else it holds. */
int store_format_scan(const unsigned char *data, size_t size, store_record_fn *take, void *owner,
		      struct store_report *report, struct err *e);
