/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reading rings. A few hot ones are polled directly. The senders of all others use the doorbell, so
 * an empty poll costs the same with any number of peers.
 */
#include "prov/shm/shm.h"

#define BATCH 64
#define READ_AHEAD 2
#define TICK (10 * WEFT_MSEC)
#define STORE_TIME WEFT_USEC /* Within this, a peer's store is visible as a rule. */
#define POLLS_AWAKE 256
#define PATIENCE 65536

static WEFT_INLINE bool has_input(const struct shm_conn *conn)
{
	return shm_stamp_is_at(shm_load(&conn->rx_slot->stamp), conn->rx_position);
}

static void wake_for_room(struct shm_conn *conn)
{
	if (!shm_peer_may_sleep(conn))
		return;
	atomic_thread_fence(memory_order_seq_cst); /* Pairs with the one in shm_arm(). */
	if (shm_load(&conn->rx->wants_room))
		shm_wake(conn);
}

static WEFT_NOINLINE void publish_slots(struct shm_conn *conn)
{
	conn->rx_published = conn->rx_position;
	shm_store(&conn->rx->slots_taken, conn->rx_position - SHM_FIRST_POSITION);
	wake_for_room(conn);
}

static WEFT_COLD bool refuse_slot(struct shm_conn *conn)
{
	weft_log_warn(&conn->channel.link->log, "a peer wrote a slot that makes no sense");
	weft_channel_down(&conn->channel, -EPROTO);
	return false;
}

/* Take any slot but a short frame's. Return false if it makes no sense. */
static WEFT_NOINLINE bool take_other(struct shm_conn *conn, struct shm_slot *slot, uint32_t stamp)
{
	uint32_t offset = shm_load(&slot->bulk.offset), len = shm_load(&slot->bulk.len);
	uint8_t kind = (uint8_t)(stamp >> 8);

	if (kind == SHM_HELP) {
		shm_offer_help(conn, slot->control % SHM_JOBS, (uint16_t)slot->word0);
		return true;
	}
	if (offset > SHM_BULK_SIZE || len > SHM_BULK_SIZE - offset)
		return refuse_slot(conn);
	__builtin_prefetch(conn->rx->bulk + offset);
	if (kind == SHM_BULK_FRAME)
		weft_channel_deliver(&conn->channel, slot->control, slot->word0, slot->word1,
				     conn->rx->bulk + offset, len);
	else if (kind == SHM_BYTES)
		weft_channel_feed(&conn->channel, conn->rx->bulk + offset, len);
	else if (kind != SHM_CHUNK ||
		 !shm_take_chunk(conn, slot->control % SHM_JOBS, conn->rx->bulk + offset, len))
		return refuse_slot(conn);
	/* As in take_slots(). The address depends on the payload's last byte, to wait for it. */
	if (conn->in_burst && len && len <= SHM_BRIEF)
		shm_prefetch_to_write((char *)conn->tx_slot +
				      conn->rx->bulk[offset + len - 1] % SHM_LINE);
	conn->in_burst = false;
	shm_store(&conn->rx->bulk_taken, SHM_BULK_SIZE - offset / SHM_LINE * SHM_LINE);
	wake_for_room(conn);
	return true;
}

/* Hand up at most @limit slots. The ring has at least one. */
static WEFT_INLINE void take_slots(struct shm_conn *conn, unsigned int limit)
{
	struct shm_slot *slot = conn->rx_slot;
	uint32_t stamp = shm_load(&slot->stamp);

	do {
		if (weft_likely((uint16_t)stamp <= SHM_INLINE)) /* The kind is SHM_FRAME. */
			weft_channel_deliver(&conn->channel, slot->control, slot->word0,
					     slot->word1, slot->payload, (uint8_t)stamp);
		else if (!take_other(conn, slot, stamp))
			return;
		slot = conn->rx_slot = shm_slot_at(conn->rx, ++conn->rx_position);
		if (!--limit)
			break;
		__builtin_prefetch(shm_slot_at(conn->rx, conn->rx_position + READ_AHEAD));
		stamp = shm_load(&slot->stamp);
	} while (shm_stamp_is_at(stamp, conn->rx_position));
	/*
	 * In a conversation, the line for our answer can travel while the application makes it. Any
	 * sooner, and the peer's polling would have taken it back by then.
	 */
	if (conn->in_burst)
		shm_prefetch_to_write(conn->tx_slot);
	conn->in_burst = false;
	if (weft_unlikely(conn->rx_position - conn->rx_published >= SHM_SLOTS / 4))
		publish_slots(conn);
}

void shm_drain(struct shm_conn *conn)
{
	if (has_input(conn))
		take_slots(conn, SHM_SLOTS);
}

static void ask_no_doorbell(struct shm_conn *conn)
{
	conn->cooling = false;
	shm_store(&conn->rx->notify_mode,
		  shm_of(conn->channel.link)->polls_left ? SHM_HOT_MAY_SLEEP : SHM_HOT);
}

void shm_start_polling(struct shm_conn *conn)
{
	struct shm *shm = shm_of(conn->channel.link);

	if (conn->hot && conn->cooling)
		ask_no_doorbell(conn);
	if (conn->hot || shm->hot_count == SHM_HOT_MAX)
		return;
	if (!shm->hot_count)
		weft_timer_start(shm->link.loop, &shm->tick, TICK);
	shm->hot[shm->hot_count++] = conn;
	shm->link.patience = PATIENCE;
	conn->hot = true;
	ask_no_doorbell(conn);
}

void shm_stop_polling(struct shm_conn *conn)
{
	struct shm *shm = shm_of(conn->channel.link);
	size_t i = 0;

	if (!conn->hot)
		return;
	while (shm->hot[i] != conn)
		i++;
	shm->hot[i] = shm->hot[--shm->hot_count];
	conn->hot = false;
	if (shm->hot_count)
		return;
	shm->link.patience = 0;
	weft_timer_stop(shm->link.loop, &shm->tick);
}

/*
 * An idle ring goes cold in two ticks. The sender has no fence, so it may store a slot and still
 * read the old notify_mode. The ring is therefore looked at once more a tick later, by when that
 * store has long been visible.
 */
void shm_tick(struct weft_timer *timer)
{
	struct shm *shm = weft_container_of(timer, struct shm, tick);

	weft_timer_start(shm->link.loop, timer, TICK);
	for (size_t i = shm->hot_count; i--;) {
		struct shm_conn *conn = shm->hot[i];

		if (conn->rx_position != conn->position_at_tick || has_input(conn)) {
			conn->position_at_tick = conn->rx_position;
		} else if (!conn->cooling) {
			conn->cooling = true;
			atomic_store(&conn->rx->notify_mode, SHM_COLD);
		} else {
			shm_stop_polling(conn);
		}
	}
}

/* The exchanges come before the reads, so a sender that the reads miss rings again. */
static WEFT_NOINLINE void answer_doorbell(struct shm *shm)
{
	atomic_exchange(&shm->doorbell->rung, 0);
	for (size_t word = 0; word < weft_min(shm->conns.count, SHM_PEERS_MAX) / 8; word++) {
		uint64_t rung = shm_load(&shm->doorbell->from.words[word]);
		uint8_t bytes[8];

		if (!rung)
			continue;
		rung = atomic_exchange(&shm->doorbell->from.words[word], 0);
		memcpy(bytes, &rung, sizeof(bytes));
		for (size_t i = 0; i < sizeof(bytes); i++) {
			struct shm_conn *conn = bytes[i] ? weft_ids_at(&shm->conns, word * 8 + i) :
							   NULL;

			if (conn && conn->peer_doorbell) {
				shm_start_polling(conn);
				shm_drain(conn);
			}
		}
	}
}

/* Senders pay for a fence only while they are told that the receiver may sleep. */
static WEFT_COLD void tell_of_sleep(struct shm *shm)
{
	shm_store(&shm->doorbell->may_sleep, !!shm->polls_left);
	for (size_t i = 0; i < shm->hot_count; i++)
		if (!shm->hot[i]->cooling)
			ask_no_doorbell(shm->hot[i]);
}

static WEFT_NOINLINE void do_deferred(struct shm *shm)
{
	if (shm_load(&shm->doorbell->asleep))
		shm_store(&shm->doorbell->asleep, 0);
	if (shm->polls_left && !--shm->polls_left)
		tell_of_sleep(shm);
	weft_list_for_each(node, &shm->blocked) {
		struct shm_conn *conn = weft_container_of(node, struct shm_conn, blocked);

		if (!shm_room_has_grown(conn))
			continue;
		weft_list_remove(node);
		if (shm_load(&conn->tx->wants_room))
			shm_store(&conn->tx->wants_room, 0);
		weft_channel_ready(&conn->channel);
	}
	weft_list_for_each(node, &shm->copying)
		shm_copy_some(weft_container_of(node, struct shm_conn, copying));
	shm->has_deferred = shm->polls_left || !weft_list_empty(&shm->blocked) ||
			    !weft_list_empty(&shm->copying);
}

bool shm_poll(struct weft_link *link)
{
	struct shm *shm = shm_of(link);
	bool worked = false;

	for (size_t i = 0; i < shm->hot_count; i++) {
		if (has_input(shm->hot[i])) {
			/* After a wait, one slot goes up at once: the next may miss the cache. */
			take_slots(shm->hot[i], shm->was_busy ? BATCH : 1);
			worked = true;
		}
	}
	shm->was_busy = worked;
	if (weft_unlikely(shm_load(&shm->doorbell->rung)))
		answer_doorbell(shm);
	if (weft_unlikely(shm->has_deferred))
		do_deferred(shm);
	return worked;
}

/*
 * A peer may see may_sleep too late, for the reason at shm_tick(). So its store is given a moment
 * to arrive, and in case that was too little, the first sleep is short.
 */
static WEFT_COLD void start_sleeping(struct shm *shm)
{
	tell_of_sleep(shm);
	if (!shm->conn_count)
		return;
	for (uint64_t end = weft_now() + STORE_TIME; weft_now() < end;)
		;
	weft_timer_start(shm->link.loop, &shm->first_nap, TICK);
}

int shm_arm(struct weft_link *link)
{
	struct shm *shm = shm_of(link);
	bool was_awake = !shm->polls_left;

	shm->polls_left = POLLS_AWAKE;
	if (was_awake)
		start_sleeping(shm);
	shm->sleeps += shm->sleeps == UINT32_MAX ? 2 : 1;
	shm->has_deferred = true;
	shm_store(&shm->doorbell->asleep, shm->sleeps);
	weft_list_for_each(node, &shm->blocked)
		shm_store(&weft_container_of(node, struct shm_conn, blocked)->tx->wants_room, 1);
	/* Pairs with the fence in shm_wake(). */
	atomic_thread_fence(memory_order_seq_cst);

	if (link->polled && shm_load(&shm->doorbell->rung))
		return -FI_EAGAIN;
	for (size_t i = 0; i < shm->hot_count; i++)
		if (has_input(shm->hot[i]))
			return -FI_EAGAIN;
	weft_list_for_each(node, &shm->blocked)
		if (shm_room_has_grown(weft_container_of(node, struct shm_conn, blocked)))
			return -FI_EAGAIN;
	weft_list_for_each(node, &shm->copying)
		if (shm_copy_has_work(weft_container_of(node, struct shm_conn, copying)))
			return -FI_EAGAIN;
	return 0;
}
