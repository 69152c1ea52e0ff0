/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Giving way: a thread that polls in vain yields its CPU, since the peer that it waits for may need
 * it. The state is the thread's, which may poll an idle endpoint in turn with a busy one.
 */
#ifndef WEFT_UTIL_IDLE_H
#define WEFT_UTIL_IDLE_H

#include <stdatomic.h>

#include <weft/base.h>

/* A wait is a run of polls that find no work. Times are in nanoseconds. */
struct weft_idle {
	uint32_t polls;		 /* In vain. It equals the stride at a wait's first check. */
	uint8_t stride_mask;	 /* The clock is checked once in a power of two of polls. */
	int8_t score;		 /* The yields that were brief, less the others. */
	uint16_t least_spin;	 /* It grows during a wait. */
	uint32_t spin;		 /* How long to poll before a yield. */
	uint32_t switches;	 /* The kernel's count, when it was last asked. */
	uint64_t spinning_since; /* During a pause in yielding, the end of that pause. */
	uint64_t checked_at;
};

/* The other models of thread-local storage would put a call on the fast path. */
#define WEFT_IDLE_TLS __attribute__((tls_model("initial-exec")))
extern _Thread_local struct weft_idle weft_idle WEFT_IDLE_TLS;

/* What the process's MPI tells of how it shares CPUs. */
extern struct weft_sharing {
	_Atomic uint32_t ranks_per_cpu; /* At least 1. So many may have a turn during a yield. */
	atomic_bool caller_yields; /* It does so however long others then run, as Weft then does. */
} weft_sharing;

/* This thread has found work, which ends its wait. */
static WEFT_INLINE void weft_idle_end(void)
{
	weft_idle.polls = 0;
}

WEFT_COLD void weft_idle_check(void);

/*
 * A call is about to tell its caller that there is nothing yet. Unless it @is_nested in a call of a
 * layer, which then gives way itself, the thread holds none of Weft's locks.
 */
static WEFT_INLINE void weft_idle_poll(bool is_nested)
{
	if (!is_nested && weft_unlikely(!(++weft_idle.polls & weft_idle.stride_mask)))
		weft_idle_check();
}

/* Return a call's @result: -FI_EAGAIN is a poll in vain, and a success is work. */
static WEFT_INLINE ssize_t weft_idle_return(ssize_t result, bool is_nested)
{
	if (result >= 0)
		weft_idle_end();
	else if (result == -FI_EAGAIN)
		weft_idle_poll(is_nested);
	return result;
}

#endif
