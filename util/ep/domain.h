/* SPDX-License-Identifier: BSD-2-Clause */
/* The fabric and the domain, and the functions that open what lives in them. */
#ifndef WEFT_UTIL_DOMAIN_H
#define WEFT_UTIL_DOMAIN_H

#include <rdma/fi_domain.h>

#include <weft/provider.h>

#include "util/base/hash.h"
#include "util/base/lock.h"
#include "util/base/members.h"
#include "util/info/info.h"
#include "util/info/notation.h"
#include "util/object/object.h"
#include "util/queue/trigger.h"

struct weft_collector;

struct weft_fabric {
	struct fid_fabric fid;
	struct weft_object object;
	const struct weft_provider *provider;
	uint32_t version; /* The API version that the application asked for. */
	char *name;
	bool is_lower;		    /* A layer has opened it, and not the application. */
	struct weft_roster handles; /* The fids that an fi_info's handle may be: see passive.c. */
};

struct weft_domain {
	struct fid_domain fid;
	struct weft_object object;
	struct weft_fabric *fabric;
	struct fi_info *info;
	const struct weft_domain_ops *device; /* The provider's, once it has opened the state. */
	void *state;
	struct weft_offered offered;
	struct weft_notation notation;
	/* The lock that its objects share. NULL if each has a mutex, for data calls that overlap.
	 */
	struct weft_biased_lock *biased;
	struct weft_biased_lock biased_lock;
	struct weft_eq *eq;
	bool announces_regions; /* To that queue. */
	struct weft_triggers triggers;

	struct weft_lock roster_lock;
	struct weft_roster endpoints; /* Those that are enabled. */
	struct weft_roster drivers;   /* Collectors that drive them all. */
	struct weft_progress *progress;

	struct weft_lock hub_lock; /* For making it. */
	struct weft_ep *hub;	   /* Its lock is also that of endpoints with a shared context. */

	struct weft_lock mr_lock;
	struct weft_hash regions; /* By key. */
	bool mr_provider_keys, mr_virtual_addresses;
	bool mr_is_pinnable; /* The keys are ours, and a region keeps its pages, so a NIC may have
				it. */
};

static inline struct weft_fabric *weft_fabric_of(struct fid_fabric *fid)
{
	return weft_container_of(fid, struct weft_fabric, fid);
}

static inline struct weft_domain *weft_domain_of(struct fid_domain *fid)
{
	return weft_container_of(fid, struct weft_domain, fid);
}

/* Hold off data calls under FI_THREAD_DOMAIN, whose fast paths check less than the others. */
static inline void weft_domain_exclude(struct weft_domain *domain)
{
	if (domain && domain->biased)
		weft_lock(&domain->roster_lock);
}

static inline void weft_domain_admit(struct weft_domain *domain)
{
	if (domain && domain->biased)
		weft_unlock(&domain->roster_lock);
}

/* The format that the application sees. */
static inline uint32_t weft_domain_addr_format(const struct weft_domain *domain)
{
	return domain->notation.is_text ? FI_ADDR_STR : domain->info->addr_format;
}

int weft_fabric_open(const struct weft_provider *provider, const char *name, uint32_t version,
		     struct fid_fabric **fid, void *context);

/* Say of any library's fabric that a layer has opened it. */
void weft_fabric_mark_lower(struct fid_fabric *fid);

/* Tell whether an open object, which may be any library's, can carry an answer of @provider. */
bool weft_fabric_serves(struct fid_fabric *fid, const struct weft_provider *provider,
			const struct fi_info *answer);
bool weft_domain_serves(struct fid_domain *fid, const struct weft_provider *provider,
			const struct fi_info *answer, bool as_text);

/* Tell whether the domain has the locks and the thread that such an endpoint relies on. */
bool weft_domain_honours(const struct weft_domain *domain, const struct fi_info *info);

/* A device's queues take memory while empty, so keep to the sizes asked. Either may be NULL. */
void weft_domain_fit_queues(const struct weft_domain *domain, struct fi_info *confirmed,
			    const struct fi_tx_attr *tx, const struct fi_rx_attr *rx);

/*
 * The application may have changed an fi_info since it got it. Put it to the provider again, so
 * that what cannot be honoured is refused and what is missing is filled in. @domain and
 * @offered may be NULL.
 * Return 0 and a new fi_info, whose addresses are never text, or a negative error, logged.
 */
int weft_fabric_confirm(struct weft_fabric *fabric, const struct weft_domain *domain,
			const struct fi_info *info, struct fi_info **confirmed,
			struct weft_offered *offered);

int weft_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
		     void *context);

/* drivers.c: enabled endpoints, and the collectors that drive all of them. Errors are logged. */
int weft_domain_add_endpoint(struct weft_domain *domain, struct weft_ep *ep);
/* The first of an endpoint's two steps out: it is no longer driven, but still told of regions. */
void weft_domain_retire_endpoint(struct weft_domain *domain, struct weft_ep *ep);
void weft_domain_remove_endpoint(struct weft_domain *domain, struct weft_ep *ep);
/* Either may be repeated. */
int weft_domain_add_driver(struct weft_domain *domain, struct weft_collector *collector);
void weft_domain_remove_driver(struct weft_domain *domain, struct weft_collector *collector);

/* progress.c: the thread behind FI_PROGRESS_AUTO. A domain that has none may be stopped too. */
int weft_progress_start(struct weft_domain *domain);
void weft_progress_stop(struct weft_domain *domain);

/* mr.c */
extern const struct fi_ops_mr weft_mr_ops;
int weft_mr_map_raw(struct weft_domain *domain, const struct fi_mr_map_raw *map);

struct weft_mr_view {
	const struct weft_mr *region;
	struct iovec memory;
	uint64_t base, rights;
	bool is_counted;
};

/*
 * Find a region to lend to a device, under an endpoint's lock. Return 0, -FI_ENOKEY, or -FI_ENOSYS
 * if what has that key can never be lent.
 */
int weft_mr_view(struct weft_domain *domain, uint64_t key, struct weft_mr_view *view);

#endif
