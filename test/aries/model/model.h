/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The Aries model. The initiator's process plays both NICs: it checks a transfer against the tables
 * that the target keeps in shared memory, and moves the bytes by cross-process copy. So the target
 * makes no call. Every function here runs under the model's one mutex.
 */
#ifndef ARIES_MODEL_H
#define ARIES_MODEL_H

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include <gni_pub.h>
#include <weft/list.h>

#include "test/aries/aries.h"

#define NIC_ADDRESS 42
#define PAGE 4096
#define REGIONS_MAX 4096
#define RINGS_MAX 8
#define DEPTH_MAX 65536
#define DATAGRAMS_MAX 256
#define CHAIN_MAX 128
#define GARBAGE 0xdb

/* What an attached domain shows to all. It is changed under its process's lock. */
struct board {
	_Atomic uint64_t token; /* 0 unless it is attached. */
	uint64_t token_addr;	/* Where its process has the same. */
	uint32_t ptag, cookie;
	struct region {
		uint64_t serial; /* 0 if it is free. */
		uint64_t start, end;
		bool writable;
		int ring; /* Or -1. */
	} regions[REGIONS_MAX];
	struct datagram {
		gni_post_state_t state; /* 0 if it is free. */
		bool bound;
		uint32_t peer_id;
		uint16_t len; /* Of what it sends, and once it is complete of what came. */
		uint8_t bytes[GNI_DATAGRAM_MAXSIZE];
	} datagrams[DATAGRAMS_MAX];
	struct ring {
		_Atomic uint32_t head, tail;
		uint32_t depth; /* 0 if it is free. */
		bool overrun;
		gni_cq_entry_t events[DEPTH_MAX];
	} rings[RINGS_MAX];
};

/* A way to an attached domain, of this process or another. */
struct host {
	struct board *board; /* NULL until it is found. */
	uint64_t token;
	pid_t pid;
	int lock;
};

enum kind { KIND_CDM = 0xa1e5000, KIND_NIC, KIND_EP, KIND_CQ };

/* The start of all that has a handle. */
struct object {
	enum kind kind;
	unsigned int forks; /* A child cannot use its parent's. */
	struct weft_list node;
};

struct aries_cdm {
	struct object object;
	uint32_t id, ptag, cookie, modes;
	struct aries_nic *nic;
};

struct aries_nic {
	struct object object;
	struct aries_cdm *cdm;
	struct host own;
	uint64_t token;
	int board_fd, name_fd, node_fd;
	struct weft_list eps, cqs;
	struct weft_list swapping; /* The endpoints that have a datagram. */
	struct weft_list flying;   /* Transfers that have yet to raise their event. */
	size_t cq_count, region_count, post_count;
	uint64_t serials, steps, steps_seen, probes;
};

struct aries_cq {
	struct object object;
	struct aries_nic *nic;
	enum { ROLE_NONE, ROLE_SOURCE, ROLE_DESTINATION } role;
	bool blocking;
	uint32_t depth, used; /* The latter: by transfers, from their post to their event. */
	size_t users;
	int ring;
	struct weft_list raised, taken; /* Transfers: before and after their event is read. */
};

struct aries_ep {
	struct object object;
	struct aries_nic *nic;
	struct aries_cq *cq;
	bool bound;
	uint32_t peer_addr, peer_id, local_event, remote_event;
	struct host peer;
	size_t in_flight;

	struct weft_list swapping;
	struct datagram *datagram;
	uint64_t datagram_id, posted_at;
	unsigned int datagram_delay;
	void *reply;
	uint16_t reply_size;

	bool has_mailbox, has_message, broken;
	gni_smsg_attr_t local, remote;
	uint64_t sent, released;
};

/* One range of a post: its head, or an element of its chain. */
struct move {
	struct aries_ep *ep;
	uint64_t local, remote, len;
	gni_mem_handle_t local_handle, remote_handle;
	void *copy; /* FMA reads what it puts as it is posted. */
	const void *element;
	union {
		gni_ct_get_post_descriptor_t get;
		gni_ct_put_post_descriptor_t put;
	} as_posted;
};

enum verdict { VERDICT_OK, VERDICT_NOISE, VERDICT_INJECTED, VERDICT_REFUSED, VERDICT_GONE };

/* A post, or a message that has been sent. */
struct transfer {
	struct weft_list node;
	struct aries_ep *ep;
	struct aries_cq *cq;
	gni_post_descriptor_t *pd, as_posted; /* NULL for a message. */
	uint32_t id, serial;
	uint64_t source_sum, stalled_until;
	struct aries_fault fault;
	enum verdict verdict;
	bool in_focus;
	size_t pieces, pieces_done, first_piece;
	size_t move_count;
	struct move moves[];
};

struct model {
	unsigned int forks;
	struct weft_list nics;
	struct aries_counters counters;
	uint64_t regions_max, cqs_max, posts_max;
	uint64_t noise; /* Mishaps in a thousand. */
	bool gemini, strict;
};

extern struct model model;

/* control.c */
void model_enter(void);
gni_return_t model_leave(gni_return_t ret);
/* Let go of the mutex for a moment. */
void model_nap(void);
/* Have the NIC finish what is flying, should the process make no more calls. */
void model_keep_moving(void);
size_t draw(size_t bound);
uint64_t now_ms(void);
/* Count a breach of a rule, and return @ret. */
gni_return_t violation(int rule, gni_return_t ret, const char *what);
/* The same for one that no return code tells of, so it is printed. */
void flag(int rule, const char *what);
bool is_in_focus(uint64_t remote);
struct aries_fault fault_for(enum aries_engine engine, bool in_focus);
void *object_new(size_t size, enum kind kind, struct weft_list *list);
void object_free(struct object *object);

static inline bool is_a(const void *handle, enum kind kind)
{
	const struct object *object = handle;

	return object && object->kind == kind && object->forks == model.forks;
}

static inline void *pointer_to(uint64_t addr)
{
	return (void *)(uintptr_t)addr; /* NOLINT(performance-no-int-to-ptr) */
}

/* host.c */
gni_return_t host_publish(struct aries_nic *nic);
void host_withdraw(struct aries_nic *nic);
void host_turn_away_seekers(struct aries_nic *nic);
/* Find the endpoint's peer, unless that was done. Return whether it is there, and alive. */
bool host_reach(struct aries_ep *ep);
void host_forget(struct host *host);
void host_lock(const struct host *host);
void host_unlock(const struct host *host);
/* Lock out every other atomic on the node, after locking a host. */
void node_lock(const struct aries_nic *nic);
void node_unlock(const struct aries_nic *nic);
bool host_read(const struct host *host, void *to, uint64_t from, size_t len);
bool host_write(const struct host *host, uint64_t to, const void *from, size_t len);

/* memory.c. Return the region that a handle stands for, if it allows such an access. */
const struct region *region_check(const struct host *host, gni_mem_handle_t handle, uint64_t addr,
				  uint64_t len, bool written);
/* Lock the peer, and check an access to it. Unless the verdict is OK, it is not locked. */
enum verdict region_enter(struct aries_ep *ep, gni_mem_handle_t handle, uint64_t addr, uint64_t len,
			  bool written, const struct region **region);

/* cq.c */
gni_return_t cq_take_role(struct aries_cq *cq, struct aries_nic *nic, bool source);
/* Raise an event at the target, which is locked. */
void cq_announce(struct aries_ep *ep, const struct region *region, unsigned int type);
void cq_free(struct aries_cq *cq);

/* endpoint.c and datagram.c */
void ep_free(struct aries_ep *ep);
void datagram_drop(struct aries_ep *ep);

/* post.c */
/* Tell whether a post whose descriptor has not been given back uses this local memory. */
bool post_uses(struct aries_nic *nic, gni_mem_handle_t handle);
void post_check_untouched(const struct transfer *transfer);

/* flight.c */
/* Return a zeroed transfer, or NULL if its CQ is full, or too many are under way. */
struct transfer *transfer_new(struct aries_ep *ep, struct aries_cq *cq, size_t moves);
void transfer_launch(struct transfer *transfer);
void transfer_free(struct transfer *transfer);
/* Tell whether a step could move anything. */
bool nic_is_busy(struct aries_nic *nic);
void nic_step(struct aries_nic *nic);

static inline struct transfer *transfer_of(struct weft_list *node)
{
	return weft_container_of(node, struct transfer, node);
}

static inline bool is_get(const gni_post_descriptor_t *pd)
{
	return pd->type == GNI_POST_FMA_GET || pd->type == GNI_POST_RDMA_GET;
}

/* amo.c. The size is 0 for a command that does not exist. */
size_t amo_size(gni_fma_cmd_type_t command);
bool amo_fetches(gni_fma_cmd_type_t command);
uint64_t amo_apply(const gni_post_descriptor_t *pd, uint64_t old);

#endif
