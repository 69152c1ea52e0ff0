/* SPDX-License-Identifier: BSD-2-Clause */
/* The ofi_rxd provider: the engine, on the datagrams of another provider. */
#include "prov/rxd/rxd.h"

static int offer(struct weft_query *query, struct fi_info **offers)
{
	return weft_layer_offer(query, FI_EP_DGRAM, FI_PROTO_RXD, offers);
}

extern const struct weft_provider weft_rxd_provider;
const struct weft_provider weft_rxd_provider = {
	.size = sizeof(struct weft_provider),
	.name = "ofi_rxd",
	.link = &weft_rxd_link,
	.offer = offer,
	.addr_format = weft_layer_addr_format,
	.endpoint = weft_engine_endpoint_upgradable,
};
