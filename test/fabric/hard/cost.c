/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a message costs when its match is deep in a queue, in the instructions that send it, post
 * its receive, match it and report it. Rank 1 has both ends, and rank 0 only counts.
 */
#include "test/fabric/hard/hard.h"

#define DEEP 100000
#define SHALLOW 64
#define BATCH 32 /* Single steps are so slow that timers fall due. A batch shares their cost. */
#define STEPS_MAX 100000

enum { POSTED, UNEXPECTED };

static struct end sender;
static fi_addr_t receiver;

static void drive(struct rig *rig)
{
	fi_cq_read(sender.cq, NULL, 0);
	fi_cq_read(rig->cq, NULL, 0);
}

/* Post the receives for @count tags, or send their messages. */
static void issue(struct rig *rig, bool receives, size_t tag, size_t count, int stride)
{
	static struct fi_context2 contexts[DEEP];
	ssize_t ret;

	for (; count--; tag += (size_t)stride) {
		while ((ret = receives ?
				      fi_trecv(rig->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, tag, 0,
					       &contexts[tag]) :
				      fi_tinject(sender.ep, NULL, 0, receiver, tag)) == -FI_EAGAIN)
			drive(rig);
		require(!ret);
	}
}

static void fill(struct rig *rig, size_t first, size_t count, int stride)
{
	issue(rig, rig->check->variant == POSTED, first, count, stride);
	drive(rig);
	drive(rig); /* The call that ends a wait may take only one message. */
}

static void match(struct rig *rig, size_t first, size_t count, int stride)
{
	struct fi_cq_tagged_entry entry;
	ssize_t ret;

	issue(rig, rig->check->variant != POSTED, first, count, stride);
	for (; count--; first += (size_t)stride) {
		while ((ret = fi_cq_read(rig->cq, &entry, 1)) == -FI_EAGAIN)
			fi_cq_read(sender.cq, NULL, 0);
		require(ret == 1 && entry.tag == first);
	}
}

typedef void step_fn(struct rig *rig, size_t first, size_t count, int stride);

static void uncounted(struct rig *rig, step_fn *step, size_t first, size_t count, int stride)
{
	if (!rig->rank)
		return;
	step(rig, first, count, stride);
	for (int i = 0; i < 100; i++)
		drive(rig);
}

static size_t counted(struct rig *rig, step_fn *step, size_t first, size_t count, int stride)
{
	if (!rig->rank)
		return steps_count(rig, STEPS_MAX);
	steps_begin(rig);
	step(rig, first, count, stride);
	steps_end();
	return 0;
}

static void compare_depths(struct rig *rig)
{
	size_t one, index, deep;

	if (SANITIZED)
		check_skip("a sanitizer's instructions would be counted too");
	if (rig_is_gni(rig))
		check_skip("the instructions of the model of Aries would be counted too");
	sender = end_open(rig);
	receiver = rig->addrs[rig->rank];
	for (int round = 0; round < 20; round++) {
		uncounted(rig, fill, 0, BATCH, 1);
		uncounted(rig, match, 0, BATCH, 1);
	}
	one = counted(rig, fill, 0, BATCH, 1); /* In order, each is matched at the head. */
	one = (one + counted(rig, match, 0, BATCH, 1)) / BATCH;

	/* The first match in a queue may index it, and each message bears a share of that. */
	uncounted(rig, fill, 0, SHALLOW, 1);
	index = counted(rig, match, SHALLOW - 1, 1, -1) / SHALLOW;
	uncounted(rig, match, SHALLOW - 2, SHALLOW - 1, -1);

	uncounted(rig, fill, 0, DEEP - BATCH, 1);
	deep = counted(rig, fill, DEEP - BATCH, BATCH, 1);
	uncounted(rig, match, DEEP - 1, DEEP / 2, -1);
	deep = (deep + counted(rig, match, DEEP / 2 - 1, BATCH, -1)) / BATCH;
	end_close(&sender);
	if (deep + index > 3 * one)
		check_fail(__FILE__, __LINE__,
			   "a message takes %zu instructions and %zu to index, but %zu at depth 1",
			   deep, index, one);
}

#define COST_CASE(function, queue)                                                                 \
	CHECK_CASE(function, .variant = (queue), .types = ON_RDM, .one_host = true, .seconds = 90, \
		   .setting = "FI_WEFT_LINGER_MS=0", .weft_only = true)                            \
	{                                                                                          \
		compare_depths(rig);                                                               \
	}

COST_CASE(a_match_among_100000_receives, POSTED)
COST_CASE(a_match_among_100000_messages, UNEXPECTED)
