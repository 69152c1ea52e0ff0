/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the cases on one-sided, counted and deferred transfers share.
 *
 * Most of them are symmetric: each rank does to its peer what the peer does to it, and then checks
 * its own memory. So both directions are busy at once, and a lone rank can be its own peer.
 */
#ifndef WEFT_CHECK_TRANSFER_H
#define WEFT_CHECK_TRANSFER_H

#include <rdma/fi_trigger.h>

#include "test/fabric/check.h"

#define PIECES_MAX 9
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define ONE_SIDED (FI_RMA | FI_ATOMIC)
#define WORD sizeof(uint64_t)
#define QUIET_SECONDS 0.02 /* How long to watch for what must not happen. */
#define PATIENCE 5	   /* And how long to wait for what is due. */
#define LONG_TRANSFER (64 * MIB)
#define NOWHERE ((struct place){ 0 })
#define MR_BASIC 1 /* FI_MR_BASIC, which newer headers warn of. */

/* These have FI_MSG, and ask for FI_TAGGED if they need it. A hint of their own sets mr_mode. */
#define HINTED_CASE(function, hinter, ...) \
	CHECK_CASE(function, .hint = (hinter), .untagged = true, __VA_ARGS__)
#define TRANSFER_CASE(function, ...) HINTED_CASE(function, hint_mr_modes, __VA_ARGS__)

/* As require(), but a failure also names the latest request. */
#define expect(condition) \
	((condition) ? (void)0 : check_fail(__FILE__, __LINE__, "%s, %s", #condition, request_last))
#define expect_equal(got, wanted) \
	check_request(__FILE__, __LINE__, #got, (int64_t)(got), (int64_t)(wanted))
/* Make progress until a condition holds. */
#define eventually(rig, condition)                                             \
	for (double give_up = tool_now() + PATIENCE;                           \
	     !racy(condition) || (rig_order_turns(rig), false); rig_poll(rig)) \
		if (tool_now() > give_up)                                      \
	check_fail(__FILE__, __LINE__, "never %s, %s", #condition, request_last)

static inline size_t least(size_t a, size_t b)
{
	return a < b ? a : b;
}

static inline int peer_rank(const struct rig *rig)
{
	return rig->ranks > 1 && !rig->rank;
}

/* memory.c: memory that obeys the provider's mr_mode. */

struct place {
	uint64_t addr, key;
};

/* Memory of this rank's that peers may reach, and where its counterpart at the peer is. */
struct window {
	char *bytes;
	size_t len;
	struct fid_mr *mr;
	struct place peer;
};

void hint_mr_modes(struct fi_info *hints);
/* The same, and an inject size of 16 KiB. */
void hint_long_injects(struct fi_info *hints);
bool has_mr_mode(const struct rig *rig, int bits);
uint64_t fresh_key(void);
/* Keep a new region, bind it to @cntr if there is one, and enable it if the mode wants that. */
void region_ready(struct rig *rig, struct fid_mr *mr, struct fid_cntr *cntr);
struct fid_mr *region_open(struct rig *rig, void *bytes, size_t len, uint64_t access);
void region_close(struct rig *rig, struct fid_mr *mr);
/* All ranks call these together. Each gets its peer's value, or the start of its peer's region. */
uint64_t trade(struct rig *rig, uint64_t value);
struct place region_trade(struct rig *rig, struct fid_mr *mr, const void *start);
struct window window_over(struct rig *rig, void *bytes, size_t len, uint64_t access);
struct window window_open(struct rig *rig, size_t len, uint64_t access);
/* As rig_alloc() and rig_pattern(), for the local side of a transfer. */
void *local_alloc(struct rig *rig, size_t len);
void *local_pattern(struct rig *rig, size_t len, uint64_t seed);
void *local_desc(const void *buf);
bool all_bytes_are(const void *buf, size_t len, char value);

static inline struct place beyond(struct place place, uint64_t offset)
{
	return (struct place){ place.addr + offset, place.key };
}

struct pieces {
	size_t count;
	struct iovec iov[PIECES_MAX];
};

/* Cut @len bytes into @count separate buffers of uneven lengths, each a multiple of @unit. */
struct pieces pieces_alloc(struct rig *rig, size_t len, size_t unit, size_t count);
size_t pieces_len(const struct pieces *pieces);
void pieces_fill(const struct pieces *pieces, const void *from);
void pieces_gather(const struct pieces *pieces, void *to);

static inline struct pieces whole(void *buf, size_t len)
{
	return (struct pieces){ 1, { { buf, len } } };
}

/* request.c: any transfer, by any of its calls. */

enum verb { SEND, TSEND, RECV, TRECV, WRITE, READ, ATOMIC, FETCH, COMPARE, VERBS };
enum form { PLAIN, VECTOR, MESSAGE, INJECT, WITH_DATA, INJECT_WITH_DATA, FORMS };

struct request {
	struct op op;
	void *context; /* If set, it stands in for &op. */
	enum verb verb;
	enum form form;
	uint64_t flags; /* For MESSAGE. */
	uint64_t tag, data;
	struct pieces local, compare, result;
	struct fi_rma_iov ranges[PIECES_MAX];
	size_t range_count;
	enum fi_datatype datatype;
	enum fi_op operation;
	size_t unit; /* The datatype's size. */
};

/* A request as the calls take it. */
struct arguments {
	void *descs[3][PIECES_MAX];
	struct fi_ioc iocs[3][PIECES_MAX];
	struct fi_rma_ioc ranges[PIECES_MAX];
	union {
		struct fi_op_msg msg;
		struct fi_op_tagged tagged;
		struct fi_op_rma rma;
		struct fi_op_atomic atomic;
		struct fi_op_fetch_atomic fetch;
		struct fi_op_compare_atomic compare;
	};
};

extern char request_last[128];
void check_request(const char *file, int line, const char *what, int64_t got, int64_t wanted);

/*
 * A request to rig->peer in the MESSAGE form, which lasts until the case ends. Atomics are on
 * 64-bit words: a sum, or a swap if the target is zero. Messages ignore @place.
 */
struct request *request_new(struct rig *rig, enum verb verb, void *buf, size_t len,
			    struct place place);
/* The same with a buffer of its own: one word, which holds @value. */
struct request *request_word(struct rig *rig, enum verb verb, uint64_t value, struct place place);
void request_arguments(struct rig *rig, struct request *request, struct arguments *args);
ssize_t request_try_once(struct rig *rig, struct request *request);
/* Make the call until it no longer returns -FI_EAGAIN, and return its result. */
ssize_t request_try(struct rig *rig, struct request *request);
struct request *request_post(struct rig *rig, struct request *request);
/*
 * Wait for success; an inject has nothing to wait for. On Weft this also checks the flags.
 * Elsewhere a few cases do, so that one stray flag does not hide all that the others would find.
 */
void request_await(struct rig *rig, struct request *request);
void request_check_flags(const struct request *request);
void request_run(struct rig *rig, struct request *request);
bool has_form(enum verb verb, enum form form);
bool is_inject(const struct request *request);
uint64_t verb_flags(enum verb verb);
/* The validity query of an atomic verb. */
int verb_valid(struct rig *rig, enum verb verb, enum fi_datatype datatype, enum fi_op operation,
	       size_t *count);
/* The most bytes that a request of this verb and operation can move. */
size_t verb_limit(struct rig *rig, enum verb verb, enum fi_op operation);

static inline uint64_t *words(const struct pieces *pieces)
{
	return pieces->iov[0].iov_base;
}

/* events.c: counters, and the entries that belong to no struct op. */

struct journal {
	struct fi_cq_err_entry entries[1024];
	fi_addr_t sources[1024];
	size_t count;
};

extern struct journal journal;
/* From now on, entries with this context go into the journal. It may be NULL. */
void journal_watch(struct rig *rig, const void *context);
/* Under FI_RX_CQ_DATA, post the receive that a write's data will use up. Its entry is journalled.
 */
void journal_make_room(struct rig *rig);
struct fid_cntr *counter_open(struct rig *rig, enum fi_wait_obj wait_obj);
/* For a prepare step: a new counter, bound to the endpoint. */
struct fid_cntr *counter_bind(struct rig *rig, uint64_t flags, enum fi_wait_obj wait_obj);
/* Wait for these counts, which must not be passed. */
#define expect_counts(rig, cntr, successes, errors) \
	check_counts(__FILE__, __LINE__, rig, cntr, successes, errors)
void check_counts(const char *file, int line, struct rig *rig, struct fid_cntr *cntr,
		  uint64_t successes, uint64_t errors);
/* Meet, and make progress for long enough that whatever was sent has come. */
void settle(struct rig *rig);
/* Two ranks poll in turn, until a long transfer has begun to land in the zeroed @to of either. */
void await_first_bytes(struct rig *rig, const char *to);
/* Weft's count of @what, such as "sent.write.bytes", on the link that must reach the peer. */
uint64_t link_stat(struct rig *rig, const char *what);

/* workload.c: rounds of checked messages, RMA and atomics. Both ranks make each call. */

#define WORKLOAD_STEPS 8

struct workload {
	size_t len; /* Of its one long message, its write and its read. */
	uint64_t rounds;
	struct window window;
	struct request *sends[WORKLOAD_STEPS], *receives[WORKLOAD_STEPS], *sums[WORKLOAD_STEPS];
	struct request *write, *read;
};

struct workload workload_open(struct rig *rig, size_t len);
void workload_post(struct rig *rig, struct workload *load);
/* Wait for the round that was posted, each operation of which must have taken effect once. */
void workload_check(struct rig *rig, struct workload *load);
void workload_run(struct rig *rig, struct workload *load);
bool holds_for_both(struct rig *rig, bool condition);

#endif
