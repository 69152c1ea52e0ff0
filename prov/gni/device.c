/* SPDX-License-Identifier: BSD-2-Clause */
/* The NIC: whether it is there, the job's credentials, and an endpoint's domain and queues. */
#include <time.h>

#include "prov/gni/gni.h"

#define MODES                                                        \
	(GNI_CDM_MODE_FAST_DATAGRAM_POLL | GNI_CDM_MODE_FMA_SHARED | \
	 GNI_CDM_MODE_FMA_SMALL_WINDOW | GNI_CDM_MODE_FORK_PARTCOPY | GNI_CDM_MODE_ERR_NO_KILL)
#define ID_DRAWS 8

int gni_errno(gni_return_t rc)
{
	switch (rc) {
	case GNI_RC_SUCCESS:
		return 0;
	case GNI_RC_INVALID_PARAM:
	case GNI_RC_ALIGNMENT_ERROR:
	case GNI_RC_NO_MATCH:
		return -FI_EINVAL;
	case GNI_RC_NOT_DONE:
	case GNI_RC_ERROR_RESOURCE:
		return -FI_EBUSY;
	case GNI_RC_PERMISSION_ERROR:
		return -FI_EACCES;
	case GNI_RC_INVALID_STATE:
		return -FI_EOPBADSTATE;
	case GNI_RC_ERROR_NOMEM:
		return -FI_ENOMEM;
	default:
		return -FI_EOTHER;
	}
}

int gni_check(struct gni *gni, const char *call, gni_return_t rc)
{
	if (rc != GNI_RC_SUCCESS)
		weft_log_warn(&gni->link.log, "%s failed: %s", call, gni_err_str[rc]);
	return gni_errno(rc);
}

void gni_nap(uint64_t since)
{
	uint64_t len = gni_nap_len(since);

	if (len >= GNI_NAP_MIN)
		nanosleep(&(struct timespec){ .tv_nsec = (long)len }, NULL);
}

const char *gni_device_fault(void)
{
	gni_nic_device_t type;
	uint32_t nic, cpu;

	if (GNI_CdmGetNicAddress(GNI_DEVICE, &nic, &cpu) != GNI_RC_SUCCESS)
		return "this host has no Aries NIC";
	if (GNI_GetDeviceType(&type) != GNI_RC_SUCCESS || type != GNI_DEVICE_ARIES)
		return "the NIC is no Aries: Gemini has other rules for reads and atomics";
	return NULL;
}

/* The launcher gives decimals, parted by colons, and the first counts. Return 1 if @name is set. */
static int read_credential(const char *name, uint32_t max, uint32_t *value)
{
	const struct weft_setting setting = { .name = name };
	const char *text = weft_setting_text(&setting);
	unsigned long long number;
	char *end;

	if (!text)
		return 0;
	number = strtoull(text, &end, 10);
	if (end == text || (*end && *end != ':') || number > max)
		return weft_setting_reject(&setting, "numbers up to %u, parted by colons", max);
	*value = (uint32_t)number;
	return 1;
}

static int read_credentials(struct gni *gni, uint8_t *ptag, uint32_t *cookie)
{
	uint32_t given = 0;
	int ret = read_credential("PMI_GNI_COOKIE", UINT32_MAX, cookie);

	if (ret < 0 || (ret = read_credential("PMI_GNI_PTAG", UINT8_MAX, &given)) < 0)
		return ret;
	*ptag = (uint8_t)given;
	if (!ret && GNI_GetPtag(GNI_DEVICE, *cookie, ptag) != GNI_RC_SUCCESS)
		return weft_refuse(&gni->link.log, FI_EACCES,
				   "the job has no credentials: start it by aprun or srun, "
				   "or set PMI_GNI_COOKIE");
	return 0;
}

/* uGNI has no code for an id that is taken, so any failure may mean that. */
static int attach_domain(struct gni *gni, struct gni_addr *name, uint8_t ptag, uint32_t cookie)
{
	gni_return_t rc = GNI_RC_SUCCESS;
	uint32_t wish = name->id, nic;

	for (int draws = wish ? 1 : ID_DRAWS; draws--;) {
		if (!wish) {
			weft_random(&name->id, sizeof(name->id));
			name->id = name->id % GNI_ID_MAX + 1;
		}
		rc = GNI_CdmCreate(name->id, ptag, cookie, MODES, &gni->cdm);
		if (rc != GNI_RC_SUCCESS)
			return gni_check(gni, "GNI_CdmCreate", rc);
		rc = GNI_CdmAttach(gni->cdm, GNI_DEVICE, &nic, &gni->nic);
		if (rc == GNI_RC_SUCCESS && wish && nic != name->nic)
			return weft_refuse(&gni->link.log, FI_EADDRNOTAVAIL,
					   "this host's NIC is %u, not %u", nic, name->nic);
		if (rc == GNI_RC_SUCCESS) {
			*name = (struct gni_addr){ GNI_ADDR_MARK, GNI_PROTOCOL, nic, name->id };
			return 0;
		}
		GNI_CdmDestroy(gni->cdm);
		gni->cdm = NULL;
	}
	if (wish && rc == GNI_RC_INVALID_STATE)
		return weft_refuse(&gni->link.log, FI_EADDRINUSE, "another endpoint has the id %u",
				   wish);
	if (rc == GNI_RC_PERMISSION_ERROR)
		return weft_refuse(&gni->link.log, FI_EACCES,
				   "the NIC refuses the job's PMI_GNI_PTAG and PMI_GNI_COOKIE");
	return gni_check(gni, "GNI_CdmAttach", rc);
}

static int create_cq(struct gni *gni, uint64_t depth, gni_cq_handle_t *cq)
{
	return gni_check(gni, "GNI_CqCreate",
			 GNI_CqCreate(gni->nic, (uint32_t)depth, 0, GNI_CQ_NOBLOCK, NULL, NULL,
				      cq));
}

int gni_attach(struct gni *gni, struct gni_addr *name)
{
	uint32_t cookie = 0;
	uint8_t ptag = 0;
	int ret = read_credentials(gni, &ptag, &cookie);

	if (!ret)
		ret = attach_domain(gni, name, ptag, cookie);
	if (!ret)
		ret = create_cq(gni, gni->settings.tx_cq_size, &gni->tx_cq);
	return ret ? ret : create_cq(gni, gni->settings.rx_cq_size, &gni->rx_cq);
}

void gni_detach(struct gni *gni)
{
	if (gni->rx_cq)
		GNI_CqDestroy(gni->rx_cq);
	if (gni->tx_cq)
		GNI_CqDestroy(gni->tx_cq);
	if (gni->cdm)
		GNI_CdmDestroy(gni->cdm);
}
