/* SPDX-License-Identifier: BSD-2-Clause */
/* What a post must be like, and what must be left alone while the NIC has it. */
#include "test/aries/model/model.h"

#define SUMMED 4096 /* Of each end of the BTE's source. */

enum call { CALL_FMA, CALL_RDMA, CALL_CHAIN };

static bool suits(enum call call, gni_post_type_t type)
{
	if (call == CALL_RDMA)
		return type == GNI_POST_RDMA_PUT || type == GNI_POST_RDMA_GET;
	return type == GNI_POST_FMA_PUT || type == GNI_POST_FMA_GET ||
	       (type == GNI_POST_AMO && call == CALL_FMA);
}

static bool uses_local_handle(const gni_post_descriptor_t *pd)
{
	return pd->type == GNI_POST_AMO ? amo_fetches(pd->amo_cmd) : pd->type != GNI_POST_FMA_PUT;
}

static gni_return_t check_shape(const gni_post_descriptor_t *pd, const struct move *move)
{
	size_t size = amo_size(pd->amo_cmd);

	if (pd->type == GNI_POST_AMO && !size)
		return violation(11, GNI_RC_INVALID_PARAM, "there is no such atomic command");
	if (pd->type == GNI_POST_AMO && (move->len != size || move->remote % size ||
					 (amo_fetches(pd->amo_cmd) && move->local % size)))
		return violation(3, GNI_RC_ALIGNMENT_ERROR, "an atomic is not one aligned element");
	if (move->len > UINT32_MAX || (!move->len && pd->type != GNI_POST_FMA_PUT))
		return violation(3, GNI_RC_INVALID_PARAM, "a transfer is empty, or too long");
	if (is_get(pd) && (move->remote | move->len | (model.gemini ? move->local : 0)) % 4)
		return violation(3, GNI_RC_ALIGNMENT_ERROR, "a GET is not of whole words");
	return GNI_RC_SUCCESS;
}

static gni_return_t check_move(const struct aries_nic *nic, const gni_post_descriptor_t *pd,
			       const struct move *move)
{
	gni_return_t ret;

	if (!is_a(move->ep, KIND_EP) || move->ep->nic != nic)
		return GNI_RC_INVALID_PARAM;
	if (!move->ep->bound)
		return violation(5, GNI_RC_INVALID_PARAM, "a post needs a bound endpoint");
	ret = check_shape(pd, move);
	if (!ret && uses_local_handle(pd) &&
	    !region_check(&nic->own, move->local_handle, move->local, move->len,
			  pd->type != GNI_POST_RDMA_PUT))
		ret = violation(4, GNI_RC_INVALID_PARAM, "local memory is not registered for that");
	return ret;
}

/* Return the next element. */
static const void *read_element(const gni_post_descriptor_t *pd, const void *element,
				struct move *move)
{
	const gni_ct_get_post_descriptor_t *get = element;
	const gni_ct_put_post_descriptor_t *put = element;

	if (is_get(pd)) {
		*move = (struct move){ get->ep_hndl,	  get->local_addr,     get->remote_addr,
				       get->length,	  get->local_mem_hndl, get->remote_mem_hndl,
				       .element = element };
		memcpy(&move->as_posted, get, sizeof(*get));
		return get->next_descr;
	}
	*move = (struct move){ put->ep_hndl,
			       put->local_addr,
			       put->remote_addr,
			       put->length,
			       .remote_handle = put->remote_mem_hndl,
			       .element = element };
	memcpy(&move->as_posted, put, sizeof(*put));
	return put->next_descr;
}

static gni_return_t read_moves(struct aries_ep *ep, const gni_post_descriptor_t *pd, enum call call,
			       struct move *moves, size_t *count)
{
	const void *element = call == CALL_CHAIN ? pd->next_descr : NULL;
	gni_return_t ret;

	moves[0] = (struct move){
		ep,	    pd->local_addr,	pd->remote_addr,
		pd->length, pd->local_mem_hndl, .remote_handle = pd->remote_mem_hndl
	};
	ret = check_move(ep->nic, pd, moves);
	for (*count = 1; !ret && element; ++*count) {
		if (*count == CHAIN_MAX)
			return violation(3, GNI_RC_INVALID_PARAM, "a chain is too long");
		element = read_element(pd, element, &moves[*count]);
		ret = check_move(ep->nic, pd, &moves[*count]);
	}
	return ret;
}

/* Tell whether @test holds for a post whose descriptor has not been given back. */
static bool any_post(struct aries_nic *nic, bool (*test)(const struct transfer *, const void *),
		     const void *arg)
{
	weft_list_for_each(node, &nic->flying)
		if (test(transfer_of(node), arg))
			return true;
	weft_list_for_each(at, &nic->cqs) {
		struct aries_cq *cq = weft_container_of(at, struct aries_cq, object.node);

		weft_list_for_each(node, &cq->raised)
			if (test(transfer_of(node), arg))
				return true;
		weft_list_for_each(node, &cq->taken)
			if (test(transfer_of(node), arg))
				return true;
	}
	return false;
}

static bool has_descriptor(const struct transfer *transfer, const void *pd)
{
	return transfer->pd == pd;
}

static bool has_handle(const struct transfer *transfer, const void *handle)
{
	for (size_t i = 0; i < transfer->move_count && uses_local_handle(&transfer->as_posted); i++)
		if (!memcmp(&transfer->moves[i].local_handle, handle, sizeof(gni_mem_handle_t)))
			return true;
	return false;
}

bool post_uses(struct aries_nic *nic, gni_mem_handle_t handle)
{
	return any_post(nic, has_handle, &handle);
}

static uint64_t source_sum(const gni_post_descriptor_t *pd)
{
	const uint8_t *bytes = pointer_to(pd->local_addr);
	uint64_t sum = 0;

	for (size_t i = 0; pd->type == GNI_POST_RDMA_PUT && i < weft_min(pd->length, SUMMED); i++)
		sum = (sum * 31 + bytes[i]) * 31 + bytes[pd->length - 1 - i];
	return sum;
}

void post_check_untouched(const struct transfer *transfer)
{
	const gni_post_descriptor_t *pd = &transfer->as_posted;
	size_t size = is_get(pd) ? sizeof(gni_ct_get_post_descriptor_t) :
				   sizeof(gni_ct_put_post_descriptor_t);

	if (memcmp((const void *)transfer->pd, (const void *)pd, sizeof(*pd)) != 0)
		flag(6, "a descriptor was changed while the NIC had it");
	for (size_t i = 1; i < transfer->move_count; i++)
		if (memcmp(transfer->moves[i].element, &transfer->moves[i].as_posted, size) != 0)
			flag(6, "an element of a chain was changed while the NIC had it");
	if (transfer->source_sum != source_sum(pd))
		flag(6, "the source of a PUT was changed while the BTE had it");
}

static gni_return_t check_head(struct aries_ep *ep, const gni_post_descriptor_t *pd, enum call call)
{
	if (!suits(call, pd->type))
		return violation(3, GNI_RC_INVALID_PARAM, "a post's type does not suit its call");
	if (!(pd->cq_mode & GNI_CQMODE_GLOBAL_EVENT) ||
	    (pd->cq_mode & GNI_CQMODE_LOCAL_EVENT &&
	     !(ep->nic->cdm->modes & GNI_CDM_MODE_DUAL_EVENTS)) ||
	    pd->dlvr_mode < GNI_DLVMODE_PERFORMANCE || pd->dlvr_mode > GNI_DLVMODE_IN_ORDER)
		return violation(3, GNI_RC_INVALID_PARAM, "a post's modes are wrong");
	if (any_post(ep->nic, has_descriptor, pd))
		return violation(6, GNI_RC_INVALID_PARAM, "a descriptor is posted twice");
	return cq_take_role(call == CALL_RDMA ? pd->src_cq_hndl : ep->cq, ep->nic, true);
}

static bool take_moves(struct transfer *transfer, const struct move *moves, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct move *move = &transfer->moves[transfer->move_count++];

		*move = moves[i];
		move->ep->in_flight++;
		if (transfer->pd->type != GNI_POST_FMA_PUT || !move->len)
			continue;
		move->copy = malloc(move->len);
		if (!move->copy)
			return false;
		memcpy(move->copy, pointer_to(move->local), move->len);
	}
	return true;
}

static gni_return_t post(struct aries_ep *ep, gni_post_descriptor_t *pd, enum call call)
{
	static struct move moves[CHAIN_MAX];
	enum aries_engine engine = call == CALL_RDMA	    ? ARIES_BTE :
				   pd->type == GNI_POST_AMO ? ARIES_AMO :
							      ARIES_FMA;
	bool in_focus = is_in_focus(pd->remote_addr);
	gni_return_t ret = check_head(ep, pd, call);
	struct transfer *transfer = NULL;
	struct aries_fault fault;
	size_t count;

	if (ret || (ret = read_moves(ep, pd, call, moves, &count)))
		return ret;
	fault = fault_for(engine, in_focus);
	if (fault.mishap != ARIES_REFUSE)
		transfer = transfer_new(ep, call == CALL_RDMA ? pd->src_cq_hndl : ep->cq, count);
	model.counters.refusals += in_focus && !transfer;
	if (!transfer)
		return GNI_RC_ERROR_RESOURCE;
	transfer->pd = pd;
	memcpy(&transfer->as_posted, pd, sizeof(*pd));
	transfer->source_sum = source_sum(pd);
	transfer->id = ep->local_event;
	transfer->fault = fault;
	transfer->in_focus = in_focus;
	if (!take_moves(transfer, moves, count)) {
		transfer_free(transfer);
		return GNI_RC_ERROR_RESOURCE;
	}
	model.counters.posts[engine] += in_focus;
	model.counters.links += in_focus ? count - 1 : 0;
	transfer_launch(transfer);
	model_keep_moving();
	return GNI_RC_SUCCESS;
}

static gni_return_t enter_and_post(struct aries_ep *ep, gni_post_descriptor_t *pd, enum call call)
{
	model_enter();
	return model_leave(is_a(ep, KIND_EP) && pd ? post(ep, pd, call) : GNI_RC_INVALID_PARAM);
}

gni_return_t GNI_PostFma(gni_ep_handle_t ep, gni_post_descriptor_t *pd)
{
	return enter_and_post(ep, pd, CALL_FMA);
}

gni_return_t GNI_PostRdma(gni_ep_handle_t ep, gni_post_descriptor_t *pd)
{
	return enter_and_post(ep, pd, CALL_RDMA);
}

gni_return_t GNI_CtPostFma(gni_ep_handle_t ep, gni_post_descriptor_t *pd)
{
	return enter_and_post(ep, pd, CALL_CHAIN);
}
