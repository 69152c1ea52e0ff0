/* SPDX-License-Identifier: BSD-2-Clause */
/* What holds for every operation: it ends once, and fails only if its own peer has had trouble. */
#include <inttypes.h>
#include <stdio.h>

#include "test/sim/sim.h"

#define FILL 0xee
#define GUARD 16

const uint8_t *payload_of(size_t id)
{
	static uint64_t words[LEN_MAX / sizeof(uint64_t) + OPS_MAX * 2];

	if (!words[0])
		for (size_t i = 0; i < WEFT_ARRAY_SIZE(words); i++)
			words[i] = weft_hash_word(weft_hash_word(i + 1));
	return (uint8_t *)words + 11 * id;
}

bool is_untouched(const uint8_t *bytes, size_t len)
{
	return !len || (bytes[0] == FILL && !memcmp(bytes, bytes + 1, len - 1));
}

/* Half are at the edge of a protocol. */
size_t draw_len(void)
{
	size_t len = PICK(0, 64, 1024, 1280, network.eager_max, network.piece_max, 8192, 16256,
			  16384, 65536, model.len_max);

	len = len + draw(3) - (len > 0);
	return chance(50) && len <= model.len_max ? len : draw_scale(0, model.len_max);
}

const char *op_describe(const struct op *op)
{
	static const char *const kinds[] = { "send", "receive", "access" };
	static char texts[4][160];
	static size_t turn;
	char *text = texts[turn++ % WEFT_ARRAY_SIZE(texts)], peer[24] = "*";

	if (op->peer != ANY_HOST)
		snprintf(peer, sizeof(peer), "%zu", op->peer);
	snprintf(text, sizeof(texts[0]),
		 "#%zu (%s, host %zu with %s, %zu bytes, flags %#" PRIx64 ", tag %#" PRIx64
		 " ~%#" PRIx64 ")",
		 id_of(op), kinds[op->kind], host_at(op->node), peer, op->len, op->flags, op->tag,
		 op->ignore);
	return text;
}

void op_give_buffer(struct op *op, size_t len)
{
	size_t at = 0;

	op->len = len;
	op->buf = memset(sim_alloc_raw(len + GUARD), FILL, len + GUARD);
	op->iov_count = chance(70) ? 1 : 1 + draw(WEFT_ARRAY_SIZE(op->iov));
	for (size_t i = 0; i < op->iov_count; at += op->iov[i++].iov_len)
		op->iov[i] = (struct iovec){ op->buf + at, i + 1 < op->iov_count ?
								   draw(len - at + 1) :
								   len - at };
}

struct op *op_prepare(struct node *node, enum kind kind, size_t peer, size_t len)
{
	struct op *op = &model.ops[model.op_count];

	require(model.op_count < OPS_MAX, "too many operations");
	node_enter(node);
	if (peer != ANY_HOST && node_address(node, peer) == FI_ADDR_NOTAVAIL)
		return NULL;
	*op = (struct op){ .kind = kind,
			   .node = node,
			   .peer = peer,
			   .target = peer == ANY_HOST ? NULL : model.hosts[peer],
			   .posted = ++model.moment };
	op->sees_until = node->process.thread.count ? node->progressed : op->posted;
	op_give_buffer(op, len);
	return op;
}

/* A later read of it brings zeros to its peer, and the sanitizer sees any later touch. */
void op_release(struct op *op)
{
	if (op->buf) {
		require(is_untouched(op->buf + op->len, GUARD), "%s has overrun", op_describe(op));
		if (op->kind != OP_RECEIVE)
			memset(op->buf, 0, op->len);
	}
	sim_free(op->buf);
	sim_free(op->expected);
	op->buf = NULL;
	op->expected = NULL;
}

bool op_posted(struct op *op, ssize_t ret)
{
	trace("post %s%s%s", op_describe(op), ret ? ": " : "", ret ? weft_strerror((int)ret) : "");
	if (!ret) {
		if (op->flags & FI_FENCE)
			op->node->has_fenced[op->peer] = true;
		model.op_count++;
		return true;
	}
	op_release(op);
	if (ret == -FI_EAGAIN) {
		require(op->flags & FI_INJECT, "%s was not queued", op_describe(op));
		return false;
	}
	require_excuse(op, (int)-ret);
	if (op->kind != OP_RECEIVE)
		op->node->refused[op->peer] = ++model.moment;
	return false;
}

void op_end(struct op *op, int err)
{
	op->ended = ++model.moment;
	op->err = err;
	model.last_end = clock_now;
	++*(err ? &totals->errors : &totals->successes);
	op_release(op);
}

void trouble_add(size_t from, size_t to, enum trouble trouble)
{
	for (size_t a = 0; a < HOSTS_MAX; a++)
		for (size_t b = 0; b < HOSTS_MAX; b++)
			if (a != b && (from == ANY_HOST || from == a) &&
			    (to == ANY_HOST || to == b))
				model.trouble[a][b] |= (uint8_t)trouble;
}

void trouble_after_end(size_t host)
{
	bool may_lose = false;

	for (size_t i = 0; i < model.node_count; i++)
		if (host_at(&model.nodes[i]) == host)
			may_lose |= model.nodes[i].state == NODE_KILLED ||
				    (model.nodes[i].state != NODE_ALIVE &&
				     (network.has_proxy || strcmp(model.provider, "sim") != 0));
	for (size_t peer = 0; may_lose && peer < model.host_count; peer++)
		if (model.was_disturbed[host][peer])
			trouble_add(host, peer, MAY_LOSE);
}

void disturb(size_t host, size_t other)
{
	if (!model.resumes) {
		trouble_add(host, other, MAY_FAIL | MAY_LOSE);
		trouble_add(other, host, MAY_FAIL | MAY_LOSE);
	}
	for (size_t a = 0; a < model.host_count; a++)
		for (size_t b = 0; b < model.host_count; b++)
			if ((host == ANY_HOST || host == a) && (other == ANY_HOST || other == b))
				model.was_disturbed[a][b] = model.was_disturbed[b][a] = true;
	for (size_t a = 0; a < model.host_count; a++)
		trouble_after_end(a);
}

bool has_run_out(size_t host)
{
	for (size_t i = 0; i < model.node_count; i++)
		if (host_at(&model.nodes[i]) == host && model.nodes[i].process.has_run_out)
			return true;
	return false;
}

bool trouble_has(size_t from, size_t to, enum trouble trouble)
{
	return model.trouble[from][to] & trouble || has_run_out(from) || has_run_out(to);
}

void require_excuse(const struct op *op, int err)
{
	size_t host = host_at(op->node);
	bool excused = false;

	for (size_t peer = 0; peer < model.host_count; peer++)
		excused |= (op->peer == peer || op->peer == ANY_HOST) &&
			   trouble_has(host, peer, MAY_FAIL);
	if (err == FI_ENOMEM)
		excused = has_run_out(host);
	else if (err != FI_ECONNRESET && err != FI_ECONNREFUSED && err != FI_ETIMEDOUT)
		excused = false;
	require(excused, "%s has failed for no reason: %s", op_describe(op), weft_strerror(err));
}

static void send_on_entry(struct op *op, int err)
{
	if (err == FI_ECANCELED || err == FI_EINTR)
		require(op->cancelled, "%s was never cancelled", op_describe(op));
	else if (err && err != op->refusal)
		require_excuse(op, err);
	op_end(op, err);
	if (!err && !op->arrived &&
	    (op->flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE) || is_acknowledged(op)))
		op->arrived = op->ended;
}

/* An inject that the link had only begun can fail. Its entry has no context, and so no peer. */
static void on_failed_inject(struct node *node, int err)
{
	struct op inject = { 0 };

	for_each_op(op)
		if (op->node == node && op->kind == OP_SEND && !(op->flags & FI_COMPLETION) &&
		    op->len > INJECT_WHOLE_MAX)
			inject = *op;
	require(inject.node, "host %zu has an error for no operation", host_at(node));
	inject.peer = ANY_HOST;
	require_excuse(&inject, err);
}

void op_on_entry(struct node *node, const struct fi_cq_err_entry *entry, fi_addr_t source)
{
	const uint64_t shown = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_READ |
			       FI_WRITE;
	struct op *op = entry->op_context;
	uint64_t facts[] = { totals->digest, clock_now, op ? id_of(op) : 0, (uint64_t)entry->err };

	totals->digest = weft_hash_bytes(facts, sizeof(facts), entry->len);
	if (!op) {
		if (entry->err && entry->flags & FI_SEND)
			on_failed_inject(node, entry->err);
		else
			access_on_notice(node, entry);
		return;
	}
	require(op >= model.ops && op < model.ops + model.op_count && op->node == node,
		"host %zu has an entry for what it never posted", host_at(node));
	trace("entry #%zu: %zu bytes, flags %#" PRIx64 ", data %" PRIu64 " %s %s", id_of(op),
	      entry->len, entry->flags, entry->data, entry->err ? weft_strerror(entry->err) : "",
	      entry->err ? model.cause : "");
	require(!op->ended, "%s has ended twice", op_describe(op));
	require(!((entry->flags ^ op->flags) & shown) || op->flags & FI_MULTI_RECV,
		"%s has ended with the flags %#" PRIx64, op_describe(op), entry->flags);
	if (op->kind == OP_SEND)
		send_on_entry(op, entry->err);
	else if (op->kind == OP_RECEIVE)
		receive_on_entry(op, entry, source);
	else
		access_on_entry(op, entry->err);
}
