#include "nsutil/route.h"

#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <stdbool.h>

#include "nsutil/fd.h"

enum {
	DUMP_ATTEMPTS = 5,
	DRAIN_LIMIT = 4096 /* messages, so that a storm of them cannot hold the caller */
};

struct survey {
	int *links; /* the indexes of those that can carry traffic */
	size_t link_count;
	bool out_of_memory, usable;
};

static int note_link(struct nl_msg *message, void *context)
{
	const unsigned wanted = IFF_UP | IFF_LOWER_UP;
	const struct ifinfomsg *link = nlmsg_data(nlmsg_hdr(message));
	struct survey *survey = context;

	if (!nlmsg_valid_hdr(nlmsg_hdr(message), sizeof *link) ||
	    (link->ifi_flags & (wanted | IFF_LOOPBACK)) != wanted)
		return NL_OK;

	int *links = reallocarray(survey->links, survey->link_count + 1, sizeof *links);
	if (!links) {
		survey->out_of_memory = true;
		return NL_STOP;
	}
	links[survey->link_count++] = link->ifi_index;
	survey->links = links;
	return NL_OK;
}

static bool link_works(const struct survey *survey, int index)
{
	for (size_t i = 0; i < survey->link_count; i++)
		if (survey->links[i] == index)
			return true;
	return false;
}

static bool any_hop_works(const struct survey *survey, const struct nlattr *multipath)
{
	const struct rtnexthop *hop = nla_data(multipath);

	for (int left = nla_len(multipath); left >= (int)sizeof *hop && RTNH_OK(hop, left);
	     left -= RTNH_ALIGN(hop->rtnh_len), hop = RTNH_NEXT(hop))
		if (link_works(survey, hop->rtnh_ifindex))
			return true;
	return false;
}

/* fe80::/10 and 169.254/16 appear before, or instead of, a real address. Older kernels list
 * IPv6's multicast route as unicast. */
static bool is_link_local(const struct rtmsg *route, const struct nlattr *destination)
{
	if (!destination || nla_len(destination) < 2)
		return false;

	const unsigned char *bytes = nla_data(destination);
	if (route->rtm_family == AF_INET)
		return bytes[0] == 169 && bytes[1] == 254;
	return bytes[0] == 0xff || (bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80);
}

static int note_route(struct nl_msg *message, void *context)
{
	const struct rtmsg *route = nlmsg_data(nlmsg_hdr(message));
	struct nlattr *attributes[RTA_MAX + 1];
	struct survey *survey = context;

	if (nlmsg_parse(nlmsg_hdr(message), sizeof *route, attributes, RTA_MAX, NULL) < 0 ||
	    (route->rtm_family != AF_INET && route->rtm_family != AF_INET6) ||
	    route->rtm_type != RTN_UNICAST || is_link_local(route, attributes[RTA_DST]))
		return NL_OK;
	survey->usable =
		(attributes[RTA_OIF] &&
		 link_works(survey, (int)nla_get_u32(attributes[RTA_OIF]))) ||
		(attributes[RTA_MULTIPATH] && any_hop_works(survey, attributes[RTA_MULTIPATH]));
	return survey->usable ? NL_STOP : NL_OK;
}

/* Returns 0 or a negative libnl error. A zeroed request asks for every address family. */
static int dump(int type, size_t request_size, nl_recvmsg_msg_cb_t note, struct survey *survey)
{
	struct ifinfomsg zeros = { 0 };
	struct nl_sock *sock = nl_socket_alloc();
	int result = sock ? nl_connect(sock, NETLINK_ROUTE) : -NLE_NOMEM;

	if (result >= 0)
		result = nl_socket_modify_cb(sock, NL_CB_VALID, NL_CB_CUSTOM, note, survey);
	if (result >= 0)
		result = nl_send_simple(sock, type, NLM_F_DUMP, &zeros, request_size);
	if (result >= 0)
		result = nl_recvmsgs_default(sock);
	nl_socket_free(sock);
	return survey->out_of_memory ? -NLE_NOMEM : result;
}

int route_usable(struct err *e)
{
	int result = -NLE_DUMP_INTR;

	for (int attempt = 0; attempt < DUMP_ATTEMPTS && result == -NLE_DUMP_INTR; attempt++) {
		struct survey survey = { 0 };

		result = dump(RTM_GETLINK, sizeof(struct ifinfomsg), note_link, &survey);
		if (result >= 0 && survey.link_count > 0)
			result = dump(RTM_GETROUTE, sizeof(struct rtmsg), note_route, &survey);
		free(survey.links);
		if (result >= 0 || survey.usable)
			return survey.usable;
	}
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
