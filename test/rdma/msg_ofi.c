/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The exchange on the verbs provider of whichever libfabric is loaded, which it names. With HOLD in
 * the environment it stays connected at the end, and prints the error that its next receive gets.
 */
#include <dlfcn.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#include "msg_exchange.h"

static struct fid_eq *eq;
static struct fid_cq *tx, *rx;
static struct fid_ep *ep;
static struct fi_context2 contexts[3];
static void *desc;

static struct fi_info *expect(uint32_t wanted, const char *data)
{
	_Alignas(struct fi_eq_cm_entry) char buf[512] = "";
	struct fi_eq_cm_entry *entry = (void *)buf;
	uint32_t kind;

	need(fi_eq_sread(eq, &kind, buf, sizeof(buf), -1, 0) > 0 && kind == wanted);
	need(!memcmp(entry->data, data, strlen(data)));
	return entry->info;
}

static ssize_t next_entry(struct fid_cq *cq, struct fi_cq_msg_entry *entry)
{
	ssize_t ret;

	while ((ret = fi_cq_sread(cq, entry, 1, NULL, -1)) == -FI_EAGAIN)
		;
	return ret;
}

static void await(struct fid_cq *cq, ssize_t posted)
{
	struct fi_cq_msg_entry entry;

	need(!posted && next_entry(cq, &entry) == 1);
	need(cq == tx || entry.len == sizeof(struct note));
}

static void send_note(void)
{
	await(tx, fi_send(ep, &memory.out, sizeof(memory.out), desc, 0, &contexts[2]));
}

static struct fi_info *find(char **argv, bool listens)
{
	struct fi_info *hints = fi_allocinfo(), *info;

	need(hints);
	hints->caps = FI_MSG | FI_RMA;
	hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
	hints->ep_attr->type = FI_EP_MSG;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
				      FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup("verbs");
	need(!fi_getinfo(FI_VERSION(1, 17), argv[2], argv[3], listens ? FI_SOURCE : 0, hints,
			 &info));
	fi_freeinfo(hints);
	return info;
}

static void open_endpoint(struct fid_fabric *fabric, struct fi_info *info)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD };
	struct fid_domain *domain;
	struct fid_mr *mr;

	need(!fi_domain(fabric, info, &domain, NULL) && !fi_endpoint(domain, info, &ep, NULL));
	need(!fi_cq_open(domain, &attr, &tx, NULL) && !fi_ep_bind(ep, &tx->fid, FI_TRANSMIT));
	need(!fi_cq_open(domain, &attr, &rx, NULL) && !fi_ep_bind(ep, &rx->fid, FI_RECV));
	need(!fi_ep_bind(ep, &eq->fid, 0) && !fi_enable(ep));
	need(!fi_mr_reg(domain, &memory, sizeof(memory),
			FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE,
			0, 0, 0, &mr, NULL));
	desc = fi_mr_desc(mr);
	memory.out = (struct note){ (uintptr_t)&memory, fi_mr_key(mr) };
	for (int i = 0; i < 2; i++)
		need(!fi_recv(ep, &memory.in[i], sizeof(struct note), desc, 0, &contexts[i]));
}

static void hold(void)
{
	struct fi_cq_err_entry error = { 0 };

	need(!fi_recv(ep, NULL, 0, NULL, 0, contexts) && puts("holding"));
	need(next_entry(rx, &(struct fi_cq_msg_entry){ 0 }) == -FI_EAVAIL);
	need(fi_cq_readerr(rx, &error, 0) == 1);
	puts(fi_cq_strerror(rx, error.prov_errno, error.err_data, (char[256]){ 0 }, 256));
}

int main(int argc, char **argv)
{
	bool listens = exchange_start(argc, argv), holds = getenv("HOLD");
	const char *data = argc > 4 ? argv[4] : "";
	struct fi_info *info = find(argv, listens);
	struct fid_fabric *fabric;
	struct fid_pep *pep;
	Dl_info library;

	need(!fi_fabric(info->fabric_attr, &fabric, NULL) && dladdr(fabric->ops, &library));
	printf("%s in %s\n", info->fabric_attr->prov_name, library.dli_fname);
	need(!fi_eq_open(fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_FD }, &eq, NULL));
	if (listens) {
		need(!fi_passive_ep(fabric, info, &pep, NULL) && !fi_pep_bind(pep, &eq->fid, 0));
		need(!fi_listen(pep) && puts("listening"));
		info = expect(FI_CONNREQ, data);
	}
	open_endpoint(fabric, info);
	need(!(listens ? fi_accept(ep, data, strlen(data)) :
			 fi_connect(ep, info->dest_addr, data, strlen(data))));
	expect(FI_CONNECTED, listens ? "" : data);
	if (!listens)
		send_note();
	await(rx, 0);
	if (listens)
		send_note();
	await(tx, fi_read(ep, memory.copy, EXCHANGED, desc, 0,
			  memory.in->addr + offsetof(struct memory, source), memory.in->key,
			  &contexts[2]));
	await(tx, fi_write(ep, memory.copy, EXCHANGED, desc, 0,
			   memory.in->addr + offsetof(struct memory, sink), memory.in->key,
			   &contexts[2]));
	if (!listens)
		send_note();
	await(rx, 0);
	if (listens)
		send_note();
	exchange_check();
	if (holds)
		hold();
	if (listens || holds)
		expect(FI_SHUTDOWN, "");
	else
		need(!fi_shutdown(ep, 0));
	return 0;
}
