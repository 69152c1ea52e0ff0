/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * group NODE PORT GROUP: open udp at NODE and PORT, join GROUP at port 7000, and greet it until a
 * member elsewhere is heard. Answer that one directly, and print its address once it has done so
 * too.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#define MUST(call) must(#call, (long)(call))

static struct fid_ep *ep;
static struct fid_cq *cq;
static struct fid_av *av;

static void must(const char *what, long ret)
{
	if (ret >= 0)
		return;
	fprintf(stderr, "%s: %s\n", what, fi_strerror((int)-ret));
	exit(1);
}

static struct fid_mc *open_and_join(char **argv)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_mc *mc;
	char group[128];

	hints->caps = FI_MSG | FI_MULTICAST | FI_SOURCE | FI_SOURCE_ERR;
	hints->fabric_attr->prov_name = strdup("udp");
	MUST(fi_getinfo(FI_VERSION(1, 17), argv[1], argv[2], FI_SOURCE, hints, &info));
	MUST(fi_fabric(info->fabric_attr, &fabric, NULL));
	MUST(fi_domain(fabric, info, &domain, NULL));
	MUST(fi_eq_open(fabric, &(struct fi_eq_attr){ 0 }, &eq, NULL));
	MUST(fi_cq_open(domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &cq, NULL));
	MUST(fi_av_open(domain, &(struct fi_av_attr){ 0 }, &av, NULL));
	MUST(fi_endpoint(domain, info, &ep, NULL));
	MUST(fi_ep_bind(ep, &eq->fid, 0));
	MUST(fi_ep_bind(ep, &av->fid, 0));
	MUST(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV));
	MUST(fi_enable(ep));
	MUST(fi_av_insertsvc(av, argv[3], "7000", NULL, 0, NULL));
	MUST(fi_av_lookup(av, 0, group, &(size_t){ sizeof(group) }));
	MUST(fi_join(ep, group, 0, &mc, NULL));
	MUST(fi_getname(&ep->fid, group, &(size_t){ sizeof(group) }));
	MUST(fi_av_insert(av, group, 1, NULL, 0, NULL)); /* Its own greetings come from index 1. */
	return mc;
}

int main(int argc, char **argv)
{
	struct fid_mc *mc = argc == 4 ? open_and_join(argv) : NULL;
	fi_addr_t peer = FI_ADDR_NOTAVAIL;
	char kind = 0, name[128], text[128];
	int heard_group = 0, heard_answer = 0;

	if (!mc)
		return 2;
	MUST(fi_recv(ep, &kind, 1, NULL, FI_ADDR_UNSPEC, NULL));
	while (!heard_group || !heard_answer) {
		struct fi_cq_err_entry error = { .err_data = name, .err_data_size = sizeof(name) };
		fi_addr_t source;
		ssize_t ret = fi_cq_sreadfrom(cq, &(struct fi_cq_entry){ 0 }, 1, &source, NULL, 20);

		if (ret == -FI_EAGAIN) {
			MUST(fi_inject(ep, "g", 1, fi_mc_addr(mc)));
			continue;
		}
		if (ret == -FI_EAVAIL) {
			MUST(fi_cq_readerr(cq, &error, 0));
			MUST(error.err == FI_EADDRNOTAVAIL ? 0 : -error.err);
			MUST(fi_av_insert(av, name, 1, &peer, 0, NULL));
			source = peer;
		}
		if (source == peer && kind == 'g' && !heard_group++) {
			MUST(fi_inject(ep, "g", 1, fi_mc_addr(mc)));
			MUST(fi_inject(ep, "a", 1, peer));
		}
		heard_answer |= source == peer && kind == 'a';
		MUST(fi_recv(ep, &kind, 1, NULL, FI_ADDR_UNSPEC, NULL));
	}
	puts(fi_av_straddr(av, name, text, &(size_t){ sizeof(text) }));
	return 0;
}
