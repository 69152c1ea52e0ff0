/* SPDX-License-Identifier: BSD-2-Clause */
/* Asking the provider for what a case needs, and naming what stands in the way. */
#include "test/fabric/check.h"

/* These ask something only of a program that uses remote memory. */
#define REMOTE_MR_MODES                                                                      \
	(FI_MR_RAW | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_MMU_NOTIFY | \
	 FI_MR_RMA_EVENT | FI_MR_ENDPOINT)

/* On these the rig gives descriptors, and receives for CQ data. */
static bool is_plain_connection(const struct rig *rig)
{
	return rig->type == FI_EP_MSG && rig->check->untagged;
}

struct fi_info *rig_hints(const struct rig *rig)
{
	const struct check_case *check = rig->check;
	struct fi_info *hints = fi_allocinfo();

	require(hints);
	hints->caps = (check->untagged ? FI_MSG : FI_TAGGED) | check->caps |
		      (rig->type == FI_EP_RDM ? check->rdm_caps : 0) |
		      (rig->apart ? FI_REMOTE_COMM : 0);
	hints->mode = FI_CONTEXT | FI_CONTEXT2 | (is_plain_connection(rig) ? FI_RX_CQ_DATA : 0);
	hints->ep_attr->type = rig->type;
	hints->tx_attr->op_flags = check->op_flags;
	if (rig->type != FI_EP_DGRAM) {
		hints->tx_attr->msg_order = FI_ORDER_SAS;
		hints->rx_attr->msg_order = FI_ORDER_SAS;
		hints->domain_attr->resource_mgmt = rig->counts_receives ? FI_RM_DISABLED :
									   FI_RM_ENABLED;
	}
	hints->domain_attr->threading = check->threaded ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->fabric_attr->prov_name = strdup(rig->provider);
	if (check->hint)
		check->hint(hints);
	if (!(hints->caps & (FI_RMA | FI_ATOMIC)) && !hints->domain_attr->mr_mode)
		hints->domain_attr->mr_mode = REMOTE_MR_MODES |
					      (is_plain_connection(rig) ? FI_MR_LOCAL : 0);
	return hints;
}

void hint_own_keys(struct fi_info *hints)
{
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED;
}

struct fi_info *rig_getinfo(const struct rig *rig, const struct fi_info *hints)
{
	struct fi_info *infos, *info;
	int ret = fi_getinfo(TOOL_API_VERSION, NULL, NULL, 0, hints, &infos);

	if (ret == -FI_ENODATA)
		return NULL;
	require_ok(ret);
	/* A name also brings the providers that are layered over that one. */
	for (info = infos; info && strcasecmp(info->fabric_attr->prov_name, rig->provider) != 0;)
		info = info->next;
	if (info) {
		info = fi_dupinfo(info);
		require(info);
	}
	fi_freeinfo(infos);
	return info;
}

static bool is_offered(const struct rig *rig, const struct fi_info *hints)
{
	struct fi_info *info = rig_getinfo(rig, hints);
	bool offered = info;

	fi_freeinfo(info);
	return offered;
}

static void blame_modes(const struct rig *rig, struct fi_info *hints)
{
	int mr_mode = hints->domain_attr->mr_mode;
	uint64_t mode = hints->mode;
	struct fi_info *info;

	hints->mode = hints->domain_attr->mode = UINT64_MAX;
	hints->domain_attr->mr_mode = EVERY_MR_MODE;
	info = rig_getinfo(rig, hints);
	if (!info)
		return;
	mode = (info->mode | info->domain_attr->mode) & ~mode;
	if (!(info->domain_attr->mr_mode & ~mr_mode) && !mode)
		check_lacks("the provider refuses this case's mr_mode, [%s]",
			    fi_tostr(&mr_mode, FI_TYPE_MR_MODE));
	mr_mode = info->domain_attr->mr_mode & ~mr_mode;
	check_lacks("the provider needs %s, which this case does not allow for",
		    mr_mode ? fi_tostr(&mr_mode, FI_TYPE_MR_MODE) : fi_tostr(&mode, FI_TYPE_MODE));
}

/* Withdraw one wish after another. The one that opens the way is what the provider lacks. */
static _Noreturn void explain_refusal(const struct rig *rig, struct fi_info *hints)
{
#define WISH(member)                                           \
	{                                                      \
#member, &hints->member, sizeof(hints->member) \
	}
	const struct {
		const char *name;
		void *value;
		size_t size;
	} wishes[] = { WISH(addr_format),
		       WISH(ep_attr->tx_ctx_cnt),
		       WISH(ep_attr->rx_ctx_cnt),
		       WISH(tx_attr->op_flags),
		       WISH(rx_attr->op_flags),
		       WISH(tx_attr->msg_order),
		       WISH(rx_attr->msg_order),
		       WISH(domain_attr->data_progress),
		       WISH(domain_attr->control_progress),
		       WISH(domain_attr->threading),
		       WISH(domain_attr->resource_mgmt) };
	uint64_t caps = hints->caps, missing = 0;

	if (rig_is_gni(rig) && hints->tx_attr->msg_order & ~FI_ORDER_SAS)
		check_skip("gni claims no order but FI_ORDER_SAS");
	blame_modes(rig, hints);
	for (size_t i = 0; i < COUNT(wishes); i++) {
		memset(wishes[i].value, 0, wishes[i].size);
		if (is_offered(rig, hints))
			check_lacks("the provider does not claim the %s that this case needs",
				    wishes[i].name);
	}
	hints->caps = 0;
	for (uint64_t bit = 1; bit;
	     bit <<= 1) { /* From the lowest, as those are the primary ones. */
		hints->caps |= caps & bit;
		if ((caps & bit) && !is_offered(rig, hints)) {
			missing |= bit;
			hints->caps &= ~bit;
		}
	}
	check_lacks("the provider does not claim %s",
		    missing ? fi_tostr(&missing, FI_TYPE_CAPS) : "what this case needs");
}

void rig_find_info(struct rig *rig)
{
	struct fi_info *hints = rig_hints(rig);

	rig->info = rig_getinfo(rig, hints);
	if (!rig->info && is_plain_connection(rig) && rig->ranks <= 2 && !rig->check->sends_early) {
		hints->domain_attr->resource_mgmt = FI_RM_DISABLED;
		rig->counts_receives = true;
		rig->info = rig_getinfo(rig, hints);
	}
	if (!rig->info)
		explain_refusal(rig, hints);
	fi_freeinfo(hints);
}
