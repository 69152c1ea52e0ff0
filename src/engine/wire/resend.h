/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What lets a wire go on over a new channel. Both ends number the bytes of the connection's frames.
 * The sender keeps them until a receipt says that the peer's engine has them, and on a new channel
 * it replays those that the peer lacks. So each frame is acted on once, and no protocol above knows
 * of a break.
 *
 * Receipts are not numbered, and may stand between any two frames. Most ride on a write that is
 * made anyway.
 */
#ifndef WEFT_ENGINE_WIRE_RESEND_H
#define WEFT_ENGINE_WIRE_RESEND_H

#include "src/engine/wire/wire.h"

struct resend {
	/* Output. */
	struct kept kept;
	uint64_t given;	    /* The present channel has taken the stream up to here. */
	uint64_t confirmed; /* The peer is known to have it up to here. */
	uint64_t promised;  /* Somebody counts on it up to here. */
	bool replays;	    /* The channel is new, and has yet to take all that is kept. */
	/* The peer has had reason to end the channel unread, so its host's word is not enough. */
	bool needs_receipt;
	bool is_parked; /* There is no channel, and none is looked for until there is output. */
	bool is_full;	/* No frame may begin until a receipt comes. */
	/* Unnumbered bytes that go before all others: a receipt, or a handshake's end. */
	struct iovec prefix;
	uint8_t receipt[FRAME_HEAD_SIZE];
	void *handshake; /* From malloc, or NULL. */

	/* Input. */
	uint64_t received;	    /* With the start of a frame that is being put together. */
	uint64_t reported;	    /* What the peer was last told. */
	unsigned int quiet_flushes; /* Since the last input. */
	bool has_input;		    /* Since the timer started. */
	bool receipt_is_due;

	struct wire *wire;
	struct weft_timer timer;
	uint64_t confirmed_at_timer; /* If the timer runs for a completion; else UINT64_MAX. */
	uint64_t copied_at;	     /* When borrowed bytes were last written or copied. */
	uint64_t used_at;	     /* Roughly when a frame last came or went. */
	uint64_t peer_timeout;	     /* The last channel's. */
};

/* Number all that follows on the wire's channel. @resend is zeroed, and stays the caller's. */
void resend_start(struct wire *wire, struct resend *resend);
/* Drop what is kept. It does nothing on a wire that does not resume. */
void resend_stop(struct wire *wire);
/* Have @handshake, which is from malloc, written before anything else. */
void resend_set_handshake(struct resend *resend, struct iovec handshake);
/* The channel is gone. */
void resend_lose_channel(struct resend *resend);
/* Replay from the peer's count on the wire's new channel. If that cannot be, the wire fails. */
void resend_rewind(struct resend *resend, uint64_t received_by_peer);

/* As a link's write. If an entry's lender is not NULL, its memory may be borrowed. */
size_t resend_write(struct wire *wire, const struct iovec *iov, size_t count,
		    struct lender *const *lenders);
/* Go on with a replay. Then free the first completion that waits, and send a due receipt. */
void resend_flush(struct wire *wire);
/* Write a receipt of @type now, if the wire is between frames. Return whether it was. */
bool resend_write_receipt(struct wire *wire, enum frame_type type);

/* Call this after input has been added to @received. */
void resend_note_input(struct resend *resend);
/* It also takes padding, on any wire. */
frame_handler resend_on_receipt;

/* The count for the peer: a frame that is still being put together is lost with its channel. */
static inline uint64_t resend_received(const struct resend *resend)
{
	return resend->received - resend->wire->partial_len;
}

/* Tell whether the link is not known to have all that somebody counts on. */
static inline bool resend_owes(const struct wire *wire)
{
	const struct resend *resend = wire->resend;

	return resend && (!wire->channel || resend->replays || resend->needs_receipt) &&
	       resend->promised > resend->confirmed;
}

#endif
