/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RMA and atomics. Each pair of nodes has a region of its own, so the model carries out each access
 * on a copy as it is posted, and the real ones must come to the same.
 */
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "test/sim/sim.h"
#include "util/mr/atomic.h"

#define ZONES_MAX 64
#define SHORT_READ 1024

struct zone {
	struct node *owner, *user;
	struct fid_mr *mr; /* NULL once it is closed. */
	uint8_t *bytes, *copy;
	size_t len;
	struct op *last_change;
	bool is_unsure; /* A change has failed, and may have been made in part. */
};

static struct zone zones[ZONES_MAX];
static size_t zone_count;

static uint64_t key_of(const struct zone *zone)
{
	return (uint64_t)(zone - zones) + 1;
}

static struct zone *zone_open(struct node *owner, struct node *user)
{
	struct zone *zone = &zones[zone_count];
	size_t len = (model.len_max + 16) & ~(size_t)7;
	int ret;

	*zone = (struct zone){
		.owner = owner, .user = user, .bytes = sim_alloc_raw(len), .len = len
	};
	node_enter(owner);
	ret = fi_mr_reg(owner->domain, zone->bytes, len, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
			key_of(zone), 0, &zone->mr, NULL);
	if (ret) {
		require(ret == -FI_ENOMEM && owner->process.has_run_out, "fi_mr_reg has failed");
		sim_free(zone->bytes);
		return NULL;
	}
	memcpy(zone->bytes, payload_of(OPS_MAX - zone_count++), len);
	zone->copy = memcpy(sim_alloc_raw(len), zone->bytes, len);
	return zone;
}

/* Now and then one that is closed. */
static struct zone *zone_for(struct node *user, size_t peer)
{
	struct node *owner = model.hosts[peer];

	for (struct zone *zone = zones + zone_count; zone-- > zones;)
		if (zone->user == user && host_at(zone->owner) == peer && (zone->mr || chance(30)))
			return zone;
	return is_alive(owner) && zone_count < ZONES_MAX ? zone_open(owner, user) : NULL;
}

void zones_close(struct node *node, bool all)
{
	for (struct zone *zone = zones; zone < zones + zone_count; zone++) {
		if (zone->owner != node || !zone->mr || (!all && chance(50)))
			continue;
		trace("host %zu closes region %zu", host_at(node), (size_t)key_of(zone));
		require(node->state == NODE_KILLED || !fi_close(&zone->mr->fid),
			"a region does not close");
		zone->mr = NULL;
		memset(zone->bytes, 0, zone->len);
	}
}

static bool changes(const struct op *op)
{
	return op->flags & (FI_WRITE | FI_ATOMIC);
}

bool zones_are_half_written(const struct node *node)
{
	for_each_op(op) {
		const struct zone *zone = op->zone;
		size_t last = op->offset + op->len - sizeof(uint64_t);

		if (op->kind == OP_ACCESS && !op->ended && !op->refusal && op->flags & FI_WRITE &&
		    op->len > SHORT_READ && zone->owner == node && zone->mr &&
		    !memcmp(zone->bytes + op->offset, zone->copy + op->offset, sizeof(uint64_t)) &&
		    memcmp(zone->bytes + last, zone->copy + last, sizeof(uint64_t)) != 0)
			return true;
	}
	return false;
}

static ssize_t call_rma(struct op *op)
{
	size_t first = chance(70) ? op->len : draw(op->len + 1);
	struct fi_rma_iov ranges[] = { { op->offset, first, key_of(op->zone) },
				       { op->offset + first, op->len - first, key_of(op->zone) } };
	struct fi_msg_rma msg = { op->iov,
				  NULL,
				  op->iov_count,
				  op->node->addrs[op->peer],
				  ranges,
				  1U + (first < op->len),
				  op,
				  id_of(op) };
	uint64_t flags = op->flags & ~(FI_RMA | FI_READ | FI_WRITE);

	return (op->flags & FI_READ ? fi_readmsg : fi_writemsg)(op->node->ep, &msg, flags);
}

/* A sum; or with a tag, a swap of the words that equal the copy's. Results replace the buffer. */
static ssize_t call_atomic(struct op *op)
{
	size_t count = op->len / sizeof(uint64_t);
	struct fi_ioc own = { op->buf, count }, compare = { op->expected, count };
	struct fi_rma_ioc range = { op->offset, count, key_of(op->zone) };
	struct fi_msg_atomic msg = { &own,   NULL, 1,	      op->node->addrs[op->peer],
				     &range, 1,	   FI_UINT64, op->tag ? FI_CSWAP : FI_SUM,
				     op,     0 };
	uint64_t flags = op->flags & ~(FI_ATOMIC | FI_READ | FI_WRITE);

	if (op->tag)
		return fi_compare_atomicmsg(op->node->ep, &msg, &compare, NULL, 1, &own, NULL, 1,
					    flags);
	if (op->flags & FI_READ)
		return fi_fetch_atomicmsg(op->node->ep, &msg, &own, NULL, 1, flags);
	return fi_atomicmsg(op->node->ep, &msg, flags);
}

static void apply(struct op *op)
{
	const uint8_t *data = payload_of(id_of(op));
	uint8_t *place = op->zone->copy + op->offset;

	op->zone->last_change = op;
	for_each_op(read)
		if (read->zone == op->zone && !changes(read) && read->len > SHORT_READ &&
		    !op->node->orders_reads)
			read->is_spoilt = true;
	if (op->flags & FI_RMA || op->tag) {
		memcpy(place, data, op->len);
		return;
	}
	for (size_t at = 0; at < op->len; at += sizeof(uint64_t)) {
		uint64_t old, operand;

		memcpy(&old, place + at, sizeof(old));
		memcpy(&operand, data + at, sizeof(operand));
		memcpy(place + at, &(uint64_t){ old + operand }, sizeof(old));
	}
}

void post_access(struct node *node, size_t peer, uint64_t flags)
{
	struct zone *zone = zone_for(node, peer);
	size_t len = draw_len(), step = flags & FI_ATOMIC ? sizeof(uint64_t) : 1;
	struct op *op;

	if (flags & FI_ATOMIC)
		len = weft_max(weft_min(len, WEFT_ATOMIC_MAX) / step, 1) * step;
	op = zone ? op_prepare(node, OP_ACCESS, peer, len) : NULL;
	if (!op)
		return;
	op->flags = flags | FI_COMPLETION |
		    (len <= INJECT_LEN_MAX && flags & FI_WRITE && chance(25) ? FI_INJECT : 0);
	op->tag = flags & FI_ATOMIC && flags & FI_READ && chance(50);
	op->zone = zone;
	op->offset = draw_scale(0, zone->len - len) / step * step;
	op->expected = memcpy(sim_alloc_raw(len), zone->copy + op->offset, len);
	if (len && !zone->mr) {
		op->refusal = FI_ENOKEY;
	} else if (len && chance(5)) {
		op->offset = zone->len - len + step;
		op->refusal = FI_EFAULT;
	}
	if (changes(op))
		memcpy(op->buf, payload_of(id_of(op)), len);
	if (!op_posted(op, flags & FI_RMA ? call_rma(op) : call_atomic(op)))
		return;
	if (op->flags & FI_INJECT)
		op_release(op);
	if (changes(op) && !op->refusal)
		apply(op);
}

void access_on_entry(struct op *op, int err)
{
	struct zone *zone = op->zone;

	require(err || !op->refusal, "%s was not refused", op_describe(op));
	if (err && err != op->refusal && !(err == FI_ENOKEY && !zone->mr))
		require_excuse(op, err);
	zone->is_unsure |= err && changes(op) && !op->refusal;
	if (!err && !zone->is_unsure) {
		require(!(op->flags & FI_READ) || op->is_spoilt ||
				!memcmp(op->buf, op->expected, op->len),
			"%s has the wrong result", op_describe(op));
		require(zone->last_change != op || !zone->mr ||
				!memcmp(zone->bytes + op->offset, zone->copy + op->offset, op->len),
			"%s has ended before its data was in place", op_describe(op));
	}
	op_end(op, err);
}

void access_on_notice(struct node *node, const struct fi_cq_err_entry *entry)
{
	struct op *op = entry->data < model.op_count ? &model.ops[entry->data] : NULL;

	trace("host %zu hears of #%zu", host_at(node), (size_t)entry->data);
	require(!entry->err && entry->flags & FI_REMOTE_WRITE && op && op->kind == OP_ACCESS &&
			op->flags & FI_REMOTE_CQ_DATA && op->peer == host_at(node) && !op->refusal,
		"host %zu has an entry for nothing: %s", host_at(node), weft_strerror(entry->err));
	require(!op->notices++, "%s was announced twice", op_describe(op));
	model.moment++;
}

void zones_check(void)
{
	for (struct zone *zone = zones; zone < zones + zone_count; zone++)
		require(!zone->mr || zone->is_unsure || !is_alive(zone->user) ||
				!memcmp(zone->bytes, zone->copy, zone->len),
			"region %zu has the wrong bytes", (size_t)key_of(zone));
}

void zones_free(void)
{
	for (; zone_count; zone_count--) {
		struct zone *zone = &zones[zone_count - 1];

		require(!zone->bytes[0] && !memcmp(zone->bytes, zone->bytes + 1, zone->len - 1),
			"region %zu was written after it closed", zone_count);
		sim_free(zone->bytes);
		sim_free(zone->copy);
	}
}
