/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Writing through what is kept, and receipts.
 *
 * A send whose data is borrowed completes once the peer's receipt covers it, or once the data has
 * been copied, whichever is first. The copy is made bit by bit while the application polls for the
 * completion. So a stream of long messages is not copied, and a lone one waits for no round trip.
 */
#include "src/engine/wire/resend.h"
#include "src/engine/wire/request.h"

#define BORROW_MIN 512
/* Credit and the limit on RMA keep an honest peer's share lower, but for data that is borrowed. */
#define KEPT_MAX (16 * CREDIT_MAX)
#define COPY_STEP 16384
/* An application that polls more seldom than this gets its completions at once. */
#define SLOW_POLL (50 * WEFT_USEC)
/* While the link is blocked, completions wait so long for a receipt. */
#define BLOCKED_WAIT WEFT_MSEC

/*
 * A receipt goes with the next write, once the input pauses, at once, or else once the input has
 * rested. It seldom goes alone while input flows: if the sender has died, its kernel would answer
 * by dropping the rest.
 */
#define RECEIPT_WITH_WRITE BORROW_MIN
#define RECEIPT_AT_PAUSE ((size_t)256 << 10)
#define RECEIPT_AT_ONCE CREDIT_MAX
#define RECEIPT_DELAY (100 * WEFT_MSEC)
/* A progress call flushes before and after it polls, so this many span one that brought nothing. */
#define PAUSE_FLUSHES 3

static uint64_t unreported(const struct resend *resend)
{
	return resend_received(resend) - resend->reported;
}

static void give_back_settling(struct wire *wire)
{
	weft_list_for_each(node, &wire->requests.settling)
		request_reclaim(request_of(node));
}

static void on_timer(struct weft_timer *timer)
{
	struct resend *resend = weft_container_of(timer, struct resend, timer);

	if (resend->confirmed_at_timer == resend->confirmed)
		give_back_settling(resend->wire);
	resend->confirmed_at_timer = UINT64_MAX;
	resend->receipt_is_due = unreported(resend) && !resend->has_input;
	if (resend->has_input)
		weft_timer_start(wire_loop(resend->wire), timer, RECEIPT_DELAY);
	if (!resend->has_input && resend->kept.start == resend->kept.end)
		kept_pools_trim(resend->kept.pools);
	resend->has_input = false;
	wire_schedule(resend->wire);
}

void resend_start(struct wire *wire, struct resend *resend)
{
	kept_init(&resend->kept, &wire->ep->kept_pools);
	resend->wire = wire;
	resend->timer.fire = on_timer;
	resend->confirmed_at_timer = UINT64_MAX;
	wire->resend = resend;
}

void resend_set_handshake(struct resend *resend, struct iovec handshake)
{
	free(resend->handshake);
	resend->handshake = handshake.iov_base;
	resend->prefix = handshake;
}

void resend_stop(struct wire *wire)
{
	struct resend *resend = wire->resend;

	if (!resend)
		return;
	kept_drop(&resend->kept, UINT64_MAX);
	resend_set_handshake(resend, (struct iovec){ 0 });
	weft_timer_stop(wire_loop(wire), &resend->timer);
	kept_pools_trim(resend->kept.pools);
	wire->resend = NULL;
}

void resend_lose_channel(struct resend *resend)
{
	resend->received = resend_received(resend);
	resend->is_full = false;
	resend_set_handshake(resend, (struct iovec){ 0 });
}

static void confirm(struct resend *resend, uint64_t position)
{
	resend->confirmed = position;
	kept_drop(&resend->kept, position);
}

void resend_rewind(struct resend *resend, uint64_t received_by_peer)
{
	if (received_by_peer < resend->confirmed || received_by_peer > resend->kept.end) {
		wire_violation(resend->wire, "it resumed at a place that cannot be");
		return;
	}
	confirm(resend, received_by_peer);
	resend->given = received_by_peer;
	resend->replays = true;
	resend->reported = resend->received;
	resend->used_at = weft_now();
	resend->wire->channel->peer_timeout = resend->peer_timeout;
}

/* Write the prefix, and then @iov, which leaves room for it. Return how much of @iov was taken. */
static size_t write_after_prefix(struct resend *resend, const struct iovec *iov, size_t count)
{
	struct weft_channel *channel = resend->wire->channel;
	struct iovec all[WEFT_WRITE_IOV_MAX];
	size_t taken, of_prefix;

	if (!resend->prefix.iov_len)
		return count ? resend->wire->link->write(channel, iov, count) : 0;
	channel->may_pad &= resend->prefix.iov_base == resend->receipt;
	all[0] = resend->prefix;
	weft_copy(all + 1, iov, count * sizeof(*iov));
	channel->may_queue = !count && !resend->handshake;
	taken = resend->wire->link->write(channel, all, 1 + count);
	channel->may_queue = false;
	of_prefix = weft_min(taken, resend->prefix.iov_len);
	resend->prefix.iov_base = (uint8_t *)resend->prefix.iov_base + of_prefix;
	resend->prefix.iov_len -= of_prefix;
	channel->expendable += of_prefix;
	if (resend->handshake && !resend->prefix.iov_len)
		resend_set_handshake(resend, (struct iovec){ 0 });
	return taken - of_prefix;
}

/* The new channel takes over what the old one had promised. */
static void end_replay(struct wire *wire)
{
	wire->resend->replays = false;
	wire->channel->expendable = 0;
	weft_list_for_each(node, &wire->requests.settling)
		request_of(node)->settled_at = wire->channel->taken;
	if (wire->link->reserve && wire->credit.quota)
		wire->link->reserve(wire->channel, wire->credit.quota);
	wire_schedule(wire);
}

/* Return whether the channel has taken all. Where frames begin is not known here. */
static bool replay(struct wire *wire)
{
	struct resend *resend = wire->resend;
	struct iovec iov[WEFT_WRITE_IOV_MAX - 1];

	wire->channel->may_pad = false;
	while (resend->given < resend->kept.end || resend->prefix.iov_len) {
		size_t count, taken;

		if (resend->given < resend->kept.start) {
			wire_fail(wire, FI_ENOMEM,
				  "there was no memory to keep what it has missed");
			return false;
		}
		count = kept_describe(&resend->kept, resend->given, iov, WEFT_ARRAY_SIZE(iov));
		taken = write_after_prefix(resend, iov, count);
		resend->given += taken;
		if (taken < weft_iov_len(iov, count) || resend->prefix.iov_len)
			return false;
	}
	end_replay(wire);
	return true;
}

static bool may_add_receipt(const struct resend *resend)
{
	return !resend->wire->out.offset && !resend->prefix.iov_len && !resend->replays;
}

static void add_receipt(struct resend *resend, enum frame_type type)
{
	resend->reported = resend_received(resend);
	resend->receipt_is_due = false;
	frame_pack(resend->receipt, (struct frame){ type, resend->reported, 0 });
	resend->prefix = (struct iovec){ resend->receipt, sizeof(resend->receipt) };
}

static void keep(struct resend *resend, const struct iovec *iov, struct lender *const *lenders,
		 size_t taken)
{
	bool borrows = false;

	resend->given += taken;
	for (size_t i = 0; taken; i++) {
		size_t len = weft_min(iov[i].iov_len, taken);

		if (len && lenders && lenders[i] &&
		    (len >= BORROW_MIN || lenders[i]->may_be_gone)) {
			kept_borrow(&resend->kept, iov[i].iov_base, len, lenders[i]);
			borrows = true;
		} else {
			kept_copy(&resend->kept, iov[i].iov_base, len);
		}
		taken -= len;
	}
	if (borrows) {
		resend->copied_at = weft_now();
		wire_schedule(resend->wire);
	}
}

size_t resend_write(struct wire *wire, const struct iovec *iov, size_t count,
		    struct lender *const *lenders)
{
	struct resend *resend = wire->resend;
	bool is_open = wire->phase == WIRE_OPEN;
	size_t taken;

	if (weft_unlikely(resend->replays) && !replay(wire))
		return 0;
	if (unreported(resend) >= RECEIPT_WITH_WRITE && is_open && may_add_receipt(resend))
		add_receipt(resend, FRAME_RECEIPT);
	/* Within a frame no receipt could go, and two full peers would wait for each other. */
	resend->is_full = resend->kept.end - resend->kept.start >= KEPT_MAX && is_open &&
			  !wire->out.offset;
	taken = write_after_prefix(resend, iov, resend->is_full ? 0 : count);
	keep(resend, iov, lenders, taken);
	resend->used_at = wire_loop(wire)->last_run;
	return taken;
}

bool resend_write_receipt(struct wire *wire, enum frame_type type)
{
	if (!wire->channel || !may_add_receipt(wire->resend))
		return false;
	add_receipt(wire->resend, type);
	write_after_prefix(wire->resend, NULL, 0);
	wire->out.blocked |= wire->resend->prefix.iov_len > 0;
	return true;
}

static void free_completion(struct wire *wire)
{
	struct request *first = request_of(wire->requests.settling.next);
	struct resend *resend = wire->resend;
	uint64_t now;

	if (weft_list_empty(&wire->requests.settling) || !first->lender.newest ||
	    first->settled_at > wire->channel->settled)
		return;
	if (wire->out.blocked) {
		if (resend->confirmed_at_timer == UINT64_MAX) {
			resend->confirmed_at_timer = resend->confirmed;
			weft_timer_start(wire_loop(wire), &resend->timer, BLOCKED_WAIT);
		}
		return;
	}
	now = weft_now();
	if (now - resend->copied_at > SLOW_POLL)
		give_back_settling(wire);
	else
		kept_give_back(&resend->kept, &first->lender, COPY_STEP);
	resend->copied_at = now;
	wire_schedule(wire);
}

/* If the application answers what it has just received, its write carries the receipt. */
static bool wants_receipt(struct wire *wire)
{
	struct resend *resend = wire->resend;

	if (resend->receipt_is_due || unreported(resend) >= RECEIPT_AT_ONCE)
		return true;
	if (unreported(resend) < RECEIPT_AT_PAUSE || wire->sink.left)
		return false;
	wire_schedule(wire);
	return ++resend->quiet_flushes >= PAUSE_FLUSHES;
}

void resend_flush(struct wire *wire)
{
	struct weft_list *lending = &wire->requests.lending;
	struct resend *resend = wire->resend;

	while (!weft_list_empty(lending) && !request_of(lending->next)->lender.newest)
		request_end(request_of(weft_list_pop(lending)), NULL);
	if (!wire->channel)
		return;
	if (resend->replays && !wire->out.blocked)
		wire->out.blocked = !replay(wire);
	if (!wire->out.blocked || resend->is_full) {
		/* Two closes may each be waiting for the other's receipt. */
		if ((wire->phase == WIRE_OPEN || resend_owes(wire)) && may_add_receipt(resend) &&
		    wants_receipt(wire))
			add_receipt(resend, FRAME_RECEIPT);
		write_after_prefix(resend, NULL, 0);
		wire->out.blocked |= resend->prefix.iov_len > 0;
	}
	free_completion(wire);
}

void resend_note_input(struct resend *resend)
{
	uint64_t len = unreported(resend);

	if (!len)
		return;
	resend->quiet_flushes = 0;
	resend->used_at = wire_loop(resend->wire)->last_run;
	if (len >= RECEIPT_AT_PAUSE)
		wire_schedule(resend->wire);
	resend->has_input = resend->timer.due;
	if (!resend->timer.due)
		weft_timer_start(wire_loop(resend->wire), &resend->timer, RECEIPT_DELAY);
}

void resend_on_receipt(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct resend *resend = wire->resend;

	if (!resend)
		return;
	resend->received -= FRAME_HEAD_SIZE + frame_len(frame->control);
	if (frame->word0 > resend->given) {
		wire_violation(wire, "its receipt is for more than was sent");
	} else if (frame->word0 > resend->confirmed) {
		confirm(resend, frame->word0);
		if (kept_pools_need_trim(resend->kept.pools) && !resend->timer.due)
			weft_timer_start(wire_loop(wire), &resend->timer, RECEIPT_DELAY);
		wire->out.blocked &= !resend->is_full;
		if (resend->is_full || !weft_list_empty(&wire->requests.settling) ||
		    !weft_list_empty(&wire->requests.lending))
			wire_schedule(wire);
	}
}
