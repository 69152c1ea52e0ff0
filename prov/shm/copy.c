/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiver's part in cross-process copies. If the kernel refuses, the engine streams the
 * message instead. With the sender's ring, each copy is a job there: the receiver reads chunks from
 * the back and the sender may write them from the front, so both cores copy and neither depends on
 * the other. Without a ring, the receiver reads it all.
 *
 * Where timing shows two copies to be faster, the sender puts its chunks through the bulk area, and
 * the receiver reads only those that the sender is not there to send.
 */
#include <stdlib.h>
#include <time.h>

#include "prov/shm/job.h"

#define REVOKE_WAIT_MS 1000

static struct weft_copy *copy_of(struct weft_list *node)
{
	return weft_container_of(node, struct weft_copy, node);
}

static void start_job(struct shm_conn *conn, struct weft_copy *copy)
{
	struct shm_tasks *tasks = conn->tasks;
	uint32_t index = first_job_from(~tasks->live, tasks->next);
	size_t chunk_size = shm_batch_add(&tasks->batch, copy->len);
	uint32_t chunks = (uint32_t)((copy->len - 1) / chunk_size) + 1;
	struct shm_task *task = &tasks->at[index];
	struct shm_job *job = &conn->rx->jobs[index];

	tasks->live |= 1U << index;
	tasks->unclaimed.jobs |= 1U << index;
	tasks->next = (index + 1) % SHM_JOBS;
	*task = (struct shm_task){ .copy = copy,
				   .chunk_size = chunk_size,
				   .ours_from = chunks,
				   .generation = (uint16_t)(task->generation + 1) };
	if (!tasks->batch.two_copy) {
		memset(job->dest, 0, sizeof(job->dest));
		memcpy(job->dest, copy->iov, copy->iov_count * sizeof(*copy->iov));
	}
	shm_store(&job->id, copy->id);
	shm_store(&job->len, copy->len);
	shm_store(&job->chunk_size, chunk_size);
	shm_store(&job->helped, 0);
	shm_store(&job->help_failed, 0);
	shm_store(&job->two_copy, tasks->batch.two_copy);
	shm_store(&job->claims, pack((struct claims){ 0, chunks, task->generation }));
	if (tasks->batch.two_copy || chunks > 1 || tasks->batch.jobs > 1)
		shm_ask_for_help(conn, index, task->generation);
}

static bool may_start_job(const struct shm_conn *conn)
{
	const struct shm_tasks *tasks = conn->tasks;

	return !weft_list_empty(&conn->copies) && !conn->copied && ~tasks->live &&
	       !(tasks->live && shm_batch_is_full(&tasks->batch));
}

/* Give jobs to the copies that wait for one. */
static void start_jobs(struct shm_conn *conn)
{
	struct shm_tasks *tasks = conn->tasks;

	while (may_start_job(conn)) {
		if (!tasks->live) {
			shm_batch_begin(conn, copy_of(conn->copies.next)->len);
			tasks->unclaimed.current = tasks->next;
			tasks->chunk_due = 0;
		}
		start_job(conn, copy_of(weft_list_pop(&conn->copies)));
	}
}

/* The job starts at the next poll, by when it is known whether the peer copies from us too. */
int shm_copy(struct weft_channel *channel, struct weft_copy *copy)
{
	struct shm_conn *conn = shm_conn_of(channel);

	if (!conn->can_read || copy->rkey_len > WEFT_IOV_MAX * sizeof(struct iovec) ||
	    copy->len / CHUNK_MIN >= CHUNKS_MAX)
		return -FI_EOPNOTSUPP;
	weft_list_append(&conn->copies, &copy->node);
	shm_defer_copying(conn);
	if (conn->rx && !conn->tasks)
		conn->tasks = calloc(1, sizeof(*conn->tasks));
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
	struct weft_list *waiting = conn->copies.next;

	while (tasks && tasks->live) {
		uint32_t index = first_job_from(tasks->live, tasks->next);

		weft_list_append(waiting, &tasks->at[index].copy->node); /* It goes before that. */
		tasks->live &= ~(1U << index);
	}
}

/* Read the chunks from @first up to @end. */
static bool read_chunks(struct shm_conn *conn, const struct shm_task *task, uint32_t first,
			uint32_t end)
{
	size_t offset = first * task->chunk_size;

	return shm_read_peer(conn, task->copy, offset,
			     weft_min(end * task->chunk_size, task->copy->len) - offset);
}

/* Claim and read a job's next chunk. After a failure, claim all the rest. Return the bytes read. */
static size_t work_on(struct shm_conn *conn, uint32_t index)
{
	struct shm_tasks *tasks = conn->tasks;
	struct shm_task *task = &tasks->at[index];
	struct shm_job *job = &conn->rx->jobs[index];
	uint64_t word = shm_load(&job->claims);
	struct claims claims = unpack(word);
	uint32_t end = task->ours_from;
	uint32_t step = tasks->batch.two_copy ? SHARED_CHUNK_MAX / TWO_COPY_CHUNK_MAX : 1;

	if (claims.front >= end) {
		round_robin_remove(&tasks->unclaimed, index);
		return 0;
	}
	claims.back = task->failed || end - claims.front < step ? claims.front : end - step;
	if (!atomic_compare_exchange_strong(&job->claims, &word, pack(claims)))
		return CHUNK_MIN; /* Count it as work, so that a peer cannot keep us here. */
	task->ours_from = claims.back;
	task->failed = task->failed || !read_chunks(conn, task, claims.back, end);
	if (claims.front == claims.back)
		round_robin_remove(&tasks->unclaimed, index);
	else
		round_robin_charge(&tasks->unclaimed, step * task->chunk_size, true);
	return step * task->chunk_size;
}

bool shm_take_chunk(struct shm_conn *conn, const struct shm_slot *slot, const void *bytes,
		    size_t len)
{
	uint32_t job = slot->control % SHM_JOBS;
	struct shm_tasks *tasks = conn->tasks;
	struct shm_task *task = &tasks->at[job];
	size_t offset = task->chunks_in * task->chunk_size;

	if (!(tasks->live & 1U << job) || !tasks->batch.two_copy ||
	    task->chunks_in >= task->ours_from ||
	    len != weft_min(task->chunk_size, task->copy->len - offset))
		return false;
	weft_iov_scatter(task->copy->iov, task->copy->iov_count, offset, bytes, len);
	if (++task->chunks_in == task->ours_from)
		round_robin_remove(&tasks->unclaimed, job);
	tasks->batch.is_untimed |= slot->word0 != 0;
	tasks->chunk_due = 0;
	return true;
}

/* Return how many of a job's chunks the sender has put in place. */
static uint32_t senders_chunks(const struct shm_conn *conn, uint32_t index)
{
	return conn->tasks->batch.two_copy ? conn->tasks->at[index].chunks_in :
					     shm_load(&conn->rx->jobs[index].helped);
}

/* Return a job whose chunks are all in place, or SHM_JOBS. */
static uint32_t find_finished(const struct shm_conn *conn)
{
	const struct shm_tasks *tasks = conn->tasks;
	/* Chunks that the sender writes across come without word. */
	uint32_t jobs = tasks->batch.two_copy ? tasks->live & ~tasks->unclaimed.jobs : tasks->live;

	for (uint32_t index; jobs; jobs &= ~(1U << index)) {
		index = first_job_from(jobs, tasks->next);
		if (senders_chunks(conn, index) >= tasks->at[index].ours_from)
			return index;
	}
	return SHM_JOBS;
}

static void end_job(struct shm_conn *conn, uint32_t index)
{
	struct shm_tasks *tasks = conn->tasks;
	struct shm_task *task = &tasks->at[index];
	bool failed = task->failed;

	if (!tasks->batch.two_copy && task->ours_from) {
		failed |= shm_load(&conn->rx->jobs[index].help_failed);
		tasks->batch.len_written +=
			weft_min(task->ours_from * task->chunk_size, task->copy->len);
	}
	round_robin_remove(&tasks->unclaimed, index);
	tasks->live &= ~(1U << index);
	if (!tasks->live)
		shm_batch_end(conn);
	end_copy(conn, task->copy, failed);
}

/* Two-copy chunks are left to the sender, unless it has been away and is not back. */
static bool may_read(struct shm_conn *conn)
{
	struct shm_tasks *tasks = conn->tasks;
	uint64_t now;

	if (!tasks->unclaimed.jobs || !tasks->batch.two_copy)
		return tasks->unclaimed.jobs;
	if (shm_load(&conn->rx_slot->stamp) == shm_stamp(conn->rx_position, SHM_CHUNK, 0))
		return false;
	now = weft_now();
	if (!tasks->chunk_due)
		tasks->chunk_due = now + TWO_COPY_PATIENCE;
	return now >= tasks->chunk_due;
}

/* Add the bytes read to @done. Return whether more could be read at once. */
static bool read_jobs(struct shm_conn *conn, size_t *done)
{
	struct shm_tasks *tasks = conn->tasks;

	start_jobs(conn);
	while (*done < SHM_BYTES_PER_POLL && find_finished(conn) == SHM_JOBS && may_read(conn))
		*done += work_on(conn, round_robin_job(&tasks->unclaimed));
	for (uint32_t index; (index = find_finished(conn)) != SHM_JOBS; ++*done)
		end_job(conn, index);
	start_jobs(conn);
	return tasks->unclaimed.jobs && !tasks->batch.two_copy;
}

bool shm_copy_some(struct shm_conn *conn)
{
	size_t done = read_without_jobs(conn);
	/* With reading of its own left to do, this core has no time to spare. */
	bool is_busy = (conn->tasks && read_jobs(conn, &done)) || done >= SHM_BYTES_PER_POLL;

	if (!is_busy)
		done += shm_help_some(conn, SHM_BYTES_PER_POLL - done);
	if (!(conn->tasks && conn->tasks->live) && weft_list_empty(&conn->copies) &&
	    !conn->help.jobs)
		weft_list_remove(&conn->copying);
	return done;
}

/* A sender that sleeps is not woken for room, since the receiver can finish alone. */
bool shm_copy_has_work(const struct shm_conn *conn)
{
	if (conn->help.jobs && !conn->help_waits)
		return true;
	if (!conn->tasks || !conn->tasks->live)
		return !weft_list_empty(&conn->copies);
	return may_start_job(conn) || conn->tasks->unclaimed.jobs ||
	       find_finished(conn) != SHM_JOBS;
}

/* Return how many chunks the sender has claimed. */
static uint32_t revoke_job(struct shm_job *job)
{
	uint32_t front = unpack(atomic_exchange(&job->claims, 0)).front;

	for (size_t i = 1; i <= WEFT_IOV_MAX; i++) /* The token stays first, whatever follows. */
		__atomic_store_n(&job->writing[i].iov_len, 0, __ATOMIC_SEQ_CST);
	return front;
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
	const struct shm_tasks *tasks = conn->tasks;
	uint32_t claimed[SHM_JOBS];
	int waited = 0;

	if (!tasks)
		return;
	for (size_t i = 0; i < SHM_JOBS; i++)
		claimed[i] = tasks->live >> i & 1 ? revoke_job(&conn->rx->jobs[i]) : 0;
	for (size_t i = 0; i < SHM_JOBS && !tasks->batch.two_copy; i++)
		while (claimed[i] && shm_load(&conn->rx->jobs[i].helped) < claimed[i])
			if (waited++ == REVOKE_WAIT_MS || !nap_if_peer_stays(conn))
				return;
}
