/* ioctls.h: the requests that go to the mount broker. Their numbers are the same on x86-64 and
 * arm64. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum ioctl_subject {
	IOCTL_ON_FILESYSTEM,
	IOCTL_ON_BLOCK_DEVICE,
	IOCTL_ON_LOOP_DEVICE,
	IOCTL_ON_LOOP_CONTROL /* needs no privilege, but the new device needs a node */
};

enum {
	IOCTL_ARGUMENT_MAX = 4096
};

struct brokered_ioctl {
	uint32_t request;
	enum ioctl_subject subject;
	const char *name;
	const char *grant; /* as profiles name it; NULL if the grant of the device is enough */
	size_t size;       /* of what its argument points to */
	bool writes_back;
};

/* Ends with a row whose name is NULL. */
extern const struct brokered_ioctl brokered_ioctls[];

/* NULL if that request is not brokered. The kernel ignores its upper half, and so does this. */
const struct brokered_ioctl *brokered_ioctl_find(uint64_t request);
bool brokered_ioctl_is_grant(const char *name);
