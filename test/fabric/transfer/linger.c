/* SPDX-License-Identifier: BSD-2-Clause */
/* Rank 0 ends a connection while sends that it reported done still wait for rank 1, which is busy.
 */
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define MESSAGES 20
#define LENGTH 1000

/* Rank 1 makes no call from here until it collects them. */
static void leave_messages(struct rig *rig)
{
	rig_meet_quietly(rig);
	for (size_t i = 0; !rig->rank && i < MESSAGES; i++)
		rig_send(rig, rig_pattern(rig, LENGTH, i), LENGTH, 0);
}

static void collect_messages(struct rig *rig)
{
	char buf[LENGTH];

	for (size_t i = 0; i < MESSAGES; i++) {
		require_equal(rig_recv(rig, buf, LENGTH, 0), LENGTH);
		require_pattern(buf, LENGTH, i);
	}
}

TRANSFER_CASE(a_shutdown_outwaits_a_busy_peer, .no_thread = true, .types = ON_MSG,
	      .no_endpoint = true, .setting = "FI_WEFT_LINGER_MS=20", .weft_only = true)
{
	if (rig->rank)
		narrow_listeners();
	rig_meet_quietly(rig);
	rig_connect(rig);
	leave_messages(rig);
	if (!rig->rank) {
		require_ok(fi_shutdown(rig->ep, 0));
		rig_idle(rig, 0.1);
	}
	rig_meet_quietly(rig);
	if (!rig->rank)
		return;
	post(rig,
	     fi_inject(rig->ep, NULL, 0, rig->peer)); /* A closed socket would answer by a reset. */
	collect_messages(rig);
}

static void *close_endpoint(void *rig)
{
	rig_drop(rig, ((struct rig *)rig)->ep);
	return NULL;
}

/* It sends to itself, through the shared context. */
static void use_endpoint(struct rig *rig, struct fid_ep *ep, struct fid_cq *cq, struct fid_ep *srx,
			 fi_addr_t self)
{
	struct op send = { 0 }, receive = { 0 };

	require_ok(fi_recv(srx, NULL, 0, NULL, FI_ADDR_UNSPEC, &receive));
	require_ok(fi_send(ep, NULL, 0, NULL, self, &send));
	while (!send.done || !receive.done)
		rig_read(rig, cq, 0);
	require(!send.result.err && !receive.result.err);
}

TRANSFER_CASE(a_close_does_not_block_another_thread_on_its_shared_context, .no_thread = true,
	      .types = ON_RDM, .no_endpoint = true, .threaded = true,
	      .setting = "FI_WEFT_LINKS=tcp", .weft_only = true)
{
	struct fid_ep *srx, *other;
	struct fid_cq *cq;
	pthread_t closer;
	fi_addr_t self;

	if (rig_is_local(rig))
		check_skip("on one host, a send that is done is already with its peer");
	if (rig_needs_acks(rig))
		check_skip("on datagrams, a send that is done is already with its peer");
	if (rig_needs_credit(rig))
		check_skip(
			"under credit, too few sends are done with an idle peer to hold a close up");
	cq = rig_add_cq(rig);
	require_ok(fi_srx_context(rig->domain, rig->info->rx_attr, &srx, NULL));
	rig->info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	other = rig_join(rig, cq, rig_keep(rig, srx), &rig->peer);
	self = rig->addrs[rig->rank];
	rig->ep = rig_join(rig, rig->cq, &srx->fid, &rig->peer);
	if (rig->rank) {
		narrow_listeners();
		rig->ep = srx; /* It only receives. */
	}
	rig_meet_quietly(rig);
	if (rig->rank)
		rig_recv(rig, NULL, 0, 0);
	else
		rig_send(rig, NULL, 0, 0);
	rig_meet(rig);
	leave_messages(rig);
	if (rig->rank) {
		require(rig_hear(rig, 0, NULL));
		collect_messages(rig);
	} else {
		require_ok(pthread_create(&closer, NULL, close_endpoint, rig));
		for (int i = 0; i < 10; i++) {
			use_endpoint(rig, other, cq, srx, self);
			usleep(5000);
			require_equal(pthread_tryjoin_np(closer, NULL), EBUSY);
		}
		rig_tell(rig, 1, 0);
		require_ok(pthread_join(closer, NULL));
	}
	rig->ep = NULL;
}
