/* SPDX-License-Identifier: BSD-2-Clause */
/* Each wait object on a CQ, a counter and an EQ: it times out, misses no wake-up, and sleeps. */
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "test/fabric/check.h"

/* A case's variant is one of these, plus a wait object. */
enum watched { QUEUE = 0x100, COUNTER = 0x200, EVENTS = 0x300 };

/*
 * The ranks poke each other in turn. For a CQ or a counter a poke is a message. For an EQ it comes
 * by the side channel, and a thread writes it to the queue.
 */
static struct {
	enum watched watched;
	enum fi_wait_obj wait_obj;
	struct fid *fid;
	struct fid_cntr *counter;
	struct fid_eq *eq;
	uint64_t expected, events;
	struct op receive;
	int outermost; /* The last of the epoll sets that are nested over the descriptor. */
} waiter;

static void open_waiter(struct rig *rig)
{
	waiter.watched = (enum watched)(rig->check->variant & ~0xff);
	waiter.wait_obj = (enum fi_wait_obj)(rig->check->variant & 0xff);
	waiter.fid = &rig->cq->fid;
	if (waiter.watched == COUNTER) {
		waiter.counter = rig_new_counter(rig, waiter.wait_obj, NULL);
		waiter.fid = rig_keep(rig, waiter.counter);
		require_offered(fi_ep_bind(rig->ep, waiter.fid, FI_RECV));
	} else if (waiter.watched == EVENTS) {
		waiter.eq = rig_new_eq(rig, waiter.wait_obj, FI_WRITE);
		waiter.fid = rig_keep(rig, waiter.eq);
	}
}

static void *relay(void *arg)
{
	struct rig *rig = arg;
	struct fi_eq_entry entry = { 0 };

	while (rig_hear(rig, !rig->rank, &entry.data) && entry.data)
		require_equal(fi_eq_write(waiter.eq, FI_NOTIFY, &entry, sizeof(entry), 0),
			      sizeof(entry));
	return NULL;
}

static bool read_event(int timeout)
{
	struct fi_eq_entry entry;
	uint32_t kind;
	ssize_t ret = timeout ? fi_eq_sread(waiter.eq, &kind, &entry, sizeof(entry), timeout, 0) :
				fi_eq_read(waiter.eq, &kind, &entry, sizeof(entry), 0);

	if (ret == -FI_EAGAIN)
		return false;
	require_equal(ret, sizeof(entry));
	require_equal(entry.data, ++waiter.events);
	return true;
}

static bool poke_has_come(struct rig *rig)
{
	if (waiter.watched == COUNTER)
		return fi_cntr_read(waiter.counter) == waiter.expected;
	if (waiter.watched == EVENTS) {
		read_event(0);
		return waiter.events == waiter.expected;
	}
	rig_poll(rig);
	return waiter.receive.done;
}

/* Block in the provider's own call. Return false if it timed out. */
static bool block(struct rig *rig, int timeout)
{
	int ret;

	if (waiter.wait_obj == FI_WAIT_SET)
		ret = fi_wait(rig->wait_set, timeout);
	else if (waiter.watched == COUNTER)
		ret = fi_cntr_wait(waiter.counter, waiter.expected, timeout);
	else if (waiter.watched == EVENTS)
		return read_event(timeout);
	else
		return rig_read(rig, rig->cq, timeout) != -FI_EAGAIN;
	if (ret != -FI_ETIMEDOUT)
		require_ok(ret);
	return !ret;
}

static bool sleep_outside(struct rig *rig, int timeout)
{
	return rig_sleep_on(rig, waiter.fid, waiter.wait_obj, timeout);
}

static bool has_descriptors(void)
{
	return waiter.wait_obj != FI_WAIT_UNSPEC && waiter.wait_obj != FI_WAIT_YIELD;
}

/*
 * On Weft nothing but the wait drives a rank until the answer comes, so that must also make the
 * connection and carry the rank's own message. The API promises that only of a send's own queue.
 */
static void trade_pokes(struct rig *rig, size_t rounds, bool (*wait)(struct rig *rig, int timeout))
{
	char *in = rig_alloc(rig, 2 * MIB), *out = rig_alloc(rig, 2 * MIB);
	struct op *sends = rig_alloc(rig, rounds * sizeof(*sends));
	bool by_message = waiter.watched != EVENTS;

	for (size_t turn = 0; turn < 2 * rounds; turn++) {
		size_t round = turn / 2, len = rig_fit(rig, protocol_sizes[round < 7 ? round : 0]);

		if (turn % 2 == (size_t)rig->rank) {
			if (round % 8 == 1) /* So that the other is fast asleep. */
				usleep(1000);
			if (by_message)
				require_ok(rig_tsendmsg(rig, out, len, 0, &sends[round], 0));
			else
				rig_tell(rig, !rig->rank, waiter.events + !rig->rank);
			if (by_message && !check_on_weft())
				await(rig, &sends[round], 0);
			continue;
		}
		waiter.expected++;
		waiter.receive = (struct op){ 0 };
		if (by_message)
			require_ok(rig_trecvmsg(rig, in, len, 0, &waiter.receive, 0));
		while (!poke_has_come(rig))
			wait(rig, -1);
		while (by_message && !waiter.receive.done)
			rig_poll(rig);
	}
	for (size_t round = 0; by_message && round < rounds; round++)
		await(rig, &sends[round], 0);
}

static void play(struct rig *rig, size_t rounds)
{
	bool relayed = waiter.watched == EVENTS;
	pthread_t thread;

	if (relayed)
		require_ok(pthread_create(&thread, NULL, relay, rig));
	trade_pokes(rig, rounds, block);
	if (has_descriptors())
		trade_pokes(rig, rounds, sleep_outside);
	if (relayed) {
		rig_tell(rig, !rig->rank, 0);
		require_ok(pthread_join(thread, NULL));
	}
	rig_meet(rig);
	waiter.expected++;
	waiter.receive.done = false;
}

static void wakes(struct rig *rig)
{
	double start;

	play(rig, 300);
	do { /* A wait set may wake for nothing. */
		require(!poke_has_come(rig));
		start = tool_now();
	} while (block(rig, 20));
	require(tool_now() - start > 0.018);
}

/* One rank rests in the provider's call, and the other, if it can, on the descriptors. */
static void rest(struct rig *rig, int milliseconds)
{
	for (double end = tool_now() + milliseconds * 1e-3; tool_now() < end;) {
		require(!poke_has_come(rig));
		(rig->rank && has_descriptors() ? sleep_outside : block)(rig, milliseconds);
	}
}

static void sleeps(struct rig *rig)
{
	if (waiter.wait_obj == FI_WAIT_UNSPEC && !check_on_kit())
		check_skip("the API lets a wait object of the provider's choice spin");
	play(rig, 8);
	rig_require_rest(rig, rest);
}

/* Put @fd into a new epoll set. Return that, or -1 if the kernel nests no deeper. */
static int nest(int fd)
{
	int set = epoll_create1(EPOLL_CLOEXEC);

	require(set >= 0);
	if (!epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN }))
		return set;
	close(set);
	return -1;
}

/* Use up all the levels that the kernel has but one, which is the provider's. */
static void nest_deeply(void)
{
	int probe = nest(eventfd(0, EFD_CLOEXEC));

	require_offered(fi_control(waiter.fid, FI_GETWAIT, &waiter.outermost));
	while ((probe = nest(probe)) >= 0) {
		waiter.outermost = nest(waiter.outermost);
		require(waiter.outermost >= 0);
	}
}

static bool sleep_nested(struct rig *rig, int timeout)
{
	int ret = fi_trywait(rig->fabric, &waiter.fid, 1);

	if (ret == -FI_EAGAIN)
		return true;
	require_ok(ret);
	return epoll_wait(waiter.outermost, &(struct epoll_event){ 0 }, 1, timeout);
}

static void open_nested_waiter(struct rig *rig)
{
	open_waiter(rig);
	nest_deeply();
}

/* Mercury puts a CQ's descriptor into an epoll set, and that into another, before it connects. */
CHECK_CASE(cq_fd_is_one_epoll_level, .variant = QUEUE | FI_WAIT_FD, .untagged = true,
	   .wait_obj = FI_WAIT_FD, .prepare = open_nested_waiter, PORTABLE)
{
	trade_pokes(rig, 16, sleep_nested);
}

CHECK_CASE(counter_fd_is_one_epoll_level_when_connected, .variant = COUNTER | FI_WAIT_FD,
	   .untagged = true, .prepare = open_waiter, PORTABLE)
{
	trade_pokes(rig, 2, block);
	nest_deeply();
	trade_pokes(rig, 16, sleep_nested);
}

/* A queue of user events has nothing to do with the type of endpoint, so it is tested once. */
#define WAIT_CASE(name, behaviour, watched, object)                                       \
	CHECK_CASE(name##_##behaviour, .variant = (watched) | (object), .untagged = true, \
		   .wait_obj = (watched) == QUEUE ? (object) : FI_WAIT_NONE,              \
		   .types = (watched) == EVENTS ? ON_RDM : 0, .prepare = open_waiter,     \
		   .threaded = (watched) == EVENTS)                                       \
	{                                                                                 \
		behaviour(rig);                                                           \
	}

/* clang-format off */
#define WAIT_CASES(name, watched)                                 \
	WAIT_CASE(name##_unspec, wakes, watched, FI_WAIT_UNSPEC)  \
	WAIT_CASE(name##_unspec, sleeps, watched, FI_WAIT_UNSPEC) \
	WAIT_CASE(name##_fd, wakes, watched, FI_WAIT_FD)          \
	WAIT_CASE(name##_fd, sleeps, watched, FI_WAIT_FD)         \
	WAIT_CASE(name##_pollfd, wakes, watched, FI_WAIT_POLLFD)  \
	WAIT_CASE(name##_pollfd, sleeps, watched, FI_WAIT_POLLFD) \
	WAIT_CASE(name##_set, wakes, watched, FI_WAIT_SET)        \
	WAIT_CASE(name##_set, sleeps, watched, FI_WAIT_SET)       \
	WAIT_CASE(name##_yield, wakes, watched, FI_WAIT_YIELD)

WAIT_CASES(cq, QUEUE)
WAIT_CASES(counter, COUNTER)
WAIT_CASES(eq, EVENTS)
