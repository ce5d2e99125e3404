/* registrar.h: announces the plugin to kubelet, as node-driver-registrar does.
 *
 * Once the plugin has told its name, DIR/NAME-reg.sock serves kubelet's Registration service.
 * kubelet calls it when it finds the socket, so also after its own restart. A socket that kubelet
 * refuses, or that somebody removes, is made anew. While registered there is no timer. */
#pragma once

#include "supervisor/config/settings.h"
#include "supervisor/plugin/link.h"

struct registrar;

/* Borrows `settings`, in which --registration-dir and --listen must be set. */
struct registrar *registrar_new(struct event_base *base, struct plugin_link *link,
				const struct settings *settings, struct err *e);
/* Removes the socket, upon which kubelet drops the driver. Takes NULL. */
void registrar_free(struct registrar *registrar);

/* NULL once kubelet has confirmed. Until then, what is in the way and its likely cause. */
const char *registrar_obstacle(const struct registrar *registrar);
