/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>
#include <string.h>

#include "util/ep/portal.h"
#include "util/info/auth.h"
#include "util/info/query.h"
#include "util/queue/eq.h"
#include "util/queue/wait.h"

static int fabric_close(struct fid *fid)
{
	struct weft_fabric *fabric = weft_container_of(fid, struct weft_fabric, fid.fid);
	int ret = weft_object_check_idle(&fabric->object, "fabric");

	if (ret)
		return ret;
	free(fabric->name);
	free(fabric);
	return 0;
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(fabric_close), WEFT_NO_BIND, WEFT_NO_CONTROL };

static const struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = weft_domain_open,
	.eq_open = weft_eq_open,
	.wait_open = weft_wait_set_open,
	.trywait = weft_trywait,
	.passive_ep = weft_passive_open,
};

int weft_fabric_open(const struct weft_provider *provider, const char *name, uint32_t version,
		     struct fid_fabric **fid, void *context)
{
	struct weft_fabric *fabric = calloc(1, sizeof(*fabric));

	if (!fabric)
		return -FI_ENOMEM;
	fabric->name = name ? strdup(name) : NULL;
	if (name && !fabric->name) {
		free(fabric);
		return -FI_ENOMEM;
	}
	fabric->object.log = (struct weft_log){ provider->name, FI_LOG_FABRIC };
	fabric->provider = provider;
	fabric->version = version;
	weft_lock_init(&fabric->handles.lock, NULL);
	fabric->fid.api_version = version;
	fabric->fid.ops = (struct fi_ops_fabric *)&fabric_ops;
	weft_object_publish(&fabric->object, &fabric->fid.fid, FI_CLASS_FABRIC, &fid_ops, context);
	*fid = &fabric->fid;
	return 0;
}

void weft_fabric_mark_lower(struct fid_fabric *fid)
{
	if (fid->fid.ops == &fid_ops)
		weft_fabric_of(fid)->is_lower = true;
}

bool weft_fabric_serves(struct fid_fabric *fid, const struct weft_provider *provider,
			const struct fi_info *answer)
{
	struct weft_fabric *fabric = weft_fabric_of(fid);

	return fid->fid.ops == &fid_ops && fabric->provider == provider &&
	       (!fabric->name || !strcmp(fabric->name, answer->fabric_attr->name));
}

/* A wildcard address suits every domain, and then the name tells which was meant. */
static void keep_one(struct fi_info **answers, const char *domain_name)
{
	struct fi_info **place = answers, *kept;

	while (domain_name && *place && strcmp((*place)->domain_attr->name, domain_name) != 0)
		place = &(*place)->next;
	place = *place ? place : answers;
	kept = *place;
	if (!kept)
		return;
	*place = kept->next;
	kept->next = NULL;
	weft_info_free(*answers);
	*answers = kept;
}

static int ask_again(struct weft_fabric *fabric, const struct weft_domain *domain,
		     const struct fi_info *hints, struct fi_info **confirmed,
		     struct weft_offered *offered)
{
	struct weft_request request = { .version = fabric->version,
					.hints = hints,
					.native = true,
					.offered = offered,
					.native_format = domain ? domain->info->addr_format : 0 };
	char buf[768];
	struct weft_text why = weft_text_start(buf, sizeof(buf));
	int ret = weft_provider_getinfo(fabric->provider, &request, confirmed, &why);

	if (ret)
		return weft_refuse(&fabric->object.log, ret == -FI_ENODATA ? FI_EINVAL : -ret,
				   "the fi_info cannot be honoured: %s", buf);
	return 0;
}

/* A host adds to the name those of its layers and hooks. */
static bool names_provider(const char *name, const struct weft_provider *provider)
{
	size_t len = strlen(provider->name);

	return !strncasecmp(name, provider->name, len) && (!name[len] || name[len] == ';');
}

int weft_fabric_confirm(struct weft_fabric *fabric, const struct weft_domain *domain,
			const struct fi_info *info, struct fi_info **confirmed,
			struct weft_offered *offered)
{
	/* Nothing tells the size of these structures, but the API version gives a floor. */
	struct fi_info *hints = weft_info_copy_hints(
		info, fabric->version < FI_VERSION(1, 5) ? WEFT_ABI_1_0 : WEFT_ABI_1_1);
	const char *provider, *fault;
	int ret;

	if (!hints)
		return -FI_ENOMEM;
	provider = hints->fabric_attr->prov_name;
	hints->fabric_attr->fabric = NULL;
	hints->domain_attr->domain = NULL;
	hints->handle = NULL;
	/* A source address says more than the names do. */
	if (hints->src_addr) {
		free(hints->fabric_attr->name);
		free(hints->domain_attr->name);
		hints->fabric_attr->name = NULL;
		hints->domain_attr->name = NULL;
	}
	if (domain && !hints->addr_format)
		hints->addr_format = weft_domain_addr_format(domain);
	if (domain && !hints->ep_attr->type)
		hints->ep_attr->type = domain->info->ep_attr->type;
	if (provider && !names_provider(provider, fabric->provider))
		ret = weft_refuse(&fabric->object.log, FI_EINVAL,
				  "the fi_info belongs to the provider %s", provider);
	else
		ret = ask_again(fabric, domain, hints, confirmed, offered);
	weft_info_free(hints);
	if (ret)
		return ret;
	if (offered && info->tx_attr && info->tx_attr->mode == WEFT_MODE_LOCAL_SENDS)
		offered->send_waived = FI_DELIVERY_COMPLETE;
	keep_one(confirmed, info->domain_attr ? info->domain_attr->name : NULL);
	fault = weft_auth_confirm(*confirmed, domain);
	if (!fault)
		return 0;
	weft_info_free(*confirmed);
	*confirmed = NULL;
	return weft_refuse(&fabric->object.log, FI_EINVAL, "the fi_info %s", fault);
}
