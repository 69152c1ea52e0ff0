/* SPDX-License-Identifier: BSD-2-Clause */
/* More waitable objects on one endpoint or domain than the 500 epoll sets that Linux would nest. */
#include <sys/resource.h>

#include "test/fabric/transfer/transfer.h"

#define WAITERS 520

static void allow_descriptors(struct rig *rig)
{
	struct rlimit limit;

	require_ok(getrlimit(RLIMIT_NOFILE, &limit));
	if (limit.rlim_max < (rlim_t)4 * WAITERS)
		check_skip("this user may not open enough files");
	limit.rlim_cur = limit.rlim_max;
	require_ok(setrlimit(RLIMIT_NOFILE, &limit));
}

TRANSFER_CASE(each_connection_has_a_cq, .types = ON_MSG, .no_endpoint = true,
	      .adjust = allow_descriptors, .wait_obj = FI_WAIT_FD, .weft_only = true)
{
	for (size_t i = 0; i < WAITERS; i++) {
		struct fid_cq *cq = rig_keep(rig, rig_new_cq(rig, FI_WAIT_FD));

		require_ok(fi_enable(rig_keep(rig, rig_new_endpoint(rig, rig->info, cq))));
	}
	rig_connect(rig);
	rig_ping_pong(rig, WORD, 2);
}

TRANSFER_CASE(each_region_has_a_counter, .caps = FI_RMA | FI_RMA_EVENT, .adjust = allow_descriptors,
	      .weft_only = true)
{
	uint64_t *word = rig_alloc(rig, WORD);
	struct fid_cntr *cntr;
	struct request *write;
	struct fid_mr *mr;

	for (size_t i = 0; i < WAITERS; i++) {
		cntr = counter_open(rig, FI_WAIT_UNSPEC);
		require_ok(fi_mr_reg(rig->domain, word, WORD, FI_REMOTE_WRITE, 0, fresh_key(), 0,
				     &mr, NULL));
		region_ready(rig, mr, cntr);
	}
	write = request_post(rig, request_word(rig, WRITE, 7, region_trade(rig, mr, word)));
	require_ok(fi_cntr_wait(cntr, 1, -1));
	require_equal(*word, 7);
	request_await(rig, write);
}
