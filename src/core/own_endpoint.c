/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint for Weft's own errands, which FI_PROVIDER does not restrict and weft-top leaves out.
 */
#include <string.h>

#include "src/core/registry.h"

static int find(const struct weft_own_wish *wish, struct fi_info **info)
{
	struct fi_info *hints = weft_info_alloc();
	int ret = -FI_ENOMEM;

	if (!hints)
		return ret;
	hints->caps = FI_MSG;
	hints->addr_format = wish->addr_format;
	hints->ep_attr->type = FI_EP_RDM;
	hints->ep_attr->auth_key = wish->key ? (uint8_t *)strdup(wish->key) : NULL;
	hints->ep_attr->auth_key_size = wish->key ? strlen(wish->key) : 0;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup(wish->provider);
	if (hints->fabric_attr->prov_name && (hints->ep_attr->auth_key || !wish->key))
		ret = weft_getinfo_unfiltered(hints, info);
	weft_info_free(hints);
	return ret;
}

int weft_core_own_open(const struct weft_own_wish *wish, struct weft_own_endpoint *own)
{
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_UNSPEC };
	int ret;

	*own = (struct weft_own_endpoint){ 0 };
	if ((ret = find(wish, &own->info)) ||
	    (ret = weft_core_fabric(own->info->fabric_attr, WEFT_ABI_NEWEST, &own->fabric, NULL)) ||
	    (ret = fi_domain(own->fabric, own->info, &own->domain, NULL)) ||
	    (ret = fi_av_open(own->domain, &(struct fi_av_attr){ 0 }, &own->av, NULL)) ||
	    (ret = fi_cq_open(own->domain, &cq, &own->cq, NULL)) ||
	    (ret = fi_endpoint(own->domain, own->info, &own->ep, NULL)) ||
	    (ret = fi_open_ops(&own->ep->fid, wish->extension, 0, &own->ops, NULL)) ||
	    (ret = fi_ep_bind(own->ep, &own->av->fid, 0)) ||
	    (ret = fi_ep_bind(own->ep, &own->cq->fid, FI_SEND | FI_RECV)) ||
	    (ret = fi_enable(own->ep)))
		weft_core_own_close(own);
	return ret;
}

void weft_core_own_close(struct weft_own_endpoint *own)
{
	void *objects[] = { own->ep, own->cq, own->av, own->domain, own->fabric };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(objects); i++)
		if (objects[i])
			fi_close(objects[i]);
	weft_info_free(own->info);
	*own = (struct weft_own_endpoint){ 0 };
}
