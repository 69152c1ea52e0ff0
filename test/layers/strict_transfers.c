/* SPDX-License-Identifier: BSD-2-Clause */
/* The strict provider's rules for buffers, contexts and the depth of queues. */
#include "test/layers/strict.h"

#define SCRIBBLE 0xa5
#define LONG_INJECT "an inject is longer than inject_size"
#define NOT_CONNECTED "a transfer was posted before FI_CONNECTED"

static bool is_scribbled(const uint8_t *context)
{
	for (size_t i = 0; i < sizeof(struct fi_context2); i++)
		if (context[i] != SCRIBBLE)
			return false;
	return true;
}

void strict_release(struct operation *op)
{
	if (!op->ep)
		return;
	if (!is_scribbled(op->context))
		strict_complain(0, "a context was changed while its operation was under way");
	memset(op->context, ~SCRIBBLE, sizeof(struct fi_context2));
	--*(op->receives ? &op->ep->receiving : &op->ep->sending);
	op->region->users--;
	op->ep = NULL;
}

static int check_buffer(struct object *domain, uintptr_t buf, size_t len, const void *desc,
			uint64_t access)
{
	weft_list_for_each(node, &domain->children) {
		const struct object *mr = child_of(node);

		if (mr != desc || mr->fid.fclass != FI_CLASS_MR)
			continue;
		if (buf < mr->base || buf + len > mr->base + mr->len)
			return strict_complain(FI_EINVAL, "a buffer lies outside its region");
		if (!(mr->access & access))
			return strict_complain(FI_EACCES, "a region lacks the access bit");
		return 0;
	}
	return strict_complain(FI_EINVAL, "a descriptor is no open region's");
}

/* Return 0 and an operation for end_post(), or an error. */
static int begin_post(struct object *ep, const void *buf, size_t len, void *desc, uint64_t access,
		      void *context, struct operation **op)
{
	bool receives = access == FI_RECV;
	size_t *depth = receives ? &ep->receiving : &ep->sending;
	int ret = check_buffer(ep->parent, (uintptr_t)buf, len, desc, access);

	if (ret)
		return ret;
	if (!receives && !ep->connected)
		return strict_complain(FI_EOPBADSTATE, NOT_CONNECTED);
	if (len > STRICT_MSG_MAX)
		return strict_complain(FI_EMSGSIZE, "a transfer is longer than max_msg_size");
	if (!context)
		return strict_complain(FI_EINVAL, "an operation has no context");
	if (*depth == (receives ? STRICT_RX_SIZE : STRICT_TX_SIZE))
		return -FI_EAGAIN;
	++*depth;
	object_of(desc)->users++;
	*op = strict_alloc(sizeof(**op));
	**op = (struct operation){
		.ep = ep, .region = desc, .context = context, .receives = receives
	};
	memset(context, SCRIBBLE, sizeof(struct fi_context2));
	weft_list_append(&ep->parent->posted, &(*op)->node);
	return 0;
}

static ssize_t end_post(struct operation *op, ssize_t ret)
{
	if (ret) {
		strict_release(op);
		weft_list_unlink(&op->node);
		free(op);
	}
	return ret;
}

static ssize_t post_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t addr,
			 void *context)
{
	struct object *ep = object_of(fid);
	struct operation *op = NULL;
	int ret;

	strict_pump(ep->parent); /* It comes too late for what is here already. */
	ret = begin_post(ep, buf, len, desc, FI_RECV, context, &op);
	return op ? end_post(op, fi_recv(ep->inner, buf, len, NULL, addr, op)) : ret;
}

static ssize_t post_message(struct fid_ep *fid, const struct fi_msg *given, uint64_t flags)
{
	struct object *ep = object_of(fid);
	struct operation *op = NULL;
	struct fi_msg msg = *given;
	int ret;

	if (msg.iov_count != 1)
		return -FI_ENOSYS;
	if (flags & FI_INJECT && msg.msg_iov->iov_len > STRICT_INJECT_SIZE)
		return strict_complain(FI_EMSGSIZE, LONG_INJECT);
	ret = begin_post(ep, msg.msg_iov->iov_base, msg.msg_iov->iov_len,
			 msg.desc ? *msg.desc : NULL, FI_SEND, msg.context, &op);
	if (!op)
		return ret;
	msg.desc = NULL;
	msg.context = op;
	ret = (int)end_post(op, fi_sendmsg(ep->inner, &msg, flags));
	ep->ends_with_inject &= !!ret;
	return ret;
}

static ssize_t post_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			 fi_addr_t addr, void *context)
{
	struct fi_msg msg = { &(struct iovec){ (void *)buf, len }, &desc, 1, addr, context, 0 };

	return post_message(fid, &msg, FI_COMPLETION);
}

static ssize_t post_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t addr)
{
	struct object *ep = object_of(fid);
	ssize_t ret;

	if (!ep->connected)
		return strict_complain(FI_EOPBADSTATE, NOT_CONNECTED);
	if (len > STRICT_INJECT_SIZE)
		return strict_complain(FI_EMSGSIZE, LONG_INJECT);
	ret = ep->sending == STRICT_TX_SIZE ? -FI_EAGAIN : fi_inject(ep->inner, buf, len, addr);
	ep->ends_with_inject |= !ret;
	if (strict_lacks("processor"))
		nanosleep(&(struct timespec){ .tv_nsec = 60000000 }, NULL);
	return ret;
}

static ssize_t post_access(struct object *ep, struct fi_msg_rma msg, uint64_t flags,
			   uint64_t access)
{
	struct operation *op = NULL;
	int ret;

	if (msg.iov_count != 1)
		return -FI_ENOSYS;
	ret = begin_post(ep, msg.msg_iov->iov_base, msg.msg_iov->iov_len,
			 msg.desc ? *msg.desc : NULL, access, msg.context, &op);
	if (!op)
		return ret;
	msg.desc = NULL;
	msg.context = op;
	return end_post(op, (access == FI_READ ? fi_readmsg : fi_writemsg)(ep->inner, &msg, flags));
}

static ssize_t post_read(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_access(object_of(fid), *msg, flags, FI_READ);
}

static ssize_t post_write(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_access(object_of(fid), *msg, flags, FI_WRITE);
}

struct fi_ops_msg strict_msg_ops = { .size = sizeof(strict_msg_ops),
				     .recv = post_recv,
				     .send = post_send,
				     .sendmsg = post_message,
				     .inject = post_inject };
struct fi_ops_rma strict_rma_ops = { .size = sizeof(strict_rma_ops),
				     .readmsg = post_read,
				     .writemsg = post_write };
