/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/bench/ends.h"

#define CONTEXT_BITS 4

static struct fi_info *info;
static struct fid_domain *domain;
static struct fid_av *av;

void open_domain(const char *provider, uint64_t caps, enum fi_threading threading, size_t contexts)
{
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE,
				      .rx_ctx_bits = contexts ? CONTEXT_BITS : 0 };
	struct fi_info *hints = fi_allocinfo();
	struct fid_fabric *fabric;

	hints->caps = caps | (contexts ? FI_NAMED_RX_CTX : 0);
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = contexts;
	hints->domain_attr->threading = threading;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup(provider);
	if (fi_getinfo(TOOL_API_VERSION, NULL, NULL, 0, hints, &info))
		tool_die("there is no provider %s%s", provider,
			 contexts ? " with scalable endpoints" : "");
	fi_freeinfo(hints);
	must(fi_fabric(info->fabric_attr, &fabric, NULL));
	must(fi_domain(fabric, info, &domain, NULL));
	must(fi_av_open(domain, &av_attr, &av, NULL));
}

const char *provider_name(void)
{
	return info->fabric_attr->prov_name;
}

static void open_cq(struct fid_cq **cq)
{
	must(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED }, cq, NULL));
}

struct fid_ep *open_endpoint(struct fid_cq **cq)
{
	struct fid_ep *ep;

	open_cq(cq);
	must(fi_endpoint(domain, info, &ep, NULL));
	must(fi_ep_bind(ep, &av->fid, 0));
	must(fi_ep_bind(ep, &(*cq)->fid, FI_TRANSMIT | FI_RECV));
	must(fi_enable(ep));
	return ep;
}

struct fid_ep *open_scalable(void)
{
	struct fid_ep *scalable;

	must(fi_scalable_ep(domain, info, &scalable, NULL));
	must(fi_scalable_ep_bind(scalable, &av->fid, 0));
	return scalable;
}

void open_contexts(struct fid_ep *scalable, int index, struct fid_ep **tx, struct fid_ep **rx,
		   struct fid_cq **cq)
{
	open_cq(cq);
	must(fi_tx_context(scalable, index, NULL, tx, NULL));
	must(fi_rx_context(scalable, index, NULL, rx, NULL));
	must(fi_ep_bind(*tx, &(*cq)->fid, FI_TRANSMIT));
	must(fi_ep_bind(*rx, &(*cq)->fid, FI_RECV));
	must(fi_enable(*tx));
	must(fi_enable(*rx));
}

struct name name_of(struct fid_ep *ep)
{
	struct name name = { "" };

	must(fi_getname(&ep->fid, name.bytes, &(size_t){ sizeof(name.bytes) }));
	return name;
}

fi_addr_t insert_name(struct name name)
{
	fi_addr_t addr;

	if (fi_av_insert(av, name.bytes, 1, &addr, 0, NULL) != 1)
		tool_die("an address is refused");
	return addr;
}

fi_addr_t address_of_context(fi_addr_t scalable, int index)
{
	return fi_rx_addr(scalable, index, CONTEXT_BITS);
}

struct fi_rma_iov expose(void *memory, size_t len)
{
	bool by_address = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
	struct fid_mr *mr;

	must(fi_mr_reg(domain, memory, len, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL));
	return (struct fi_rma_iov){ by_address ? (uintptr_t)memory : 0, len, fi_mr_key(mr) };
}
