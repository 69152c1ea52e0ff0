/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The endpoint. The util layer owns the fid, its bindings, its state and its lock. It checks the
 * arguments of every form of a call, and hands the provider one description of the operation.
 */
#ifndef WEFT_EP_H
#define WEFT_EP_H

#include <rdma/fi_endpoint.h>

#include <weft/av.h>
#include <weft/cq.h>
#include <weft/loop.h>

struct weft_ep;

/* An operation whose flags, lists and length have been checked. Borrowed for the call. */
struct weft_op {
	/*
	 * FI_MSG or FI_TAGGED, FI_SEND or FI_RECV, and the operation's own flags. FI_COMPLETION is
	 * set exactly when success owes a CQ entry.
	 */
	uint64_t flags;
	const struct iovec *iov;
	size_t iov_count;
	size_t len;	/* The sum over iov. */
	fi_addr_t addr; /* Not checked. FI_ADDR_UNSPEC on a receive that is not directed. */
	uint64_t tag, ignore, data;
	void *context;
};

/* All run under the endpoint's lock. Errors are negative FI_E* codes, logged by the provider. */
struct weft_ep_ops {
	size_t size; /* sizeof(struct weft_ep_ops) */
	int (*send)(void *impl, const struct weft_op *op);
	int (*recv)(void *impl, const struct weft_op *op);
	/* End one operation that has @context with FI_ECANCELED, if there is one that can be. */
	void (*cancel)(void *impl, void *context);
	void (*getname)(void *impl, union weft_addr *name);
	/* Do what work there is. Call weft_ep_run_loop() unless the loop is not used. */
	void (*progress)(void *impl);
	/* Free @impl. Outstanding operations vanish without completions. */
	void (*close)(void *impl);

	/* The rest are optional. */
	/* The endpoint was enabled, or its default flags changed after that. */
	void (*configure)(void *impl);
	/* Return 0 if the loop will notice any new work until the next progress, or -FI_EAGAIN. */
	int (*arm)(void *impl);
	/* @index was removed from the address vector, and may come to mean another peer. */
	void (*forget)(void *impl, fi_addr_t index);
	/* Return the table for an fi_open_ops() extension, or NULL. */
	const void *(*extension)(void *impl, const char *name);
};

/** weft_ep_attach() - Supply the provider's half. From here on, closing @ep calls ops->close. */
WEFT_API void weft_ep_attach(struct weft_ep *ep, const struct weft_ep_ops *ops, void *impl);

/* What the endpoint has. Each lasts as long as it does; the vector is NULL until it is bound. */
WEFT_API const struct fi_info *weft_ep_info(const struct weft_ep *ep);
WEFT_API const struct weft_log *weft_ep_log(const struct weft_ep *ep);
WEFT_API struct weft_loop *weft_ep_loop(struct weft_ep *ep);
WEFT_API struct weft_av *weft_ep_av(const struct weft_ep *ep);

/** weft_ep_may_sleep() - Tell whether an enabled endpoint is bound to anything that can block. */
WEFT_API bool weft_ep_may_sleep(const struct weft_ep *ep);

/** weft_ep_run_loop() - Run the callbacks of ready descriptors and due timers. */
WEFT_API void weft_ep_run_loop(struct weft_ep *ep);

/**
 * weft_ep_complete() - End an operation.
 *
 * The entry's flags are those of its weft_op: they pick the queue, say whether success is
 * reported, and are trimmed to what a completion shows. @error is NULL on success.
 * Context: under the endpoint's lock, like weft_ep_run_loop().
 */
WEFT_API void weft_ep_complete(struct weft_ep *ep, const struct weft_completion *completion,
			       const struct weft_error *error);

#endif
