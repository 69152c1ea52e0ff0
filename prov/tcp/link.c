/* SPDX-License-Identifier: BSD-2-Clause */
/* The tcp link: opening, listening and closing. */
#include <stdlib.h>

#include "prov/tcp/tcp.h"

const struct weft_setting weft_tcp_port_low = {
	.name = "FI_TCP_PORT_LOW_RANGE",
	.type = WEFT_SETTING_INT,
	.max = UINT16_MAX,
	.help = "The lowest port to listen on, when the application names none. 0: any.",
};

const struct weft_setting weft_tcp_port_high = {
	.name = "FI_TCP_PORT_HIGH_RANGE",
	.type = WEFT_SETTING_INT,
	.max = UINT16_MAX,
	.help = "The highest port to listen on, when the application names none. 0: any.",
};

static int listen_at(struct tcp *tcp, const union weft_sockaddr *sa)
{
	bool waits = weft_ep_kind(tcp->link.ep) == WEFT_EP_PASSIVE; /* For fi_listen(). */

	return (waits ? weft_listener_bind : weft_listener_open)(
		&tcp->listener.base, tcp->link.loop, SOCK_STREAM, &sa->any, weft_sockaddr_len(sa));
}

int tcp_port_range(uint64_t *low, uint64_t *high)
{
	if (weft_setting_number(&weft_tcp_port_low, low) ||
	    weft_setting_number(&weft_tcp_port_high, high))
		return -FI_EINVAL;
	if (!*low && !*high)
		return 0;
	*high = *high ? *high : UINT16_MAX;
	*low = *low ? *low : weft_min(IPPORT_RESERVED, *high);
	if (*low <= *high)
		return 0;
	return weft_setting_reject(&weft_tcp_port_high, "a port no lower than %s",
				   weft_tcp_port_low.name);
}

/* Ranks start at random places in the range, so that they seldom meet. */
static int listen_in_range(struct tcp *tcp, union weft_sockaddr *sa)
{
	uint64_t low, high, start;
	int ret = -FI_EADDRINUSE;

	if (tcp_port_range(&low, &high))
		return -FI_EINVAL;
	/* A firewall may pass only the ports that were named, and a wildcard has many addresses. */
	tcp->link.is_repeatable = !weft_sockaddr_port(sa) && !high && !tcp->wildcard;
	if (weft_sockaddr_port(sa) || !high)
		return listen_at(tcp, sa);
	weft_random(&start, sizeof(start));
	for (uint64_t i = 0; i <= high - low && (ret == -FI_EADDRINUSE || ret == -FI_EACCES); i++) {
		weft_sockaddr_set_port(sa, (uint16_t)(low + (start / 2 + i) % (high - low + 1)));
		ret = listen_at(tcp, sa);
	}
	if (ret == -FI_EADDRINUSE)
		weft_log_warn(&tcp->link.log, "every port from %s to %s is in use",
			      weft_tcp_port_low.name, weft_tcp_port_high.name);
	return ret;
}

static const void *at_limit(struct weft_refusing_listener *listener)
{
	struct weft_link *link = &weft_container_of(listener, struct tcp, listener)->link;

	return link->at_limit ? link->at_limit(link) : weft_link_refusal();
}

static int start_listening(struct tcp *tcp, union weft_sockaddr *name)
{
	union weft_sockaddr bound;
	socklen_t len = sizeof(bound);
	int ret = weft_net_find_local(name, &weft_tcp_iface, &tcp->local);

	if (ret)
		return ret;
	tcp->wildcard = weft_sockaddr_is_wildcard(name);
	tcp->listener.base.accepted = tcp_accepted;
	tcp->listener.at_limit = at_limit;
	bound = tcp->wildcard ? *name : tcp->local;
	ret = listen_in_range(tcp, &bound);
	if (ret)
		return ret;
	ret = weft_listener_refuse_at_limit(&tcp->listener, weft_link_refusal(), WEFT_REFUSAL_SIZE);
	if (!ret && getsockname(tcp->listener.base.watch.fd, &bound.any, &len))
		ret = -errno;
	if (ret) {
		weft_listener_close(&tcp->listener.base);
		return ret;
	}
	*name = tcp->local;
	weft_sockaddr_set_port(name, weft_sockaddr_port(&bound));
	return 0;
}

static int open_link(struct weft_link *link, union weft_addr *name)
{
	struct tcp *tcp = tcp_of(link);
	char text[WEFT_ADDR_TEXT_MAX];
	int ret;

	tcp->tick.fire = tcp_tick;
	tcp->check.fire = tcp_check_health;
	weft_list_init(&tcp->unconfirmed);
	tcp->buffer = malloc(TCP_READ_AHEAD);
	if (!tcp->buffer)
		return -FI_ENOMEM;
	ret = weft_ep_kind(link->ep) == WEFT_EP_HUB ?
		      0 :
		      start_listening(tcp, (union weft_sockaddr *)name);
	if (!ret)
		return 0;
	free(tcp->buffer);
	weft_sockaddr_format_of((union weft_sockaddr *)name)->print(name, text);
	return weft_refuse(&link->log, -ret, "cannot listen on %s: %s%s", text, weft_strerror(ret),
			   weft_error_advice(ret));
}

static void stop_accepting(struct weft_link *link)
{
	if (weft_ep_kind(link->ep) == WEFT_EP_ADDRESSED)
		weft_listener_stop(&tcp_of(link)->listener.base);
}

static void close_link(struct weft_link *link)
{
	struct tcp *tcp = tcp_of(link);

	weft_timer_stop(link->loop, &tcp->check);
	if (weft_ep_kind(link->ep) != WEFT_EP_HUB)
		weft_listener_close(&tcp->listener.base);
	free(tcp->buffer);
}

/*
 * If our kernel has room for all of a sender's credit, its close need not wait while we compute.
 * A low-water mark enlarges the buffer, and unlike SO_RCVBUF leaves the kernel's tuning on.
 */
static void reserve(struct weft_channel *channel, size_t len)
{
	int fd = tcp_conn_of(channel)->watch.fd;

	if (!setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){ (int)(2 * len) }, sizeof(int)) &&
	    setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){ 1 }, sizeof(int)))
		tcp_end_with(tcp_conn_of(channel),
			     -weft_log_errno(&channel->link->log, "setsockopt"));
}

const struct weft_link_ops weft_tcp_link = {
	.abi = WEFT_LINK_ABI,
	.name = "tcp",
	.link_size = sizeof(struct tcp),
	.eager_max = 262144,
	.piece_max = (size_t)508 << 10, /* With its head, eight of the kernel's largest segments. */
	.gather = true,
	.host_acks = true,
	.resumes = true,
	.open = open_link,
	.close = close_link,
	.connect = tcp_connect,
	.disconnect = tcp_disconnect,
	.write = tcp_write,
	.polling = &(const struct weft_link_poll_ops){ .poll = tcp_poll, .arm = tcp_arm },
	.flushed = tcp_flushed,
	.cm = &tcp_cm_ops,
	.stop_accepting = stop_accepting,
	.reserve = reserve,
	.check_user = tcp_check_user,
	.names = tcp_names,
};
