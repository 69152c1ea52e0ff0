/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Exposing memory to a peer for one transfer. Its key must die with the transfer, so it cannot come
 * from a cache. Where the device has memory windows, one is bound over a local registration, which
 * can be cached. Elsewhere the memory is registered anew.
 */
#include <stdlib.h>

#include "prov/rxm/rxm.h"

/* What the peer is told is a list of ranges, one for each buffer. */
#define RANGES_MAX (WEFT_RKEY_MAX / sizeof(struct fi_rma_iov))

/* The peer's access to one buffer. */
struct grant {
	struct fid_mr *region;
	struct weft_verbs_window *window;
};

struct exposed {
	struct rxm_conn *conn; /* Good while a memory window is open. */
	struct weft_list node;
	size_t binding; /* Only with has_ticket: binds that the device has yet to report. */
	bool has_ticket, is_concealed;
	size_t count;
	struct grant grants[RANGES_MAX];
};

struct bind {
	struct rxm_op op;
	struct exposed *exposed; /* Good until the connection is disconnected. */
};

static void close_window(struct rxm_conn *conn, struct grant *grant)
{
	if (grant->window)
		rxm_of_conn(conn)->verbs->close_window(conn->ep, grant->window);
	grant->window = NULL;
}

static void close_windows(struct exposed *exposed)
{
	for (size_t i = 0; i < exposed->count; i++)
		close_window(exposed->conn, &exposed->grants[i]);
	weft_list_remove(&exposed->node);
	exposed->binding = 0;
}

/*
 * Closing a window whose bind the device has yet to carry out would end the connection. That
 * is the price of closing a region, but a revoked ticket keeps the peer away for that short time.
 */
static void free_if_concealed(struct exposed *exposed)
{
	if (!exposed->is_concealed || exposed->binding)
		return;
	close_windows(exposed);
	while (exposed->count--)
		fi_close(&exposed->grants[exposed->count].region->fid);
	free(exposed);
}

void rxm_close_windows(struct rxm_conn *conn)
{
	weft_list_for_each(node, &conn->exposed) {
		struct exposed *exposed = weft_container_of(node, struct exposed, node);

		close_windows(exposed);
		free_if_concealed(exposed);
	}
}

void rxm_conceal(struct weft_link *link, void *handle)
{
	((struct exposed *)handle)->is_concealed = true;
	free_if_concealed(handle);
}

void rxm_on_bound(struct rxm_op *op)
{
	struct bind *bind = weft_container_of(op, struct bind, op);

	if (op->conn->base.state > WEFT_CONN_ENDING)
		return;
	bind->exposed->binding--;
	free_if_concealed(bind->exposed);
	weft_list_unlink(&op->node);
	free(bind);
}

void rxm_free_binds(struct rxm_conn *conn)
{
	weft_list_for_each(node, &conn->binding)
		free(weft_container_of(node, struct bind, op.node));
}

/*
 * The bind goes before the message that tells of it, on the same queue. A parent link may send that
 * by another rail. Some adapters bind no more than they can send.
 */
static bool can_bind(struct rxm_conn *conn, size_t len)
{
	const struct rxm *rxm = rxm_of_conn(conn);
	struct weft_verbs_limits limits = { .size = sizeof(limits) };

	return rxm->verbs && !rxm->link.parent && conn->base.state == WEFT_CONN_OPEN &&
	       len <= rxm->lower.info->ep_attr->max_msg_size &&
	       !rxm->verbs->query(conn->ep, &limits) && limits.has_windows;
}

static int post_bind(struct exposed *exposed, const struct iovec *iov, bool writable,
		     struct weft_verbs_descriptor *descriptor)
{
	struct grant *grant = &exposed->grants[exposed->count];
	struct rxm_conn *conn = exposed->conn;
	struct bind *bind = NULL;
	ssize_t ret;

	if (exposed->has_ticket) {
		bind = malloc(sizeof(*bind));
		if (!bind)
			return -FI_ENOMEM;
		*bind = (struct bind){ { .kind = RXM_BIND, .conn = conn }, exposed };
	}
	ret = rxm_of_conn(conn)->verbs->bind(conn->ep, grant->window, grant->region, iov->iov_base,
					     iov->iov_len,
					     writable ? FI_REMOTE_WRITE : FI_REMOTE_READ,
					     bind ? FI_COMPLETION : 0, bind, descriptor);
	if (ret || !bind) {
		free(bind);
		return (int)ret;
	}
	weft_list_append(&conn->binding, &bind->op.node);
	exposed->binding++;
	return 0;
}

static int expose_by_window(struct exposed *exposed, const struct iovec *iov, bool writable,
			    struct fi_rma_iov *range)
{
	struct grant *grant = &exposed->grants[exposed->count];
	struct rxm_conn *conn = exposed->conn;
	struct rxm *rxm = rxm_of_conn(conn);
	struct weft_verbs_descriptor descriptor;
	int ret = weft_lower_register(&rxm->lower, iov->iov_base, iov->iov_len,
				      writable ? FI_RECV : FI_SEND, &grant->region);

	if (ret)
		return ret;
	ret = rxm->verbs->open_window(conn->ep, &grant->window, NULL);
	if (!ret)
		ret = post_bind(exposed, iov, writable, &descriptor);
	if (!ret)
		return weft_verbs_locate(&descriptor, 0, iov->iov_len, range);
	close_window(conn, grant);
	fi_close(&grant->region->fid);
	return ret;
}

/* Fill the next grant. */
static int expose_buffer(struct exposed *exposed, const struct iovec *iov, bool writable,
			 struct fi_rma_iov *range)
{
	struct grant *grant = &exposed->grants[exposed->count];
	struct rxm_conn *conn = exposed->conn;
	struct weft_lower *lower = &rxm_of_conn(conn)->lower;
	bool by_address = lower->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;

	if (can_bind(conn, iov->iov_len) && !expose_by_window(exposed, iov, writable, range))
		return 0;
	if (weft_lower_register(lower, iov->iov_base, iov->iov_len,
				writable ? FI_REMOTE_WRITE : FI_REMOTE_READ, &grant->region))
		return -FI_ENOMEM;
	*range = (struct fi_rma_iov){ by_address ? (uintptr_t)iov->iov_base : 0, iov->iov_len,
				      fi_mr_key(grant->region) };
	return 0;
}

int rxm_expose(struct weft_channel *channel, struct weft_exposure *exposure)
{
	struct fi_rma_iov ranges[RANGES_MAX];
	struct exposed *exposed;

	/* Flow control may send many short messages by rendezvous: not worth registering. */
	if (!(rxm_of(channel->link)->lower.info->caps & FI_RMA) ||
	    (!exposure->lasting &&
	     weft_iov_len(exposure->iov, exposure->iov_count) <= RXM_EAGER_MAX) ||
	    exposure->iov_count * sizeof(*ranges) > weft_min(exposure->rkey_max, sizeof(ranges)))
		return -FI_EOPNOTSUPP;
	exposed = calloc(1, sizeof(*exposed));
	if (!exposed)
		return -FI_ENOMEM;
	exposed->conn = rxm_conn_of(channel);
	exposed->has_ticket = exposure->has_ticket;
	weft_list_append(&exposed->conn->exposed, &exposed->node);
	for (size_t i = 0; i < exposure->iov_count; i++) {
		if (!exposure->iov[i].iov_len)
			continue;
		if (expose_buffer(exposed, &exposure->iov[i], exposure->writable,
				  &ranges[exposed->count])) {
			rxm_conceal(channel->link, exposed);
			return -FI_ENOMEM;
		}
		exposed->count++;
	}
	memcpy(exposure->rkey, ranges, exposed->count * sizeof(*ranges));
	exposure->handle = exposed;
	return (int)(exposed->count * sizeof(*ranges));
}
