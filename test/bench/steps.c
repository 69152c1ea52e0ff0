/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * steps PROVIDER WORK SIZE ROUNDS: two endpoints of one process take turns, so no instruction goes
 * to waiting. A round is one message, write, read or fetch-add, with all its calls at both ends.
 * It prints the time of the end, and its library.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/bench/ends.h"

#define POLLS_PER_INJECT 6400 /* A message now and then keeps the peer busy. */

static struct end {
	struct fid_ep *ep;
	struct fid_cq *cq;
	fi_addr_t addr;
	struct fi_context2 contexts[WINDOW];
	char buf[65536];
} ends[2], *const from = ends, *const to = ends + 1;
static struct fi_rma_iov target;

static void open_ends(const char *provider, uint64_t caps)
{
	open_domain(provider, FI_TAGGED | FI_RMA | FI_ATOMIC | caps, FI_THREAD_DOMAIN, 0);
	for (struct end *end = ends; end < ends + 2; end++) {
		end->ep = open_endpoint(&end->cq);
		end->addr = insert_name(name_of(end->ep));
	}
	target = expose(to->buf, sizeof(to->buf));
}

static ssize_t start(char work, size_t len, void *context)
{
	struct iovec iov = { from->buf, len };

	if (work == 'w')
		return fi_writemsg(from->ep,
				   &(struct fi_msg_rma){ &iov, NULL, 1, to->addr, &target, 1,
							 context, 0 },
				   FI_DELIVERY_COMPLETE | FI_COMPLETION);
	if (work == 'r')
		return fi_read(from->ep, from->buf, len, NULL, to->addr, target.addr, target.key,
			       context);
	if (work == 'f')
		return fi_fetch_atomic(from->ep, from->buf, 1, NULL, from->buf + 8, NULL, to->addr,
				       target.addr, target.key, FI_UINT64, FI_SUM, context);
	if (work == 's')
		return fi_tsend(from->ep, from->buf, len, NULL, to->addr, 1, context);
	if (work == 'd')
		return fi_tinjectdata(from->ep, from->buf, len, 0, to->addr, 1);
	return fi_tinject(from->ep, from->buf, len, to->addr, 1);
}

/*
 * By its first letter, the work is inject, burst (of injects), directed (an inject as an MPI makes
 * it), send, write, read, fetch-add, or poll: a read of the CQ that finds nothing.
 */
int main(int argc, char **argv)
{
	size_t window, len, due;
	bool receives, completes;
	char work;

	if (argc != 5)
		tool_die("it takes a provider, a work, a size and a number of rounds");
	work = argv[2][0];
	open_ends(argv[1], work == 'd' ? FI_DIRECTED_RECV : 0);
	window = work == 'b' ? WINDOW : 1;
	receives = strchr("ibdsp", work);
	completes = strchr("swrf", work);
	len = target.len = strtoul(argv[3], NULL, 10);
	for (long rounds = strtol(argv[4], NULL, 10); rounds > 0; rounds -= (long)window) {
		due = window * (size_t)(receives + completes);
		for (size_t i = 0; receives && i < window; i++)
			must(fi_trecv(to->ep, to->buf, len, NULL,
				      work == 'd' ? from->addr : FI_ADDR_UNSPEC, 1, 0,
				      &to->contexts[i]));
		for (size_t i = 0; i < window; i++)
			while (start(work, len, &from->contexts[i]) == -FI_EAGAIN)
				due -= poll_cq(to->cq) + poll_cq(from->cq);
		while (due && (due -= poll_cq(to->cq)))
			due -= poll_cq(from->cq);
		for (; work == 'p' && rounds > 1 && rounds % POLLS_PER_INJECT; rounds--)
			poll_cq(to->cq);
	}
	printf("%.6f\n%s\n", tool_now(), tool_library_path());
	must(fi_close(&from->ep->fid));
	must(fi_close(&to->ep->fid));
	return 0;
}
