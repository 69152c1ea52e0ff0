/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_QUERY_H
#define WEFT_UTIL_QUERY_H

#include "util/info/info.h"

/* The arguments of fi_getinfo(). The hints come from weft_info_copy_hints(), or are NULL. */
struct weft_request {
	uint32_t version;
	const char *node, *service;
	uint64_t flags;
	const struct fi_info *hints;
	uint64_t tx_mode; /* 0, or WEFT_MODE_LOCAL_SENDS for the answers. */
	/* For FI_ADDR_STR hints: answer in the provider's own format, and if set only in this. */
	bool native;
	uint32_t native_format;
	struct weft_offered *offered; /* Optional, and zeroed: describes the first answer. */
	/* Needed if the hints name an open fabric or domain: see weft_open_objects_serve(). */
	bool (*open_objects_serve)(const struct weft_provider *provider,
				   const struct fi_info *answer, const struct fi_info *hints);
};

static inline uint32_t weft_provider_version(const struct weft_provider *provider)
{
	return provider->version ? provider->version : WEFT_PROVIDER_VERSION;
}

/*
 * Answer fi_getinfo() for one provider; prov_name is left to the caller.
 * Return 0, or a negative error with its reason in @why.
 */
int weft_provider_getinfo(const struct weft_provider *provider, const struct weft_request *request,
			  struct fi_info **answers, struct weft_text *why);

#endif
