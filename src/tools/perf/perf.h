/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * weft-perf. The leader has the options, tells the follower each run, and reports. Only the backend
 * knows the OFI API, so the benchmark puts other libraries under the same loops.
 */
#ifndef WEFT_TOOLS_PERF_H
#define WEFT_TOOLS_PERF_H

#include <stdatomic.h>
#include <sys/types.h>

#include "src/tools/tool.h"

#define SIZES_MAX 256
#define SIZE_LIMIT ((size_t)1 << 36)
#define PAGE 4096
#define WINDOW_MAX 4096
#define EXTRAS_MAX 1000000
#define TAG 1 /* Of the measured messages. Receives that never match have greater tags. */

/* From WORK_WRITE on, a round is one operation. Only the leader makes it, but for collectives. */
enum work {
	WORK_LATENCY,
	WORK_RATE,
	WORK_BANDWIDTH,
	WORK_WRITE,
	WORK_READ,
	WORK_FETCH_ADD,
	WORK_ALLREDUCE,
	WORK_ALLTOALL,
	WORK_BROADCAST,
	WORK_BARRIER,
	WORK_COUNT
};

/* What both sides open. */
struct setup {
	char provider[128]; /* Empty for the first provider. */
	uint32_t one_sided, posted, idle_peers;
};

/* What both sides do next. 0 rounds is the end. */
struct run {
	uint32_t work, window;
	uint64_t size, rounds;
	int32_t verify, completions, cold;
};

struct sizes {
	size_t bytes[SIZES_MAX], count;
};

struct options {
	const char *listen, *connect;
	struct setup setup;
	struct sizes sizes[WORK_COUNT]; /* A work that is not to be measured has none. */
	double seconds;
	uint32_t window; /* 0 for the default of the work. */
	int json, verify, completions, cold;
	int cpus[2]; /* -1 to have one chosen. */
};

/* The link between the two sides, outside the fabric. */
struct peer {
	bool leader;
	int fd;
	pid_t child;
	int cpus[2];  /* -1 where not pinned. */
	bool crowded; /* Both sides share one CPU, so waiting must yield. */
	uint32_t idle_polls;
	_Atomic uint64_t *line; /* Memory that both sides see, if they are on one host. */
};

/* The library that was measured. */
struct credits {
	const char *library, *version;
};

extern const char *const work_names[WORK_COUNT];

/* options.c */
void options_parse(struct options *options, int argc, char **argv);

/* peer.c */
void peer_open(struct peer *peer, const struct options *options);
/* Pin the two sides of one host, which share @line, and have @fd between them. */
void peer_pair(struct peer *peer, bool leader, int fd, void *line);
void peer_close(struct peer *peer);
void peer_send(struct peer *peer, const void *bytes, size_t len);
void peer_recv(struct peer *peer, void *bytes, size_t len);
/* Tell whether there is something to receive. Dies if the peer is gone. */
bool peer_has_spoken(struct peer *peer);
/* Both sides call this. It returns the nanoseconds that a cache line takes to cross, or 0. */
double peer_distance(struct peer *peer);

/* Call this after each poll that found nothing. It dies if the peer is gone. */
void peer_idle(struct peer *peer);
/* A barrier: call @poll until the other side has come here too. */
void peer_meet(struct peer *peer, void (*poll)(void));

/* The backend: fabric.c, or another library's. Both sides make each call up to backend_use(). */
extern const enum work backend_last_work;
/* Find the peer, and if this is the leader, settle the provider's name. */
void backend_start(struct peer *peer, struct options *options);
struct credits backend_open(struct peer *peer, const struct setup *setup);
void backend_close(void);
/* From now on all buffers lie in this memory, as does the target of an operation. */
void backend_use(char *memory, size_t size);
/* @index is below WINDOW_MAX, and differs among the transfers under way in one direction. */
void backend_recv(char *buf, size_t len, size_t index);
void backend_send(const char *buf, size_t len, size_t index, bool may_inject);
void backend_await_receives(void);
void backend_await_sends(void);
/* Do one operation between @buf and the start of the peer's memory, and wait for its delivery. */
void backend_operate(enum work work, char *buf, size_t len);
void backend_poll(void);

/* work.c */
/* Do a run, and return the seconds that it took. */
double work_do(struct peer *peer, const struct run *run);
void work_free(void);

#endif
