/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The life of bundles and lanes. The initiator greets on the first rail, learns the other
 * addresses, and joins a lane on each. Only then does the acceptor hand the bundle to its engine,
 * so only the engine's hello travels before all the lanes are there. An initiator may be computing,
 * and take any time over that. So pending lanes and bundles are limited only in number.
 */
#include <stdlib.h>

#include <weft/net.h>

#include "prov/mrail/mrail.h"

#define SWEEP (100 * WEFT_MSEC)
/* If all the lanes fail alike within this time, no rail is blamed. */
#define BLAME_DELAY (400 * WEFT_MSEC)
#define RAIL_FAILURE(rail) "the connection on rail " #rail " (from 0) has failed"

static const char *const rail_failures[MRAIL_RAILS_MAX] = { RAIL_FAILURE(0), RAIL_FAILURE(1),
							    RAIL_FAILURE(2), RAIL_FAILURE(3),
							    RAIL_FAILURE(4), RAIL_FAILURE(5),
							    RAIL_FAILURE(6), RAIL_FAILURE(7) };

static struct mrail_bundle *bundle_at(struct weft_list *node)
{
	return weft_container_of(node, struct mrail_bundle, base.node);
}

static struct mrail_lane *lane_new(struct weft_channel *channel, size_t rail)
{
	struct mrail_lane *lane = calloc(1, sizeof(*lane));

	if (!lane)
		return NULL;
	lane->channel = channel;
	lane->rail = rail;
	weft_list_init(&lane->loose);
	weft_list_init(&lane->early);
	channel->owner = lane;
	return lane;
}

static void unlist_loose(struct mrail_lane *lane)
{
	struct mrail *mrail = mrail_of(lane->channel->link->parent);

	mrail->loose_count -= !weft_list_empty(&lane->loose);
	weft_list_remove(&lane->loose);
}

static void lane_free(struct mrail_lane *lane)
{
	unlist_loose(lane);
	mrail_ops_of(lane)->disconnect(lane->channel);
	weft_list_for_each(node, &lane->early)
		free(weft_container_of(node, struct mrail_early, node));
	free(lane);
}

static void join(struct mrail_bundle *bundle, struct mrail_lane *lane)
{
	unlist_loose(lane);
	lane->bundle = bundle;
	bundle->lanes[lane->rail] = lane;
	bundle->lane_count++;
	weft_conn_schedule(&bundle->base);
}

static void greet(struct mrail_lane *lane, uint64_t id)
{
	struct mrail *mrail = mrail_of(lane->channel->link->parent);
	struct mrail_greeting greeting = {
		MRAIL_MAGIC, MRAIL_VERSION, (uint16_t)mrail->rail_count, id, { { { 0 } } }
	};

	memcpy(greeting.names, mrail->config.rails, sizeof(greeting.names));
	memcpy(lane->out, &greeting, sizeof(greeting));
	lane->out_len = sizeof(greeting);
}

static void start_sweep(struct mrail *mrail)
{
	if (!mrail->sweep.due)
		weft_timer_start(mrail->link.loop, &mrail->sweep, SWEEP);
}

void mrail_sweep(struct weft_timer *timer)
{
	struct mrail *mrail = weft_container_of(timer, struct mrail, sweep);
	bool goes_on = weft_max(mrail->loose_count, mrail->conns.in_state[WEFT_CONN_ACCEPTING]) >
		       mrail->overdue_max;

	mrail->own_time += SWEEP;
	mrail->pruning_due = true;
	weft_list_for_each(node, &mrail->conns.all) {
		if (bundle_at(node)->awaits_sweep)
			weft_conn_schedule(weft_conn_at(node));
		goes_on |= bundle_at(node)->awaits_sweep;
	}
	if (goes_on)
		start_sweep(mrail);
}

static void await_sweep(struct mrail_bundle *bundle)
{
	bundle->awaits_sweep = true;
	start_sweep(mrail_of_bundle(bundle));
}

static void note_pending(struct mrail *mrail, size_t count)
{
	mrail->pruning_due |= count > MRAIL_PENDING_MAX;
	if (count > mrail->overdue_max)
		start_sweep(mrail);
}

static struct mrail_bundle *bundle_new(struct mrail *mrail, enum weft_conn_state state)
{
	struct mrail_bundle *bundle = calloc(1, sizeof(*bundle));

	if (!bundle)
		return NULL;
	weft_conn_add(&mrail->conns, &bundle->base, state);
	weft_list_init(&bundle->jobs);
	weft_list_init(&bundle->chunks);
	bundle->came_at = mrail->own_time;
	bundle->owned = state == WEFT_CONN_CONNECTING;
	if (!bundle->owned)
		note_pending(mrail, mrail->conns.in_state[WEFT_CONN_ACCEPTING]);
	return bundle;
}

void mrail_disconnect(struct weft_channel *channel)
{
	struct mrail_bundle *bundle = mrail_bundle_of(channel);

	if (bundle->owned && bundle->base.state > WEFT_CONN_OPEN)
		mrail_say_broken(bundle);
	else if (channel->closing && !bundle->was_heard)
		mrail_say_leaving(bundle);
	for (size_t i = 0; i < MRAIL_RAILS_MAX; i++)
		if (bundle->lanes[i])
			lane_free(bundle->lanes[i]);
	mrail_free_copies(bundle);
	weft_conn_remove(&bundle->base);
	free(bundle);
}

static int connect_lane(struct mrail_bundle *bundle, size_t rail, const union weft_addr *addr,
			uint64_t id)
{
	struct weft_link *link = mrail_of_bundle(bundle)->rails[rail];
	struct weft_channel *channel;
	struct mrail_lane *lane;
	int ret = link->ops->connect(link, addr, &channel);

	if (ret)
		return ret;
	lane = lane_new(channel, rail);
	if (!lane) {
		link->ops->disconnect(channel);
		return -FI_ENOMEM;
	}
	lane->greeted = rail;
	greet(lane, id);
	join(bundle, lane);
	return 0;
}

int mrail_connect(struct weft_link *link, const union weft_addr *addr,
		  struct weft_channel **channel)
{
	struct mrail_bundle *bundle = bundle_new(mrail_of(link), WEFT_CONN_CONNECTING);
	int ret = bundle ? connect_lane(bundle, 0, addr, 0) : -FI_ENOMEM;

	if (!ret)
		*channel = &bundle->base.channel;
	else if (bundle)
		mrail_disconnect(&bundle->base.channel);
	return ret;
}

int mrail_on_accept(struct weft_channel *channel)
{
	struct mrail *mrail = mrail_of(channel->link->parent);
	struct mrail_lane *lane;
	size_t rail = 0;

	while (mrail->rails[rail] != channel->link)
		rail++;
	lane = lane_new(channel, rail);
	if (!lane)
		return -FI_ENOMEM;
	weft_list_append(&mrail->loose_lanes, &lane->loose);
	lane->came_at = mrail->own_time;
	note_pending(mrail, ++mrail->loose_count);
	return 0;
}

/* A peer that has found a rail silent resets the other lanes, so any other error says more. */
void mrail_on_down(struct weft_channel *channel, int err)
{
	struct mrail *mrail = mrail_of(channel->link->parent);
	struct mrail_lane *lane = channel->owner;
	struct mrail_bundle *bundle = lane->bundle;

	lane->error = -err;
	if (!bundle) {
		mrail->pruning_due = true;
		return;
	}
	if (bundle->base.state <= WEFT_CONN_OPEN ||
	    (bundle->base.error == FI_ECONNRESET && err != -FI_ECONNRESET &&
	     err != -FI_ECONNREFUSED)) {
		weft_conn_fail(&bundle->base, -err, channel->why);
		bundle->base.error = -err;
		if (err == -FI_EMFILE) /* Only the cause tells whose limit it is. */
			bundle->base.channel.why = channel->why;
		bundle->failed_lane = lane;
	}
	weft_conn_schedule(&bundle->base);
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

/* An initiator that differs is greeted all the same, so that it learns why, and disconnects. */
static void on_request(struct mrail *mrail, struct mrail_lane *lane)
{
	struct mrail_bundle *bundle = NULL;

	if (lane->in.greeting.magic == MRAIL_MAGIC && !lane->rail) {
		bundle = bundle_new(mrail, WEFT_CONN_ACCEPTING);
		if (bundle && !greeting_fault(mrail, &lane->in.greeting) &&
		    weft_conn_add_id(&bundle->base))
			weft_conn_fail(&bundle->base, FI_ENOMEM, NULL);
		else if (bundle)
			greet(lane, bundle->base.id);
	} else if (!greeting_fault(mrail, &lane->in.greeting)) {
		bundle = weft_ids_find(&mrail->conns.ids, lane->in.greeting.id);
	}
	if (bundle && bundle->base.state == WEFT_CONN_ACCEPTING && !bundle->lanes[lane->rail])
		join(bundle, lane);
	else
		mrail_on_down(lane->channel, -EPROTO);
}

/* Normalise the names of a peer's later rails. Return whether ours can connect to each. */
static bool import_names(const struct mrail *mrail, union weft_addr *names)
{
	const struct fi_info *info = weft_ep_info(mrail->link.ep);
	bool are_sockets = info->addr_format != FI_FORMAT_UNSPEC;

	for (size_t i = 1; i < mrail->rail_count; i++) {
		union weft_sockaddr own = { .addr = mrail->config.rails[i] },
				    its = { .addr = names[i] };

		if (weft_addr_import(are_sockets ? weft_sockaddr_format_of(&own) :
						   weft_layer_addr_format(info),
				     &names[i], &its, sizeof(its.addr)) ||
		    (are_sockets ? weft_sockaddr_is_wildcard(&its) || !weft_sockaddr_port(&its) :
				   weft_is_zero(&its, sizeof(its))))
			return false;
	}
	return true;
}

static void on_greeting(struct mrail_lane *lane)
{
	struct mrail *mrail = mrail_of(lane->channel->link->parent);
	const char *fault = greeting_fault(mrail, &lane->in.greeting);

	if (!lane->bundle) {
		on_request(mrail, lane);
	} else if (fault) {
		weft_conn_fail(&lane->bundle->base, EPROTONOSUPPORT, fault);
	} else if (!import_names(mrail, lane->in.greeting.names)) {
		weft_conn_fail(&lane->bundle->base, EPROTO,
			       "one of its rails has no address of the kind that ours has there "
			       "(FI_OFI_MRAIL_ADDR)");
	} else {
		lane->bundle->answer = lane->in.greeting;
		weft_conn_schedule(&lane->bundle->base);
	}
}

void mrail_on_feed(struct weft_channel *channel, const void *bytes, size_t len)
{
	struct mrail_lane *lane = channel->owner;

	for (size_t at = 0; at < len && !lane->error;) {
		bool was_greeted = lane->greeted;

		at += mrail_take_input(lane, (const uint8_t *)bytes + at, len - at);
		if (lane->greeted && !was_greeted)
			on_greeting(lane);
	}
}

static void connect_other_lanes(struct mrail_bundle *bundle)
{
	for (size_t i = bundle->lane_count; i < mrail_of_bundle(bundle)->rail_count; i++) {
		int ret = connect_lane(bundle, i, &bundle->answer.names[i], bundle->answer.id);

		if (ret == -FI_EAGAIN)
			await_sweep(bundle);
		else if (ret)
			weft_conn_fail(&bundle->base, -ret,
				       ret == -FI_EMFILE ? NULL : rail_failures[i]);
		if (ret)
			return;
	}
	bundle->awaits_sweep = false;
	weft_conn_set_state(&bundle->base, WEFT_CONN_OPEN);
}

/*
 * A peer that closes in good order resets each lane after its last data, and that may come long
 * after the first lane's end. So a reset ends the bundle only when every lane is down, or when
 * the peer, which is told of the lost lane, shows that it had not closed.
 */
static bool may_bring_more(const struct mrail_bundle *bundle)
{
	if (bundle->base.failed_in != WEFT_CONN_OPEN || bundle->is_broken)
		return false;
	return bundle->base.error == FI_ECONNRESET ||
	       weft_now() < bundle->base.failed_at + BLAME_DELAY;
}

/* A peer that has gone ends all the lanes alike. Otherwise a rail is to blame. */
static void try_to_end(struct mrail_bundle *bundle)
{
	bool alike = true, all_down = true;

	for (size_t i = 0; i < bundle->lane_count; i++) {
		all_down &= !!bundle->lanes[i]->error;
		alike &= bundle->lanes[i]->error == bundle->base.error;
	}
	if (!all_down && may_bring_more(bundle)) {
		mrail_say_broken(bundle);
		if (bundle->base.error != FI_ECONNRESET)
			await_sweep(bundle);
		return;
	}
	if (bundle->failed_lane && (bundle->is_broken || !alike) && bundle->base.error != FI_EMFILE)
		bundle->base.channel.why = rail_failures[bundle->failed_lane->rail];
	/* A peer that closes can say so only once it has greeted, and drops a lane before that. */
	bundle->base.channel.never_taken =
		bundle->is_leaving ||
		(bundle->base.failed_in == WEFT_CONN_CONNECTING && !bundle->lanes[0]->out_len);
	weft_conn_report_end(&bundle->base);
}

/* The first lane holds the hello and the goodbye, by which the engine tells a close from death. */
static void hand_over_leaver(struct mrail_bundle *bundle)
{
	for (size_t i = 1; i < MRAIL_RAILS_MAX; i++) {
		if (bundle->lanes[i])
			lane_free(bundle->lanes[i]);
		bundle->lanes[i] = NULL;
	}
	bundle->lane_count = 1;
	bundle->failed_lane = NULL;
	weft_conn_fail(&bundle->base, FI_ECONNRESET, NULL);
	bundle->owned = bundle->base.id && !weft_channel_accept(&bundle->base.channel);
}

void mrail_serve(struct weft_conn *base, uint64_t now)
{
	struct mrail_bundle *bundle = mrail_bundle_of(&base->channel);
	struct mrail *mrail = mrail_of_bundle(bundle);

	if (bundle->base.state == WEFT_CONN_CONNECTING && bundle->answer.magic)
		connect_other_lanes(bundle);
	if (bundle->is_leaving && !bundle->owned)
		hand_over_leaver(bundle);
	if (bundle->base.state == WEFT_CONN_ACCEPTING && bundle->base.id &&
	    bundle->lane_count == mrail->rail_count) {
		bundle->owned = !weft_channel_accept(&bundle->base.channel);
		weft_conn_set_state(base, bundle->owned ? WEFT_CONN_OPEN : WEFT_CONN_ENDING);
	}
	if (bundle->base.state == WEFT_CONN_ENDING && !bundle->owned) {
		mrail_disconnect(&bundle->base.channel);
		return;
	}
	mrail_serve_stream(bundle);
	if (bundle->base.state == WEFT_CONN_OPEN)
		mrail_serve_copies(bundle);
	if (bundle->base.state == WEFT_CONN_ENDING)
		try_to_end(bundle);
}

static bool is_overdue(const struct mrail *mrail, uint64_t came_at)
{
	return mrail->own_time - came_at > mrail->link.timeout;
}

/*
 * A real initiator that is dropped connects again. Of the overdue bundles, the oldest
 * stay, or slow peers could push each other out for ever.
 */
void mrail_prune_pending(struct mrail *mrail, bool all)
{
	size_t most = all ? 0 : MRAIL_PENDING_MAX, kept = 0;

	mrail->pruning_due = false;
	weft_list_for_each(node, &mrail->loose_lanes) {
		struct mrail_lane *lane = weft_container_of(node, struct mrail_lane, loose);

		if (lane->error || mrail->loose_count > most ||
		    (mrail->loose_count > mrail->overdue_max && is_overdue(mrail, lane->came_at)))
			lane_free(lane);
	}
	weft_list_for_each(node, &mrail->conns.all) {
		struct mrail_bundle *bundle = bundle_at(node);

		if (!bundle->owned &&
		    (all || mrail->conns.in_state[WEFT_CONN_ACCEPTING] > most ||
		     (++kept > mrail->overdue_max && is_overdue(mrail, bundle->came_at)))) {
			/* The initiator then does not take the end for a death. */
			bundle->base.channel.closing = all;
			mrail_disconnect(&bundle->base.channel);
		}
	}
}
