/* SPDX-License-Identifier: BSD-2-Clause */
/* The simulator's applications, and its model of what they are promised. See docs/simulator.md. */
#ifndef WEFT_SIM_SIM_H
#define WEFT_SIM_SIM_H

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include "test/sim/world/world.h"

#define HOSTS_MAX 12
#define NODES_MAX 20
#define OPS_MAX 4096
#define LEN_MAX (3 << 20)
#define INJECT_LEN_MAX 16384
#define INJECT_WHOLE_MAX 1024
#define ANY_HOST HOSTS_MAX
#define PORT 7
/* Every deadline of the library is set to this. */
#define TIMEOUT (5 * WEFT_SEC)

/* A process with one endpoint: one life of a host. */
struct node {
	struct process process;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	int wait_fd;
	enum { NODE_ALIVE, NODE_CLOSING, NODE_CLOSED, NODE_KILLED } state;
	bool is_asleep, orders_reads;
	uint64_t stopped_until;
	bool is_computing; /* Until then it only makes no call, and its progress thread runs. */
	uint64_t pause;	   /* It computes for so long after each call. */
	fi_addr_t addrs[HOSTS_MAX];
	uint64_t av_changed;
	uint64_t progressed; /* When a read last found nothing, and so surely made progress. */
	bool has_removed[HOSTS_MAX], has_fenced[HOSTS_MAX];
	uint64_t refused[HOSTS_MAX]; /* When a call towards a host last returned its failure. */
	bool has_lost_track;	     /* A receive has failed without saying for which message. */
};

enum kind { OP_SEND, OP_RECEIVE, OP_ACCESS };

/* An operation that was accepted. Its times are moments, which count the events of the model. */
struct op {
	enum kind kind;
	struct node *node;
	size_t peer;	     /* A host, or ANY_HOST. */
	struct node *target; /* Who lived there at the time. */
	uint64_t flags, tag, ignore;
	size_t len;
	uint8_t *buf; /* NULL once the library may not touch it. */
	struct iovec iov[3];
	size_t iov_count;
	uint64_t posted, ended, cancelled;
	int err, refusal; /* The second is an error that it must end with. */

	/* A send's. */
	struct op *taker;
	size_t place;	  /* In the taker's buffer. */
	uint64_t arrived; /* It is known to have by then. */
	bool is_received; /* A receive has succeeded with it. */
	bool is_spoilt;	  /* Its receive has failed. Of a read: a later write may pass it. */

	/* A receive's. */
	struct op *claimed;
	uint64_t sees_until; /* A peek may miss what the progress thread has stored after this. */
	size_t filled;

	/* An access's. */
	struct zone *zone;
	size_t offset, notices;
	uint8_t *expected; /* Its result, if it has one that is certain. */
};

/* What may have happened between two hosts. */
enum trouble { MAY_FAIL = 1, MAY_LOSE = 2 };

struct model {
	const char *provider;
	bool is_shm;
	size_t rails; /* 0 without mrail. */
	size_t host_count, node_count, op_count, len_max;
	size_t unexpected_max; /* 0 if it is out of reach. */
	struct node nodes[NODES_MAX], *hosts[HOSTS_MAX];
	uint8_t trouble[HOSTS_MAX][HOSTS_MAX];
	bool resumes;
	/* A channel between the two may have been replaced, so a replay may need either. */
	bool was_disturbed[HOSTS_MAX][HOSTS_MAX];
	bool is_cut_off[HOSTS_MAX]; /* For good. */
	uint64_t moment, last_end, polls;
	char cause[WEFT_ERR_DATA_MAX]; /* Of the last error. */
	struct op ops[OPS_MAX];
};

/* What all the schedules of a run add up to. */
struct totals {
	uint64_t seed, schedules, successes, errors, deaths, turns, digest, time;
	uint64_t resumes, moves, parks; /* As the endpoints that close count them. */
	uint64_t shm_states[32];	/* How many schedules have reached each. */
};

extern struct model model;
extern struct totals *totals;

#define for_each_op(at) \
	for (struct op * (at) = model.ops; (at) < model.ops + model.op_count; (at)++)

static inline size_t host_at(const struct node *node)
{
	return node->process.host;
}

static inline size_t id_of(const struct op *op)
{
	return (size_t)(op - model.ops);
}

/* The send has ended in a way that only a cancel explains. */
static inline bool was_given_up(const struct op *send)
{
	return send->err == FI_ECANCELED || send->err == FI_EINTR;
}

/* On shm, a send is transmitted once it lies where the peer can read it. */
static inline bool is_acknowledged(const struct op *send)
{
	return send->flags & FI_TRANSMIT_COMPLETE && !model.is_shm;
}

static inline bool is_alive(const struct node *node)
{
	return node && node->state == NODE_ALIVE;
}

/* node.c */
/* Start a world that has no node yet. */
void model_start(uint64_t seed, const char *provider, size_t rails);
/* Close the nodes that are left, and end it. */
void model_end(void);
/* Open an endpoint for the node's process, or leave nothing open and return the error. */
int node_open(struct node *node, enum fi_wait_obj wait_obj, enum fi_threading threading);
void node_close_objects(struct node *node);
/* With @runs_out, an allocation may fail on the way. */
struct node *node_start(size_t host, bool runs_out);
void node_close(struct node *node);
void node_kill(struct node *node);
/* Make the calls that follow the node's. */
void node_enter(struct node *node);
/* Insert a host's address if need be. FI_ADDR_NOTAVAIL without memory. */
fi_addr_t node_address(struct node *node, size_t host);
uint64_t node_figure(struct node *node, const char *name);

/* run.c */
/* Let one node make a call, and return true; or if all sleep, pass time up to @limit at most. */
bool run_step(uint64_t limit);
void run_for(uint64_t time);
/* Run until @awaited finds no operation. It must not take long between two that end. */
void run_until(struct op *(*awaited)(void), const char *complaint);

/* ops.c */
/* The next operation, with a buffer of @len bytes. It exists only once it is accepted. */
struct op *op_prepare(struct node *node, enum kind kind, size_t peer, size_t len);
/* Judge what the call returned. Return whether it was accepted. */
bool op_posted(struct op *op, ssize_t ret);
void op_give_buffer(struct op *op, size_t len);
void op_release(struct op *op);
void op_end(struct op *op, int err);
void op_on_entry(struct node *node, const struct fi_cq_err_entry *entry, fi_addr_t source);
const char *op_describe(const struct op *op);
/* LEN_MAX bytes that differ for each @id. */
const uint8_t *payload_of(size_t id);
bool is_untouched(const uint8_t *bytes, size_t len);
size_t draw_len(void);
/* Note trouble from one host to another, either of which may be ANY_HOST. */
void trouble_add(size_t from, size_t to, enum trouble trouble);
bool trouble_has(size_t from, size_t to, enum trouble trouble);
/* Note that channels between two hosts, either of which may be ANY_HOST, may break. */
void disturb(size_t host, size_t other);
/* A host's process has ended. What it had yet to replay is lost, unless a close could see to that.
 */
void trouble_after_end(size_t host);
bool has_run_out(size_t host);
/* Require that trouble explains an operation's error. */
void require_excuse(const struct op *op, int err);

/* messages.c. Each returns NULL if the call was refused. */
/* Without FI_COMPLETION it is an inject. */
struct op *post_send(struct node *node, size_t peer, size_t len, uint64_t flags, uint64_t tag);
struct op *post_receive(struct node *node, size_t peer, size_t len, uint64_t flags, uint64_t tag,
			uint64_t ignore);
void post_claim(struct op *peek, bool discards);
void cancel(struct op *op);
void receive_on_entry(struct op *op, const struct fi_cq_err_entry *entry, fi_addr_t source);

/* order.c */
void order_start(void);
bool matches(const struct op *receive, const struct op *message);
/* A receive or a peek has been given a message. */
void order_note(struct op *receive, struct op *message);
/* Tell whether the promise has this message reach its receiver. */
bool must_arrive(const struct op *message);
/* Judge the whole history. */
void order_check(void);

/* accesses.c */
void post_access(struct node *node, size_t peer, uint64_t flags);
void access_on_entry(struct op *op, int err);
void access_on_notice(struct node *node, const struct fi_cq_err_entry *entry);
/* Close one of the node's regions, or all. */
void zones_close(struct node *node, bool all);
/* Tell whether the start of a long write is in a region of @node, and its end is not. */
bool zones_are_half_written(const struct node *node);
void zones_check(void);
void zones_free(void);

/* schedule.c and ending.c */
void schedule_run(uint64_t seed, bool on_shm);
/* Once the faults have stopped: take every message, and require that all ends. */
void ending_run(void);

/* shm.c */
void shm_states_start(void);
void shm_states_note(const struct node *node);
void shm_states_print(void);
/* The node sleeps, and nothing is about to wake it. */
void shm_require_no_work(const struct node *node);

/* cases.c, rails.c, resumes.c, seldom.c and shm_cases.c: written by hand. Each list ends with a
 * NULL name. */
#define CASE(name)          \
	{                   \
#name, name \
	}
extern const struct sim_case {
	const char *name;
	void (*run)(void);
} found_cases[], rail_cases[], resume_cases[], seldom_cases[], shm_cases[];
/* Start a world of two nodes. */
void case_start(uint64_t seed, const char *stack);
/* Each waits for the last operation, and returns its error. */
int case_wait(void);
int case_send(size_t from, size_t to);

/* scale.c */
#define PEERS_MIN 100
#define PEERS_MAX 200000
void scale_run(const char *provider, size_t peers);

#endif
