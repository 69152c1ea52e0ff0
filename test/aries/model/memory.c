/* SPDX-License-Identifier: BSD-2-Clause */
/* Registrations. A handle names its owner, and a place and a serial number in the owner's table. */
#include <errno.h>
#include <sys/mman.h>

#include "test/aries/model/model.h"

static struct region *region_of(const struct host *host, gni_mem_handle_t handle)
{
	uint64_t name = handle.qword2 ^ host->token;
	struct region *region = &host->board->regions[name % REGIONS_MAX];

	if (handle.qword1 != ~host->token || !region->serial ||
	    region->serial != name / REGIONS_MAX)
		return NULL;
	return region;
}

const struct region *region_check(const struct host *host, gni_mem_handle_t handle, uint64_t addr,
				  uint64_t len, bool written)
{
	const struct region *region = region_of(host, handle);

	if (!region || addr < region->start || addr > region->end || len > region->end - addr ||
	    (written && !region->writable))
		return NULL;
	return region;
}

enum verdict region_enter(struct aries_ep *ep, gni_mem_handle_t handle, uint64_t addr, uint64_t len,
			  bool written, const struct region **region)
{
	enum verdict verdict = VERDICT_GONE;

	if (!host_reach(ep))
		return verdict;
	host_lock(&ep->peer);
	if (ep->peer.board->token) {
		*region = region_check(&ep->peer, handle, addr, len, written);
		verdict = *region ? VERDICT_OK : VERDICT_REFUSED;
	}
	if (verdict)
		host_unlock(&ep->peer);
	return verdict;
}

/* This faults the pages in, as pinning would. Linux has the call from 5.14 on. */
static gni_return_t check_pages(const struct region *region)
{
	if (!madvise(pointer_to(region->start), region->end - region->start,
		     region->writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
		return GNI_RC_SUCCESS;
	return errno == ENOMEM ? GNI_RC_INVALID_PARAM : GNI_RC_PERMISSION_ERROR;
}

static gni_mem_handle_t add(struct aries_nic *nic, struct region region)
{
	struct region *regions = nic->own.board->regions;
	size_t index = 0;

	while (regions[index].serial)
		index++;
	region.serial = ++nic->serials;
	host_lock(&nic->own);
	regions[index] = region;
	host_unlock(&nic->own);
	nic->region_count++;
	model.counters.registrations++;
	model.counters.live_regions++;
	return (gni_mem_handle_t){ ~nic->token,
				   (region.serial * REGIONS_MAX + index) ^ nic->token };
}

gni_return_t GNI_MemRegister(gni_nic_handle_t nic, uint64_t addr, uint64_t len,
			     gni_cq_handle_t dest_cq, uint32_t flags, uint32_t vmdh_index,
			     gni_mem_handle_t *handle)
{
	struct region region = { .start = addr & -(uint64_t)PAGE,
				 .end = (addr + len + PAGE - 1) & -(uint64_t)PAGE,
				 .writable = flags == GNI_MEM_READWRITE };
	gni_return_t ret;

	model_enter();
	if (!is_a(nic, KIND_NIC) || !handle || !len || region.end < addr + len ||
	    addr + len < addr || vmdh_index != UINT32_MAX ||
	    (flags != GNI_MEM_READWRITE && flags != GNI_MEM_READ_ONLY))
		return model_leave(GNI_RC_INVALID_PARAM);
	if (nic->region_count >= model.regions_max)
		return model_leave(GNI_RC_ERROR_RESOURCE);
	ret = check_pages(&region);
	if (!ret && dest_cq)
		ret = cq_take_role(dest_cq, nic, false);
	region.ring = !ret && dest_cq ? dest_cq->ring : -1;
	if (!ret)
		*handle = add(nic, region);
	return model_leave(ret);
}

gni_return_t GNI_MemDeregister(gni_nic_handle_t nic, gni_mem_handle_t *handle)
{
	struct region *region;

	model_enter();
	if (!is_a(nic, KIND_NIC) || !handle)
		return model_leave(GNI_RC_INVALID_PARAM);
	region = region_of(&nic->own, *handle);
	if (!region)
		return model_leave(violation(4, GNI_RC_INVALID_PARAM, "that is no registration"));
	if (post_uses(nic, *handle))
		flag(6, "memory is deregistered while the NIC has it");
	host_lock(&nic->own);
	region->serial = 0;
	host_unlock(&nic->own);
	nic->region_count--;
	model.counters.live_regions--;
	return model_leave(GNI_RC_SUCCESS);
}
