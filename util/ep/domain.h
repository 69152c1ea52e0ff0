/* SPDX-License-Identifier: BSD-2-Clause */
/* The fabric and the domain. */
#ifndef WEFT_UTIL_EP_DOMAIN_H
#define WEFT_UTIL_EP_DOMAIN_H

#include "util/info/info.h"
#include "util/mr/atomic.h"
#include "util/mr/mr.h"

struct weft_fabric {
	struct fid_fabric fid;
	struct weft_object object;
	const struct weft_provider *provider;
	uint32_t version;		    /* The API version that the application asked for. */
	char *name;			    /* NULL, or in this block of memory. */
	struct weft_encryption *encryption; /* That of the layer that has opened it, or NULL. */
	struct weft_member_list handles;    /* What an fi_info's handle may be. */
	struct fid_ep ep_ops; /* The operation tables that each endpoint's fid starts with. */
};

struct weft_domain {
	struct fid_domain fid;
	struct weft_object object;
	struct weft_fabric *fabric;
	struct fi_info *info;
	struct weft_offered offered;
	struct weft_notation notation;
	struct weft_eq *eq;
	struct weft_progress_domain progress;
	struct weft_regions regions;
	struct weft_lock binding_lock; /* For binding and enabling. It comes before all others. */
	struct weft_lock hub_lock;     /* For opening the hub. */
	struct weft_ep *hub; /* Endpoints with a shared receive context use the hub's lock. */
};

static inline struct weft_fabric *weft_fabric_of(struct fid_fabric *fid)
{
	return weft_container_of(fid, struct weft_fabric, fid);
}

static inline struct weft_domain *weft_domain_of(struct fid_domain *fid)
{
	return weft_container_of(fid, struct weft_domain, fid);
}

/* @transfer_ops is weft_transfer_ops, which the caller hands down from util/post. */
int weft_fabric_open(const struct fid_ep *transfer_ops, const struct weft_provider *provider,
		     const char *name, uint32_t version, struct fid_fabric **fid, void *context);
int weft_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
		     void *context);

/* Note that a layered provider has opened @fid. A fabric of another library is left alone. */
void weft_fabric_mark_lower(struct fid_fabric *fid, struct weft_encryption *encryption);

/* Tell whether the open fabric and domain in @hints, which may be any library's, suit @answer. */
bool weft_open_objects_serve(const struct weft_provider *provider, const struct fi_info *answer,
			     const struct fi_info *hints);
bool weft_domain_serves(struct fid_domain *fid, const struct weft_provider *provider,
			const struct fi_info *answer, bool as_text);

/*
 * The application may have changed an fi_info since it got it. Put @info to the provider again, so
 * that what cannot be honoured is refused and what is missing is filled in. @domain and @offered
 * may be NULL. Return 0 and a new fi_info, whose addresses are never text, or an error, logged.
 */
int weft_fabric_confirm(struct weft_fabric *fabric, const struct weft_domain *domain,
			const struct fi_info *info, struct fi_info **confirmed,
			struct weft_offered *offered);
/* The same for a changed copy of a confirmed fi_info, whose addresses are the provider's own. */
int weft_fabric_reconfirm(struct weft_fabric *fabric, const struct weft_domain *domain,
			  struct fi_info wanted, struct fi_info **confirmed);

/* A device's queues take memory even while empty, so keep to the sizes in @tx and @rx, if given. */
void weft_domain_fit_queues(const struct weft_domain *domain, struct fi_info *confirmed,
			    const struct fi_tx_attr *tx, const struct fi_rx_attr *rx);

/* The key of an endpoint that has @info, borrowed. A passive endpoint's @domain is NULL. */
static inline struct iovec weft_ep_auth_key(const struct fi_info *info,
					    const struct weft_domain *domain)
{
	return weft_auth_key(info, domain ? domain->info : NULL);
}

/* The most elements in one atomic operation, or 0 if it is not offered. @domain may be NULL. */
static inline size_t weft_domain_atomic_count(const struct weft_domain *domain,
					      enum fi_datatype datatype, enum fi_op op,
					      enum weft_atomic_form form)
{
	static const uint64_t flags[] = {
		[WEFT_ATOMIC_FETCH] = FI_FETCH_ATOMIC, [WEFT_ATOMIC_COMPARE] = FI_COMPARE_ATOMIC
	};
	size_t most;

	if (!weft_atomic_is_valid(datatype, op, form))
		return 0;
	most = WEFT_ATOMIC_MAX >> __builtin_ctzl(weft_atomic_size(datatype));
	if (!domain || !domain->regions.device || !domain->regions.device->atomic_count)
		return most;
	return weft_min(most, domain->regions.device->atomic_count(domain->regions.device_state,
								   datatype, op, flags[form]));
}

#endif
