/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Pairs on UCX's tagged interface, in one context. Each end is a worker, which takes no lock. The
 * argument is the list of transports.
 */
#include <dlfcn.h>

#include <ucp/api/ucp.h>

#include "src/tools/tool.h"
#include "test/bench/pairs/pairs.h"

#define must(call) ((call) != UCS_OK ? tool_die("%s failed", #call) : (void)0)

static struct pair {
	_Alignas(PAIR_ALIGNMENT) ucp_worker_h from;
	ucp_worker_h to;
	ucp_ep_h ep;
	size_t due;
	uint64_t sent, out[PAIR_ROUND], in[PAIR_ROUND];
} pairs[PAIRS_MAX];

static void open_pair(ucp_context_h context, struct pair *pair)
{
	ucp_worker_params_t serial = { .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
				       .thread_mode = UCS_THREAD_MODE_SERIALIZED };
	ucp_ep_params_t params = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };
	ucp_address_t *address;

	must(ucp_worker_create(context, &serial, &pair->from));
	must(ucp_worker_create(context, &serial, &pair->to));
	must(ucp_worker_get_address(pair->to, &address, &(size_t){ 0 }));
	params.address = address;
	must(ucp_ep_create(pair->from, &params, &pair->ep));
	ucp_worker_release_address(pair->to, address);
}

const char *pairs_open(int count, char **arguments)
{
	ucp_params_t params = { .field_mask = UCP_PARAM_FIELD_FEATURES |
					      UCP_PARAM_FIELD_MT_WORKERS_SHARED,
				.features = UCP_FEATURE_TAG,
				.mt_workers_shared = 1 };
	ucp_context_h context;
	ucp_config_t *config;
	Dl_info object;

	must(ucp_config_read(NULL, NULL, &config));
	must(ucp_config_modify(config, "TLS", arguments[0]));
	must(ucp_init(&params, config, &context));
	ucp_config_release(config);
	for (int i = 0; i < count; i++)
		open_pair(context, &pairs[i]);
	dladdr(dlsym(RTLD_DEFAULT, "ucp_get_version"), &object);
	return object.dli_fname;
}

/* The process is about to end, and UCX leaves no file behind. */
void pairs_close(int count)
{
}

static void on_sent(void *request, ucs_status_t status, void *pair)
{
	must(status);
	((struct pair *)pair)->due--;
	ucp_request_free(request);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
			void *pair)
{
	on_sent(request, status, pair);
}

static void count_if_pending(struct pair *pair, ucs_status_ptr_t request)
{
	if (UCS_PTR_IS_ERR(request))
		tool_die("a transfer failed");
	pair->due += !!request;
}

void pair_do_round(int index)
{
	struct pair *pair = &pairs[index];
	ucp_request_param_t param = { .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
						      UCP_OP_ATTR_FIELD_USER_DATA |
						      UCP_OP_ATTR_FIELD_MEMORY_TYPE,
				      .cb.recv = on_received,
				      .user_data = pair,
				      .memory_type = UCS_MEMORY_TYPE_HOST };

	for (size_t i = 0; i < PAIR_ROUND; i++)
		count_if_pending(pair, ucp_tag_recv_nbx(pair->to, &pair->in[i], sizeof(*pair->in),
							1, UINT64_MAX, &param));
	param.cb.send = on_sent;
	for (size_t i = 0; i < PAIR_ROUND; i++) {
		pair->out[i] = ++pair->sent;
		count_if_pending(pair, ucp_tag_send_nbx(pair->ep, &pair->out[i], sizeof(*pair->out),
							1, &param));
	}
	while (pair->due)
		if (!ucp_worker_progress(pair->to))
			ucp_worker_progress(pair->from);
	if (pair->in[PAIR_ROUND - 1] != pair->sent)
		tool_die("a message is wrong");
}
