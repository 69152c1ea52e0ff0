/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ofi_mrail provider: the engine, on several rails. An endpoint's address is its first rail's,
 * and a peer learns the others when it connects, so the address is as short for eight as for one.
 */
#include <weft/net.h>

#include "prov/mrail/mrail.h"

/* An address that the application names is the first rail's. A wildcard keeps only its port. */
static int offer(struct weft_query *query, struct fi_info **offers)
{
	struct weft_query first = *query;
	union weft_sockaddr *src, rail;
	struct mrail_config config;
	int ret = mrail_read_config(query, &config);

	if (ret)
		return ret;
	rail.addr = config.rails[0];
	first.lower = config.lower;
	if (!first.src && !(first.flags & FI_SOURCE) && !weft_is_zero(&rail, sizeof(rail))) {
		first.src = &rail;
		first.src_len = sizeof(rail.addr);
	}
	ret = weft_layer_offer(&first, config.type, FI_PROTO_MRAIL, offers);
	memcpy(query->why, first.why, sizeof(query->why));
	if (ret)
		return ret;
	weft_info_free((*offers)->next);
	(*offers)->next = NULL;
	src = (*offers)->addr_format ? (*offers)->src_addr : NULL;
	if (src && src->any.sa_family == rail.any.sa_family && weft_sockaddr_is_wildcard(src)) {
		weft_sockaddr_set_port(&rail, weft_sockaddr_port(src));
		memcpy(src, &rail, weft_sockaddr_len(&rail));
	}
	return 0;
}

extern const struct weft_provider weft_mrail_provider;
const struct weft_provider weft_mrail_provider = {
	.size = sizeof(struct weft_provider),
	.name = "ofi_mrail",
	.settings = weft_mrail_settings,
	.link = &weft_mrail_link,
	.offer = offer,
	.addr_format = weft_layer_addr_format,
	.endpoint = weft_engine_endpoint,
	.encrypts = true, /* It has offers only if the provider of its rails has. */
};
