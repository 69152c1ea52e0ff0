/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection's tickets: those that we issue, and the way to those of the peer. */
#include "src/engine/msg/ticket.h"

#define STEPS 2

struct tickets {
	uint64_t in_use[WEFT_TICKETS / 64];
	/* Only where the link shares no memory. Each is indexed by the step that reaches it. */
	void *exposed[STEPS];
	uint64_t words[][WEFT_TICKETS];
};

/* The remote keys of the peer's words, end to end. */
struct ticket_keys {
	size_t lens[STEPS];
	uint8_t bytes[];
};

/* Another process, or a device, uses the words too. */
static uint64_t exchange(uint64_t *word, uint64_t value)
{
	return __atomic_exchange_n(word, value, __ATOMIC_SEQ_CST);
}

static uint64_t load(const uint64_t *word)
{
	return __atomic_load_n(word, __ATOMIC_SEQ_CST);
}

static void tickets_free(struct wire *wire, struct tickets *tickets)
{
	for (size_t step = 0; tickets && step < STEPS; step++)
		wire_conceal(wire, &tickets->exposed[step]);
	free(tickets);
}

/* Expose the words for the connection's life, and tell the peer. Return whether that worked. */
static bool announce(struct wire *wire, struct tickets *tickets)
{
	struct frame frame = { 0 };
	uint8_t keys[STEPS * WEFT_RKEY_MAX];
	size_t total = 0;

	for (size_t step = 0; step < STEPS; step++) {
		struct iovec words = { tickets->words[step], sizeof(tickets->words[step]) };
		struct weft_exposure exposure = { .iov = &words,
						  .iov_count = 1,
						  .writable = step == TICKET_SET_TAKEN,
						  .lasting = true,
						  .rkey = keys + total,
						  .rkey_max = WEFT_RKEY_MAX };
		int len = wire->link->memory->expose(wire->channel, &exposure);

		if (len < 0)
			return false;
		tickets->exposed[step] = exposure.handle;
		frame.word0 = total;
		total += (size_t)len;
	}
	frame.control = frame_control(FRAME_TICKETS, total);
	return output_control(wire, frame, keys);
}

static struct tickets *tickets_new(struct wire *wire)
{
	bool is_shared = tickets_are_shared(wire);
	struct tickets *tickets =
		calloc(1, sizeof(*tickets) + (is_shared ? 0 : STEPS * sizeof(*tickets->words)));

	if (!tickets || is_shared || announce(wire, tickets))
		return tickets;
	tickets_free(wire, tickets);
	return NULL;
}

/* The lowest is taken, so that few cache lines and pages are touched. */
uint32_t ticket_issue(struct wire *wire)
{
	struct msg_peer *state = peer_of(wire)->msg;

	if (!state->tickets && !(state->tickets = tickets_new(wire)))
		return 0;
	for (uint32_t i = 0; i < WEFT_TICKETS / 64; i++) {
		uint64_t *in_use = &state->tickets->in_use[i], spare = ~*in_use;

		if (spare) {
			*in_use |= spare & -spare;
			return 64 * i + (uint32_t)__builtin_ctzll(spare) + 1;
		}
	}
	return 0;
}

/* The sends of a broken connection end after its tickets are gone. */
void ticket_release(struct wire *wire, uint32_t ticket)
{
	struct tickets *tickets = peer_of(wire)->msg->tickets;

	if (ticket && tickets)
		tickets->in_use[(ticket - 1) / 64] &= ~(UINT64_C(1) << (ticket - 1) % 64);
}

/* It holds the message's id once it is taken, and the id's complement once it is revoked. */
static uint64_t *shared_word(struct wire *wire, uint32_t ticket, bool ours)
{
	return wire->link->memory->tickets(wire->channel, ours) + ticket - 1;
}

enum ticket_fate ticket_revoke(struct wire *wire, uint32_t ticket, uint64_t id)
{
	struct tickets *tickets = peer_of(wire)->msg->tickets;

	if (!ticket || !tickets)
		return TICKET_CONTESTED;
	if (tickets_are_shared(wire))
		return exchange(shared_word(wire, ticket, true), ~id) == id ? TICKET_TAKEN :
									      TICKET_REVOKED;
	exchange(&tickets->words[TICKET_READ_REVOKED][ticket - 1], id);
	return load(&tickets->words[TICKET_SET_TAKEN][ticket - 1]) == id ? TICKET_CONTESTED :
									   TICKET_REVOKED;
}

bool ticket_is_valid(const struct wire *wire, uint64_t ticket)
{
	return ticket <= WEFT_TICKETS &&
	       (!ticket || tickets_are_shared(wire) || peer_of(wire)->msg->ticket_keys);
}

bool ticket_is_revoked(struct wire *wire, uint32_t ticket, uint64_t id)
{
	return load(shared_word(wire, ticket, false)) == ~id;
}

bool ticket_take(struct wire *wire, uint32_t ticket, uint64_t id)
{
	return exchange(shared_word(wire, ticket, false), id) != ~id;
}

struct weft_copy ticket_copy(const struct wire *wire, uint32_t ticket, enum ticket_step step,
			     const struct iovec *word)
{
	const struct ticket_keys *keys = peer_of(wire)->msg->ticket_keys;

	return (struct weft_copy){ .iov = word,
				   .iov_count = 1,
				   .outward = step == TICKET_SET_TAKEN,
				   .offset = (ticket - 1) * sizeof(uint64_t),
				   .len = sizeof(uint64_t),
				   .rkey = keys->bytes + (step ? keys->lens[0] : 0),
				   .rkey_len = keys->lens[step] };
}

void ticket_on_keys(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct ticket_keys **keys = &peer_of(wire)->msg->ticket_keys;
	size_t len = frame_len(frame->control), first = frame->word0;

	if (*keys || first > weft_min(len, WEFT_RKEY_MAX) || len - first > WEFT_RKEY_MAX) {
		wire_violation(wire, "the remote keys of its tickets are wrong");
		return;
	}
	*keys = malloc(sizeof(**keys) + len);
	if (!*keys) /* Its messages are then streamed. */
		return;
	**keys = (struct ticket_keys){ { first, len - first } };
	weft_copy((*keys)->bytes, payload, len);
}

void ticket_forget_all(struct peer *peer)
{
	tickets_free(&peer->wire, peer->msg->tickets);
	free(peer->msg->ticket_keys);
	peer->msg->tickets = NULL;
	peer->msg->ticket_keys = NULL;
}
