/* SPDX-License-Identifier: BSD-2-Clause */
/* Datagrams. A bound one looks for its partner whenever its own process asks for news. */
#include "test/aries/model/model.h"

#define DELAY_MAX 4   /* In such calls. */
#define TIMEOUT_MS 20 /* For a peer that is not there. */

static struct aries_ep *swapping_ep(struct weft_list *node)
{
	return weft_container_of(node, struct aries_ep, swapping);
}

void datagram_drop(struct aries_ep *ep)
{
	if (!ep->datagram)
		return;
	host_lock(&ep->nic->own);
	ep->datagram->state = 0;
	host_unlock(&ep->nic->own);
	ep->datagram = NULL;
	weft_list_remove(&ep->swapping);
}

/* The board is locked. */
static struct datagram *free_place(struct aries_ep *ep)
{
	struct datagram *all = ep->nic->own.board->datagrams, *place = NULL;

	for (struct datagram *at = all; at < all + DATAGRAMS_MAX; at++) {
		if (ep->bound && !at->bound && at->state == GNI_POST_COMPLETED &&
		    at->peer_id == ep->peer_id)
			return NULL;
		if (!at->state && !place)
			place = at;
	}
	return place;
}

gni_return_t GNI_EpPostDataWId(gni_ep_handle_t ep, void *send, uint16_t send_len, void *recv,
			       uint16_t recv_size, uint64_t id)
{
	model_enter();
	if (!is_a(ep, KIND_EP) || id == UINT64_MAX || (send_len && !send) || (recv_size && !recv))
		return model_leave(GNI_RC_INVALID_PARAM);
	if (send_len > GNI_DATAGRAM_MAXSIZE || recv_size > GNI_DATAGRAM_MAXSIZE)
		return model_leave(violation(10, GNI_RC_SIZE_ERROR, "a datagram is too long"));
	if (ep->datagram)
		return model_leave(
			violation(10, GNI_RC_ERROR_RESOURCE, "an endpoint has a datagram already"));
	host_lock(&ep->nic->own);
	ep->datagram = free_place(ep);
	if (ep->datagram) {
		*ep->datagram = (struct datagram){
			GNI_POST_PENDING, ep->bound, ep->peer_id, send_len, { 0 }
		};
		if (send_len)
			memcpy(ep->datagram->bytes, send, send_len);
		ep->datagram_id = id;
		ep->datagram_delay = (unsigned int)draw(DELAY_MAX);
		ep->posted_at = now_ms();
		ep->reply = recv;
		ep->reply_size = recv_size;
		weft_list_append(&ep->nic->swapping, &ep->swapping);
	}
	host_unlock(&ep->nic->own);
	return model_leave(ep->datagram ? GNI_RC_SUCCESS : GNI_RC_ERROR_RESOURCE);
}

/* One that is bound to us goes before a wildcard. Both boards are locked. */
static struct datagram *partner_of(struct aries_ep *ep)
{
	struct datagram *all = ep->peer.board->datagrams, *wildcard = NULL;
	bool to_self = ep->peer.token == ep->nic->token;

	for (struct datagram *at = all; at < all + DATAGRAMS_MAX; at++) {
		if (at->state != GNI_POST_PENDING)
			continue;
		if (!at->bound)
			wildcard = at;
		else if (at->peer_id == ep->nic->cdm->id && !to_self)
			return at;
	}
	return wildcard;
}

static void swap(struct aries_ep *ep, struct datagram *theirs)
{
	struct datagram *ours = ep->datagram, sent = *ours;

	ours->len = theirs->len;
	memcpy(ours->bytes, theirs->bytes, sizeof(ours->bytes));
	theirs->len = sent.len;
	memcpy(theirs->bytes, sent.bytes, sizeof(sent.bytes));
	theirs->peer_id = ep->nic->cdm->id;
	ours->state = theirs->state = GNI_POST_COMPLETED;
}

/* Only the state of one that is still pending can be changed from outside. */
static void end_pending(struct aries_ep *ep, gni_post_state_t state)
{
	host_lock(&ep->nic->own);
	if (ep->datagram->state == GNI_POST_PENDING)
		ep->datagram->state = state;
	host_unlock(&ep->nic->own);
}

static void seek_partner(struct aries_ep *ep)
{
	struct host *own = &ep->nic->own, *peer = &ep->peer;
	struct datagram *partner;

	if (!host_reach(ep)) {
		if (!ep->has_mailbox) /* Another process may come to have that address. */
			host_forget(peer);
		if (now_ms() - ep->posted_at > TIMEOUT_MS)
			end_pending(ep, GNI_POST_TIMEOUT);
		return;
	}
	host_lock(own->pid < peer->pid ? own : peer);
	if (own->pid != peer->pid)
		host_lock(own->pid < peer->pid ? peer : own);
	partner = ep->datagram->state == GNI_POST_PENDING ? partner_of(ep) : NULL;
	if (partner && draw(1000) < model.noise)
		ep->datagram->state = GNI_POST_TIMEOUT;
	else if (partner)
		swap(ep, partner);
	host_unlock(own);
	host_unlock(peer);
}

static gni_post_state_t state_of(struct aries_ep *ep)
{
	if (ep->datagram_delay)
		ep->datagram_delay--;
	else if (ep->bound && ep->datagram->state == GNI_POST_PENDING)
		seek_partner(ep);
	return __atomic_load_n(&ep->datagram->state, __ATOMIC_ACQUIRE);
}

static gni_return_t probe(struct aries_nic *nic, uint64_t *id)
{
	if (!is_a(nic, KIND_NIC) || !id)
		return GNI_RC_INVALID_PARAM;
	if (!(++nic->probes % 64))
		host_turn_away_seekers(nic);
	weft_list_for_each(node, &nic->swapping) {
		if (state_of(swapping_ep(node)) == GNI_POST_PENDING)
			continue;
		*id = swapping_ep(node)->datagram_id;
		return GNI_RC_SUCCESS;
	}
	return GNI_RC_NO_MATCH;
}

gni_return_t GNI_PostDataProbeById(gni_nic_handle_t nic, uint64_t *id)
{
	model_enter();
	return model_leave(probe(nic, id));
}

gni_return_t GNI_PostdataProbeWaitById(gni_nic_handle_t nic, uint32_t milliseconds, uint64_t *id)
{
	uint64_t start = now_ms();
	gni_return_t ret;

	model_enter();
	while ((ret = probe(nic, id)) == GNI_RC_NO_MATCH && now_ms() - start < milliseconds)
		model_nap();
	return model_leave(ret == GNI_RC_NO_MATCH ? GNI_RC_TIMEOUT : ret);
}

static gni_return_t check_posted(const struct aries_ep *ep, uint64_t id)
{
	if (!is_a(ep, KIND_EP))
		return GNI_RC_INVALID_PARAM;
	return ep->datagram && ep->datagram_id == id ? GNI_RC_SUCCESS : GNI_RC_NO_MATCH;
}

gni_return_t GNI_EpPostDataTestById(gni_ep_handle_t ep, uint64_t id, gni_post_state_t *state,
				    uint32_t *remote_addr, uint32_t *remote_id)
{
	gni_return_t ret;

	model_enter();
	ret = state && remote_addr && remote_id ? check_posted(ep, id) : GNI_RC_INVALID_PARAM;
	if (ret)
		return model_leave(ret);
	*state = state_of(ep);
	*remote_addr = *remote_id = UINT32_MAX;
	if (*state == GNI_POST_COMPLETED) {
		*remote_addr = NIC_ADDRESS;
		*remote_id = ep->datagram->peer_id;
		if (ep->reply_size) /* There is no length to be had. */
			memcpy(ep->reply, ep->datagram->bytes,
			       weft_min(ep->reply_size, ep->datagram->len));
	}
	if (*state != GNI_POST_PENDING)
		datagram_drop(ep);
	return model_leave(GNI_RC_SUCCESS);
}

/* It must still be collected, and may have completed first. */
gni_return_t GNI_EpPostDataCancelById(gni_ep_handle_t ep, uint64_t id)
{
	gni_return_t ret;

	model_enter();
	ret = check_posted(ep, id);
	if (!ret)
		end_pending(ep, GNI_POST_TERMINATED);
	return model_leave(ret);
}
