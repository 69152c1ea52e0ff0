/* SPDX-License-Identifier: BSD-2-Clause */
/* The device, and communication domains. Any cookie will do, as long as peers share it. */
#include "test/aries/model/model.h"

gni_return_t GNI_CdmGetNicAddress(uint32_t device_id, uint32_t *addr, uint32_t *cpu_id)
{
	if (!addr || !cpu_id)
		return GNI_RC_INVALID_PARAM;
	*addr = NIC_ADDRESS;
	*cpu_id = 0;
	return device_id ? GNI_RC_NO_MATCH : GNI_RC_SUCCESS;
}

gni_return_t GNI_GetPtag(uint32_t device_id, uint32_t cookie, uint8_t *ptag)
{
	if (!ptag)
		return GNI_RC_INVALID_PARAM;
	*ptag = (uint8_t)(cookie % 251 + 1);
	return device_id ? GNI_RC_NO_MATCH : GNI_RC_SUCCESS;
}

gni_return_t GNI_GetDeviceType(gni_nic_device_t *type)
{
	if (!type)
		return GNI_RC_INVALID_PARAM;
	model_enter();
	*type = model.gemini ? GNI_DEVICE_GEMINI : GNI_DEVICE_ARIES;
	return model_leave(GNI_RC_SUCCESS);
}

gni_return_t GNI_CdmCreate(uint32_t inst_id, uint8_t ptag, uint32_t cookie, uint32_t modes,
			   gni_cdm_handle_t *out)
{
	struct aries_cdm *cdm;

	if (!out)
		return GNI_RC_INVALID_PARAM;
	model_enter();
	cdm = object_new(sizeof(*cdm), KIND_CDM, NULL);
	if (!cdm)
		return model_leave(GNI_RC_ERROR_NOMEM);
	cdm->id = inst_id;
	cdm->ptag = ptag;
	cdm->cookie = cookie;
	cdm->modes = modes;
	*out = cdm;
	return model_leave(GNI_RC_SUCCESS);
}

static gni_return_t attach(struct aries_cdm *cdm)
{
	struct aries_nic *nic = object_new(sizeof(*nic), KIND_NIC, &model.nics);
	gni_return_t ret;

	if (!nic)
		return GNI_RC_ERROR_NOMEM;
	nic->cdm = cdm;
	weft_list_init(&nic->eps);
	weft_list_init(&nic->cqs);
	weft_list_init(&nic->swapping);
	weft_list_init(&nic->flying);
	ret = host_publish(nic);
	if (ret)
		object_free(&nic->object);
	else
		cdm->nic = nic;
	return ret;
}

gni_return_t GNI_CdmAttach(gni_cdm_handle_t cdm, uint32_t device_id, uint32_t *nic_addr,
			   gni_nic_handle_t *nic)
{
	gni_return_t ret;

	model_enter();
	if (!is_a(cdm, KIND_CDM) || !nic_addr || !nic)
		return model_leave(GNI_RC_INVALID_PARAM);
	if (device_id)
		return model_leave(GNI_RC_NO_MATCH);
	ret = cdm->nic ? GNI_RC_INVALID_STATE : attach(cdm);
	if (!ret) {
		*nic_addr = NIC_ADDRESS;
		*nic = cdm->nic;
	}
	return model_leave(ret);
}

static void detach(struct aries_nic *nic)
{
	if (!weft_list_empty(&nic->eps))
		flag(14, "an endpoint outlives its domain");
	if (!weft_list_empty(&nic->cqs))
		flag(14, "a CQ outlives its domain");
	if (nic->region_count)
		flag(14, "a registration outlives its domain");
	model.counters.live_regions -= nic->region_count;
	weft_list_for_each(node, &nic->flying)
		transfer_free(transfer_of(node));
	weft_list_for_each(node, &nic->cqs)
		cq_free(weft_container_of(node, struct aries_cq, object.node));
	weft_list_for_each(node, &nic->eps)
		ep_free(weft_container_of(node, struct aries_ep, object.node));
	host_withdraw(nic);
	object_free(&nic->object);
}

gni_return_t GNI_CdmDestroy(gni_cdm_handle_t cdm)
{
	model_enter();
	if (!is_a(cdm, KIND_CDM))
		return model_leave(GNI_RC_INVALID_PARAM);
	if (cdm->nic)
		detach(cdm->nic);
	object_free(&cdm->object);
	return model_leave(GNI_RC_SUCCESS);
}
