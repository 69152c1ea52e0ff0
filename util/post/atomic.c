/* SPDX-License-Identifier: BSD-2-Clause */
/* The ten forms of atomic operation, each turned into one checked weft_op, and their queries. */
#include "util/info/names.h"
#include "util/post/post.h"

#define AS_MANY SIZE_MAX /* A range with this count has as many elements as the operands. */

struct ioc_list {
	const struct fi_ioc *ioc;
	size_t count;
};

/* What the forms add to a struct fi_msg_atomic. */
struct extras {
	enum weft_atomic_form form;
	struct ioc_list compare, result;
	void **result_desc;
};

#define PLAIN() (&(struct extras){ .form = WEFT_ATOMIC_PLAIN })
#define FETCH(list, count, descs) \
	(&(struct extras){ WEFT_ATOMIC_FETCH, { 0 }, { list, count }, descs })
#define COMPARE(compares, compare_count, results, result_count, descs) \
	(&(struct extras){ WEFT_ATOMIC_COMPARE,                        \
			   { compares, compare_count },                \
			   { results, result_count },                  \
			   descs })
#define IOC(buf, count) (&(struct fi_ioc){ (void *)(buf), count })

static size_t bytes_of(size_t count, size_t size)
{
	return weft_min(count, WEFT_ATOMIC_MAX + 1) * size; /* No overflow, yet still too much. */
}

static int convert(struct fid_ep *fid, struct ioc_list list, size_t size, struct iovec *iov,
		   size_t *len)
{
	size_t limit = weft_portal_info(weft_handle_of(fid)->portal)->tx_attr->iov_limit;

	for (size_t i = 0; list.ioc && i < weft_min(list.count, WEFT_IOV_MAX); i++)
		iov[i] = (struct iovec){ list.ioc[i].addr, bytes_of(list.ioc[i].count, size) };
	return weft_check_buffers(weft_post_log(fid), list.ioc ? iov : NULL, list.count,
				  weft_min(limit, WEFT_IOV_MAX), len);
}

/* A read has no operands, so its list may be absent; the results then give the count. */
static int convert_lists(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			 const struct extras *extras, size_t most, struct iovec *operands,
			 struct weft_access *access, size_t *len)
{
	size_t size = weft_atomic_size(msg->datatype), compare_len, result_len;
	int ret = convert(fid, extras->compare, size, access->compare, &compare_len);

	if (ret || (ret = convert(fid, extras->result, size, access->result, &result_len)))
		return ret;
	access->compare_count = extras->compare.count;
	access->result_count = extras->result.count;
	*len = 0;
	if (msg->op != FI_ATOMIC_READ)
		ret = convert(fid, (struct ioc_list){ msg->msg_iov, msg->iov_count }, size,
			      operands, len);
	else
		*len = result_len;
	if (ret)
		return ret;
	if (*len > most * size)
		return weft_refuse(weft_post_log(fid), FI_EMSGSIZE,
				   "an atomic operation takes at most %zu such elements", most);
	if ((extras->form != WEFT_ATOMIC_PLAIN && result_len < *len) ||
	    (extras->form == WEFT_ATOMIC_COMPARE && compare_len < *len))
		return weft_refuse(weft_post_log(fid), FI_EINVAL,
				   "there are fewer results or comparands than operands");
	return 0;
}

static int convert_ranges(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			  struct weft_access *access, size_t len)
{
	int ret = weft_check_range_count(fid, msg->rma_iov, msg->rma_iov_count);
	size_t total = 0;

	access->range_count = ret ? 0 : msg->rma_iov_count;
	for (size_t i = 0; i < access->range_count; i++) {
		const struct fi_rma_ioc *range = &msg->rma_iov[i];

		access->ranges[i] = (struct fi_rma_iov){
			range->addr,
			range->count == AS_MANY ?
				len :
				bytes_of(range->count, weft_atomic_size(msg->datatype)),
			range->key
		};
		total += access->ranges[i].len;
	}
	if (!ret && total != len)
		return weft_refuse(weft_post_log(fid), FI_EINVAL,
				   "the operands have %zu bytes, and the remote ranges %zu", len,
				   total);
	return ret;
}

static WEFT_INLINE uint64_t flags_for(const struct extras *extras, uint64_t flags)
{
	return flags | FI_ATOMIC | (extras->form == WEFT_ATOMIC_PLAIN ? FI_WRITE : FI_READ);
}

static WEFT_NOINLINE ssize_t post_in_full(struct fid_ep *fid, const struct fi_msg_atomic *msg,
					  const struct extras *extras, uint64_t flags)
{
	struct iovec operands[WEFT_IOV_MAX];
	struct weft_access access;
	struct weft_op op = {
		.flags = flags_for(extras, flags),
		.iov = operands,
		.iov_count = msg->op == FI_ATOMIC_READ ? 0 : msg->iov_count,
		.addr = msg->addr,
		.data = msg->data,
		.context = msg->context,
		.access = &access,
		.desc = msg->desc,
	};
	size_t most = weft_domain_atomic_count(weft_handle_of(fid)->portal->ep->domain,
					       msg->datatype, msg->op, extras->form);
	int ret;

	if (!most)
		return weft_refuse(weft_post_log(fid), FI_EOPNOTSUPP, "this call has no %s on %s",
				   weft_name(FI_TYPE_ATOMIC_OP, msg->op),
				   weft_name(FI_TYPE_ATOMIC_TYPE, msg->datatype));
	ret = convert_lists(fid, msg, extras, most, operands, &access, &op.len);
	if (ret || (ret = convert_ranges(fid, msg, &access, op.len)))
		return ret;
	access.datatype = msg->datatype;
	access.op = msg->op;
	access.result_desc = extras->result_desc;
	return weft_post_transmit(fid, &op);
}

/* The one buffer of a list, if that has @count elements; else NULL. */
static WEFT_INLINE void *only_buffer(struct ioc_list list, size_t count)
{
	return list.count == 1 && list.ioc && list.ioc->count == count ? list.ioc->addr : NULL;
}

static WEFT_INLINE bool try_short(struct fid_ep *fid, const struct fi_msg_atomic *msg,
				  const struct extras *extras, uint64_t flags)
{
	bool fetches = extras->form != WEFT_ATOMIC_PLAIN, only_reads = msg->op == FI_ATOMIC_READ;
	struct ioc_list operands = { msg->msg_iov, msg->iov_count };
	struct ioc_list first = fetches ? extras->result : operands;
	const struct fi_rma_ioc *range = msg->rma_iov;
	void *data, *compare, *result;
	size_t count;

	if (first.count != 1 || !first.ioc || msg->rma_iov_count != 1 || !range ||
	    !weft_atomic_is_valid(msg->datatype, msg->op, extras->form))
		return false;
	count = first.ioc->count;
	data = only_reads ? NULL : only_buffer(operands, count);
	compare = only_buffer(extras->compare, count);
	result = only_buffer(extras->result, count);
	return (data || only_reads) && (result || !fetches) &&
	       (compare || extras->form != WEFT_ATOMIC_COMPARE) &&
	       (range->count == AS_MANY || range->count == count) &&
	       weft_post_short(fid, &(struct weft_short_access){
					    .flags = flags_for(extras, flags),
					    .len = bytes_of(count, weft_atomic_size(msg->datatype)),
					    .peer = msg->addr,
					    .addr = range->addr,
					    .key = range->key,
					    .data = data,
					    .compare = compare,
					    .result = result,
					    .datatype = (uint8_t)msg->datatype,
					    .op = (uint8_t)msg->op,
					    .context = msg->context });
}

/* As a macro this gives each of the two its own lists, so the fast path never builds them. */
#define POST(fid, msg, extras, flags) \
	(try_short(fid, msg, extras, flags) ? 0 : post_in_full(fid, msg, extras, flags))

static ssize_t post_call(struct fid_ep *fid, const char *call, const struct fi_msg_atomic *msg,
			 const struct extras *extras, uint64_t flags)
{
	int ret = weft_check_tx_call(fid, call, msg, &flags, 0);

	return ret ? ret : POST(fid, msg, extras, flags | WEFT_MAY_REPORT);
}

/* The arguments that name the target and the operation, in the order that every form has them. */
#define TARGET_PARAMETERS \
	fi_addr_t peer, uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op
#define MSG(list, descs, count, context)                                                       \
	(&(struct fi_msg_atomic){ list, descs, count, peer,                                    \
				  &(struct fi_rma_ioc){ addr, AS_MANY, key }, 1, datatype, op, \
				  context, 0 })

static ssize_t atomic_write(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			    TARGET_PARAMETERS, void *context)
{
	return POST(fid, MSG(IOC(buf, count), &desc, 1, context), PLAIN(), weft_tx_defaults(fid));
}

static ssize_t atomic_writev(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
			     size_t count, TARGET_PARAMETERS, void *context)
{
	return POST(fid, MSG(iov, desc, count, context), PLAIN(), weft_tx_defaults(fid));
}

static ssize_t atomic_writemsg(struct fid_ep *fid, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post_call(fid, "fi_atomicmsg", msg, PLAIN(), flags);
}

static ssize_t atomic_inject(struct fid_ep *fid, const void *buf, size_t count, TARGET_PARAMETERS)
{
	return POST(fid, MSG(IOC(buf, count), NULL, 1, NULL), PLAIN(), FI_INJECT);
}

static ssize_t atomic_fetch(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			    void *result, void *result_desc, TARGET_PARAMETERS, void *context)
{
	return POST(fid, MSG(IOC(buf, count), &desc, 1, context),
		    FETCH(IOC(result, count), 1, &result_desc), weft_tx_defaults(fid));
}

static ssize_t atomic_fetchv(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
			     size_t count, struct fi_ioc *results, void **result_desc,
			     size_t result_count, TARGET_PARAMETERS, void *context)
{
	return POST(fid, MSG(iov, desc, count, context), FETCH(results, result_count, result_desc),
		    weft_tx_defaults(fid));
}

static ssize_t atomic_fetchmsg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			       struct fi_ioc *results, void **result_desc, size_t result_count,
			       uint64_t flags)
{
	return post_call(fid, "fi_fetch_atomicmsg", msg, FETCH(results, result_count, result_desc),
			 flags);
}

static ssize_t atomic_compare(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			      const void *compare, void *compare_desc, void *result,
			      void *result_desc, TARGET_PARAMETERS, void *context)
{
	return POST(fid, MSG(IOC(buf, count), &desc, 1, context),
		    COMPARE(IOC(compare, count), 1, IOC(result, count), 1, &result_desc),
		    weft_tx_defaults(fid));
}

static ssize_t atomic_comparev(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
			       size_t count, const struct fi_ioc *compares, void **compare_desc,
			       size_t compare_count, struct fi_ioc *results, void **result_desc,
			       size_t result_count, TARGET_PARAMETERS, void *context)
{
	return POST(fid, MSG(iov, desc, count, context),
		    COMPARE(compares, compare_count, results, result_count, result_desc),
		    weft_tx_defaults(fid));
}

static ssize_t atomic_comparemsg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
				 const struct fi_ioc *compares, void **compare_desc,
				 size_t compare_count, struct fi_ioc *results, void **result_desc,
				 size_t result_count, uint64_t flags)
{
	return post_call(fid, "fi_compare_atomicmsg", msg,
			 COMPARE(compares, compare_count, results, result_count, result_desc),
			 flags);
}

/* A refusal here answers a question and is no fault, so it is not logged. */
static int query_endpoint(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
			  enum weft_atomic_form form, size_t *count)
{
	const struct weft_ep *ep = weft_handle_of(fid)->portal->ep;
	size_t most = ep->offered.caps & FI_ATOMIC ?
			      weft_domain_atomic_count(ep->domain, datatype, op, form) :
			      0;

	if (most && count)
		*count = most;
	return most ? 0 : -FI_EOPNOTSUPP;
}

static int write_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return query_endpoint(fid, datatype, op, WEFT_ATOMIC_PLAIN, count);
}

static int fetch_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return query_endpoint(fid, datatype, op, WEFT_ATOMIC_FETCH, count);
}

static int compare_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
			 size_t *count)
{
	return query_endpoint(fid, datatype, op, WEFT_ATOMIC_COMPARE, count);
}

const struct fi_ops_atomic weft_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_fetch,
	.readwritev = atomic_fetchv,
	.readwritemsg = atomic_fetchmsg,
	.compwrite = atomic_compare,
	.compwritev = atomic_comparev,
	.compwritemsg = atomic_comparemsg,
	.writevalid = write_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
