/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The endpoint, in two parts. A weft_ep is the provider's: its state, lock and loop. A portal is
 * what the application opens on a weft_ep, binds and posts to. The util layer owns the portals,
 * checks the arguments of every form of a call, and hands the provider one weft_op.
 *
 * Tables start with their size, and only ever grow at the end. The layer makes every weft_op, which
 * may grow likewise.
 */
#ifndef WEFT_EP_H
#define WEFT_EP_H

#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include <weft/av.h>
#include <weft/cq.h>
#include <weft/iov.h>
#include <weft/loop.h>

#define WEFT_CM_DATA_MAX 256 /* Bytes of private data in a connect, an accept or a reject. */
#define WEFT_RANGES_MAX 4    /* Remote ranges in one operation. */

struct weft_ep;
struct weft_portal;

enum weft_ep_kind {
	/* An endpoint with one address. Its portals are a fid_ep, or a scalable one's contexts. */
	WEFT_EP_ADDRESSED,
	/*
	 * One weft_ep for a domain, whose portals are its connected endpoints and shared receivers.
	 */
	WEFT_EP_HUB,
	/* A passive endpoint, which has no domain. */
	WEFT_EP_PASSIVE,
};

/* Flags from bit 60 up are the util layer's. A provider copies them into the completion. */
#define WEFT_OP_FIRED (UINT64_C(1) << 60)  /* By a trigger: must be queued. */
#define WEFT_OP_SHARED (UINT64_C(1) << 62) /* Posted to a shared receive context. */

/* What an RMA or an atomic operation adds. All lengths are in bytes. */
struct weft_access {
	struct fi_rma_iov ranges[WEFT_RANGES_MAX]; /* Their lengths add up to weft_op's len. */
	size_t range_count;
	enum fi_datatype datatype;
	enum fi_op op;
	struct iovec compare[WEFT_IOV_MAX], result[WEFT_IOV_MAX];
	size_t compare_count, result_count;
	void *const *result_desc; /* As a weft_op's desc. */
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
	size_t rx_index;   /* The peer's receive context. */
	void *const *desc; /* With FI_MR_LOCAL: one for each buffer, or NULL. Not checked. */
	const void *extra; /* From weft_portal_send(), or NULL. */
};

/* What FI_EP_MSG needs. A @call is a connection request, from weft_ep_announce_call(). */
struct weft_cm_ops {
	size_t size; /* sizeof(struct weft_cm_ops). Every operation is needed. */

	/* On a passive endpoint. Reject and release each end the request. */
	int (*listen)(void *impl);
	void (*reject)(void *impl, void *call, const void *data, size_t len);
	/* Give up a request's connection, for adopt. Return NULL if the initiator has gone. */
	void *(*release)(void *impl, void *call);

	/* On a hub. Connect and accept end in weft_portal_connected() or weft_portal_ended(). */
	void (*adopt)(void *impl, struct weft_portal *portal, void *connection);
	void (*connect)(void *impl, struct weft_portal *portal, const union weft_addr *from,
			const union weft_addr *to, const void *data, size_t len);
	void (*accept)(void *impl, struct weft_portal *portal, const void *data, size_t len);
	/* End the connection, and every operation on it, before returning. */
	void (*shutdown)(void *impl, struct weft_portal *portal);
	/* Replace @name with the connection's own address, if there is a connection. */
	void (*getname)(void *impl, struct weft_portal *portal, union weft_addr *name);

	size_t data_size; /* The most private data, if that is less than WEFT_CM_DATA_MAX. */
};

/*
 * All operations run under the endpoint's lock. An error is a negative FI_E* code, logged by the
 * provider, and has no completion. A table that lacks what its offer needs is refused.
 */
struct weft_ep_ops {
	size_t size; /* sizeof(struct weft_ep_ops) */
	/* Also RMA and atomics, if offered. -FI_EAGAIN, not logged, asks for another try. */
	int (*send)(void *impl, const struct weft_op *op);
	/* Optional: if NULL, the util layer keeps and cancels the receives. See datagram.h. */
	int (*recv)(void *impl, const struct weft_op *op);
	/*
	 * End one operation that has @context with FI_ECANCELED, if one can be. With recv and
	 * without cancel, fi_cancel() gives -FI_ENOSYS.
	 */
	void (*cancel)(void *impl, struct weft_portal *portal, void *context);
	/* Write the endpoint's own address, into zeroed room. */
	void (*getname)(void *impl, union weft_addr *name);
	/* Do what work there is. Call weft_ep_run_loop() if the loop has callbacks or timers. */
	void (*progress)(void *impl);
	/* Free @impl. Outstanding operations vanish without completions. */
	void (*close)(void *impl);

	/* The rest are optional. */
	/*
	 * Return 0 if the loop will notice any new work until the next progress, or -FI_EAGAIN.
	 * While a thread sleeps, arm is called again after each operation.
	 */
	int (*arm)(void *impl);
	/* Return the table for an fi_open_ops() extension, or NULL. */
	const void *(*extension)(void *impl, const char *name);
	/* A hub has a new portal. */
	int (*open_portal)(void *impl, struct weft_portal *portal);
	/* With contexts or a hub: a portal closes, so drop its operations and their buffers. */
	void (*close_portal)(void *impl, struct weft_portal *portal);
	const struct weft_cm_ops *cm;
	/*
	 * With FI_MULTICAST: join a group for @directions, of FI_SEND and FI_RECV, before
	 * returning.
	 * *@membership starts as NULL, and goes to leave. Every group is left before close.
	 */
	int (*join)(void *impl, const union weft_addr *group, uint64_t directions,
		    void **membership);
	void (*leave)(void *impl, void *membership);
	/* Start or stop calling weft_ep_unreachable(), for WEFT_OPT_REPORT_UNREACHABLE. */
	int (*report_unreachable)(void *impl, bool wanted);
	/* A portal has its bindings, and is about to be enabled. An error leaves it disabled. */
	int (*enable_portal)(void *impl, struct weft_portal *portal);
	/* An enabled portal has gained a counter, which waits for the operations under way too. */
	void (*counter_bound)(void *impl, struct weft_portal *portal);
};

/**
 * weft_ep_attach() - Supply the provider's half. From here on, closing @ep calls ops->close.
 *
 * @ops is copied. fi_setname() has the provider open @ep again, and then closes the earlier @impl.
 * Context: the provider's endpoint operation, once nothing more can fail there.
 */
WEFT_API void weft_ep_attach(struct weft_ep *ep, const struct weft_ep_ops *ops, void *impl);

/*
 * Context: the calls below are made under the endpoint's lock, or from the provider's endpoint
 * operation. Only the calls that say what they return can fail.
 */

/** weft_ep_kind() - Return the kind: WEFT_EP_ADDRESSED, but for shared contexts and FI_EP_MSG. */
WEFT_API enum weft_ep_kind weft_ep_kind(const struct weft_ep *ep);

/** weft_ep_info() - Return the fi_info that @ep was opened with, valid until fi_setname(). */
WEFT_API const struct fi_info *weft_ep_info(const struct weft_ep *ep);

/** weft_ep_log() - Return the name and subsystem that @ep logs under, valid while @ep is open. */
WEFT_API const struct weft_log *weft_ep_log(const struct weft_ep *ep);

/** weft_ep_loop() - Return the event loop of @ep, valid while @ep is open. */
WEFT_API struct weft_loop *weft_ep_loop(struct weft_ep *ep);

/** weft_ep_domain() - Return the state that weft_domain_ops made for @ep's domain, or NULL. */
WEFT_API void *weft_ep_domain(const struct weft_ep *ep);

/** weft_ep_av() - Return the address vector, or NULL. WEFT_EP_ADDRESSED has one once enabled. */
WEFT_API struct weft_av *weft_ep_av(const struct weft_ep *ep);

/** weft_ep_wish() - Write the normalised address that @ep is to have, or zeros if any will do. */
WEFT_API void weft_ep_wish(const struct weft_ep *ep, union weft_addr *name);

/**
 * weft_ep_peer() - Copy out the address that an operation on an addressed endpoint names.
 *
 * Return: 0, or -FI_EINVAL, logged, if @index is neither inserted nor a group joined for sending.
 */
WEFT_API int weft_ep_peer(struct weft_ep *ep, fi_addr_t index, union weft_addr *addr);

/** weft_ep_run_loop() - Run the callbacks of ready descriptors and due timers, without blocking. */
WEFT_API void weft_ep_run_loop(struct weft_ep *ep);

/**
 * weft_ep_pace_loop() - Run the loop about every 100 us, and after a sleep.
 *
 * This is for a provider that polls a device. @idle says that this progress call found nothing.
 */
WEFT_API void weft_ep_pace_loop(struct weft_ep *ep, bool idle);

/** weft_portal_state() - Return the place of the provider's own pointer, which starts as NULL. */
WEFT_API void **weft_portal_state(struct weft_portal *portal);

/** weft_portal_attributes() - Return the fi_info that a portal was opened with. */
WEFT_API const struct fi_info *weft_portal_attributes(const struct weft_portal *portal);

/** weft_portal_receiver() - Return the shared receive context that @portal is or uses, or NULL. */
WEFT_API struct weft_portal *weft_portal_receiver(struct weft_portal *portal);

/** weft_portal_is_counted() - Tell whether a counter waits for an operation with these flags. */
WEFT_API bool weft_portal_is_counted(const struct weft_portal *portal, uint64_t flags);

/**
 * weft_portal_enter() - Begin a call of an extension: take the lock of @fid's endpoint.
 *
 * Context: no lock held.
 * Return: the portal, and in @impl what was attached; or NULL if @fid is not one of @provider's.
 */
WEFT_API struct weft_portal *weft_portal_enter(struct fid_ep *fid, const char *provider,
					       void **impl);

/** weft_portal_leave() - End the call that weft_portal_enter() began, and release the lock. */
WEFT_API void weft_portal_leave(struct weft_portal *portal);

/**
 * weft_portal_send() - fi_sendmsg() for an extension, whose weft_op carries @extra.
 *
 * Context: no lock held. FI_TRIGGER is refused.
 * Return: as fi_sendmsg().
 */
WEFT_API ssize_t weft_portal_send(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags,
				  const void *extra);

/**
 * weft_portal_complete() - End an operation, or report a peer's RMA operation.
 *
 * The entry's flags are those of its weft_op: they pick the queue and the counter, say whether
 * success is reported, and are trimmed to what a completion shows. @error is NULL on success.
 */
WEFT_API void weft_portal_complete(struct weft_portal *portal,
				   const struct weft_completion *completion,
				   const struct weft_error *error);

/**
 * weft_ep_announce_call() - Tell the application of a connection request at a passive endpoint.
 *
 * Return: 0; or -FI_ECONNREFUSED past the backlog or -FI_ENOMEM, and @call is then not kept.
 */
WEFT_API int weft_ep_announce_call(struct weft_ep *ep, void *call, const union weft_addr *own,
				   const union weft_addr *initiator, const void *data, size_t len);

/** weft_portal_connected() - Report that a connection is made, with the peer's private data. */
WEFT_API void weft_portal_connected(struct weft_portal *portal, const void *data, size_t len);

/** weft_portal_ended() - Report that a connection has ended, or with @error why it was not made. */
WEFT_API void weft_portal_ended(struct weft_portal *portal, const struct weft_error *error);

#endif
