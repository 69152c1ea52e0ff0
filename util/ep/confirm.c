/* SPDX-License-Identifier: BSD-2-Clause */
/* Checking the fi_info with which the application opens a domain, an endpoint or a context. */
#include <stdlib.h>

#include "util/ep/domain.h"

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
				   "the fi_info cannot be honoured: %s%s", buf,
				   weft_error_advice(ret));
	return 0;
}

/* A host library appends the names of its layers and hooks to the provider's. */
static bool names_provider(const char *name, const struct weft_provider *provider)
{
	size_t len = strlen(provider->name);

	return !strncasecmp(name, provider->name, len) && (!name[len] || name[len] == ';');
}

/* A program may set every bit of a mode, to say that it can live with any provider. */
static void heed_own_modes(struct weft_offered *offered, uint64_t mode)
{
	if (mode & ~(WEFT_MODE_LOCAL_SENDS | WEFT_MODE_FINAL_SENDS))
		return;
	offered->send_waived = mode & WEFT_MODE_LOCAL_SENDS ? FI_DELIVERY_COMPLETE : 0;
	offered->has_final_sends = mode & WEFT_MODE_FINAL_SENDS;
}

int weft_fabric_confirm(struct weft_fabric *fabric, const struct weft_domain *domain,
			const struct fi_info *info, struct fi_info **confirmed,
			struct weft_offered *offered)
{
	/* Nothing tells the size of the caller's structures, but the API version gives a floor. */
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
		hints->addr_format = domain->notation.is_text ? FI_ADDR_STR :
								domain->info->addr_format;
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
	if (offered && info->tx_attr)
		heed_own_modes(offered, info->tx_attr->mode);
	keep_one(confirmed, info->domain_attr ? info->domain_attr->name : NULL);
	fault = weft_auth_confirm(*confirmed, domain ? domain->info : NULL);
	if (!fault)
		return 0;
	weft_info_free(*confirmed);
	*confirmed = NULL;
	return weft_refuse(&fabric->object.log, FI_EINVAL, "the fi_info %s", fault);
}

int weft_fabric_reconfirm(struct weft_fabric *fabric, const struct weft_domain *domain,
			  struct fi_info wanted, struct fi_info **confirmed)
{
	char text[WEFT_ADDR_TEXT_MAX];
	union weft_addr name = { 0 };

	wanted.dest_addr = NULL;
	/* No addr_format names a provider's own format, so such a domain's hints are always text.
	 */
	if (domain && domain->notation.is_text && !wanted.addr_format && wanted.src_addr) {
		memcpy(&name, wanted.src_addr, domain->notation.format->len);
		wanted.src_addrlen =
			weft_notation_write(domain->notation, &name, text, sizeof(text));
		wanted.src_addr = text;
	}
	return weft_fabric_confirm(fabric, domain, &wanted, confirmed, NULL);
}

void weft_domain_fit_queues(const struct weft_domain *domain, struct fi_info *confirmed,
			    const struct fi_tx_attr *tx, const struct fi_rx_attr *rx)
{
	if (domain->regions.device && tx && tx->size)
		confirmed->tx_attr->size = tx->size;
	if (domain->regions.device && rx && rx->size)
		confirmed->rx_attr->size = rx->size;
}
