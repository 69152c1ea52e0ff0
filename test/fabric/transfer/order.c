/* SPDX-License-Identifier: BSD-2-Clause */
/* Each order that a provider claims, and FI_FENCE, between transfers of every pair of sizes. */
#include "test/fabric/transfer/transfer.h"

#define LONGEST (3 * MIB)

static const size_t sizes[] = { WORD, 1000, 16 * KIB, 200 * KIB, LONGEST };

/* What a transfer does to the bytes that it names. */
enum step { NONE, PUT, GET, ATOMIC_PUT, ATOMIC_GET, SWAP };

static const struct {
	enum verb verb;
	enum fi_op operation;
	bool stores, loads;
} steps[] = {
	[PUT] = { WRITE, 0, true, false },
	[GET] = { READ, 0, false, true },
	[ATOMIC_PUT] = { ATOMIC, FI_ATOMIC_WRITE, true, false },
	[ATOMIC_GET] = { FETCH, FI_ATOMIC_READ, false, true },
	[SWAP] = { FETCH, FI_ATOMIC_WRITE, true, true },
};

struct stage {
	struct window window;
	char *model; /* What the window would hold, were the transfers done one by one. */
	char *buffers[2], *wanted[2];
	size_t limit;	/* Of the sizes that are ordered. */
	uint64_t flags; /* For the later transfer. */
	uint64_t seed;
};

static struct stage stage_open(struct rig *rig, size_t limit, uint64_t flags)
{
	if (limit <= WORD)
		check_lacks("the provider orders no data, only its transmission");
	require(!check_on_weft() || limit > LONGEST);
	return (struct stage){ window_open(rig, LONGEST, REMOTE_ACCESS),
			       rig_alloc(rig, LONGEST),
			       { local_alloc(rig, LONGEST), local_alloc(rig, LONGEST) },
			       { rig_alloc(rig, LONGEST), rig_alloc(rig, LONGEST) },
			       limit,
			       flags,
			       0 };
}

/* Transfers end where the window does, so a short one meets the bytes that a long one moves last.
 */
static void stage_reset(struct stage *stage, size_t len)
{
	tool_pattern_fill(stage->model + LONGEST - len, len, ++stage->seed);
	memcpy(stage->window.bytes + LONGEST - len, stage->model + LONGEST - len, len);
}

static bool stage_is_modelled(const struct stage *stage, size_t len)
{
	return !memcmp(stage->window.bytes + LONGEST - len, stage->model + LONGEST - len, len);
}

static bool fits(struct rig *rig, const struct stage *stage, enum step step, size_t len)
{
	return len < stage->limit && (rig->info->caps & verb_flags(steps[step].verb) & ONE_SIDED) &&
	       len <= verb_limit(rig, steps[step].verb, steps[step].operation);
}

static struct request *plan(struct rig *rig, struct stage *stage, size_t turn, enum step step,
			    size_t len)
{
	struct request *request = request_new(rig, steps[step].verb, stage->buffers[turn], len,
					      beyond(stage->window.peer, LONGEST - len));

	request->operation = steps[step].operation;
	tool_pattern_fill(stage->buffers[turn], len, ++stage->seed);
	if (steps[step].loads)
		memcpy(stage->wanted[turn], stage->model + LONGEST - len, len);
	if (steps[step].stores)
		memcpy(stage->model + LONGEST - len, stage->buffers[turn], len);
	return request;
}

static void await_step(struct rig *rig, struct request *request, const char *wanted)
{
	const struct pieces *loaded = request->verb == READ ? &request->local : &request->result;

	request_await(rig, request);
	expect(!loaded->count || !memcmp(words(loaded), wanted, pieces_len(loaded)));
}

static void race(struct rig *rig, struct stage *stage, const enum step *pair, const size_t *lens)
{
	size_t len = lens[0] > lens[1] ? lens[0] : lens[1];
	struct request *requests[2];

	stage_reset(stage, len);
	for (size_t turn = 0; turn < 2; turn++)
		requests[turn] = plan(rig, stage, turn, pair[turn], lens[turn]);
	requests[1]->flags = stage->flags;
	if (pair[1] == PUT && lens[1] == WORD && !stage->flags &&
	    WORD <= rig->info->tx_attr->inject_size)
		requests[1]->form = INJECT;
	rig_meet(rig);
	for (size_t turn = 0; turn < 2; turn++)
		request_post(rig, requests[turn]);
	for (size_t turn = 0; turn < 2; turn++)
		await_step(rig, requests[turn], stage->wanted[turn]);
	rig_meet(rig);
	eventually(rig, stage_is_modelled(stage, len));
	rig_meet(rig);
}

/* Each of the @earlier steps before each of the @later ones. Both lists end with NONE. */
static void race_all(struct rig *rig, struct stage stage, const enum step *earlier,
		     const enum step *later)
{
	for (; *earlier; earlier++) {
		for (const enum step *second = later; *second; second++) {
			for (size_t i = 0; i < COUNT(sizes) * COUNT(sizes); i++) {
				size_t lens[] = { sizes[i / COUNT(sizes)],
						  sizes[i % COUNT(sizes)] };

				if (fits(rig, &stage, *earlier, lens[0]) &&
				    fits(rig, &stage, *second, lens[1]))
					race(rig, &stage, (enum step[]){ *earlier, *second }, lens);
			}
		}
	}
	require(stage.seed);
}

#define ORDERED_CASE(function, order, ...)                 \
	static void hint_##function(struct fi_info *hints) \
	{                                                  \
		hint_mr_modes(hints);                      \
		hints->tx_attr->msg_order |= (order);      \
		hints->rx_attr->msg_order |= (order);      \
	}                                                  \
	HINTED_CASE(function, hint_##function, __VA_ARGS__)

#define RACE_CASE(function, order, needs, kind, earlier, later)                                \
	ORDERED_CASE(function, order, .caps = (needs))                                         \
	{                                                                                      \
		race_all(rig, stage_open(rig, rig->info->ep_attr->max_order_##kind##_size, 0), \
			 earlier, later);                                                      \
	}

static const enum step stores[] = { PUT, ATOMIC_PUT, NONE }, loads[] = { GET, ATOMIC_GET, NONE };
static const enum step swaps[] = { SWAP, NONE }, fetches[] = { SWAP, ATOMIC_GET, NONE };

/* An endpoint with one of the two capabilities leaves out the other's steps. */
RACE_CASE(read_after_write, FI_ORDER_RAW, ONE_SIDED, raw, stores, loads)
RACE_CASE(write_after_read, FI_ORDER_WAR, ONE_SIDED, war, loads, stores)
RACE_CASE(write_after_write, FI_ORDER_WAW, ONE_SIDED, waw, stores, stores)
RACE_CASE(rma_read_after_write, FI_ORDER_RMA_RAW, FI_RMA, raw, stores, loads)
RACE_CASE(rma_write_after_read, FI_ORDER_RMA_WAR, FI_RMA, war, loads, stores)
RACE_CASE(rma_write_after_write, FI_ORDER_RMA_WAW, FI_RMA, waw, stores, stores)
RACE_CASE(atomic_read_after_write, FI_ORDER_ATOMIC_RAW, FI_ATOMIC, raw, stores, loads)
RACE_CASE(atomic_write_after_read, FI_ORDER_ATOMIC_WAR, FI_ATOMIC, war, loads, stores)
RACE_CASE(atomic_write_after_write, FI_ORDER_ATOMIC_WAW, FI_ATOMIC, waw, stores, stores)
/* The order of two reads shows only if one of them also stores. */
RACE_CASE(read_after_read, FI_ORDER_RAR, ONE_SIDED, raw, swaps, loads)
RACE_CASE(atomic_read_after_read, FI_ORDER_ATOMIC_RAR, FI_ATOMIC, raw, swaps, fetches)

/* The target keeps raising the last word, so the later read must not find less there. */
static void read_a_rising_word(struct rig *rig)
{
	const size_t len = LONG_TRANSFER / 2, last = len - WORD;
	struct window window = window_open(rig, len, FI_REMOTE_READ);
	struct request *first = request_new(rig, READ, local_alloc(rig, len), len, window.peer);
	struct request *second = request_word(rig, READ, 0, beyond(window.peer, last));

	rig_warm_up(rig);
	if (rig->rank) {
		for (; !rig_has_news(rig, 0); rig_poll(rig))
			++*(uint64_t *)(window.bytes + last);
		return;
	}
	request_post(rig, first);
	request_run(rig, second);
	request_await(rig, first);
	require(words(&first->local)[last / WORD] <= *words(&second->local));
}

/* With a progress thread, the word could be read while it is half written. */
ORDERED_CASE(short_read_after_long_read, FI_ORDER_RAR, .no_thread = true, .caps = FI_RMA,
	     .weft_only = true)
{
	read_a_rising_word(rig);
}

ORDERED_CASE(rma_short_read_after_long_read, FI_ORDER_RMA_RAR, .no_thread = true, .caps = FI_RMA,
	     .weft_only = true)
{
	read_a_rising_word(rig);
}

TRANSFER_CASE(orders_after_a_read_come_only_if_hinted, .caps = FI_RMA, .ranks = 1,
	      .types = ON_RDM | ON_MSG, .no_endpoint = true, .weft_only = true)
{
	static const uint64_t orders[] = { FI_ORDER_RAR, FI_ORDER_RMA_RAR, FI_ORDER_WAR,
					   FI_ORDER_RMA_WAR, FI_ORDER_SAR };
	struct fi_info *hints = rig_hints(rig);

	for (size_t i = 0; i < COUNT(orders); i++) {
		struct fi_info *info;

		require_equal(rig->info->tx_attr->msg_order & orders[i], 0);
		hints->tx_attr->msg_order = hints->rx_attr->msg_order = orders[i];
		info = rig_getinfo(rig, hints);
		require(rig_is_gni(rig) ? !info :
					  info && (info->tx_attr->msg_order &
						   info->rx_attr->msg_order & orders[i]));
		fi_freeinfo(info);
	}
	fi_freeinfo(hints);
}

TRANSFER_CASE(fence_orders_rma, .caps = FI_RMA | FI_FENCE)
{
	static const enum step all[] = { PUT, GET, NONE };

	race_all(rig, stage_open(rig, SIZE_MAX, FI_FENCE), all, all);
}

TRANSFER_CASE(fence_orders_atomics, .caps = ONE_SIDED | FI_FENCE)
{
	static const enum step all[] = { PUT, GET, ATOMIC_PUT, NONE };

	race_all(rig, stage_open(rig, SIZE_MAX, FI_FENCE), all,
		 (enum step[]){ ATOMIC_PUT, SWAP, NONE });
}

/* The message tells the target that the window is its own again, to read and to overwrite. */
static void send_after(struct rig *rig, enum step step, uint64_t flags)
{
	struct stage stage = stage_open(rig, SIZE_MAX, flags);

	for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
		size_t len = sizes[i / 2];
		struct request *send = request_word(rig, SEND, 0, stage.window.peer);
		struct request *receive = request_word(rig, RECV, 0, stage.window.peer), *first;

		stage_reset(&stage, len);
		first = plan(rig, &stage, 0, step, len);
		send->flags = flags;
		send->form = i % 2 && !flags ? INJECT : MESSAGE;
		request_post(rig, receive);
		rig_meet(rig);
		request_post(rig, first);
		request_post(rig, send);
		request_await(rig, receive);
		expect(stage_is_modelled(&stage, len));
		memset(stage.window.bytes + LONGEST - len, 0, len);
		await_step(rig, first, stage.wanted[0]);
		request_await(rig, send);
		rig_meet(rig);
	}
}

ORDERED_CASE(send_after_write, FI_ORDER_SAW, .caps = FI_RMA)
{
	send_after(rig, PUT, 0);
}

/* The API orders the requests; Weft also holds the message until the data has been read. */
ORDERED_CASE(send_after_read, FI_ORDER_SAR, .caps = FI_RMA, .weft_only = true)
{
	send_after(rig, GET, 0);
}

TRANSFER_CASE(fenced_send_after_write, .caps = FI_RMA | FI_FENCE)
{
	send_after(rig, PUT, FI_FENCE);
}

TRANSFER_CASE(fenced_send_after_read, .caps = FI_RMA | FI_FENCE)
{
	send_after(rig, GET, FI_FENCE);
}

/* By the time that the transfer is done, the messages before it have arrived. The API would also
 * let it wait until they are matched. */
static void follow_sends(struct rig *rig, enum verb verb)
{
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	struct request *last = request_word(rig, verb, 1, window.peer), *sends[40];
	char *out = local_pattern(rig, LONGEST, 1), *in = local_alloc(rig, LONGEST);
	struct request *peek = request_new(rig, TRECV, NULL, 0, NOWHERE);

	for (size_t i = 0; i < COUNT(sends); i++) {
		sends[i] = request_new(rig, TSEND, out, sizes[i % COUNT(sizes)], window.peer);
		sends[i]->tag = i;
		request_post(rig, sends[i]);
	}
	last->flags = verb == WRITE ? FI_DELIVERY_COMPLETE : 0;
	request_run(rig, last);
	trade(rig, 0);
	fi_cq_read(rig->cq, NULL, 0); /* A peek sees only what had come by a progress call. */
	peek->tag = COUNT(sends) - 1;
	peek->flags = FI_PEEK;
	request_run(rig, peek);
	for (size_t i = 0; i < COUNT(sends); i++) {
		struct request *receive = request_new(rig, TRECV, in, LONGEST, window.peer);

		receive->tag = i;
		request_run(rig, receive);
		require_equal(receive->op.result.len, sizes[i % COUNT(sizes)]);
	}
	for (size_t i = 0; i < COUNT(sends); i++)
		request_await(rig, sends[i]);
}

ORDERED_CASE(write_after_send, FI_ORDER_WAS, .caps = FI_RMA | FI_TAGGED, .weft_only = true)
{
	follow_sends(rig, WRITE);
}

ORDERED_CASE(read_after_send, FI_ORDER_RAS, .caps = FI_RMA | FI_TAGGED, .weft_only = true)
{
	follow_sends(rig, READ);
}

/* The fence holds back its own transfer, and the next, for as long as the send is not complete. */
TRANSFER_CASE(fence_waits_for_an_unmatched_send, .caps = FI_RMA | FI_FENCE, .sends_early = true)
{
	struct window window = window_open(rig, 2 * WORD, REMOTE_ACCESS);
	uint64_t *exposed = (uint64_t *)window.bytes;
	char *out = local_pattern(rig, LONGEST, 1), *in = local_alloc(rig, LONGEST);
	struct request *send = request_new(rig, SEND, out, LONGEST, window.peer);
	struct request *fenced = request_word(rig, WRITE, 1, window.peer);
	struct request *next = request_word(rig, WRITE, 2, beyond(window.peer, WORD));
	ssize_t injected;
	bool landed;

	fenced->flags = FI_FENCE;
	rig_warm_up(rig);
	request_post(rig, send);
	request_post(rig, fenced);
	request_post(rig, next);
	/* An inject may be accepted or put off, but must not pass. */
	injected = fi_inject_write(rig->ep, words(&fenced->local), WORD, rig->peer,
				   window.peer.addr, window.peer.key);
	require(!injected || injected == -FI_EAGAIN);
	settle(rig);
	landed = exposed[0] || exposed[1];
	settle(rig);
	require(trade(rig, send->op.done) || !landed);
	request_run(rig, request_new(rig, RECV, in, LONGEST, window.peer));
	require_pattern(in, LONGEST, 1);
	request_await(rig, send);
	request_await(rig, fenced);
	request_await(rig, next);
	eventually(rig, exposed[0] == 1 && exposed[1] == 2);
}

HINTED_CASE(fence_holds_up_no_other_peer, hint_own_keys, .caps = FI_RMA | FI_FENCE, .ranks = 3,
	    .weft_only = true)
{
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	char *buf = local_alloc(rig, LONGEST);
	struct request *message =
		request_new(rig, rig->rank ? RECV : SEND, buf, LONGEST, window.peer);
	struct request *held = request_word(rig, WRITE, 1, window.peer);
	struct request *other = request_word(rig, WRITE, 2, window.peer);

	held->flags = other->flags = FI_FENCE;
	if (!rig->rank) {
		request_post(rig, message);
		request_post(rig, held);
		rig->peer = rig->addrs[2]; /* Its window has the same key and offset. */
		request_run(rig, other);
	}
	settle(rig);
	require_equal(*(uint64_t *)window.bytes, rig->rank == 2 ? 2 : 0);
	rig_meet(rig);
	if (rig->rank == 1)
		request_run(rig, message);
	if (!rig->rank)
		request_await(rig, held);
}
