/* SPDX-License-Identifier: BSD-2-Clause */
/* What the files of src/link share, and the table by which they reach the registry above them. */
#ifndef WEFT_LINK_LINK_H
#define WEFT_LINK_LINK_H

#include <weft/layer.h>

#include "util/info/info.h"

struct weft_registry_ops {
	/* As weft_provider_find(). */
	const struct weft_provider *(*find)(const char *name);
	/* Put a request to the one provider that is to lie under a layer. */
	int (*ask)(const char *name, struct weft_request request, struct fi_info **answers,
		   struct weft_text *why);
	/* As fi_fabric(). */
	int (*fabric)(const struct fi_fabric_attr *attr, enum weft_abi abi,
		      struct fid_fabric **fabric, void *context);
};

/* The core defines it. No constructor hands it down, since another library's might call first. */
extern const struct weft_registry_ops weft_registry_ops;

/* Put a query that has the layer's addresses to the lower provider. Return as an offer does. */
int layer_ask(struct weft_query *query, enum fi_ep_type type, struct fi_info **answers);

/* Make the layer's address of one that the provider of @lower gave. Return false if it is none. */
bool layer_import(const struct fi_info *lower, const void *bytes, size_t len,
		  union weft_addr *addr);

#endif
