/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * With nothing to do, the progress function of Open MPI's OFI btl takes a spin lock and reads its
 * CQ, twice over. In each poll that would add half to the latency of the transport that has the
 * messages: the mtl, or Open MPI's shared memory. So the function is called only if a look at the
 * CQ finds an entry.
 *
 * Even the look adds a quarter. So in a job on one host, the btl has Open MPI's low priority while
 * Weft has no work, and gets every eighth poll. Each tick of the coarse clock restores its priority
 * for a while, so that it gets all polls of a program that makes few.
 */
#include <stdlib.h>

#include "src/core/open_mpi.h"
#include "util/base/launcher.h"
#include "util/base/loop.h"
#include "util/queue/cq.h"

#define POLLS_AFTER_WORK 4096
#define POLLS_AFTER_TICK 64

/* The start of what the btl's get_ofi_context() returns. */
struct btl_context {
	uintptr_t first;
	struct fid *objects[4]; /* Each is NULL or valid, up to the CQ, whose place varies. */
};

static struct {
	int (*progress)(void);
	int (*poll_always)(int (*function)(void)), (*poll_seldom)(int (*function)(void));
	struct btl_context *(*get_context)(void *btl);
	const bool *uses_threads;
	const int *contexts_per_module;
} ompi;

static struct {
	struct fid_cq *only_cq; /* NULL unless the btl has just one, and no threads share it. */
	bool may_lower_priority;
	unsigned int polls_left; /* Until the priority is lowered. It is low at 0. */
	long coarse_time;
} state;

static int progress_if_due(void);

static void poll_always_for(unsigned int polls)
{
	if (!state.polls_left)
		ompi.poll_always(progress_if_due);
	state.polls_left = polls;
}

static void set_priority(bool had_work)
{
	long now;

	if (had_work) {
		poll_always_for(POLLS_AFTER_WORK);
	} else if (state.polls_left) {
		if (!--state.polls_left)
			ompi.poll_seldom(progress_if_due);
	} else if ((now = weft_loop_coarse_time()) != state.coarse_time) {
		state.coarse_time = now;
		poll_always_for(POLLS_AFTER_TICK);
	}
}

static int progress_if_due(void)
{
	uint32_t idle_polls = weft_idle.polls;
	bool is_empty;

	if (!state.only_cq)
		return ompi.progress();
	is_empty = fi_cq_read(state.only_cq, NULL, 0) == -FI_EAGAIN;
	/* Serving a peer's RMA is work that leaves no entry. It starts the count of idle polls
	 * anew. */
	if (state.may_lower_priority)
		set_priority(!is_empty || (idle_polls && weft_idle.polls <= 1));
	return is_empty ? 0 : ompi.progress();
}

void weft_ompi_wrap_polling(void *library, int (**progress)(void))
{
	*(void **)&ompi.poll_always = weft_ompi_symbol(library, "opal_progress_register");
	*(void **)&ompi.poll_seldom = weft_ompi_symbol(library, "opal_progress_register_lp");
	*(void **)&ompi.get_context = weft_ompi_symbol(library, "get_ofi_context");
	ompi.uses_threads = weft_ompi_symbol(library, "opal_uses_threads");
	ompi.contexts_per_module = weft_ompi_variable(library, "btl_ofi_num_contexts_per_module");
	if (!ompi.poll_always || !ompi.poll_seldom || !ompi.get_context || !ompi.uses_threads ||
	    !ompi.contexts_per_module)
		return;
	ompi.progress = *progress;
	*progress = progress_if_due;
}

/* Another library's provider need not tell of its entries in a read of none. */
static struct fid_cq *weft_cq_in(const struct btl_context *context)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(context->objects); i++) {
		struct fid *fid = context->objects[i];

		if (fid && fid->fclass == FI_CLASS_CQ)
			return weft_cq_of(fid) ? weft_container_of(fid, struct fid_cq, fid) : NULL;
	}
	return NULL;
}

static bool job_is_on_one_host(void)
{
	struct weft_rank rank;

	weft_rank_read(&rank, getenv);
	return rank.size > 0 && rank.size == rank.local_size;
}

void weft_ompi_poll_module(void *btl, bool is_secondary)
{
	static bool has_a_module;
	bool has_one_cq = ompi.progress && !has_a_module && *ompi.contexts_per_module == 1;

	has_a_module = true;
	state.only_cq = has_one_cq && !*ompi.uses_threads ? weft_cq_in(ompi.get_context(btl)) :
							    NULL;
	state.may_lower_priority = is_secondary && job_is_on_one_host();
	state.polls_left = POLLS_AFTER_WORK;
}
