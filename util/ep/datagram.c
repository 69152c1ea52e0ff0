/* SPDX-License-Identifier: BSD-2-Clause */
/* The posted receives of an endpoint whose provider keeps none, and its undelivered datagrams. */
#include <weft/datagram.h>

#include "util/ep/portal.h"
#include "util/queue/cq.h"

#define RECEIVES_KEPT 1024

struct receive {
	struct weft_list node;
	struct weft_portal *portal;
	void *context;
	uint64_t flags;
	size_t len, iov_count;
	struct iovec iov[WEFT_IOV_MAX];
};

static struct receive *receive_of(struct weft_list *node)
{
	return weft_container_of(node, struct receive, node);
}

void weft_posted_init(struct weft_ep *ep)
{
	weft_list_init(&ep->posted);
	weft_pool_init(&ep->posted_pool, sizeof(struct receive), RECEIVES_KEPT);
}

int weft_posted_add(void *impl, const struct weft_op *op)
{
	struct weft_ep *ep = op->portal->ep;
	struct receive *receive = weft_pool_get(&ep->posted_pool);

	if (!receive)
		return -FI_ENOMEM;
	receive->portal = op->portal;
	receive->context = op->context;
	receive->flags = op->flags;
	receive->len = op->len;
	receive->iov_count = op->iov_count;
	weft_copy(receive->iov, op->iov, op->iov_count * sizeof(*op->iov));
	weft_list_append(&ep->posted, &receive->node);
	return 0;
}

/* Free a receive, and return its entry. */
static struct weft_completion take(struct weft_ep *ep, struct receive *receive, size_t len)
{
	struct weft_completion completion = {
		{ .op_context = receive->context, .flags = receive->flags, .len = len },
		FI_ADDR_NOTAVAIL
	};

	weft_list_unlink(&receive->node);
	weft_pool_put(&ep->posted_pool, receive);
	return completion;
}

void weft_posted_drop(struct weft_ep *ep, const struct weft_portal *portal)
{
	weft_list_for_each(node, &ep->posted)
		if (receive_of(node)->portal == portal)
			take(ep, receive_of(node), 0);
}

void weft_posted_cancel(void *impl, struct weft_portal *portal, void *context)
{
	weft_list_for_each(node, &portal->ep->posted) {
		struct receive *receive = receive_of(node);
		struct weft_completion completion;

		if (receive->portal != portal || receive->context != context)
			continue;
		completion = take(portal->ep, receive, 0);
		weft_portal_complete(portal, &completion,
				     &(struct weft_error){ .err = FI_ECANCELED });
		return;
	}
}

size_t weft_ep_posted(struct weft_ep *ep, struct iovec **lists, size_t *counts, size_t max)
{
	size_t found = 0;

	for (struct weft_list *node = ep->posted.next; node != &ep->posted && found < max;
	     node = node->next, found++) {
		if (lists) {
			lists[found] = receive_of(node)->iov;
			counts[found] = receive_of(node)->iov_count;
		}
	}
	return found;
}

void weft_ep_received(struct weft_ep *ep, size_t len, const union weft_addr *sender)
{
	struct receive *receive = receive_of(ep->posted.next);
	struct weft_portal *portal = receive->portal;
	size_t kept = weft_min(len, receive->len);
	struct weft_completion completion = take(ep, receive, kept);
	union weft_addr source;
	bool named = sender && ep->info->caps & FI_SOURCE &&
		     !weft_addr_import(ep->notation.format, &source, sender, sizeof(*sender));

	if (named)
		completion.source = weft_av_find(ep->av, &source);
	if (kept < len)
		weft_portal_complete(portal, &completion,
				     &(struct weft_error){ .err = FI_ETRUNC, .olen = len - kept });
	else if (named)
		weft_portal_complete_from(portal, &completion, &source);
	else
		weft_portal_complete(portal, &completion, NULL);
}

void weft_ep_unreachable(struct weft_ep *ep, const union weft_addr *peer, int err)
{
	const struct weft_portal *portal = ep->receivers;
	struct weft_cq *cq = portal->rx.cq ? portal->rx.cq : portal->tx.cq;
	struct weft_completion completion = { { .flags = FI_SEND }, FI_ADDR_NOTAVAIL };
	char name[WEFT_ADDR_TEXT_MAX];
	struct weft_error error = { .err = err, .data = name };
	union weft_addr addr;

	if (portal->muted || !cq ||
	    weft_addr_import(ep->notation.format, &addr, peer, sizeof(*peer)))
		return;
	error.data_size = weft_notation_write(ep->notation, &addr, name, sizeof(name));
	weft_cq_push_error(cq, &completion, &error);
}
