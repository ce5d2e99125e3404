/* recover_path.h: carries out what is planned for one path. */
#pragma once

#include "supervisor/volume/op.h"

/* Clears the path's plan. A managed volume's calls are left to managed_converge(). */
int recover_path(struct op *op, struct volume_path *vpath);
