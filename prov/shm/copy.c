/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiver's part in cross-process copies. If the kernel refuses, the engine streams the
 * message instead. With the sender's ring, each copy is a job there: the receiver reads chunks from
 * the front and the sender may write them from the back, so both cores copy and neither depends on
 * the other. Without a ring, the receiver reads it all.
 *
 * Where timing shows two copies to be faster, the sender puts its chunks through the bulk area, and
 * the receiver reads only those that the sender is not there to send.
 */
#include <stdlib.h>
#include <time.h>

#include "prov/shm/job.h"

#define LONE_TWO_COPY_MIN ((size_t)32 << 10)
#define LONG_JOBS_MAX 3
#define REVOKE_WAIT_MS 1000

/*
 * The kernel's one copy has a cost for each call and each page. Two copies through the bulk area
 * run side by side, and are faster between cores that share a cache, or for data that was just
 * written. A trial's first sample pays for moving the buffers between the caches.
 */
const struct weft_chooser_policy shm_two_copy_policy = {
	.interval = 8, .trial_samples = 3, .handicaps = { 1125, 1125 }, .win_resets = true
};

/* Each chunk has a fixed cost, so only a lone message is cut finer, for the two cores to share. */
static size_t chunk_size_for(size_t len, bool is_alone, bool two_copy)
{
	size_t share = !is_alone ? len : two_copy ? len / 8 : len / 2;

	return weft_min(weft_max((share + 4095) & ~(size_t)4095, CHUNK_MIN),
			two_copy ? TWO_COPY_CHUNK_MAX : CHUNK_MAX);
}

/* Return NULL if two copies are not worth their trials. */
static struct weft_chooser *chooser_for(struct shm_conn *conn, size_t len, bool is_alone)
{
	if (!is_alone)
		return &conn->choosers->for_bursts;
	return len >= LONE_TWO_COPY_MIN ? &conn->choosers->for_lone : NULL;
}

static struct weft_copy *copy_of(struct weft_list *node)
{
	return weft_container_of(node, struct weft_copy, node);
}

/* A few long jobs keep both cores busy, and more would only prolong the chooser's trials. */
static bool may_start(const struct shm_conn *conn)
{
	return !weft_list_empty(&conn->copies) && !conn->copied &&
	       conn->tasks->count <
		       (copy_of(conn->copies.next)->len > CHUNK_MAX ? LONG_JOBS_MAX : SHM_JOBS);
}

/* Give jobs to the copies that wait for one. */
static void start_jobs(struct shm_conn *conn)
{
	if (!conn->tasks->count && may_start(conn)) {
		conn->tasks->first_since = weft_now();
		conn->tasks->chunk_due = 0;
	}
	while (may_start(conn)) {
		uint32_t index = (conn->tasks->first + conn->tasks->count++) % SHM_JOBS;
		struct weft_copy *copy = copy_of(weft_list_pop(&conn->copies));
		bool is_alone = conn->tasks->count == 1 && weft_list_empty(&conn->copies);
		struct weft_chooser *chooser = chooser_for(conn, copy->len, is_alone);
		bool two_copy = chooser && weft_chooser_pick(chooser, &shm_two_copy_policy);
		size_t chunk_size = chunk_size_for(copy->len, is_alone, two_copy);
		struct shm_task *task = &conn->tasks->at[index];
		struct shm_job *job = &conn->rx->jobs[index];

		*task = (struct shm_task){ .copy = copy,
					   .chunk_size = chunk_size,
					   .chunks = (uint32_t)((copy->len - 1) / chunk_size) + 1,
					   .generation = (uint16_t)(task->generation + 1),
					   .two_copy = two_copy,
					   .is_alone = is_alone,
					   .chooser = chooser };
		memset(job->dest, 0, sizeof(job->dest));
		memcpy(job->dest, copy->iov, copy->iov_count * sizeof(*copy->iov));
		shm_store(&job->id, copy->id);
		shm_store(&job->len, copy->len);
		shm_store(&job->chunk_size, chunk_size);
		shm_store(&job->helped, 0);
		shm_store(&job->help_failed, 0);
		shm_store(&job->two_copy, two_copy);
		shm_store(&job->claims, pack((struct claims){ 0, task->chunks, task->generation }));
		if (task->chunks > 1 || !is_alone)
			shm_ask_for_help(conn, index, task->generation);
	}
}

int shm_copy(struct weft_channel *channel, struct weft_copy *copy)
{
	struct shm_conn *conn = shm_conn_of(channel);
	struct shm_tasks *tasks;

	if (!conn->can_read || copy->rkey_len > WEFT_IOV_MAX * sizeof(struct iovec) ||
	    copy->len / CHUNK_MIN >= CHUNKS_MAX)
		return -FI_EOPNOTSUPP;
	weft_list_append(&conn->copies, &copy->node);
	shm_defer_copying(conn);
	if (conn->rx && !conn->tasks)
		conn->tasks = calloc(1, sizeof(*conn->tasks));
	if (!(tasks = conn->tasks))
		return 0;
	if (tasks->count && tasks->at[tasks->first].is_alone)
		tasks->at[tasks->first].chooser = NULL; /* It is not alone after all. */
	start_jobs(conn);
	return 0;
}

/* What was read of a sender that has disconnected may have been overwritten before. */
static void end_copy(struct shm_conn *conn, struct weft_copy *copy, bool failed)
{
	atomic_thread_fence(memory_order_seq_cst);
	weft_channel_copied(&conn->channel, copy, failed || shm_peer_has_left(conn) ? -FI_EIO : 0);
}

/* Read copies that can get no job, or were begun without one. Return the bytes read. */
static size_t read_without_jobs(struct shm_conn *conn)
{
	size_t done = 0;

	while (done < SHM_BYTES_PER_POLL && !weft_list_empty(&conn->copies) &&
	       (!conn->tasks || conn->copied)) {
		struct weft_copy *copy = copy_of(conn->copies.next);
		size_t len = weft_min(copy->len - conn->copied, SHM_BYTES_PER_POLL);
		bool failed = !shm_read_peer(conn, copy, conn->copied, len);

		done += len;
		conn->copied += len;
		if (failed || conn->copied == copy->len) {
			weft_list_pop(&conn->copies);
			conn->copied = 0;
			end_copy(conn, copy, failed);
		}
	}
	return done;
}

void shm_copy_without_jobs(struct shm_conn *conn)
{
	struct shm_tasks *tasks = conn->tasks;

	while (tasks && tasks->count) /* Appending to a list's first node puts it before that. */
		weft_list_append(conn->copies.next,
				 &tasks->at[(tasks->first + --tasks->count) % SHM_JOBS].copy->node);
}

/* Read from @chunk up to the last that is claimed. */
static bool read_chunks(struct shm_conn *conn, const struct shm_task *task, uint32_t chunk)
{
	size_t offset = chunk * task->chunk_size;
	size_t end = weft_min(task->claimed * task->chunk_size, task->copy->len);

	return shm_read_peer(conn, task->copy, offset, end - offset);
}

/* Claim and read the next chunk. After a failure, claim all the rest. Return the bytes read. */
static size_t work_on(struct shm_conn *conn, struct shm_task *task, struct shm_job *job)
{
	uint64_t word = shm_load(&job->claims);
	struct claims claims = unpack(word);
	uint32_t chunk = task->claimed, step = task->two_copy ? CHUNK_MAX / TWO_COPY_CHUNK_MAX : 1;

	if (claims.back <= chunk || claims.back > task->chunks) {
		task->exhausted = true;
		return 0;
	}
	claims.front = task->failed ? claims.back : (uint32_t)weft_min(chunk + step, claims.back);
	if (!atomic_compare_exchange_strong(&job->claims, &word, pack(claims)))
		return CHUNK_MIN; /* Count it as work, so that a peer cannot keep us here. */
	task->claimed = claims.front;
	task->exhausted = claims.front == claims.back;
	task->failed = task->failed || !read_chunks(conn, task, chunk);
	return step * task->chunk_size;
}

bool shm_take_chunk(struct shm_conn *conn, uint32_t job, const void *bytes, size_t len)
{
	struct shm_task *task = &conn->tasks->at[job];
	size_t offset = (task->chunks - task->chunks_in - 1) * task->chunk_size;

	if (!task->copy || !task->two_copy || task->claimed + task->chunks_in >= task->chunks ||
	    len != weft_min(task->chunk_size, task->copy->len - offset))
		return false;
	weft_iov_scatter(task->copy->iov, task->copy->iov_count, offset, bytes, len);
	task->exhausted |= task->claimed + ++task->chunks_in == task->chunks;
	conn->tasks->chunk_due = 0;
	return true;
}

static bool first_is_over(const struct shm_conn *conn)
{
	const struct shm_task *task = &conn->tasks->at[conn->tasks->first];

	return conn->tasks->count && task->exhausted &&
	       (task->two_copy ? task->chunks_in :
				 shm_load(&conn->rx->jobs[conn->tasks->first].helped)) >=
		       task->chunks - task->claimed;
}

static void end_first(struct shm_conn *conn)
{
	struct shm_task *task = &conn->tasks->at[conn->tasks->first];
	struct weft_copy *copy = task->copy;
	bool failed = task->failed || shm_load(&conn->rx->jobs[conn->tasks->first].help_failed);
	uint64_t now = weft_now();

	if (task->chooser)
		weft_chooser_learn(task->chooser, &shm_two_copy_policy, task->two_copy, copy->len,
				   now - conn->tasks->first_since);
	conn->tasks->first_since = now;
	task->copy = NULL;
	conn->tasks->first = (conn->tasks->first + 1) % SHM_JOBS;
	conn->tasks->count--;
	end_copy(conn, copy, failed);
}

/* The index of the oldest task that has chunks left, or SHM_JOBS. */
static uint32_t next_to_work_on(const struct shm_conn *conn, bool skips_two_copy)
{
	for (uint32_t i = 0; i < conn->tasks->count; i++) {
		const struct shm_task *task = &conn->tasks->at[(conn->tasks->first + i) % SHM_JOBS];

		if (!task->exhausted && !(skips_two_copy && task->two_copy))
			return (conn->tasks->first + i) % SHM_JOBS;
	}
	return SHM_JOBS;
}

static bool waits_for_chunk(struct shm_conn *conn)
{
	uint64_t now = weft_now();

	if (!conn->tasks->chunk_due)
		conn->tasks->chunk_due = now + TWO_COPY_PATIENCE;
	return now < conn->tasks->chunk_due;
}

/* Add the bytes read to @done. Return whether more could be read at once. */
static bool read_jobs(struct shm_conn *conn, size_t *done)
{
	bool waits = conn->tasks->count && waits_for_chunk(conn);
	uint32_t index;

	while (*done < SHM_BYTES_PER_POLL && !first_is_over(conn) &&
	       (index = next_to_work_on(conn, waits)) != SHM_JOBS)
		*done += work_on(conn, &conn->tasks->at[index], &conn->rx->jobs[index]);
	for (; first_is_over(conn); ++*done)
		end_first(conn);
	start_jobs(conn);
	return next_to_work_on(conn, waits) != SHM_JOBS;
}

bool shm_copy_some(struct shm_conn *conn)
{
	size_t done = read_without_jobs(conn);
	/* With reading of its own left to do, this core has no time to spare. */
	bool is_busy = (conn->tasks && read_jobs(conn, &done)) || done >= SHM_BYTES_PER_POLL;
	bool helps = !is_busy && conn->help_wanted;

	if (helps)
		shm_help_some(conn, SHM_BYTES_PER_POLL - done);
	if (!(conn->tasks && conn->tasks->count) && weft_list_empty(&conn->copies) &&
	    !conn->help_wanted)
		weft_list_remove(&conn->copying);
	return done || helps;
}

bool shm_copy_has_work(const struct shm_conn *conn)
{
	if (!conn->tasks || !conn->tasks->count)
		return conn->help_wanted || !weft_list_empty(&conn->copies);
	return conn->help_wanted || first_is_over(conn) || next_to_work_on(conn, false) != SHM_JOBS;
}

/* Return how many chunks the sender has not claimed. */
static uint32_t revoke_job(struct shm_job *job)
{
	uint32_t back = unpack(atomic_exchange(&job->claims, 0)).back;

	for (size_t i = 1; i <= WEFT_IOV_MAX; i++) /* The token stays first, whatever follows. */
		__atomic_store_n(&job->writing[i].iov_len, 0, __ATOMIC_SEQ_CST);
	return back;
}

static bool nap_if_peer_stays(struct shm_conn *conn)
{
	/* A process's mailbox may close while its other threads have yet to die. */
	if (shm_load(&conn->peer_pair->closed) ||
	    (!shm_probe(conn) && !shm_read_peer(conn, NULL, 0, 0)))
		return false;
	nanosleep(&(struct timespec){ .tv_nsec = WEFT_MSEC }, NULL);
	return true;
}

/*
 * A sender that is stopped between its claim and its write will find the target cleared. One that
 * is in the call is waited for, unless it is gone.
 */
void shm_copy_revoke(struct shm_conn *conn)
{
	uint32_t backs[SHM_JOBS];
	int waited = 0;

	if (!conn->tasks)
		return;
	for (size_t i = 0; i < SHM_JOBS; i++)
		backs[i] = conn->tasks->at[i].copy ? revoke_job(&conn->rx->jobs[i]) : 0;
	for (size_t i = 0; i < SHM_JOBS; i++)
		while (conn->tasks->at[i].copy && !conn->tasks->at[i].two_copy &&
		       backs[i] + shm_load(&conn->rx->jobs[i].helped) < conn->tasks->at[i].chunks)
			if (waited++ == REVOKE_WAIT_MS || !nap_if_peer_stays(conn))
				return;
}
