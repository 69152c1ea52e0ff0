/* SPDX-License-Identifier: BSD-2-Clause */
/* The udp provider's private state. A datagram is its payload, with no header. */
#ifndef WEFT_UDP_UDP_H
#define WEFT_UDP_UDP_H

#include <errno.h>

#include <weft/datagram.h>
#include <weft/list.h>
#include <weft/net.h>

#define UDP_BATCH 32 /* Datagrams in one system call. */

/* A socket that is read: the endpoint's own, or a group's. */
struct udp_socket {
	struct weft_watch watch;
	struct weft_list node;
	bool busy; /* Its last read got something, so the next asks for a batch. */
};

/* A send that FI_MORE lets wait. */
struct udp_send {
	struct weft_portal *portal;
	void *context;
	uint64_t flags;
	union weft_sockaddr to;
	size_t iov_count;
	struct iovec iov[WEFT_IOV_MAX];
};

struct udp {
	struct weft_ep *ep;
	struct udp_socket own;
	struct weft_list sockets; /* In the order of their next reads. */
	bool reports;		  /* The kernel queues errors on the endpoint's own socket. */
	bool blocked;		  /* The kernel had no room for the sends that are held. */
	bool starved;		  /* The kernel lacked memory, so the socket polls as writable. */
	unsigned int polls_left;  /* Until the loop lets go of the sockets, or 0. */
	size_t held_count;

	union weft_sockaddr name;
	bool wildcard;
	unsigned int iface; /* The interface's index. */
	struct weft_list groups;
	struct udp_send held[UDP_BATCH];
};

extern const struct weft_setting weft_udp_iface;

static inline bool udp_is_ipv6(const struct udp *udp)
{
	return udp->name.any.sa_family == AF_INET6;
}

/* Addresses travel without their scope. The kernel heeds a scope only where one is needed. */
static inline void udp_add_scope(const struct udp *udp, union weft_sockaddr *sa)
{
	if (udp_is_ipv6(udp))
		sa->in6.sin6_scope_id = udp->iface;
}

/* Errors below are negative, and logged. */

/* endpoint.c */
int udp_endpoint(struct weft_ep *ep);

/* socket.c */
/* Warn that @sa cannot be bound to, and return the negative @err. */
int udp_refuse_address(struct weft_ep *ep, const union weft_sockaddr *sa, int err);
/* Set the option of the endpoint's family, at the level of IP. */
int udp_set_ip_option(const struct udp *udp, int fd, int ipv4_name, int ipv6_name, int value);
/* Open a socket at @sa, and list it. With @shared, others may have that address too. */
int udp_socket_open(struct udp *udp, struct udp_socket *sock, const union weft_sockaddr *sa,
		    bool shared);
void udp_socket_close(struct udp *udp, struct udp_socket *sock);

/* tx.c */
int udp_send(void *impl, const struct weft_op *op);
/* Pass on the sends that are held, as far as the kernel has room. */
void udp_flush(struct udp *udp);

/* rx.c: fill posted receives, of which there is one at least. */
void udp_receive(struct udp *udp, struct udp_socket *sock);

/* multicast.c */
int udp_choose_multicast_iface(const struct udp *udp);
int udp_join(void *impl, const union weft_addr *addr, uint64_t directions, void **membership);
void udp_leave(void *impl, void *membership);

/* unreachable.c */
int udp_report_unreachable(void *impl, bool wanted);
/* Report what the network has said of earlier datagrams. Return whether it had said anything. */
bool udp_take_errors(struct udp *udp);

#endif
