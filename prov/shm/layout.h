/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What two processes share. All of it starts as zeros. The peer can write any of it at any time,
 * so a value is read once, and checked before it is used.
 */
#ifndef WEFT_SHM_LAYOUT_H
#define WEFT_SHM_LAYOUT_H

#include <stdalign.h>
#include <stdatomic.h>

#include <weft/link.h>

/* Raise the version with any change of layout. The first two members of a greeting stay. */
#define SHM_VERSION 5
#define SHM_MAGIC 0x6d687357U

#define SHM_LINE 64
#define SHM_APART 128 /* Processors fetch lines in pairs. */
#define SHM_SLOTS 512
#define SHM_INLINE 40
#define SHM_BULK_SIZE (512 * 1024)
#define SHM_JOBS 8
#define SHM_PEERS_MAX 65280

#define SHM_ADDR_MARK 'S'
#define SHM_ADDR_VERSION 1

/* An endpoint's address. Its listening socket is named after the id. */
struct shm_addr {
	uint8_t mark, version;
	uint8_t id[10];
};

/* The first message each way. It brings the sender's doorbell, and an initiator's region. */
struct shm_greeting {
	uint32_t magic, version;
	uint32_t doorbell_index;    /* The byte to ring in that doorbell. */
	uint32_t token_is_apart;    /* The token lies where other programs map nothing. */
	uint64_t token, token_addr; /* The value and the address of the sender's shm_token. */
};

/* A private page, by which a copy proves that a process id still means the peer: see token.c. */
struct shm_token {
	uint64_t value;	 /* Each cross-process read begins here. */
	uint8_t scratch; /* Each cross-process write begins here. */
};

enum shm_slot_kind {
	SHM_FRAME,	/* A frame, with its payload in the slot. */
	SHM_BULK_FRAME, /* A frame, with its payload in the bulk area. */
	SHM_BYTES,	/* Bytes of the stream, in the bulk area. */
	SHM_HELP,	/* The job in control, of the generation in word0, has chunks to claim. */
	SHM_CHUNK,	/* The last claimed chunk of the job in control, in the bulk area. */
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
		} bulk;
	};
};

/* Positions start one lap in, so that a stamp of zeros is not the first. */
#define SHM_FIRST_POSITION SHM_SLOTS

static inline uint32_t shm_stamp(uint32_t position, enum shm_slot_kind kind, size_t len)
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

/* One direction of a connection: its slots, its bulk area and its jobs. */
struct shm_ring {
	/* Written by the receiver: */
	alignas(SHM_APART) _Atomic uint32_t notify_mode;
	alignas(SHM_APART) _Atomic uint32_t slots_taken;
	_Atomic uint32_t bulk_taken; /* From the last piece that it read to the area's end. */
	/* Written by the sender: */
	alignas(SHM_APART) _Atomic uint32_t wants_room; /* It sleeps until one of those moves. */
	_Atomic uint32_t closed; /* The sender's buffers may no longer be read. */

	struct shm_job jobs[SHM_JOBS];
	struct shm_slot slots[SHM_SLOTS];
	alignas(4096) uint8_t bulk[SHM_BULK_SIZE];
	/* The engine's, for the sender's messages. They come last, so an idle peer has one page
	 * less. */
	uint64_t tickets[WEFT_TICKETS];
};

/*
 * Positions are scattered over the slots, by the triangular numbers. If they ran in order, the
 * receiver's prefetcher would take away the lines that the sender is about to write.
 */
static inline struct shm_slot *shm_slot_at(struct shm_ring *ring, uint32_t position)
{
	position %= SHM_SLOTS;
	return &ring->slots[position * (position + 1) / 2 % SHM_SLOTS];
}

/* A connection: from the initiator, and to it. Pages take memory only once they are used. */
struct shm_region {
	struct shm_ring rings[2];
};

/* One per endpoint, mapped by all its peers. Ringing takes two plain stores. */
struct shm_doorbell {
	alignas(SHM_APART) _Atomic uint32_t rung;
	/* Set from a sleep until the owner polls again. Only then do senders pay for a fence. */
	alignas(SHM_APART) _Atomic uint32_t may_sleep;
	/* 0, or a number that differs for each sleep. */
	alignas(SHM_APART) _Atomic uint32_t asleep;
	alignas(SHM_APART) union {
		_Atomic uint8_t bytes[SHM_PEERS_MAX];
		_Atomic uint64_t words[SHM_PEERS_MAX / 8];
	} from;
};

_Static_assert(sizeof(struct shm_slot) == SHM_LINE, "a slot is one cache line");

#endif
