/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Datagrams. Each is a swap with some post of the peer's: a wildcard, which says nothing, or one
 * that is bound to us, which may be about another connection. So whatever comes back is taken as a
 * greeting of its own.
 */
#include "prov/gni/gni.h"

#define SWAPS_PER_POLL 16
#define TIMEOUTS_MAX 8
/* A request that is sent again also shows whether its peer still lives. */
#define REQUEST_INTERVAL (100 * WEFT_MSEC)

static gni_return_t post(struct gni *gni, struct gni_swap *swap)
{
	gni_return_t rc;

	memset(&swap->in, 0, sizeof(swap->in));
	rc = GNI_EpPostDataWId(swap->ep, &swap->out, sizeof(swap->out), &swap->in, sizeof(swap->in),
			       (uintptr_t)swap);
	swap->posted = rc == GNI_RC_SUCCESS;
	gni->swapping += swap->posted && swap->conn;
	return rc;
}

/* Return its state. It is no longer posted unless that is GNI_POST_PENDING. */
static gni_post_state_t collect(struct gni *gni, struct gni_swap *swap, struct gni_addr *from)
{
	gni_post_state_t state;

	if (GNI_EpPostDataTestById(swap->ep, (uintptr_t)swap, &state, &from->nic, &from->id) !=
	    GNI_RC_SUCCESS)
		state = GNI_POST_ERROR;
	if (state == GNI_POST_PENDING || state == GNI_POST_REMOTE_DATA)
		return GNI_POST_PENDING;
	swap->posted = false;
	gni->swapping -= !!swap->conn;
	return state;
}

/* A greeting that it has brought is dropped: a request is repeated, and draws another reply. */
void gni_cancel_swap(struct gni *gni, struct gni_swap *swap)
{
	uint64_t deadline = weft_now() + gni->link.timeout;
	struct gni_addr from;

	if (!swap->posted)
		return;
	GNI_EpPostDataCancelById(swap->ep, (uintptr_t)swap);
	while (collect(gni, swap, &from) == GNI_POST_PENDING && weft_now() < deadline)
		;
}

void gni_greet(struct gni_conn *conn)
{
	struct gni *gni = gni_of(conn->channel.link);
	gni_return_t rc = GNI_RC_NOT_DONE;

	if (!conn->greet_at && conn->swap.out.kind == GNI_REQUEST)
		gni_cancel_swap(gni, &conn->swap);
	if (!conn->greet_at || conn->swap.posted)
		return;
	if (gni->now >= conn->greet_at || conn->greet_at == 1)
		rc = post(gni, &conn->swap);
	if (gni_is_busy(rc))
		gni_schedule(conn);
	else if (rc != GNI_RC_SUCCESS)
		gni_fail(conn, -gni_check(gni, "GNI_EpPostDataWId", rc), NULL);
}

static void on_greeted(struct gni *gni, struct gni_conn *conn, bool arrived)
{
	conn->timeouts = arrived ? 0 : conn->timeouts + 1;
	if (conn->timeouts == TIMEOUTS_MAX)
		gni_fail(conn, FI_ECONNREFUSED, "no endpoint of this job answers at that address");
	else if (arrived)
		conn->greet_at = conn->state == GNI_CALLING ? gni->now + REQUEST_INTERVAL : 0;
	gni_schedule(conn);
}

bool gni_read_datagrams(struct gni *gni)
{
	uint64_t id;
	int count = 0;

	while (count < SWAPS_PER_POLL && GNI_PostDataProbeById(gni->nic, &id) == GNI_RC_SUCCESS) {
		struct gni_swap *swap = gni_pointer(id);
		struct gni_addr from = { GNI_ADDR_MARK, GNI_PROTOCOL, 0, 0 };
		gni_post_state_t state = collect(gni, swap, &from);

		count++;
		if (swap->conn && state != GNI_POST_PENDING)
			on_greeted(gni, swap->conn, state == GNI_POST_COMPLETED);
		if (state == GNI_POST_COMPLETED)
			gni_on_greeting(gni, &swap->in, from);
	}
	for (struct gni_swap *swap = gni->wildcards; swap < gni->wildcards + GNI_WILDCARDS; swap++)
		if (!swap->posted)
			post(gni, swap);
	return count;
}

int gni_listen(struct gni *gni)
{
	int ret = 0;

	for (struct gni_swap *swap = gni->wildcards; swap < gni->wildcards + GNI_WILDCARDS && !ret;
	     swap++) {
		swap->out =
			(struct gni_greeting){ GNI_ADDR_MARK, GNI_PROTOCOL, .kind = GNI_SILENCE };
		ret = gni_check(gni, "GNI_EpCreate", GNI_EpCreate(gni->nic, gni->tx_cq, &swap->ep));
		if (!ret)
			ret = gni_check(gni, "GNI_EpPostDataWId", post(gni, swap));
	}
	return ret;
}

void gni_stop_listening(struct gni *gni)
{
	for (struct gni_swap *swap = gni->wildcards; swap < gni->wildcards + GNI_WILDCARDS;
	     swap++) {
		gni_cancel_swap(gni, swap);
		if (swap->ep)
			GNI_EpDestroy(swap->ep);
	}
}
