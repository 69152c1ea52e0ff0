/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A snapshot: what an endpoint tells weft-top of itself. It is a head, and then as many links,
 * peers, paths, queue entries and addresses as the head counts, in that order. Numbers are in the
 * host's byte order, and times are in nanoseconds. It holds no payload and no key. Its addresses
 * may have a secret part, so weft-top uses them and never shows them.
 */
#ifndef WEFT_ENGINE_INSPECT_SNAPSHOT_H
#define WEFT_ENGINE_INSPECT_SNAPSHOT_H

#include "src/engine/wire/frame.h"
#include "util/base/launcher.h"

#define SNAPSHOT_MAGIC UINT32_C(0x57746f70)
#define SNAPSHOT_VERSION 1 /* Raise it with any change here. */

/* A snapshot is a summary: it has no more of each part than this. */
#define SNAPSHOT_LINKS_MAX (WEFT_ROUTES_MAX + 1)
#define SNAPSHOT_PEERS_MAX 16384
#define SNAPSHOT_PATHS_MAX 256
#define SNAPSHOT_ENTRIES_OF_A_KIND 512
#define SNAPSHOT_ENTRIES_MAX ((size_t)3 * SNAPSHOT_ENTRIES_OF_A_KIND)
#define SNAPSHOT_ADDRESSES_MAX 65536
#define SNAPSHOT_MAX ANSWER_MAX

/* Class n is for the lengths from 2^n to 2^(n+1) - 1, and 0 is in class 0. */
#define SIZE_CLASSES 64
#define NO_PEER UINT32_MAX

/* An endpoint's abstract socket is this and "UID/NAME-HASH/NUMBER", the last two in hex. */
#define SOCKET_PREFIX "weft-top/"

/*
 * What a snapshot is to have beside the peers that something waits for: all the others; and the
 * address vector, if the process is a rank of a job that may have other hosts.
 */
enum { INQUIRE_PEERS = 1, INQUIRE_ADDRESSES = 2 };

/* What a client writes to the socket, for each snapshot. */
struct inquiry_request {
	uint32_t magic, version, flags;
};

/* Every version starts with this. With an error, nothing follows. */
struct snapshot_prefix {
	uint32_t magic, version;
	uint32_t len; /* Of the whole snapshot. */
	int32_t err;
};

/* What the process's MPI calls itself. */
struct snapshot_mpi {
	char name[16]; /* Empty without an MPI. */
	uint16_t major;
	uint8_t minor;
	uint8_t keeps_local;	/* Messages within a host go by its own shared memory. */
	uint8_t has_other_tags; /* A setting has changed its usual layout of tags. */
	uint8_t zeros[7];
};

/* In the library, the core sets this once it has found an MPI. */
extern const struct snapshot_mpi *_Atomic weft_engine_mpi;

enum {
	SNAPSHOT_IS_CONNECTED_TYPE = 1, /* The connected endpoints of a domain, together. */
	SNAPSHOT_IS_MPIS = 2,		/* The MPI opened it, and not another library. */
	SNAPSHOT_HAS_KEY = 4,
	SNAPSHOT_HAS_THREAD = 8,
	SNAPSHOT_IS_ASLEEP = 16, /* The application may be in a blocking wait for it. */
	SNAPSHOT_CAP_IS_SET = 32,
	SNAPSHOT_IS_PARTIAL = 64,    /* A part has reached its limit. */
	SNAPSHOT_POLLED_ASIDE = 128, /* By another of the application's threads than the first. */
};

struct snapshot_head {
	struct snapshot_prefix prefix;
	uint32_t link_count, peer_count, path_count, entry_count, address_count;
	uint32_t flags;

	int32_t pid, parent;
	struct weft_rank rank;
	struct snapshot_mpi mpi;
	char host[72], program[40], provider[40];
	union weft_addr name;
	uint32_t addr_format, zero;
	uint64_t incarnation, caps, tag_format;

	uint64_t now; /* On the host's monotonic clock. */
	/* In the last quarter of a second or more: the process's CPU time and progress calls. */
	uint64_t period, cpu_time, calls;
	uint64_t other_cpu_time; /* What of that is known not to be the polling thread's. */
	uint64_t ranks_per_cpu;
	/* Times since: a transfer last moved; the application last called; it began to poll. */
	uint64_t idle, away, polling;

	uint64_t receives, sends; /* That are posted, and not complete. */
	uint64_t unexpected, unexpected_bytes, unexpected_peak, unexpected_cap;
	uint64_t resumed;
	uint64_t sizes[SIZE_CLASSES]; /* Of the messages and RMA operations that it started. */
};

/* An operation counts for the side that started it, and its bytes for the way that they went. */
struct snapshot_link {
	char name[16];
	uint64_t sent, sent_bytes, received, received_bytes;
};

enum snapshot_peer_state {
	PEER_IDLE, /* It has no connection, and needs none. */
	PEER_CONNECTING,
	PEER_CONNECTED,
	PEER_RESUMING, /* Its channel is lost or silent. */
	PEER_CLOSED,   /* It has said goodbye. */
	PEER_FAILED,
	PEER_STATES
};

enum {
	PEER_LACKS_CREDIT = 1,	  /* Our sends wait for credit from it. */
	PEER_LINK_IS_FULL = 2,	  /* The link takes no more for it. */
	PEER_AT_RMA_LIMIT = 4,	  /* It owes answers to as many RMA operations as it may. */
	PEER_HELD_FOR_MEMORY = 8, /* We give it no credit, for the cap on unexpected messages, */
	PEER_HELD_FOR_CQ = 16,	  /* or until the receive CQ is read. */
	PEER_DELAYS_CLOSE = 32,
};

struct snapshot_peer {
	union weft_addr name;
	uint8_t socket[WEFT_ADDRESS_SIZE]; /* Its likeliest socket address, or zeros. */
	uint64_t incarnation;		   /* 0 if it has never connected. */
	uint64_t sent, sent_bytes, read_bytes;
	uint64_t unexpected_bytes;
	uint64_t since; /* How long it has been in its state, unless that is idle or connected. */
	uint32_t receives, sends;
	int32_t rank, pid; /* As it has told: -1 and 0 if it has not. */
	uint8_t state, flags;
	uint8_t link; /* An index, or UINT8_MAX. */
	uint8_t zeros[5];
};

/* A way to a peer that has been tried in vain. */
struct snapshot_path {
	uint8_t socket[WEFT_ADDRESS_SIZE];
	uint32_t peer;
	int32_t err; /* 0 if a host has taken the greeting, and no process has answered. */
	uint32_t link, zero;
	char why[112]; /* The cause in words, if the error does not say it all. */
};

enum snapshot_entry_kind {
	ENTRY_RECEIVE,
	ENTRY_PROBE,   /* The last peek, which missed. */
	ENTRY_MESSAGE, /* Unexpected. */
	ENTRY_UNMATCHED_SEND,
	ENTRY_SEND, /* It has not started, or its data or its answer is on the way. */
	ENTRY_RMA,
	ENTRY_ARRIVING, /* A receive that has matched, and lacks data. */
	ENTRY_KINDS
};

/* Operations or messages that differ at most in length. */
struct snapshot_entry {
	uint64_t tag, ignore, data; /* The last is the CQ data. None is set for ENTRY_RMA. */
	uint64_t len;		    /* Of the oldest. */
	uint32_t count;
	uint32_t peer; /* An index, or NO_PEER for any source. */
	uint8_t kind, is_tagged, has_data;
	uint8_t zeros[5];
};

/* It gives away nothing of an address's secret part, since any user can list the sockets. */
static inline uint64_t snapshot_name_hash(const union weft_addr *name)
{
	return weft_siphash((const uint64_t[]){ SNAPSHOT_MAGIC, 0 }, name, sizeof(*name));
}

/*
 * Two extensions of the engine's endpoints, to be opened before the endpoint is enabled. With
 * either, the endpoint is no part of a job: it answers no weft-top, and prints no statistics. The
 * second is how weft-top asks over the links, and its endpoint can do nothing else.
 */
#define UNLISTED_OPS "weft_unlisted"
#define INQUIRY_OPS "weft_inquiry"

struct inquiry_ops {
	/* Ask the endpoint with @name, unless an inquiry is under way. Return 0 or an error. */
	int (*ask)(struct fid_ep *ep, const union weft_addr *name, uint32_t flags);
	/*
	 * Return 0 with the answer, from malloc and not checked; or the error that ended the
	 * inquiry. While it goes on, return -FI_EINPROGRESS if a host has taken the greeting, and
	 * otherwise -FI_EAGAIN.
	 */
	int (*collect)(struct fid_ep *ep, const union weft_addr *name, struct iovec *answer);
};

#endif
