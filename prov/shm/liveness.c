/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Noticing that a peer has died. Nothing announces that, so a peer that has fallen silent is looked
 * for, soon at first and then four times a second. The same check does what could not be done at
 * once, and reads what a lost ring of the doorbell would have hidden.
 *
 * A sleeper that waits for no peer in particular stops the checks, so an idle process never wakes.
 */
#include "prov/shm/shm.h"

/* Checks are so much further apart for each connection. */
#define TIME_PER_CONN (500 * WEFT_USEC)
/* After so long a pause, faulting the pages of a bulk area in again costs next to nothing. */
#define SHRINK_AFTER (250 * WEFT_MSEC)

static uint32_t heard(const struct shm_conn *conn)
{
	return conn->queue.taken + conn->rx_position;
}

static uint32_t sent(const struct shm_conn *conn)
{
	return conn->queue.written + conn->tx_position;
}

static bool has_chores(const struct shm_conn *conn)
{
	return conn->setup.owes_answer || conn->owes_wake || !weft_list_empty(&conn->setup.asking);
}

static bool is_needed(struct shm_conn *conn)
{
	return conn->channel.owner && !conn->is_disconnected &&
	       weft_channel_is_needed(&conn->channel);
}

static bool is_quiet(struct shm_conn *conn)
{
	return heard(conn) == conn->liveness.heard && sent(conn) == conn->liveness.sent &&
	       conn->peer_pair && !conn->liveness.is_gone && !conn->queue.stalled_since &&
	       !has_chores(conn) && !is_needed(conn);
}

/*
 * An initiator that has no answer does not know the acceptor's socket for wake-ups. And an acceptor
 * that lives may have lacked the means to answer, or even to refuse.
 */
static void repeat_hello(struct shm_conn *conn, uint64_t now)
{
	int ret;

	if (shm_mailbox_vouches(conn, now) && now < conn->liveness.trusted_until)
		return;
	ret = shm_greet(conn, SHM_REPEAT, -1);
	if (!ret)
		conn->liveness.trusted_until = now +
					       weft_min(now - conn->setup.since, SHM_MAILBOX_TRUST);
	if (ret == -FI_ECONNREFUSED || ret == -FI_EMFILE)
		shm_fail_soon(conn, ret == -FI_EMFILE ? ret : -FI_ECONNRESET);
}

/* A farewell can find no room, but the peer's mailbox shows an orderly close too. */
static int cause_of_failure(const struct shm_conn *conn)
{
	const struct shm *shm = shm_of(conn->channel.link);

	if (conn->liveness.failure == -FI_ECONNRESET && shm->mailbox &&
	    weft_mailbox_was_stopped(shm->mailbox, conn->peer.mailbox))
		return -ESHUTDOWN;
	return conn->liveness.failure;
}

/* Tell whether the peer has made a check of its own since the last look. */
static bool has_stirred(struct shm_conn *conn)
{
	uint32_t before = conn->liveness.checks;

	conn->liveness.checks = shm_load(&conn->view.head->doorbell.checks);
	return conn->liveness.checks != before && !conn->liveness.is_unchecked;
}

/* Return false if the connection has ended, and so may have been freed. */
static bool look_for_peer(struct shm_conn *conn, uint64_t now)
{
	struct shm_liveness *liveness = &conn->liveness;

	if (liveness->failure) {
		shm_conn_end(conn, cause_of_failure(conn));
		return false;
	}
	liveness->wait = weft_min(weft_max(2 * liveness->wait, SHM_TICK), SHM_CHECK_MAX);
	liveness->due = now + (is_needed(conn) ? liveness->wait : SHM_CHECK_MAX);
	if (conn->peer_pair && !has_stirred(conn))
		shm_probe(conn);
	else if (!conn->setup.greeting.nonce) /* Once that has come, the asks find out. */
		repeat_hello(conn, now);
	return shm_receive(conn);
}

/* Return when to check the connection again. */
static uint64_t check(struct shm_conn *conn, uint64_t now)
{
	struct shm_liveness *liveness = &conn->liveness;

	if (conn->setup.owes_answer)
		shm_answer(conn);
	if (conn->owes_wake) {
		conn->owes_wake = false;
		shm_wake(conn);
	}
	if (heard(conn) != liveness->heard || sent(conn) != liveness->sent)
		shm_locate_peer(conn);
	if (sent(conn) != liveness->sent)
		liveness->sent_at = now;
	else if (conn->tx && now - liveness->sent_at >= SHRINK_AFTER)
		shm_bulk_shrink(conn);
	liveness->sent = sent(conn);
	if (heard(conn) != liveness->heard && !liveness->is_gone) {
		liveness->heard = heard(conn);
		liveness->wait = 0;
		liveness->due = now + SHM_TICK;
	} else if ((now >= liveness->due || liveness->is_gone) && !look_for_peer(conn, now)) {
		return UINT64_MAX;
	}
	return has_chores(conn) ? now : liveness->due;
}

static void show_self(struct shm *shm)
{
	shm->place = shm_place_now();
	shm->checks++;
	shm_for_each_segment(segment, shm) {
		shm_store(&segment->head->doorbell.place, shm->place);
		shm_store(&segment->head->doorbell.checks, shm->checks);
	}
}

void shm_check(struct weft_timer *timer)
{
	struct shm *shm = weft_container_of(timer, struct shm, check);
	uint64_t now = weft_now(), due = now + SHM_CHECK_MAX;
	uint64_t pause = weft_max(SHM_TICK, shm->conn_count * TIME_PER_CONN);
	bool quiet = true;

	show_self(shm);
	if (shm->has_failures) {
		shm->has_failures = false;
		shm_read_greetings(shm);
	}
	shm_ask_some(shm);
	shm_for_each_conn(conn, shm) {
		quiet = quiet && is_quiet(conn);
		shm->has_failures |= !!conn->liveness.failure;
		due = weft_min(due, check(conn, now));
	}
	if (shm->conn_count)
		shm_check_within(shm, weft_min(weft_max(due, now + pause) - now, SHM_CHECK_MAX));
	shm->is_quiet = quiet;
}

void shm_rest_checks(struct shm *shm)
{
	if (!shm->is_quiet)
		return;
	shm_for_each_conn(conn, shm) {
		if (!is_quiet(conn)) {
			shm_check_within(shm, shm->check.due ? SHM_CHECK_MAX : SHM_TICK);
			return;
		}
		conn->liveness.is_unchecked = true;
		conn->tx_limit = conn->tx_position;
	}
	weft_timer_stop(shm->link.loop, &shm->check);
}
