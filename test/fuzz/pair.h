/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two real endpoints, with the input as both their programs, and as a meddler between them. So it
 * takes no luck to get past a handshake, or to have transfers under way when the bad bytes come.
 */
#ifndef WEFT_TEST_FUZZ_PAIR_H
#define WEFT_TEST_FUZZ_PAIR_H

#include <weft/provider.h>

#include "test/fuzz/fuzz.h"

#define OPS_MAX 24
#define REGIONS 4
#define FORGED_MAX 2400

/* Its buffers are freed as it completes, so the sanitizer sees any later use. */
struct op {
	struct iovec iov[2];
	void *result;
	bool posted, may_wait; /* The second: no peer's end need complete it. */
	bool is_multi;
};

struct side {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_eq *eq;
	struct fid_pep *pep;
	struct fid_ep *ep, *rx;	 /* The same, unless they are contexts. */
	struct fid_ep *scalable; /* Its other receive contexts are never opened. */
	union weft_addr name;
	struct fid_mr *regions[REGIONS];
	struct iovec memory[REGIONS][2];
	uint64_t keys[REGIONS]; /* They outlast their regions. */
	struct op ops[OPS_MAX];
	bool must_hear_nothing; /* It has a job key, which nobody else has. */
};

extern struct side sides[2];

struct pair_plan {
	const char *provider;
	const struct weft_provider *own_provider; /* Or this. */
	enum fi_ep_type type;
	bool starts_connected;
	bool provider_keys;
	void (*meddle)(struct side *side); /* Optional, besides edits. */
	void (*finish)(void);		   /* Optional: end what that has begun. */
};

/* pair.c: open the two, play the input, close one, and require that all ends on the other. */
void pair_play(const struct pair_plan *plan);
void side_open_endpoint(struct side *side, struct fi_info *info);

static inline struct side *other_than(const struct side *side)
{
	return &sides[side == sides];
}

/* program.c: what an application does. */
void program_step(struct side *side);
void program_poll(struct side *side);
void program_connect(struct side *side);
void program_toggle_region(struct side *side, size_t index);
void program_release(struct op *op);

/* meddle.c: edits, each of which waits for one of the next writes to a socket or a link. */
void meddle_reset(void);
void meddle_arm(void);
/* Make a frame of the engine's in FORGED_MAX bytes, and return their count. */
size_t forge_frame(uint8_t *bytes);

enum edit_kind {
	EDIT_NONE,
	EDIT_BYTES,
	EDIT_INSERT,
	EDIT_REPLACE,
	EDIT_CUT,
	EDIT_DOUBLE,
	EDIT_DELAY, /* A stream takes only a part, and a datagram comes after the next. */
	EDIT_FILES, /* Those that a Unix socket passes: shm's reply to an ask has one. */
};

struct edit {
	enum edit_kind kind;
	size_t wait, offset, len;
	uint8_t bytes[FORGED_MAX];
};

/* Count a write. Return its edit, which is good until the next call, or NULL. */
const struct edit *meddle_next(void);
/* Return the edited bytes, from malloc. Frames are put in at @seam. */
struct iovec meddle_apply(const struct edit *edit, const struct iovec *iov, size_t count,
			  size_t seam);

/* sockets.c: drop the datagram that is being delayed. */
void sockets_reset(void);

#endif
