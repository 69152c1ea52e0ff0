/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The life of bundles and lanes. The caller greets on the first rail, learns the other addresses,
 * and joins a lane on each. Only then does the acceptor hand the bundle to its engine, so nothing
 * but the engine's hello travels before all the lanes are there. A caller may take any time over
 * that, since it may be computing. Only their number is limited.
 */
#include <stdlib.h>

#include <weft/net.h>

#include "prov/mrail/mrail.h"

/* If all the lanes fail alike within this time, no rail is blamed. */
#define BLAME_DELAY (400 * WEFT_MSEC)
#define BLAME(rail) "the connection on rail " #rail " (from 0) has failed"

static const char *const blames[MRAIL_RAILS_MAX] = { BLAME(0), BLAME(1), BLAME(2), BLAME(3),
						     BLAME(4), BLAME(5), BLAME(6), BLAME(7) };

static struct mrail_lane *lane_new(struct weft_channel *channel, size_t rail)
{
	struct mrail_lane *lane = calloc(1, sizeof(*lane));

	if (!lane)
		return NULL;
	lane->channel = channel;
	lane->rail = rail;
	weft_list_init(&lane->stray);
	weft_list_init(&lane->early);
	channel->owner = lane;
	return lane;
}

static void unlist_stray(struct mrail_lane *lane)
{
	struct mrail *mrail = mrail_of(lane->channel->link->parent);

	mrail->stray_count -= !weft_list_empty(&lane->stray);
	weft_list_remove(&lane->stray);
}

static void lane_free(struct mrail_lane *lane)
{
	unlist_stray(lane);
	mrail_ops_of(lane)->disconnect(lane->channel);
	weft_list_for_each(node, &lane->early)
		free(weft_container_of(node, struct mrail_early, node));
	free(lane);
}

static void join(struct mrail_bundle *bundle, struct mrail_lane *lane)
{
	unlist_stray(lane);
	lane->bundle = bundle;
	bundle->lanes[lane->rail] = lane;
	bundle->lane_count++;
	mrail_schedule(bundle);
}

static void greet(struct mrail_lane *lane, uint64_t token)
{
	struct mrail *mrail = mrail_of(lane->channel->link->parent);
	struct mrail_greeting greeting = {
		MRAIL_MAGIC, MRAIL_VERSION, (uint16_t)mrail->rail_count, token, { { { 0 } } }
	};

	memcpy(greeting.names, mrail->plan.rails, sizeof(greeting.names));
	memcpy(lane->out, &greeting, sizeof(greeting));
	lane->out_len = sizeof(greeting);
}

static void start_sweeping(struct mrail_bundle *bundle)
{
	struct mrail *mrail = mrail_of(bundle->channel.link);

	weft_list_add_once(&mrail->swept, &bundle->swept);
	mrail_start_sweep(mrail);
}

static void note_callers(struct mrail *mrail, size_t count)
{
	mrail->callers_due |= count > MRAIL_CALLERS_MAX;
	if (count > mrail->overdue_max)
		mrail_start_sweep(mrail);
}

static struct mrail_bundle *bundle_new(struct mrail *mrail, enum mrail_state state)
{
	struct mrail_bundle *bundle = calloc(1, sizeof(*bundle));

	if (!bundle)
		return NULL;
	bundle->channel.link = &mrail->link;
	bundle->state = state;
	weft_list_init(&bundle->due);
	weft_list_init(&bundle->gathering);
	weft_list_init(&bundle->jobs);
	weft_list_init(&bundle->chunks);
	weft_list_init(&bundle->swept);
	bundle->owned = state == MRAIL_CALLING;
	if (!bundle->owned) {
		weft_list_append(&mrail->gathering, &bundle->gathering);
		bundle->came_at = mrail->own_time;
		note_callers(mrail, ++mrail->gathering_count);
	}
	return bundle;
}

static void stop_gathering(struct mrail_bundle *bundle)
{
	mrail_of(bundle->channel.link)->gathering_count -= !weft_list_empty(&bundle->gathering);
	weft_list_remove(&bundle->gathering);
}

void mrail_disconnect(struct weft_channel *channel)
{
	struct mrail_bundle *bundle = mrail_bundle_of(channel);

	if (bundle->owned && bundle->state > MRAIL_OPEN)
		mrail_say_broken(bundle);
	else if (channel->closing && !bundle->was_heard)
		mrail_say_leaving(bundle);
	for (size_t i = 0; i < MRAIL_RAILS_MAX; i++)
		if (bundle->lanes[i])
			lane_free(bundle->lanes[i]);
	mrail_free_copies(bundle);
	weft_ids_remove(&mrail_of(channel->link)->ids, bundle->token);
	weft_list_remove(&bundle->due);
	weft_list_remove(&bundle->swept);
	stop_gathering(bundle);
	free(bundle);
}

static int dial(struct mrail_bundle *bundle, size_t rail, const union weft_addr *addr,
		uint64_t token)
{
	struct weft_link *link = mrail_of(bundle->channel.link)->rails[rail];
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
	greet(lane, token);
	join(bundle, lane);
	return 0;
}

int mrail_connect(struct weft_link *link, const union weft_addr *addr,
		  struct weft_channel **channel)
{
	struct mrail_bundle *bundle = bundle_new(mrail_of(link), MRAIL_CALLING);
	int ret = bundle ? dial(bundle, 0, addr, 0) : -FI_ENOMEM;

	if (!ret)
		*channel = &bundle->channel;
	else if (bundle)
		mrail_disconnect(&bundle->channel);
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
	weft_list_append(&mrail->strays, &lane->stray);
	lane->came_at = mrail->own_time;
	note_callers(mrail, ++mrail->stray_count);
	return 0;
}

void mrail_fail(struct mrail_bundle *bundle, int err, const char *why)
{
	if (bundle->state > MRAIL_OPEN)
		return;
	if (err == FI_ENOMEM) /* The peer may report the end before we do. */
		weft_log_warn(&bundle->channel.link->log, "no memory to go on with a connection");
	bundle->failed_at = bundle->state == MRAIL_OPEN ? weft_now() : 0;
	bundle->state = MRAIL_ENDING;
	bundle->error = err;
	bundle->channel.why = why;
	mrail_schedule(bundle);
}

void mrail_on_broken(struct mrail_bundle *bundle, size_t rail)
{
	mrail_fail(bundle, FI_ECONNRESET, NULL);
	bundle->is_broken = true;
	if (!bundle->culprit && rail < MRAIL_RAILS_MAX)
		bundle->culprit = bundle->lanes[rail];
	mrail_schedule(bundle);
}

/* A peer that has found a rail silent hangs up on the others, so that says the least. */
void mrail_on_down(struct weft_channel *channel, int err)
{
	struct mrail *mrail = mrail_of(channel->link->parent);
	struct mrail_lane *lane = channel->owner;
	struct mrail_bundle *bundle = lane->bundle;

	lane->error = -err;
	if (!bundle) {
		mrail->callers_due = true;
		return;
	}
	if (bundle->state <= MRAIL_OPEN ||
	    (bundle->error == FI_ECONNRESET && err != -FI_ECONNRESET && err != -FI_ECONNREFUSED)) {
		mrail_fail(bundle, -err, channel->why);
		bundle->error = -err;
		bundle->culprit = lane;
	}
	mrail_schedule(bundle);
}

/* Return NULL, or what is wrong with the peer. */
static const char *judge(const struct mrail *mrail, const struct mrail_greeting *greeting)
{
	if (greeting->magic != MRAIL_MAGIC || greeting->version != MRAIL_VERSION)
		return "it is not ofi_mrail, or has another version of its protocol";
	return greeting->rail_count == mrail->rail_count ?
		       NULL :
		       "it has another number of rails (FI_OFI_MRAIL_ADDR)";
}

/* A caller that differs is greeted all the same, so that it learns why, and hangs up. */
static void on_caller(struct mrail *mrail, struct mrail_lane *lane)
{
	struct mrail_bundle *bundle = NULL;

	if (lane->in.greeting.magic == MRAIL_MAGIC && !lane->rail) {
		bundle = bundle_new(mrail, MRAIL_GATHERING);
		if (bundle && !judge(mrail, &lane->in.greeting) &&
		    !(bundle->token = weft_ids_add_random(&mrail->ids, bundle)))
			mrail_fail(bundle, FI_ENOMEM, NULL);
		else if (bundle)
			greet(lane, bundle->token);
	} else if (!judge(mrail, &lane->in.greeting)) {
		bundle = weft_ids_find(&mrail->ids, lane->in.greeting.token);
	}
	if (bundle && bundle->state == MRAIL_GATHERING && !bundle->lanes[lane->rail])
		join(bundle, lane);
	else
		mrail_on_down(lane->channel, -EPROTO);
}

/* Normalise the names of a peer's later rails. Return whether ours can dial each. */
static bool import_names(const struct mrail *mrail, union weft_addr *names)
{
	const struct fi_info *info = weft_ep_info(mrail->link.ep);
	bool are_sockets = info->addr_format != FI_FORMAT_UNSPEC;

	for (size_t i = 1; i < mrail->rail_count; i++) {
		union weft_sockaddr own = { .addr = mrail->plan.rails[i] },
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

void mrail_on_greeting(struct mrail_lane *lane)
{
	struct mrail *mrail = mrail_of(lane->channel->link->parent);
	const char *fault = judge(mrail, &lane->in.greeting);

	if (!lane->bundle) {
		on_caller(mrail, lane);
	} else if (fault) {
		mrail_fail(lane->bundle, EPROTONOSUPPORT, fault);
	} else if (!import_names(mrail, lane->in.greeting.names)) {
		mrail_fail(lane->bundle, EPROTO,
			   "one of its rails has no address of the kind that ours has there "
			   "(FI_OFI_MRAIL_ADDR)");
	} else {
		lane->bundle->answer = lane->in.greeting;
		mrail_schedule(lane->bundle);
	}
}

static void dial_the_rest(struct mrail_bundle *bundle)
{
	for (size_t i = bundle->lane_count; i < mrail_of(bundle->channel.link)->rail_count; i++) {
		int ret = dial(bundle, i, &bundle->answer.names[i], bundle->answer.token);

		if (ret == -FI_EAGAIN)
			start_sweeping(bundle);
		else if (ret)
			mrail_fail(bundle, -ret, blames[i]);
		if (ret)
			return;
	}
	weft_list_remove(&bundle->swept);
	bundle->state = MRAIL_OPEN;
}

/*
 * A peer that closes in good order resets each lane after its last data, and that may come long
 * after the first lane's end. So a reset ends the bundle only when every lane is down, or when
 * the peer, which is told of the lost lane, shows that it had not closed.
 */
static bool may_bring_more(const struct mrail_bundle *bundle)
{
	if (!bundle->failed_at || bundle->is_broken)
		return false;
	return bundle->error == FI_ECONNRESET || weft_now() < bundle->failed_at + BLAME_DELAY;
}

/* A peer that has gone ends all the lanes alike. Otherwise a rail is to blame. */
static void try_to_end(struct mrail_bundle *bundle)
{
	bool alike = true, all_down = true;

	for (size_t i = 0; i < bundle->lane_count; i++) {
		all_down &= !!bundle->lanes[i]->error;
		alike &= bundle->lanes[i]->error == bundle->error;
	}
	if (!all_down && may_bring_more(bundle)) {
		mrail_say_broken(bundle);
		if (bundle->error != FI_ECONNRESET)
			start_sweeping(bundle);
		return;
	}
	if (bundle->culprit && (bundle->is_broken || !alike))
		bundle->channel.why = blames[bundle->culprit->rail];
	bundle->state = MRAIL_DOWN;
	weft_channel_down(&bundle->channel, -bundle->error);
}

/* The first lane has its hello and its goodbye, by which the engine tells its end from a death. */
static void hand_over_leaver(struct mrail_bundle *bundle)
{
	for (size_t i = 1; i < MRAIL_RAILS_MAX; i++) {
		if (bundle->lanes[i])
			lane_free(bundle->lanes[i]);
		bundle->lanes[i] = NULL;
	}
	bundle->lane_count = 1;
	bundle->culprit = NULL;
	mrail_fail(bundle, FI_ECONNRESET, NULL);
	bundle->owned = bundle->token && !weft_channel_accept(&bundle->channel);
	stop_gathering(bundle);
}

void mrail_serve(struct mrail_bundle *bundle)
{
	struct mrail *mrail = mrail_of(bundle->channel.link);

	if (bundle->state == MRAIL_CALLING && bundle->answer.magic)
		dial_the_rest(bundle);
	if (bundle->is_leaving && !bundle->owned)
		hand_over_leaver(bundle);
	if (bundle->state == MRAIL_GATHERING && bundle->token &&
	    bundle->lane_count == mrail->rail_count) {
		bundle->owned = !weft_channel_accept(&bundle->channel);
		bundle->state = bundle->owned ? MRAIL_OPEN : MRAIL_ENDING;
		stop_gathering(bundle);
	}
	if (bundle->state == MRAIL_ENDING && !bundle->owned) {
		mrail_disconnect(&bundle->channel);
		return;
	}
	if (bundle->state == MRAIL_DOWN)
		return;
	mrail_serve_stream(bundle);
	if (bundle->state == MRAIL_OPEN)
		mrail_serve_copies(bundle);
	if (bundle->state == MRAIL_ENDING)
		try_to_end(bundle);
}

static bool is_overdue(const struct mrail *mrail, uint64_t came_at)
{
	return mrail->own_time - came_at > mrail->link.timeout;
}

/*
 * A real caller that is dropped calls again. Of the overdue ones that have greeted, the oldest
 * stay, or slow peers could push each other out for ever.
 */
void mrail_drop_callers(struct mrail *mrail, bool all)
{
	size_t most = all ? 0 : MRAIL_CALLERS_MAX, kept = 0;

	mrail->callers_due = false;
	weft_list_for_each(node, &mrail->strays) {
		struct mrail_lane *lane = weft_container_of(node, struct mrail_lane, stray);

		if (lane->error || mrail->stray_count > most ||
		    (mrail->stray_count > mrail->overdue_max && is_overdue(mrail, lane->came_at)))
			lane_free(lane);
	}
	weft_list_for_each(node, &mrail->gathering) {
		struct mrail_bundle *bundle =
			weft_container_of(node, struct mrail_bundle, gathering);

		if (mrail->gathering_count > most ||
		    (++kept > mrail->overdue_max && is_overdue(mrail, bundle->came_at)))
			mrail_disconnect(&bundle->channel);
	}
}
