/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What engines say to each other. A frame is a head of 20 bytes (a control word and two words
 * whose meaning depends on its type) and a payload. Numbers are in the host's byte order; a peer
 * with the other order fails the handshake.
 *
 * To add a type of frame:
 * - Give it a number after FRAME_INQUIRY (29 is free), and raise WIRE_VERSION.
 * - Send it with output_control(). Such frames cost no credit, so bound how many a peer can cause.
 * - Write a frame_handler in the folder of its protocol, and list that in src/engine/handlers.c.
 *   The handler checks the payload's length, and may queue frames but not write them. Only
 *   while the wire's fast_limit allows may it give an answer straight to the link's send.
 * - If a close must wait until it is written, add it to frame_is_answer().
 */
#ifndef WEFT_ENGINE_WIRE_FRAME_H
#define WEFT_ENGINE_WIRE_FRAME_H

#include <weft/iov.h>
#include <weft/link.h>

/* Raise the version with any change here. The heads that carry a greeting never change. */
#define WIRE_VERSION 9
#define WIRE_MAGIC UINT64_C(0x57656674)
#define WIRE_GREETING (WIRE_MAGIC << 32 | WIRE_VERSION)

/* clang-format off */
enum frame_type {
	/*                    word0           word1          payload */
	FRAME_HELLO = 1,   /* greeting        incarnation    the initiator's name, the name that it
	                                                     connected to, its count of rx contexts,
	                                                     struct origin, and any list of shards */
	FRAME_WELCOME,     /* greeting        incarnation    its name, count, origin and list, or
	                                                     FI_EP_MSG's private data */
	FRAME_REFUSE,      /* greeting        error code     private data, or struct redirect */
	FRAME_MESSAGE,     /* tag             CQ data        an eager message */
	FRAME_RTS,         /* tag             CQ data        struct rts, then any remote key */
	FRAME_CTS,         /* sender's id     bytes wanted   receiver's id */
	FRAME_DATA,        /* receiver's id   offset         a piece of a message or of a long result */
	FRAME_FIN,         /* sender's id     1 if cancelled */
	/* Ends the oldest messages with FRAME_WANTS_ACK and RMA operations with no result. */
	FRAME_ACK,         /* how many        last's error */
	FRAME_CREDIT,      /* more credit     eager limit, and in the upper half the timeout in ms */
	FRAME_CONNREQ,     /* greeting                       private data: the hello of FI_EP_MSG */
	FRAME_RX_CONTEXT,  /* the index of the rx context that all later frames are for */
	FRAME_RMA,         /* first key       first address  struct rma_header, any CQ data, the other
	                                                     ranges, and the data if that is short */
	FRAME_RMA_DATA,    /*                                a piece of the last RMA operation's data */
	FRAME_RESULT,      /* initiator's id  error code     a short result */
	/* Zero-copy RMA. With FRAME_CACHED, each has the form in its second row. */
	FRAME_RKEY,        /* generation      error code     any remote key
	         cached:      region's key    error code     struct region_terms, then any remote key */
	FRAME_RMA_FIN,     /* 1 if the data was copied, or 0 to have a read streamed
	         cached:      as FRAME_RMA without data, for what the initiator's device has done */
	FRAME_RKEY_REQUEST,/* as FRAME_RMA without data
	         cached:      region's key */
	/* A send waits for credit. FRAME_HAS_CQ_DATA says that it is an RMA operation with CQ data. */
	FRAME_BLOCKED,     /* tag             credit needed, and in the upper half the rx context */
	FRAME_GOODBYE,     /* the last frame of an endpoint that closes */
	FRAME_CANCEL,      /* sender's id     the rx context that the RTS was for */
	FRAME_TICKETS,     /* first's length  generation     the two remote keys of msg/ticket.h */
	/* These two are not numbered: see resend.h. The second asks for the channel's end. */
	FRAME_RECEIPT,     /* bytes received                 padding */
	FRAME_PARK,        /* bytes received */
	FRAME_PATHS,       /*                                any number of struct listed_path */
	/* The handshake of a further channel: see conn/resume.c. */
	FRAME_RESUME,      /* greeting        incarnation    struct resume_request */
	FRAME_SWITCH,      /* greeting        bytes received the channel's generation */
	/* In place of a hello: see conn/inquiry.c. Its answer has the form in the second row. */
	FRAME_INQUIRY,     /* greeting        flags          the name that it connected to
	         answer:      greeting        offset         a piece of the snapshot */
	/* These keep their numbers, so that another version is recognised. 31 is the last. */
	FRAME_CHALLENGE = 30, /* greeting     a random number */
	FRAME_PROOF,       /* greeting        a hash under the job key */
};
/* clang-format on */

/* The control word: a type, these flags, and the payload's length. */
#define FRAME_TYPE_MASK 0x1fU
#define FRAME_TAGGED 0x20U
#define FRAME_HAS_CQ_DATA 0x40U
#define FRAME_WANTS_ACK 0x80U /* On a message, or on the last piece of its data. */
/* The payload ends in one more byte, and if that byte is 0 the frame is void. */
#define FRAME_SEALED 0x100U
#define FRAME_HAS_RKEY 0x200U
/* In zero-copy RMA: the remote key is for a whole region, and not for one operation. */
#define FRAME_CACHED FRAME_TAGGED
/* On a hello or a welcome: the side that gets the frame starts with no credit. */
#define FRAME_NO_CREDIT FRAME_HAS_CQ_DATA
/* On a hello: the initiator would follow a redirect. */
#define FRAME_UPGRADES FRAME_TAGGED
/* On a hello or a welcome: it can resume, and the payload starts with struct resume_terms. */
#define FRAME_RESUMES FRAME_WANTS_ACK
/* On the last piece of a long result: the target counts the read once a receipt comes. */
#define FRAME_WANTS_RECEIPT FRAME_HAS_RKEY
#define FRAME_LEN_SHIFT 10
#define FRAME_LEN_MAX (UINT32_MAX >> FRAME_LEN_SHIFT)

#define FRAME_HEAD_SIZE 20
/* An inject up to INJECT_SHORT goes whole or not at all. Only hints get a program longer ones. */
#define INJECT_SHORT 1024
#define INJECT_MAX 16384
/* Up to this size, the data or the result of an RMA operation is short, and goes in one frame. */
#define RMA_SHORT INJECT_SHORT
#define RMA_HEADER_MAX                                  \
	(sizeof(struct rma_header) + sizeof(uint64_t) + \
	 (WEFT_RANGES_MAX - 1) * sizeof(struct fi_rma_iov))
/* A payload up to this size is put together before it is looked at. Only data may be longer. */
#define FRAME_WHOLE_MAX (RMA_HEADER_MAX + RMA_SHORT + 1)
#define RX_CONTEXTS_MAX 256
#define ANSWER_MAX ((size_t)8 << 20) /* To an inquiry. */

/*
 * A message or an RTS costs its payload and this much credit, for the record that holds it. An RMA
 * operation with CQ data costs this much, for its CQ entry.
 */
#define FRAME_COST 128
#define CREDIT_BASE 32768 /* What each side starts with. */
#define CREDIT_MAX ((size_t)4 << 20)

/* The most RMA load (see rma_load()) that may be unanswered, which bounds the target's memory. */
#define RMA_LOAD_MAX 4096

struct frame {
	uint32_t control;
	uint64_t word0, word1;
};

/* The error code of a refusal that has the addresses of the acceptor's upgrades. */
#define REDIRECTED EREMCHG

/* Zeros stand for a link that the initiator is not to try. */
struct redirect {
	uint64_t incarnation;
	uint8_t local[14]; /* The start of an address, which is all of it. */
	uint16_t port;	   /* On the host that the initiator has connected to. */
};

/* The error code of a refusal that says that the connection to be resumed has ended. */
#define NO_CONNECTION ENOTCONN

/* Which process a greeting is from, so that a peer can still be named once it is silent. */
struct origin {
	int32_t rank, pid; /* The rank is -1 if no launcher has given one. */
};

struct resume_terms {
	uint64_t token;	     /* The initiator's random name for the connection. */
	uint32_t serial;     /* The sender's count of connections, which orders its greetings. */
	uint32_t generation; /* In a welcome: that of the channel. */
};

struct resume_request {
	uint64_t token, incarnation; /* The second is that of the peer that is wanted. */
	uint32_t generation;	     /* Of the sender's last channel. */
	uint32_t is_initiator;	     /* The sender said the connection's hello. */
};

struct listed_path {
	char link[8]; /* The start of its name. */
	uint8_t address[WEFT_ADDRESS_SIZE];
};

struct rts {
	uint64_t len, id;    /* The message's length, and the sender's id for it. */
	uint32_t ticket;     /* See msg/ticket.h. */
	uint32_t generation; /* Of the channel that the remote key is for. */
};

/* The engine counts atomics as RMA operations. Their data is the operands, then any comparands. */
enum rma_opcode { RMA_WRITE, RMA_READ, RMA_ATOMIC, RMA_FETCH, RMA_COMPARE };

struct rma_header {
	uint64_t len; /* Of the first range. */
	uint64_t id;  /* The initiator's, if the operation has a result. */
	uint8_t opcode, range_count, datatype, op;
	uint32_t zero;
};

/* What a peer's device may do with a region. */
struct region_terms {
	uint64_t base, len;    /* As RMA operations name the region. */
	uint64_t start;	       /* The real address, which decides alignment. */
	uint64_t rights, caps; /* The region's rights, and its endpoint's capabilities. */
	uint64_t wants_fin;    /* The target counts operations, so each must end in an RMA_FIN. */
};

_Static_assert(FRAME_WHOLE_MAX <= WEFT_SEND_MIN,
	       "a link must be able to send a short inject whole");

static inline uint32_t frame_control(uint32_t type_and_flags, size_t len)
{
	return type_and_flags | (uint32_t)len << FRAME_LEN_SHIFT;
}

static inline enum frame_type frame_type(uint32_t control)
{
	return control & FRAME_TYPE_MASK;
}

static inline size_t frame_len(uint32_t control)
{
	return control >> FRAME_LEN_SHIFT;
}

static inline size_t frame_seal_len(uint32_t control)
{
	return !!(control & FRAME_SEALED);
}

static inline size_t frame_data_len(uint32_t control)
{
	return frame_len(control) - frame_seal_len(control);
}

/* An initiator says one of these, once any job key is proved. */
static inline bool frame_is_first_greeting(enum frame_type type)
{
	return type == FRAME_HELLO || type == FRAME_CONNREQ || type == FRAME_RESUME ||
	       type == FRAME_INQUIRY;
}

/* An answer ends an operation of the peer's that was carried out here, so a close waits for it. */
static inline bool frame_is_answer(uint32_t control)
{
	enum frame_type type = frame_type(control);

	return type == FRAME_ACK || type == FRAME_FIN || type == FRAME_RESULT;
}

/* An endpoint that closes still heeds these, since they say that the peer needs no more of it. */
static inline bool frame_ends_wait(uint32_t control)
{
	enum frame_type type = frame_type(control);

	return type == FRAME_RECEIPT || type == FRAME_PARK || type == FRAME_GOODBYE;
}

/* The frame flags that stand for an operation's flags. */
static inline uint32_t frame_flags_of(uint64_t flags)
{
	return (flags & FI_TAGGED ? FRAME_TAGGED : 0) |
	       (flags & FI_REMOTE_CQ_DATA ? FRAME_HAS_CQ_DATA : 0);
}

/* Take any seal off the payload's length. Return false if the seal voids the frame. */
static inline bool frame_unseal(uint32_t control, const void *payload, size_t *len)
{
	return !(control & FRAME_SEALED) || (*len && ((const uint8_t *)payload)[--*len]);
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
