/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_LAYER_OFFER_H
#define WEFT_LAYER_OFFER_H

#include <weft/layer.h>

/* The lower provider's answers to a query whose addresses are the layer's. Return as an offer does.
 */
int layer_ask(struct weft_query *query, enum fi_ep_type type, struct fi_info **answers);

/* Make the layer's address of one that the provider behind @lower gave. Return whether it is one.
 */
bool layer_import(const struct fi_info *lower, const void *bytes, size_t len,
		  union weft_addr *addr);

#endif
