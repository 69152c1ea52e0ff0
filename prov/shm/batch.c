/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The choice between one copy and two. The kernel's one copy has a cost for each call and each
 * page. Two copies through the bulk area run side by side, and are faster between cores that share
 * a cache, or for data that was just written. Jobs that overlap form a batch, which goes by one
 * method and is timed as a whole.
 *
 * If two ends copy from each other at once, each method's speed depends on what the other end does,
 * and a trial by one end alone would lose. So the connection's initiator chooses for both.
 */
#include "prov/shm/job.h"
#include "prov/shm/ring.h"

#define TWO_COPY_FIRST_MIN ((size_t)32 << 10) /* Shorter copies begin with the kernel's. */
/* In a batch with so many jobs or bytes, it matters little where the buffers were cached. */
#define STEADY_JOBS 8
#define STEADY_BYTES ((size_t)4 << 20)
/* A batch with so many jobs and bytes takes no more. The wait for its end then costs little. */
#define BATCH_JOBS SHM_JOBS
#define BATCH_BYTES ((size_t)8 << 20)
#define GAP_MAX (10 * WEFT_USEC)     /* Between two jobs of a batch. */
#define CACHED_MAX ((size_t)1 << 20) /* What may stay in the cache of the core that wrote it. */

static const struct weft_chooser_policy policy = { .handicaps = { 1100, 1100 } };

void shm_choosers_init(struct shm *shm)
{
	for (size_t traffic = 0; traffic < SHM_TRAFFICS; traffic++)
		for (size_t i = shm_length_class(TWO_COPY_FIRST_MIN); i < SHM_LENGTH_CLASSES; i++)
			shm->choosers[SHM_SAME_CACHE].for_copies[traffic][i].method = true;
}

/* What the sender wrote lies in the sender's cache, and the application has yet to pay for that. */
static void learn_from(struct shm_conn *conn)
{
	const struct shm_batch *batch = &conn->tasks->batch;
	struct weft_chooser_sample sample = {
		.method = batch->two_copy,
		.is_steady = batch->jobs >= STEADY_JOBS || batch->len >= STEADY_BYTES,
		.len = batch->len,
		.time = batch->until - batch->since,
	};
	uint32_t method;

	sample.time += sample.time * weft_min(batch->len_written, CACHED_MAX) / batch->len;
	if (!batch->is_untimed)
		weft_chooser_learn(batch->chooser, &policy, sample);
	method = 1U + weft_chooser_pick(batch->chooser);
	if (conn->setup.is_initiator && shm_load(&conn->rx->method) != method)
		shm_store(&conn->rx->method, method);
}

bool shm_batch_is_full(const struct shm_batch *batch)
{
	return batch->jobs >= BATCH_JOBS && batch->len >= BATCH_BYTES;
}

/* The first copy of a burst comes alone, so the last batch has to tell whether more will follow. */
void shm_batch_begin(struct shm_conn *conn, size_t len)
{
	struct shm_batch *batch = &conn->tasks->batch;
	enum shm_traffic traffic = conn->exposures ? SHM_EXCHANGE :
				   batch->jobs > 1 ? SHM_BURST :
						     SHM_LONE;
	struct weft_chooser *chooser = &conn->choosers->for_copies[traffic][shm_length_class(len)];
	uint32_t peers_method = traffic == SHM_EXCHANGE && conn->tx ? shm_load(&conn->tx->method) :
								      0;
	uint64_t now = weft_now();

	if (batch->may_go_on && now - batch->until < GAP_MAX)
		return;
	if (batch->may_go_on)
		learn_from(conn);
	*batch = (struct shm_batch){ .chooser = chooser,
				     .traffic = traffic,
				     .two_copy = peers_method ? peers_method > 1 :
								weft_chooser_pick(chooser),
				     .is_untimed = peers_method,
				     .since = now };
}

/*
 * Each chunk has a fixed cost, so a copy is cut finer only to give the second core a share. In an
 * exchange that core has work already. By two copies, only a batch's first job keeps it waiting.
 */
size_t shm_batch_add(struct shm_batch *batch, size_t len)
{
	bool is_shared = batch->traffic != SHM_EXCHANGE && !(batch->two_copy && batch->jobs);
	size_t share = !is_shared ? len : batch->two_copy ? len / 8 : len / 2;

	batch->jobs++;
	batch->len += len;
	return weft_min(weft_max((share + SHM_PAGE - 1) / SHM_PAGE * SHM_PAGE, CHUNK_MIN),
			batch->two_copy ? TWO_COPY_CHUNK_MAX :
			is_shared	? SHARED_CHUNK_MAX :
					  CHUNK_MAX);
}

/* The next messages of a burst may have come while the first was read. */
void shm_batch_end(struct shm_conn *conn)
{
	struct shm_batch *batch = &conn->tasks->batch;

	batch->until = weft_now();
	batch->may_go_on = batch->traffic != SHM_EXCHANGE && !shm_batch_is_full(batch) &&
			   shm_ring_has_input(conn);
	if (!batch->may_go_on)
		learn_from(conn);
}
