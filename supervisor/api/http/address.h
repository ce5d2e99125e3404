/* address.h: the value of --http-endpoint. Pure: no name is looked up.
 *
 * PORT is on loopback, :PORT on every address, and HOST:PORT takes localhost or a numeric address,
 * which may be in brackets. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#include "nsutil/err.h"

struct http_address {
	char host[INET6_ADDRSTRLEN]; /* numeric; "" for every address */
	unsigned port;
};

int http_address_parse(const char *text, struct http_address *address, struct err *e);

/* Fills in the socket address, and returns its length. */
socklen_t http_address_socket(const struct http_address *address, struct sockaddr_storage *out);
