/* SPDX-License-Identifier: BSD-2-Clause */
#include <string.h>

#include "util/base/words.h"
#include "util/info/info.h"

static struct weft_query make_query(const struct weft_request *request)
{
	struct weft_query query = { .node = request->node, .service = request->service };
	const struct fi_info *hints = request->hints;
	bool named = request->node || request->service;

	query.flags = request->flags & (named ? FI_SOURCE | FI_NUMERICHOST : 0);
	if (hints && hints->src_addr && !(query.flags & FI_SOURCE)) {
		query.src = hints->src_addr;
		query.src_len = hints->src_addrlen;
	}
	if (hints && hints->dest_addr && (!named || query.flags & FI_SOURCE)) {
		query.dest = hints->dest_addr;
		query.dest_len = hints->dest_addrlen;
	}
	return query;
}

/* Replace a hinted address that is text with the one that the provider reads in it. */
static int read_text_address(const struct weft_provider *provider, struct weft_query *query,
			     uint64_t flags, union weft_addr *addr)
{
	const void **bytes = flags ? &query->src : &query->dest;
	size_t *len = flags ? &query->src_len : &query->dest_len;
	struct weft_query inner = { .node = *bytes, .flags = flags, .lower = provider->lower };
	struct fi_info *offers = NULL;
	int ret;

	if (!*bytes)
		return 0;
	if (!memchr(*bytes, '\0', *len) || !strstr(*bytes, "://"))
		return weft_query_decline(query,
					  "a hinted address is not in the form of FI_ADDR_STR");
	ret = provider->offer(&inner, &offers);
	memcpy(query->why, inner.why, sizeof(query->why));
	*len = ret ? 0 : flags ? offers->src_addrlen : offers->dest_addrlen;
	if (*len)
		*bytes = memcpy(addr, flags ? offers->src_addr : offers->dest_addr, *len);
	else if (!ret)
		ret = weft_query_decline(query, "\"%s\" is not its kind of address", inner.node);
	weft_info_free(offers);
	return ret;
}

static int collect_offers(const struct weft_provider *provider, const struct weft_request *request,
			  struct weft_query *query, struct fi_info **offers)
{
	union weft_addr src, dest;
	bool is_text = weft_info_is_text(provider, request->hints);
	int ret = is_text ? read_text_address(provider, query, FI_SOURCE, &src) : 0;

	if (!ret && is_text)
		ret = read_text_address(provider, query, 0, &dest);
	if (!ret)
		ret = provider->offer(query, offers);
	query->src = NULL;
	query->dest = NULL;
	return ret;
}

static bool can_be_text(const struct weft_provider *provider, const struct fi_info *offer,
			const struct weft_request *request, struct weft_text *why)
{
	if (provider->addr_format(offer)->resolve &&
	    (!request->native_format || request->native_format == offer->addr_format))
		return true;
	weft_text_add(why, "addr_format: its addresses cannot be FI_ADDR_STR here");
	return false;
}

/*
 * Hints may name an open fabric and domain. Those of another provider rule out this provider. The
 * provider's own are handed back in the answer, so that the caller shares them.
 */
static bool match_open_objects(const struct weft_provider *provider, struct fi_info *offer,
			       const struct weft_request *request, struct weft_text *why)
{
	const struct fi_info *hints = request->hints;
	struct fid_fabric *fabric = hints ? hints->fabric_attr->fabric : NULL;
	struct fid_domain *domain = hints ? hints->domain_attr->domain : NULL;

	if ((fabric || domain) && !request->open_objects_serve(provider, offer, hints)) {
		weft_text_add(why, "the hints name an open fabric or domain of another kind");
		return false;
	}
	offer->fabric_attr->fabric = fabric;
	offer->domain_attr->domain = domain;
	return true;
}

static bool answer_with(const struct weft_provider *provider, struct fi_info *offer,
			const struct weft_request *request, struct weft_text *why)
{
	const char *fault = weft_offer_fault(provider, offer);

	if (fault) {
		weft_text_add(why, "the provider's offer is faulty: %s", fault);
		return false;
	}
	if (!weft_info_match(offer, request->hints, request->version, why) ||
	    (weft_info_is_text(provider, request->hints) &&
	     !can_be_text(provider, offer, request, why)))
		return false;
	if (request->offered && !request->offered->caps)
		*request->offered = weft_offered_by(offer);
	weft_info_fit(offer, request->hints, request->version);
	if (offer->domain_attr->mr_mode & FI_MR_PROV_KEY)
		offer->domain_attr->mr_mode |= request->mr_mode_with_keys;
	offer->handle = request->hints ? request->hints->handle : NULL;
	offer->fabric_attr->prov_version = weft_provider_version(provider);
	offer->fabric_attr->api_version = request->version;
	return match_open_objects(provider, offer, request, why);
}

/* Offers that fail on the same field share a reason: "wanted A, offered B or C". */
static void add_alternative(struct weft_text *why, const char *reason)
{
	static const char mark[] = ", offered ";
	const char *offered = strstr(reason, mark);
	size_t head = offered ? (size_t)(offered - reason) + strlen(mark) : 0;

	if (!offered || strncmp(why->buf, reason, head) != 0)
		return;
	for (const char *at = why->buf + head; (at = strstr(at, reason + head)); at++)
		if (strchr(" ", at[strlen(reason + head)]))
			return;
	weft_text_add(why, " or %s", reason + head);
}

/* A provider may follow an offer with a lesser one, for applications that refuse its modes. */
static bool is_fallback(const struct fi_info *offer, int mr_mode, const struct fi_info *answer,
			int answer_mr_mode)
{
	return answer && (answer->mode & ~offer->mode || answer_mr_mode & ~mr_mode) &&
	       offer->ep_attr->type == answer->ep_attr->type &&
	       offer->src_addrlen == answer->src_addrlen &&
	       (!offer->src_addrlen ||
		!memcmp(offer->src_addr, answer->src_addr, offer->src_addrlen)) &&
	       !strcmp(offer->domain_attr->name, answer->domain_attr->name);
}

/* Turn the offers that match into answers, and drop the rest. */
static void sift(const struct weft_provider *provider, const struct weft_request *request,
		 struct fi_info **place, struct weft_text *why)
{
	const struct fi_info *last = NULL;
	int nearest = -1, last_mr_mode = 0;

	for (struct fi_info *offer; (offer = *place);) {
		int nearness = weft_offer_fault(provider, offer) ?
				       0 :
				       weft_info_nearness(offer, request->hints);
		int mr_mode = offer->domain_attr->mr_mode; /* An answer may only echo the hint's. */
		char buf[768];
		struct weft_text reason = weft_text_start(buf, sizeof(buf));

		if (answer_with(provider, offer, request, &reason) &&
		    !is_fallback(offer, mr_mode, last, last_mr_mode)) {
			last = offer;
			last_mr_mode = mr_mode;
			place = &offer->next;
			continue;
		}
		if (nearness > nearest) {
			nearest = nearness;
			*why = weft_text_start(why->buf, why->size);
			weft_text_add(why, "%s", buf);
		} else if (nearness == nearest) {
			add_alternative(why, buf);
		}
		*place = offer->next;
		offer->next = NULL;
		weft_info_free(offer);
	}
}

static int write_text_addresses(const struct weft_provider *provider, struct fi_info *answers)
{
	for (struct fi_info *info = answers; info; info = info->next) {
		struct weft_notation text = { provider->addr_format(info), true };

		if (weft_notation_locate(text, info, info->src_addr, info->dest_addr))
			return -FI_ENOMEM;
	}
	return 0;
}

int weft_provider_getinfo(const struct weft_provider *provider, const struct weft_request *request,
			  struct fi_info **answers, struct weft_text *why)
{
	struct weft_query query = make_query(request);
	int ret = weft_settings_explain(provider->settings, why);

	*answers = NULL;
	if (ret)
		return ret;
	query.lower = provider->lower;
	ret = collect_offers(provider, request, &query, answers);
	if (!ret)
		ret = weft_check_encryption(provider, *answers, &query);
	if (ret) {
		weft_info_free(*answers);
		*answers = NULL;
		weft_text_add(why, "%s", query.why[0] ? query.why : weft_strerror(ret));
		return ret;
	}
	sift(provider, request, answers, why);
	if (!*answers) {
		if (query.why[0]) /* The provider has said why it offers less than it might. */
			weft_text_add(why, " (%s)", query.why);
		return -FI_ENODATA;
	}
	ret = weft_auth_echo(*answers, request->hints, request->version);
	if (!ret && weft_info_is_text(provider, request->hints) && !request->native)
		ret = write_text_addresses(provider, *answers);
	if (ret) {
		weft_info_free(*answers);
		*answers = NULL;
	}
	return ret;
}
