/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Looking inside the shm link: which of its states the schedules reach, and whether a process
 * sleeps on work. The link's timers would turn a lost wake-up into a mere delay, which no other
 * check sees.
 */
#include <inttypes.h>
#include <stdio.h>

#include "prov/shm/ring.h"
#include "src/engine/conn/conn.h"
#include "test/sim/sim.h"

enum state {
	QUEUED,
	QUEUE_FULL,
	BUDGET_SPENT,
	PAST_BUDGET,
	IN_RING,
	RING_FULL,
	RECALLED,
	LENT_AGAIN,
	COPY_WITH_JOB,
	COPY_WITHOUT_JOB,
	COPY_HELPED,
	COPY_TWICE,
	RECALL_IN_COPY,
	LINGERING,
	PEER_STOPPED,
	PEER_DEAD,
	WOKEN,
	ASLEEP_FOR_ROOM,
	CHECKS_RESTING,
	CROSSING,
	ASKED,
	LATE_GREETING,
	BY_MAILBOX,
	STATES
};

static const char *const state_names[STATES] = {
	[QUEUED] = "records were queued",
	[QUEUE_FULL] = "a sender waited for its queue",
	[BUDGET_SPENT] = "a sender waited for the pool's budget",
	[PAST_BUDGET] = "a sender that held nothing waited for the pool",
	[IN_RING] = "a ring was used",
	[RING_FULL] = "a sender waited for its ring",
	[RECALLED] = "a ring was recalled",
	[LENT_AGAIN] = "a peer got a second ring",
	[COPY_WITH_JOB] = "a copy had a job",
	[COPY_WITHOUT_JOB] = "a copy had no job",
	[COPY_HELPED] = "a sender wrote a chunk",
	[COPY_TWICE] = "a chunk went through the bulk area",
	[RECALL_IN_COPY] = "a ring was recalled during a copy",
	[LINGERING] = "a disconnected connection lingered",
	[PEER_STOPPED] = "records were held for a stopped peer",
	[PEER_DEAD] = "a check found a peer dead",
	[WOKEN] = "a sleeper was woken",
	[ASLEEP_FOR_ROOM] = "a sender slept until there was room",
	[CHECKS_RESTING] = "the checks rested",
	[CROSSING] = "connects crossed",
	[ASKED] = "a segment was asked for",
	[LATE_GREETING] = "a greeting came after its socket was accepted",
	[BY_MAILBOX] = "a connection was made by mailbox",
};

_Static_assert(STATES <= WEFT_ARRAY_SIZE(totals->shm_states), "each state has a counter");

static uint64_t reached; /* A bit for each state, in this schedule. */

static void note(enum state state, bool holds)
{
	if (!holds || reached >> state & 1)
		return;
	trace("for the first time, %s", state_names[state]);
	reached |= UINT64_C(1) << state;
	totals->shm_states[state]++;
}

static void require_posted_buffer(const struct process *target, struct iovec range)
{
	const uint8_t *start = range.iov_base;
	bool is_posted = false;

	note(COPY_HELPED, true);
	for_each_op(op)
		is_posted |= &op->node->process == target && op->buf && start >= op->buf &&
			     start + range.iov_len <= op->buf + op->len;
	require(is_posted, "host %zu is written to outside its receives", target->host);
}

void shm_states_start(void)
{
	machine.on_write = require_posted_buffer;
	reached = 0;
}

void shm_states_print(void)
{
	for (size_t state = 0; state < STATES; state++)
		printf("In %" PRIu64 " schedules %s.\n", totals->shm_states[state],
		       state_names[state]);
}

static struct shm *link_of(const struct node *node)
{
	return shm_of(
		((struct conn_ep *)weft_handle_of(node->ep)->portal->impl)->wires.routes[1].link);
}

static bool is_crossed(struct shm *shm, const struct shm_conn *conn)
{
	shm_for_each_conn(other, shm) {
		if (conn->setup.is_initiator && !other->setup.is_initiator &&
		    !memcmp(&other->setup.greeting.name, &conn->setup.greeting.name,
			    sizeof(struct shm_name)))
			return true;
	}
	return false;
}

static void note_conn(struct shm *shm, const struct shm_conn *conn)
{
	bool waits_to_queue = conn->is_waiting && !conn->tx && !shm_peer_has_left(conn);

	note(QUEUE_FULL, waits_to_queue && shm_queue_is_full(conn));
	note(BUDGET_SPENT, waits_to_queue && !shm_queue_is_full(conn));
	note(PAST_BUDGET, waits_to_queue && !conn->queue.held);
	note(IN_RING, conn->rx);
	note(RING_FULL, conn->is_waiting && conn->tx && !shm_peer_has_left(conn));
	note(LENT_AGAIN, conn->rings_lent > 1);
	note(LINGERING, conn->is_disconnected);
	note(PEER_STOPPED,
	     conn->queue.unread_since && clock_now > conn->queue.unread_since + 10 * WEFT_MSEC);
	note(WOKEN, conn->woken_from);
	note(ASLEEP_FOR_ROOM, shm_load(&conn->pair->wants_room));
	note(CHECKS_RESTING, conn->liveness.is_unchecked);
	note(CROSSING, !conn->peer_pair && is_crossed(shm, conn));
	note(BY_MAILBOX, conn->segment->is_system_v && conn->setup.is_confirmed);
}

void shm_states_note(const struct node *node)
{
	struct shm *shm = link_of(node);

	note(QUEUED, shm->records_sent);
	note(RECALLED, shm->rings_recalled);
	note(ASKED, shm->segments_asked);
	note(LATE_GREETING, shm->incoming->since);
	shm_for_each_conn(conn, shm)
		note_conn(shm, conn);
}

/* Looking for room in a ring changes the connection, so that is done on a copy. */
static bool has_got_room(const struct shm_conn *conn)
{
	struct shm_segment segment;
	struct shm_conn copy;

	if (!conn->tx)
		return shm_load(&conn->peer_pair->taken) != conn->queue.freed;
	copy = *conn;
	segment = *conn->segment;
	copy.segment = &segment;
	return shm_room_has_grown(&copy);
}

/* A wake-up that could not be sent is owed, and a peer that dies may take one with it. */
void shm_require_no_work(const struct node *node)
{
	for (size_t i = 0; i < model.node_count; i++)
		if (model.nodes[i].process.is_suspended || model.nodes[i].process.has_run_out)
			return;
	shm_for_each_conn(conn, link_of(node)) {
		if (!conn->setup.is_confirmed || conn->is_down || conn->is_disconnected ||
		    shm_peer_has_left(conn))
			continue;
		require(conn->rx ? !shm_ring_has_input(conn) :
				   shm_load(&conn->peer_pair->written) == conn->queue.taken,
			"host %zu sleeps on its input", host_at(node));
		require(!conn->is_waiting || !has_got_room(conn),
			"host %zu sleeps though it has room", host_at(node));
		require(!conn->hot || !conn->cooling || conn->rx_position == conn->position_at_tick,
			"host %zu has a busy peer ring its doorbell", host_at(node));
		require(!shm_copy_has_work(conn), "host %zu sleeps on a copy", host_at(node));
	}
}

/* The rest are calls from one of the link's files to another, which the linker lets us see. */

WRAP(bool, shm_read_peer, struct shm_conn *conn, const struct weft_copy *copy, size_t offset,
     size_t len)
{
	bool is_read = __real_shm_read_peer(conn, copy, offset, len);

	note(conn->tasks ? COPY_WITH_JOB : COPY_WITHOUT_JOB, is_read && len);
	return is_read;
}

WRAP(bool, shm_take_chunk, struct shm_conn *conn, const struct shm_slot *slot, const void *bytes,
     size_t len)
{
	note(COPY_TWICE, true);
	return __real_shm_take_chunk(conn, slot, bytes, len);
}

WRAP(void, shm_copy_without_jobs, struct shm_conn *conn)
{
	note(RECALL_IN_COPY, conn->tasks && conn->tasks->live);
	__real_shm_copy_without_jobs(conn);
}

WRAP(bool, shm_probe, struct shm_conn *conn)
{
	bool lives;

	process_may_be_preempted();
	lives = __real_shm_probe(conn);
	note(PEER_DEAD, !lives && !shm_load(&conn->peer_pair->closed));
	return lives;
}

/* Other processes may run between a store to shared memory and the step that depends on it. */
#define PREEMPT_BEFORE(name, type)          \
	WRAP(void, name, type argument)     \
	{                                   \
		process_may_be_preempted(); \
		__real_##name(argument);    \
	}

PREEMPT_BEFORE(shm_notify, struct shm_conn *)
PREEMPT_BEFORE(shm_wake, struct shm_conn *)
PREEMPT_BEFORE(shm_queue_publish, struct shm_conn *)
PREEMPT_BEFORE(shm_leave_ring, struct shm_conn *)
PREEMPT_BEFORE(shm_locate_peer, struct shm_conn *)
PREEMPT_BEFORE(shm_start_polling, struct shm_conn *)
PREEMPT_BEFORE(shm_tell_of_sleep, struct shm *)
PREEMPT_BEFORE(shm_rest_checks, struct shm *)

/* A process moves between the machine's processors now and then. Two share a NUMA node. */
WRAP(uint64_t, shm_place_now, void)
{
	if (chance(2))
		current->cpu = (unsigned int)draw(machine.cpus);
	return shm_place_read("", current->cpu, current->cpu / 2);
}
