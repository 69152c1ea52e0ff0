/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A connection's beginning and end. What we have sent lies in our own segment, so a connection
 * that the engine has disconnected stays until its peer has disconnected too, or has died.
 */
#include <stdlib.h>

#include "prov/shm/ring.h"

/* The nonce changes first, so that an earlier user of the block never trusts what follows. */
static void open_pair(struct shm *shm, struct shm_conn *conn, size_t offset)
{
	struct shm_pair *pair = shm_segment_at(conn->segment, offset);

	conn->pair = pair;
	conn->nonce = shm->last_nonce += 2;
	atomic_store(&pair->nonce, conn->nonce);
	pair->contact = shm->contact;
	shm_store(&pair->written, 0);
	shm_store(&pair->taken, 0);
	shm_store(&pair->rings_returned, 0);
	shm_store(&pair->wants_room, 0);
	shm_store(&pair->peer_nonce, 0);
	shm_store(&pair->peer_mailbox, 0);
	shm_store(&pair->closed, 0);
}

int shm_conn_open(struct shm *shm, struct shm_segment *segment, struct shm_conn **out)
{
	int ret = shm_segment_open(shm, segment);
	struct shm_conn *conn;
	size_t offset;

	if (ret)
		return ret;
	conn = calloc(1, sizeof(*conn));
	if (!conn || !(conn->id = weft_ids_add(&shm->conns, conn))) {
		free(conn);
		return weft_refuse(&shm->link.log, FI_ENOMEM, "no memory for a connection");
	}
	offset = shm_pair_offset(segment->extents, shm_index_of(conn));
	if (shm_index_of(conn) >= SHM_PEERS_MAX || offset >= segment->extents * SHM_EXTENT)
		ret = weft_refuse(&shm->link.log, FI_ENOSPC,
				  "an endpoint takes at most %zu local peers%s", shm->conn_count,
				  segment->extents < SHM_EXTENTS_MAX ? " under this ulimit -f" :
								       "");
	else
		ret = shm_map_extents(&shm->link.log, segment, (uint32_t)(offset / SHM_EXTENT), 1);
	if (ret) {
		weft_ids_remove(&shm->conns, conn->id);
		free(conn);
		return ret;
	}
	conn->channel.link = &shm->link;
	conn->segment = segment;
	conn->bulk_span = SHM_FIRST_BULK_SPAN;
	weft_list_init(&conn->blocked);
	weft_list_init(&conn->copying);
	weft_list_init(&conn->copies);
	weft_list_init(&conn->queue.holding);
	weft_list_init(&conn->setup.asking);
	open_pair(shm, conn, offset);
	shm_locate_peer(conn);
	shm->conn_count++;
	shm->link.polled = true;
	shm_check_within(shm, SHM_TICK);
	*out = conn;
	return 0;
}

void shm_conn_free(struct shm_conn *conn)
{
	struct shm *shm = shm_of(conn->channel.link);

	shm_store(&conn->pair->closed, 1);
	weft_list_remove(&conn->setup.asking);
	shm_end_loan(conn);
	shm_queue_forget(conn);
	shm_view_close(&conn->view);
	weft_ids_remove(&shm->conns, conn->id);
	shm->link.polled = --shm->conn_count;
	free(conn);
}

void shm_conn_end(struct shm_conn *conn, int err)
{
	if (conn->is_disconnected || !conn->channel.owner) {
		shm_conn_free(conn);
	} else if (!conn->is_down) {
		conn->is_down = true;
		weft_channel_down(&conn->channel, err);
	}
}

void shm_fail_soon(struct shm_conn *conn, int err)
{
	struct shm *shm = shm_of(conn->channel.link);

	conn->liveness.failure = err;
	conn->liveness.due = weft_now() + (err == -FI_ECONNRESET ? SHM_TICK : 0);
	shm->has_failures = true;
	shm_check_within(shm, 0);
}

void shm_leave_ring(struct shm_conn *conn)
{
	shm_stop_polling(conn);
	shm_view_unmap_ring(conn->rx);
	free(conn->tasks);
	conn->tasks = NULL;
	conn->rx = NULL;
}

/* The peer lends its ring again once it sees us closed, so we leave the ring before that. */
void shm_disconnect(struct weft_channel *channel)
{
	struct shm_conn *conn = shm_conn_of(channel);

	if (conn->rx) {
		shm_store(&conn->rx->notify_mode, SHM_GONE);
		shm_copy_revoke(conn);
		shm_leave_ring(conn);
	}
	shm_stop_writing_ring(conn);
	weft_list_remove(&conn->blocked);
	weft_list_remove(&conn->copying);
	conn->is_disconnected = true;
	shm_store(&conn->pair->closed, 1);
	atomic_thread_fence(memory_order_seq_cst); /* The application may now write its buffers. */
	if (!conn->liveness.is_gone)
		shm_notify(conn);
	if (!conn->peer_pair || shm_peer_has_left(conn))
		shm_conn_free(conn);
}
