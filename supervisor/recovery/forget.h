/* forget.h: drops a volume from the books, and leaves its paths mounted. */
#pragma once

#include "supervisor/volume/op.h"

/* Takes control, and goes on at op->arrived. The directories that nssup made for it, and its
 * targets, become orphans, so that --prune can remove them once they are empty. */
void forget_volume(struct op *op);
