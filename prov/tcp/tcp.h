/* SPDX-License-Identifier: BSD-2-Clause */
/* The tcp link's private state. */
#ifndef WEFT_TCP_TCP_H
#define WEFT_TCP_TCP_H

#include <weft/iov.h>
#include <weft/link.h>
#include <weft/net.h>

#define TCP_HOT_MAX 2
#define TCP_READ_AHEAD 36864 /* 32 KiB with its head takes one read. */

/* A time in which the peer's host has not answered. All is 0 while it answers. */
struct tcp_silence {
	uint64_t since;
	unsigned int tries_in_time; /* Retransmissions and probes, when the timeout had passed. */
	uint64_t last_try_at;	    /* When a further one was seen. */
};

struct tcp_conn {
	struct weft_channel channel;
	struct weft_watch watch;
	bool hot;		 /* The socket is read on every poll, and not watched for input. */
	bool active;		 /* It has had input since the last tick. */
	bool blocked;		 /* The socket is watched for room to write. */
	int error;		 /* From a write. It is reported once the input has been read. */
	struct weft_timer retry; /* Of a write for which the kernel had no memory. */
	size_t padding_left; /* The rest of a padding frame, which must go before any other byte. */
	struct weft_list unconfirmed;
	uint64_t unconfirmed_since;
	/* The last health check: when, the segments in, and how many checks have seen no more. */
	uint64_t checked_at;
	uint32_t segments, quiet_checks;
	bool was_probing, gets_keep_alives;
	bool is_replaceable; /* Its connection is established, and would resume on another socket.
			      */
	struct tcp_silence silence;
	union weft_sockaddr target; /* If this side is the initiator. */
	bool was_heard;		    /* The peer's process has taken the connection. */
	struct weft_watch probe;    /* Until then: a socket that asks the host for a reset. */
	uint64_t probed_since;	    /* 0 once the host has answered. */
};

struct tcp_listener {
	struct weft_refusing_listener socket;
	struct tcp *tcp; /* NULL unless it is open. */
	union weft_sockaddr at;
};

struct tcp {
	struct weft_link link;
	struct tcp_conn *hot[TCP_HOT_MAX];
	size_t hot_count;
	unsigned int reads_awake; /* Since the endpoint last slept. */
	struct weft_timer tick;

	struct weft_list unconfirmed; /* Connections with output that their host may not have. */
	struct weft_timer check;

	union weft_sockaddr local; /* The link's own address, with its scope, and any named port. */
	uint16_t port;
	bool wildcard;	  /* The application asked for every address. */
	bool is_confined; /* It is everywhere, but only as far as FI_TCP_IFACE allows. */
	bool has_stopped; /* Accepting. */
	struct tcp_listener listeners[WEFT_ADDRESSES_MAX];
	union weft_sockaddr hosts[WEFT_ADDRESSES_MAX]; /* The link's addresses, best first. */
	size_t host_count;
	uint64_t listed_at;
	uint8_t *buffer; /* Read-ahead, for whichever connection is being read. */
};

extern const struct weft_link_ops weft_tcp_link;
extern const struct weft_link_cm_ops tcp_cm_ops;
extern const struct weft_setting weft_tcp_iface, weft_tcp_port_low, weft_tcp_port_high;

static inline struct tcp *tcp_of(struct weft_link *link)
{
	return weft_container_of(link, struct tcp, link);
}

static inline struct tcp_conn *tcp_conn_of(struct weft_channel *channel)
{
	return weft_container_of(channel, struct tcp_conn, channel);
}

/* A link-local address has lost its scope on the way here, and takes that of @local. */
static inline union weft_sockaddr tcp_with_scope(const union weft_addr *addr,
						 const union weft_sockaddr *local)
{
	union weft_sockaddr sa = { .addr = *addr };

	if (sa.any.sa_family == AF_INET6 && local->any.sa_family == AF_INET6 &&
	    IN6_IS_ADDR_LINKLOCAL(&sa.in6.sin6_addr))
		sa.in6.sin6_scope_id = local->in6.sin6_scope_id;
	return sa;
}

/* listen.c: the ports to listen on. Both are 0 for any. Return 0, or -FI_EINVAL, reported. */
int tcp_port_range(uint64_t *low, uint64_t *high);
/* As the link's open, but errors are not logged. */
int tcp_listen(struct tcp *tcp, union weft_sockaddr *name);
void tcp_stop_accepting(struct weft_link *link);
void tcp_close_listeners(struct tcp *tcp);
size_t tcp_addresses(struct weft_link *link, union weft_addr *list);
int tcp_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel);

/* connect.c: @source gives the scope, and with @bound the address to send from. */
int tcp_start_connect(struct tcp *tcp, const union weft_sockaddr *source, bool bound,
		      const union weft_addr *addr, struct weft_channel **channel);
void tcp_accept(struct tcp *tcp, int fd);
void tcp_disconnect(struct weft_channel *channel);
void tcp_names(struct weft_channel *channel, union weft_addr *own, union weft_addr *peer);

/* io.c: reading, writing, and which sockets are polled directly. */
void tcp_socket_ready(struct weft_watch *watch, uint32_t events);
size_t tcp_write(struct weft_channel *channel, const struct iovec *iov, size_t count);
bool tcp_poll(struct weft_link *link);
int tcp_arm(struct weft_link *link);
void tcp_tick(struct weft_timer *timer);
/* Stop polling a connection. The caller watches it again, or closes it. */
void tcp_unlist_hot(struct tcp_conn *conn);

/* health.c: noticing a host that has gone silent. */
int tcp_keep_alive(int fd, uint64_t timeout);
/* End a connection. The read side reports the positive @err, after any input. */
void tcp_end_with(struct tcp_conn *conn, int err);
/* Set the channel's silent_since, for a socket that has ended with the positive @err. */
void tcp_date_silence(struct tcp_conn *conn, int err);
void tcp_await_confirmation(struct tcp_conn *conn);
void tcp_check_health(struct weft_timer *timer);
bool tcp_flushed(struct weft_channel *channel);
/* Tell whether the peer's host has neither sent a byte nor acknowledged one. */
bool tcp_is_untouched(const struct tcp_conn *conn);

/* user.c */
int tcp_check_user(struct weft_link *link, struct weft_channel *channel,
		   const union weft_addr *addr);

#endif
