/* SPDX-License-Identifier: BSD-2-Clause */
/* The weft provider: the engine over the links of shm, verbs and tcp, preferred in that order. */
#include <string.h>

#include <weft/layer.h>

#include "prov/weft/address.h"

#define PROTOCOL_WEFT (1U << 31 | ADDRESS_MARK)

static int check_link_settings(struct weft_query *query, const char *link)
{
	for (const struct weft_setting *const *at = weft_provider_find(link)->settings; *at; at++)
		if (address_allows(link) &&
		    weft_settings_check((const struct weft_setting *[]){ *at, NULL }))
			return weft_query_decline(query, "%s is not valid", (*at)->name);
	return 0;
}

/* An endpoint does without verbs if verbs has no offer. A wrong setting must not cause that. */
static int check_verbs(struct weft_query *query)
{
	struct weft_query inner = { .lower = "verbs" };
	struct fi_info *offers = NULL;
	int ret;

	if (!weft_setting_text(&(struct weft_setting){ .name = "FI_VERBS_IFACE" }) ||
	    !address_allows("verbs") || !address_allows("tcp") || !weft_provider_find("verbs"))
		return 0;
	ret = weft_layer_offer(&inner, FI_EP_MSG, 0, &offers);
	weft_info_free(offers);
	if (ret != -FI_EINVAL)
		return 0;
	weft_query_decline(query, "%s", inner.why);
	return ret;
}

static int check_links(struct weft_query *query)
{
	if (!weft_words_among(weft_setting_text(&address_links_setting), "self shm verbs tcp") ||
	    !weft_words_are_clear(weft_setting_text(&address_links_setting)) ||
	    (!address_allows("shm") && !address_allows("tcp"))) {
		weft_query_decline(query, "%s is not valid", address_links_setting.name);
		return weft_setting_reject(
			&address_links_setting,
			"a list of shm, verbs and tcp that leaves shm, tcp or both");
	}
	if (check_link_settings(query, "shm") || check_link_settings(query, "tcp"))
		return -FI_EINVAL;
	return check_verbs(query);
}

static const struct weft_addr_format *addr_format(const struct fi_info *info)
{
	return &address_format;
}

static bool has_tcp(const struct address *address)
{
	return address_tcp(address).any.sa_family;
}

static void take_socket(struct address *address, const void *bytes, size_t len)
{
	union weft_sockaddr sa = { 0 };

	memcpy(&sa, bytes, len);
	address_set_tcp(address, &sa);
}

/* Put the query to tcp, and fill in the tcp parts from its best offer. */
static int ask_tcp(struct weft_query *query, struct address *src, struct address *dest)
{
	union weft_sockaddr source = address_tcp(src);
	struct weft_query inner = { .node = query->node,
				    .service = query->service,
				    .flags = query->flags };
	struct fi_info *offers = NULL;
	int ret;

	if (source.any.sa_family) {
		inner.src = &source;
		inner.src_len = sizeof(source);
	}
	ret = weft_provider_find("tcp")->offer(&inner, &offers);
	/* The address that was the best when the application first asked may have gone since. */
	if (ret == -FI_ENODATA && inner.src && !weft_sockaddr_port(&source) &&
	    address_is_everywhere(src)) {
		inner.src = NULL;
		inner.why[0] = '\0';
		ret = weft_provider_find("tcp")->offer(&inner, &offers);
	}
	if (!ret)
		take_socket(src, offers->src_addr, offers->src_addrlen);
	if (!ret && offers->dest_addr)
		take_socket(dest, offers->dest_addr, offers->dest_addrlen);
	weft_info_free(offers);
	memcpy(query->why, inner.why, sizeof(query->why));
	return ret;
}

static int find_addresses(struct weft_query *query, struct address *src, struct address *dest)
{
	bool named = query->node || query->service;
	int ret = address_allows("tcp") ? ask_tcp(query, src, dest) :
					  weft_query_decline(query, "%s leaves tcp out",
							     address_links_setting.name);

	/* A host with no network still has shm. */
	if (ret == -FI_ENODATA && !named && address_allows("shm") && !has_tcp(src))
		return 0;
	if (ret == -FI_ENODATA && !address_allows("tcp"))
		return weft_query_decline(query, "that address needs tcp, which %s leaves out",
					  address_links_setting.name);
	if (ret || !named)
		return ret;
	return query->flags & FI_SOURCE ? address_name_by_service(src, query->node) :
					  address_name_by_service(dest, false);
}

static int offer(struct weft_query *query, struct fi_info **offers)
{
	struct address src = ADDRESS_EMPTY, dest = src;
	bool has_dest = query->dest ||
			((query->node || query->service) && !(query->flags & FI_SOURCE));
	int ret = check_links(query);

	if (!ret)
		ret = weft_query_check_addresses(query, &address_format);
	if (ret)
		return ret;
	if (query->src)
		memcpy(&src, query->src, sizeof(src));
	if (query->dest)
		memcpy(&dest, query->dest, sizeof(dest));
	if (address_is_printed(query)) {
		struct address *named = query->flags & FI_SOURCE ? &src : &dest;

		ret = address_parse(query, named);
		query->node = NULL;
		query->service = NULL;
	}
	if (ret || (ret = find_addresses(query, &src, &dest)))
		return ret;
	*offers = weft_info_alloc();
	if (!*offers)
		return -FI_ENOMEM;
	weft_engine_describe(*offers);
	(*offers)->ep_attr->protocol = PROTOCOL_WEFT;
	if (!has_tcp(&src)) {
		(*offers)->caps &= ~FI_REMOTE_COMM;
		(*offers)->domain_attr->caps &= ~FI_REMOTE_COMM;
	}
	return weft_info_locate(*offers, "weft", "weft", &src, has_dest ? &dest : NULL,
				sizeof(src));
}

/* Return 1 or 0. A shortage is an error, or it would leave the endpoint on tcp for life. */
static int has_verbs(void)
{
	struct weft_query query = { .lower = "verbs" };
	struct fi_info *offers = NULL;
	int ret;

	if (!address_allows("verbs") || !weft_provider_find("verbs"))
		return 0;
	ret = weft_layer_offer(&query, FI_EP_MSG, 0, &offers);
	weft_info_free(offers);
	return ret == -FI_ENOMEM || ret == -FI_EMFILE ? ret : !ret;
}

static int endpoint(struct weft_ep *ep)
{
	struct address *name = weft_ep_info(ep)->src_addr;
	struct weft_route routes[3];
	size_t count = 0;
	int ret = has_tcp(name) ? has_verbs() : 0;

	if (ret < 0)
		return weft_refuse(weft_ep_log(ep), -ret, "cannot look for an RDMA device: %s",
				   weft_strerror(-ret));
	if (!(name->flags & ADDRESS_FROM_SERVICE) && weft_is_zero(name->shm, sizeof(name->shm)))
		address_draw_secret(name);
	if (address_allows("shm"))
		routes[count++] = (struct weft_route){ .link = weft_provider_find("shm")->link,
						       .offset = offsetof(struct address, shm),
						       .len = sizeof(name->shm) };
	if (ret)
		routes[count++] = (struct weft_route){ .link = weft_provider_find("ofi_rxm")->link,
						       .unpack = address_unpack_verbs,
						       .pack = address_pack_verbs,
						       .lower = "verbs" };
	if (has_tcp(name))
		routes[count++] = (struct weft_route){ .link = weft_provider_find("tcp")->link,
						       .is_everywhere = address_is_everywhere(name),
						       .unpack = address_unpack_tcp,
						       .pack = address_pack_tcp };
	ret = weft_engine_open_private(ep, routes, count);
	/* A filter or a limit forbids shared memory for good, so the network has to do. */
	if ((ret == -EPERM || ret == -FI_ENOSYS || ret == -EFBIG) && count > 1 &&
	    address_allows("shm"))
		ret = weft_engine_open_private(ep, routes + 1, count - 1);
	return ret;
}

static const struct weft_setting *const settings[] = { &address_links_setting, NULL };

extern const struct weft_provider weft_weft_provider;
const struct weft_provider weft_weft_provider = {
	.size = sizeof(struct weft_provider),
	.name = "weft",
	.settings = settings,
	.offer = offer,
	.addr_format = addr_format,
	.endpoint = endpoint,
	.encrypts = true,
	.has_firewall_addr = true,
};
