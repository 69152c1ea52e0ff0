/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Credit. A channel is always read, since the wanted message may be behind unwanted ones, so it is
 * credit that bounds the receiver's memory. The receiver gives each peer a quota, refills it when
 * half is spent, and says with each refill how long an eager message may be. A sender that lacks
 * credit says what for.
 */
#include "src/engine/wire/wire.h"

static void set_quota(struct wire *wire, size_t quota)
{
	wire->ep->extra_quota += credit_beyond_base(quota) - credit_beyond_base(wire->credit.quota);
	wire->credit.quota = quota;
	wire->credit.refill_below = (int64_t)quota / 2;
}

void credit_request_refill(struct wire *wire)
{
	weft_list_remove(&wire->credit.starved);
	wire->credit.refill_due = true;
	wire_schedule(wire);
}

void credit_open(struct wire *wire, uint32_t greeting)
{
	struct credit *credit = &wire->credit;

	set_quota(wire, CREDIT_BASE);
	credit->ours = greeting & FRAME_NO_CREDIT ? 0 : CREDIT_BASE;
	credit->received = (uint64_t)credit->ours;
	credit->theirs = credit->withheld ? 0 : CREDIT_BASE;
	credit->their_eager_limit = credit_eager_limit(CREDIT_BASE);
	credit->our_eager_limit = weft_min(credit->their_eager_limit, wire->link->eager_max);
	credit_request_refill(wire);
}

static void set_blocked(struct wire *wire, struct blocked_send send)
{
	struct weft_shards *shards = wire->ep->ep->shards;

	if (shards && !send.cost != !wire->credit.our_blocked.cost)
		shards->blocked += send.cost ? 1 : SIZE_MAX;
	wire->credit.our_blocked = send;
}

void credit_close(struct wire *wire)
{
	set_quota(wire, 0);
	weft_list_remove(&wire->credit.starved);
	wire->credit.refill_due = false;
	set_blocked(wire, (struct blocked_send){ 0 });
	wire->credit.their_blocked.cost = 0;
}

void credit_run_low(struct wire *wire)
{
	if (wire->credit.theirs < 0)
		wire_violation(wire, "it sent more than its credit");
	else if (weft_list_empty(&wire->credit.starved))
		credit_request_refill(wire);
}

bool credit_give(struct wire *wire, size_t amount, size_t eager_limit)
{
	size_t more = amount - weft_min(amount, (size_t)wire->credit.theirs);
	struct frame frame = { FRAME_CREDIT, more,
			       wire->ep->timeout / WEFT_MSEC << 32 | eager_limit };

	if (!output_control(wire, frame, NULL))
		return false;
	wire->credit.theirs += (int64_t)more;
	wire->credit.their_eager_limit = eager_limit;
	wire->credit.their_blocked.cost = 0;
	return true;
}

bool credit_refill(struct wire *wire, size_t quota, size_t eager_limit)
{
	if (!credit_give(wire, quota, eager_limit))
		return false;
	if (quota > wire->credit.quota && wire->link->reserve)
		wire->link->reserve(wire->channel, quota);
	set_quota(wire, quota);
	wire->credit.refill_due = false;
	return true;
}

void credit_starve(struct wire *wire)
{
	weft_list_add_once(&wire->ep->starved, &wire->credit.starved);
	wire->credit.refill_due = false;
}

void credit_on_credit(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct credit *credit = &wire->credit;
	uint64_t more = frame->word0;

	if (more > CREDIT_MAX || credit->ours + (int64_t)more > (int64_t)CREDIT_MAX) {
		wire_violation(wire, "it gave more credit than the protocol allows");
		return;
	}
	credit->ours += (int64_t)more;
	credit->received += more;
	credit->our_eager_limit = weft_min((uint32_t)frame->word1, wire->link->eager_max);
	set_blocked(wire, (struct blocked_send){ 0 });
	wire->channel->peer_timeout = (frame->word1 >> 32) * WEFT_MSEC;
	wire_schedule(wire);
}

void credit_tell_blocked(struct wire *wire, struct blocked_send send)
{
	struct frame frame = { FRAME_BLOCKED | send.flags, send.tag,
			       (uint64_t)send.rx_index << 32 | send.cost };

	if (weft_list_empty(&wire->requests.frames) &&
	    memcmp(&send, &wire->credit.our_blocked, sizeof(send)) != 0 &&
	    output_control(wire, frame, NULL))
		set_blocked(wire, send);
}

void credit_tell_unblocked(struct wire *wire)
{
	if (wire->credit.our_blocked.cost &&
	    output_control(wire, (struct frame){ .control = FRAME_BLOCKED }, NULL))
		set_blocked(wire, (struct blocked_send){ 0 });
}

/* Mostly the credit that the sender lacks is on its way already, and nothing needs doing. */
void credit_on_blocked(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct blocked_send send = { (uint32_t)frame->word1, frame->word0, frame->control,
				     (uint32_t)(frame->word1 >> 32) };

	if (send.cost > CREDIT_MAX / 2) {
		wire_violation(wire, "it asked for more credit than a message costs");
	} else if (!send.cost) {
		wire->credit.their_blocked.cost = 0;
	} else if ((int64_t)send.cost > wire->credit.theirs) {
		wire->credit.their_blocked = send;
		credit_request_refill(wire);
	}
}
