/* SPDX-License-Identifier: BSD-2-Clause */
/* The ofi_rxm provider: the engine, on the connections of another provider. */
#include "prov/rxm/rxm.h"

static int offer(struct weft_query *query, struct fi_info **offers)
{
	return weft_layer_offer(query, FI_EP_MSG, FI_PROTO_RXM, offers);
}

static const struct weft_setting *const settings[] = { &weft_rxm_ring_slots,
						       &weft_rxm_ring_slot_size,
						       &weft_rxm_segment_size, NULL };

extern const struct weft_provider weft_rxm_provider;
const struct weft_provider weft_rxm_provider = {
	.size = sizeof(struct weft_provider),
	.name = "ofi_rxm",
	.settings = settings,
	.link = &weft_rxm_link,
	.offer = offer,
	.addr_format = weft_layer_addr_format,
	.endpoint = weft_engine_endpoint_upgradable,
	.has_firewall_addr = true,
};
