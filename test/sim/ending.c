/* SPDX-License-Identifier: BSD-2-Clause */
/* After the last fault: nothing waits for ever, nothing is lost, and the living can talk again. */
#include "test/sim/sim.h"

/* One may find the old connection dead, and the next be told of a gap. */
#define TRIES 3
#define CREDIT_GIVEN 65536

static struct op *sweepers[HOSTS_MAX][2];

static bool is_pending(const struct op *op)
{
	return !op->ended && is_alive(op->node);
}

static bool can_talk(size_t host, size_t peer)
{
	return is_alive(model.hosts[host]) && is_alive(model.hosts[peer]) &&
	       (host == peer || !(model.is_cut_off[host] || model.is_cut_off[peer]));
}

/* Only a fence or the cap on unexpected messages lets unwanted ones hold anything up. */
static struct op *stalled(void)
{
	for_each_op(op) {
		if (op->kind == OP_RECEIVE || op->taker || was_given_up(op) ||
		    !is_alive(op->node) || model.unexpected_max || op->node->has_fenced[op->peer] ||
		    trouble_has(host_at(op->node), op->peer, MAY_FAIL))
			continue;
		if (op->kind == OP_ACCESS && !op->ended)
			return op;
		for_each_op(receive)
			if (is_pending(receive) && matches(receive, op))
				return op;
	}
	return NULL;
}

/* Have each node take whatever it has or gets. */
static void sweep(void)
{
	for (size_t host = 0; host < model.host_count; host++) {
		for (size_t tagged = 0; is_alive(model.hosts[host]) && tagged < 2; tagged++) {
			struct op **sweeper = &sweepers[host][tagged];
			size_t len = 0;

			if (*sweeper && !(*sweeper)->ended)
				continue;
			for_each_op(op)
				if (op->kind == OP_SEND && op->peer == host && !op->taker)
					len = weft_max(len, op->len);
			*sweeper = post_receive(model.hosts[host], ANY_HOST, len,
						tagged ? FI_TAGGED : FI_MSG, 0, UINT64_MAX);
		}
	}
	for_each_op(op)
		if (op->claimed && op->flags & FI_PEEK && is_alive(op->node))
			post_claim(op, false);
}

/* A directed receive must end only if its peer is silent, or has died after the two had talked. */
static bool must_fail(const struct op *receive)
{
	size_t host = host_at(receive->node), peer = receive->peer;
	bool has_talked = false;

	if (peer == ANY_HOST || can_talk(host, peer) || receive->node->has_removed[peer])
		return false;
	for (size_t i = 0; i < model.node_count; i++)
		if (host_at(&model.nodes[i]) == peer && model.nodes[i].state == NODE_CLOSED)
			return false;
	for_each_op(op)
		has_talked |= op->kind == OP_SEND && op->taker && host_at(op->node) == peer &&
			      op->taker->node == receive->node &&
			      op->posted > receive->node->av_changed;
	return has_talked || model.is_cut_off[peer];
}

static struct op *unfinished(void)
{
	sweep();
	for_each_op(op) {
		bool may_wait = op->kind == OP_RECEIVE && !(op->flags & (FI_PEEK | FI_CLAIM)) &&
				!must_fail(op);

		if ((is_pending(op) && !may_wait) || (must_arrive(op) && !op->taker))
			return op;
		if (op->kind == OP_ACCESS && op->flags & FI_REMOTE_CQ_DATA && op->ended &&
		    !op->err && !op->notices && is_alive(op->target))
			return op;
	}
	return NULL;
}

static struct op *pending(void)
{
	for_each_op(op)
		if (is_pending(op))
			return op;
	return NULL;
}

/* An inject is tried until it goes or fails. */
static struct op *greet(struct node *node, size_t peer)
{
	uint64_t flags = FI_MSG | FI_COMPLETION | FI_DELIVERY_COMPLETE |
			 (chance(30) ? FI_INJECT : 0);
	uint64_t refused = node->refused[peer], deadline = clock_now + 3 * TIMEOUT;
	struct op *op;

	for (uint64_t wait = network.delay_max;
	     !(op = post_send(node, peer, 0, flags, 0)) && refused == node->refused[peer];
	     wait += wait / 2) {
		require(clock_now < deadline, "an inject from %zu to %zu never goes", host_at(node),
			peer);
		run_for(weft_min(wait, TIMEOUT / 50));
		sweep();
	}
	run_until(unfinished, "this never ends");
	return op;
}

/* Those that have had no trouble have nothing to show. */
static void reconnect(size_t host, size_t peer)
{
	if (!can_talk(host, peer) || !trouble_has(host, peer, MAY_FAIL))
		return;
	for (size_t i = 0; i < TRIES; i++) {
		struct op *op = greet(model.hosts[host], peer);

		if (op && !op->err)
			return;
		/* The network may still tell of the time when it was dead. */
		run_for(LATENESS_MAX);
	}
	fail("host %zu cannot reach %zu again: %s", host, peer, model.cause);
}

static void require_bounded(struct node *node)
{
	for (size_t peer = 0; peer < model.host_count; peer++)
		if (trouble_has(peer, host_at(node), MAY_FAIL))
			return; /* Each connection brings credit of its own. */
	require(node_figure(node, "unexpected.peak.bytes") <=
			model.unexpected_max + model.host_count * CREDIT_GIVEN,
		"host %zu has stored too much", host_at(node));
}

/* A message that its sender gave up, or was not told of, may still come. */
static void take_stragglers(void)
{
	for (uint64_t moment = 0; moment != model.moment;) {
		moment = model.moment;
		run_for(4 * network.delay_max);
		run_until(unfinished, "this never ends");
	}
}

/* Return whether one had matched already. Messages may have been waiting behind it. */
static bool cancel_receives(void)
{
	uint64_t before = model.moment;
	bool had_matched = false;

	for_each_op(op)
		if (is_pending(op))
			cancel(op);
	run_until(pending, "this outlasts its cancellation");
	for_each_op(op)
		had_matched |= op->ended > before && op->err != FI_ECANCELED;
	return had_matched;
}

void ending_run(void)
{
	trace("the faults are over");
	memset(sweepers, 0, sizeof(sweepers));
	run_until(stalled, "this is held up");
	run_until(unfinished, "this never ends, or never arrives");
	for (size_t host = 0; host < model.host_count; host++)
		for (size_t peer = 0; peer < model.host_count; peer++)
			reconnect(host, peer);
	do
		take_stragglers();
	while (cancel_receives());
	order_check();
	zones_check();
	for (size_t host = 0; host < model.host_count && model.unexpected_max; host++)
		if (is_alive(model.hosts[host]))
			require_bounded(model.hosts[host]);
}
