/* fakes.h: the outermost edge of nssup, replaced at link time and led to model.h: the workers, the
 * plugin's connection, the caller's, the store, and the little that the loop asks of the kernel. */
#pragma once

#include "supervisor/state/volume_table.h"

/* Declares fake_NAME, which the program then calls in place of NAME, and real_NAME. */
#define FAKE(name)                                                                                 \
	extern __typeof__(name) fake_##name __asm__("__wrap_" #name),                              \
		real_##name __asm__("__real_" #name)

/* A `struct grpc_call *` points to one of these. */
struct caller {
	bool answered, ok;
};

/* Carries out the write, job or call that is waiting. False if there is none. Without `heard`,
 * nssup never learns the result. */
bool fakes_serve(bool heard);

/* As kill -9: what was waiting is lost, and nothing is written until the store is opened again. */
void fakes_kill(void);
/* Loses the records that were not synced. */
void fakes_cut_power(void);
void fakes_erase_store(void);
/* Initialises `table` with the records that were synced. */
void fakes_read_store(struct volume_table *table);
