#include "supervisor/api/http/address.h"

#include <arpa/inet.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define LOOPBACK "127.0.0.1"

socklen_t http_address_socket(const struct http_address *address, struct sockaddr_storage *out)
{
	struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = htons(address->port) };
	struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_port = v4.sin_port };

	if (inet_pton(AF_INET, address->host, &v4.sin_addr) == 1) {
		memcpy(out, &v4, sizeof v4);
		return sizeof v4;
	}
	if (*address->host && inet_pton(AF_INET6, address->host, &v6.sin6_addr) != 1)
		return 0;
	memcpy(out, &v6, sizeof v6);
	return sizeof v6;
}

static bool take_host(struct http_address *address, const char *text, size_t length)
{
	struct sockaddr_storage unused;

	if (length > 2 && text[0] == '[' && text[length - 1] == ']') {
		text++;
		length -= 2;
	} else if (memchr(text, ':', length)) {
		return false;
	}
	if (length >= sizeof address->host)
		return false;
	snprintf(address->host, sizeof address->host, "%.*s", (int)length, text);
	if (strcasecmp(address->host, "localhost") == 0)
		memcpy(address->host, LOOPBACK, sizeof LOOPBACK);
	return http_address_socket(address, &unused) > 0;
}

int http_address_parse(const char *text, struct http_address *address, struct err *e)
{
	const char *colon = strrchr(text, ':');
	const char *digits = colon ? colon + 1 : text;
	unsigned long port = digits[strspn(digits, "0123456789")] ? 0 : strtoul(digits, NULL, 10);

	*address = (struct http_address){ .host = LOOPBACK, .port = port };
	if (port < 1 || port > UINT16_MAX || (colon && !take_host(address, text, colon - text)))
		return err_set(e, ERR_INVALID, 0,
			       "--http-endpoint: '%.100s' is not a port from 1 to 65535, alone or "
			       "after a numeric address, as in 9808, :9808, 10.0.0.1:9808 or "
			       "[::1]:9808",
			       text);
	return 0;
}
