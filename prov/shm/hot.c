/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which rings are polled directly. All other senders use the doorbell, so an empty poll costs the
 * same with any number of peers.
 */
#include "prov/shm/ring.h"

#define PATIENCE 65536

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
		weft_timer_start(shm->link.loop, &shm->tick, SHM_TICK);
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

	weft_timer_start(shm->link.loop, timer, SHM_TICK);
	for (size_t i = shm->hot_count; i--;) {
		struct shm_conn *conn = shm->hot[i];

		if (conn->rx_position != conn->position_at_tick || shm_ring_has_input(conn)) {
			conn->position_at_tick = conn->rx_position;
		} else if (!conn->cooling) {
			conn->cooling = true;
			atomic_store(&conn->rx->notify_mode, SHM_COLD);
		} else {
			shm_stop_polling(conn);
		}
	}
}

/* Senders pay for a fence only while they are told that the receiver may sleep. */
void shm_tell_of_sleep(struct shm *shm)
{
	shm_for_each_segment(segment, shm)
		shm_store(&segment->head->doorbell.may_sleep, !!shm->polls_left);
	for (size_t i = 0; i < shm->hot_count; i++)
		if (!shm->hot[i]->cooling)
			ask_no_doorbell(shm->hot[i]);
}
