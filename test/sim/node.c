/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of a node: opening, closing and dying. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>

#include "test/layers/figure.h"
#include "test/sim/sim.h"
#include "util/info/info.h"
#include "util/post/post.h"

#define API FI_VERSION(1, 17)

struct model model;

void node_enter(struct node *node)
{
	current = &node->process;
	node->is_asleep = false;
}

static void name_rails(size_t host)
{
	char list[RAILS_MAX * (INET_ADDRSTRLEN + 1)], word[INET_ADDRSTRLEN];
	struct weft_text text = weft_text_start(list, sizeof(list));

	for (size_t rail = 0; rail < model.rails; rail++) {
		union weft_sockaddr sa = { .addr = address_of(host, rail, 0) };

		weft_text_add(&text, "%s ",
			      inet_ntop(AF_INET, &sa.in.sin_addr, word, sizeof(word)));
	}
	set_variable("FI_OFI_MRAIL_ADDR", "%s", list);
	set_variable("MPI_LOCALRANKID", "%zu", host);
}

/* An shm endpoint is known by a service's name. */
static const char *service_of(size_t host)
{
	static char service[32];

	snprintf(service, sizeof(service), "host%zu", host);
	return service;
}

static int find_info(const struct node *node, enum fi_threading threading, struct fi_info **info)
{
	union weft_addr name = address_of(host_at(node), 0, PORT);
	struct fi_tx_attr tx = { .msg_order = FI_ORDER_SAS, .inject_size = INJECT_LEN_MAX };
	struct fi_info hints = {
		.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_MULTI_RECV | FI_DIRECTED_RECV |
			FI_SOURCE | FI_FENCE,
		.addr_format = FI_SOCKADDR_IN,
		.src_addr = &name,
		.src_addrlen = sizeof(struct sockaddr_in),
		.tx_attr = &tx,
		.rx_attr = &(struct fi_rx_attr){ 0 },
		.ep_attr = &(struct fi_ep_attr){ .type = FI_EP_RDM },
		.domain_attr = &(struct fi_domain_attr){ .threading = threading },
		.fabric_attr = &(struct fi_fabric_attr){ 0 },
	};
	struct weft_request request = { .version = API };
	struct fi_info *whole;
	char buf[256];
	struct weft_text why = weft_text_start(buf, sizeof(buf));
	int ret;

	tx.msg_order |= node->orders_reads ? FI_ORDER_RAR | FI_ORDER_WAR : 0;
	if (model.is_shm) {
		hints.addr_format = FI_FORMAT_UNSPEC;
		hints.src_addr = NULL;
		hints.src_addrlen = 0;
		request.service = service_of(host_at(node));
		request.flags = FI_SOURCE;
	}
	request.hints = whole = weft_info_copy_hints(&hints, WEFT_ABI_1_3);
	if (!whole)
		return -FI_ENOMEM;
	ret = weft_provider_getinfo(network_provider(model.provider), &request, info, &why);
	weft_info_free(whole);
	return ret;
}

void node_close_objects(struct node *node)
{
	struct fid *fids[] = { (struct fid *)node->ep, (struct fid *)node->cq,
			       (struct fid *)node->av, (struct fid *)node->domain,
			       (struct fid *)node->fabric };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(fids); i++)
		require(!fids[i] || !fi_close(fids[i]), "an object does not close");
	node->ep = NULL;
	node->cq = NULL;
	node->av = NULL;
	node->domain = NULL;
	node->fabric = NULL;
}

int node_open(struct node *node, enum fi_wait_obj wait_obj, enum fi_threading threading)
{
	struct fi_cq_attr cq = { .size = PICK(4, 64),
				 .format = FI_CQ_FORMAT_TAGGED,
				 .wait_obj = wait_obj };
	struct fi_info *info = NULL;
	int ret;

	name_rails(host_at(node));
	if ((ret = find_info(node, threading, &info)) ||
	    (ret = weft_fabric_open(&weft_transfer_ops, network_provider(model.provider),
				    info->fabric_attr->name, API, &node->fabric, NULL)) ||
	    (ret = fi_domain(node->fabric, info, &node->domain, NULL)) ||
	    (ret = fi_av_open(node->domain, &(struct fi_av_attr){ 0 }, &node->av, NULL)) ||
	    (ret = fi_cq_open(node->domain, &cq, &node->cq, NULL)) ||
	    (ret = fi_endpoint(node->domain, info, &node->ep, NULL)) ||
	    (ret = fi_ep_bind(node->ep, &node->av->fid, 0)) ||
	    (ret = fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV)) ||
	    (ret = fi_enable(node->ep)) ||
	    (wait_obj && (ret = fi_control(&node->cq->fid, FI_GETWAIT, &node->wait_fd))))
		node_close_objects(node);
	weft_info_free(info);
	return ret;
}

fi_addr_t node_address(struct node *node, size_t host)
{
	union weft_addr name = address_of(host, 0, PORT);

	if (node->addrs[host] != FI_ADDR_NOTAVAIL)
		return node->addrs[host];
	node->av_changed = ++model.moment;
	if ((model.is_shm ? fi_av_insertsvc(node->av, "localhost", service_of(host),
					    &node->addrs[host], 0, NULL) :
			    fi_av_insert(node->av, &name, 1, &node->addrs[host], 0, NULL)) != 1) {
		require(node->process.has_run_out, "an address cannot be inserted");
		node->addrs[host] = FI_ADDR_NOTAVAIL;
	}
	return node->addrs[host];
}

struct node *node_start(size_t host, bool runs_out)
{
	struct node *node = model.hosts[host] = &model.nodes[model.node_count++];
	int ret;

	trace("host %zu starts", host);
	*node = (struct node){ .orders_reads = chance(50) };
	process_start(&node->process, host);
	node_enter(node);
	node->process.passes_left = draw_scale(0, 1000);
	node->process.failures_left = runs_out;
	ret = node_open(node, FI_WAIT_FD, chance(75) ? FI_THREAD_DOMAIN : FI_THREAD_SAFE);
	if (ret) {
		require(ret == -FI_ENOMEM && node->process.has_run_out, "host %zu cannot open: %s",
			host, weft_strerror(ret));
		require(weft_list_empty(&node->process.resources), "a failed open has leaked");
		require(!node_open(node, FI_WAIT_FD, FI_THREAD_DOMAIN), "the next open fails too");
	}
	node->process.failures_left = 0;
	node->process.has_run_out = false;
	memset(node->addrs, 0xff, sizeof(node->addrs));
	for (size_t peer = 0; peer < model.host_count; peer++)
		if (chance(70))
			node_address(node, peer);
	return node;
}

static void bury(struct node *node)
{
	for_each_op(op)
		if (op->node == node)
			op_release(op);
	trouble_add(ANY_HOST, host_at(node), MAY_FAIL | MAY_LOSE);
	trouble_add(host_at(node), ANY_HOST, MAY_FAIL);
	trouble_after_end(host_at(node));
}

void node_close(struct node *node)
{
	trace("host %zu closes", host_at(node));
	node->state = NODE_CLOSING;
	trouble_add(ANY_HOST, host_at(node), MAY_FAIL);
	trouble_add(host_at(node), ANY_HOST, MAY_FAIL);
	totals->resumes += node_figure(node, "connections.resumed");
	totals->moves += node_figure(node, "connections.moved");
	totals->parks += node_figure(node, "connections.parked");
	if (chance(50))
		zones_close(node, true);
	require(!fi_close(&node->ep->fid), "an endpoint does not close");
	node->ep = NULL;
	zones_close(node, true);
	node_close_objects(node);
	process_exit(&node->process);
	node->state = NODE_CLOSED;
	bury(node);
}

void node_kill(struct node *node)
{
	trace("host %zu is killed", host_at(node));
	node->state = NODE_KILLED;
	process_kill(&node->process);
	zones_close(node, true);
	bury(node);
}

uint64_t node_figure(struct node *node, const char *name)
{
	struct figure figure;

	node_enter(node);
	figure = figure_read(node->ep, name);
	require(figure.found, "there is no figure %s", name);
	return figure.value;
}

/* A sleep may last longer than was asked, which keeps a long linger cheap. */
static void nap(uint64_t len)
{
	run_for(weft_min(len * draw_scale(1, 1000), TIMEOUT / 25));
}

void model_start(uint64_t seed, const char *provider, size_t rails)
{
	world_start(seed);
	memset(&model, 0, offsetof(struct model, ops));
	model.provider = provider;
	model.is_shm = !strcmp(provider, "shm");
	model.rails = rails;
	clock_nap = nap;
	order_start();
	shm_states_start();
	set_variable("FI_WEFT_TIMEOUT_MS", "%" PRIu64, TIMEOUT / WEFT_MSEC);
	set_variable("FI_WEFT_PROGRESS_THREAD", "no");
}

void model_end(void)
{
	for (size_t i = 0; i < model.node_count; i++)
		if (is_alive(&model.nodes[i]))
			node_close(&model.nodes[i]);
	current = NULL;
	zones_free();
	world_end();
}
