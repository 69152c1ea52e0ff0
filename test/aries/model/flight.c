/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Transfers in flight. Each range is cut into pieces. At each step the NIC picks among its oldest
 * transfers, and moves one piece, or raises the event of a transfer that has none left.
 */
#include <unistd.h>

#include "test/aries/model/model.h"

#define CUTS 3	 /* The pieces of a range, some of which may be empty. */
#define CHOICE 8 /* How far down the list a pick can go. */
#define PICKS 4	 /* In a step. */
#define LINE 64
/* A transfer this long stalls before its last piece, so that tests can catch it under way. */
#define STALLS_FROM ((uint64_t)32 << 20)
#define STALL_MS 500

struct transfer *transfer_new(struct aries_ep *ep, struct aries_cq *cq, size_t moves)
{
	struct transfer *transfer;

	if (cq->used == cq->depth || ep->nic->post_count >= model.posts_max)
		return NULL;
	transfer = calloc(1, sizeof(*transfer) + moves * sizeof(struct move));
	if (!transfer)
		return NULL;
	weft_list_init(&transfer->node);
	transfer->ep = ep;
	transfer->cq = cq;
	transfer->serial = (uint32_t)++ep->nic->serials;
	cq->used++;
	ep->in_flight++;
	ep->nic->post_count++;
	model.counters.live_posts++;
	return transfer;
}

void transfer_free(struct transfer *transfer)
{
	for (size_t i = 0; i < transfer->move_count; i++) {
		transfer->moves[i].ep->in_flight--;
		free(transfer->moves[i].copy);
	}
	transfer->cq->used--;
	transfer->ep->in_flight--;
	transfer->ep->nic->post_count--;
	model.counters.live_posts--;
	weft_list_unlink(&transfer->node);
	free(transfer);
}

/* The hashed modes order the packets of one cache line, so they are taken as in order. */
static bool is_ordered(const struct transfer *transfer)
{
	return transfer->pd && transfer->as_posted.dlvr_mode >= GNI_DLVMODE_MIN_HASH;
}

void transfer_launch(struct transfer *transfer)
{
	transfer->pieces = transfer->move_count * CUTS;
	transfer->first_piece = transfer->pieces && !is_ordered(transfer) ? draw(transfer->pieces) :
									    0;
	transfer->fault.delay += (unsigned int)draw(3);
	weft_list_append(&transfer->ep->nic->flying, &transfer->node);
}

/* The node is locked, so this is atomic against other atomics, but not against the CPU. */
static bool apply_atomic(const struct transfer *transfer, const struct move *move)
{
	uint64_t old = 0, new;

	if (!host_read(&move->ep->peer, &old, move->remote, move->len))
		return false;
	new = amo_apply(&transfer->as_posted, old);
	if (amo_fetches(transfer->as_posted.amo_cmd))
		memcpy(pointer_to(move->local), &old, move->len);
	return host_write(&move->ep->peer, move->remote, &new, move->len);
}

static size_t cut_at(const struct move *move, size_t cut)
{
	return cut == CUTS ? move->len : move->len * cut / CUTS / LINE * LINE;
}

static enum verdict move_piece(const struct transfer *transfer, size_t piece)
{
	const gni_post_descriptor_t *pd = &transfer->as_posted;
	const struct move *move = &transfer->moves[piece / CUTS];
	size_t start = cut_at(move, piece % CUTS), len = cut_at(move, piece % CUTS + 1) - start;
	char *local = (char *)(move->copy ? move->copy : pointer_to(move->local));
	const struct region *region;
	enum verdict verdict;
	bool moved;

	if (!len && piece % CUTS < CUTS - 1)
		return VERDICT_OK;
	verdict = region_enter(move->ep, move->remote_handle, move->remote, move->len, !is_get(pd),
			       &region);
	model.counters.violations[4] += verdict == VERDICT_REFUSED;
	if (verdict)
		return verdict;
	if (pd->type == GNI_POST_AMO) {
		node_lock(move->ep->nic);
		moved = apply_atomic(transfer, move);
		node_unlock(move->ep->nic);
	} else if (is_get(pd)) {
		moved = host_read(&move->ep->peer, local + start, move->remote + start, len);
	} else {
		moved = !len ||
			host_write(&move->ep->peer, move->remote + start, local + start, len);
	}
	host_unlock(&move->ep->peer);
	return moved ? VERDICT_OK : VERDICT_GONE;
}

static void tell_target(const struct transfer *transfer)
{
	const struct move *move = transfer->moves;
	const struct region *region;

	if (region_enter(move->ep, move->remote_handle, move->remote, move->len, false, &region))
		return;
	cq_announce(move->ep, region, GNI_CQ_EVENT_TYPE_POST);
	host_unlock(&move->ep->peer);
}

static void raise_event(struct transfer *transfer)
{
	const gni_post_descriptor_t *pd = &transfer->as_posted;

	if (transfer->verdict > VERDICT_NOISE &&
	    !(transfer->ep->nic->cdm->modes & GNI_CDM_MODE_ERR_NO_KILL)) {
		flag(2, "a transfer has failed, and the domain lacks GNI_CDM_MODE_ERR_NO_KILL");
		_exit(ARIES_STRICT_STATUS);
	}
	for (size_t i = 0; transfer->verdict && is_get(pd) && i < transfer->move_count; i++)
		memset(pointer_to(transfer->moves[i].local), GARBAGE, transfer->moves[i].len);
	if (!transfer->verdict && pd->cq_mode & GNI_CQMODE_REMOTE_EVENT)
		tell_target(transfer);
	model.counters.ends += transfer->pd && transfer->in_focus;
	weft_list_unlink(&transfer->node);
	weft_list_append(&transfer->cq->raised, &transfer->node);
}

static bool fails_now(const struct transfer *transfer)
{
	enum aries_mishap mishap = transfer->fault.mishap;

	return mishap >= ARIES_FAIL_BEFORE &&
	       transfer->pieces_done == transfer->pieces * (mishap - ARIES_FAIL_BEFORE) / 2;
}

static bool is_stalled(const struct transfer *transfer)
{
	return transfer->stalled_until && now_ms() < transfer->stalled_until;
}

static void advance(struct transfer *transfer)
{
	if (is_stalled(transfer))
		return;
	if (transfer->fault.delay) {
		transfer->fault.delay--;
	} else if (!transfer->verdict && fails_now(transfer)) {
		transfer->verdict = transfer->fault.recoverable ? VERDICT_NOISE : VERDICT_INJECTED;
	} else if (!transfer->verdict && transfer->pieces_done < transfer->pieces) {
		transfer->verdict =
			move_piece(transfer, (transfer->first_piece + transfer->pieces_done++) %
						     transfer->pieces);
		if (transfer->pieces_done + 1 == transfer->pieces &&
		    transfer->as_posted.length >= STALLS_FROM)
			transfer->stalled_until = now_ms() + STALL_MS;
	} else {
		raise_event(transfer);
	}
}

static bool must_wait_for(const struct transfer *transfer, const struct transfer *earlier)
{
	if (transfer->pd && transfer->as_posted.type >= GNI_POST_RDMA_PUT &&
	    earlier->as_posted.type >= GNI_POST_RDMA_PUT &&
	    (transfer->as_posted.rdma_mode | earlier->as_posted.rdma_mode) & GNI_RDMAMODE_FENCE)
		return true;
	return transfer->ep == earlier->ep && is_ordered(transfer) && is_ordered(earlier);
}

static struct transfer *pick(struct aries_nic *nic)
{
	struct weft_list *node = nic->flying.next;

	for (size_t left = draw(CHOICE); left--;)
		node = node->next == &nic->flying ? nic->flying.next : node->next;
	for (struct weft_list *at = node->prev; at != &nic->flying; at = at->prev)
		if (must_wait_for(transfer_of(node), transfer_of(at)))
			node = at;
	return transfer_of(node);
}

bool nic_is_busy(struct aries_nic *nic)
{
	struct weft_list *node = nic->flying.next;

	for (size_t left = CHOICE; left-- && node != &nic->flying; node = node->next)
		if (!is_stalled(transfer_of(node)))
			return true;
	return false;
}

void nic_step(struct aries_nic *nic)
{
	nic->steps++;
	for (int i = 0; i < PICKS && !weft_list_empty(&nic->flying); i++)
		advance(pick(nic));
}
