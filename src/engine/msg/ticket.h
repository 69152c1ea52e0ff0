/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tickets decide between a cancel and a receiver that copies the message by itself, with no call at
 * the other end. An RTS that has a remote key names one, if its send can be taken back. The receive
 * succeeds only if the receiver takes the ticket, and the send is cancelled only if the sender
 * revokes it first.
 *
 * Where the link shares memory, a ticket is one word that each side changes atomically, and all of
 * an endpoint's connections draw on the same words. Where the link can write, it is two words at
 * the sender. Each side sets its own word and then reads the other's, so at least one of them sees
 * the other. A word is set by storing the sender's id for the message, so nothing is ever cleared.
 * Tickets are numbered from 1, and 0 stands for none.
 */
#ifndef WEFT_ENGINE_MSG_TICKET_H
#define WEFT_ENGINE_MSG_TICKET_H

#include "src/engine/msg/msg.h"

enum ticket_fate {
	TICKET_REVOKED,	  /* The receiver's copy cannot succeed. */
	TICKET_TAKEN,	  /* The receiver has all the data. */
	TICKET_CONTESTED, /* Only the receiver knows. */
};

/* The receiver's two copies on a link that can write. */
enum ticket_step { TICKET_SET_TAKEN, TICKET_READ_REVOKED };

static inline bool tickets_are_shared(const struct wire *wire)
{
	return wire->link->memory->tickets;
}

static inline bool tickets_exist(const struct wire *wire)
{
	return tickets_are_shared(wire) || wire->link->memory->can_write;
}

/* The sender's. Return a free ticket for message @id, if one can be had. It may queue a frame. */
struct ticket ticket_issue(struct wire *wire, uint64_t id);
void ticket_release(struct wire *wire, struct ticket ticket);
/* Only the first call for a message gives its fate. */
enum ticket_fate ticket_revoke(struct wire *wire, struct ticket ticket, uint64_t id);

/* The receiver's. Tell whether a ticket that the peer has named can be used. */
bool ticket_is_valid(const struct wire *wire, uint64_t ticket);
/* These two are for shared tickets. */
bool ticket_is_revoked(struct wire *wire, uint32_t ticket, uint64_t id);
bool ticket_take(struct wire *wire, uint32_t ticket, uint64_t id);
/* Describe a step's copy from or to @word, which has 8 bytes. */
struct weft_copy ticket_copy(const struct wire *wire, uint32_t ticket, enum ticket_step step,
			     const struct iovec *word);

#endif
