/* SPDX-License-Identifier: BSD-2-Clause */
/* Calls that the man pages let a provider refuse, and that Weft takes as stock providers do. */
#include <pthread.h>
#include <unistd.h>

#include "test/fabric/transfer/transfer.h"

#define LENIENT_CASE(function, ...) TRANSFER_CASE(function, .kit_only = true, __VA_ARGS__)

LENIENT_CASE(flags_of_other_calls_are_ignored, .caps = ONE_SIDED | FI_TAGGED, .weft_only = true)
{
	const uint64_t names = FI_MSG | FI_TAGGED | ONE_SIDED | FI_SEND | FI_RECV | FI_READ |
			       FI_WRITE | REMOTE_ACCESS;
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);

	for (enum verb verb = SEND; verb < VERBS; verb += verb == TSEND ? WRITE - TSEND : 1) {
		struct request *receive =
			request_word(rig, verb == SEND ? RECV : TRECV, 0, NOWHERE);
		struct request *request = request_word(rig, verb, 7, window.peer);

		receive->flags = names | FI_INJECT | FI_INJECT_COMPLETE | FI_FENCE | FI_SOURCE |
				 (verb == SEND ? FI_DIRECTED_RECV : 0);
		request->flags = names | FI_MULTI_RECV | FI_PEEK | FI_SELECTIVE_COMPLETION;
		if (verb < WRITE)
			request_post(rig, receive);
		request_run(rig, request); /* This checks the entry's flags. */
		if (verb >= WRITE)
			continue;
		request_await(rig, receive);
		require_equal(*words(&receive->local), 7);
	}
	rig_meet(rig);
	require_equal(*(uint64_t *)window.bytes, 3 * 7);
}

CHECK_CASE(a_call_needs_no_capability_that_the_provider_has, .weft_only = true)
{
	struct request *receive = request_post(rig, request_word(rig, RECV, 0, NOWHERE));
	struct fid_cntr *trigger = counter_open(rig, FI_WAIT_NONE);
	struct fi_triggered_context2 context = { FI_TRIGGER_THRESHOLD, { { trigger, 0 } } };
	struct request *send = request_word(rig, SEND, 7, NOWHERE);

	require(!(rig->info->caps & (FI_MSG | FI_TRIGGER)));
	memcpy(&send->op.context, &context, sizeof(context));
	send->flags = FI_TRIGGER;
	request_await(rig, request_post(rig, send));
	request_await(rig, receive);
	require_equal(*words(&receive->local), 7);
}

LENIENT_CASE(bindings_may_be_repeated_or_empty)
{
	struct fid_cntr *cntr = counter_bind(rig, FI_SEND, FI_WAIT_UNSPEC);
	struct fid_cntr *idle = counter_bind(rig, 0, FI_WAIT_UNSPEC);
	struct fid_cq *cq = rig_new_cq(rig, FI_WAIT_UNSPEC);

	require_ok(fi_ep_bind(rig->ep, &cntr->fid, FI_SEND | FI_RECV));
	require_ok(fi_ep_bind(rig->ep, &rig->cq->fid, FI_TRANSMIT | FI_RECV));
	require_ok(fi_ep_bind(rig->ep, rig->av ? &rig->av->fid : &rig->eq->fid, 0));
	require_ok(fi_ep_bind(rig->ep, &cq->fid, 0));
	require_equal(fi_ep_bind(rig->ep, &cq->fid, FI_RECV), -FI_EINVAL);
	require_equal(fi_ep_bind(rig->ep, &idle->fid, FI_RECV), -FI_EINVAL);
	require_equal(fi_ep_bind(rig->ep, &rig->cq->fid, FI_RECV | FI_SELECTIVE_COMPLETION),
		      -FI_EINVAL);
	require_closed(cq);
	rig_drop(rig, idle);
	rig_ping_pong(rig, WORD, 1);
	expect_counts(rig, cntr, 2, 0);
}

static void *signal_later(void *cq)
{
	usleep(20000);
	require_ok(fi_cq_signal(cq));
	return NULL;
}

static void block_without_a_wait_object(struct rig *rig)
{
	enum fi_wait_obj wait_obj = rig->check->wait_obj;
	struct fid_eq *eq = rig_keep(rig, rig_new_eq(rig, wait_obj, 0));
	struct fid_cntr *received = counter_bind(rig, FI_RECV, wait_obj);
	struct request *receive = request_post(rig, request_word(rig, RECV, 0, NOWHERE));
	struct fi_cq_tagged_entry entry;
	double start = tool_now();
	pthread_t thread;

	require_equal(fi_cntr_wait(received, 1, 10), -FI_ETIMEDOUT);
	require_equal(fi_cq_sread(rig->cq, &entry, 1, NULL, 10), -FI_EAGAIN);
	require_equal(fi_eq_sread(eq, &(uint32_t){ 0 }, &entry, sizeof(entry), 10, 0), -FI_EAGAIN);
	require(tool_now() - start >= 0.029);
	require_ok(pthread_create(&thread, NULL, signal_later, rig->cq));
	require_equal(fi_cq_sread(rig->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	require_ok(pthread_join(thread, NULL));
	rig_meet(rig);
	request_post(rig, request_word(rig, SEND, 7, NOWHERE));
	require_ok(fi_cntr_wait(received, 1, -1));
	while (rig->completions < 2)
		require(rig_read(rig, rig->cq, -1) > 0);
	require_equal(*words(&receive->local), 7);
}

LENIENT_CASE(blocking_needs_no_wait_object, .wait_obj = FI_WAIT_NONE, .seconds = 10)
{
	block_without_a_wait_object(rig);
}

LENIENT_CASE(a_member_of_a_wait_set_can_block, .wait_obj = FI_WAIT_SET, .seconds = 10)
{
	block_without_a_wait_object(rig);
}

LENIENT_CASE(event_queues_take_loose_calls, .ranks = 1, .no_endpoint = true, .types = ON_RDM)
{
	struct fid_eq *eq = rig_new_eq(rig, FI_WAIT_NONE, FI_READ);
	struct fi_eq_entry entry = { .data = 7 };
	uint32_t kind = 0;

	require_equal(fi_eq_write(eq, 5, &entry, sizeof(entry), FI_MORE), sizeof(entry));
	require_equal(fi_eq_read(eq, &kind, NULL, 0, FI_PEEK), 0);
	entry.data = 0;
	require_equal(fi_eq_read(eq, NULL, &entry, sizeof(entry), FI_MORE), sizeof(entry));
	require(kind == 5 && entry.data == 7);
	rig_open_endpoint(rig, rig->info);
	require_ok(fi_ep_bind(rig->ep, &eq->fid, 0));
	require_closed(eq);
}

LENIENT_CASE(control_calls_take_loose_arguments, .ranks = 1, .caps = FI_RMA, .weft_only = true)
{
	const uint64_t host_alloc = UINT64_C(1) << 45;
	struct fid_eq *eq = rig_keep(rig, rig_new_eq(rig, FI_WAIT_NONE, 0));
	struct fid_av *av = rig_keep(rig, rig_new_av(rig, (struct fi_av_attr){ .flags = FI_READ }));
	char *bytes = rig_alloc(rig, WORD);
	struct fid_cntr *cntr;
	struct fid_poll *set;
	struct fid_cq *cq;
	struct fid_mr *mr;
	fi_addr_t addr;

	require_ok(fi_av_bind(av, &eq->fid, FI_WRITE));
	require_equal(fi_av_insert(av, rig->names[0], 1, &addr, FI_SYNC_ERR | FI_COMPLETION, NULL),
		      1);
	require_ok(fi_av_remove(av, &addr, 1, FI_MORE));
	require_ok(fi_setname(&rig->ep->fid, rig->names[0], rig->name_len));
	require_ok(fi_setopt(&rig->ep->fid, FI_OPT_ENDPOINT, FI_OPT_BUFFERED_MIN, &(size_t){ 64 },
			     sizeof(size_t)));

	require_ok(fi_cq_open(rig->domain, NULL, &cq, NULL));
	require_ok(fi_poll_open(rig->domain, NULL, &set));
	require_ok(fi_poll_del(set, &cq->fid, 0));
	require_ok(fi_poll_add(set, &cq->fid, FI_RECV));
	require_closed(set);
	require_closed(cq);

	require_ok(fi_cntr_open(rig->domain, NULL, &cntr, NULL));
	rig_keep(rig, cntr);
	require_ok(fi_mr_reg(rig->domain, bytes, WORD, REMOTE_ACCESS | FI_MULTI_RECV | FI_RMA_EVENT,
			     0, fresh_key(), FI_COMPLETION | host_alloc, &mr, NULL));
	require_ok(fi_mr_bind(mr, &cntr->fid, FI_WRITE | FI_REMOTE_WRITE));
	region_ready(rig, mr, cntr);
	request_run(rig, request_word(rig, WRITE, 7, region_trade(rig, mr, bytes)));
	expect_counts(rig, cntr, 1, 0);
}

LENIENT_CASE(default_flags_keep_only_what_applies, .caps = FI_FENCE)
{
	uint64_t flags = FI_TRANSMIT | FI_FENCE | FI_MORE | FI_MULTI_RECV;
	struct request *receive = request_post(rig, request_word(rig, RECV, 0, NOWHERE));
	struct request *send = request_word(rig, SEND, 7, NOWHERE);

	require_ok(fi_control(&rig->ep->fid, FI_SETOPSFLAG, &flags));
	flags = FI_TRANSMIT;
	require_ok(fi_control(&rig->ep->fid, FI_GETOPSFLAG, &flags));
	require_equal(flags, FI_FENCE);
	send->form = PLAIN;
	request_run(rig, send);
	request_await(rig, receive);
}

/* The inject would change the end of the window before the long read got there. */
TRANSFER_CASE(a_default_fence_holds_an_inject, .caps = FI_RMA | FI_FENCE, .weft_only = true)
{
	const size_t len = 32 * MIB;
	struct window window = window_open(rig, len, REMOTE_ACCESS);
	struct request *write = request_word(rig, WRITE, 1, beyond(window.peer, len - WORD));
	uint64_t *back = local_alloc(rig, len), flags = FI_TRANSMIT | FI_FENCE;
	struct request *read = request_post(rig, request_new(rig, READ, back, len, window.peer));

	require_ok(fi_control(&rig->ep->fid, FI_SETOPSFLAG, &flags));
	write->form = INJECT;
	request_post(rig, write);
	request_await(rig, read);
	require_equal(back[len / WORD - 1], 0);
	eventually(rig, *(uint64_t *)(window.bytes + len - WORD) == 1);
	rig_meet(rig);
}

LENIENT_CASE(hints_that_demand_nothing_are_met, .ranks = 1, .types = ON_RDM, .weft_only = true)
{
	struct fi_info *hints = rig_hints(rig), *info;

	hints->rx_attr->op_flags = FI_COMPLETION | FI_INJECT | FI_DELIVERY_COMPLETE;
	hints->ep_attr->max_msg_size = SIZE_MAX;
	hints->domain_attr->mr_key_size = 16;
	hints->domain_attr->cq_cnt = SIZE_MAX;
	hints->domain_attr->tx_ctx_cnt = SIZE_MAX;
	hints->domain_attr->rx_ctx_cnt = SIZE_MAX;
	info = rig_getinfo(rig, hints);
	require(info);
	require_equal(info->rx_attr->op_flags, FI_COMPLETION);
	require_equal(info->domain_attr->mr_key_size, sizeof(uint64_t));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}
