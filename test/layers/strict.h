/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * strict: an FI_EP_MSG plugin that is as demanding as a network card. It wraps Weft's tcp, and
 * reports each broken rule on standard error, in a line that starts with "strict:".
 *
 * STRICT_SEED   decides how long each completion and event is held back.
 * STRICT_LACKS  names what it does without: srx, rma, wait; and exposing or borrowing, which make
 *               the registrations for peers' accesses, or for its own, fail. Without lingering, a
 *               shutdown by the side that connected must not follow an inject, which a card would
 *               drop. Without purging, a connected endpoint that closes leaves an FI_SHUTDOWN in
 *               its event queue, and the next endpoint gets its address. Every endpoint must then
 *               come to be connected. Without a processor, the caller is held up after each
 *               inject, as on a crowded host.
 */
#ifndef WEFT_TEST_STRICT_H
#define WEFT_TEST_STRICT_H

#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <weft/iov.h>
#include <weft/list.h>

#define STRICT_TX_SIZE 4
#define STRICT_RX_SIZE 32
#define STRICT_INJECT_SIZE 64
#define STRICT_MSG_MAX 100000

/* Every kind of object. It is the context of the one of tcp's that it wraps. */
struct object {
	union {
		struct fid fid;
		struct fid_fabric fabric;
		struct fid_domain domain;
		struct fid_eq eq;
		struct fid_cq cq;
		struct fid_pep pep;
		struct fid_ep ep;
		struct fid_mr mr;
	};
	void *inner;
	struct object *parent;
	struct weft_list sibling, children;

	struct weft_list held; /* A queue's entries. */
	unsigned int seed, reads;

	struct object *cq_bound, *eq_bound; /* An endpoint's. A domain has the CQ too. */
	size_t sending, receiving;
	bool initiated, connected, killed, ends_with_inject;
	struct weft_list posted; /* A domain's operations that tcp has. */

	uintptr_t base; /* A region's. */
	size_t len, users;
	uint64_t access;
};

struct operation {
	struct weft_list node;
	struct object *ep, *region; /* NULL once the endpoint is closed. */
	void *context;
	bool receives;
	unsigned int delay;
	struct fi_cq_err_entry result;
};

static inline struct object *object_of(void *fid)
{
	return fid;
}

static inline struct object *child_of(struct weft_list *node)
{
	return weft_container_of(node, struct object, sibling);
}

static inline struct operation *operation_of(struct weft_list *node)
{
	return weft_container_of(node, struct operation, node);
}

/* strict.c: discovery and objects. */
/* Report a broken rule, and return -@err. */
int strict_complain(int err, const char *rule);
void *strict_alloc(size_t size);
bool strict_lacks(const char *feature);
void strict_dress(struct fi_info *info);

/* strict_queues.c: holding completions and events back. */
extern struct fi_ops_cq strict_cq_ops;
extern struct fi_ops_eq strict_eq_ops;
/* Take in what has arrived in a domain. */
void strict_pump(struct object *domain);
/* As with a card, an endpoint's completions outlast it. Its events do not, if they are purged. */
void strict_forget(struct object *ep, bool purges);

/* strict_transfers.c: the rules for buffers and contexts. */
extern struct fi_ops_msg strict_msg_ops;
extern struct fi_ops_rma strict_rma_ops;
/* The operation has no more claim on its endpoint, its region or its context. */
void strict_release(struct operation *op);

#endif
