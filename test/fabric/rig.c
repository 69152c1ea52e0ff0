/* SPDX-License-Identifier: BSD-2-Clause */
/* A rank's endpoint, its completions, and its side channels to the other ranks. */
#include <poll.h>
#include <sched.h>

#include <weft/stats.h>

#include "test/fabric/check.h"

#define WARM_UP_TAG 0x7fff0000

const size_t protocol_sizes[8] = { 8, 100, 1500, 5000, 40 * KIB, 200 * KIB, MIB + 1, 9 * MIB + 3 };

static void find_info(struct rig *rig)
{
	struct fi_info *hints = fi_allocinfo();
	int ret;

	require(hints);
	hints->caps = FI_TAGGED | rig->check->caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->op_flags = rig->check->op_flags;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = rig->check->threaded ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->fabric_attr->prov_name = strdup(rig->provider);
	if (rig->check->hint)
		rig->check->hint(hints);
	ret = fi_getinfo(TOOL_API_VERSION, NULL, NULL, 0, hints, &rig->info);
	fi_freeinfo(hints);
	if (ret == -FI_ENODATA && !tool_library_is_weft())
		check_skip("the provider does not claim what this case needs");
	require_ok(ret);
	require(!strcasecmp(rig->info->fabric_attr->prov_name, rig->provider));
}

static void open_endpoint(struct rig *rig)
{
	require_ok(fi_endpoint(rig->domain, rig->info, &rig->ep, NULL));
	require_ok(fi_ep_bind(rig->ep, &rig->av->fid, 0));
	require_ok(
		fi_ep_bind(rig->ep, &rig->cq->fid, FI_TRANSMIT | FI_RECV | rig->check->bind_flags));
	if (rig->check->prepare)
		rig->check->prepare(rig);
	require_ok(fi_enable(rig->ep));
}

void rig_close_endpoint(struct rig *rig)
{
	require_ok(fi_close(&rig->ep->fid));
	rig->ep = NULL;
}

void rig_reopen_endpoint(struct rig *rig)
{
	free(rig->info->src_addr);
	rig->info->src_addr = malloc(ADDR_ROOM);
	require(rig->info->src_addr);
	memcpy(rig->info->src_addr, rig->names[rig->rank], ADDR_ROOM);
	rig->info->src_addrlen = rig->name_len;
	open_endpoint(rig);
}

fi_addr_t rig_insert(struct rig *rig, int rank)
{
	require_equal(fi_av_insert(rig->av, rig->names[rank], 1, &rig->addrs[rank], 0, NULL), 1);
	rig->peer = rig->addrs[!rig->rank];
	return rig->addrs[rank];
}

void rig_open(struct rig *rig)
{
	struct fi_cq_attr cq_attr = { .size = rig->check->cq_size,
				      .format = FI_CQ_FORMAT_TAGGED,
				      .wait_obj = rig->check->wait_obj };

	find_info(rig);
	if (rig->check->adjust)
		rig->check->adjust(rig);
	require_ok(fi_fabric(rig->info->fabric_attr, &rig->fabric, NULL));
	require_ok(fi_domain(rig->fabric, rig->info, &rig->domain, NULL));
	require_ok(fi_av_open(rig->domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &rig->av,
			      NULL));
	require_ok(fi_cq_open(rig->domain, &cq_attr, &rig->cq, NULL));
	open_endpoint(rig);
	rig->name_len = ADDR_ROOM;
	require_ok(fi_getname(&rig->ep->fid, rig->names[rig->rank], &rig->name_len));
	for (int rank = 0; rank < rig->ranks; rank++)
		require(rank == rig->rank ||
			tool_send(rig->sides[rank], rig->names[rig->rank], ADDR_ROOM));
	for (int rank = 0; rank < rig->ranks; rank++) {
		require(rank == rig->rank ||
			tool_recv(rig->sides[rank], rig->names[rank], ADDR_ROOM));
		if (!rig->check->no_insert)
			rig_insert(rig, rank);
	}
	for (int rank = 0; rank < rig->ranks;
	     rank++) /* Some providers want both to have inserted. */
		rig_tell(rig, rank, 0);
	for (int rank = 0; rank < rig->ranks; rank++)
		rig_hear(rig, rank, NULL);
}

void rig_close(struct rig *rig)
{
	rig_meet(rig);
	if (rig->ep)
		rig_close_endpoint(rig);
	if (rig->check->finish)
		rig->check->finish(rig);
	require_ok(fi_close(&rig->cq->fid));
	require_ok(fi_close(&rig->av->fid));
	require_ok(fi_close(&rig->domain->fid));
	require_ok(fi_close(&rig->fabric->fid));
	fi_freeinfo(rig->info);
	while (rig->buffer_count)
		free(rig->buffers[--rig->buffer_count]);
	free(rig->buffers);
}

static struct op *record(struct rig *rig, void *context)
{
	struct op *op = context;

	if (!op)
		check_fail(__FILE__, __LINE__, "a completion came that nothing was owed");
	if (op->done)
		check_fail(__FILE__, __LINE__, "an operation completed twice");
	op->done = true;
	op->sequence = ++rig->completions;
	return op;
}

static void take_error(struct rig *rig)
{
	struct fi_cq_err_entry error = { 0 };
	struct op *op;

	require_equal(fi_cq_readerr(rig->cq, &error, 0), 1);
	require(error.err > 0);
	if (rig->intercept && rig->intercept(rig, &error, FI_ADDR_NOTAVAIL))
		return;
	op = record(rig, error.op_context);
	op->result = error;
	fi_cq_strerror(rig->cq, error.prov_errno, error.err_data, op->cause, sizeof(op->cause));
}

static void take_completions(struct rig *rig, bool block)
{
	struct fi_cq_tagged_entry entries[16];
	fi_addr_t sources[COUNT(entries)] = { 0 };
	ssize_t count;

	if (block)
		count = fi_cq_sreadfrom(rig->cq, entries, COUNT(entries), sources, NULL, -1);
	else if (rig->check->caps & FI_SOURCE)
		count = fi_cq_readfrom(rig->cq, entries, COUNT(entries), sources);
	else
		count = fi_cq_read(rig->cq, entries, COUNT(entries));
	for (ssize_t i = 0; i < count; i++) {
		struct fi_cq_err_entry entry = { 0 };
		struct op *op;

		memcpy(&entry, &entries[i], sizeof(entries[i]));
		if (rig->intercept && rig->intercept(rig, &entry, sources[i]))
			continue;
		op = record(rig, entry.op_context);
		op->result = entry;
		op->source = sources[i];
	}
	if (count == -FI_EAVAIL)
		take_error(rig);
	else if (count == -FI_EAGAIN) /* There may be more ranks than CPUs. */
		sched_yield();
	else
		require(count > 0);
}

void rig_poll(struct rig *rig)
{
	take_completions(rig, false);
}

int rig_wait(struct rig *rig, struct op *op)
{
	while (!op->done)
		take_completions(rig, rig->check->wait_obj != FI_WAIT_NONE);
	return op->result.err;
}

void rig_idle(struct rig *rig, double seconds)
{
	for (double end = tool_now() + seconds; tool_now() < end;)
		rig_poll(rig);
	for (int i = 0; i < 4; i++) /* The process may have been off its CPU for all that time. */
		rig_poll(rig);
}

void rig_tell(struct rig *rig, int rank, uint64_t value)
{
	if (rank != rig->rank)
		tool_send(rig->sides[rank], &value, sizeof(value));
}

bool rig_hear(struct rig *rig, int rank, uint64_t *value)
{
	return rank == rig->rank ||
	       tool_recv(rig->sides[rank], value ? value : &(uint64_t){ 0 }, sizeof(*value));
}

bool rig_has_news(struct rig *rig, int rank)
{
	return rank == rig->rank || poll(&(struct pollfd){ rig->sides[rank], POLLIN, 0 }, 1, 0) > 0;
}

void rig_meet(struct rig *rig)
{
	for (int rank = 0; rank < rig->ranks; rank++)
		rig_tell(rig, rank, 0);
	for (int rank = 0; rank < rig->ranks; rank++) {
		while (rig->ep && !rig_has_news(rig, rank))
			rig_poll(rig);
		rig_hear(rig, rank, NULL);
	}
}

void *rig_alloc(struct rig *rig, size_t size)
{
	void **buffers = reallocarray(rig->buffers, rig->buffer_count + 1, sizeof(void *));

	require(buffers);
	rig->buffers = buffers;
	buffers[rig->buffer_count] = calloc(1, size ? size : 1);
	require(buffers[rig->buffer_count]);
	return buffers[rig->buffer_count++];
}

void *rig_pattern(struct rig *rig, size_t size, uint64_t seed)
{
	void *buf = rig_alloc(rig, size);

	tool_pattern_fill(buf, size, seed);
	return buf;
}

void rig_send(struct rig *rig, const void *buf, size_t len, uint64_t tag)
{
	struct op op = { 0 };

	require_ok(rig_tsendmsg(rig, buf, len, tag, &op, FI_COMPLETION));
	await(rig, &op, 0);
}

size_t rig_recv(struct rig *rig, void *buf, size_t len, uint64_t tag)
{
	struct op op = { 0 };

	require_ok(rig_trecvmsg(rig, buf, len, tag, &op, FI_COMPLETION));
	await(rig, &op, 0);
	return op.result.len;
}

ssize_t rig_tsendmsg(struct rig *rig, const void *buf, size_t len, uint64_t tag, struct op *op,
		     uint64_t flags)
{
	struct iovec iov = { (void *)buf, len };
	struct fi_msg_tagged msg = { &iov, NULL, 1, rig->peer, tag, 0, op, ~tag };

	return retry(rig, fi_tsendmsg(rig->ep, &msg, flags));
}

ssize_t rig_trecvmsg(struct rig *rig, void *buf, size_t len, uint64_t tag, struct op *op,
		     uint64_t flags)
{
	struct iovec iov = { buf, len };
	struct fi_msg_tagged msg = {
		buf ? &iov : NULL, NULL, !!buf, FI_ADDR_UNSPEC, tag, 0, op, 0
	};

	return retry(rig, fi_trecvmsg(rig->ep, &msg, flags));
}

void rig_warm_up(struct rig *rig)
{
	for (int turn = 0; turn < 4 && rig->rank < 2; turn++) {
		if (turn % 2 == rig->rank)
			rig_send(rig, NULL, 0, WARM_UP_TAG);
		else
			rig_recv(rig, NULL, 0, WARM_UP_TAG);
	}
	rig_meet(rig);
}

void rig_await_arrival(struct rig *rig, uint64_t tag)
{
	for (int err = FI_ENOMSG; err; rig_poll(rig)) {
		struct op op = { 0 };

		require_ok(rig_trecvmsg(rig, NULL, 0, tag, &op, FI_PEEK | FI_COMPLETION));
		err = rig_wait(rig, &op);
		require(!err || err == FI_ENOMSG);
	}
}

struct sum {
	const char *ending;
	uint64_t value;
	bool found;
};

static void add_if_named(const char *name, uint64_t value, void *arg)
{
	struct sum *sum = arg;
	size_t len = strlen(name), ending_len = strlen(sum->ending);

	if (len >= ending_len && !strcmp(name + len - ending_len, sum->ending)) {
		sum->value += value;
		sum->found = true;
	}
}

uint64_t rig_stat(struct rig *rig, const char *ending)
{
	struct sum sum = { .ending = ending };
	struct weft_stats_ops *stats;

	require_ok(fi_open_ops(&rig->ep->fid, WEFT_STATS_OPS, 0, (void **)&stats, NULL));
	stats->read(rig->ep, add_if_named, &sum);
	require(sum.found);
	return sum.value;
}
