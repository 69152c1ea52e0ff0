/* SPDX-License-Identifier: BSD-2-Clause */
/* The backend, on the OFI API: an endpoint, its memory and its completions. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include "src/tools/perf/perf.h"

#define ENTRIES_PER_READ 64
#ifndef PERF_THREADING /* The benchmark also builds this file at another level. */
#define PERF_THREADING FI_THREAD_DOMAIN
#endif

/* Repeat a call until it is accepted, and count the operation as outstanding. */
#define post(count, call)                               \
	do {                                            \
		ssize_t posted;                         \
                                                        \
		while ((posted = (call)) == -FI_EAGAIN) \
			backend_poll();                 \
		if (posted)                             \
			check(posted, #call);           \
		(count)++;                              \
	} while (0)

struct end {
	struct fid_ep *ep;
	struct fid_cq *cq;
};

const enum work backend_last_work = WORK_FETCH_ADD;

static struct peer *peer;
static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct end own, *idlers;
static size_t idler_count, inject_size;
static fi_addr_t addr;

static struct fid_mr *mr;
static void *desc;
static struct fi_rma_iov target;
static struct fi_context2 contexts[2][WINDOW_MAX], *unmatched;
static size_t sends, receives; /* Outstanding. */

static void check(ssize_t ret, const char *call)
{
	if (ret < 0)
		tool_die("%.*s: %s", (int)strcspn(call, "("), call, fi_strerror((int)-ret));
}

#define must(call) check(call, #call)

static void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count + 1, size);

	if (!memory)
		tool_die("out of memory");
	return memory;
}

static void find_provider(const struct setup *setup)
{
	const char *provider = setup->provider;
	struct fi_info *hints = fi_allocinfo();
	int ret;

	if (!hints || (*provider && !(hints->fabric_attr->prov_name = strdup(provider))))
		tool_die("out of memory");
	hints->caps = FI_TAGGED | (setup->one_sided ? FI_RMA | FI_ATOMIC : 0);
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = PERF_THREADING;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
				      FI_MR_VIRT_ADDR;
	ret = fi_getinfo(TOOL_API_VERSION, NULL, NULL, 0, hints, &info);
	fi_freeinfo(hints);
	if (ret)
		tool_die("%s has no provider%s%s for tagged messages%s (%s): %s",
			 tool_library_path(), *provider ? " named " : "", provider,
			 setup->one_sided ? ", RMA and atomics" : "", fi_strerror(-ret),
			 tool_library_is_weft() ? "FI_LOG_LEVEL=warn says why" :
						  "to measure Weft, put weft-run in front");
	inject_size = info->tx_attr->inject_size;
}

/* If the leader finds no provider, only the leader says so. */
void backend_start(struct peer *other, struct options *options)
{
	peer_open(other, options);
	if (!other->leader)
		return;
	find_provider(&options->setup);
	snprintf(options->setup.provider, sizeof(options->setup.provider), "%s",
		 info->fabric_attr->prov_name);
}

static struct end open_end(size_t cq_size)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .size = cq_size };
	struct end end;

	must(fi_cq_open(domain, &cq_attr, &end.cq, NULL));
	must(fi_endpoint(domain, info, &end.ep, NULL));
	must(fi_ep_bind(end.ep, &av->fid, 0));
	must(fi_ep_bind(end.ep, &end.cq->fid, FI_TRANSMIT | FI_RECV));
	must(fi_enable(end.ep));
	return end;
}

static void close_end(struct end end)
{
	must(fi_close(&end.ep->fid));
	must(fi_close(&end.cq->fid));
}

static fi_addr_t swap_addresses(struct end end)
{
	char name[256] = { 0 }, other[sizeof(name)];
	size_t len = sizeof(name);
	fi_addr_t inserted;

	must(fi_getname(&end.ep->fid, name, &len));
	peer_send(peer, name, sizeof(name));
	peer_recv(peer, other, sizeof(other));
	other[sizeof(other) - 1] = '\0';
	if (fi_av_insert(av, other, 1, &inserted, 0, NULL) != 1)
		tool_die(
			"the other side's address is refused: has it the same library and provider?");
	return inserted;
}

/* An idle endpoint sends one message to the other side, and is never polled again. */
static struct end open_idler(void)
{
	struct end idler = open_end(1);
	struct fi_cq_tagged_entry entry;
	ssize_t ret;

	swap_addresses(idler);
	backend_recv(NULL, 0, 0);
	while ((ret = fi_tsend(idler.ep, NULL, 0, NULL, addr, TAG, contexts[0])) == -FI_EAGAIN) {
		fi_cq_read(idler.cq, NULL, 0);
		backend_poll();
	}
	check(ret, "fi_tsend");
	while ((ret = fi_cq_read(idler.cq, &entry, 1)) == -FI_EAGAIN)
		backend_poll();
	check(ret, "an idle peer's message");
	backend_await_receives();
	peer_meet(peer, backend_poll);
	return idler;
}

struct credits backend_open(struct peer *other, const struct setup *setup)
{
	size_t never = 0;

	peer = other;
	if (!info)
		find_provider(setup);
	must(fi_fabric(info->fabric_attr, &fabric, NULL));
	must(fi_domain(fabric, info, &domain, NULL));
	must(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	own = open_end((size_t)2 * WINDOW_MAX);
	addr = swap_addresses(own);
	idlers = allocate(setup->idle_peers, sizeof(*idlers));
	while (idler_count < setup->idle_peers)
		idlers[idler_count++] = open_idler();
	unmatched = allocate(setup->posted, sizeof(*unmatched));
	while (never < setup->posted)
		post(never, fi_trecv(own.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, TAG + 1 + never, 0,
				     &unmatched[never]));
	return (struct credits){ tool_library_path(), fi_tostr("", FI_TYPE_VERSION) };
}

void backend_close(void)
{
	close_end(own);
	while (idler_count)
		close_end(idlers[--idler_count]);
	if (mr)
		must(fi_close(&mr->fid));
	must(fi_close(&av->fid));
	must(fi_close(&domain->fid));
	must(fi_close(&fabric->fid));
	fi_freeinfo(info);
	free(idlers);
	free(unmatched);
}

void backend_use(char *memory, size_t size)
{
	const uint64_t remote = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	int mode = info->domain_attr->mr_mode;
	bool one_sided = info->caps & FI_RMA && info->caps & FI_ATOMIC;

	if (mr)
		must(fi_close(&mr->fid));
	if (!one_sided && !(mode & FI_MR_LOCAL))
		return;
	must(fi_mr_reg(domain, memory, size, FI_SEND | FI_RECV | (one_sided ? remote : 0), 0, 0, 0,
		       &mr, NULL));
	desc = mode & FI_MR_LOCAL ? fi_mr_desc(mr) : NULL;
	target.addr = mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0;
	target.key = fi_mr_key(mr);
	peer_send(peer, &target, sizeof(target));
	peer_recv(peer, &target, sizeof(target));
}

static _Noreturn void die_of_error(ssize_t ret)
{
	struct fi_cq_err_entry error = { 0 };
	char text[256];

	if (ret != -FI_EAVAIL || fi_cq_readerr(own.cq, &error, 0) != 1)
		tool_die("fi_cq_read: %s", fi_strerror((int)-ret));
	tool_die("a transfer failed: %s (%s)", fi_strerror(error.err),
		 fi_cq_strerror(own.cq, error.prov_errno, error.err_data, text, sizeof(text)));
}

void backend_poll(void)
{
	struct fi_cq_tagged_entry entries[ENTRIES_PER_READ];
	ssize_t count = fi_cq_read(own.cq, entries, ENTRIES_PER_READ);

	for (ssize_t i = 0; i < count; i++)
		--*(entries[i].flags & FI_RECV ? &receives : &sends);
	if (count > 0)
		return;
	if (count != -FI_EAGAIN)
		die_of_error(count);
	peer_idle(peer);
}

void backend_await_receives(void)
{
	while (receives)
		backend_poll();
}

void backend_await_sends(void)
{
	while (sends)
		backend_poll();
}

void backend_recv(char *buf, size_t len, size_t index)
{
	post(receives,
	     fi_trecv(own.ep, buf, len, desc, FI_ADDR_UNSPEC, TAG, 0, &contexts[1][index]));
}

void backend_send(const char *buf, size_t len, size_t index, bool may_inject)
{
	size_t injects = 0;

	if (may_inject && len <= inject_size)
		post(injects, fi_tinject(own.ep, buf, len, addr, TAG));
	else
		post(sends, fi_tsend(own.ep, buf, len, desc, addr, TAG, &contexts[0][index]));
}

void backend_operate(enum work work, char *buf, size_t len)
{
	struct iovec iov = { buf, len };
	struct fi_msg_rma msg = { &iov, &desc, 1, addr, &target, 1, contexts[0], 0 };

	target.len = len;
	if (work == WORK_WRITE)
		post(sends, fi_writemsg(own.ep, &msg, FI_DELIVERY_COMPLETE | FI_COMPLETION));
	else if (work == WORK_READ)
		post(sends,
		     fi_read(own.ep, buf, len, desc, addr, target.addr, target.key, contexts[0]));
	else
		post(sends,
		     fi_fetch_atomic(own.ep, buf, 1, desc, buf + len, desc, addr, target.addr,
				     target.key, FI_UINT64, FI_SUM, contexts[0]));
	backend_await_sends();
}
