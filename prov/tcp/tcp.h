/* SPDX-License-Identifier: BSD-2-Clause */
/* The tcp link's private state. */
#ifndef WEFT_TCP_TCP_H
#define WEFT_TCP_TCP_H

#include <stdalign.h>

#include <weft/iov.h>
#include <weft/link.h>
#include <weft/net.h>

#include "prov/tcp/tls.h"

#define TCP_HOT_MAX 2
#define TCP_READ_AHEAD 36864 /* 32 KiB with its head takes one read. */

/* A time in which the peer's host has not answered. All is 0 while it answers. */
struct tcp_silence {
	uint64_t since;
	unsigned int tries_in_time; /* Retransmissions and probes, when the timeout had passed. */
	uint64_t last_try_at;	    /* When a further one was seen. */
};

#define TCP_BATCH_RECORDS 8 /* In one write or read of an encrypted channel's socket. */
#define TCP_BATCH (TCP_BATCH_RECORDS * TLS_RECORD_MAX)

/* How far a channel has come in settling whether it is encrypted: see negotiate.c. */
enum tcp_stage {
	TCP_NEW,
	TCP_TENTATIVE, /* The initiator has begun unencrypted, and has heard nothing yet. */
	TCP_DEMANDING, /* The acceptor has asked such an initiator to begin again. */
	TCP_HANDSHAKE,
	TCP_UNANSWERED, /* The initiator encrypts, but the acceptor may yet refuse unencrypted. */
	TCP_ENCRYPTED,
	TCP_PLAIN,
	TCP_FAILED,
};

struct tcp_tls {
	const struct tls_ops *ops;
	struct tls_session *session;
	size_t room; /* What the socket's buffer is known to have free. */
	/* The last bytes for the socket that were promised to nobody, and the engine's count of
	 * such. */
	size_t expendable, expendable_data;

	/* Only while negotiating. */
	struct iovec first_bytes; /* The initiator's engine's, which wait for the handshake. */
	uint8_t head[WEFT_NOTICE_SIZE]; /* A notice or a record's head, as far as it has come. */
	size_t head_len, record_left, dropped;
};

/* Buffers for whichever encrypted channel is being read or written. */
struct tcp_scratch {
	alignas(64) uint8_t record[TLS_RECORD_MAX];
	uint8_t in[TCP_BATCH + TCP_BATCH_RECORDS * TLS_OVERHEAD_MAX];
	uint8_t out[TCP_BATCH + TCP_BATCH_RECORDS * TLS_OVERHEAD_MAX];
};

struct tcp_conn {
	struct weft_channel channel;
	struct weft_watch watch;
	enum tcp_stage stage;
	bool hot;		 /* The socket is read on every poll, and not watched for input. */
	bool active;		 /* It has had input since the last tick. */
	bool blocked;		 /* The socket is watched for room to write. */
	int error;		 /* From a write. It is reported once the input has been read. */
	struct weft_timer retry; /* Of a write for which the kernel had no memory. */
	size_t padding_left; /* The rest of a padding frame, which must go before any other byte. */
	size_t run_len;	     /* The bytes since a read last began between two frames. */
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

	struct iovec backlog; /* Records and notices that the socket has yet to take. */
	bool owes_shutdown;   /* Once the backlog has gone. */
	struct tcp_tls tls;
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
	uint8_t *buffer;	     /* Read-ahead, for whichever connection is being read. */
	struct tcp_scratch *scratch; /* NULL until a channel is to be encrypted. */
	struct weft_subnet subnet;   /* That of the last local peer with a public address. */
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

/* Have the loop watch for what the connection now needs. Return as weft_loop_watch(). */
static inline int tcp_rewatch(struct tcp_conn *conn)
{
	return weft_loop_watch(conn->channel.link->loop, &conn->watch,
			       (conn->hot ? 0 : EPOLLIN) | (conn->blocked ? EPOLLOUT : 0));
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
bool tcp_avoids(struct weft_link *link, const union weft_addr *addr);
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
bool tcp_flushed(struct weft_channel *channel);
bool tcp_poll(struct weft_link *link);
int tcp_arm(struct weft_link *link);
void tcp_tick(struct weft_timer *timer);
/* Stop polling a connection. The caller watches it again, or closes it. */
void tcp_unlist_hot(struct tcp_conn *conn);

/* negotiate.c. As the link opens: return 0, or -FI_EINVAL, reported, if it could never connect. */
int tcp_check_encryption(struct weft_link *link);
/* Return false without memory. */
bool tcp_prepare_scratch(struct tcp *tcp);
/* The link's write, until the channel is TCP_PLAIN or TCP_ENCRYPTED. */
size_t tcp_negotiate_write(struct tcp_conn *conn, const struct iovec *iov, size_t count);
/* Take at least one byte from the socket, at any stage. */
void tcp_negotiate_read(struct tcp_conn *conn, const uint8_t *bytes, size_t len);
void tcp_free_encryption(struct tcp_conn *conn);

/* records.c: the link's write on an encrypted channel. */
size_t tcp_records_write(struct tcp_conn *conn, const struct iovec *iov, size_t count);
/* Send the bytes that have waited for the handshake. */
void tcp_records_send_first(struct tcp_conn *conn);
/* Pass upwards all that these bytes from the socket complete. Return whether there was any. */
bool tcp_records_read(struct tcp_conn *conn, const uint8_t *bytes, size_t len);
/* So many of the last bytes for the socket, with the backlog, were promised to nobody. */
size_t tcp_records_expendable(struct tcp_conn *conn);

/* send.c. Return how much the socket took. After less than all, tcp_on_room() is called. */
size_t tcp_send(struct tcp_conn *conn, const struct iovec *iov, size_t count);
/* The same, but what the socket does not take goes to the backlog. */
void tcp_send_all(struct tcp_conn *conn, const void *bytes, size_t len);
void tcp_await_room(struct tcp_conn *conn);
/* Send the backlog, and once that has gone call upwards for more. */
void tcp_on_room(struct tcp_conn *conn);
/* As tcp_end_with(), but any further input is dropped. @why is static text, or NULL. */
void tcp_fail(struct tcp_conn *conn, int err, const char *why);
/* Return room for @len more bytes of an allocation. Without memory, fail the channel. */
uint8_t *tcp_bytes_extend(struct tcp_conn *conn, struct iovec *bytes, size_t len);
void tcp_bytes_free(struct iovec *bytes);

/* health.c: noticing a host that has gone silent. */
int tcp_keep_alive(int fd, uint64_t timeout);
/* End a connection. The read side reports the positive @err, after any input. */
void tcp_end_with(struct tcp_conn *conn, int err);
/* Set the channel's silent_since, for a socket that has ended with the positive @err. */
void tcp_date_silence(struct tcp_conn *conn, int err);
void tcp_await_confirmation(struct tcp_conn *conn);
void tcp_check_health(struct weft_timer *timer);
size_t tcp_unacknowledged(const struct tcp_conn *conn);
/* Tell whether the peer's host has neither sent a byte nor acknowledged one. */
bool tcp_is_untouched(const struct tcp_conn *conn);

/* user.c */
int tcp_check_user(struct weft_link *link, struct weft_channel *channel,
		   const union weft_addr *addr);

#endif
