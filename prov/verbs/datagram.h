/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * FI_EP_DGRAM, on a UD queue pair. Datagrams are copied through registered slots of its own, so the
 * application registers nothing and sees no routing header. The endpoint listens on its address in
 * the RDMA CM's UDP port space, where it tells those who ask which queue pair it has.
 */
#ifndef WEFT_VERBS_DATAGRAM_H
#define WEFT_VERBS_DATAGRAM_H

#include <stdlib.h>

#include <weft/datagram.h>
#include <weft/list.h>
#include <weft/net.h>

#include "prov/verbs/verbs.h"

#define DATAGRAM_SENDS 128
#define DATAGRAM_RECEIVES 256
#define DATAGRAM_BATCH 16

/* This starts each datagram, since a completion gives no socket address. Ports are big-endian. */
struct datagram_head {
	uint16_t to_port; /* A queue pair's number may have passed to another endpoint. */
	uint16_t family, from_port, zero;
	uint8_t from_host[16];
};

/* Where a peer's queue pair is. It lasts while a peer or a send uses it. */
struct datagram_path {
	struct ibv_ah *handle;
	uint32_t qp_num, qkey;
	size_t users;
};

/* What a send's completion needs. */
struct datagram_send {
	struct weft_portal *portal;
	void *context;
	uint64_t flags;
};

/* The completion queue of one direction. */
struct datagram_cq {
	struct ibv_cq *cq;
	struct ibv_wc polled[DATAGRAM_BATCH];
	size_t next, count; /* In polled. */
	bool armed;
};

struct datagram {
	struct weft_ep *ep;
	const struct verbs_domain *domain;
	union weft_sockaddr name;
	bool reports; /* The application wants to hear of unreachable peers. */

	/* datagram_queue.c */
	struct ibv_comp_channel *channel;
	struct weft_watch channel_watch;
	struct datagram_cq tx, rx;
	struct ibv_qp *qp;
	char *slots; /* The sends', and then the receives'. */
	size_t slot_size;
	struct ibv_mr *region;
	uint64_t posted, completed; /* Sends, which end in order. */
	struct {
		struct datagram_send send;
		struct datagram_path *path;
	} in_flight[DATAGRAM_SENDS];

	/* datagram_peer.c */
	struct rdma_event_channel *events;
	struct weft_watch events_watch;
	struct rdma_cm_id *listener;
	struct datagram_peer **peers; /* By index in the address vector. */
	size_t peer_room;
	struct weft_list ready; /* Peers that have a path, and sends that wait for a slot. */
};

static inline int datagram_refuse(const struct datagram *datagram, const char *call, int err)
{
	errno = abs(err);
	return weft_log_errno(weft_ep_log(datagram->ep), call);
}

static inline char *datagram_slot(const struct datagram *datagram, uint64_t slot)
{
	return datagram->slots + slot * datagram->slot_size;
}

static inline struct ibv_sge datagram_slot_range(const struct datagram *datagram, uint64_t slot,
						 size_t len)
{
	return (struct ibv_sge){ (uintptr_t)datagram_slot(datagram, slot), (uint32_t)len,
				 datagram->region->lkey };
}

static inline void *datagram_host_of(union weft_sockaddr *sa, size_t *len)
{
	bool six = sa->any.sa_family == AF_INET6;

	*len = six ? sizeof(sa->in6.sin6_addr) : sizeof(sa->in.sin_addr);
	return six ? (void *)&sa->in6.sin6_addr : (void *)&sa->in.sin_addr;
}

/* Errors below are negative, and logged. */

/* datagram.c */
void verbs_datagram_describe(struct fi_info *info, const struct verbs_device *device);
int verbs_datagram_endpoint(struct weft_ep *ep);

/* datagram_queue.c. Close releases what open made, even if that failed. */
int datagram_queue_open(struct datagram *datagram);
void datagram_queue_close(struct datagram *datagram);
/* End sends, and fill posted receives. Return whether there were any. */
bool datagram_poll(struct datagram *datagram);
int datagram_queue_arm(struct datagram *datagram);

/* datagram_post.c */
/* Copy and post a datagram. -FI_EAGAIN, not logged, says that no slot is free. */
int datagram_post(struct datagram *datagram, const struct datagram_send *send,
		  struct datagram_path *path, const union weft_sockaddr *to,
		  const struct iovec *iov, size_t count);
/* @err is a positive FI_E* code, or 0. */
void datagram_complete(const struct datagram_send *send, int err, const char *cause);
void datagram_path_put(struct datagram_path *path);

/* datagram_peer.c. Close releases what bind made, even if that failed. */
int datagram_bind(struct datagram *datagram);
/* Start answering, once there is a queue pair. */
int datagram_listen(struct datagram *datagram);
void datagram_peers_close(struct datagram *datagram);
int datagram_send(void *impl, const struct weft_op *op);
/* Post the sends that wait for a slot, as far as there are any. */
void datagram_flush(struct datagram *datagram);
/* A datagram came from that address and queue pair. */
void datagram_heard(struct datagram *datagram, const union weft_sockaddr *from, uint32_t qp_num);

#endif
