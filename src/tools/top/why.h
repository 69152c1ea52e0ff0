/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Explaining a stall, from the graph of who waits for whom. Weft sees what a process has posted,
 * but not which of it the process waits for. So a process counts as able to go on if any peer that
 * it may be waiting for can. A *knot* is a set of processes that wait only for each other.
 */
#ifndef WEFT_TOOLS_TOP_WHY_H
#define WEFT_TOOLS_TOP_WHY_H

#include "src/tools/top/top.h"

/* Beside a bit for each enum state, what a process's waits lead to in the end. */
#define LEADS_TO(state) (1U << (state))
#define LEADS_TO_KNOT LEADS_TO(STATES)
#define LEADS_TO_BROKEN_PATH LEADS_TO(STATES + 1)
#define LEADS_ON (LEADS_TO(STATE_MOVING) | LEADS_TO(STATE_UNKNOWN))

struct wait {
	struct wait *next;
	struct snapshot *in;
	uint32_t peer;
	struct process *on; /* Or NULL. It may be of another job. */
	bool is_broken;	    /* No path to the peer works. */
};

struct node {
	struct process *process;
	bool is_waiting; /* For STALL_TIME or longer. */
	struct wait *waits;
	bool takes_any_source;
	unsigned int leads;
	size_t knot;	  /* A number from 1, or 0 if it is in none. */
	bool is_in_doubt; /* One of its knot may be at work, unseen. */
	/* Tarjan's. */
	size_t order, low;
	bool is_on_stack;
	struct node *below;
};

struct graph {
	struct job *job;
	struct node *nodes; /* By the processes' index. One more stands for any source. */
	size_t count, knot_count;
	bool is_moving;
};

/* graph.c */
struct graph *graph_build(struct job *job);
/* Return the entry that best says what a process waits for from @peer, or NULL. */
const struct snapshot_entry *graph_entry_for(const struct snapshot *snapshot, uint32_t peer);
/* Tell whether the entry is a receive or a probe that a program may be waiting on. */
bool entry_wants_message(const struct snapshot *snapshot, const struct snapshot_entry *entry);

/* cause.c: add a cause to the job, after those that are at least as likely. */
struct cause *cause_add(struct job *job, enum cause_kind kind, const char *text);
/* Details past DETAILS_MAX are dropped. */
void cause_detail(struct cause *cause, const char *text);
/* "rank 0 waits for ..." */
const char *wait_text(const struct node *node, const struct wait *wait);

/* peers.c: the causes that lie in one peer, or in the way to it. */
void explain_paths(struct graph *graph);
void explain_limits(struct graph *graph);
void explain_absent(struct graph *graph);

/* mismatch.c, knots.c: the causes that lie in the program's calls. Mismatches come first. */
void explain_mismatches(struct graph *graph);
void explain_knots(struct graph *graph);

#endif
