/* SPDX-License-Identifier: BSD-2-Clause */
/* weft-perf. The leader has the options, tells the follower each run, and reports. */
#ifndef WEFT_TOOLS_PERF_H
#define WEFT_TOOLS_PERF_H

#include <stdatomic.h>

#include <rdma/fi_tagged.h>

#include "src/tools/tool.h"

#define SIZES_MAX 256
#define SIZE_LIMIT ((size_t)1 << 36)
#define PAGE 4096
#define WINDOW_MAX 4096

enum work { WORK_LATENCY, WORK_RATE, WORK_BANDWIDTH, WORK_COUNT };

/* What both sides do next. 0 rounds is the end. */
struct run {
	uint32_t work, window;
	uint64_t size, rounds;
	uint32_t verify, completions;
};

struct options {
	const char *provider, *listen, *connect;
	bool works[WORK_COUNT];
	size_t sizes[SIZES_MAX], size_count;
	double seconds;
	uint32_t window; /* 0: the work's usual. */
	bool json, verify, completions;
	int cpus[2]; /* -1: choose. */
};

/* The link between the two sides, outside the fabric. */
struct peer {
	bool leader;
	int fd;
	pid_t child;
	int cpus[2];		/* -1 where not pinned. */
	bool crowded;		/* Both share one CPU, so waiting must yield. */
	_Atomic uint64_t *line; /* Memory that both see, if they are on one host. */
};

struct station {
	struct peer peer;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t addr;

	char *memory; /* The send buffers, then the receive buffers. */
	size_t memory_size;
	struct fid_mr *mr;
	void *desc;
	struct fi_context2 contexts[2 * WINDOW_MAX];
	size_t sends, receives; /* Outstanding. */
	uint32_t idle_polls;
};

extern const char *const work_names[WORK_COUNT];

/* options.c */
void options_parse(struct options *options, int argc, char **argv);

/* peer.c */
void peer_open(struct peer *peer, const struct options *options);
void peer_close(struct peer *peer);
void peer_send(struct peer *peer, const void *bytes, size_t len);
void peer_recv(struct peer *peer, void *bytes, size_t len);
/* Tell whether there is something to receive. Dies if the peer is gone. */
bool peer_has_spoken(struct peer *peer);
/* Both sides call this. It returns the nanoseconds that a cache line takes to cross, or 0. */
double peer_distance(struct peer *peer);

/* station.c */
/* An empty name takes the first. */
void station_find_provider(struct station *station, const char *provider);
void station_open(struct station *station);
void station_close(struct station *station);
void station_reserve(struct station *station, size_t size);
/* Wait for the other side, making progress. */
void station_meet(struct station *station);
void station_poll(struct station *station);
void station_check(ssize_t ret, const char *call);

/* work.c: do a run, and return the seconds that it took. */
double work_do(struct station *station, const struct run *run);

#endif
