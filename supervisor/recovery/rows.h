/* rows.h: what recovery has planned for each path, and what came of it. */
#pragma once

#include "supervisor/recovery/plan.h"

enum row_result {
	ROW_NONE, /* there is nothing to do */
	ROW_PLANNED,
	ROW_WAITING, /* the step is somebody else's to take */
	ROW_DONE,
	ROW_FAILED
};

struct recovery_row {
	TAILQ_ENTRY(recovery_row) entry;
	char *volume;
	char *path; /* NULL for the volume as a whole */
	enum volume_state state;
	const char *kernel, *step; /* static; `kernel` is NULL with `path` */
	enum row_result result;
	char *reason; /* may be NULL */
};

TAILQ_HEAD(recovery_rows, recovery_row);

/* Appends the rows of a planned volume. A row is left out if memory has run out. */
void rows_add_plan(struct recovery_rows *rows, const struct op *op, struct plan_terms terms,
		   bool logged);
/* `vpath` is NULL for the volume as a whole. */
void rows_add(struct recovery_rows *rows, const struct volume *volume,
	      const struct volume_path *vpath, const char *step, enum row_result result,
	      const char *reason);
/* Gives the path's planned row, or with NULL all planned rows, the result: failed unless `failure`
 * is NULL. */
void rows_set_outcome(struct recovery_rows *rows, const struct volume_path *vpath,
		      const struct err *failure);
/* Whether the path has a row that is still planned. */
bool rows_plan_for(const struct recovery_rows *rows, const struct volume_path *vpath);
bool rows_have(const struct recovery_rows *rows, enum row_result result);
void rows_clear(struct recovery_rows *rows);
