/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A domain's enabled endpoints, and the collectors that drive all of them: its progress thread, a
 * layer's CQ, and counters that are moved through a region or by deferred work, which may be any
 * endpoint's doing.
 */
#include "util/ep/ep.h"
#include "util/queue/progress_set.h"

/* The loops below stop at the first failure, and are undone from there. */
static void detach_drivers(struct weft_domain *domain, struct weft_ep *ep, size_t count)
{
	while (count)
		weft_collector_detach(domain->drivers.members[--count], ep);
}

static void detach_endpoints(struct weft_domain *domain, struct weft_collector *collector,
			     size_t count)
{
	while (count) {
		struct weft_ep *ep = domain->endpoints.members[--count];

		if (!ep->retired)
			weft_collector_detach(collector, ep);
	}
}

int weft_domain_add_endpoint(struct weft_domain *domain, struct weft_ep *ep)
{
	size_t done = 0;
	int ret = 0;

	weft_lock(&domain->roster_lock);
	while (done < domain->drivers.count &&
	       !(ret = weft_collector_attach(domain->drivers.members[done], ep)))
		done++;
	if (ret || (ret = weft_roster_add(&domain->endpoints, ep)))
		detach_drivers(domain, ep, done);
	weft_unlock(&domain->roster_lock);
	return ret;
}

void weft_domain_retire_endpoint(struct weft_domain *domain, struct weft_ep *ep)
{
	weft_lock(&domain->roster_lock);
	detach_drivers(domain, ep, domain->drivers.count);
	ep->retired = true;
	weft_unlock(&domain->roster_lock);
}

void weft_domain_remove_endpoint(struct weft_domain *domain, struct weft_ep *ep)
{
	weft_lock(&domain->roster_lock);
	weft_roster_remove(&domain->endpoints, ep);
	weft_unlock(&domain->roster_lock);
}

static int add_driver(struct weft_domain *domain, struct weft_collector *collector)
{
	size_t done = 0;
	int ret = 0;

	for (; done < domain->endpoints.count; done++) {
		struct weft_ep *ep = domain->endpoints.members[done];

		if (!ep->retired && (ret = weft_collector_attach(collector, ep)))
			break;
	}
	if (ret || (ret = weft_roster_add(&domain->drivers, collector)))
		detach_endpoints(domain, collector, done);
	return ret;
}

int weft_domain_add_driver(struct weft_domain *domain, struct weft_collector *collector)
{
	int ret;

	weft_lock(&domain->roster_lock);
	ret = weft_roster_has(&domain->drivers, collector) ? 0 : add_driver(domain, collector);
	weft_unlock(&domain->roster_lock);
	return ret;
}

void weft_domain_remove_driver(struct weft_domain *domain, struct weft_collector *collector)
{
	weft_lock(&domain->roster_lock);
	if (weft_roster_remove(&domain->drivers, collector))
		detach_endpoints(domain, collector, domain->endpoints.count);
	weft_unlock(&domain->roster_lock);
}
