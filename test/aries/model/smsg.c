/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Short messages. A mailbox lies in its owner's own memory: a line to which the peer writes how
 * many of the owner's messages it has released, and then a slot for each credit. A message is
 * written as it is sent, and only its source event is delayed.
 */
#include "test/aries/model/model.h"

#define LINE 64
#define SHY_MAX 3

struct slot {
	uint64_t number; /* From 1. It is written last. */
	uint32_t len;
	uint8_t tag;
	uint8_t shy; /* How many more times it will not be found. */
	_Alignas(8) uint8_t bytes[];
};

static size_t slot_size(const gni_smsg_attr_t *attr)
{
	return sizeof(struct slot) + ((size_t)attr->msg_maxsize + 7) / 8 * 8;
}

static size_t mailbox_size(const gni_smsg_attr_t *attr)
{
	return LINE + attr->mbox_maxcredit * slot_size(attr);
}

static uint64_t mailbox_at(const gni_smsg_attr_t *attr)
{
	return (uintptr_t)attr->msg_buffer + attr->mbox_offset;
}

static uint64_t slot_at(const gni_smsg_attr_t *attr, uint64_t count)
{
	return mailbox_at(attr) + LINE + count % attr->mbox_maxcredit * slot_size(attr);
}

static bool is_valid(const gni_smsg_attr_t *attr)
{
	return attr && attr->msg_type == GNI_SMSG_TYPE_MBOX_AUTO_RETRANSMIT &&
	       attr->mbox_maxcredit && attr->msg_maxsize &&
	       attr->msg_maxsize <= GNI_SMSG_MAX_SIZE && mailbox_size(attr) <= UINT32_MAX;
}

gni_return_t GNI_SmsgBufferSizeNeeded(gni_smsg_attr_t *attr, unsigned int *bytes)
{
	if (!is_valid(attr) || !bytes)
		return GNI_RC_INVALID_PARAM;
	*bytes = (unsigned int)mailbox_size(attr);
	return GNI_RC_SUCCESS;
}

gni_return_t GNI_SmsgSetMaxRetrans(gni_nic_handle_t nic, uint16_t count)
{
	model_enter();
	return model_leave(is_a(nic, KIND_NIC) ? GNI_RC_SUCCESS : GNI_RC_INVALID_PARAM);
}

static gni_return_t check_mailbox(const struct aries_ep *ep, const gni_smsg_attr_t *attr)
{
	const struct region *region = region_check(&ep->nic->own, attr->mem_hndl, mailbox_at(attr),
						   mailbox_size(attr), true);

	if (!region || region->ring < 0)
		return violation(4, GNI_RC_INVALID_PARAM, "a mailbox is not registered with a CQ");
	if (attr->buff_size < mailbox_size(attr) || mailbox_at(attr) % LINE ||
	    *(uint64_t *)pointer_to(mailbox_at(attr)))
		return violation(8, GNI_RC_INVALID_PARAM, "a mailbox is short, unaligned or used");
	return GNI_RC_SUCCESS;
}

gni_return_t GNI_SmsgInit(gni_ep_handle_t ep, gni_smsg_attr_t *local, gni_smsg_attr_t *remote)
{
	gni_return_t ret;

	model_enter();
	if (!is_a(ep, KIND_EP) || !ep->cq || !is_valid(local) || !is_valid(remote))
		return model_leave(GNI_RC_INVALID_PARAM);
	if (!ep->bound)
		return model_leave(
			violation(5, GNI_RC_INVALID_STATE, "a mailbox needs a bound endpoint"));
	ret = check_mailbox(ep, local);
	if (!ret) {
		ep->local = *local;
		ep->remote = *remote;
		ep->sent = ep->released = 0;
		ep->has_mailbox = true;
		ep->has_message = ep->broken = false;
	}
	return model_leave(ret);
}

static gni_return_t check_channel(const struct aries_ep *ep)
{
	if (!is_a(ep, KIND_EP))
		return GNI_RC_INVALID_PARAM;
	return ep->has_mailbox ? GNI_RC_SUCCESS :
				 violation(5, GNI_RC_INVALID_STATE, "a message needs GNI_SmsgInit");
}

static enum verdict deliver(struct aries_ep *ep, const struct slot *slot)
{
	uint64_t at = slot_at(&ep->remote, ep->sent), rest = sizeof(slot->number);
	const struct region *region;
	enum verdict verdict =
		region_enter(ep, ep->remote.mem_hndl, at, slot_size(&ep->remote), true, &region);

	if (verdict)
		return verdict;
	if (host_write(&ep->peer, at + rest, &slot->len, sizeof(*slot) - rest + slot->len) &&
	    host_write(&ep->peer, at, &slot->number, rest))
		cq_announce(ep, region, GNI_CQ_EVENT_TYPE_SMSG);
	else
		verdict = VERDICT_GONE;
	host_unlock(&ep->peer);
	return verdict;
}

static gni_return_t send_slot(struct aries_ep *ep, struct slot *slot, uint32_t msg_id)
{
	uint64_t *released = pointer_to(mailbox_at(&ep->local));
	bool in_focus = is_in_focus(mailbox_at(&ep->remote));
	struct transfer *transfer;
	struct aries_fault fault;

	if (ep->sent - __atomic_load_n(released, __ATOMIC_ACQUIRE) >= ep->remote.mbox_maxcredit)
		return GNI_RC_NOT_DONE;
	fault = fault_for(ARIES_SMSG, in_focus);
	transfer = fault.mishap == ARIES_REFUSE ? NULL : transfer_new(ep, ep->cq, 0);
	if (!transfer)
		return GNI_RC_ERROR_RESOURCE;
	slot->number = ep->sent + 1;
	slot->shy = draw(8) ? 0 : (uint8_t)(1 + draw(SHY_MAX));
	transfer->id = msg_id;
	transfer->fault = fault;
	transfer->in_focus = in_focus;
	if (ep->broken)
		transfer->verdict = VERDICT_GONE;
	else if (fault.mishap == ARIES_DELAY || fault.mishap == ARIES_FAIL_AFTER)
		transfer->verdict = deliver(ep, slot);
	ep->broken = transfer->verdict || fault.mishap != ARIES_DELAY;
	ep->sent++;
	model.counters.posts[ARIES_SMSG] += in_focus;
	transfer_launch(transfer);
	return GNI_RC_SUCCESS;
}

gni_return_t GNI_SmsgSendWTag(gni_ep_handle_t ep, void *header, uint32_t header_len, void *data,
			      uint32_t data_len, uint32_t msg_id, uint8_t tag)
{
	static _Alignas(struct slot) uint8_t room[sizeof(struct slot) + GNI_SMSG_MAX_SIZE];
	struct slot *slot = (struct slot *)(void *)room;
	gni_return_t ret;

	model_enter();
	ret = check_channel(ep);
	if (ret || tag == GNI_SMSG_ANY_TAG || (header_len && !header) || (data_len && !data))
		return model_leave(ret ? ret : GNI_RC_INVALID_PARAM);
	if ((uint64_t)header_len + data_len > ep->remote.msg_maxsize)
		return model_leave(violation(8, GNI_RC_ERROR_RESOURCE, "a message is too long"));
	slot->len = header_len + data_len;
	slot->tag = tag;
	if (header_len)
		memcpy(slot->bytes, header, header_len);
	if (data_len)
		memcpy(slot->bytes + header_len, data, data_len);
	return model_leave(send_slot(ep, slot, msg_id));
}

gni_return_t GNI_SmsgGetNextWTag(gni_ep_handle_t ep, void **message, uint8_t *tag)
{
	struct slot *slot;
	gni_return_t ret;

	model_enter();
	ret = message && tag ? check_channel(ep) : GNI_RC_INVALID_PARAM;
	if (ret)
		return model_leave(ret);
	slot = pointer_to(slot_at(&ep->local, ep->released));
	if (__atomic_load_n(&slot->number, __ATOMIC_ACQUIRE) != ep->released + 1)
		return model_leave(GNI_RC_NOT_DONE);
	if (slot->shy) {
		slot->shy--;
		return model_leave(GNI_RC_NOT_DONE);
	}
	if (*tag != GNI_SMSG_ANY_TAG && *tag != slot->tag)
		return model_leave(GNI_RC_NO_MATCH);
	ep->has_message = true;
	*tag = slot->tag;
	*message = slot->bytes;
	return model_leave(GNI_RC_SUCCESS);
}

gni_return_t GNI_SmsgRelease(gni_ep_handle_t ep)
{
	const struct region *region;
	struct slot *slot;
	gni_return_t ret;

	model_enter();
	ret = check_channel(ep);
	if (ret || !ep->has_message)
		return model_leave(ret ? ret : GNI_RC_NOT_DONE);
	slot = pointer_to(slot_at(&ep->local, ep->released++));
	memset(slot->bytes, GARBAGE, weft_min(slot->len, ep->local.msg_maxsize));
	ep->has_message = false;
	if (!region_enter(ep, ep->remote.mem_hndl, mailbox_at(&ep->remote), LINE, true, &region)) {
		host_write(&ep->peer, mailbox_at(&ep->remote), &ep->released, sizeof(ep->released));
		host_unlock(&ep->peer);
	}
	return model_leave(GNI_RC_SUCCESS);
}
