/* SPDX-License-Identifier: BSD-2-Clause */
/* weft-perf's backend on UCX's tags, RMA and atomics. The provider is the list of transports. */
#include <dlfcn.h>
#include <string.h>

#include <ucp/api/ucp.h>

#include "src/tools/perf/perf.h"

#ifndef UCX_ALLOCATES /* With 1, operations reach memory of UCX's, and not the application's. */
#define UCX_ALLOCATES 0
#endif

const enum work backend_last_work = WORK_FETCH_ADD;

static struct peer *peer;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h ep;
static size_t sends, receives; /* Outstanding. */

static bool one_sided;
static ucp_mem_h local, exposed;
static ucp_rkey_h rkey;
static uint64_t target;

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

/* Give the peer some bytes, and return those that it gives. */
static void *swap(const void *bytes, size_t len)
{
	static char theirs[65536];

	peer_send(peer, &len, sizeof(len));
	peer_send(peer, bytes, len);
	peer_recv(peer, &len, sizeof(len));
	if (len > sizeof(theirs))
		tool_die("an address or a key of %zu bytes is too long", len);
	peer_recv(peer, theirs, len);
	return theirs;
}

static void connect_to_peer(void)
{
	ucp_ep_params_t params = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };
	ucp_address_t *address;
	size_t len;

	must(ucp_worker_get_address(worker, &address, &len));
	params.address = swap(address, len);
	ucp_worker_release_address(worker, address);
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
	one_sided = setup->one_sided;
	if (one_sided)
		params.features |= UCP_FEATURE_RMA | UCP_FEATURE_AMO64;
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

/* With NULL, UCX allocates the memory. */
static ucp_mem_h map(char *memory, size_t size)
{
	ucp_mem_map_params_t params = { .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
						      UCP_MEM_MAP_PARAM_FIELD_LENGTH |
						      UCP_MEM_MAP_PARAM_FIELD_FLAGS,
					.address = memory,
					.length = size,
					.flags = memory ? 0 : UCP_MEM_MAP_ALLOCATE };
	ucp_mem_h handle;

	must(ucp_mem_map(context, &params, &handle));
	return handle;
}

void backend_use(char *memory, size_t size)
{
	ucp_mem_attr_t attr = { .field_mask = UCP_MEM_ATTR_FIELD_ADDRESS };
	void *packed;
	size_t len;

	if (!one_sided)
		return;
	if (rkey) {
		ucp_rkey_destroy(rkey);
		must(ucp_mem_unmap(context, exposed));
		must(ucp_mem_unmap(context, local));
	}
	local = map(memory, size);
	exposed = map(UCX_ALLOCATES ? NULL : memory, size);
	must(ucp_mem_query(exposed, &attr));
	memcpy(&target, swap(&attr.address, sizeof(attr.address)), sizeof(target));
	must(ucp_rkey_pack(context, exposed, &packed, &len));
	must(ucp_ep_rkey_unpack(ep, swap(packed, len), &rkey));
	ucp_rkey_buffer_release(packed);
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
	static const ucp_request_param_t flushing = { .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
						      .cb.send = on_sent };
	ucp_request_param_t param = sending;

	if (work == WORK_FETCH_ADD) {
		param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
		param.datatype = ucp_dt_make_contig(sizeof(uint64_t));
		param.reply_buffer = buf + len;
		sends += is_pending(
			ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, buf, 1, target, rkey, &param));
	} else {
		param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
		param.memh = local;
		sends += is_pending(work == WORK_READ ?
					    ucp_get_nbx(ep, buf, len, target, rkey, &param) :
					    ucp_put_nbx(ep, buf, len, target, rkey, &param));
	}
	if (work == WORK_WRITE) /* A put's own completion says only that its buffer is free. */
		sends += is_pending(ucp_ep_flush_nbx(ep, &flushing));
	backend_await_sends();
}
