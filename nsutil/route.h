/* route.h: is the network up yet? Asks the kernel over netlink, in the caller's network
 * namespace. Sends no packet and needs no privilege. */
#pragma once

#include "nsutil/err.h"

/* 1 if some IPv4 or IPv6 unicast route, in any table, leads through a link that is up, has a
 * carrier and is not loopback; 0 if none does; or -1. Link-local routes do not count. */
int route_usable(struct err *e);

/* Returns a non-blocking descriptor that becomes readable when routes or links change. Open it
 * before asking route_usable(), so that no change is missed. */
int route_watch(struct err *e);

/* Discards what made the descriptor readable. Then ask route_usable() again. */
void route_watch_drain(int fd);
