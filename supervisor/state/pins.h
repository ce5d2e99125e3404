/* pins.h: the dead mounts of a target that workloads may still hold.
 *
 * They are found later by their device and directory. A descriptor on each keeps its device number
 * from being given to another filesystem. The descriptors end with nssup, but the checkpoint keeps
 * the rest. Zeroed, the set is empty. */
#pragma once

#include "nsutil/mount/holders.h"

enum {
	PINS_MAX = 8
};

struct pin {
	dev_t device;
	uint64_t directory_hash; /* as in struct mount_layer */
	/* The unique id of the descriptor's mount, or 0. An older mount on the device shows this
	 * filesystem, even once the descriptor has gone. */
	uint64_t mount_id;

	int fd;       /* or -1 */
	bool settled; /* its workloads are healed, or are listed and beyond help */
};

struct pins {
	struct pin list[PINS_MAX];
	unsigned count;
};

/* Takes the descriptor, and closes it beyond FD_SHARE_PINS. A full set lets go of its oldest. */
void pins_add(struct pins *pins, struct pin pin);
void pins_remove(struct pins *pins, unsigned index);
void pins_clear(struct pins *pins);
