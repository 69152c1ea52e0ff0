/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * weft-check: cases on the public API alone. Each runs in fresh processes, one per rank, which all
 * call the same function with an open endpoint and each other's addresses.
 */
#ifndef WEFT_CHECK_H
#define WEFT_CHECK_H

#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include "src/tools/tool.h"

#define RANKS_MAX 4
#define ADDR_ROOM 256
#define EXIT_SKIP 77
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

struct rig;

struct check_case {
	const char *name, *file;
	void (*run)(struct rig *rig);
	struct check_case *next;

	/* What the case needs. Zeros are the usual. */
	uint64_t caps;	     /* Besides FI_TAGGED. */
	uint64_t op_flags;   /* For sends. */
	uint64_t bind_flags; /* For the CQ, besides both directions. */
	enum fi_wait_obj wait_obj;
	size_t cq_size;
	bool threaded;
	int ranks;	     /* 2 */
	int seconds;	     /* 30 */
	const char *setting; /* "NAME=VALUE" */
	bool weft_only;	     /* It tests a promise of Weft's that the API does not make. */
	bool no_insert;	     /* The addresses are swapped, but not inserted. */

	/* Optional steps. What prepare opens, finish closes: it runs once the endpoint is gone. */
	void (*hint)(struct fi_info *hints);
	void (*adjust)(struct rig *rig);  /* With rig->info, before anything is opened. */
	void (*prepare)(struct rig *rig); /* With rig->ep bound, before it is enabled. */
	void (*finish)(struct rig *rig);
};

void check_register(struct check_case *check);

#define CHECK_CASE(function, ...)                                                           \
	static void function(struct rig *rig);                                              \
	__attribute__((constructor)) static void register_##function(void)                  \
	{                                                                                   \
		static struct check_case check = {                                          \
			.name = #function, .file = __FILE__, .run = (function), __VA_ARGS__ \
		};                                                                          \
                                                                                            \
		check_register(&check);                                                     \
	}                                                                                   \
	static void function(struct rig *rig)

/* The context of an operation, and what became of it. Zero it before each use. */
struct op {
	struct fi_context2 context;
	bool done;
	uint64_t sequence; /* Its place among this rank's completions, from 1. */
	struct fi_cq_err_entry result;
	fi_addr_t source;
	char cause[256];
};

struct rig {
	const struct check_case *check;
	const char *provider;
	int rank, ranks;
	int sides[RANKS_MAX]; /* Sockets to the other ranks. */

	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	char names[RANKS_MAX][ADDR_ROOM];
	size_t name_len;
	fi_addr_t addrs[RANKS_MAX];
	fi_addr_t peer; /* Rank 0 for the others, and rank 1 for rank 0. */
	uint64_t completions;
	/* If set, it sees each entry first, and returns true for one that belongs to no op. */
	bool (*intercept)(struct rig *rig, const struct fi_cq_err_entry *entry, fi_addr_t source);
	void **buffers;
	size_t buffer_count;
};

/* End this rank, and the case with it. */
_Noreturn __attribute__((format(printf, 3, 4))) void check_fail(const char *file, int line,
								const char *format, ...);
_Noreturn void check_skip(const char *why);
/* End this rank by SIGKILL. The case goes on. */
_Noreturn void check_die(void);

void check_equal(const char *file, int line, const char *what, int64_t got, int64_t wanted);
void check_pattern(const char *file, int line, const void *buf, size_t len, uint64_t seed);

#define require(condition) \
	((condition) ? (void)0 : check_fail(__FILE__, __LINE__, "%s", #condition))
#define require_equal(got, wanted) \
	check_equal(__FILE__, __LINE__, #got, (int64_t)(got), (int64_t)(wanted))
#define require_ok(call) require_equal(call, 0)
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

/* rig.c */
void rig_open(struct rig *rig);
void rig_close(struct rig *rig);
/* Open rig->ep again after it was closed, with the name that it had. */
void rig_reopen_endpoint(struct rig *rig);
void rig_close_endpoint(struct rig *rig);
fi_addr_t rig_insert(struct rig *rig, int rank);
/* Take one batch of completions into their operations. */
void rig_poll(struct rig *rig);
/* Wait for an operation, blocking if the CQ can, and return its error code. */
int rig_wait(struct rig *rig, struct op *op);
void rig_idle(struct rig *rig, double seconds);
/* Wait, making progress, until all ranks that live are here. */
void rig_meet(struct rig *rig);
/* A side channel. Hearing makes no progress; it returns false if that rank is gone. */
void rig_tell(struct rig *rig, int rank, uint64_t value);
bool rig_hear(struct rig *rig, int rank, uint64_t *value);
bool rig_has_news(struct rig *rig, int rank);
/* Trade a message with rig->peer, so that a connection exists. */
void rig_warm_up(struct rig *rig);
/* Zeroed memory that lasts until the case ends, and the same with a pattern. */
void *rig_alloc(struct rig *rig, size_t size);
void *rig_pattern(struct rig *rig, size_t size, uint64_t seed);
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
/* The sum of Weft's statistics whose names end so. */
uint64_t rig_stat(struct rig *rig, const char *ending);

/* One size for each way in which a message can travel. */
extern const size_t protocol_sizes[8];

#endif
