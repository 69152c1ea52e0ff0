/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a layer's link needs to use the provider under it, which may be anyone's. Beyond this, it
 * makes plain fi_* calls on the objects here.
 *
 * Context: the offer calls may run in any thread, and the rest under the endpoint's lock. Errors
 * are negative FI_E* codes, and are logged unless a comment says otherwise.
 */
#ifndef WEFT_LAYER_H
#define WEFT_LAYER_H

#include <rdma/fi_cm.h>

#include <weft/ids.h>
#include <weft/link.h>

/**
 * weft_layer_offer() - Make an offer of the engine's for each that the query's lower provider has.
 *
 * @type is the kind of endpoint that the layer needs of it.
 * Return: as a provider's offer operation, with the reason in the query.
 */
WEFT_API int weft_layer_offer(struct weft_query *query, enum fi_ep_type type, uint32_t protocol,
			      struct fi_info **offers);

/** weft_layer_addr_format() - Return the address format of a layer's offer. Cannot fail. */
WEFT_API const struct weft_addr_format *weft_layer_addr_format(const struct fi_info *info);

/** weft_layer_has_sockaddrs() - Tell whether an offer has socket addresses, as resuming needs. */
static inline bool weft_layer_has_sockaddrs(const struct fi_info *info)
{
	return info->addr_format == FI_SOCKADDR_IN || info->addr_format == FI_SOCKADDR_IN6;
}

/*
 * The lower provider's objects, for one link. The CQ has FI_CQ_FORMAT_MSG. Operations need an
 * fi_context2, and the info's mr_mode may have LOCAL, VIRT_ADDR, ALLOCATED and PROV_KEY.
 */
struct weft_lower {
	struct fi_info *info; /* With FI_RMA, if FI_EP_MSG has it. */
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_cq *cq;
	struct fid_eq *eq; /* Only for FI_EP_MSG. */
	/* A write with 32 bits of CQ data uses up a receive. The CQ has FI_CQ_FORMAT_DATA then. */
	bool has_immediates;

	struct weft_link *link; /* The rest is Weft's. */
	struct weft_lower_watch {
		struct weft_watch watch;
		struct weft_link *link;
	} watches[2];
	struct weft_timer nap;
	bool can_wait;
};

/**
 * weft_lower_open() - Open the lower objects, in zeroed room, for an endpoint called @name.
 *
 * For FI_EP_DGRAM, a provider that has only FI_EP_RDM will do.
 * Return: 0 or an error. Either way weft_lower_close() releases what was made.
 */
WEFT_API int weft_lower_open(struct weft_lower *lower, struct weft_link *link, enum fi_ep_type type,
			     const union weft_addr *name);

/** weft_lower_close() - Close the lower objects, after all that was opened on them. Cannot fail. */
WEFT_API void weft_lower_close(struct weft_lower *lower);

/** weft_lower_cq_has_failed() - Tell from what fi_cq_read() returned that entries may be lost. */
static inline bool weft_lower_cq_has_failed(ssize_t ret)
{
	return ret < 0 && ret != -FI_EAGAIN && ret != -FI_EAVAIL && ret != -FI_EINTR;
}

/** weft_lower_check() - Pass on what a @call of the lower provider returned, logging an error. */
WEFT_API int weft_lower_check(struct weft_lower *lower, const char *call, int ret);

/** weft_lower_name() - Read a lower endpoint's name as the layer's. Return: 0 or an error. */
WEFT_API int weft_lower_name(struct weft_lower *lower, struct fid *fid, union weft_addr *name);

/**
 * weft_lower_import() - Make the layer's address of @len bytes that the lower provider gave.
 *
 * The layer's address, as it is, also serves the lower provider.
 * Return: whether they were an address. Nothing is logged.
 */
WEFT_API bool weft_lower_import(struct weft_lower *lower, const void *bytes, size_t len,
				union weft_addr *addr);

/** weft_lower_rest() - Stop polling an idle link beside others, until its queues have news. */
WEFT_API void weft_lower_rest(struct weft_lower *lower);

/** weft_lower_arm() - Do a link's arm for the lower queues. Return: 0 or -FI_EAGAIN, not logged. */
WEFT_API int weft_lower_arm(struct weft_lower *lower);

/** weft_lower_register() - Register memory under a hard-to-guess key. Return: 0 or an error. */
WEFT_API int weft_lower_register(struct weft_lower *lower, void *base, size_t len, uint64_t access,
				 struct fid_mr **mr);

/* Buffers of one size, for messages. They are made as they are needed, and kept. */
struct weft_buffers {
	struct weft_lower *lower;
	size_t size;	     /* At least that of two pointers. */
	void *spare, *slabs; /* The rest is Weft's. Zero it. */
};

/**
 * weft_buffers_get() - Take a buffer, aligned to 16 bytes, and the descriptor to post it with.
 *
 * Return: NULL without memory, or if it cannot be registered.
 */
WEFT_API void *weft_buffers_get(struct weft_buffers *buffers, void **desc);

/** weft_buffers_put() - Give back a buffer, with its descriptor. Cannot fail. */
WEFT_API void weft_buffers_put(struct weft_buffers *buffers, void *buffer, void *desc);

/** weft_buffers_close() - Free every buffer, given back or not. Cannot fail. */
WEFT_API void weft_buffers_close(struct weft_buffers *buffers);

#endif
