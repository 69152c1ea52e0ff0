/* SPDX-License-Identifier: BSD-2-Clause */
/* What the cases on dead, stopped, confined and numerous peers share. */
#ifndef WEFT_CHECK_HARD_H
#define WEFT_CHECK_HARD_H

#include <sys/types.h>

#include "test/fabric/transfer/transfer.h"

/* Longer than any link's eager limit, and than one of its pieces. */
#define RENDEZVOUS_SIZE (600 * KIB)

/* peers.c: more peers than there are ranks. */

/* A further endpoint of this rank, with a CQ of its own. */
struct end {
	struct fid_ep *ep;
	struct fid_cq *cq;
	char name[ADDR_ROOM];
};

struct end end_open(struct rig *rig);
void end_close(struct end *end);
/* Pass a message from @end to rig->ep, which has the address @own. */
void end_calls(struct rig *rig, const struct end *end, fi_addr_t own);
/* Raise the limit on descriptors, or skip the case. */
void need_descriptors(size_t count);
/* A child goes on as this rank, in a new PID namespace where its id is 1. */
void become_process_1(struct rig *rig);

/*
 * Both ranks of a case with no endpoint call this. Rank 1 runs @life in a new process, with a new
 * rig, and that must end by SIGKILL. Rank 0 runs it as it is, and must call life_await_end().
 */
void life_run(struct rig *rig, void (*life)(struct rig *rig, size_t number), size_t number);
/* Give both an endpoint that can reach the other. With an AV, rank 0 keeps the one that it has. */
void life_join(struct rig *rig);
_Noreturn void life_end(void);
void life_await_end(struct rig *rig);

/* stopped.c: all ranks call these. Rank 0 gets the process to continue. */
pid_t stop_rank_1(struct rig *rig);
void continue_rank_1(struct rig *rig, pid_t pid);

/* sockets.c. Each skips the case if the provider has no such socket. */

void for_each_listener(void (*change)(int fd));
/* Connections that this process accepts from now on hold only a few KiB. */
void narrow_listeners(void);
/* Have every network socket of this process drop all that comes, or stop doing so. */
void drop_input(bool drops);
/* An adjust step, for a case that needs the provider to run on tcp. */
void need_tcp(struct rig *rig);
/* Reset every TCP connection of this process, and return how many there were. */
size_t reset_connections(void);
/* Return a plain socket that is connected to rank 1's listener. */
int connect_plainly(struct rig *rig);

/* For a rank that has become untraceable, which a leak check would need: a finish step. */
void end_at_once(struct rig *rig);

/* steps.c: rank 0 runs a stretch of rank 1's code one instruction at a time. */

/* Rank 1 puts the stretch between these. */
void steps_begin(struct rig *rig);
void steps_end(void);
/* Rank 0 waits for it to begin. Return the process, which is stopped there. */
pid_t steps_attach(struct rig *rig);
/* Run one instruction. Return false at the end of the stretch. */
bool steps_next(pid_t pid);
void steps_detach(pid_t pid);
void steps_kill(pid_t pid);
/* All of rank 0's part. Return the count of instructions, or @limit if that is less. */
size_t steps_count(struct rig *rig, size_t limit);

#endif
