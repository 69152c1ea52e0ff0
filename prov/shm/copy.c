/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Cross-process copies. The receiver reads chunks from the front of a message. It also invites the
 * sender, who writes chunks from the back if it happens to be making progress, so both cores copy
 * and neither depends on the other. If the kernel refuses, the engine streams the message instead.
 *
 * Where timing shows two copies to be faster, the sender puts its chunks through the bulk area, and
 * the receiver reads only those that the sender is not there to send.
 */
#include <poll.h>
#include <sys/uio.h>

#include "prov/shm/shm.h"

#define CHUNK_MIN ((size_t)16 << 10)
#define CHUNK_MAX ((size_t)512 << 10)
#define CHUNKS_MAX 0xffffffU
#define BYTES_PER_POLL ((size_t)4 << 20)
#define TWO_COPY_CHUNK_MAX ((size_t)64 << 10)
#define LONE_TWO_COPY_MIN ((size_t)32 << 10)
#define LONG_JOBS_MAX 3
/* How long either side waits for the other to go on with a two-copy job. */
#define TWO_COPY_PATIENCE (50 * WEFT_USEC)
#define REVOKE_WAIT_MS 1000

/*
 * The kernel's one copy has a cost for each call and each page. Two copies through the bulk area
 * run side by side, and are faster between cores that share a cache, or for data that was just
 * written. A trial's first sample pays for moving the buffers between the caches.
 */
const struct weft_chooser_policy shm_two_copy_policy = {
	.interval = 8, .trial_samples = 3, .handicaps = { 1125, 1125 }, .win_resets = true
};

/* A job's claims: chunks from front up to back are free. */
struct claims {
	uint32_t front, back;
	uint16_t generation;
};

static uint64_t pack(struct claims claims)
{
	return (uint64_t)claims.generation << 48 | (uint64_t)claims.back << 24 | claims.front;
}

static struct claims unpack(uint64_t word)
{
	return (struct claims){ word & CHUNKS_MAX, word >> 24 & CHUNKS_MAX,
				(uint16_t)(word >> 48) };
}

/* Each chunk has a fixed cost, so only a lone message is cut finer, for the two cores to share. */
static size_t chunk_size_for(size_t len, bool is_alone, bool two_copy)
{
	size_t share = !is_alone ? len : two_copy ? len / 8 : len / 2;

	return weft_min(weft_max((share + 4095) & ~(size_t)4095, CHUNK_MIN),
			two_copy ? TWO_COPY_CHUNK_MAX : CHUNK_MAX);
}

static void defer_copying(struct shm_conn *conn)
{
	struct shm *shm = shm_of(conn->channel.link);

	weft_list_add_once(&shm->copying, &conn->copying);
	shm->has_deferred = true;
}

int shm_expose(struct weft_channel *channel, struct weft_exposure *exposure)
{
	size_t len = exposure->iov_count * sizeof(*exposure->iov);

	if (shm_of(channel->link)->copy_disabled)
		return -FI_EOPNOTSUPP;
	memcpy(exposure->rkey, exposure->iov, len);
	return (int)len;
}

/* The kernel lets the peer read at any time. It is a revoked ticket that makes a read worthless. */
void shm_conceal(struct weft_link *link, void *handle)
{
}

uint64_t *shm_tickets(struct weft_channel *channel, bool ours)
{
	struct shm_conn *conn = shm_conn_of(channel);

	return (ours ? conn->tx : conn->rx)->tickets;
}

/* Return NULL if two copies are not worth their trials. */
static struct weft_chooser *chooser_for(struct shm_conn *conn, size_t len, bool is_alone)
{
	if (!is_alone)
		return &conn->for_bursts;
	return len >= LONE_TWO_COPY_MIN ? &conn->for_lone : NULL;
}

static struct weft_copy *copy_of(struct weft_list *node)
{
	return weft_container_of(node, struct weft_copy, node);
}

/* A few long jobs keep both cores busy, and more would only prolong the chooser's trials. */
static bool may_start(const struct shm_conn *conn)
{
	return !weft_list_empty(&conn->copies) &&
	       conn->task_count <
		       (copy_of(conn->copies.next)->len > CHUNK_MAX ? LONG_JOBS_MAX : SHM_JOBS);
}

/* Give jobs to the copies that wait for one. */
static void start_jobs(struct shm_conn *conn)
{
	while (may_start(conn)) {
		uint32_t index = (conn->first_task + conn->task_count++) % SHM_JOBS;
		struct weft_copy *copy = copy_of(weft_list_pop(&conn->copies));
		bool is_alone = conn->task_count == 1 && weft_list_empty(&conn->copies);
		struct weft_chooser *chooser = chooser_for(conn, copy->len, is_alone);
		bool two_copy = chooser && weft_chooser_pick(chooser, &shm_two_copy_policy);
		size_t chunk_size = chunk_size_for(copy->len, is_alone, two_copy);
		struct shm_task *task = &conn->tasks[index];
		struct shm_job *job = &conn->rx->jobs[index];

		*task = (struct shm_task){ .copy = copy,
					   .chunk_size = chunk_size,
					   .chunks = (uint32_t)((copy->len - 1) / chunk_size) + 1,
					   .generation = (uint16_t)(task->generation + 1),
					   .two_copy = two_copy,
					   .chooser = chooser };
		memcpy(task->source, copy->rkey, copy->rkey_len);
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

	if (!conn->can_read || copy->rkey_len > sizeof(conn->tasks[0].source) ||
	    copy->len / CHUNK_MIN >= CHUNKS_MAX)
		return -FI_EOPNOTSUPP;
	if (!conn->task_count) {
		conn->first_since = weft_now();
		conn->chunk_due = 0;
	} else if (conn->tasks[conn->first_task].chooser == &conn->for_lone) {
		conn->tasks[conn->first_task].chooser = NULL; /* It is not alone after all. */
	}
	weft_list_append(&conn->copies, &copy->node);
	start_jobs(conn);
	defer_copying(conn);
	return 0;
}

static struct iovec in_peers_token(const struct shm_conn *conn, size_t offset, size_t len)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process. */
	return (struct iovec){ (void *)(conn->peer.token_addr + offset), len };
}

/*
 * Read the token, and after it a range: if the token is right, the range was the peer's. If only
 * the range fails, as that of a cancelled send may, later reads are still worth trying.
 */
static bool read_peer(struct shm_conn *conn, const struct shm_task *task, size_t offset, size_t len)
{
	uint64_t token = ~conn->peer.token;
	struct iovec local[1 + WEFT_IOV_MAX] = { { &token, sizeof(token) } };
	struct iovec remote[1 + WEFT_IOV_MAX] = { in_peers_token(conn, 0, sizeof(token)) };
	size_t local_count = 1, remote_count = 1;
	ssize_t got;

	if (len) {
		local_count += weft_iov_slice(local + 1, task->copy->iov, task->copy->iov_count,
					      offset, len);
		remote_count += weft_iov_slice(remote + 1, task->source, WEFT_IOV_MAX, offset, len);
	}
	got = process_vm_readv(conn->peer_pid, local, local_count, remote, remote_count, 0);
	if (got == (ssize_t)(len + sizeof(token)) && token == conn->peer.token)
		return true;
	conn->can_read &= token == conn->peer.token;
	weft_log_info(&conn->channel.link->log, "cannot read the memory of process %d (%s)",
		      conn->peer_pid, got < 0 ? weft_strerror(errno) : "it is not as exposed");
	return false;
}

/* Read from @chunk up to the last that is claimed. */
static bool read_chunks(struct shm_conn *conn, const struct shm_task *task, uint32_t chunk)
{
	size_t offset = chunk * task->chunk_size;
	size_t end = weft_min(task->claimed * task->chunk_size, task->copy->len);

	return conn->can_read && read_peer(conn, task, offset, end - offset);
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
	struct shm_task *task = &conn->tasks[job];
	size_t offset = (task->chunks - task->chunks_in - 1) * task->chunk_size;

	if (!task->copy || !task->two_copy || task->claimed + task->chunks_in >= task->chunks ||
	    len != weft_min(task->chunk_size, task->copy->len - offset))
		return false;
	weft_iov_scatter(task->copy->iov, task->copy->iov_count, offset, bytes, len);
	task->exhausted |= task->claimed + ++task->chunks_in == task->chunks;
	conn->chunk_due = 0;
	return true;
}

static bool first_is_over(const struct shm_conn *conn)
{
	const struct shm_task *task = &conn->tasks[conn->first_task];

	return conn->task_count && task->exhausted &&
	       (task->two_copy ? task->chunks_in :
				 shm_load(&conn->rx->jobs[conn->first_task].helped)) >=
		       task->chunks - task->claimed;
}

static void end_first(struct shm_conn *conn)
{
	struct shm_task *task = &conn->tasks[conn->first_task];
	struct weft_copy *copy = task->copy;
	bool failed = task->failed || shm_load(&conn->rx->jobs[conn->first_task].help_failed) ||
		      atomic_load(&conn->rx->closed);
	uint64_t now = weft_now();

	if (task->chooser)
		weft_chooser_learn(task->chooser, &shm_two_copy_policy, task->two_copy, copy->len,
				   now - conn->first_since);
	conn->first_since = now;
	task->copy = NULL;
	conn->first_task = (conn->first_task + 1) % SHM_JOBS;
	conn->task_count--;
	weft_channel_copied(&conn->channel, copy, failed ? -FI_EIO : 0);
}

/* The index of the oldest task that has chunks left, or SHM_JOBS. */
static uint32_t next_to_work_on(const struct shm_conn *conn, bool skips_two_copy)
{
	for (uint32_t i = 0; i < conn->task_count; i++) {
		const struct shm_task *task = &conn->tasks[(conn->first_task + i) % SHM_JOBS];

		if (!task->exhausted && !(skips_two_copy && task->two_copy))
			return (conn->first_task + i) % SHM_JOBS;
	}
	return SHM_JOBS;
}

void shm_offer_help(struct shm_conn *conn, uint32_t job, uint16_t generation)
{
	if (!conn->can_write)
		return;
	conn->full_since = 0;
	conn->help_generations[job] = generation;
	conn->help_wanted |= 1U << job;
	defer_copying(conn);
}

/* A write cannot compare the token, and relies on no other program having a page at its address. */
static bool may_write(struct shm_conn *conn)
{
	if (!conn->peer.token_is_apart)
		return false;
	if (!conn->is_verified)
		conn->can_write = conn->is_verified = read_peer(conn, NULL, 0, 0);
	return conn->can_write;
}

/* Return whether to try again, when a chunk has found no room. */
static bool waits_for_room(struct shm_conn *conn)
{
	uint64_t now = weft_now();

	if (!conn->full_since)
		conn->full_since = now;
	return now < conn->full_since + TWO_COPY_PATIENCE;
}

/* Claim and write the last free chunk of a job. Return the bytes written, or 0 to stop. */
static size_t help_with(struct shm_conn *conn, uint32_t index)
{
	struct shm_job *job = &conn->tx->jobs[index];
	uint64_t word = shm_load(&job->claims);
	struct claims claims = unpack(word);
	size_t total = shm_load(&job->len), count = 0, offset, len, remote_count;
	size_t chunk_size = weft_max(weft_min(shm_load(&job->chunk_size), CHUNK_MAX), CHUNK_MIN);
	/* Only what the engine has exposed is ever read, whatever the job says. */
	const struct iovec *source =
		weft_channel_exposed(&conn->channel, shm_load(&job->id), &count);
	struct iovec local[1 + WEFT_IOV_MAX] = { { &(char){ 0 }, 1 } }, dest[WEFT_IOV_MAX];

	if (!source || claims.generation != conn->help_generations[index] ||
	    claims.front >= claims.back)
		return 0;
	offset = --claims.back * chunk_size;
	if (offset >= total || total > weft_iov_len(source, count))
		return 0;
	len = weft_min(chunk_size, total - offset);
	if (shm_load(&job->two_copy)) {
		if (len > TWO_COPY_CHUNK_MAX || !shm_can_send_chunk(conn, len))
			return waits_for_room(conn) ? BYTES_PER_POLL : 0;
		conn->full_since = 0;
		if (atomic_compare_exchange_strong(&job->claims, &word, pack(claims)))
			shm_send_chunk(conn, index, source, count, offset, len);
		return chunk_size;
	}
	if (!may_write(conn))
		return 0;
	memcpy(dest, job->dest, sizeof(dest));
	/* The target is in place before the claim, so that any later revocation clears it. */
	job->writing[0] = in_peers_token(conn, offsetof(struct shm_token, scratch), 1);
	remote_count = 1 + weft_iov_slice(job->writing + 1, dest, WEFT_IOV_MAX, offset, len);
	if (!atomic_compare_exchange_strong(&job->claims, &word, pack(claims)))
		return CHUNK_MIN;
	count = 1 + weft_iov_slice(local + 1, source, count, offset, len);
	if (process_vm_writev(conn->peer_pid, local, count, job->writing, remote_count, 0) !=
	    (ssize_t)len + 1) {
		conn->can_write = false;
		shm_store(&job->help_failed, 1);
	}
	shm_store(&job->helped, shm_load(&job->helped) + 1);
	shm_wake(conn);
	return len;
}

static bool waits_for_chunk(struct shm_conn *conn)
{
	uint64_t now = weft_now();

	if (!conn->chunk_due)
		conn->chunk_due = now + TWO_COPY_PATIENCE;
	return now < conn->chunk_due;
}

void shm_copy_some(struct shm_conn *conn)
{
	bool waits = conn->task_count && waits_for_chunk(conn);
	size_t done = 0;
	uint32_t index;

	while (done < BYTES_PER_POLL && !first_is_over(conn) &&
	       (index = next_to_work_on(conn, waits)) != SHM_JOBS)
		done += work_on(conn, &conn->tasks[index], &conn->rx->jobs[index]);
	while (first_is_over(conn))
		end_first(conn);
	start_jobs(conn);

	/* With reading of its own left to do, this core has no time to spare. */
	while (done < BYTES_PER_POLL && conn->help_wanted &&
	       next_to_work_on(conn, waits) == SHM_JOBS) {
		size_t len = 0;

		index = conn->next_help;
		if (conn->help_wanted & 1U << index)
			len = help_with(conn, index);
		if (!len) {
			conn->help_wanted &= ~(1U << index);
			conn->next_help = (index + 1) % SHM_JOBS;
		}
		done += len;
	}
	if (!conn->task_count && !conn->help_wanted)
		weft_list_remove(&conn->copying);
}

bool shm_copy_has_work(const struct shm_conn *conn)
{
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

/*
 * A sender that is stopped between its claim and its write will find the target cleared. One that
 * is in the call is waited for, unless the socket shows that it is gone.
 */
void shm_copy_revoke(struct shm_conn *conn)
{
	struct pollfd hangup = { .fd = conn->watch.fd, .events = POLLRDHUP };
	uint32_t backs[SHM_JOBS];
	int waited = 0;

	atomic_store(&conn->tx->closed, 1);
	for (size_t i = 0; i < SHM_JOBS; i++)
		backs[i] = conn->tasks[i].copy ? revoke_job(&conn->rx->jobs[i]) : 0;
	for (size_t i = 0; i < SHM_JOBS; i++)
		while (conn->tasks[i].copy && !conn->tasks[i].two_copy &&
		       backs[i] + shm_load(&conn->rx->jobs[i].helped) < conn->tasks[i].chunks)
			if (waited++ == REVOKE_WAIT_MS || poll(&hangup, 1, 1) > 0)
				return;
}
