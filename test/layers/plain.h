/* SPDX-License-Identifier: BSD-2-Clause */
/* What the programs that test rxm and strict share: verdicts, and plain FI_EP_MSG objects. */
#ifndef WEFT_TEST_PLAIN_H
#define WEFT_TEST_PLAIN_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#define require_equal(got, wanted) check_equal(__LINE__, #got, (int64_t)(got), (int64_t)(wanted))
#define require(condition) check_equal(__LINE__, #condition, !!(condition), 1)
#define require_ok(call) require_equal(call, 0)

static inline void check_equal(int line, const char *what, long long got, long long wanted)
{
	if (got == wanted)
		return;
	fprintf(stderr, "line %d: %s is %lld, not %lld\n", line, what, got, wanted);
	exit(1);
}

/* The first offer on loopback. A layered name gives an RDM one, and another an FI_EP_MSG one. */
static inline struct fi_info *find_info(const char *provider, uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	bool layered = strchr(provider, ';');

	hints->caps = caps;
	hints->ep_attr->type = layered ? FI_EP_RDM : FI_EP_MSG;
	hints->fabric_attr->prov_name = strdup(provider);
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	if (!layered) {
		hints->mode = FI_CONTEXT | FI_CONTEXT2;
		hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
					      FI_MR_PROV_KEY;
	}
	require_ok(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	require_ok(strcmp(info->fabric_attr->prov_name, provider));
	fi_freeinfo(hints);
	return info;
}

struct plain {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_cq *cq;
	struct fid_pep *pep;
	char name[64]; /* Of the passive endpoint. */
	union {
		struct fi_eq_cm_entry event;
		char room[512];
	};
};

static inline void plain_open(struct plain *plain, const char *provider)
{
	plain->info = find_info(provider, FI_MSG | FI_RMA);
	require_ok(fi_fabric(plain->info->fabric_attr, &plain->fabric, NULL));
	require_ok(fi_domain(plain->fabric, plain->info, &plain->domain, NULL));
	require_ok(fi_eq_open(plain->fabric, &(struct fi_eq_attr){ 0 }, &plain->eq, NULL));
	require_ok(fi_cq_open(plain->domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_MSG },
			      &plain->cq, NULL));
	require_ok(fi_passive_ep(plain->fabric, plain->info, &plain->pep, NULL));
	require_ok(fi_pep_bind(plain->pep, &plain->eq->fid, 0));
	require_ok(fi_listen(plain->pep));
	require_ok(fi_getname(&plain->pep->fid, plain->name, &(size_t){ sizeof(plain->name) }));
}

static inline struct fid_ep *plain_endpoint(struct plain *plain, struct fi_info *info)
{
	struct fid_ep *ep;

	require_ok(fi_endpoint(plain->domain, info, &ep, NULL));
	require_ok(fi_ep_bind(ep, &plain->eq->fid, 0));
	require_ok(fi_ep_bind(ep, &plain->cq->fid, FI_TRANSMIT | FI_RECV));
	require_ok(fi_enable(ep));
	return ep;
}

/* Read into plain->event. Return its type, or a negative error. */
static inline int plain_poll(struct plain *plain)
{
	uint32_t type;
	ssize_t ret = fi_eq_read(plain->eq, &type, plain->room, sizeof(plain->room), 0);

	return ret < 0 ? (int)ret : (int)type;
}

#endif
