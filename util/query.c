/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdarg.h>
#include <stdio.h>

#include "util/domain.h"
#include "util/query.h"

int weft_query_decline(struct weft_query *query, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(query->why, sizeof(query->why), format, args);
	va_end(args);
	return -FI_ENODATA;
}

int weft_query_check_addresses(struct weft_query *query, const struct weft_addr_format *format)
{
	union weft_addr addr;
	const char *fault =
		query->src ? weft_addr_import(format, &addr, query->src, query->src_len) : NULL;

	if (fault)
		return weft_query_decline(query, "src_addr: %s", fault);
	fault = query->dest ? weft_addr_import(format, &addr, query->dest, query->dest_len) : NULL;
	return fault ? weft_query_decline(query, "dest_addr: %s", fault) : 0;
}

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

/*
 * Hints may name an open fabric and domain. Those of another provider rule this one out, and ours
 * are handed back so that the caller shares them.
 */
static bool match_open_objects(const struct weft_provider *provider, struct fi_info *offer,
			       const struct fi_info *hints, struct weft_text *why)
{
	struct fid_fabric *fabric = hints ? hints->fabric_attr->fabric : NULL;
	struct fid_domain *domain = hints ? hints->domain_attr->domain : NULL;

	if ((fabric && !weft_fabric_serves(fabric, provider, offer)) ||
	    (domain && !weft_domain_serves(domain, provider, offer))) {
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
	if (!weft_info_match(offer, request->hints, request->version, why))
		return false;
	weft_info_fit(offer, request->hints, request->version);
	offer->fabric_attr->prov_version = WEFT_PROVIDER_VERSION;
	offer->fabric_attr->api_version = request->version;
	return match_open_objects(provider, offer, request->hints, why);
}

int weft_provider_getinfo(const struct weft_provider *provider, const struct weft_request *request,
			  struct fi_info **answers, struct weft_text *why)
{
	struct weft_query query = make_query(request);
	struct weft_text unheard = weft_text_start((char[1]){ 0 }, 1);
	struct fi_info **place = answers;
	int ret = weft_settings_check(provider->settings);

	*answers = NULL;
	if (ret) {
		weft_text_add(why, "a setting is not valid");
		return ret;
	}
	ret = provider->offer(&query, answers);
	if (ret) {
		weft_info_free(*answers);
		*answers = NULL;
		weft_text_add(why, "%s", query.why[0] ? query.why : weft_strerror(ret));
		return ret;
	}
	while (*place) {
		struct fi_info *offer = *place;

		if (answer_with(provider, offer, request, why)) {
			place = &offer->next;
			continue;
		}
		why = &unheard; /* The best offer's reason stands for them all. */
		*place = offer->next;
		offer->next = NULL;
		weft_info_free(offer);
	}
	return *answers ? 0 : -FI_ENODATA;
}
