/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Transfers, and the ids that name them on the wire. An id is a slot's index and its generation,
 * so one that is stale or made up finds nothing. 0 is never an id.
 */
#include <inttypes.h>

#include "src/engine/engine.h"

void *transfer_own_data(struct transfer *transfer, size_t len)
{
	transfer->copy = (struct iovec){ malloc(len ? len : 1), len };
	transfer->data = &transfer->copy;
	transfer->data_count = 1;
	return transfer->copy.iov_base;
}

static bool grow_ids(struct engine *engine)
{
	uint32_t count = engine->id_count ? 2 * engine->id_count : 64;
	struct id_slot *ids = count ? reallocarray(engine->ids, count, sizeof(*ids)) : NULL;

	if (!ids)
		return false;
	for (uint32_t i = engine->id_count; i < count; i++)
		ids[i] = (struct id_slot){ .next_free = i + 1 };
	engine->ids = ids;
	engine->id_count = count;
	return true;
}

bool transfer_take_id(struct transfer *transfer)
{
	struct engine *engine = transfer->peer->engine;
	uint32_t index = engine->first_free_id;
	struct id_slot *slot;

	if (index == engine->id_count && !grow_ids(engine))
		return false;
	slot = &engine->ids[index];
	engine->first_free_id = slot->next_free;
	slot->transfer = transfer;
	slot->generation += slot->generation == UINT32_MAX ? 2 : 1;
	transfer->id = (uint64_t)slot->generation << 32 | index;
	return true;
}

struct transfer *transfer_find(struct peer *peer, uint64_t id, enum stage stage)
{
	struct engine *engine = peer->engine;
	struct transfer *transfer =
		(uint32_t)id < engine->id_count ? engine->ids[(uint32_t)id].transfer : NULL;

	if (!transfer || transfer->id != id || transfer->peer != peer || transfer->stage != stage)
		return NULL;
	return transfer;
}

void transfer_free(struct transfer *transfer)
{
	struct engine *engine = transfer->peer->engine;

	if (transfer->id) {
		struct id_slot *slot = &engine->ids[(uint32_t)transfer->id];

		slot->transfer = NULL;
		slot->next_free = engine->first_free_id;
		engine->first_free_id = (uint32_t)transfer->id;
	}
	if (transfer->copy.iov_base)
		free(transfer->copy.iov_base);
	weft_pool_put(&engine->transfer_pool, transfer);
}

void transfer_log_state(const struct transfer *transfer, const char *end)
{
	static const char *const stages[] = {
		[STAGE_QUEUED] = "queued",
		[STAGE_EAGER] = "sending",
		[STAGE_OFFERING] = "offering",
		[STAGE_OFFERED] = "awaiting its receive",
		[STAGE_STREAMING] = "streaming",
		[STAGE_ACCESSING] = "accessing",
		[STAGE_AWAITING] = "awaiting its result",
		[STAGE_DIRECT] = "with the device",
		[STAGE_SENT] = "awaiting acknowledgement",
		[STAGE_SETTLING] = "awaiting the link",
		[STAGE_TO_COPY] = "matched",
		[STAGE_COPYING] = "reading",
		[STAGE_ASKING] = "asking",
		[STAGE_ASKED] = "awaiting data",
	};
	bool sends = transfer_is_send(transfer);
	char cause[WEFT_ERR_DATA_MAX];

	peer_explain(transfer->peer, 0, end ? end : stages[transfer->stage], cause);
	weft_log_debug(&transfer->peer->engine->ep->data_log,
		       "%s %p, tag or key %#" PRIx64 ", %zu of %zu bytes, %s",
		       sends ? "request" : "receive", (const void *)transfer,
		       sends ? transfer->send.word0 : transfer->recv.envelope.tag, transfer->offset,
		       transfer->len, cause);
}

static void end_send(struct transfer *transfer, const struct weft_error *error)
{
	struct peer *peer = transfer->peer;
	struct weft_completion completion = {
		.entry = { .op_context = transfer->send.context, .flags = transfer->send.flags },
		.source = FI_ADDR_NOTAVAIL,
	};

	if (transfer->send.portal)
		weft_portal_complete(transfer->send.portal, &completion, error);
	if (weft_unlikely(transfer->send.direct))
		free(transfer->send.direct);
	if (transfer->stage == STAGE_QUEUED)
		return;
	/* The target has had no notice of it, and so will not give its credit back. */
	if (error && transfer->stage == STAGE_DIRECT && transfer->send.flags & FI_REMOTE_CQ_DATA)
		peer->credit += FRAME_COST;
	peer->under_way--;
	peer->access_load -= transfer->send.load;
	peer->holding_back -= transfer->send.holds_back;
	if (transfer->send.holds_back || !weft_list_empty(&peer->sends)) /* They may wait for it. */
		peer_schedule(peer);
}

void transfer_end(struct transfer *transfer, const struct weft_error *error)
{
	transfer_trace(transfer, error ? "failed" : "done");
	peer_conceal(transfer->peer, &transfer->exposed, false);
	if (transfer->stage >= STAGE_TO_COPY) {
		if (transfer->recv.receive)
			recv_end(transfer->recv.receive, &transfer->recv.envelope, error);
	} else if (transfer->stage >= STAGE_QUEUED) {
		end_send(transfer, error);
	} else if (transfer->stage != STAGE_CONTROL) {
		target_end_reply(transfer, !error);
	}
	transfer_free(transfer);
}
