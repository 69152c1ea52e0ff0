/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Match order and loss, judged on the whole history. The model cannot see when a message arrives,
 * so it holds each match against all that must have come before it, wherever the others fell.
 */
#include "test/sim/sim.h"

static struct match {
	struct op *receive, *message;
	uint64_t moment;
} history[2 * OPS_MAX];
static size_t history_len;

void order_start(void)
{
	history_len = 0;
}

void order_note(struct op *receive, struct op *message)
{
	history[history_len++] = (struct match){ receive, message, ++model.moment };
	if (!message->arrived)
		message->arrived = model.moment;
}

bool matches(const struct op *receive, const struct op *message)
{
	return message->kind == OP_SEND && receive->kind == OP_RECEIVE &&
	       message->peer == host_at(receive->node) &&
	       (receive->peer == ANY_HOST || receive->peer == host_at(message->node)) &&
	       !((receive->flags ^ message->flags) & FI_TAGGED) &&
	       !((receive->tag ^ message->tag) & ~receive->ignore);
}

/* If both arrive at one node, the first does so first. */
static bool precedes(const struct op *first, const struct op *second)
{
	return first->node == second->node ? first < second :
					     first->arrived && first->arrived < second->posted;
}

static bool was_reported_sent(const struct op *message)
{
	return message->kind == OP_SEND && message->ended && !message->err;
}

bool must_arrive(const struct op *message)
{
	if (!was_reported_sent(message) || !is_alive(message->target))
		return false;
	if (message->flags & FI_DELIVERY_COMPLETE ||
	    (is_acknowledged(message) && message->target != message->node))
		return !(message->target->has_lost_track && message->target->process.has_run_out);
	return !trouble_has(host_at(message->node), message->peer, MAY_LOSE) &&
	       (message->flags & FI_COMPLETION || message->node->state != NODE_KILLED);
}

/* An older message that the receive would take has gone to a receive that is no younger. */
static void require_oldest_message(const struct match *match)
{
	for_each_op(older) {
		const struct op *taker = older->taker;

		if (!taker || taker->node != match->receive->node ||
		    !matches(match->receive, older) || !precedes(older, match->message))
			continue;
		require(taker->posted < match->receive->posted ||
				(taker == match->receive &&
				 (older->is_spoilt || match->message->is_spoilt ||
				  older->place <= match->message->place)),
			"%s has overtaken %s, to %s", op_describe(match->message),
			op_describe(older), op_describe(match->receive));
	}
}

/* An older receive that would take the message was gone by then. */
static void require_oldest_receive(const struct match *match)
{
	for (struct op *older = model.ops; older < match->receive; older++) {
		bool was_gone = older->ended &&
				(older->err != FI_ECANCELED || older->cancelled < match->moment);

		if (older->node != match->receive->node || !matches(older, match->message) ||
		    older->flags & (FI_PEEK | FI_CLAIM) ||
		    (!older->ended && !is_alive(older->node)))
			continue;
		for_each_op(op)
			was_gone &= op->taker != older || !precedes(match->message, op);
		require(was_gone, "%s has passed %s, for %s", op_describe(match->message),
			op_describe(older), op_describe(match->receive));
	}
}

static void require_honest_miss(const struct op *peek)
{
	for_each_op(op)
		require(!op->taker || op->taker->node != peek->node || !matches(peek, op) ||
				op->arrived > peek->sees_until || op->taker->posted < peek->posted,
			"%s has missed %s", op_describe(peek), op_describe(op));
}

/* A sender is told of a lost message before a later one gets through. */
static void require_no_silent_gap(const struct op *lost)
{
	const struct node *node = lost->node;

	/* It may have gone to an earlier life of the host. */
	if (lost->target >= model.nodes + model.host_count && lost->target > node)
		return;
	if (!is_alive(lost->target) || lost->target->has_lost_track ||
	    node->refused[lost->peer] > lost->posted)
		return;
	for_each_op(op) {
		if (op->node != node || op->kind == OP_RECEIVE || op->peer != lost->peer)
			continue;
		if (!op->ended || (op->err && !was_given_up(op) && op->ended > lost->posted))
			return;
		require(op < lost || !op->taker, "%s was lost in silence, and %s came after it",
			op_describe(lost), op_describe(op));
	}
}

void order_check(void)
{
	for (size_t i = 0; i < history_len; i++) {
		require_oldest_message(&history[i]);
		require_oldest_receive(&history[i]);
	}
	for_each_op(op) {
		if (op->err == FI_ENOMSG)
			require_honest_miss(op);
		require(op->err != FI_ECANCELED || !op->is_received,
			"%s was reported cancelled, and was received", op_describe(op));
		if (!was_reported_sent(op))
			continue;
		if (!op->taker)
			require_no_silent_gap(op);
		require(!op->is_spoilt || !must_arrive(op) || has_run_out(op->peer),
			"%s was reported sent, and its receive has failed", op_describe(op));
		require(!(op->flags & FI_MATCH_COMPLETE) || !op->taker ||
				op->taker->posted < op->ended,
			"%s has ended before its match", op_describe(op));
	}
}
