/* pins.h: the dead filesystems of a target that workloads may still hold.
 *
 * They are found later by their device numbers. A descriptor on each keeps its number from being
 * given to another filesystem. Zeroed, the set is empty. */
#pragma once

#include "nsutil/mount/holders.h"

enum {
	PINS_MAX = HOLDERS_DEVICES - 1 /* a search also names the anchor */
};

struct pins {
	dev_t devices[PINS_MAX];
	int fds[PINS_MAX];
	unsigned count;
};

/* Takes `fd`. A full set lets go of its oldest. */
void pins_add(struct pins *pins, dev_t device, int fd);
/* Lets go of all but those among `count` devices. */
void pins_keep(struct pins *pins, const dev_t *devices, size_t count);
