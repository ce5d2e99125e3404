/* rootfs.h: gets a driver's files into an empty directory. A failure may leave some there. */
#pragma once

#include "supervisor/tools/package/recipe.h"

/* From a directory or a tar archive. `to` is absolute. */
int rootfs_copy(const char *from, const char *to, struct err *e);

/* Has docker pull the image unless it is there, and adds its command, variables and working
 * directory to the recipe, where that has none of its own. */
int rootfs_inspect_image(const char *image, struct recipe *recipe, struct err *e);
int rootfs_export_image(const char *image, const char *to, struct err *e);
