/* SPDX-License-Identifier: BSD-2-Clause */
/* The endpoint, its memory and its completions. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>

#include "src/tools/perf/perf.h"

#define ENTRIES_PER_READ 64

void station_check(ssize_t ret, const char *call)
{
	if (ret < 0)
		tool_die("%s: %s", call, fi_strerror((int)-ret));
}

void station_find_provider(struct station *station, const char *provider)
{
	struct fi_info *hints = fi_allocinfo();
	int ret;

	if (!hints || (*provider && !(hints->fabric_attr->prov_name = strdup(provider))))
		tool_die("out of memory");
	hints->caps = FI_TAGGED;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
				      FI_MR_VIRT_ADDR;
	ret = fi_getinfo(TOOL_API_VERSION, NULL, NULL, 0, hints, &station->info);
	fi_freeinfo(hints);
	if (ret)
		tool_die("%s has no provider%s%s for tagged messages (%s): %s", tool_library_path(),
			 *provider ? " named " : "", provider, fi_strerror(-ret),
			 tool_library_is_weft() ? "FI_LOG_LEVEL=warn says why" :
						  "to measure Weft, put weft-run in front");
}

static void swap_addresses(struct station *station)
{
	char own[256] = { 0 }, other[sizeof(own)];
	size_t len = sizeof(own);

	station_check(fi_getname(&station->ep->fid, own, &len), "fi_getname");
	peer_send(&station->peer, own, sizeof(own));
	peer_recv(&station->peer, other, sizeof(other));
	other[sizeof(other) - 1] = '\0';
	if (fi_av_insert(station->av, other, 1, &station->addr, 0, NULL) != 1)
		tool_die(
			"the other side's address is refused: has it the same library and provider?");
}

void station_open(struct station *station)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED,
				      .size = (size_t)2 * WINDOW_MAX };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };

	station_check(fi_fabric(station->info->fabric_attr, &station->fabric, NULL), "fi_fabric");
	station_check(fi_domain(station->fabric, station->info, &station->domain, NULL),
		      "fi_domain");
	station_check(fi_av_open(station->domain, &av_attr, &station->av, NULL), "fi_av_open");
	station_check(fi_cq_open(station->domain, &cq_attr, &station->cq, NULL), "fi_cq_open");
	station_check(fi_endpoint(station->domain, station->info, &station->ep, NULL),
		      "fi_endpoint");
	station_check(fi_ep_bind(station->ep, &station->av->fid, 0), "fi_ep_bind");
	station_check(fi_ep_bind(station->ep, &station->cq->fid, FI_TRANSMIT | FI_RECV),
		      "fi_ep_bind");
	station_check(fi_enable(station->ep), "fi_enable");
	swap_addresses(station);
}

static void release_memory(struct station *station)
{
	if (station->mr)
		station_check(fi_close(&station->mr->fid), "fi_close");
	free(station->memory);
}

void station_reserve(struct station *station, size_t size)
{
	if (size <= station->memory_size)
		return;
	release_memory(station);
	station->memory_size = (size + PAGE - 1) / PAGE * PAGE;
	station->memory = aligned_alloc(PAGE, station->memory_size);
	if (!station->memory)
		tool_die("cannot allocate %zu bytes", size);
	tool_pattern_fill(station->memory, station->memory_size, 0);
	if (!(station->info->domain_attr->mr_mode & FI_MR_LOCAL))
		return;
	station_check(fi_mr_reg(station->domain, station->memory, station->memory_size,
				FI_SEND | FI_RECV, 0, 0, 0, &station->mr, NULL),
		      "fi_mr_reg");
	station->desc = fi_mr_desc(station->mr);
}

void station_close(struct station *station)
{
	station_meet(station);
	station_check(fi_close(&station->ep->fid), "fi_close");
	release_memory(station);
	station_check(fi_close(&station->cq->fid), "fi_close");
	station_check(fi_close(&station->av->fid), "fi_close");
	station_check(fi_close(&station->domain->fid), "fi_close");
	station_check(fi_close(&station->fabric->fid), "fi_close");
	fi_freeinfo(station->info);
}

static _Noreturn void die_of_error(struct station *station, ssize_t ret)
{
	struct fi_cq_err_entry error = { 0 };
	char text[256];

	if (ret != -FI_EAVAIL || fi_cq_readerr(station->cq, &error, 0) != 1)
		tool_die("fi_cq_read: %s", fi_strerror((int)-ret));
	tool_die("a transfer failed: %s (%s)", fi_strerror(error.err),
		 fi_cq_strerror(station->cq, error.prov_errno, error.err_data, text, sizeof(text)));
}

void station_poll(struct station *station)
{
	struct fi_cq_tagged_entry entries[ENTRIES_PER_READ];
	ssize_t count = fi_cq_read(station->cq, entries, ENTRIES_PER_READ);

	for (ssize_t i = 0; i < count; i++)
		--*(entries[i].flags & FI_RECV ? &station->receives : &station->sends);
	if (count > 0)
		return;
	if (count != -FI_EAGAIN)
		die_of_error(station, count);
	if (station->peer.crowded)
		sched_yield();
	if (!(++station->idle_polls << 12))
		peer_has_spoken(&station->peer); /* Dies if it is gone. */
}

void station_meet(struct station *station)
{
	char token = 0;

	peer_send(&station->peer, &token, 1);
	while (!peer_has_spoken(&station->peer))
		station_poll(station);
	peer_recv(&station->peer, &token, 1);
}
