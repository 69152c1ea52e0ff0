/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>
#include <string.h>

#include "util/ep/portal.h"
#include "util/queue/eq.h"

static int fabric_close(struct fid *fid)
{
	return weft_object_free(&weft_container_of(fid, struct weft_fabric, fid.fid)->object,
				"fabric", fid);
}

static int open_eq(struct fid_fabric *fid, struct fi_eq_attr *attr, struct fid_eq **eq,
		   void *context)
{
	return weft_eq_open(&weft_fabric_of(fid)->object, weft_fabric_of(fid)->version, attr, eq,
			    context);
}

static int open_wait_set(struct fid_fabric *fid, struct fi_wait_attr *attr, struct fid_wait **set)
{
	return weft_wait_set_open(&weft_fabric_of(fid)->object, attr, set);
}

static int trywait(struct fid_fabric *fid, struct fid **fids, int count)
{
	return weft_trywait(&weft_fabric_of(fid)->object.log, fids, count);
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(fabric_close), WEFT_NO_BIND, WEFT_NO_CONTROL };

static const struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = weft_domain_open,
	.eq_open = open_eq,
	.wait_open = open_wait_set,
	.trywait = trywait,
	.passive_ep = weft_passive_open,
};

int weft_fabric_open(const struct fid_ep *transfer_ops, const struct weft_provider *provider,
		     const char *name, uint32_t version, struct fid_fabric **fid, void *context)
{
	size_t name_size = name ? strlen(name) + 1 : 0;
	struct weft_fabric *fabric = calloc(1, sizeof(*fabric) + name_size);

	if (!fabric)
		return -FI_ENOMEM;
	fabric->name = name ? memcpy(fabric + 1, name, name_size) : NULL;
	fabric->object.log = (struct weft_log){ provider->name, FI_LOG_FABRIC };
	fabric->provider = provider;
	fabric->version = version;
	fabric->ep_ops = weft_handle_ops(transfer_ops);
	fabric->fid.api_version = version;
	fabric->fid.ops = (struct fi_ops_fabric *)&fabric_ops;
	weft_object_publish(&fabric->object, &fabric->fid.fid, FI_CLASS_FABRIC, &fid_ops, context);
	*fid = &fabric->fid;
	return 0;
}

void weft_fabric_mark_lower(struct fid_fabric *fid, struct weft_encryption *encryption)
{
	if (fid->fid.ops != &fid_ops)
		return;
	weft_fabric_of(fid)->object.is_lower = true;
	weft_fabric_of(fid)->encryption = encryption;
}

static bool fabric_serves(struct fid_fabric *fid, const struct weft_provider *provider,
			  const struct fi_info *answer)
{
	struct weft_fabric *fabric = weft_fabric_of(fid);

	return fid->fid.ops == &fid_ops && fabric->provider == provider &&
	       (!fabric->name || !strcmp(fabric->name, answer->fabric_attr->name));
}

bool weft_open_objects_serve(const struct weft_provider *provider, const struct fi_info *answer,
			     const struct fi_info *hints)
{
	struct fid_fabric *fabric = hints->fabric_attr->fabric;
	struct fid_domain *domain = hints->domain_attr->domain;

	return (!fabric || fabric_serves(fabric, provider, answer)) &&
	       (!domain ||
		weft_domain_serves(domain, provider, answer, weft_info_is_text(provider, hints)));
}
