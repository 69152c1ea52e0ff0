/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Datagrams. Each is exchanged with some post of the peer's: a wildcard, which says nothing, or one
 * that is bound to us, which may be about another connection. So whatever comes back is taken as a
 * greeting of its own.
 */
#include "prov/gni/gni.h"

#define TIMEOUTS_MAX 8
/* A request that is sent again also shows whether its peer still lives. */
#define REQUEST_INTERVAL (100 * WEFT_MSEC)

static gni_return_t post(struct gni *gni, struct gni_datagram *datagram)
{
	gni_return_t rc;

	memset(&datagram->in, 0, sizeof(datagram->in));
	rc = GNI_EpPostDataWId(datagram->ep, &datagram->out, sizeof(datagram->out), &datagram->in,
			       sizeof(datagram->in), (uintptr_t)datagram);
	datagram->posted = rc == GNI_RC_SUCCESS;
	gni->datagrams_posted += datagram->posted && datagram->conn;
	return rc;
}

/* Return a datagram's state. It is still posted only if that is GNI_POST_PENDING. */
static gni_post_state_t collect(struct gni *gni, struct gni_datagram *datagram,
				struct gni_addr *from)
{
	gni_post_state_t state;

	if (GNI_EpPostDataTestById(datagram->ep, (uintptr_t)datagram, &state, &from->nic,
				   &from->id) != GNI_RC_SUCCESS)
		state = GNI_POST_ERROR;
	if (state == GNI_POST_PENDING || state == GNI_POST_REMOTE_DATA)
		return GNI_POST_PENDING;
	datagram->posted = false;
	gni->datagrams_posted -= !!datagram->conn;
	return state;
}

/* Any greeting that has come back is dropped: a request is repeated, and draws another reply. */
void gni_cancel_datagram(struct gni *gni, struct gni_datagram *datagram)
{
	uint64_t since = weft_now();
	struct gni_addr from;

	if (!datagram->posted)
		return;
	GNI_EpPostDataCancelById(datagram->ep, (uintptr_t)datagram);
	while (collect(gni, datagram, &from) == GNI_POST_PENDING &&
	       weft_now() - since < gni->link.timeout)
		gni_nap(since);
}

void gni_greet(struct gni_conn *conn)
{
	struct gni *gni = gni_of_conn(conn);
	gni_return_t rc = GNI_RC_NOT_DONE;

	if (!conn->greet_at && conn->datagram.out.kind == GNI_REQUEST)
		gni_cancel_datagram(gni, &conn->datagram);
	if (!conn->greet_at || conn->datagram.posted)
		return;
	if (gni->now >= conn->greet_at || conn->greet_at == 1)
		rc = post(gni, &conn->datagram);
	if (gni_is_busy(rc))
		weft_conn_schedule(&conn->base);
	else if (rc != GNI_RC_SUCCESS)
		weft_conn_fail(&conn->base, -gni_check(gni, "GNI_EpPostDataWId", rc), NULL);
}

static void on_greeted(struct gni *gni, struct gni_conn *conn, bool arrived)
{
	conn->timeouts = arrived ? 0 : conn->timeouts + 1;
	if (conn->timeouts == TIMEOUTS_MAX)
		weft_conn_fail(&conn->base, FI_ECONNREFUSED,
			       "no endpoint of this job answers at that address");
	else if (arrived)
		conn->greet_at =
			conn->base.state == WEFT_CONN_CONNECTING ? gni->now + REQUEST_INTERVAL : 0;
	weft_conn_schedule(&conn->base);
}

bool gni_end_datagram(struct gni *gni, struct gni_datagram *datagram, struct gni_addr *from)
{
	gni_post_state_t state = collect(gni, datagram, from);

	if (datagram->conn && state != GNI_POST_PENDING)
		on_greeted(gni, datagram->conn, state == GNI_POST_COMPLETED);
	return state == GNI_POST_COMPLETED;
}

void gni_post_wildcards(struct gni *gni)
{
	for (struct gni_datagram *datagram = gni->wildcards;
	     datagram < gni->wildcards + GNI_WILDCARDS; datagram++)
		if (!datagram->posted)
			post(gni, datagram);
}

int gni_listen(struct gni *gni)
{
	int ret = 0;

	for (struct gni_datagram *datagram = gni->wildcards;
	     datagram < gni->wildcards + GNI_WILDCARDS && !ret; datagram++) {
		datagram->out =
			(struct gni_greeting){ GNI_ADDR_MARK, GNI_PROTOCOL, .kind = GNI_SILENCE };
		ret = gni_check(gni, "GNI_EpCreate",
				GNI_EpCreate(gni->nic, gni->tx_cq, &datagram->ep));
		if (!ret)
			ret = gni_check(gni, "GNI_EpPostDataWId", post(gni, datagram));
	}
	return ret;
}

void gni_stop_listening(struct gni *gni)
{
	for (struct gni_datagram *datagram = gni->wildcards;
	     datagram < gni->wildcards + GNI_WILDCARDS; datagram++) {
		gni_cancel_datagram(gni, datagram);
		if (datagram->ep)
			GNI_EpDestroy(datagram->ep);
	}
}
