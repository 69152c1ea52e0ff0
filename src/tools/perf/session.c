/* SPDX-License-Identifier: BSD-2-Clause */
/* The endpoint, its memory and its completions. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>

#include "src/tools/perf/perf.h"

#define ENTRIES_PER_READ 64

void session_check(ssize_t ret, const char *call)
{
	if (ret < 0)
		tool_die("%s: %s", call, fi_strerror((int)-ret));
}

void session_find_provider(struct session *session, const char *provider)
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
	ret = fi_getinfo(TOOL_API_VERSION, NULL, NULL, 0, hints, &session->info);
	fi_freeinfo(hints);
	if (ret)
		tool_die("%s has no provider%s%s for tagged messages (%s): %s", tool_library_path(),
			 *provider ? " named " : "", provider, fi_strerror(-ret),
			 tool_library_is_weft() ? "FI_LOG_LEVEL=warn says why" :
						  "to measure Weft, put weft-run in front");
}

static void swap_addresses(struct session *session)
{
	char own[256] = { 0 }, other[sizeof(own)];
	size_t len = sizeof(own);

	session_check(fi_getname(&session->ep->fid, own, &len), "fi_getname");
	peer_send(&session->peer, own, sizeof(own));
	peer_recv(&session->peer, other, sizeof(other));
	other[sizeof(other) - 1] = '\0';
	if (fi_av_insert(session->av, other, 1, &session->addr, 0, NULL) != 1)
		tool_die(
			"the other side's address is refused: has it the same library and provider?");
}

void session_open(struct session *session)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED,
				      .size = (size_t)2 * WINDOW_MAX };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };

	session_check(fi_fabric(session->info->fabric_attr, &session->fabric, NULL), "fi_fabric");
	session_check(fi_domain(session->fabric, session->info, &session->domain, NULL),
		      "fi_domain");
	session_check(fi_av_open(session->domain, &av_attr, &session->av, NULL), "fi_av_open");
	session_check(fi_cq_open(session->domain, &cq_attr, &session->cq, NULL), "fi_cq_open");
	session_check(fi_endpoint(session->domain, session->info, &session->ep, NULL),
		      "fi_endpoint");
	session_check(fi_ep_bind(session->ep, &session->av->fid, 0), "fi_ep_bind");
	session_check(fi_ep_bind(session->ep, &session->cq->fid, FI_TRANSMIT | FI_RECV),
		      "fi_ep_bind");
	session_check(fi_enable(session->ep), "fi_enable");
	swap_addresses(session);
}

static void release_memory(struct session *session)
{
	if (session->mr)
		session_check(fi_close(&session->mr->fid), "fi_close");
	free(session->memory);
}

void session_reserve(struct session *session, size_t size)
{
	if (size <= session->memory_size)
		return;
	release_memory(session);
	session->memory_size = (size + PAGE - 1) / PAGE * PAGE;
	session->memory = aligned_alloc(PAGE, session->memory_size);
	if (!session->memory)
		tool_die("cannot allocate %zu bytes", size);
	tool_pattern_fill(session->memory, session->memory_size, 0);
	if (!(session->info->domain_attr->mr_mode & FI_MR_LOCAL))
		return;
	session_check(fi_mr_reg(session->domain, session->memory, session->memory_size,
				FI_SEND | FI_RECV, 0, 0, 0, &session->mr, NULL),
		      "fi_mr_reg");
	session->desc = fi_mr_desc(session->mr);
}

void session_close(struct session *session)
{
	session_meet(session);
	session_check(fi_close(&session->ep->fid), "fi_close");
	release_memory(session);
	session_check(fi_close(&session->cq->fid), "fi_close");
	session_check(fi_close(&session->av->fid), "fi_close");
	session_check(fi_close(&session->domain->fid), "fi_close");
	session_check(fi_close(&session->fabric->fid), "fi_close");
	fi_freeinfo(session->info);
}

static _Noreturn void die_of_error(struct session *session, ssize_t ret)
{
	struct fi_cq_err_entry error = { 0 };
	char text[256];

	if (ret != -FI_EAVAIL || fi_cq_readerr(session->cq, &error, 0) != 1)
		tool_die("fi_cq_read: %s", fi_strerror((int)-ret));
	tool_die("a transfer failed: %s (%s)", fi_strerror(error.err),
		 fi_cq_strerror(session->cq, error.prov_errno, error.err_data, text, sizeof(text)));
}

void session_poll(struct session *session)
{
	struct fi_cq_tagged_entry entries[ENTRIES_PER_READ];
	ssize_t count = fi_cq_read(session->cq, entries, ENTRIES_PER_READ);

	for (ssize_t i = 0; i < count; i++)
		--*(entries[i].flags & FI_RECV ? &session->receives : &session->sends);
	if (count > 0)
		return;
	if (count != -FI_EAGAIN)
		die_of_error(session, count);
	if (session->peer.crowded)
		sched_yield();
	if (!(++session->idle_polls << 12))
		peer_has_spoken(&session->peer); /* Dies if it is gone. */
}

void session_meet(struct session *session)
{
	char token = 0;

	peer_send(&session->peer, &token, 1);
	while (!peer_has_spoken(&session->peer))
		session_poll(session);
	peer_recv(&session->peer, &token, 1);
}
