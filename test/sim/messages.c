/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Posting sends and receives, and judging each receive's entry by itself. A message is known by its
 * CQ data, which is its id; or else by its length, which no other such to its host has.
 */
#include "test/sim/sim.h"

#define PLAIN_SEND (FI_MSG | FI_TAGGED | FI_SEND | FI_REMOTE_CQ_DATA | FI_COMPLETION)

static struct op *message_by_len(size_t host, size_t len)
{
	for_each_op(op)
		if (op->kind == OP_SEND && op->peer == host && op->len == len &&
		    !(op->flags & FI_REMOTE_CQ_DATA))
			return op;
	return NULL;
}

/* The short forms have paths of their own. */
static ssize_t call_send(struct op *op, fi_addr_t addr)
{
	struct fid_ep *ep = op->node->ep;
	bool tagged = op->flags & FI_TAGGED, has_data = op->flags & FI_REMOTE_CQ_DATA;
	uint64_t flags = op->flags & ~(FI_MSG | FI_TAGGED | FI_SEND), id = id_of(op);

	if (!(op->flags & FI_COMPLETION) && tagged)
		return has_data ? fi_tinjectdata(ep, op->buf, op->len, id, addr, op->tag) :
				  fi_tinject(ep, op->buf, op->len, addr, op->tag);
	if (!(op->flags & FI_COMPLETION))
		return has_data ? fi_injectdata(ep, op->buf, op->len, id, addr) :
				  fi_inject(ep, op->buf, op->len, addr);
	if (op->flags & ~PLAIN_SEND || op->iov_count > 1)
		return tagged ? fi_tsendmsg(ep,
					    &(struct fi_msg_tagged){ op->iov, NULL, op->iov_count,
								     addr, op->tag, 0, op, id },
					    flags) :
				fi_sendmsg(ep,
					   &(struct fi_msg){ op->iov, NULL, op->iov_count, addr, op,
							     id },
					   flags);
	if (tagged)
		return has_data ? fi_tsenddata(ep, op->buf, op->len, NULL, id, addr, op->tag, op) :
				  fi_tsend(ep, op->buf, op->len, NULL, addr, op->tag, op);
	return has_data ? fi_senddata(ep, op->buf, op->len, NULL, id, addr, op) :
			  fi_send(ep, op->buf, op->len, NULL, addr, op);
}

struct op *post_send(struct node *node, size_t peer, size_t len, uint64_t flags, uint64_t tag)
{
	struct op *op = op_prepare(node, OP_SEND, peer, len);

	if (!op)
		return NULL;
	op->flags = flags | FI_SEND | (flags & FI_COMPLETION ? 0 : FI_INJECT) |
		    (chance(50) || message_by_len(peer, len) ? FI_REMOTE_CQ_DATA : 0);
	op->tag = flags & FI_TAGGED ? tag : 0;
	memcpy(op->buf, payload_of(id_of(op)), len);
	if (!op_posted(op, call_send(op, node->addrs[peer])))
		return NULL;
	if (!(op->flags & FI_COMPLETION))
		op_end(op, 0);
	else if (op->flags & FI_INJECT)
		op_release(op);
	return op;
}

static ssize_t call_receive(struct op *op)
{
	fi_addr_t addr = op->peer == ANY_HOST ? FI_ADDR_UNSPEC : op->node->addrs[op->peer];
	uint64_t flags = op->flags & ~(FI_MSG | FI_TAGGED | FI_RECV);
	struct fid_ep *ep = op->node->ep;

	if (!flags && op->iov_count == 1)
		return op->flags & FI_TAGGED ?
			       fi_trecv(ep, op->buf, op->len, NULL, addr, op->tag, op->ignore, op) :
			       fi_recv(ep, op->buf, op->len, NULL, addr, op);
	if (op->flags & FI_TAGGED)
		return fi_trecvmsg(ep,
				   &(struct fi_msg_tagged){ op->iov, NULL, op->iov_count, addr,
							    op->tag, op->ignore, op, 0 },
				   flags | FI_COMPLETION);
	return fi_recvmsg(ep, &(struct fi_msg){ op->iov, NULL, op->iov_count, addr, op, 0 },
			  flags | FI_COMPLETION);
}

struct op *post_receive(struct node *node, size_t peer, size_t len, uint64_t flags, uint64_t tag,
			uint64_t ignore)
{
	struct op *op = op_prepare(node, OP_RECEIVE, peer, len);

	if (!op)
		return NULL;
	op->flags = flags | FI_RECV;
	op->tag = flags & FI_TAGGED ? tag : 0;
	op->ignore = flags & FI_TAGGED ? ignore : 0;
	if (flags & FI_MULTI_RECV) {
		op->iov[0].iov_len = len;
		op->iov_count = 1;
	}
	return op_posted(op, call_receive(op)) ? op : NULL;
}

/* A claim has the context of its peek, so it is that operation again. */
void post_claim(struct op *peek, bool discards)
{
	struct op before = *peek;
	ssize_t ret;

	node_enter(peek->node);
	peek->flags = FI_TAGGED | FI_RECV | FI_CLAIM | (discards ? FI_DISCARD : 0);
	op_give_buffer(peek, chance(80) ? peek->claimed->len : draw_len());
	ret = call_receive(peek);
	trace("claim %s: %zd", op_describe(peek), ret);
	if (!ret) {
		peek->ended = 0;
		return;
	}
	require(ret == -FI_ENOMEM && peek->node->process.has_run_out, "%s is refused: %s",
		op_describe(peek), weft_strerror((int)ret));
	op_release(peek);
	*peek = before;
}

void cancel(struct op *op)
{
	trace("cancel #%zu", id_of(op));
	node_enter(op->node);
	if (!op->cancelled)
		op->cancelled = ++model.moment;
	require(!fi_cancel(&op->node->ep->fid, op), "fi_cancel has failed");
}

/* NULL if the entry has no message, or has failed and does not say which. */
static struct op *message_in(const struct op *op, const struct fi_cq_err_entry *entry)
{
	size_t host = host_at(op->node);
	struct op *message;

	if (entry->flags & FI_REMOTE_CQ_DATA) {
		message = entry->data < model.op_count ? &model.ops[entry->data] : NULL;
	} else if (!entry->err || (entry->err == FI_ETRUNC && entry->olen)) {
		message = message_by_len(host, entry->len + entry->olen);
	} else {
		return NULL;
	}
	require(message && message->kind == OP_SEND && message->peer == host &&
			!((message->flags ^ entry->flags) & FI_REMOTE_CQ_DATA),
		"%s has a message that nobody sent it", op_describe(op));
	require(matches(op, message) && entry->tag == message->tag, "%s does not match %s",
		op_describe(op), op_describe(message));
	return message;
}

static void require_data(struct op *op, struct op *message, const struct fi_cq_err_entry *entry)
{
	bool has_data = !(op->flags & (FI_PEEK | FI_DISCARD)), is_multi = op->flags & FI_MULTI_RECV;
	size_t len = has_data ? weft_min(message->len, op->len) : message->len;

	require(entry->len == len && (entry->err == FI_ETRUNC) == (len < message->len) &&
			(entry->olen == message->len - len || op->node->process.has_run_out),
		"%s has the wrong length of %s", op_describe(op), op_describe(message));
	if (!has_data)
		return;
	message->place = is_multi ? (uintptr_t)entry->buf - (uintptr_t)op->buf : 0;
	op->filled += len;
	require(message->place <= op->len - len && op->filled <= op->len &&
			!memcmp(op->buf + message->place, payload_of(id_of(message)), len) &&
			(is_multi || is_untouched(op->buf + len, op->len - len)),
		"%s has the wrong bytes of %s", op_describe(op), op_describe(message));
}

static void take(struct op *op, struct op *message, const struct fi_cq_err_entry *entry,
		 fi_addr_t source)
{
	struct node *node = op->node;

	if (op->claimed) {
		require(message == op->claimed, "%s has what it did not claim", op_describe(op));
	} else {
		require(!message->taker, "%s was delivered twice", op_describe(message));
		order_note(op, message);
	}
	if ((op->flags & (FI_PEEK | FI_CLAIM | FI_DISCARD)) != FI_PEEK)
		message->taker = op;
	if (op->flags & FI_CLAIM)
		op->claimed = message;
	message->is_received |= !entry->err && !(op->flags & (FI_PEEK | FI_DISCARD));
	if (entry->err && entry->err != FI_ETRUNC)
		message->is_spoilt = true;
	else
		require_data(op, message, entry);
	require(entry->err || node->av_changed > op->posted ||
			source == node->addrs[host_at(message->node)],
		"%s has the wrong source", op_describe(op));
}

/* No message in a buffer has been written over by another. */
static void require_whole(const struct op *buffer)
{
	for_each_op(op)
		require(op->taker != buffer || op->is_spoilt ||
				!memcmp(buffer->buf + op->place, payload_of(id_of(op)),
					weft_min(op->len, buffer->len)),
			"%s was written over", op_describe(op));
}

/* A receive has failed for a cancel. The entry says for which message only by its CQ data. */
static void require_cancelled(const struct op *receive, const struct op *message)
{
	bool any = false;

	for_each_op(op)
		any |= op->cancelled && matches(receive, op) && (!message || op == message) &&
		       (!op->ended || op->err);
	require(any, "%s has failed for a cancel that did not happen", op_describe(receive));
}

void receive_on_entry(struct op *op, const struct fi_cq_err_entry *entry, fi_addr_t source)
{
	bool is_multi = op->flags & FI_MULTI_RECV, releases = entry->flags & FI_MULTI_RECV;
	struct op *message = entry->flags & FI_RECV ? message_in(op, entry) : NULL;
	int err = entry->err;

	require(is_multi || (entry->flags & FI_RECV && !releases), "%s has the wrong flags",
		op_describe(op));
	if (err == FI_ECANCELED) {
		require(op->cancelled && !message, "%s was never cancelled", op_describe(op));
	} else if (err == FI_ENOMSG) {
		require(op->flags & FI_PEEK, "%s is no peek", op_describe(op));
	} else if (err == FI_ENODATA) {
		require_cancelled(op, message ? message : op->claimed);
	} else if (err && err != FI_ETRUNC) {
		require_excuse(op, err);
		op->node->has_lost_track |= !message && !op->claimed;
	} else if (err && !message) {
		require(op->node->process.has_run_out, "%s lacks its olen", op_describe(op));
		op->node->has_lost_track = true;
	}
	if (message || (op->claimed && err != FI_ETRUNC))
		take(op, message ? message : op->claimed, entry, source);
	if (releases)
		require_whole(op);
	if (releases || !is_multi)
		op_end(op, err);
	model.moment++;
}
