/* SPDX-License-Identifier: BSD-2-Clause */
/* The ofi_rxm provider: the engine, on the connections of another provider. */
#include "prov/rxm/rxm.h"

static int offer(struct weft_query *query, struct fi_info **offers)
{
	return weft_layer_offer(query, FI_EP_MSG, FI_PROTO_RXM, offers);
}

extern const struct weft_provider weft_rxm_provider;
const struct weft_provider weft_rxm_provider = {
	.size = sizeof(struct weft_provider),
	.name = "ofi_rxm",
	.link = &weft_rxm_link,
	.offer = offer,
	.addr_format = weft_layer_addr_format,
	.endpoint = weft_engine_endpoint,
};
