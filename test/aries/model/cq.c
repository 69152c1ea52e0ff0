/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Completion queues. A source queue holds this process's transfers. A destination queue is a ring
 * on the board, which peers fill. An event has 24 bits of data, 2 of type, 3 of verdict, 1 for an
 * overrun, and in its upper half the transfer's serial number.
 */
#include <stdio.h>

#include "test/aries/model/model.h"

#define OVERRUN ((gni_cq_entry_t)1 << 29)

static gni_cq_entry_t event_of(uint32_t data, unsigned int type, enum verdict verdict)
{
	return (data & 0xffffffU) | type << 24 | (unsigned int)verdict << 26;
}

static enum verdict verdict_of(gni_cq_entry_t event)
{
	return event >> 26 & 7;
}

gni_return_t GNI_CqCreate(gni_nic_handle_t nic, uint32_t entries, uint32_t delay_count,
			  gni_cq_mode_t mode, void (*handler)(gni_cq_entry_t *, void *),
			  void *context, gni_cq_handle_t *out)
{
	struct aries_cq *cq;

	model_enter();
	if (!is_a(nic, KIND_NIC) || !out || !entries || entries > DEPTH_MAX || delay_count ||
	    handler || (mode != GNI_CQ_NOBLOCK && mode != GNI_CQ_BLOCKING))
		return model_leave(GNI_RC_INVALID_PARAM);
	if (nic->cq_count >= model.cqs_max)
		return model_leave(GNI_RC_ERROR_RESOURCE);
	cq = object_new(sizeof(*cq), KIND_CQ, &nic->cqs);
	if (!cq)
		return model_leave(GNI_RC_ERROR_NOMEM);
	cq->nic = nic;
	cq->depth = entries;
	cq->blocking = mode == GNI_CQ_BLOCKING;
	weft_list_init(&cq->raised);
	weft_list_init(&cq->taken);
	nic->cq_count++;
	*out = cq;
	return model_leave(GNI_RC_SUCCESS);
}

static struct ring *ring_of(const struct aries_cq *cq)
{
	return &cq->nic->own.board->rings[cq->ring];
}

gni_return_t cq_take_role(struct aries_cq *cq, struct aries_nic *nic, bool source)
{
	if (!is_a(cq, KIND_CQ) || cq->nic != nic)
		return GNI_RC_INVALID_PARAM;
	if (cq->role == (source ? ROLE_DESTINATION : ROLE_SOURCE))
		return violation(9, GNI_RC_INVALID_PARAM, "a CQ is given both roles");
	if (!source && !cq->role) {
		for (cq->ring = 0; ring_of(cq)->depth;)
			if (++cq->ring == RINGS_MAX)
				return GNI_RC_ERROR_RESOURCE;
		ring_of(cq)->depth = cq->depth;
	}
	cq->role = source ? ROLE_SOURCE : ROLE_DESTINATION;
	return GNI_RC_SUCCESS;
}

void cq_free(struct aries_cq *cq)
{
	weft_list_for_each(node, &cq->raised)
		transfer_free(transfer_of(node));
	weft_list_for_each(node, &cq->taken)
		transfer_free(transfer_of(node));
	if (cq->role == ROLE_DESTINATION) {
		ring_of(cq)->head = ring_of(cq)->tail;
		ring_of(cq)->overrun = false;
		ring_of(cq)->depth = 0;
	}
	cq->nic->cq_count--;
	object_free(&cq->object);
}

static bool is_attached(const struct aries_cq *cq)
{
	const struct region *regions = cq->nic->own.board->regions;

	for (size_t i = 0; cq->role == ROLE_DESTINATION && i < REGIONS_MAX; i++)
		if (regions[i].serial && regions[i].ring == cq->ring)
			return true;
	return cq->users || cq->used;
}

gni_return_t GNI_CqDestroy(gni_cq_handle_t cq)
{
	model_enter();
	if (!is_a(cq, KIND_CQ))
		return model_leave(GNI_RC_INVALID_PARAM);
	if (is_attached(cq))
		return model_leave(violation(5, GNI_RC_ERROR_RESOURCE, "a CQ is still in use"));
	cq_free(cq);
	return model_leave(GNI_RC_SUCCESS);
}

void cq_announce(struct aries_ep *ep, const struct region *region, unsigned int type)
{
	struct ring *ring;

	if (region->ring < 0)
		return;
	ring = &ep->peer.board->rings[region->ring];
	if (ring->tail - ring->head == ring->depth) {
		ring->overrun = true;
		return;
	}
	ring->events[ring->tail % DEPTH_MAX] = event_of(ep->remote_event, type, VERDICT_OK);
	ring->tail++;
}

static gni_return_t next_arrival(struct aries_cq *cq, gni_cq_entry_t *event)
{
	struct ring *ring = ring_of(cq);

	if (ring->head == ring->tail)
		return GNI_RC_NOT_DONE;
	host_lock(&cq->nic->own);
	*event = ring->overrun ? OVERRUN : ring->events[ring->head++ % DEPTH_MAX];
	ring->overrun = false;
	host_unlock(&cq->nic->own);
	model.counters.overruns += *event == OVERRUN;
	return *event == OVERRUN ? GNI_RC_ERROR_RESOURCE : GNI_RC_SUCCESS;
}

static gni_return_t next_event(struct aries_cq *cq, gni_cq_entry_t *event)
{
	struct transfer *transfer;

	nic_step(cq->nic);
	if (cq->role == ROLE_DESTINATION)
		return next_arrival(cq, event);
	if (weft_list_empty(&cq->raised))
		return GNI_RC_NOT_DONE;
	transfer = transfer_of(weft_list_pop(&cq->raised));
	*event = (gni_cq_entry_t)transfer->serial << 32 |
		 event_of(transfer->id,
			  transfer->pd ? GNI_CQ_EVENT_TYPE_POST : GNI_CQ_EVENT_TYPE_SMSG,
			  transfer->verdict);
	if (transfer->pd)
		weft_list_append(&cq->taken, &transfer->node);
	else
		transfer_free(transfer);
	return verdict_of(*event) ? GNI_RC_TRANSACTION_ERROR : GNI_RC_SUCCESS;
}

gni_return_t GNI_CqGetEvent(gni_cq_handle_t cq, gni_cq_entry_t *event)
{
	model_enter();
	return model_leave(is_a(cq, KIND_CQ) && event ? next_event(cq, event) :
							GNI_RC_INVALID_PARAM);
}

gni_return_t GNI_CqWaitEvent(gni_cq_handle_t cq, uint64_t milliseconds, gni_cq_entry_t *event)
{
	uint64_t start = now_ms();
	gni_return_t ret;

	model_enter();
	if (!is_a(cq, KIND_CQ) || !event)
		return model_leave(GNI_RC_INVALID_PARAM);
	if (!cq->blocking)
		return model_leave(GNI_RC_ERROR_RESOURCE);
	while ((ret = next_event(cq, event)) == GNI_RC_NOT_DONE && now_ms() - start < milliseconds)
		model_nap();
	return model_leave(ret == GNI_RC_NOT_DONE ? GNI_RC_TIMEOUT : ret);
}

gni_return_t GNI_GetCompleted(gni_cq_handle_t cq, gni_cq_entry_t event, gni_post_descriptor_t **pd)
{
	model_enter();
	if (!is_a(cq, KIND_CQ) || !pd)
		return model_leave(GNI_RC_INVALID_PARAM);
	weft_list_for_each(node, &cq->taken) {
		struct transfer *transfer = transfer_of(node);

		if (transfer->serial != event >> 32)
			continue;
		post_check_untouched(transfer);
		*pd = transfer->pd;
		(*pd)->status = transfer->verdict ? GNI_RC_TRANSACTION_ERROR : GNI_RC_SUCCESS;
		transfer_free(transfer);
		return model_leave((gni_return_t)(*pd)->status);
	}
	*pd = NULL;
	return model_leave(GNI_RC_DESCRIPTOR_ERROR);
}

gni_return_t GNI_CqErrorRecoverable(gni_cq_entry_t event, uint32_t *recoverable)
{
	if (!recoverable || !verdict_of(event))
		return GNI_RC_INVALID_PARAM;
	*recoverable = verdict_of(event) == VERDICT_NOISE;
	return GNI_RC_SUCCESS;
}

gni_return_t GNI_CqErrorStr(gni_cq_entry_t event, void *buf, uint32_t len)
{
	static const char *const texts[] = {
		[VERDICT_NOISE] = "a packet was lost",
		[VERDICT_INJECTED] = "the transfer failed",
		[VERDICT_REFUSED] = "the target refused a memory handle",
		[VERDICT_GONE] = "the target is gone",
	};

	if (!buf || !verdict_of(event) || verdict_of(event) > VERDICT_GONE)
		return GNI_RC_INVALID_PARAM;
	snprintf(buf, len, "%s", texts[verdict_of(event)]);
	return GNI_RC_SUCCESS;
}
