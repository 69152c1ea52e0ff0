/* SPDX-License-Identifier: BSD-2-Clause */
/* Getting ready to sleep: peers are told, so that they wake us, and then all is looked at again. */
#include "prov/shm/ring.h"

#define STORE_TIME WEFT_USEC /* Within this, a peer's store is visible as a rule. */
#define POLLS_AWAKE 256

/*
 * A peer may see may_sleep too late, for the reason at shm_tick(). So its store is given a moment
 * to arrive, and in case that was too little, the first sleep is short.
 */
static WEFT_COLD void start_sleeping(struct shm *shm)
{
	shm_tell_of_sleep(shm);
	if (!shm->conn_count)
		return;
	for (uint64_t end = weft_now() + STORE_TIME; weft_now() < end;)
		;
	weft_timer_start(shm->link.loop, &shm->first_nap, SHM_TICK);
}

/* A peer wakes us when it reads. One that has nothing to read waits for other peers' records. */
static bool has_room(struct shm *shm)
{
	weft_list_for_each(node, &shm->blocked) {
		struct shm_conn *conn = weft_container_of(node, struct shm_conn, blocked);

		if (!conn->is_waiting)
			continue;
		if (shm_room_has_grown(conn))
			return true;
		if (!conn->tx && !conn->queue.held)
			weft_loop_nap(shm->link.loop);
	}
	return false;
}

static bool has_work(struct shm *shm)
{
	shm_for_each_segment(segment, shm)
		if (shm->link.polled && shm_load(&segment->head->doorbell.rung))
			return true;
	for (size_t i = 0; i < shm->hot_count; i++)
		if (shm_ring_has_input(shm->hot[i]))
			return true;
	weft_list_for_each(node, &shm->copying)
		if (shm_copy_has_work(weft_container_of(node, struct shm_conn, copying)))
			return true;
	return has_room(shm);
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
	shm_for_each_segment(segment, shm)
		shm_store(&segment->head->doorbell.asleep, shm->sleeps);
	weft_list_for_each(node, &shm->blocked) {
		struct shm_conn *conn = weft_container_of(node, struct shm_conn, blocked);

		if (conn->is_waiting)
			shm_store(&conn->pair->wants_room, 1);
	}
	/* Pairs with the fence in shm_wake(). */
	atomic_thread_fence(memory_order_seq_cst);
	if (has_work(shm))
		return -FI_EAGAIN;
	shm_rest_checks(shm);
	return 0;
}
