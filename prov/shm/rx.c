/* SPDX-License-Identifier: BSD-2-Clause */
/* Reading what peers send, from their rings and their queues. */
#include "prov/shm/ring.h"

#define BATCH 64
#define READ_AHEAD 2

static WEFT_INLINE void wake_for_room(struct shm_conn *conn)
{
	if (!shm_load(&conn->view.head->doorbell.may_sleep))
		return;
	atomic_thread_fence(memory_order_seq_cst); /* Pairs with the one in shm_arm(). */
	if (shm_load(&conn->peer_pair->wants_room))
		shm_wake(conn);
}

static WEFT_NOINLINE void publish_slots(struct shm_conn *conn)
{
	conn->rx_published = conn->rx_position;
	shm_store(&conn->rx->slots_taken, conn->rx_position - SHM_FIRST_POSITION);
	wake_for_room(conn);
}

/* Any error but -EPROTO has been logged. */
static WEFT_COLD bool refuse(struct shm_conn *conn, int err)
{
	if (err == -EPROTO && !conn->is_down)
		weft_log_warn(&conn->channel.link->log,
			      "a peer wrote something that makes no sense");
	shm_stop_polling(conn);
	shm_conn_end(conn, err);
	return false;
}

static WEFT_COLD bool return_ring(struct shm_conn *conn)
{
	shm_copy_without_jobs(conn);
	shm_leave_ring(conn);
	shm_store(&conn->pair->rings_returned, shm_load(&conn->pair->rings_returned) + 1);
	return false;
}

/* Take any slot but a short frame's. Return false if the ring is not to be read further. */
static WEFT_NOINLINE bool take_other(struct shm_conn *conn, struct shm_slot *slot, uint32_t stamp)
{
	uint32_t offset = shm_load(&slot->bulk.offset), len = shm_load(&slot->bulk.len);
	uint8_t kind = (uint8_t)(stamp >> 8);

	if (kind >= SHM_HELP && kind != SHM_CHUNK) {
		if (kind != SHM_HELP)
			return kind == SHM_TO_QUEUE ? return_ring(conn) : refuse(conn, -EPROTO);
		shm_offer_help(conn, slot->control % SHM_JOBS, (uint16_t)slot->word0);
		return true;
	}
	if (offset > SHM_BULK_SIZE || len > SHM_BULK_SIZE - offset)
		return refuse(conn, -EPROTO);
	__builtin_prefetch(conn->rx->bulk + offset);
	if (kind == SHM_BULK_FRAME)
		weft_channel_deliver(&conn->channel, slot->control, slot->word0, slot->word1,
				     conn->rx->bulk + offset, len);
	else if (kind == SHM_BYTES)
		weft_channel_feed(&conn->channel, conn->rx->bulk + offset, len);
	else if (kind != SHM_CHUNK || !conn->tasks ||
		 !shm_take_chunk(conn, slot, conn->rx->bulk + offset, len))
		return refuse(conn, -EPROTO);
	/* As in take_slots(). The address depends on the payload's last byte, to wait for it. */
	if (conn->in_burst && len && len <= SHM_BRIEF)
		shm_prefetch_to_write((char *)conn->tx_slot +
				      conn->rx->bulk[offset + len - 1] % SHM_LINE);
	conn->in_burst = false;
	shm_store(&conn->rx->bulk_taken, shm_load(&slot->bulk.end));
	wake_for_room(conn);
	return true;
}

/* Hand up at most @limit slots. The ring has at least one. */
static WEFT_INLINE void take_slots(struct shm_conn *conn, unsigned int limit)
{
	struct shm_slot *slot = conn->rx_slot;
	uint32_t stamp = shm_load(&slot->stamp), sent = conn->tx_position, position;

	if (conn->answers_at_once)
		shm_prefetch_to_write(conn->tx_slot);
	do {
		if (weft_likely((uint16_t)stamp <= SHM_INLINE)) /* The kind is SHM_FRAME. */
			weft_channel_deliver(&conn->channel, slot->control, slot->word0,
					     slot->word1, slot->payload, (uint8_t)stamp);
		else if (!take_other(conn, slot, stamp))
			return;
		position = ++conn->rx_position;
		slot = conn->rx_slot = shm_slot_at(conn->rx, position);
		if (!--limit)
			break;
		__builtin_prefetch(shm_slot_at(conn->rx, position + READ_AHEAD));
		stamp = shm_load(&slot->stamp);
	} while (shm_stamp_is_at(stamp, position));
	/*
	 * In a conversation, the line for our answer can travel while the application makes it. Any
	 * sooner, and the peer's polling would have taken it back by then.
	 */
	conn->answers_at_once = conn->tx_position != sent;
	if (conn->in_burst && !conn->answers_at_once)
		shm_prefetch_to_write(conn->tx_slot);
	conn->in_burst = false;
	if (weft_unlikely(position - conn->rx_published >= SHM_SLOTS / 4))
		publish_slots(conn);
}

static WEFT_COLD int enter_ring(struct shm_conn *conn, uint32_t extent)
{
	int ret = shm_view_map_ring(&conn->channel.link->log, &conn->view, extent, &conn->rx);

	if (ret)
		return ret;
	conn->rx_position = conn->rx_published = SHM_FIRST_POSITION;
	conn->rx_slot = shm_slot_at(conn->rx, SHM_FIRST_POSITION);
	shm_of(conn->channel.link)->rings_borrowed++;
	shm_locate_peer(conn);
	return 0;
}

static int take_record(struct shm_conn *conn, size_t offset)
{
	const struct shm_record *record;
	const void *memory;
	uint32_t kind, len;
	int ret = shm_view_find(&conn->channel.link->log, &conn->view, offset, sizeof(*record),
				&memory);

	if (ret)
		return ret;
	record = memory;
	kind = shm_load(&record->kind);
	len = shm_load(&record->len);
	if (len > SHM_EXTENT - offset % SHM_EXTENT - sizeof(*record))
		return -EPROTO;
	if (kind == SHM_FRAME)
		weft_channel_deliver(&conn->channel, record->control, record->word0, record->word1,
				     record->payload, len);
	else if (kind == SHM_BYTES)
		weft_channel_feed(&conn->channel, record->payload, len);
	else if (kind == SHM_HELP)
		shm_offer_help(conn, record->control % SHM_JOBS, (uint16_t)record->word0);
	else if (kind == SHM_TO_RING && conn->setup.is_confirmed)
		return enter_ring(conn, record->control);
	else /* An initiator that has not mapped our segment may reuse its records at any time. */
		return -EPROTO;
	return 0;
}

/* The sender has completed what it sent, so a want of address space is given time to pass. */
static WEFT_COLD void stall(struct shm_conn *conn, int err)
{
	uint64_t now = weft_now();

	if (!conn->queue.stalled_since)
		conn->queue.stalled_since = now;
	if (err == -EPROTO || now - conn->queue.stalled_since >= conn->channel.link->timeout)
		refuse(conn, err);
	else
		shm_check_within(shm_of(conn->channel.link), SHM_TICK);
}

static void take_records(struct shm_conn *conn)
{
	uint32_t written = shm_load(&conn->peer_pair->written), *taken = &conn->queue.taken;
	int ret = written - *taken > SHM_QUEUE ? -EPROTO : 0;

	if (*taken == written)
		return;
	while (!ret && !conn->rx && *taken != written) {
		size_t place = shm_load(&conn->peer_pair->records[*taken % SHM_QUEUE]);

		ret = take_record(conn, place * SHM_UNIT);
		*taken += !ret;
	}
	shm_store(&conn->pair->taken, *taken);
	wake_for_room(conn);
	if (ret)
		stall(conn, ret);
	else
		conn->queue.stalled_since = 0;
}

/* What was there at the start lies in at most a ring, the queue, a ring and the queue again. */
static void drain(struct shm_conn *conn)
{
	for (int round = 0; round < 4 && !conn->is_down; round++) {
		bool had_ring = conn->rx;

		if (!had_ring) {
			take_records(conn);
		} else if (shm_ring_has_input(conn)) {
			shm_start_polling(conn);
			take_slots(conn, SHM_SLOTS);
		} else if (conn->hot && conn->rx_position != conn->position_at_tick) {
			shm_start_polling(conn); /* It may be cooling, and the poll was quicker. */
		}
		if (had_ring == !!conn->rx)
			return;
	}
}

/* Return false if the initiator has taken another acceptor's answer. */
static bool confirm(struct shm_conn *conn)
{
	uint64_t nonce = shm_load(&conn->peer_pair->peer_nonce);

	conn->setup.is_confirmed = nonce == conn->nonce;
	return conn->setup.is_confirmed || !nonce;
}

/*
 * An acceptor that counted itself connected might send and exit before the initiator had mapped its
 * segment. So it reads nothing until then, unless it needs the initiator's reply anyway.
 */
bool shm_receive(struct shm_conn *conn)
{
	bool has_left = shm_peer_has_left(conn);

	if (!conn->peer_pair)
		return true;
	if (!conn->setup.is_confirmed && !confirm(conn))
		has_left = conn->liveness.is_gone = true;
	if (!conn->is_disconnected && !shm_peer_has_moved_on(conn) &&
	    (conn->setup.is_confirmed || (conn->channel.has_challenge && !has_left)))
		drain(conn);
	has_left &= !conn->queue.stalled_since || conn->is_disconnected;
	if (has_left)
		shm_conn_end(conn, -FI_ECONNRESET);
	return !has_left;
}

/* The exchanges come before the reads, so a sender that the reads miss rings again. */
static WEFT_NOINLINE bool answer_doorbell(struct shm *shm, struct shm_doorbell *doorbell)
{
	atomic_exchange(&doorbell->rung, 0);
	for (size_t word = 0; word < weft_min(shm->conns.count, SHM_PEERS_MAX) / 8; word++) {
		uint64_t rung = shm_load(&doorbell->from.words[word]);
		uint8_t bytes[8];

		if (!rung)
			continue;
		rung = atomic_exchange(&doorbell->from.words[word], 0);
		memcpy(bytes, &rung, sizeof(bytes));
		for (size_t i = 0; i < sizeof(bytes); i++) {
			struct shm_conn *conn = bytes[i] ? weft_ids_at(&shm->conns, word * 8 + i) :
							   NULL;

			if (conn)
				shm_receive(conn);
		}
	}
	return true;
}

/* A connection that was told of room keeps its place in the list until the next poll. */
static bool unblock_some(struct shm *shm)
{
	bool any = false;

	weft_list_for_each(node, &shm->blocked) {
		struct shm_conn *conn = weft_container_of(node, struct shm_conn, blocked);

		if (conn->is_waiting && !shm_room_has_grown(conn))
			continue;
		if (!conn->is_waiting || conn->tx)
			weft_list_remove(node);
		if (!conn->is_waiting)
			continue;
		conn->is_waiting = false;
		if (shm_load(&conn->pair->wants_room))
			shm_store(&conn->pair->wants_room, 0);
		weft_channel_ready(&conn->channel);
		any = true;
	}
	return any;
}

static bool do_deferred(struct shm *shm)
{
	bool worked = false;

	shm->has_deferred = false;
	shm_for_each_segment(segment, shm) {
		struct shm_doorbell *doorbell = &segment->head->doorbell;

		segment->was_swept = false;
		if (shm_load(&doorbell->asleep))
			shm_store(&doorbell->asleep, 0);
		if (segment->is_system_v && shm_load(&doorbell->rung))
			worked = answer_doorbell(shm, doorbell);
	}
	if (shm->polls_left && !--shm->polls_left)
		shm_tell_of_sleep(shm);
	if (!shm->check.due)
		weft_timer_start(shm->link.loop, &shm->check, SHM_TICK);
	worked |= unblock_some(shm);
	weft_list_for_each(node, &shm->copying)
		worked |= shm_copy_some(weft_container_of(node, struct shm_conn, copying));
	shm->has_deferred |= shm->polls_left || !weft_list_empty(&shm->blocked) ||
			     !weft_list_empty(&shm->copying) || shm->segments[SHM_BY_MAILBOX].head;
	return worked;
}

static WEFT_NOINLINE bool do_the_rest(struct shm *shm, bool worked)
{
	if (shm_load(&shm->doorbell->rung))
		worked = answer_doorbell(shm, shm->doorbell);
	return (shm->has_deferred && do_deferred(shm)) || worked;
}

static WEFT_INLINE bool end_poll(struct shm *shm, bool worked)
{
	shm->was_busy = worked;
	return weft_unlikely(shm_load(&shm->doorbell->rung) || shm->has_deferred) ?
		       do_the_rest(shm, worked) :
		       worked;
}

/* The hot ring at @first has input. */
static WEFT_NOINLINE bool read_rings(struct shm *shm, size_t first)
{
	for (size_t i = first; i < shm->hot_count; i++)
		/* After a wait, one slot goes up at once: the next may miss the cache. */
		if (shm_ring_has_input(shm->hot[i]))
			take_slots(shm->hot[i], shm->was_busy ? BATCH : 1);
	return end_poll(shm, true);
}

/* A poll that finds nothing makes no call, and so needs no stack frame. */
bool shm_poll(struct weft_link *link)
{
	struct shm *shm = shm_of(link);

	for (size_t i = 0; i < shm->hot_count; i++)
		if (shm_ring_has_input(shm->hot[i]))
			return read_rings(shm, i);
	return end_poll(shm, false);
}
