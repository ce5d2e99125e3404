/* harness.h: what the fuzz targets share. docs/internals/testing.md says how to run them.
 *
 * A target defines fuzz_start() and fuzz_one(). Both run in a scratch directory, the same for all
 * inputs. An input that leaves memory or a descriptor behind is a finding. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/fd.h"
#include "proto/wire.h"

void fuzz_start(void);
void fuzz_one(struct wire_span input);

_Noreturn void fuzz_fail(const char *file, int line, const char *what, const char *detail);

#define require(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition, ""))
/* For a call that fills `e`. */
#define require_ok(condition)                                                                      \
	((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition, e.msg))

/* The error blames the input, and says something. */
void require_refusal(const struct err *e);
/* It is UTF-8, and has nothing but line ends that a terminal would obey. */
void require_printable(const char *text);

/* Declares fake_NAME(), which the linker calls wherever another file calls NAME(), and
 * real_NAME(). */
#define FAKE(name)                                                                                 \
	extern __typeof__(name) fake_##name __asm__("__wrap_" #name),                              \
		real_##name __asm__("__real_" #name)

/* These take from the front of *rest, and give what there is: at its end, 0 or nothing. */
struct wire_span take_bytes(struct wire_span *rest, size_t size);
uint64_t take_number(struct wire_span *rest, size_t size);
/* Takes the separator too. */
struct wire_span take_until(struct wire_span *rest, char separator);

bool same_bytes(struct wire_span a, struct wire_span b);
/* As far as its first NUL. The caller frees it. */
char *text_of(struct wire_span bytes);

void put_file(const char *path, struct wire_span content);
/* Makes each "directory/", "file" and "link -> target" of a list that ends with NULL. */
void put_tree(const char *const *entries);
/* The path of an open file within the scratch directory, as if that were "/". */
char *scratch_name(int fd, char out[PATH_MAX]);

/* Collects standard output. The caller frees the text. */
void capture_begin(void);
char *capture_end(void);
