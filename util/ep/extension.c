/* SPDX-License-Identifier: BSD-2-Clause */
/* What a provider on the kit may know of a portal, and how its extensions get in. */
#include "util/ep/portal.h"

void **weft_portal_state(struct weft_portal *portal)
{
	return &portal->state;
}

const struct fi_info *weft_portal_attributes(const struct weft_portal *portal)
{
	return weft_portal_info(portal);
}

struct weft_portal *weft_portal_receiver(struct weft_portal *portal)
{
	return portal->role == WEFT_ROLE_SHARED_RX ? portal : portal->shared_rx;
}

bool weft_portal_is_counted(const struct weft_portal *portal, uint64_t flags)
{
	return flags & WEFT_OP_WORK || weft_portal_counter(portal, flags);
}

struct weft_portal *weft_portal_enter(struct fid_ep *fid, const char *provider, void **impl)
{
	struct weft_portal *portal = fid ? weft_portal_of(&fid->fid) : NULL;

	if (!portal || strcmp(portal->ep->log.provider, provider) != 0)
		return NULL;
	weft_ep_lock(portal->ep);
	*impl = portal->ep->impl;
	return portal;
}
