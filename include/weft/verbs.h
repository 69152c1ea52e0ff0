/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the verbs provider's FI_EP_MSG has beyond the OFI API: the rest of NetworkDirect's endpoint
 * operations. The header needs no Weft library at link time:
 *
 *	struct weft_verbs_ops *verbs;
 *
 *	if (!fi_open_ops(&ep->fid, WEFT_VERBS_OPS, 0, (void **)&verbs, NULL))
 *		verbs->flush(ep);
 *
 * One table serves every connected endpoint. Each call returns 0 or a negative FI_E* code, whose
 * cause is logged. A refusal changes nothing.
 *
 * Context: each call counts, for threading, as one on the endpoint that it is given.
 */
#ifndef WEFT_VERBS_H
#define WEFT_VERBS_H

#include <stdbool.h>

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#define WEFT_VERBS_OPS "weft_verbs"

/* What a send may add. */
#define WEFT_VERBS_SOLICIT 1U	 /* Wake a peer that waits for solicited messages alone. */
#define WEFT_VERBS_INVALIDATE 2U /* Close the peer's window that has the key. */

/*
 * The exact flags of the entry for a memory window that the peer closed. The entry is on the
 * receive CQ, just before the message's. Its op_context is the window's, and its data the key.
 */
#define WEFT_VERBS_INVALIDATED (FI_RMA | FI_REMOTE_CQ_DATA)

struct weft_verbs_window;

/* A bound memory window for the peer, in NetworkDirect's layout. Every member is big-endian. */
struct weft_verbs_descriptor {
	uint8_t base[8], length[8], token[4];
};

struct weft_verbs_limits {
	size_t size;	    /* The caller sets this to sizeof(struct weft_verbs_limits). */
	size_t inline_size; /* Sends and writes up to this size are copied: no descriptors. */
	/* Reads and atomics in flight: as wanted until FI_CONNECTED, and then as agreed. */
	size_t inbound_reads, outbound_reads;
	bool has_windows, has_solicited_wakeups;
};

struct weft_verbs_ops {
	size_t size;
	int (*query)(struct fid_ep *ep, struct weft_verbs_limits *limits);
	/* Before fi_connect() or fi_accept(). The limits are cut to what device and peer allow. */
	int (*set_read_limits)(struct fid_ep *ep, size_t inbound, size_t outbound);
	/*
	 * Before fi_enable(), and with no shared receive context: a thread that sleeps is not woken
	 * for this endpoint's receives, unless they were solicited or have failed.
	 */
	int (*wake_only_if_solicited)(struct fid_ep *ep);

	/* fi_sendmsg() with @extras. Invalidating excludes FI_REMOTE_CQ_DATA. */
	ssize_t (*sendmsg)(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags,
			   unsigned int extras, uint64_t key);
	/* In a batch, requests may be held as if each had FI_MORE. Progress submits them too. */
	int (*start_batch)(struct fid_ep *ep);
	int (*submit_batch)(struct fid_ep *ep);
	/* End the connection. Each outstanding request has its FI_ECANCELED entry on return. */
	int (*flush)(struct fid_ep *ep);

	/*
	 * A memory window belongs to the endpoint's domain, and starts unbound. It may be closed
	 * through any endpoint there, and goes with the domain otherwise. Closing kills its key at
	 * once. A request on the window that the device has yet to carry out then fails, and ends
	 * its connection.
	 * -FI_EOPNOTSUPP: the device has no windows.
	 */
	int (*open_window)(struct fid_ep *ep, struct weft_verbs_window **window, void *context);
	int (*close_window)(struct fid_ep *ep, struct weft_verbs_window *window);
	/*
	 * Bind and invalidate are queued like sends, with @flags of FI_COMPLETION, FI_FENCE and
	 * FI_MORE, and complete with the flag FI_SEND alone.
	 *
	 * Bind opens part of @mr to this endpoint's peer, for @access of FI_REMOTE_READ and
	 * FI_REMOTE_WRITE. Writing needs a region that has FI_RECV, FI_READ or FI_REMOTE_WRITE.
	 * @descriptor is filled on return. The region cannot be closed until the window is
	 * invalidated or closed, or the connection ends.
	 */
	ssize_t (*bind)(struct fid_ep *ep, struct weft_verbs_window *window, struct fid_mr *mr,
			const void *buf, size_t len, uint64_t access, uint64_t flags, void *context,
			struct weft_verbs_descriptor *descriptor);
	ssize_t (*invalidate)(struct fid_ep *ep, struct weft_verbs_window *window, uint64_t flags,
			      void *context);
};

/** weft_verbs_number() - Read a member of a descriptor, which is @len bytes long. */
static inline uint64_t weft_verbs_number(const uint8_t *bytes, size_t len)
{
	uint64_t number = 0;

	while (len--)
		number = number << 8 | *bytes++;
	return number;
}

/**
 * weft_verbs_locate() - Make the range for a read or a write of @len bytes, @offset into a window.
 *
 * Return: 0, or -FI_EINVAL if the bytes do not lie within the window.
 */
static inline int weft_verbs_locate(const struct weft_verbs_descriptor *window, uint64_t offset,
				    size_t len, struct fi_rma_iov *range)
{
	uint64_t base = weft_verbs_number(window->base, sizeof(window->base));
	uint64_t length = weft_verbs_number(window->length, sizeof(window->length));

	if (offset > length || len > length - offset || length > UINT64_MAX - base)
		return -FI_EINVAL;
	range->addr = base + offset;
	range->len = len;
	range->key = weft_verbs_number(window->token, sizeof(window->token));
	return 0;
}

#endif
