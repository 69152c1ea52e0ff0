/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * util/ep: the fabric, the domain and endpoints of every kind. This header has the provider's part
 * of an endpoint, and portal.h has the application's.
 */
#ifndef WEFT_UTIL_EP_EP_H
#define WEFT_UTIL_EP_EP_H

#include "util/base/pool.h"
#include "util/ep/domain.h"

#define WEFT_SHARDS_MAX 16

/* The parts of a scalable endpoint that is split: see shard.c. */
struct weft_shards {
	size_t count, rx_count;
	atomic_size_t blocked; /* The provider's: connections, of any shard, that lack credit. */
	struct weft_ep *eps[WEFT_SHARDS_MAX];
	union weft_addr names[WEFT_SHARDS_MAX];
};

struct weft_ep {
	struct weft_worker worker;
	void *impl;
	struct weft_ep_ops ops;
	/* Optional, for the engine: a portal was enabled, or its default flags changed later. */
	void (*configure)(void *impl, struct weft_portal *portal);
	/* Likewise: the first endpoint bound to the shared receive context @portal, or @portal. */
	struct weft_portal *(*first_member)(void *impl, struct weft_portal *portal);
	/* Likewise: close the links that share memory, before the endpoint is enabled. */
	void (*drop_shared_memory)(void *impl);

	/* Likewise, if it can be a shard: its receivers have changed, before it is enabled. */
	void (*become_shard)(void *impl);
	struct weft_shards *shards; /* Or NULL. */
	enum weft_ep_kind kind;
	struct weft_log log, data_log;
	struct weft_fabric *fabric;
	struct weft_domain *domain; /* NULL for a passive endpoint. */
	struct fi_info *info;
	struct weft_offered offered;
	struct weft_notation notation;
	struct weft_av *av;

	/* Where peers' messages and RMA operations go, open or not. A hub has no receivers.
	 * See weft_ep_receiver(). */
	struct weft_portal *receivers;
	size_t receiver_count;

	struct weft_list posted; /* Receives, if the provider keeps none. */
	struct weft_pool posted_pool;
	struct weft_list groups; /* The multicast groups that are joined. */
	uint32_t joins;
	bool reports_unreachable, forbids_shared_memory;
};

/* The shard that has the address and the settings of a scalable endpoint, or else @ep itself. */
static inline struct weft_ep *weft_ep_first(struct weft_ep *ep)
{
	return ep->shards ? ep->shards->eps[0] : ep;
}

static WEFT_INLINE void weft_ep_lock(struct weft_ep *ep)
{
	weft_worker_lock(&ep->worker);
}

/* Unlock after a call into the provider, which may have left new work for a sleeping thread. */
static inline void weft_ep_unlock(struct weft_ep *ep)
{
	weft_worker_keep_armed(&ep->worker);
	weft_worker_unlock(&ep->worker);
}

/*
 * Have the provider open an endpoint. @proto has its kind, fabric, domain, notation, offered and
 * receivers, and its info, which this call owns even if it fails. Errors are logged.
 */
int weft_ep_open(const struct weft_ep *proto, struct weft_ep **ep);

/* Give an endpoint that is not enabled another address. An error leaves it unchanged. */
int weft_ep_rename(struct weft_ep *ep, const union weft_addr *name);

/* This may be repeated. */
int weft_ep_enable(struct weft_ep *ep);

/* The progress sets that its portals attached must have been detached. */
void weft_ep_close(struct weft_ep *ep);

/*
 * Find or open the domain's hub, which is enabled, and lasts as long as the domain. @offered is for
 * the portal that needs the hub: the domain may have been opened for another type of endpoint.
 */
int weft_ep_hub(struct weft_domain *domain, struct weft_offered offered, struct weft_ep **hub);

/* The most private data in a connect, an accept or a reject. */
size_t weft_ep_cm_data_size(const struct weft_ep *ep);

/* Read an address that the application gave to @call. Return 0, or -FI_EINVAL, logged. */
int weft_ep_read_name(struct weft_ep *ep, const char *call, const void *bytes, size_t len,
		      union weft_addr *name);

/* options.c */
extern const struct weft_setting weft_firewall_setting;

/* datagram.c: the posted receives. Add and cancel stand in for the provider's operations. */
void weft_posted_init(struct weft_ep *ep);
int weft_posted_add(void *impl, const struct weft_op *op);
void weft_posted_cancel(void *impl, struct weft_portal *portal, void *context);
void weft_posted_drop(struct weft_ep *ep, const struct weft_portal *portal);

#endif
