/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The link's own addresses: where it listens, and where it connects from. All its listeners have
 * one port. A link that is everywhere has one for the wildcard of each family, or under
 * FI_TCP_IFACE one for each address that the setting allows.
 */
#include "prov/tcp/tcp.h"

#define PORT_TRIES 64
#define LIST_LIFE WEFT_SEC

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

static void accepted(struct weft_listener *listener, int fd)
{
	tcp_accept(weft_container_of(listener, struct tcp_listener, socket.base)->tcp, fd);
}

static const void *at_limit(struct weft_refusing_listener *socket)
{
	struct weft_link *link = &weft_container_of(socket, struct tcp_listener, socket)->tcp->link;

	return link->at_limit ? link->at_limit(link) : weft_link_refusal();
}

static void close_listener(struct tcp_listener *listener)
{
	if (listener->tcp)
		weft_listener_close(&listener->socket.base);
	listener->tcp = NULL;
}

void tcp_close_listeners(struct tcp *tcp)
{
	for (size_t i = 0; i < WEFT_ADDRESSES_MAX; i++)
		close_listener(&tcp->listeners[i]);
}

/* The port of @at is ignored. If the link has none yet, it gets the one that the kernel picks. */
static int open_listener(struct tcp *tcp, struct tcp_listener *listener, union weft_sockaddr at)
{
	bool waits = weft_ep_kind(tcp->link.ep) == WEFT_EP_PASSIVE; /* For fi_listen(). */
	struct weft_listener *base = &listener->socket.base;
	int ret;

	weft_sockaddr_set_port(&at, tcp->port);
	*listener = (struct tcp_listener){
		.socket = { .base.accepted = accepted, .at_limit = at_limit }, .at = at
	};
	ret = (waits ? weft_listener_bind : weft_listener_open)(base, tcp->link.loop, SOCK_STREAM,
								&at.any, weft_sockaddr_len(&at));
	if (ret)
		return ret;
	listener->tcp = tcp;
	ret = weft_listener_refuse_at_limit(&listener->socket, weft_link_refusal(),
					    WEFT_REFUSAL_SIZE);
	if (!ret && !tcp->port && getsockname(base->watch.fd, &at.any, &(socklen_t){ sizeof(at) }))
		ret = -errno;
	if (ret)
		close_listener(listener);
	else
		tcp->port = weft_sockaddr_port(&at);
	return ret;
}

static bool listens_at(const struct tcp *tcp, const union weft_sockaddr *sa)
{
	for (size_t i = 0; i < WEFT_ADDRESSES_MAX; i++) {
		const union weft_sockaddr *at = &tcp->listeners[i].at;

		if (tcp->listeners[i].tcp && at->any.sa_family == sa->any.sa_family &&
		    (weft_sockaddr_is_wildcard(at) || weft_sockaddr_same_host(at, sa)))
			return true;
	}
	return false;
}

static bool has_host(const struct tcp *tcp, const union weft_sockaddr *sa)
{
	for (size_t i = 0; i < tcp->host_count; i++)
		if (weft_sockaddr_same_host(&tcp->hosts[i], sa))
			return true;
	return false;
}

/* Return a listener that is not open. If all are, one of them has an address that has gone. */
static struct tcp_listener *spare_listener(struct tcp *tcp)
{
	struct tcp_listener *listener, *last = &tcp->listeners[WEFT_ADDRESSES_MAX - 1];

	for (listener = tcp->listeners; listener <= last; listener++)
		if (!listener->tcp)
			return listener;
	for (listener = tcp->listeners; listener < last && has_host(tcp, &listener->at);)
		listener++;
	close_listener(listener);
	return listener;
}

static int listen_at_each_host(struct tcp *tcp)
{
	int failure = 0;

	for (size_t i = 0; i < tcp->host_count; i++) {
		int ret = listens_at(tcp, &tcp->hosts[i]) ?
				  0 :
				  open_listener(tcp, spare_listener(tcp), tcp->hosts[i]);

		failure = failure ? failure : ret;
	}
	return failure;
}

/* A host may lack a family, and another program may have a named port on further addresses. */
static bool can_do_without(int err, bool is_port_named)
{
	return err == -EAFNOSUPPORT || err == -EPROTONOSUPPORT || err == -EADDRNOTAVAIL ||
	       err == -EPERM || err == -EACCES || (err == -EADDRINUSE && is_port_named);
}

static int listen_on_port(struct tcp *tcp, uint16_t port)
{
	bool takes_family = tcp->wildcard || (tcp->link.is_everywhere && !tcp->is_confined);
	union weft_sockaddr any = { .any.sa_family = tcp->local.any.sa_family };
	int ret;

	tcp->port = port;
	ret = open_listener(tcp, tcp->listeners, takes_family ? any : tcp->local);
	if (ret || !tcp->link.is_everywhere)
		return ret;
	any.any.sa_family = any.any.sa_family == AF_INET ? AF_INET6 : AF_INET;
	ret = tcp->is_confined ? listen_at_each_host(tcp) :
				 open_listener(tcp, &tcp->listeners[1], any);
	if (!ret || can_do_without(ret, weft_sockaddr_port(&tcp->local)))
		return 0;
	tcp_close_listeners(tcp);
	return ret;
}

/* Ranks start at random places in the range, so that they seldom meet. */
static int listen_in_range(struct tcp *tcp, uint64_t low, uint64_t high)
{
	int ret = -FI_EADDRINUSE;
	uint64_t start;

	weft_random(&start, sizeof(start));
	for (uint64_t i = 0; i <= high - low && (ret == -FI_EADDRINUSE || ret == -FI_EACCES); i++)
		ret = listen_on_port(tcp, (uint16_t)(low + (start / 2 + i) % (high - low + 1)));
	if (ret == -FI_EADDRINUSE)
		weft_log_warn(&tcp->link.log, "every port from %s to %s is in use",
			      weft_tcp_port_low.name, weft_tcp_port_high.name);
	return ret;
}

/* The port that the kernel picks for the first listener may be taken for another. */
static int listen_on_any_port(struct tcp *tcp)
{
	int ret = -FI_EADDRINUSE;

	for (int i = 0; i < PORT_TRIES && ret == -FI_EADDRINUSE; i++)
		ret = listen_on_port(tcp, 0);
	return ret;
}

static int list_hosts(struct tcp *tcp)
{
	int ret = 1;

	tcp->hosts[0] = tcp->local;
	if (tcp->wildcard || tcp->link.is_everywhere)
		ret = weft_net_list_hosts(&weft_tcp_iface, tcp->link.is_everywhere, tcp->hosts,
					  WEFT_ADDRESSES_MAX);
	if (ret < 0)
		return ret;
	tcp->host_count = (size_t)ret;
	tcp->listed_at = weft_now();
	return 0;
}

/* After a failure the old list serves, and the next call tries again. */
static void refresh_hosts(struct tcp *tcp)
{
	if (weft_now() - tcp->listed_at >= LIST_LIFE && !list_hosts(tcp) && tcp->is_confined &&
	    !tcp->has_stopped)
		listen_at_each_host(tcp);
}

size_t tcp_addresses(struct weft_link *link, union weft_addr *list)
{
	struct tcp *tcp = tcp_of(link);
	size_t count = 0;

	refresh_hosts(tcp);
	for (size_t i = 0; i < tcp->host_count; i++) {
		union weft_sockaddr sa = tcp->hosts[i];

		weft_sockaddr_set_port(&sa, tcp->port);
		if (listens_at(tcp, &sa))
			weft_addr_import(weft_sockaddr_format_of(&sa), &list[count++], &sa,
					 sizeof(sa));
	}
	return count;
}

static size_t common_bits(const union weft_sockaddr *a, const union weft_sockaddr *b)
{
	size_t len, bit = 0;
	const uint8_t *left = weft_sockaddr_host(a, &len), *right = weft_sockaddr_host(b, &len);

	while (bit < 8 * len && !((left[bit / 8] ^ right[bit / 8]) & 0x80 >> bit % 8))
		bit++;
	return bit;
}

/* Take the address that the route has if FI_TCP_IFACE allows it, or else the one most like @to. */
static union weft_sockaddr allowed_source(struct tcp *tcp, const union weft_sockaddr *to)
{
	union weft_sockaddr best = tcp->local, routed;

	refresh_hosts(tcp);
	if (tcp->host_count > 1 && weft_sockaddr_source(to, &routed) && has_host(tcp, &routed))
		return routed;
	for (const union weft_sockaddr *at = tcp->hosts; at < tcp->hosts + tcp->host_count; at++)
		if (at->any.sa_family == to->any.sa_family &&
		    (best.any.sa_family != to->any.sa_family ||
		     common_bits(at, to) > common_bits(&best, to)))
			best = *at;
	return best;
}

bool tcp_avoids(struct weft_link *link, const union weft_addr *addr)
{
	struct tcp *tcp = tcp_of(link);
	union weft_sockaddr to = tcp_with_scope(addr, &tcp->local), routed;

	if (!tcp->is_confined)
		return false;
	refresh_hosts(tcp);
	return weft_sockaddr_source(&to, &routed) && !has_host(tcp, &routed);
}

/* A link that has one address sends from it, though not from its port. Else the route decides. */
int tcp_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel)
{
	struct tcp *tcp = tcp_of(link);
	union weft_sockaddr to = tcp_with_scope(addr, &tcp->local);
	union weft_sockaddr source = tcp->is_confined ? allowed_source(tcp, &to) : tcp->local;
	bool is_bound = tcp->is_confined || (!tcp->wildcard && !link->is_everywhere);

	weft_sockaddr_set_port(&source, 0);
	return tcp_start_connect(tcp, &source, is_bound, addr, channel);
}

int tcp_listen(struct tcp *tcp, union weft_sockaddr *name)
{
	uint16_t port = weft_sockaddr_port(name);
	uint64_t low, high;
	int ret = weft_net_find_local(name, &weft_tcp_iface, &tcp->local);

	if (ret || (ret = tcp_port_range(&low, &high)))
		return ret;
	tcp->wildcard = weft_sockaddr_is_wildcard(name);
	tcp->is_confined = tcp->link.is_everywhere && !tcp->wildcard &&
			   weft_setting_text(&weft_tcp_iface);
	/* A firewall may pass only the ports that were named, and a wildcard has many addresses. */
	tcp->link.is_repeatable = !port && !high && !tcp->wildcard;
	ret = list_hosts(tcp);
	if (ret)
		return ret;
	if (port)
		ret = listen_on_port(tcp, port);
	else
		ret = high ? listen_in_range(tcp, low, high) : listen_on_any_port(tcp);
	if (ret)
		return ret;
	*name = tcp->local;
	weft_sockaddr_set_port(name, tcp->port);
	return 0;
}

void tcp_stop_accepting(struct weft_link *link)
{
	struct tcp *tcp = tcp_of(link);

	tcp->has_stopped = true;
	for (size_t i = 0; i < WEFT_ADDRESSES_MAX; i++)
		if (tcp->listeners[i].tcp && weft_ep_kind(link->ep) == WEFT_EP_ADDRESSED)
			weft_listener_stop(&tcp->listeners[i].socket.base);
}
