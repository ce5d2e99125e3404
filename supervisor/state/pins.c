#include "supervisor/state/pins.h"

#include "nsutil/fd.h"
#include "nsutil/log.h"

/* Descriptors, in all sets. */
static size_t open_count;

void pins_remove(struct pins *pins, unsigned index)
{
	if (pins->list[index].fd >= 0)
		open_count--;
	fd_close(&pins->list[index].fd);
	for (pins->count--; index < pins->count; index++)
		pins->list[index] = pins->list[index + 1];
}

void pins_add(struct pins *pins, struct pin pin)
{
	for (unsigned i = 0; i < pins->count; i++) {
		struct pin *same = &pins->list[i];

		if (same->device != pin.device || same->directory_hash != pin.directory_hash)
			continue;
		same->settled = false;
		if (pin.fd < 0)
			return;
		pins_remove(pins, i);
		break;
	}
	if (pins->count == PINS_MAX)
		pins_remove(pins, 0);
	if (pin.fd >= 0 && open_count >= fd_share_size(FD_SHARE_PINS)) {
		log_warn("some workloads of dead filesystems may not be found; raise nssup's limit "
			 "on open files");
		fd_close(&pin.fd);
	}
	if (pin.fd >= 0)
		open_count++;
	pins->list[pins->count++] = pin;
}

void pins_clear(struct pins *pins)
{
	while (pins->count > 0)
		pins_remove(pins, pins->count - 1);
}
