/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What processes share. Each endpoint has one segment, which holds all that it sends:
 *
 *	head | first pair blocks | extents of the pool, and rings ... | further pair blocks
 *
 * Its peers can write only the head, and a ring that is lent to them. All of it starts as zeros.
 * A peer may be broken, so a value that it can write is read once, and checked before it is used.
 */
#ifndef WEFT_SHM_LAYOUT_H
#define WEFT_SHM_LAYOUT_H

#include <stdalign.h>
#include <stdatomic.h>

#include <weft/link.h>

/* Raise the version with any change of layout. The first two members of a greeting stay. */
#define SHM_VERSION 7
#define SHM_MAGIC 0x6d687357U

#define SHM_LINE 64
#define SHM_APART 128 /* Processors fetch lines in pairs. */
#define SHM_SLOTS 512
#define SHM_INLINE 40
#define SHM_BULK_SIZE (512 * 1024)
#define SHM_JOBS 32
#define SHM_PEERS_MAX 65280

#define SHM_EXTENT ((size_t)256 << 10) /* Segments are divided and mapped in these. */
#define SHM_EXTENTS_MIN 4
#define SHM_EXTENTS_MAX 256
#define SHM_UNIT 128 /* Records take whole units of the pool. */
#define SHM_EXTENT_UNITS ((uint32_t)(SHM_EXTENT / SHM_UNIT))
#define SHM_QUEUE 32 /* Records that may be on their way to one peer. */

#define SHM_ADDR_MARK 'S'
#define SHM_ADDR_VERSION 1

/* An endpoint's address. Its listening socket is named after the id. */
struct shm_addr {
	uint8_t mark, version;
	uint8_t id[10];
};

/* What the name of a listening socket shows of an id. */
struct shm_name {
	uint8_t bytes[10];
};

enum shm_greeting_kind {
	SHM_HELLO,    /* From the initiator. */
	SHM_REPEAT,   /* The same again, which shows whether the acceptor still lives. */
	SHM_ANSWER,   /* From the acceptor, which has mapped the initiator's segment. */
	SHM_FAREWELL, /* From the acceptor, in place of an answer or after one. */
	SHM_ASK,      /* For the descriptor of the segment. */
	SHM_MEMORY,   /* The reply to that, on the same socket. */
	SHM_UNMAPPED, /* By mailbox: the receiver's hello named a segment that could not be mapped.
		       */
};

#define SHM_MAIL_NONCE_BITS 20 /* A farewell by mailbox has only so much of its peer_nonce. */

/* A socket carries one greeting, and at most one in reply. */
struct shm_greeting {
	uint32_t magic, version;
	uint32_t kind;
	uint32_t err;		    /* Of a farewell. */
	uint32_t index, peer_index; /* Of the sender's pair block, and of the receiver's. */
	uint64_t nonce, peer_nonce; /* What those hold, or 0 in a greeting from a mailbox. */
	uint64_t proof;		    /* Of an ask. */
	uint64_t inode;		    /* Of the sender's segment. */
	int32_t handle;		    /* The segment's descriptor there, or its System V id. */
	struct shm_name name;	    /* The sender's. */
};

/* A private page, by which a copy proves that a process id still means the peer: see token.c. */
struct shm_token {
	uint64_t value;	 /* Each cross-process read begins here. */
	uint8_t scratch; /* Each cross-process write begins here. */
};

/* Of a slot or a record. A record always holds its own payload. */
enum shm_kind {
	SHM_FRAME,	/* A frame, with its payload in the slot. */
	SHM_BULK_FRAME, /* A frame, with its payload in the bulk area. */
	SHM_BYTES,	/* Bytes of the stream, in the bulk area. */
	SHM_HELP,	/* The job in control, of the generation in word0, has chunks to claim. */
	SHM_CHUNK,	/* The last claimed chunk of the job in control; word0 if on new pages. */
	SHM_TO_RING,	/* A record: what follows is in the ring at the extent in control. */
	SHM_TO_QUEUE,	/* A slot: what follows is in the queue, and the ring is wanted back. */
};

/*
 * One cache line, written only by the sender. The stamp is stored last, and holds the low 16 bits
 * of the slot's position in the stream, its kind and the length of its payload.
 */
struct shm_slot {
	alignas(SHM_LINE) _Atomic uint32_t stamp;
	uint32_t control;
	uint64_t word0, word1;
	union {
		uint8_t payload[SHM_INLINE];
		struct {
			_Atomic uint32_t offset, len;
			_Atomic uint32_t end; /* For bulk_taken. */
		} bulk;
	};
};

/* Positions start one lap in, so that a stamp of zeros is not the first. */
#define SHM_FIRST_POSITION SHM_SLOTS

static inline uint32_t shm_stamp(uint32_t position, enum shm_kind kind, size_t len)
{
	return position << 16 | (uint32_t)kind << 8 | (uint32_t)len;
}

static inline bool shm_stamp_is_at(uint32_t stamp, uint32_t position)
{
	return stamp >> 16 == (uint16_t)position;
}

static inline uint32_t shm_whole_lines(uint32_t len)
{
	return (len + SHM_LINE - 1) & ~(uint32_t)(SHM_LINE - 1);
}

/* What a sender must do, after it has stored a slot, for the receiver to notice. */
enum shm_notify_mode {
	SHM_COLD,	   /* Ring the doorbell, and wake the receiver if it sleeps. */
	SHM_HOT_MAY_SLEEP, /* Only wake the receiver. */
	SHM_HOT,	   /* Nothing: the ring is polled. */
	SHM_GONE,	   /* Nothing helps: the receiver has disconnected. */
};

/* A copy from the sender's memory to the receiver's, whose chunks either may claim. */
struct shm_job {
	alignas(SHM_APART) _Atomic uint64_t claims; /* See copy.c. */
	_Atomic uint32_t helped; /* Chunks that the sender has ended, well or not. */
	_Atomic uint32_t help_failed;
	_Atomic uint32_t two_copy; /* The sender is to put its chunks in the bulk area. */
	_Atomic uint64_t id, len, chunk_size;
	struct iovec dest[WEFT_IOV_MAX];
	/* The kernel reads the sender's target from here, so the receiver can revoke it. The
	 * first range is the token's scratch byte. */
	struct iovec writing[1 + WEFT_IOV_MAX];
};

/* What a sender lends to one receiver that it is busy with: slots, a bulk area and jobs. */
struct shm_ring {
	/* Written by the receiver: */
	alignas(SHM_APART) _Atomic uint32_t notify_mode;
	_Atomic uint32_t method; /* 0, or 1 + whether it will take two copies next: see batch.c. */
	alignas(SHM_APART) _Atomic uint32_t slots_taken;
	_Atomic uint32_t bulk_taken; /* The end in the slot of the last piece that it read. */

	struct shm_job jobs[SHM_JOBS];
	struct shm_slot slots[SHM_SLOTS];
	alignas(4096) uint8_t bulk[SHM_BULK_SIZE];
};

#define SHM_RING_EXTENTS ((uint32_t)((sizeof(struct shm_ring) - 1) / SHM_EXTENT + 1))

/*
 * Positions are scattered over the slots, by a quadratic permutation. If they ran in order, the
 * receiver's prefetcher would take away the lines that the sender is about to write.
 */
static inline struct shm_slot *shm_slot_at(struct shm_ring *ring, uint32_t position)
{
	return &ring->slots[position * (2 * position + 1) % SHM_SLOTS];
}

/* What goes to a peer that has no ring. It lies in the pool, within one extent. */
struct shm_record {
	_Atomic uint32_t kind, len;
	uint32_t control;
	uint64_t word0, word1;
	uint8_t payload[];
};

/* How to reach an endpoint. */
struct shm_contact {
	uint64_t token, token_addr; /* The value and the address of its shm_token. */
	uint64_t token_is_apart;    /* The token lies where other programs map nothing. */
	uint64_t wake_name;	    /* Names its datagram socket. No other endpoint has the same. */
	uint64_t mailbox;	    /* The id of its mailbox, or 0. */
};

/*
 * One end's half of a connection, which only that end can write. Its index is also the byte that
 * the peer rings in the doorbell.
 */
struct shm_pair {
	alignas(2 * SHM_APART) _Atomic uint32_t written; /* Records that it has queued. */
	_Atomic uint32_t taken;				 /* Records that it has read. */
	_Atomic uint32_t rings_returned;
	_Atomic uint32_t wants_room; /* It sleeps until the peer has read more. */
	_Atomic uint32_t closed;     /* It reads no more, and its buffers may not be read. */
	_Atomic uint32_t peer_index;
	_Atomic uint64_t nonce;	     /* It differs for each use of the block. */
	_Atomic uint64_t peer_nonce; /* 0 until it has mapped the peer's segment. */
	_Atomic uint64_t peer_mailbox;
	struct shm_contact contact;
	alignas(SHM_APART) _Atomic uint32_t records[SHM_QUEUE]; /* The first unit of each. */
};

/* Ringing takes two plain stores. */
struct shm_doorbell {
	alignas(SHM_APART) _Atomic uint32_t rung;
	/* Set from a sleep until the owner polls again. Only then do senders pay for a fence. */
	alignas(SHM_APART) _Atomic uint32_t may_sleep;
	_Atomic uint32_t checks; /* It counts the owner's checks of its peers, and so shows life. */
	_Atomic uint64_t place;	 /* Where the owner runs, as a hint: see placement.c. */
	/* 0, or a number that differs for each sleep. */
	alignas(SHM_LINE) _Atomic uint32_t asleep;
	alignas(SHM_APART) union {
		_Atomic uint8_t bytes[SHM_PEERS_MAX];
		_Atomic uint64_t words[SHM_PEERS_MAX / 8];
	} from;
};

struct shm_head {
	struct shm_doorbell doorbell;
	uint64_t tickets[WEFT_SHARED_TICKETS]; /* The engine's, for the owner's messages. */
};

#define SHM_FIRST_PAIRS ((SHM_EXTENT - sizeof(struct shm_head)) / sizeof(struct shm_pair))

/* The last quarter of a segment is for pair blocks. */
static inline uint32_t shm_pair_extents_start(uint32_t extents)
{
	return extents - extents / 4;
}

/* Where a pair block lies in a segment of so many extents. It may be past the segment's end. */
static inline size_t shm_pair_offset(uint32_t extents, uint32_t index)
{
	if (index < SHM_FIRST_PAIRS)
		return sizeof(struct shm_head) + index * sizeof(struct shm_pair);
	return shm_pair_extents_start(extents) * SHM_EXTENT +
	       (index - SHM_FIRST_PAIRS) * sizeof(struct shm_pair);
}

_Static_assert(sizeof(struct shm_slot) == SHM_LINE, "a slot is one cache line");
_Static_assert(sizeof(struct shm_pair) == 4 * SHM_LINE, "a pair block is four cache lines");
_Static_assert(sizeof(struct shm_head) % 65536 == 0, "the head is whole pages, of any size");

#endif
