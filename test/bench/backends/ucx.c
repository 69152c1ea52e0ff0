/* SPDX-License-Identifier: BSD-2-Clause */
/* weft-perf's backend on UCX's tagged interface. The provider is the list of transports. */
#include <dlfcn.h>
#include <stdlib.h>

#include <ucp/api/ucp.h>

#include "src/tools/perf/perf.h"

const enum work backend_last_work = WORK_BANDWIDTH;

static struct peer *peer;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h ep;
static size_t sends, receives; /* Outstanding. */

static void check(ucs_status_t status, const char *call)
{
	if (status != UCS_OK)
		tool_die("%s: %s", call, ucs_status_string(status));
}

#define must(call) check(call, #call)

static void on_sent(void *request, ucs_status_t status, void *unused)
{
	must(status);
	sends--;
	ucp_request_free(request);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
			void *unused)
{
	must(status);
	receives--;
	ucp_request_free(request);
}

#define FIELDS (UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_MEMORY_TYPE)
static const ucp_request_param_t sending = { .op_attr_mask = FIELDS,
					     .cb.send = on_sent,
					     .memory_type = UCS_MEMORY_TYPE_HOST };
static const ucp_request_param_t receiving = { .op_attr_mask = FIELDS,
					       .cb.recv = on_received,
					       .memory_type = UCS_MEMORY_TYPE_HOST };

/* Return whether its callback is still to come. */
static bool is_pending(ucs_status_ptr_t request)
{
	if (UCS_PTR_IS_ERR(request))
		must(UCS_PTR_STATUS(request));
	return request;
}

void backend_start(struct peer *other, struct options *options)
{
	peer_open(other, options);
}

static void connect_to_peer(void)
{
	ucp_ep_params_t params = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };
	static char theirs[65536];
	ucp_address_t *address;
	size_t len;

	must(ucp_worker_get_address(worker, &address, &len));
	peer_send(peer, &len, sizeof(len));
	peer_send(peer, address, len);
	ucp_worker_release_address(worker, address);
	peer_recv(peer, &len, sizeof(len));
	if (len > sizeof(theirs))
		tool_die("an address of %zu bytes is too long", len);
	peer_recv(peer, theirs, len);
	params.address = (ucp_address_t *)theirs;
	must(ucp_ep_create(worker, &params, &ep));
}

struct credits backend_open(struct peer *other, const struct setup *setup)
{
	ucp_params_t params = { .field_mask = UCP_PARAM_FIELD_FEATURES |
					      UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
				.features = UCP_FEATURE_TAG,
				.estimated_num_eps = 1 };
	ucp_worker_params_t alone = { .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
				      .thread_mode = UCS_THREAD_MODE_SINGLE };
	ucp_config_t *config;
	Dl_info object;

	peer = other;
	if (setup->idle_peers)
		tool_die("this backend has no idle peers");
	must(ucp_config_read(NULL, NULL, &config));
	must(ucp_config_modify(config, "TLS", setup->provider));
	must(ucp_init(&params, config, &context));
	ucp_config_release(config);
	must(ucp_worker_create(context, &alone, &worker));
	connect_to_peer();
	for (ucp_tag_t i = 0; i < setup->posted; i++)
		is_pending(ucp_tag_recv_nbx(worker, NULL, 0, TAG + 1 + i, UINT64_MAX, &receiving));
	dladdr(dlsym(RTLD_DEFAULT, "ucp_get_version"), &object);
	return (struct credits){ object.dli_fname, ucp_get_version_string() };
}

/* Receives may still be posted, and the process is about to end. */
void backend_close(void)
{
}

void backend_use(char *memory, size_t size)
{
}

void backend_poll(void)
{
	if (!ucp_worker_progress(worker))
		peer_idle(peer);
}

void backend_await_receives(void)
{
	while (receives)
		backend_poll();
}

void backend_await_sends(void)
{
	while (sends)
		backend_poll();
}

void backend_recv(char *buf, size_t len, size_t index)
{
	receives += is_pending(ucp_tag_recv_nbx(worker, buf, len, TAG, UINT64_MAX, &receiving));
}

void backend_send(const char *buf, size_t len, size_t index, bool may_inject)
{
	sends += is_pending(ucp_tag_send_nbx(ep, buf, len, TAG, &sending));
}

void backend_operate(enum work work, char *buf, size_t len)
{
	abort();
}
