/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The sender's part in cross-process copies. A receiver that has our ring invites us to a job. If
 * we happen to be making progress, we write its chunks from the front, or put them through the bulk
 * area.
 */
#include <sys/uio.h>

#include "prov/shm/job.h"

#define NO_ROOM_YET SIZE_MAX

int shm_expose(struct weft_channel *channel, struct weft_exposure *exposure)
{
	struct shm_conn *conn = shm_conn_of(channel);
	size_t len = exposure->iov_count * sizeof(*exposure->iov);

	if (shm_of(channel->link)->copy_disabled)
		return -FI_EOPNOTSUPP;
	shm_heat_for_long_message(conn);
	conn->exposures++;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the connection may go before its handles. */
	exposure->handle = (void *)(uintptr_t)conn->id;
	memcpy(exposure->rkey, exposure->iov, len);
	return (int)len;
}

/* The kernel lets the peer read at any time. It is a revoked ticket that makes a read worthless. */
void shm_conceal(struct weft_link *link, void *handle)
{
	struct shm_conn *conn = weft_ids_find(&shm_of(link)->conns, (uintptr_t)handle);

	if (conn)
		conn->exposures--;
}

uint64_t *shm_tickets(struct weft_channel *channel, bool ours)
{
	struct shm_conn *conn = shm_conn_of(channel);

	return (ours ? conn->segment->head : conn->view.head)->tickets;
}

/* What the ring cannot take now would wait for the sender's next call. No ring grows for this. */
bool shm_prefers_copy(struct weft_channel *channel, size_t len)
{
	struct shm_conn *conn = shm_conn_of(channel);

	return len > SHM_SEND_MAX && !(conn->tx && conn->bulk_span == SHM_BULK_SIZE &&
				       shm_can_send_chunk(conn, len + 2 * SHM_LINE));
}

void shm_offer_help(struct shm_conn *conn, uint32_t job, uint16_t generation)
{
	if (!conn->tx)
		return;
	if (!conn->help.jobs)
		conn->help = (struct shm_round_robin){ .current = job };
	shm_prefetch_to_write(&conn->tx->jobs[job]);
	conn->help_waits = false;
	conn->help_generations[job] = generation;
	conn->help.jobs |= 1U << job;
	shm_defer_copying(conn);
}

/* A write cannot compare the token, and relies on no other program having a page at its address. */
static bool may_write(struct shm_conn *conn)
{
	if (!conn->can_write || !conn->peer.token_is_apart)
		return false;
	if (!conn->is_verified)
		conn->can_write = conn->is_verified = shm_read_peer(conn, NULL, 0, 0);
	return conn->can_write;
}

/* Claim and write a job's first free chunk. Return the bytes written, NO_ROOM_YET, or 0 to stop. */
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
	offset = claims.front++ * chunk_size;
	if (offset >= total || total > weft_iov_len(source, count))
		return 0;
	len = weft_min(chunk_size, total - offset);
	if (shm_load(&job->two_copy)) {
		if (len > TWO_COPY_CHUNK_MAX)
			return 0;
		if (!shm_can_send_chunk(conn, len))
			return NO_ROOM_YET;
		if (atomic_compare_exchange_strong(&job->claims, &word, pack(claims)))
			shm_send_chunk(conn, index, source, count, offset, len);
		return chunk_size;
	}
	if (!may_write(conn))
		return 0;
	memcpy(dest, job->dest, sizeof(dest));
	/* The target is in place before the claim, so that any later revocation clears it. */
	job->writing[0] = shm_in_peers_token(conn, offsetof(struct shm_token, scratch), 1);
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

size_t shm_help_some(struct shm_conn *conn, size_t bytes)
{
	size_t done = 0;

	while (done < bytes && conn->help.jobs) {
		uint32_t index = round_robin_job(&conn->help);
		size_t len = help_with(conn, index);

		conn->help_waits = len == NO_ROOM_YET;
		if (conn->help_waits)
			break;
		if (len)
			round_robin_charge(&conn->help, len,
					   !shm_load(&conn->tx->jobs[index].two_copy));
		else
			round_robin_remove(&conn->help, index);
		done += len;
	}
	return done;
}
