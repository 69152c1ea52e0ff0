/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * weft-check: cases on the public API alone. Each runs in fresh processes, one per rank, which all
 * call the same function with an open endpoint, and each other's addresses or a connection.
 */
#ifndef WEFT_CHECK_H
#define WEFT_CHECK_H

#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include "src/tools/tool.h"

#define RANKS_MAX 6
#define ADDR_ROOM 256
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Wait sets, poll sets and asynchronous inserts are tested, though later headers deprecate them. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

/* Look at memory that a peer may be writing, as a program that polls its window means to. */
#ifdef __SANITIZE_THREAD__
#define THREAD_SANITIZED true
void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);
#define racy(condition)                                       \
	__extension__({                                       \
		bool holds;                                   \
                                                              \
		AnnotateIgnoreReadsBegin(__FILE__, __LINE__); \
		holds = (condition);                          \
		AnnotateIgnoreReadsEnd(__FILE__, __LINE__);   \
		holds;                                        \
	})
#else
#define THREAD_SANITIZED false
#define racy(condition) (condition)
#endif

/* All but the two lowest, which stand for whole models of old. */
#define EVERY_MR_MODE (~3)

#define ON_RDM (1U << FI_EP_RDM)
#define ON_MSG (1U << FI_EP_MSG)
#define ON_DGRAM (1U << FI_EP_DGRAM)
#define ON_ANY_TYPE (ON_RDM | ON_MSG | ON_DGRAM)

struct rig;

struct check_case {
	char name[128]; /* FILE/FUNCTION */
	void (*run)(struct rig *rig);
	struct check_case *next;

	/* What the case needs. Zeros are the usual. */
	uint64_t caps;		      /* Besides FI_TAGGED. */
	uint64_t rdm_caps;	      /* More, which it can do without on a connection. */
	uint64_t op_flags;	      /* For sends. */
	uint64_t bind_flags;	      /* For the CQ, besides both directions. */
	enum fi_wait_obj wait_obj;    /* For the CQ. */
	enum fi_wait_obj eq_wait_obj; /* FI_WAIT_UNSPEC */
	size_t cq_size;
	bool threaded;
	bool no_thread;	      /* It needs a rank that makes no call to stand still. */
	int ranks;	      /* 2 */
	int seconds;	      /* 30 */
	const char *setting;  /* "NAME=VALUE" */
	bool weft_only;	      /* It tests a promise of Weft's that the API does not make. */
	const char *provider; /* It is only for those whose name has this in it. */
	bool no_insert;	      /* The addresses are swapped, but not inserted. */
	bool no_endpoint;     /* It opens its own. With FI_EP_MSG, rank 1 is listening. */
	bool untagged;	  /* FI_MSG in place of FI_TAGGED: the rig's sends and receives drop their
			     tags. */
	bool kit_only;	  /* The same, but one that the util layer keeps for any provider. */
	bool sends_early; /* It sends before the receive is posted, or without the rig's help. */
	bool portable; /* It is weft_only, but fair to any provider, so --promises runs it there. */
	bool one_host;
	bool reliable; /* It is untagged, but its messages need more than datagrams give. */
	/*
	 * ON_RDM; ON_MSG too if it has two ranks and asks for nothing that takes an AV; and
	 * ON_DGRAM if it is untagged, not reliable, and asks for no more than sources or a shared
	 * AV.
	 */
	unsigned int types;
	int variant; /* For cases that share their code. */

	/* Optional steps. What prepare opens, finish closes: it runs once the endpoint is gone. */
	void (*hint)(struct fi_info *hints);
	void (*adjust)(struct rig *rig);  /* With rig->info, before anything is opened. */
	void (*prepare)(struct rig *rig); /* With rig->ep bound, before it is enabled. */
	void (*finish)(struct rig *rig);
};

#define PORTABLE .weft_only = true, .portable = true

void check_register(struct check_case *check, const char *file, const char *function);

#define CHECK_CASE(function, ...)                                                    \
	static void function(struct rig *rig);                                       \
	__attribute__((constructor)) static void register_##function(void)           \
	{                                                                            \
		static struct check_case check = { .run = (function), __VA_ARGS__ }; \
                                                                                     \
		check_register(&check, __FILE__, #function);                         \
	}                                                                            \
	static void function(struct rig *rig)

/* The context of an operation, and what became of it. Zero it before each use. */
struct op {
	struct fi_context2 context;
	bool done;
	uint64_t sequence; /* Its place among this rank's completions, from 1. */
	struct fi_cq_err_entry result;
	fi_addr_t source;
	struct fid_cq *cq; /* Where it was read. */
	char cause[256];
};

struct pile {
	void **items;
	size_t count;
};

struct rig {
	const struct check_case *check;
	const char *provider;
	double slowness; /* Of the host, as --timeout-scale gives it, but at least 1. */
	enum fi_ep_type type;
	int rank, ranks;
	bool apart;	      /* The odd ranks are on another host. */
	int sides[RANKS_MAX]; /* Sockets to the other ranks. */

	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;   /* Not with FI_EP_MSG. */
	struct fid_eq *eq;   /* Only with it. */
	struct fid_pep *pep; /* Only with it, on rank 1, whose name is this one's. */
	struct fid_wait *wait_set;
	struct fid_cq *cq; /* Its context is the rig. */
	struct fid_ep *ep;
	char names[RANKS_MAX][ADDR_ROOM];
	size_t name_len;
	fi_addr_t addrs[RANKS_MAX];
	fi_addr_t peer; /* Rank 0 for the others, and rank 1 for rank 0. */
	uint64_t completions;
	/* If set, it sees each entry first, and returns true for one that belongs to no op. */
	bool (*intercept)(struct rig *rig, const struct fi_cq_err_entry *entry, fi_addr_t source);
	struct pile buffers, kept, more_cqs, regions;
	/* Under FI_RM_DISABLED: the peer's receives that are free, and its words that came before.
	 */
	bool counts_receives;
	size_t peer_receives, heard;
	struct pile words;
	uint64_t draws;
};

/* Whether the provider is built on libweft, under whichever library. */
bool check_on_kit(void);
/* And whether it keeps all of Weft's promises: a connection without the engine does not. */
bool check_on_weft(void);

/* End this rank, and the case with it. */
_Noreturn __attribute__((format(printf, 3, 4))) void check_fail(const char *file, int line,
								const char *format, ...);
_Noreturn __attribute__((format(printf, 1, 2))) void check_skip(const char *format, ...);
/* The provider lacks something optional. That is a skip, but on Weft, which has it all, a failure.
 */
_Noreturn __attribute__((format(printf, 1, 2))) void check_lacks(const char *format, ...);
/* End this rank by SIGKILL. The case goes on. */
_Noreturn void check_die(void);

void check_equal(const char *file, int line, const char *what, int64_t got, int64_t wanted);
void check_offered(const char *file, int line, const char *what, int64_t got);
void check_wait_obj(const char *file, int line, const char *what, int ret, enum fi_wait_obj kind);
void check_pattern(const char *file, int line, const void *buf, size_t len, uint64_t seed);

#define require(condition) \
	((condition) ? (void)0 : check_fail(__FILE__, __LINE__, "%s", #condition))
#define require_equal(got, wanted) \
	check_equal(__FILE__, __LINE__, #got, (int64_t)(got), (int64_t)(wanted))
#define require_ok(call) require_equal(call, 0)
#define require_closed(object) require_ok(fi_close(&(object)->fid))
/* Like require_ok(), for a call that a provider need not have, or need not have in this form. */
#define require_offered(call) check_offered(__FILE__, __LINE__, #call, call)
#define require_wait_obj(call, kind) check_wait_obj(__FILE__, __LINE__, #call, call, kind)
#define require_pattern(buf, len, seed) check_pattern(__FILE__, __LINE__, buf, len, seed)

/* Make a call until it no longer returns -FI_EAGAIN, and evaluate to its result. */
#define retry(rig, call)                                 \
	__extension__({                                  \
		ssize_t retried;                         \
		while ((retried = (call)) == -FI_EAGAIN) \
			rig_poll(rig);                   \
		retried;                                 \
	})
#define post(rig, call) check_equal(__FILE__, __LINE__, #call, retry(rig, call), 0)

/* Wait for an operation, which must end with this error code, or with 0 in success. */
#define await(rig, op, code) \
	check_equal(__FILE__, __LINE__, "the error of " #op, rig_wait(rig, op), code)

/* rig/claims.c */
void rig_find_info(struct rig *rig);
/* The case's hints, and the provider's first answer to some, or NULL. The caller frees them. */
struct fi_info *rig_hints(const struct rig *rig);
/* For a case that chooses its keys. */
void hint_own_keys(struct fi_info *hints);
struct fi_info *rig_getinfo(const struct rig *rig, const struct fi_info *hints);

/* rig/objects.c. What a rig_new_ call returns is the caller's to close. */
void rig_open(struct rig *rig);
void rig_close(struct rig *rig);
/* The rig's one wait set if @wait_obj is FI_WAIT_SET, else NULL. */
struct fid_wait *rig_wait_set(struct rig *rig, enum fi_wait_obj wait_obj);
struct fid_cq *rig_new_cq(struct rig *rig, enum fi_wait_obj wait_obj);
struct fid_eq *rig_new_eq(struct rig *rig, enum fi_wait_obj wait_obj, uint64_t flags);
struct fid_cntr *rig_new_counter(struct rig *rig, enum fi_wait_obj wait_obj, void *context);
struct fid_av *rig_new_av(struct rig *rig, struct fi_av_attr attr);
/* It is bound to @cq and to the rig's AV or EQ, but not enabled. */
struct fid_ep *rig_new_endpoint(struct rig *rig, struct fi_info *info, struct fid_cq *cq);
/* Have the rig close an object: after rig->ep, and the last first. Return the object. */
void *rig_keep(struct rig *rig, void *object);
/* Close a kept object now. */
void rig_drop(struct rig *rig, void *object);
/* A kept CQ that is polled along with the rig's own. */
struct fid_cq *rig_add_cq(struct rig *rig);
void rig_replace_av(struct rig *rig, struct fi_av_attr attr);
/* Open, prepare and enable rig->ep. */
void rig_open_endpoint(struct rig *rig, struct fi_info *info);
/* Open rig->ep again after it was closed, with the name that it had. */
void rig_reopen_endpoint(struct rig *rig);
void rig_close_endpoint(struct rig *rig);
fi_addr_t rig_insert_name(const struct rig *rig, struct fid_av *av, const void *name);
fi_addr_t rig_insert(struct rig *rig, int rank);
/* Swap names, and insert them all. */
void rig_introduce(struct rig *rig, struct fid *own);
/*
 * Open a kept endpoint on each of two ranks, bound also to @context if that is set, and let the two
 * know each other in the way of their type.
 */
struct fid_ep *rig_join(struct rig *rig, struct fid_cq *cq, struct fid *context, fi_addr_t *peer);

/* rig/events.c */
struct event {
	uint32_t kind;
	int err; /* If not 0 it is an error, and has no kind. */
	struct fid *fid;
	struct fi_info *info; /* Of a request. The caller frees it. */
	size_t len;
	char data[1024];
};

/* Take a connection event or error from the rig's EQ. Return false if none comes in time. */
bool rig_next_event(struct rig *rig, struct event *event, int timeout);
/* Wait for the next event, which must be of this kind, and about @fid unless that is NULL. */
struct event rig_expect(struct rig *rig, uint32_t kind, const struct fid *fid);
struct fid_pep *rig_listen(struct rig *rig, struct fi_info *info);
/* Both ranks get the info to open an endpoint with, and then pass the two on to be connected. */
struct fi_info *rig_begin_connection(struct rig *rig);
void rig_end_connection(struct rig *rig, struct fid_ep *ep, struct fi_info *info);
/* Do all that with rig->ep. */
void rig_connect(struct rig *rig);

/* rig/side.c. Hearing makes no progress; it returns false if that rank is gone. */
void rig_tell(struct rig *rig, int rank, uint64_t value);
bool rig_hear(struct rig *rig, int rank, uint64_t *value);
/* Show ThreadSanitizer that this comes between two turns of the progress thread. */
void rig_order_turns(struct rig *rig);
bool rig_has_news(struct rig *rig, int rank);
/* Wait until all ranks that live are here: making progress, or making no call. */
void rig_meet(struct rig *rig);
void rig_meet_quietly(struct rig *rig);
/*
 * Where a message that finds no receive is fatal, each receive is announced, and each send waits
 * for one. The rig's sends and receives do both. Elsewhere these do nothing.
 */
void rig_announce_receive(struct rig *rig);
void rig_await_receive(struct rig *rig);
/* Fill rig->names on all ranks. This rank's is that of @own, or empty. */
void rig_swap_names(struct rig *rig, struct fid *own);

/* rig/traffic.c */
/* Take one batch of completions into their operations, and return what the read did. */
ssize_t rig_read(struct rig *rig, struct fid_cq *cq, int timeout);
void rig_poll(struct rig *rig);
/* Wait for an operation, blocking if the CQ can, and return its error code. */
int rig_wait(struct rig *rig, struct op *op);
void rig_idle(struct rig *rig, double seconds);
/* Trade a message with rig->peer, so that a connection exists. */
void rig_warm_up(struct rig *rig);
/* Send to rig->peer, and wait for success. */
void rig_send(struct rig *rig, const void *buf, size_t len, uint64_t tag);
/* Receive from anyone, and wait for success. Return the length. */
size_t rig_recv(struct rig *rig, void *buf, size_t len, uint64_t tag);
ssize_t rig_tsendmsg(struct rig *rig, const void *buf, size_t len, uint64_t tag, struct op *op,
		     uint64_t flags);
ssize_t rig_trecvmsg(struct rig *rig, void *buf, size_t len, uint64_t tag, struct op *op,
		     uint64_t flags);
/* Make progress until a peek finds a message with this tag. */
void rig_await_arrival(struct rig *rig, uint64_t tag);
/* @len, or the longest message if that is less. */
size_t rig_fit(const struct rig *rig, size_t len);
void rig_ping_pong(struct rig *rig, size_t len, size_t rounds);

/* rig/memory.c */
void pile_add(struct pile *pile, void *item);
/* Zeroed memory that lasts until the case ends, and the same with a pattern. */
void *rig_alloc(struct rig *rig, size_t size);
void *rig_pattern(struct rig *rig, size_t size, uint64_t seed);
/* The descriptor for FI_SEND or FI_RECV of memory that stays mapped, or NULL if none is needed. */
void *rig_desc(struct rig *rig, const void *buf, size_t len, uint64_t access);
void rig_close_regions(struct rig *rig);
/* A number below @bound. Every run draws the same ones. */
size_t rig_draw(struct rig *rig, size_t bound);

/* rig/sleep.c */
/* poll(2) on the descriptors of @fid's wait object. */
int rig_poll_descriptors(struct fid *fid, enum fi_wait_obj wait_obj, int timeout);
/* The same if fi_trywait() allows it. Return false if it timed out. */
bool rig_sleep_on(struct rig *rig, struct fid *fid, enum fi_wait_obj wait_obj, int timeout);
double rig_cpu_seconds(void);
/* While @rest waits for so long, the process must take next to no CPU time. */
void rig_require_rest(struct rig *rig, void (*rest)(struct rig *rig, int milliseconds));

/* rig/observe.c */
/* The sum of Weft's statistics whose names end so. */
uint64_t rig_stat(struct rig *rig, const char *ending);
/* Take the library's warnings. Since then, or since the last check, there must be one with @part.
 */
void rig_watch_log(void);
void check_logged(const char *file, int line, const char *part);
#define require_logged(part) check_logged(__FILE__, __LINE__, part)
/* The same, but other lines may have come too. */
void check_said(const char *file, int line, const char *part);
#define require_said(part) check_said(__FILE__, __LINE__, part)
/* One line of a thread's status, such as "State:", or "". It lasts until the next call. */
const char *rig_thread_status(int id, const char *key);
/* Have two system calls fail with @err in all threads, or skip the case. */
void refuse_calls(unsigned int one, unsigned int other, unsigned int err);
void refuse_membarrier(struct rig *rig);
/* The link that Weft should take to rig->peer. A provider's own link has its name. */
const char *rig_link(const struct rig *rig);
/* The provider reaches only this host, so its services are names, not ports. */
bool rig_is_local(const struct rig *rig);
/* It runs on datagrams, so a send completes only once the peer has made a call. */
bool rig_needs_acks(const struct rig *rig);
/* It runs on connections, where a peer that makes no call may take as few as four messages. */
bool rig_needs_credit(const struct rig *rig);
/* It is a device's own connection, which any error ends, and which has no header. */
bool rig_is_bare(const struct rig *rig);
/* It is gni, which keeps no order but that of sends, and takes one range at a time. */
bool rig_is_gni(const struct rig *rig);
/* Its device carries out accesses, which the target does not see. */
bool rig_is_direct(const struct rig *rig);
/* It is rxm on an RDMA device, where a key that dies in mid-copy takes the channel with it. */
bool rig_copies_by_device(const struct rig *rig);
size_t rig_heap_bytes(void);
size_t rig_count_entries(const char *directory);

/* One size for each way in which a message can travel. */
extern const size_t protocol_sizes[8];

#endif
