/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints, and what they are bound to. */
#include "test/aries/model/model.h"

gni_return_t GNI_EpCreate(gni_nic_handle_t nic, gni_cq_handle_t source_cq, gni_ep_handle_t *out)
{
	struct aries_ep *ep;
	gni_return_t ret;

	model_enter();
	if (!is_a(nic, KIND_NIC) || !out)
		return model_leave(GNI_RC_INVALID_PARAM);
	ret = source_cq ? cq_take_role(source_cq, nic, true) : GNI_RC_SUCCESS;
	if (ret)
		return model_leave(ret);
	ep = object_new(sizeof(*ep), KIND_EP, &nic->eps);
	if (!ep)
		return model_leave(GNI_RC_ERROR_NOMEM);
	ep->nic = nic;
	ep->cq = source_cq;
	ep->remote_event = nic->cdm->id;
	weft_list_init(&ep->swapping);
	if (source_cq)
		source_cq->users++;
	*out = ep;
	return model_leave(GNI_RC_SUCCESS);
}

void ep_free(struct aries_ep *ep)
{
	datagram_drop(ep);
	host_forget(&ep->peer);
	object_free(&ep->object);
}

static gni_return_t check_idle(const struct aries_ep *ep)
{
	if (!is_a(ep, KIND_EP))
		return GNI_RC_INVALID_PARAM;
	if (ep->in_flight || ep->datagram)
		return violation(5, GNI_RC_NOT_DONE, "an endpoint still has work in flight");
	return GNI_RC_SUCCESS;
}

gni_return_t GNI_EpDestroy(gni_ep_handle_t ep)
{
	gni_return_t ret;

	model_enter();
	ret = check_idle(ep);
	if (!ret && ep->cq)
		ep->cq->users--;
	if (!ret)
		ep_free(ep);
	return model_leave(ret);
}

gni_return_t GNI_EpBind(gni_ep_handle_t ep, uint32_t remote_addr, uint32_t remote_id)
{
	model_enter();
	if (!is_a(ep, KIND_EP))
		return model_leave(GNI_RC_INVALID_PARAM);
	if (ep->bound || ep->datagram)
		return model_leave(violation(5, GNI_RC_INVALID_STATE, "an endpoint is not free"));
	ep->bound = true;
	ep->peer_addr = remote_addr;
	ep->peer_id = remote_id;
	return model_leave(GNI_RC_SUCCESS);
}

gni_return_t GNI_EpUnbind(gni_ep_handle_t ep)
{
	gni_return_t ret;

	model_enter();
	ret = check_idle(ep);
	if (!ret) {
		ep->bound = ep->has_mailbox = false;
		host_forget(&ep->peer);
	}
	return model_leave(ret);
}

gni_return_t GNI_EpSetEventData(gni_ep_handle_t ep, uint32_t local_event, uint32_t remote_event)
{
	model_enter();
	if (!is_a(ep, KIND_EP))
		return model_leave(GNI_RC_INVALID_PARAM);
	ep->local_event = local_event;
	ep->remote_event = remote_event;
	return model_leave(GNI_RC_SUCCESS);
}
