#include "nsutil/route.h"

#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <netlink/route/link.h>
#include <netlink/route/route.h>
#include <stdbool.h>

#include "nsutil/fd.h"

enum {
	DUMP_ATTEMPTS = 5,
	DRAIN_LIMIT = 4096 /* messages, so that a storm of them cannot hold the caller */
};

struct route_search {
	struct nl_cache *links;
	bool usable;
};

static void check_hop(struct rtnl_nexthop *hop, void *context)
{
	const unsigned wanted = IFF_UP | IFF_LOWER_UP;
	struct route_search *search = context;
	struct rtnl_link *link = rtnl_link_get(search->links, rtnl_route_nh_get_ifindex(hop));

	if (link && (rtnl_link_get_flags(link) & (wanted | IFF_LOOPBACK)) == wanted)
		search->usable = true;
	rtnl_link_put(link);
}

/* fe80::/10 and 169.254/16 appear before, or instead of, a real address. Older kernels list
 * IPv6's multicast route as unicast. */
static bool is_link_local(const struct nl_addr *destination)
{
	if (!destination || nl_addr_get_len(destination) < 2)
		return false;

	const unsigned char *bytes = nl_addr_get_binary_addr(destination);
	if (nl_addr_get_family(destination) == AF_INET)
		return bytes[0] == 169 && bytes[1] == 254;
	return bytes[0] == 0xff || (bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80);
}

/* One at a time and not as a cache: a node may have very many routes, and the first will do. */
static int check_route(struct nl_msg *message, void *context)
{
	struct route_search *search = context;
	struct rtnl_route *route;

	if (rtnl_route_parse(nlmsg_hdr(message), &route) < 0)
		return NL_SKIP;

	int family = rtnl_route_get_family(route);
	if ((family == AF_INET || family == AF_INET6) &&
	    rtnl_route_get_type(route) == RTN_UNICAST && !is_link_local(rtnl_route_get_dst(route)))
		rtnl_route_foreach_nexthop(route, check_hop, search);
	rtnl_route_put(route);
	return search->usable ? NL_STOP : NL_OK;
}

/* Returns 1, 0 or a negative libnl error. */
static int search_routes(void)
{
	struct route_search search = { .links = NULL };
	struct rtmsg every_family = { 0 };
	struct nl_sock *sock = nl_socket_alloc();
	int result = sock ? nl_connect(sock, NETLINK_ROUTE) : -NLE_NOMEM;

	if (result >= 0)
		result = rtnl_link_alloc_cache(sock, AF_UNSPEC, &search.links);
	if (result >= 0)
		result = nl_socket_modify_cb(sock, NL_CB_VALID, NL_CB_CUSTOM, check_route, &search);
	if (result >= 0)
		result = nl_send_simple(sock, RTM_GETROUTE, NLM_F_DUMP, &every_family,
					sizeof every_family);
	if (result >= 0)
		result = nl_recvmsgs_default(sock);
	nl_socket_free(sock);
	nl_cache_free(search.links);
	return search.usable ? 1 : result < 0 ? result : 0;
}

int route_usable(struct err *e)
{
	int result = -NLE_DUMP_INTR;

	for (int attempt = 0; attempt < DUMP_ATTEMPTS && result == -NLE_DUMP_INTR; attempt++)
		result = search_routes();
	if (result >= 0)
		return result;
	return err_set(e, ERR_INTERNAL, 0, "cannot list the network's routes: %s",
		       nl_geterror(result));
}

int route_watch(struct err *e)
{
	struct sockaddr_nl groups = {
		.nl_family = AF_NETLINK,
		.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE,
	};
	AUTO_FD int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

	if (fd < 0 || bind(fd, (struct sockaddr *)&groups, sizeof groups) < 0)
		return err_sys(e, "cannot watch the network's routes");
	return fd_take(&fd);
}

void route_watch_drain(int fd)
{
	char byte;

	/* ENOBUFS reports lost messages, which nobody was going to read. */
	for (int i = 0; i < DRAIN_LIMIT; i++)
		if (recv(fd, &byte, 1, 0) < 0 && errno != ENOBUFS && errno != EINTR)
			return;
}
