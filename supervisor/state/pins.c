#include "supervisor/state/pins.h"

#include <stdbool.h>

#include "nsutil/fd.h"

static bool is_among(dev_t device, const dev_t *devices, size_t count)
{
	while (count > 0 && devices[count - 1] != device)
		count--;
	return count > 0;
}

static void release(struct pins *pins, unsigned index)
{
	fd_close(&pins->fds[index]);
	for (pins->count--; index < pins->count; index++) {
		pins->devices[index] = pins->devices[index + 1];
		pins->fds[index] = pins->fds[index + 1];
	}
}

void pins_add(struct pins *pins, dev_t device, int fd)
{
	if (is_among(device, pins->devices, pins->count)) {
		fd_close(&fd);
		return;
	}
	if (pins->count == PINS_MAX)
		release(pins, 0);
	pins->devices[pins->count] = device;
	pins->fds[pins->count++] = fd;
}

void pins_keep(struct pins *pins, const dev_t *devices, size_t count)
{
	for (unsigned i = pins->count; i-- > 0;)
		if (!is_among(pins->devices[i], devices, count))
			release(pins, i);
}
