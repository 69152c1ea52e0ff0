/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection's tickets: those that we issue, and the way to those of the peer. */
#include "src/engine/msg/ticket.h"

#define STEPS 2

/* A connection's own tickets, where the link shares no memory. */
struct tickets {
	uint64_t in_use[WEFT_TICKETS / 64];
	/* Each of these is indexed by the step that reaches it. */
	void *exposed[STEPS];
	uint64_t words[STEPS][WEFT_TICKETS];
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

/* Expose the words for the channel's life, and tell the peer. Return whether that worked. */
static bool announce(struct wire *wire, struct tickets *tickets)
{
	struct frame frame = { .word1 = wire->generation };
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
	struct tickets *tickets = calloc(1, sizeof(*tickets));

	if (!tickets || announce(wire, tickets))
		return tickets;
	tickets_free(wire, tickets);
	return NULL;
}

/* The lowest is taken, so that few cache lines and pages are touched. */
static uint16_t take_lowest(uint64_t *in_use, size_t count)
{
	for (size_t i = 0; i < count / 64; i++) {
		uint64_t spare = ~in_use[i];

		if (spare) {
			in_use[i] |= spare & -spare;
			return (uint16_t)(64 * i + (size_t)__builtin_ctzll(spare) + 1);
		}
	}
	return 0;
}

static void give_back(uint64_t *in_use, uint32_t number)
{
	in_use[(number - 1) / 64] &= ~(UINT64_C(1) << (number - 1) % 64);
}

/* It holds the message's id from its issue, and then one of these. */
#define TAKEN(id) (~(id))
#define REVOKED(id) (-(id))

static uint64_t *shared_word(struct wire *wire, uint32_t number, bool ours)
{
	return wire->link->memory->tickets(wire->channel, ours) + number - 1;
}

static uint64_t *shared_in_use(const struct wire *wire)
{
	return peer_ep(peer_of(wire))->msg->shared_tickets;
}

struct ticket ticket_issue(struct wire *wire, uint64_t id)
{
	struct ticket ticket = { .is_shared = tickets_are_shared(wire) };
	struct msg_peer *state = peer_of(wire)->msg;

	if (!ticket.is_shared) {
		if (state->tickets || (state->tickets = tickets_new(wire)))
			ticket.number = take_lowest(state->tickets->in_use, WEFT_TICKETS);
	} else if (state->shared_tickets < WEFT_TICKETS &&
		   (ticket.number = take_lowest(shared_in_use(wire), WEFT_SHARED_TICKETS))) {
		state->shared_tickets++;
		__atomic_store_n(shared_word(wire, ticket.number, true), id, __ATOMIC_RELEASE);
	}
	return ticket;
}

/* The sends of a broken connection end after its own tickets are gone. */
void ticket_release(struct wire *wire, struct ticket ticket)
{
	struct msg_peer *state = peer_of(wire)->msg;

	if (ticket.number && ticket.is_shared) {
		give_back(shared_in_use(wire), ticket.number);
		state->shared_tickets--;
	} else if (ticket.number && state->tickets) {
		give_back(state->tickets->in_use, ticket.number);
	}
}

/* Any other value than the three is a broken peer's, which need not be this receiver. */
static enum ticket_fate revoke_shared(uint64_t *word, uint64_t id)
{
	uint64_t was = exchange(word, REVOKED(id));

	if (was == TAKEN(id))
		return TICKET_TAKEN;
	return was == id || was == REVOKED(id) ? TICKET_REVOKED : TICKET_CONTESTED;
}

enum ticket_fate ticket_revoke(struct wire *wire, struct ticket ticket, uint64_t id)
{
	struct tickets *tickets = peer_of(wire)->msg->tickets;

	if (ticket.number && ticket.is_shared && wire->channel)
		return revoke_shared(shared_word(wire, ticket.number, true), id);
	if (!ticket.number || !tickets)
		return TICKET_CONTESTED;
	exchange(&tickets->words[TICKET_READ_REVOKED][ticket.number - 1], id);
	return load(&tickets->words[TICKET_SET_TAKEN][ticket.number - 1]) == id ? TICKET_CONTESTED :
										  TICKET_REVOKED;
}

bool ticket_is_valid(const struct wire *wire, uint64_t ticket)
{
	if (tickets_are_shared(wire))
		return ticket <= WEFT_SHARED_TICKETS;
	return ticket <= WEFT_TICKETS && (!ticket || peer_of(wire)->msg->ticket_keys);
}

bool ticket_is_revoked(struct wire *wire, uint32_t ticket, uint64_t id)
{
	return load(shared_word(wire, ticket, false)) != id;
}

/* The word may be another message's by now, and is then left as it is. */
bool ticket_take(struct wire *wire, uint32_t ticket, uint64_t id)
{
	return __atomic_compare_exchange_n(shared_word(wire, ticket, false), &id, TAKEN(id), false,
					   __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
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

	if (!wire_has_channel_of(wire, frame->word1))
		return;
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
