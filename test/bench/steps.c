/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * steps PROVIDER WORK SIZE ROUNDS: two endpoints of one process take turns, so no instruction goes
 * to waiting. A round is one message, write or fetch-add, with all its calls at both ends. It
 * prints the time of the end, and its library.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include "src/tools/tool.h"

#define WINDOW 64
#define must(call) ((call) < 0 ? tool_die("%s failed", #call) : (void)0)

static struct end {
	struct fid_ep *ep;
	struct fid_cq *cq;
	fi_addr_t addr;
	struct fi_context2 contexts[WINDOW];
	char buf[65536];
} ends[2], *const from = ends, *const to = ends + 1;
static struct fi_rma_iov target;

static void open_ends(char *provider)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_mr *mr;

	hints->caps = FI_TAGGED | FI_RMA | FI_ATOMIC;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = provider;
	must(fi_getinfo(TOOL_API_VERSION, NULL, NULL, 0, hints, &info));
	must(fi_fabric(info->fabric_attr, &fabric, NULL));
	must(fi_domain(fabric, info, &domain, NULL));
	must(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	for (struct end *end = ends; end < ends + 2; end++) {
		char name[256] = "";

		must(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED },
				&end->cq, NULL));
		must(fi_endpoint(domain, info, &end->ep, NULL));
		must(fi_ep_bind(end->ep, &av->fid, 0));
		must(fi_ep_bind(end->ep, &end->cq->fid, FI_TRANSMIT | FI_RECV));
		must(fi_enable(end->ep));
		must(fi_getname(&end->ep->fid, name, &(size_t){ sizeof(name) }));
		must(fi_av_insert(av, name, 1, &end->addr, 0, NULL));
	}
	must(fi_mr_reg(domain, to->buf, sizeof(to->buf), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0,
		       &mr, NULL));
	target.addr = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)to->buf : 0;
	target.key = fi_mr_key(mr);
}

static size_t poll_end(struct end *end)
{
	struct fi_cq_tagged_entry entries[WINDOW];
	ssize_t count = fi_cq_read(end->cq, entries, WINDOW);

	if (count < 0 && count != -FI_EAGAIN)
		tool_die("a transfer failed");
	return count < 0 ? 0 : (size_t)count;
}

static ssize_t start(char work, size_t len, void *context)
{
	struct iovec iov = { from->buf, len };

	if (work == 'w')
		return fi_writemsg(from->ep,
				   &(struct fi_msg_rma){ &iov, NULL, 1, to->addr, &target, 1,
							 context, 0 },
				   FI_DELIVERY_COMPLETE | FI_COMPLETION);
	if (work == 'f')
		return fi_fetch_atomic(from->ep, from->buf, 1, NULL, from->buf + 8, NULL, to->addr,
				       target.addr, target.key, FI_UINT64, FI_SUM, context);
	if (work == 's')
		return fi_tsend(from->ep, from->buf, len, NULL, to->addr, 1, context);
	return fi_tinject(from->ep, from->buf, len, to->addr, 1);
}

/* The work is an inject, a rate of them, a send, a write or a fetch-add, by its first letter. */
int main(int argc, char **argv)
{
	size_t window, len, due;
	bool receives, completes;
	char work;

	if (argc != 5)
		tool_die("it takes a provider, a work, a size and a number of rounds");
	open_ends(argv[1]);
	work = argv[2][0];
	window = work == 'r' ? WINDOW : 1;
	receives = strchr("irs", work);
	completes = strchr("swf", work);
	len = target.len = strtoul(argv[3], NULL, 10);
	for (long rounds = strtol(argv[4], NULL, 10); rounds > 0; rounds -= (long)window) {
		due = window * (size_t)(receives + completes);
		for (size_t i = 0; receives && i < window; i++)
			must(fi_trecv(to->ep, to->buf, len, NULL, FI_ADDR_UNSPEC, 1, 0,
				      &to->contexts[i]));
		for (size_t i = 0; i < window; i++)
			while (start(work, len, &from->contexts[i]) == -FI_EAGAIN)
				due -= poll_end(to) + poll_end(from);
		while (due && (due -= poll_end(to)))
			due -= poll_end(from);
	}
	printf("%.6f\n%s\n", tool_now(), tool_library_path());
	must(fi_close(&from->ep->fid));
	must(fi_close(&to->ep->fid));
	return 0;
}
