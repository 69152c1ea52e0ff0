/* SPDX-License-Identifier: BSD-2-Clause */
/* The fabric and the domain, and the functions that open what lives in them. */
#ifndef WEFT_UTIL_DOMAIN_H
#define WEFT_UTIL_DOMAIN_H

#include <rdma/fi_domain.h>

#include <weft/provider.h>

#include "util/hash.h"
#include "util/lock.h"
#include "util/object.h"

struct weft_fabric {
	struct fid_fabric fid;
	struct weft_object object;
	const struct weft_provider *provider;
	uint32_t version; /* The API version that the application asked for. */
	char *name;
};

struct weft_domain {
	struct fid_domain fid;
	struct weft_object object;
	struct weft_fabric *fabric;
	struct fi_info *info;
	const struct weft_addr_format *addr_format;
	bool threaded; /* Its objects need their locks. */
	struct weft_eq *eq;

	struct weft_lock mr_lock;
	struct weft_hash regions; /* By key. */
	bool mr_provider_keys;
};

static inline struct weft_fabric *weft_fabric_of(struct fid_fabric *fid)
{
	return weft_container_of(fid, struct weft_fabric, fid);
}

static inline struct weft_domain *weft_domain_of(struct fid_domain *fid)
{
	return weft_container_of(fid, struct weft_domain, fid);
}

int weft_fabric_open(const struct weft_provider *provider, const char *name, uint32_t version,
		     struct fid_fabric **fid, void *context);

/* Tell whether an open object, which may be any library's, can carry an answer of @provider. */
bool weft_fabric_serves(struct fid_fabric *fid, const struct weft_provider *provider,
			const struct fi_info *answer);
bool weft_domain_serves(struct fid_domain *fid, const struct weft_provider *provider,
			const struct fi_info *answer);

/*
 * The application may have changed an fi_info since it got it. Put it to the provider again, so
 * that what cannot be honoured is refused and what is missing is filled in. @domain may be NULL.
 * Return 0 and a new fi_info, or a negative error, logged.
 */
int weft_fabric_confirm(struct weft_fabric *fabric, const struct weft_domain *domain,
			const struct fi_info *info, struct fi_info **confirmed);

int weft_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
		     void *context);

extern const struct fi_ops_mr weft_mr_ops;

#endif
