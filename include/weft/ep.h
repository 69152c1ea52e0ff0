/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The endpoint, in two parts. A weft_ep is the provider's: its state, lock and loop. A portal is
 * what the application opens on it, binds and posts to. The util layer owns the portals, checks the
 * arguments of every form of a call, and hands the provider one description of the operation.
 */
#ifndef WEFT_EP_H
#define WEFT_EP_H

#include <rdma/fi_endpoint.h>

#include <weft/av.h>
#include <weft/cq.h>
#include <weft/iov.h>
#include <weft/loop.h>
#include <weft/mr.h>

#define WEFT_CM_DATA_MAX 256  /* Bytes of private data in a connect, an accept or a reject. */
#define WEFT_ATOMIC_MAX 16384 /* Bytes of the target that one atomic operation covers. */

struct weft_ep;
struct weft_portal;

enum weft_ep_kind {
	/* One address. Its portals are an endpoint, or the contexts of a scalable one. */
	WEFT_EP_ADDRESSED,
	/* One for a domain. Its portals are the connected endpoints and shared receive contexts. */
	WEFT_EP_HUB,
	/* A passive endpoint, which has no domain. */
	WEFT_EP_PASSIVE,
};

/* An operation has these flags besides the API's. A provider passes them on to its completion. */
#define WEFT_OP_FIRED (UINT64_C(1) << 60)   /* By a trigger: queue it, even as an inject. */
#define WEFT_OP_WORK (UINT64_C(1) << 61)    /* Deferred work, whose context is the util layer's. */
#define WEFT_OP_SHARED (UINT64_C(1) << 62)  /* Posted to a shared receive context. */
#define WEFT_OP_WATCHED (UINT64_C(1) << 63) /* A receive whose end is more than a CQ entry. */

/* What an RMA or an atomic operation adds. All lengths are in bytes. */
struct weft_access {
	struct fi_rma_iov ranges[WEFT_RANGES_MAX]; /* They add up to the operation's length. */
	size_t range_count;
	enum fi_datatype datatype;
	enum fi_op op;
	struct iovec compare[WEFT_IOV_MAX], result[WEFT_IOV_MAX];
	size_t compare_count, result_count;
};

/* An operation whose flags, lists and length have been checked. Borrowed for the call. */
struct weft_op {
	/*
	 * FI_MSG or FI_TAGGED with FI_SEND or FI_RECV, or FI_RMA or FI_ATOMIC with FI_WRITE or
	 * FI_READ, and the operation's own flags. FI_COMPLETION is set when success owes an entry.
	 */
	uint64_t flags;
	const struct iovec *iov; /* Of an atomic: its operands, if it has any. */
	size_t iov_count;
	size_t len;
	fi_addr_t addr; /* Not checked. FI_ADDR_UNSPEC on a receive that is not directed. */
	uint64_t tag, ignore, data;
	void *context;
	const struct weft_access *access; /* NULL for a message. */
	struct weft_portal *portal;
	size_t rx_index; /* The peer's receive context. */
};

/* What FI_EP_MSG needs. A call is a connection request, as the provider passed it up. */
struct weft_cm_ops {
	/* On a passive endpoint. Reject and release each end the call. */
	int (*listen)(void *impl);
	void (*reject)(void *impl, void *call, const void *data, size_t len);
	/* Give up a call's connection for adopt. Return NULL if the caller has gone. */
	void *(*release)(void *impl, void *call);

	/* On a hub. The outcome of connect and accept goes to weft_portal_connected() or _ended().
	 */
	void (*adopt)(void *impl, struct weft_portal *portal, void *connection);
	void (*connect)(void *impl, struct weft_portal *portal, const union weft_addr *from,
			const union weft_addr *to, const void *data, size_t len);
	void (*accept)(void *impl, struct weft_portal *portal, const void *data, size_t len);
	/* End the connection, and every operation on it, before returning. */
	void (*shutdown)(void *impl, struct weft_portal *portal);
	/* Replace @name with the connection's own address, if there is a connection. */
	void (*getname)(void *impl, struct weft_portal *portal, union weft_addr *name);
};

/* All run under the endpoint's lock. Errors are negative FI_E* codes, logged by the provider. */
struct weft_ep_ops {
	size_t size;					   /* sizeof(struct weft_ep_ops) */
	int (*send)(void *impl, const struct weft_op *op); /* Also RMA and atomics, if offered. */
	int (*recv)(void *impl, const struct weft_op *op);
	/* End one operation that has @context with FI_ECANCELED, if there is one that can be. */
	void (*cancel)(void *impl, struct weft_portal *portal, void *context);
	void (*getname)(void *impl, union weft_addr *name);
	/* Do what work there is. Call weft_ep_run_loop() unless the loop is not used. */
	void (*progress)(void *impl);
	/* Free @impl. Outstanding operations vanish without completions. */
	void (*close)(void *impl);

	/* The rest are optional. */
	/* A portal was enabled, or its default flags changed after that. */
	void (*configure)(void *impl, struct weft_portal *portal);
	/* Return 0 if the loop will notice any new work until the next progress, or -FI_EAGAIN. */
	int (*arm)(void *impl);
	/* @index was removed from the address vector, and may come to mean another peer. */
	void (*forget)(void *impl, fi_addr_t index);
	/* Return the table for an fi_open_ops() extension, or NULL. */
	const void *(*extension)(void *impl, const char *name);
	/* A region is being closed: never touch it or its memory again. */
	void (*revoke)(void *impl, const struct weft_mr *region);
	/* A hub has a new portal. */
	int (*open_portal)(void *impl, struct weft_portal *portal);
	/* A portal closes, and the endpoint stays: drop its operations and let go of its buffers.
	 */
	void (*close_portal)(void *impl, struct weft_portal *portal);
	/* With shared receive contexts: the first endpoint that fills @portal, or else @portal. */
	struct weft_portal *(*first_member)(void *impl, struct weft_portal *portal);
	const struct weft_cm_ops *cm;
};

/** weft_ep_attach() - Supply the provider's half. From here on, closing @ep calls ops->close. */
WEFT_API void weft_ep_attach(struct weft_ep *ep, const struct weft_ep_ops *ops, void *impl);

/* What the endpoint has. Each lasts as long as it does; the vector is NULL until it is bound. */
WEFT_API enum weft_ep_kind weft_ep_kind(const struct weft_ep *ep);
WEFT_API const struct fi_info *weft_ep_info(const struct weft_ep *ep);
WEFT_API const struct weft_log *weft_ep_log(const struct weft_ep *ep);
WEFT_API struct weft_loop *weft_ep_loop(struct weft_ep *ep);
WEFT_API struct weft_av *weft_ep_av(const struct weft_ep *ep);

/* The calls below are made under the endpoint's lock. */

/** weft_ep_run_loop() - Run the callbacks of ready descriptors and due timers. */
WEFT_API void weft_ep_run_loop(struct weft_ep *ep);

/**
 * weft_portal_complete() - End an operation, or report a peer's access.
 *
 * The entry's flags are those of its weft_op: they pick the queue and the counter, say whether
 * success is reported, and are trimmed to what a completion shows. @error is NULL on success.
 */
WEFT_API void weft_portal_complete(struct weft_portal *portal,
				   const struct weft_completion *completion,
				   const struct weft_error *error);

/** weft_portal_complete_from() - The same for a success that FI_SOURCE_ERR may apply to. */
WEFT_API void weft_portal_complete_from(struct weft_portal *portal,
					const struct weft_completion *completion,
					const union weft_addr *sender);

/**
 * weft_ep_announce_call() - Tell the application of a connection request at a passive endpoint.
 *
 * Return: 0; or -FI_ECONNREFUSED past the backlog or -FI_ENOMEM, and @call is then not kept.
 */
WEFT_API int weft_ep_announce_call(struct weft_ep *ep, void *call, const union weft_addr *own,
				   const union weft_addr *caller, const void *data, size_t len);

/** weft_portal_connected() - Report that a connection is made, with the peer's private data. */
WEFT_API void weft_portal_connected(struct weft_portal *portal, const void *data, size_t len);

/** weft_portal_ended() - Report that it has ended, or with @error why it was never made. */
WEFT_API void weft_portal_ended(struct weft_portal *portal, const struct weft_error *error);

#endif
