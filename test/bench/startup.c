/* SPDX-License-Identifier: BSD-2-Clause */
/* startup LIBRARY PROVIDER: print the milliseconds from dlopen() to a first enabled endpoint. */
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

#include <rdma/fi_endpoint.h>

#define FIND(function, version) ((__typeof__(&(function)))dlvsym(library, #function, version))

static double milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static int open_endpoint(void *library, char *provider)
{
	__auto_type getinfo_call = FIND(fi_getinfo, "FABRIC_1.3");
	__auto_type dupinfo_call = FIND(fi_dupinfo, "FABRIC_1.3");
	__auto_type fabric_call = FIND(fi_fabric, "FABRIC_1.1");
	struct fi_info *hints = dupinfo_call(NULL), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;

	hints->caps = FI_TAGGED;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = provider;
	return getinfo_call(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) ||
	       fabric_call(info->fabric_attr, &fabric, NULL) ||
	       fi_domain(fabric, info, &domain, NULL) ||
	       fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL) ||
	       fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED }, &cq,
			  NULL) ||
	       fi_endpoint(domain, info, &ep, NULL) || fi_ep_bind(ep, &av->fid, 0) ||
	       fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV) || fi_enable(ep);
}

int main(int argc, char **argv)
{
	double start = milliseconds();
	void *library = argc == 3 ? dlopen(argv[1], RTLD_NOW) : NULL;

	if (!library || open_endpoint(library, argv[2]))
		return 1;
	return printf("%.3f\n", milliseconds() - start) < 0;
}
