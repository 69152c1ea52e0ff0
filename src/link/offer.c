/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A layer's offers and addresses. Socket addresses pass through. Those of any other kind are padded
 * to one length, with their own in the last byte.
 */
#include <stdio.h>

#include <weft/net.h>

#include "src/link/link.h"

#define PADDED_MAX (WEFT_ADDR_MAX - 1)
#define REACH (FI_LOCAL_COMM | FI_REMOTE_COMM)

const struct weft_provider *weft_provider_find(const char *name)
{
	return weft_registry_ops.find(name);
}

static const char *normalize(union weft_addr *addr)
{
	size_t len = addr->bytes[PADDED_MAX];

	return len <= PADDED_MAX && weft_is_zero(addr->bytes + len, PADDED_MAX - len) ?
		       NULL :
		       "it is not a layered provider's address";
}

static void print(const union weft_addr *addr, char *text)
{
	text += snprintf(text, WEFT_ADDR_TEXT_MAX, "fi_layered://");
	for (size_t i = 0; i < weft_min(addr->bytes[PADDED_MAX], PADDED_MAX); i++)
		snprintf(text + 2 * i, 3, "%02x", addr->bytes[i]);
}

static const struct weft_addr_format padded = {
	.size = sizeof(padded), .len = WEFT_ADDR_MAX, .normalize = normalize, .print = print
};

const struct weft_addr_format *weft_layer_addr_format(const struct fi_info *info)
{
	return weft_layer_has_sockaddrs(info) ? weft_sockaddr_format(info) : &padded;
}

bool layer_import(const struct fi_info *lower, const void *bytes, size_t len, union weft_addr *addr)
{
	if (weft_layer_has_sockaddrs(lower))
		return !weft_addr_import(weft_sockaddr_format(lower), addr, bytes, len);
	if (len > PADDED_MAX)
		return false;
	*addr = (union weft_addr){ .bytes[PADDED_MAX] = (uint8_t)len };
	weft_copy(addr, bytes, len);
	return true;
}

/* Give the hints a borrowed address, as the lower provider knows it. */
static void hint_address(struct fi_info *hints, const void *bytes, size_t len, void **field,
			 size_t *field_len)
{
	union weft_sockaddr sa = { 0 };

	if (!bytes)
		return;
	memcpy(&sa, bytes, weft_min(len, sizeof(sa)));
	if (len == WEFT_ADDR_MAX && !normalize(&sa.addr)) {
		len = sa.addr.bytes[PADDED_MAX];
	} else if (sa.any.sa_family == AF_INET || sa.any.sa_family == AF_INET6) {
		hints->addr_format = sa.any.sa_family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
		len = weft_min(len, weft_sockaddr_len(&sa));
	}
	*field = len ? (void *)bytes : NULL;
	*field_len = len;
}

/* Another's plugin may answer whatever it is asked, and with attributes left out. */
static int keep_usable(struct fi_info **answers, enum fi_ep_type type, struct weft_text *why)
{
	for (struct fi_info **place = answers, *info; (info = *place);) {
		if (info->domain_attr && info->tx_attr && info->rx_attr && info->ep_attr &&
		    info->ep_attr->type == type) {
			place = &info->next;
			continue;
		}
		*place = info->next;
		info->next = NULL;
		weft_info_free(info);
	}
	if (*answers)
		return 0;
	weft_text_add(why,
		      "its answers lack attributes, or are not of the type that was asked for");
	return -FI_ENODATA;
}

static int ask_for(struct weft_query *query, enum fi_ep_type type, uint64_t caps,
		   struct fi_info **answers)
{
	struct fi_info *hints = weft_info_alloc();
	char buf[sizeof(query->why)];
	struct weft_text why = weft_text_start(buf, sizeof(buf));
	struct weft_request request = { .node = query->node,
					.service = query->service,
					.flags = query->flags,
					.hints = hints };
	int ret;

	if (!hints)
		return -FI_ENOMEM;
	hints->caps = caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
	hints->ep_attr->type = type;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->control_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
				      FI_MR_PROV_KEY;
	hint_address(hints, query->src, query->src_len, &hints->src_addr, &hints->src_addrlen);
	hint_address(hints, query->dest, query->dest_len, &hints->dest_addr, &hints->dest_addrlen);
	ret = weft_registry_ops.ask(query->lower, request, answers, &why);
	if (!ret)
		ret = keep_usable(answers, type, &why);
	hints->src_addr = NULL;
	hints->dest_addr = NULL;
	weft_info_free(hints);
	if (ret)
		weft_query_decline(query, "%s: %s", query->lower, buf);
	return ret;
}

int layer_ask(struct weft_query *query, enum fi_ep_type type, struct fi_info **answers)
{
	int ret = ask_for(query, type, type == FI_EP_MSG ? FI_MSG | FI_RMA : FI_MSG, answers);

	return ret == -FI_ENODATA && type == FI_EP_MSG ? ask_for(query, type, FI_MSG, answers) :
							 ret;
}

static int make_offer(const struct fi_info *lower, uint32_t protocol, struct fi_info *offer)
{
	uint64_t reach = (lower->caps | lower->domain_attr->caps) & REACH;
	union weft_addr src, dest;
	bool has_src = lower->src_addr &&
		       layer_import(lower, lower->src_addr, lower->src_addrlen, &src);
	bool has_dest = lower->dest_addr &&
			layer_import(lower, lower->dest_addr, lower->dest_addrlen, &dest);

	weft_engine_describe(offer);
	offer->addr_format = weft_layer_has_sockaddrs(lower) ? lower->addr_format :
							       FI_FORMAT_UNSPEC;
	offer->ep_attr->protocol = protocol;
	if (reach == FI_LOCAL_COMM) {
		offer->caps &= ~FI_REMOTE_COMM;
		offer->domain_attr->caps &= ~FI_REMOTE_COMM;
	}
	return weft_info_locate(offer, lower->fabric_attr->name ? lower->fabric_attr->name : "",
				lower->domain_attr->name ? lower->domain_attr->name : "",
				has_src ? &src : NULL, has_dest ? &dest : NULL,
				weft_layer_addr_format(offer)->len);
}

int weft_layer_offer(struct weft_query *query, enum fi_ep_type type, uint32_t protocol,
		     struct fi_info **offers)
{
	struct fi_info *answers = NULL;
	int ret = layer_ask(query, type, &answers);

	for (struct fi_info *at = answers; at && !ret; at = at->next) {
		*offers = weft_info_alloc();
		ret = *offers ? make_offer(at, protocol, *offers) : -FI_ENOMEM;
		offers = ret ? offers : &(*offers)->next;
	}
	weft_info_free(answers);
	return ret;
}
