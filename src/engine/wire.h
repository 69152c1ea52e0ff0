/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What engines say to each other. A frame is a head of 20 bytes (a control word and two words
 * whose meaning depends on its kind) and a payload. Numbers are in the host's byte order; a peer
 * with the other order fails the handshake.
 */
#ifndef WEFT_ENGINE_WIRE_H
#define WEFT_ENGINE_WIRE_H

#include <weft/iov.h>
#include <weft/link.h>

/* Raise the version with any change here. The heads with a greeting never change. */
#define WIRE_VERSION 6
#define WIRE_MAGIC UINT64_C(0x57656674)
#define WIRE_GREETING (WIRE_MAGIC << 32 | WIRE_VERSION)

/* clang-format off */
enum frame_kind {
	/*                  word0           word1          payload */
	FRAME_HELLO = 1, /* greeting        incarnation    the caller's name, the name it dialled, and
						           its count of receive contexts in 16 bits */
	FRAME_WELCOME,   /* greeting        incarnation    such a count; to a call, private data */
	FRAME_REFUSE,    /* greeting        error code     private data */
	FRAME_MESSAGE,   /* tag             CQ data        the message */
	FRAME_OFFER,     /* tag             CQ data        struct offer, then any window */
	FRAME_ASK,       /* sender's id     bytes wanted   receiver's id */
	FRAME_DATA,      /* receiver's id   offset         a piece of a message, or of a long result */
	FRAME_TAKEN,     /* sender's id */
	FRAME_ACK,       /* count           last's error   (of more messages with FRAME_WANTS_ACK, and
						           accesses with no result, that are dealt with;
							   any payload is filler) */
	FRAME_CREDIT,    /* more credit     eager limit, and in the upper half its timeout in ms */
	FRAME_CALL,      /* greeting                       private data (the hello of FI_EP_MSG) */
	FRAME_STEER,     /* the receive context of all that follows */
	FRAME_ACCESS,    /* first key       first address  struct request, any CQ data, the other
						           ranges, and the data if it is short */
	FRAME_PIECE,     /*                                a piece of the last access's long data */
	FRAME_RESULT,    /* initiator's id  error code     a short result */
	FRAME_WINDOW,    /*                 error code     any window on the last access's memory */
	FRAME_PLACED,    /* whether the initiator has copied the last access's data through it */
	FRAME_LOOKUP,    /* key */
	FRAME_LEASE,     /* key             error code     struct lease_terms, then any window */
	FRAME_NOTICE,    /* as an access, but without data: the initiator's device has carried it out */
	FRAME_BLOCKED,   /* tag             credit needed, and in the upper half the receive context:
						           of the send that waits for credit, which is
							   an access with FRAME_HAS_DATA */
	FRAME_GOODBYE,   /* the last frame of an endpoint that closes */
	FRAME_CHALLENGE = 30, /* greeting   a random number */
	FRAME_PROOF,     /* greeting        a hash under the job key */
};
/* clang-format on */

/* The control word: a kind, these flags, and the payload's length. */
#define FRAME_KIND_MASK 0x1fU
#define FRAME_TAGGED 0x20U
#define FRAME_HAS_DATA 0x40U
#define FRAME_WANTS_ACK 0x80U
/* On a message or an access: the payload ends in one more byte, and if that is 0 the frame is void.
 */
#define FRAME_SEALED 0x100U
/* A window follows, through which the receiver may copy. On an access: it asks for one. */
#define FRAME_HAS_WINDOW 0x200U
/* On a greeting or a welcome: the other side starts with no credit. */
#define FRAME_NO_CREDIT FRAME_HAS_DATA
#define FRAME_LEN_SHIFT 10
#define FRAME_LEN_MAX (UINT32_MAX >> FRAME_LEN_SHIFT)

#define FRAME_HEAD_SIZE 20
#define INJECT_MAX 1024
/* The data or the result of an access is short up to this size. */
#define ACCESS_SHORT INJECT_MAX
#define REQUEST_MAX                                  \
	(sizeof(struct request) + sizeof(uint64_t) + \
	 (WEFT_RANGES_MAX - 1) * sizeof(struct fi_rma_iov))
/* A payload up to this size is put together before it is looked at. Only data may be longer. */
#define FRAME_WHOLE_MAX (REQUEST_MAX + ACCESS_SHORT + 1)
#define CONTEXTS_MAX 256

/*
 * A message or an offer costs its payload and this much credit, for the record that holds it. An
 * access with CQ data costs this much, for its entry.
 */
#define FRAME_COST 128
/* The credit that each side starts with. */
#define BASE_WINDOW 32768

/* The load of accesses that an initiator may have unanswered, which bounds the target's memory. */
#define ACCESS_WINDOW 4096

struct frame {
	uint32_t control;
	uint64_t word0, word1;
};

struct offer {
	uint64_t len, id;
};

enum access_kind { ACCESS_WRITE, ACCESS_READ, ACCESS_ATOMIC, ACCESS_FETCH, ACCESS_COMPARE };

/* An access is an RMA or an atomic operation. Its data is its operands, then its comparands. */
struct request {
	uint64_t len; /* Of the first range. */
	uint64_t id;  /* For the result, if it has one. */
	uint8_t kind, range_count, datatype, op;
	uint32_t zero;
};

/* A region as a peer's device may use it. */
struct lease_terms {
	uint64_t base, len;    /* As accesses name it. */
	uint64_t start;	       /* Its real address, for its alignment. */
	uint64_t rights, caps; /* The region's, and its endpoint's. */
	uint64_t watched;      /* Each access is to be followed by a notice. */
};

_Static_assert(FRAME_WHOLE_MAX <= WEFT_SEND_MIN, "a link must be able to send any inject whole");

static inline bool access_has_result(enum access_kind kind)
{
	return kind != ACCESS_WRITE && kind != ACCESS_ATOMIC;
}

static inline uint64_t access_rights(enum access_kind kind, unsigned int op)
{
	bool only_reads = kind == ACCESS_READ || (kind == ACCESS_FETCH && op == FI_ATOMIC_READ);

	return (access_has_result(kind) ? FI_REMOTE_READ : 0) | (only_reads ? 0 : FI_REMOTE_WRITE);
}

/* For an access that covers @len bytes of the target. */
static inline size_t access_data_len(enum access_kind kind, unsigned int op, size_t len)
{
	if (kind == ACCESS_READ || (kind == ACCESS_FETCH && op == FI_ATOMIC_READ))
		return 0;
	return kind == ACCESS_COMPARE ? 2 * len : len;
}

/* One, and one more for each KiB of results that the target may have to keep. */
static inline size_t access_load(enum access_kind kind, size_t len)
{
	return 1 + (kind >= ACCESS_FETCH ? len / 1024 : 0);
}

static inline uint32_t frame_control(uint32_t kind_and_flags, size_t len)
{
	return kind_and_flags | (uint32_t)len << FRAME_LEN_SHIFT;
}

static inline enum frame_kind frame_kind(uint32_t control)
{
	return control & FRAME_KIND_MASK;
}

/* Such a frame ends an operation of the peer's that has been carried out. */
static inline bool frame_is_answer(uint32_t control)
{
	enum frame_kind kind = frame_kind(control);

	return kind == FRAME_ACK || kind == FRAME_TAKEN || kind == FRAME_RESULT;
}

static inline size_t frame_len(uint32_t control)
{
	return control >> FRAME_LEN_SHIFT;
}

/* The frame flags that stand for a send's flags. */
static inline uint32_t frame_flags_of(uint64_t flags)
{
	return (flags & FI_TAGGED ? FRAME_TAGGED : 0) |
	       (flags & FI_REMOTE_CQ_DATA ? FRAME_HAS_DATA : 0);
}

static inline void frame_pack(uint8_t *head, struct frame frame)
{
	memcpy(head, &frame.control, 4);
	memcpy(head + 4, &frame.word0, 8);
	memcpy(head + 12, &frame.word1, 8);
}

static inline struct frame frame_unpack(const uint8_t *head)
{
	struct frame frame;

	memcpy(&frame.control, head, 4);
	memcpy(&frame.word0, head + 4, 8);
	memcpy(&frame.word1, head + 12, 8);
	/* The head may be in memory that the peer can write: use these copies, never it again. */
	__asm__("" : "+r"(frame.control), "+r"(frame.word0), "+r"(frame.word1));
	return frame;
}

#endif
