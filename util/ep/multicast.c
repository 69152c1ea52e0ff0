/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_join(). A group's fi_addr_t is past every index, so it takes no place in the vector. */
#include <inttypes.h>

#include "util/av/av.h"
#include "util/ep/portal.h"
#include "util/queue/eq.h"

struct group {
	struct fid_mc fid;
	struct weft_list node;
	struct weft_portal *portal;
	union weft_addr addr;
	bool sends;
	void *membership; /* The provider's. */
};

static struct group *find_group(struct weft_ep *ep, fi_addr_t index)
{
	weft_list_for_each(node, &ep->groups) {
		struct group *group = weft_container_of(node, struct group, node);

		if (group->fid.fi_addr == index)
			return group;
	}
	return NULL;
}

int weft_ep_peer(struct weft_ep *ep, fi_addr_t index, union weft_addr *addr)
{
	struct group *group;

	if (weft_likely(!weft_av_get(ep->av, index, addr)))
		return 0;
	group = find_group(ep, index);
	if (!group || !group->sends)
		return weft_refuse(&ep->data_log, FI_EINVAL,
				   "%" PRIu64
				   " is not in the address vector, nor a group joined for sending",
				   index);
	*addr = group->addr;
	return 0;
}

static int group_close(struct fid *fid)
{
	struct group *group = weft_container_of(fid, struct group, fid.fid);
	struct weft_portal *portal = group->portal;
	struct weft_ep *ep = portal->ep;

	weft_ep_lock(ep);
	weft_list_unlink(&group->node);
	ep->ops.leave(ep->impl, group->membership);
	weft_ep_unlock(ep);
	weft_eq_forget(portal->eq, fid);
	weft_object_release(&portal->object);
	free(group);
	return 0;
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(group_close), WEFT_NO_BIND, WEFT_NO_CONTROL };

static int check_join(const struct weft_portal *portal, uint64_t flags)
{
	const struct weft_log *log = &portal->object.log;
	uint64_t caps = weft_portal_info(portal)->caps;

	if (!(portal->ep->offered.caps & FI_MULTICAST))
		return weft_refuse(log, FI_ENOSYS, "not offered: multicast");
	if (weft_check_flags(log, "fi_join", flags, FI_SEND | FI_RECV))
		return -FI_EBADFLAGS;
	if (!(caps & FI_MULTICAST) || flags & ~caps)
		return weft_refuse(
			log, FI_EOPNOTSUPP,
			"the endpoint was opened without FI_MULTICAST, or that direction");
	if (!portal->enabled)
		return weft_refuse(log, FI_EOPBADSTATE, "fi_join: the endpoint is not enabled");
	if (!portal->eq)
		return weft_refuse(log, FI_ENOEQ, "fi_join: the endpoint has no event queue bound");
	return 0;
}

static int enter(struct weft_ep *ep, struct group *group, uint64_t directions)
{
	int ret;

	weft_ep_lock(ep);
	ret = ep->ops.join(ep->impl, &group->addr, directions, &group->membership);
	if (!ret) {
		do
			group->fid.fi_addr = WEFT_AV_SLOTS_MAX +
					     ep->joins++ % (WEFT_AV_SLOTS_MAX - 1);
		while (find_group(ep, group->fid.fi_addr));
		weft_list_append(&ep->groups, &group->node);
	}
	weft_ep_unlock(ep);
	return ret;
}

int weft_group_join(struct fid_ep *fid, const void *bytes, uint64_t flags, struct fid_mc **out,
		    void *context)
{
	struct weft_portal *portal = weft_handle_of(fid)->portal;
	struct weft_ep *ep = portal->ep;
	struct group *group;
	union weft_addr addr;
	int ret = check_join(portal, flags);

	if (ret || (ret = weft_ep_read_name(ep, "fi_join", bytes, WEFT_NAME_MAX, &addr)))
		return ret;
	if (!out)
		return weft_refuse_null(&ep->log, "fi_join", "mc");
	group = malloc(sizeof(*group));
	if (!group)
		return -FI_ENOMEM;
	flags = flags ? flags : weft_portal_info(portal)->caps & (FI_SEND | FI_RECV);
	*group = (struct group){ .fid.fid = { FI_CLASS_MC, context, (struct fi_ops *)&fid_ops },
				 .portal = portal,
				 .addr = addr,
				 .sends = flags & FI_SEND };
	ret = enter(ep, group, flags);
	if (ret) {
		free(group);
		return ret;
	}
	weft_object_hold(&portal->object);
	*out = &group->fid;
	return weft_eq_announce(portal->eq, FI_JOIN_COMPLETE, &group->fid.fid);
}
