/* SPDX-License-Identifier: BSD-2-Clause */
/* Two endpoints in this process, each with a fabric, keys and settings of its own. */
#ifndef WEFT_TEST_NODES_H
#define WEFT_TEST_NODES_H

#include "test/unit/unit.h"

#define SECRET "the first secret"
#define OTHER "the other secret"
#define PATIENCE (20 * WEFT_SEC)

struct keys {
	const char *ep, *domain, *setting;
};

/* Its peer is at index 0. With FI_EP_MSG, it may have a passive endpoint. */
static struct node {
	struct fixture fixture;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_eq *eq;
	struct fid_ep *ep;
	struct fid_pep *pep;
	union weft_addr name;
} nodes[2], *const caller = nodes, *const called = nodes + 1;

static uint64_t deadline;
static void (*also_drive)(void); /* Or NULL. */
static char cause[WEFT_ERR_DATA_MAX];

static inline void give_key(uint8_t **key, size_t *size, const char *text)
{
	free(*key);
	*key = text ? (uint8_t *)strdup(text) : NULL;
	*size = text ? strlen(text) : 0;
}

static inline void open_queues(struct node *node)
{
	struct fid_domain *domain = node->fixture.domain;

	assert_ok(fi_cq_open(domain, &(struct fi_cq_attr){ 0 }, &node->cq, NULL));
	if (node->fixture.info->ep_attr->type == FI_EP_MSG)
		assert_ok(fi_eq_open(node->fixture.fabric, &(struct fi_eq_attr){ 0 }, &node->eq,
				     NULL));
	else
		assert_ok(fi_av_open(domain, &(struct fi_av_attr){ 0 }, &node->av, NULL));
	deadline = weft_now() + PATIENCE;
}

static inline void open_endpoint(struct node *node, struct fi_info *info)
{
	assert_ok(fi_endpoint(node->fixture.domain, info, &node->ep, NULL));
	assert_ok(fi_ep_bind(node->ep, node->av ? &node->av->fid : &node->eq->fid, 0));
	assert_ok(fi_ep_bind(node->ep, &node->cq->fid, FI_SEND | FI_RECV));
	assert_ok(fi_enable(node->ep));
}

static inline void node_open(struct node *node, const char *provider, enum fi_ep_type type,
			     struct keys keys)
{
	struct fi_info *hints = hints_for(provider);
	struct fixture *fixture = &node->fixture;

	assert_ok(setenv("FI_WEFT_AUTH_KEY", keys.setting ? keys.setting : "", 1));
	hints->ep_attr->type = type;
	give_key(&hints->ep_attr->auth_key, &hints->ep_attr->auth_key_size, keys.ep);
	give_key(&hints->domain_attr->auth_key, &hints->domain_attr->auth_key_size, keys.domain);
	assert_ok(getinfo(FI_VERSION(1, 17), hints, &fixture->info));
	weft_info_free(hints);
	assert_ok(weft_core_fabric(fixture->info->fabric_attr, WEFT_ABI_NEWEST, &fixture->fabric,
				   NULL));
	assert_ok(fi_domain(fixture->fabric, fixture->info, &fixture->domain, NULL));
	open_queues(node);
	if (type == FI_EP_MSG && node == called) {
		assert_ok(fi_passive_ep(fixture->fabric, fixture->info, &node->pep, NULL));
		assert_ok(fi_pep_bind(node->pep, &node->eq->fid, 0));
		assert_ok(fi_listen(node->pep));
	} else {
		open_endpoint(node, fixture->info);
	}
	assert_ok(fi_getname(node->pep ? &node->pep->fid : &node->ep->fid, &node->name,
			     &(size_t){ sizeof(node->name) }));
}

static inline void meet(struct node *node, const void *name)
{
	assert_int_equal(fi_av_insert(node->av, name, 1, NULL, 0, NULL), 1);
}

static inline void pair_open(const char *provider, struct keys of_caller, struct keys of_called)
{
	node_open(caller, provider, FI_EP_RDM, of_caller);
	node_open(called, provider, FI_EP_RDM, of_called);
	meet(caller, &called->name);
	meet(called, &caller->name);
}

static inline int close_nodes(void **state)
{
	for (struct node *node = nodes; node < nodes + 2; node++) {
		void *objects[] = { node->ep, node->pep, node->av, node->cq, node->eq };

		for (size_t i = 0; i < WEFT_ARRAY_SIZE(objects); i++)
			if (objects[i])
				assert_ok(fi_close(objects[i]));
		if (node->cq)
			fixture_close(&node->fixture);
		*node = (struct node){ 0 };
	}
	assert_null(strstr(take_log(NULL), "secret"));
	return 0;
}

static inline void drive(void)
{
	assert_true(weft_now() < deadline);
	if (also_drive)
		also_drive();
	for (struct node *node = nodes; node < nodes + 2; node++)
		if (node->cq)
			fi_cq_read(node->cq, NULL, 0);
}

/* Wait for the node's next completion. Return its error, whose text is left in cause. */
static inline int outcome(struct node *node)
{
	struct fi_cq_err_entry error = { .err_data = cause, .err_data_size = sizeof(cause) };
	ssize_t ret;

	while ((ret = fi_cq_read(node->cq, &(struct fi_cq_entry){ 0 }, 1)) == -FI_EAGAIN)
		drive();
	if (ret != 1)
		assert_returns(fi_cq_readerr(node->cq, &error, 0), 1);
	return error.err;
}

#endif
