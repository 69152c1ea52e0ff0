/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The life of bundles. The initiator greets on any one rail, learns the other addresses from the
 * answer, and starts a lane on each. Such a lane joins at the initiator with its own answer, and at
 * the acceptor with the first byte after that. So nothing is lost if it fails before it has joined.
 *
 * The acceptor briefly keeps the engine's hello back until the lanes are there, so that the first
 * messages already have them all.
 */
#include <stdlib.h>

#include <weft/net.h>

#include "prov/mrail/mrail.h"

#define HOLD_SWEEPS 2
#define RAIL_AT (WEFT_ADDRESS_SIZE - 1) /* Where a listed address has its rail's number. */

/* The first rail is left out: its address is the endpoint's. */
size_t mrail_addresses(struct weft_link *link, union weft_addr *list)
{
	struct mrail *mrail = mrail_of(link);

	for (size_t i = 1; i < mrail->rail_count; i++) {
		list[i - 1] = mrail->config.rails[i];
		list[i - 1].bytes[RAIL_AT] = (uint8_t)i;
	}
	return mrail->rail_count - 1;
}

/* A bundle is known by the lane that began it. */
void mrail_names(struct weft_channel *channel, union weft_addr *own, union weft_addr *peer)
{
	struct mrail_lane *first = mrail_bundle_of(channel)->lanes[0];

	mrail_ops_of(first)->names(first->channel, own, peer);
}

/* Normalise what a peer says that a rail's name is. Return whether ours can connect to that. */
static bool import_name(const struct mrail *mrail, size_t rail, union weft_addr *name)
{
	union weft_sockaddr own = { .addr = mrail->config.rails[rail] }, its = { .addr = *name };

	if (!weft_layer_has_sockaddrs(weft_ep_info(mrail->link.ep)))
		return !weft_addr_import(weft_layer_addr_format(weft_ep_info(mrail->link.ep)), name,
					 &its, sizeof(its.addr)) &&
		       !weft_is_zero(&its, sizeof(its));
	return !weft_addr_import(weft_sockaddr_format_of(&own), name, &its, sizeof(its.addr)) &&
	       !weft_sockaddr_is_wildcard(&its) && weft_sockaddr_port(&its);
}

static struct mrail_bundle *bundle_new(struct mrail *mrail, enum weft_conn_state state)
{
	struct mrail_bundle *bundle = calloc(1, sizeof(*bundle));

	if (!bundle)
		return NULL;
	weft_conn_add(&mrail->conns, &bundle->base, state);
	weft_list_init(&bundle->jobs);
	weft_list_init(&bundle->chunks);
	bundle->failed_rail = MRAIL_RAILS_MAX;
	bundle->judged_at = weft_now();
	return bundle;
}

void mrail_disconnect(struct weft_channel *channel)
{
	struct mrail_bundle *bundle = mrail_bundle_of(channel);

	if (bundle->base.state > WEFT_CONN_OPEN)
		mrail_say_broken(bundle);
	for (size_t i = 0; i < MRAIL_RAILS_MAX; i++)
		if (bundle->by_rail[i])
			mrail_lane_free(bundle->by_rail[i]);
	mrail_free_copies(bundle);
	weft_conn_remove(&bundle->base);
	free(bundle);
}

int mrail_connect(struct weft_link *link, const union weft_addr *addr,
		  struct weft_channel **channel)
{
	struct mrail *mrail = mrail_of(link);
	union weft_addr name = *addr;
	size_t rail = weft_layer_has_sockaddrs(weft_ep_info(link->ep)) ? name.bytes[RAIL_AT] : 0;
	struct mrail_bundle *bundle;
	int ret;

	if (rail && (rail >= mrail->rail_count || !import_name(mrail, rail, &name)))
		return -FI_EADDRNOTAVAIL;
	bundle = bundle_new(mrail, WEFT_CONN_CONNECTING);
	if (!bundle)
		return -FI_ENOMEM;
	ret = mrail_lane_connect(bundle, rail, &name);
	if (ret) {
		mrail_disconnect(&bundle->base.channel);
		return ret;
	}
	mrail_lane_join(bundle->by_rail[rail]);
	*channel = &bundle->base.channel;
	return 0;
}

/* Return NULL, or what is wrong with the peer. */
static const char *greeting_fault(const struct mrail *mrail, const struct mrail_greeting *greeting)
{
	if (greeting->magic != MRAIL_MAGIC || greeting->version != MRAIL_VERSION)
		return "it is not ofi_mrail, or has another version of its protocol";
	return greeting->rail_count == mrail->rail_count ?
		       NULL :
		       "it has another number of rails (FI_OFI_MRAIL_ADDR)";
}

/* The first lane has greeted, and so says who the peer is. */
static void meet_peer(struct mrail_bundle *bundle, struct mrail_lane *lane)
{
	union weft_addr name = lane->in.greeting.names[0];

	if (import_name(mrail_of_lane(lane), 0, &name))
		bundle->peer = name;
	mrail_note_return(bundle, lane->rail);
}

/* An initiator that differs is answered all the same, so that it learns why, and disconnects. */
static void on_first_request(struct mrail *mrail, struct mrail_lane *lane)
{
	struct mrail_bundle *bundle = bundle_new(mrail, WEFT_CONN_OPEN);

	if (!bundle || weft_conn_add_id(&bundle->base) ||
	    weft_channel_accept(&bundle->base.channel)) {
		if (bundle)
			mrail_disconnect(&bundle->base.channel);
		mrail_lane_drop(lane);
		return;
	}
	mrail_lane_answer(lane, bundle);
	mrail_lane_join(lane);
	if (lane->is_foreign)
		return;
	meet_peer(bundle, lane);
	bundle->hold = HOLD_SWEEPS;
}

static void on_request(struct mrail *mrail, struct mrail_lane *lane)
{
	const struct mrail_greeting *greeting = &lane->in.greeting;
	struct mrail_bundle *bundle = weft_ids_find(&mrail->conns.ids, greeting->id);

	if (greeting->magic == MRAIL_MAGIC && (lane->is_foreign || !greeting->id)) {
		on_first_request(mrail, lane);
	} else if (lane->is_foreign || !bundle || bundle->base.state != WEFT_CONN_OPEN ||
		   mrail_has_rail(bundle, lane->rail)) {
		mrail_lane_drop(lane);
	} else {
		if (bundle->by_rail[lane->rail]) /* The initiator has given up that try. */
			mrail_lane_drop(bundle->by_rail[lane->rail]);
		mrail_lane_answer(lane, bundle);
	}
}

static void on_first_answer(struct mrail *mrail, struct mrail_lane *lane)
{
	struct mrail_greeting answer = lane->in.greeting;
	struct mrail_bundle *bundle = lane->bundle;

	if (lane->is_foreign) {
		weft_conn_fail(&bundle->base, EPROTONOSUPPORT, greeting_fault(mrail, &answer));
		return;
	}
	for (size_t i = 0; i < mrail->rail_count; i++)
		lane->is_foreign |= i != lane->rail && !import_name(mrail, i, &answer.names[i]);
	if (lane->is_foreign)
		weft_conn_fail(&bundle->base, EPROTO,
			       "one of its rails has no address of the kind that ours has there "
			       "(FI_OFI_MRAIL_ADDR)");
	if (bundle->base.state != WEFT_CONN_CONNECTING)
		return;
	bundle->answer = answer;
	meet_peer(bundle, lane);
	weft_conn_set_state(&bundle->base, WEFT_CONN_OPEN);
	weft_conn_schedule(&bundle->base);
}

static void join_later(struct mrail_lane *lane)
{
	mrail_lane_join(lane);
	mrail_note_return(lane->bundle, lane->rail);
}

static void on_greeting(struct mrail_lane *lane)
{
	struct mrail *mrail = mrail_of_lane(lane);

	lane->is_foreign = greeting_fault(mrail, &lane->in.greeting);
	if (!lane->bundle) {
		on_request(mrail, lane);
	} else if (lane->has_joined) {
		on_first_answer(mrail, lane);
	} else if (lane->is_foreign || lane->out_len ||
		   lane->in.greeting.id != lane->bundle->answer.id) {
		mrail_lane_drop(lane);
	} else {
		join_later(lane);
		mrail_confirm(lane);
	}
}

static bool takes_input(const struct mrail_lane *lane)
{
	return !lane->error && !lane->is_foreign &&
	       !(lane->bundle && lane->bundle->base.state == WEFT_CONN_DOWN);
}

void mrail_on_feed(struct weft_channel *channel, const void *bytes, size_t len)
{
	struct mrail_lane *lane = channel->owner;

	for (size_t at = 0; at < len && takes_input(lane);) {
		bool was_greeted = lane->greeted;

		if (was_greeted && !lane->has_joined)
			join_later(lane);
		at += mrail_take_input(lane, (const uint8_t *)bytes + at, len - at);
		if (lane->greeted && !was_greeted)
			on_greeting(lane);
	}
	if (lane->has_joined && lane->bundle->lane_count < mrail_of_lane(lane)->rail_count) {
		lane->bundle->was_heard = true;
		mrail_await_sweep(lane->bundle);
	}
}

/*
 * A peer that closes in good order resets each lane after its last data, and that may come long
 * after the first lane's end. So a reset ends the bundle only when every lane is down, or when
 * the peer, which is told of the lost lane, shows that it had not closed.
 */
static bool may_bring_more(const struct mrail_bundle *bundle)
{
	if (bundle->base.failed_in != WEFT_CONN_OPEN || bundle->is_broken ||
	    bundle->base.error != FI_ECONNRESET)
		return false;
	for (size_t i = 0; i < MRAIL_RAILS_MAX; i++)
		if (bundle->by_rail[i] && bundle->by_rail[i]->greeted && !bundle->by_rail[i]->error)
			return true;
	return false;
}

/* A peer that has gone ends all the lanes alike, and so does a host that is silent. */
static bool is_rail_to_blame(const struct mrail_bundle *bundle)
{
	if (bundle->failed_rail == MRAIL_RAILS_MAX || bundle->base.error == FI_ENOMEM)
		return false;
	for (size_t i = 0; i < bundle->lane_count; i++)
		if (!bundle->lanes[i]->error && !bundle->lanes[i]->channel->silent_since)
			return true;
	return bundle->is_broken;
}

static void try_to_end(struct mrail_bundle *bundle)
{
	struct weft_channel *channel = &bundle->base.channel;

	if (may_bring_more(bundle)) {
		mrail_say_broken(bundle);
		return;
	}
	if (is_rail_to_blame(bundle))
		mrail_note_loss(bundle, bundle->failed_rail);
	channel->silent_since = mrail_silent_since(bundle);
	/* A peer that closes can say so only once it has greeted, and drops a lane before that. */
	channel->never_taken = bundle->base.failed_in == WEFT_CONN_CONNECTING &&
			       !bundle->lanes[0]->out_len;
	weft_conn_report_end(&bundle->base);
}

static void serve_hold(struct mrail_bundle *bundle)
{
	if (bundle->base.state != WEFT_CONN_OPEN || !mrail_expects_lane(bundle))
		bundle->hold = 0;
	else if (bundle->hold -= bundle->is_swept)
		mrail_await_sweep(bundle);
}

void mrail_serve(struct weft_conn *base, uint64_t now)
{
	struct mrail_bundle *bundle = mrail_bundle_of(&base->channel);

	if (base->state == WEFT_CONN_OPEN && !bundle->tried_at)
		mrail_try_missing(bundle);
	if (base->state == WEFT_CONN_OPEN)
		mrail_check_health(bundle);
	if (bundle->hold)
		serve_hold(bundle);
	bundle->is_swept = false;
	mrail_serve_stream(bundle);
	if (base->state == WEFT_CONN_OPEN)
		mrail_serve_copies(bundle);
	if (base->state == WEFT_CONN_ENDING)
		try_to_end(bundle);
}
