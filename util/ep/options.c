/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getopt() and fi_setopt(). */
#include <weft/options.h>

#include "util/ep/portal.h"

/* Read an option that is a size_t. */
static bool read_option(const struct weft_portal *portal, int level, int name, size_t *value)
{
	const struct fi_info *info = weft_portal_info(portal);

	switch (level == FI_OPT_ENDPOINT ? name : -1) {
	case FI_OPT_MIN_MULTI_RECV:
		*value = portal->min_multi_recv;
		return portal->ep->offered.caps & FI_MULTI_RECV;
	case FI_OPT_CM_DATA_SIZE:
		*value = weft_ep_cm_data_size(portal->ep);
		return info->ep_attr->type == FI_EP_MSG;
	case FI_OPT_TX_SIZE:
		*value = info->tx_attr->size;
		return true;
	case FI_OPT_RX_SIZE:
		*value = info->rx_attr->size;
		return true;
	case WEFT_OPT_MAX_ATOMIC_SIZE:
		*value = sizeof(uint64_t) * weft_domain_atomic_count(portal->ep->domain, FI_UINT64,
								     FI_SUM, WEFT_ATOMIC_FETCH);
		return portal->ep->offered.caps & FI_ATOMIC;
	case WEFT_OPT_MAX_MSG_SIZE ... WEFT_OPT_MAX_RMA_SIZE:
		*value = info->ep_attr->max_msg_size;
		return true;
	case WEFT_OPT_INJECT_MSG_SIZE ... WEFT_OPT_INJECT_ATOMIC_SIZE:
		*value = info->tx_attr->inject_size;
		return true;
	default:
		return false;
	}
}

static int refuse_option(const struct weft_portal *portal, int level, int name)
{
	return weft_refuse(&portal->object.log, FI_ENOPROTOOPT,
			   "there is no option %d at level %d for this call", name, level);
}

static bool is_report_option(const struct weft_portal *portal, int level, int name)
{
	return level == FI_OPT_ENDPOINT && name == WEFT_OPT_REPORT_UNREACHABLE &&
	       portal->ep->ops.report_unreachable;
}

static int give(const struct weft_portal *portal, const void *found, size_t size, void *value,
		size_t *len)
{
	size_t room = len ? *len : 0;

	if (!len || (room && !value))
		return weft_refuse_null(&portal->object.log, "fi_getopt", "optval or optlen");
	*len = size;
	if (room < size)
		return -FI_ETOOSMALL;
	memcpy(value, found, size);
	return 0;
}

const struct weft_setting weft_firewall_setting = {
	.name = "FI_TCP_FIREWALL_ADDR",
	.type = WEFT_SETTING_BOOL,
	.help = "What FI_OPT_FIREWALL_ADDR tells the application: that peers cannot connect to this host.",
};

/* The option is a bool, but libfabric's tcp gives an int, and takes no less room than that. */
static int give_firewall_addr(const struct weft_portal *portal, void *value, size_t *len)
{
	uint64_t is_set;

	if (weft_setting_number(&weft_firewall_setting, &is_set))
		return -FI_EINVAL;
	if (len && *len >= sizeof(int))
		return give(portal, &(int){ !!is_set }, sizeof(int), value, len);
	return give(portal, &(bool){ is_set }, sizeof(bool), value, len);
}

int weft_getopt(fid_t fid, int level, int name, void *value, size_t *len)
{
	struct weft_portal *portal = weft_portal_from(fid);
	size_t found;

	if (is_report_option(portal, level, name))
		return give(portal, &portal->ep->reports_unreachable, sizeof(bool), value, len);
	if (level == FI_OPT_ENDPOINT && name == WEFT_OPT_FIREWALL_ADDR &&
	    portal->ep->kind == WEFT_EP_ADDRESSED &&
	    portal->ep->fabric->provider->has_firewall_addr)
		return give_firewall_addr(portal, value, len);
	if (!read_option(portal, level, name, &found))
		return refuse_option(portal, level, name);
	return give(portal, &found, sizeof(found), value, len);
}

static int set_reports(struct weft_ep *ep, bool wanted)
{
	int ret;

	weft_ep_lock(ep);
	ret = ep->ops.report_unreachable(ep->impl, wanted);
	if (!ret)
		ep->reports_unreachable = wanted;
	weft_ep_unlock(ep);
	return ret;
}

/* No link of a hub's shares memory, so a connected endpoint can do without it at any time. */
static int permit_shared_memory(struct weft_ep *ep, bool permitted)
{
	if (permitted == !ep->forbids_shared_memory)
		return 0;
	if ((ep->offered.caps & (FI_LOCAL_COMM | FI_REMOTE_COMM)) == FI_LOCAL_COMM)
		return weft_refuse(
			&ep->log, FI_EOPNOTSUPP,
			"FI_OPT_SHARED_MEMORY_PERMITTED: this endpoint reaches only its host, and has no other way");
	if (ep->kind != WEFT_EP_ADDRESSED)
		return 0;
	if (ep->worker.enabled)
		return weft_refuse(&ep->log, FI_EOPBADSTATE,
				   "FI_OPT_SHARED_MEMORY_PERMITTED must be set before fi_enable");
	ep->forbids_shared_memory = !permitted;
	return 0;
}

static int set_bool(struct weft_ep *ep, int name, const void *value, size_t len,
		    int (*set)(struct weft_ep *ep, bool wanted))
{
	if (!value || len != sizeof(bool))
		return weft_refuse(&ep->log, FI_EINVAL, "option %d is a bool", name);
	return set(ep, !weft_is_zero(value, len));
}

/* Setting a size is only the application's promise to keep to it, and changes nothing here. */
int weft_setopt(fid_t fid, int level, int name, const void *value, size_t len)
{
	struct weft_portal *portal = weft_portal_from(fid);
	size_t limit, wanted;

	if (is_report_option(portal, level, name))
		return set_bool(portal->ep, name, value, len, set_reports);
	if (level == FI_OPT_ENDPOINT && name == WEFT_OPT_SHARED_MEMORY_PERMITTED)
		return set_bool(weft_ep_first(portal->ep), name, value, len, permit_shared_memory);
	/* These apply only under FI_BUFFERED_RECV, a mode that no provider here asks for. */
	if (level == FI_OPT_ENDPOINT &&
	    (name == FI_OPT_BUFFERED_MIN || name == FI_OPT_BUFFERED_LIMIT))
		return 0;
	if (!read_option(portal, level, name, &limit) || name == FI_OPT_CM_DATA_SIZE)
		return refuse_option(portal, level, name);
	if (!value || len != sizeof(wanted))
		return weft_refuse(&portal->object.log, FI_EINVAL, "option %d is a size_t", name);
	memcpy(&wanted, value, sizeof(wanted));
	if (name != FI_OPT_MIN_MULTI_RECV)
		return wanted <= limit ? 0 :
					 weft_refuse(&portal->object.log, FI_EINVAL,
						     "option %d can be at most %zu", name, limit);
	weft_ep_lock(portal->ep);
	portal->min_multi_recv = wanted;
	weft_worker_unlock(&portal->ep->worker);
	return 0;
}
