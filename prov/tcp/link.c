/* SPDX-License-Identifier: BSD-2-Clause */
/* The tcp link: opening and closing. */
#include <stdlib.h>

#include "prov/tcp/tcp.h"

static int open_link(struct weft_link *link, union weft_addr *name)
{
	struct tcp *tcp = tcp_of(link);
	char text[WEFT_ADDR_TEXT_MAX];
	int ret = tcp_check_encryption(link);

	if (ret)
		return ret;
	tcp->tick.fire = tcp_tick;
	tcp->check.fire = tcp_check_health;
	weft_list_init(&tcp->unconfirmed);
	tcp->buffer = malloc(TCP_READ_AHEAD);
	if (!tcp->buffer)
		return -FI_ENOMEM;
	ret = weft_ep_kind(link->ep) == WEFT_EP_HUB ? 0 :
						      tcp_listen(tcp, (union weft_sockaddr *)name);
	if (!ret)
		return 0;
	free(tcp->buffer);
	weft_sockaddr_format_of((union weft_sockaddr *)name)->print(name, text);
	return weft_refuse(&link->log, -ret, "cannot listen on %s: %s%s", text, weft_strerror(ret),
			   weft_error_advice(ret));
}

static void close_link(struct weft_link *link)
{
	struct tcp *tcp = tcp_of(link);

	weft_timer_stop(link->loop, &tcp->check);
	tcp_close_listeners(tcp);
	free(tcp->buffer);
	free(tcp->scratch);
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
	.eager_max = (size_t)512 << 10,
	.piece_max = (size_t)1 << 20, /* The usual lengths leave no short piece at the end. */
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
	.stop_accepting = tcp_stop_accepting,
	.reserve = reserve,
	.check_user = tcp_check_user,
	.names = tcp_names,
	.addresses = tcp_addresses,
	.avoids = tcp_avoids,
};
