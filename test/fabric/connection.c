/* SPDX-License-Identifier: BSD-2-Clause */
/* Making and ending connections. Rank 1 listens, and rank 0 calls. */
#include <unistd.h>

#include "test/fabric/check.h"

#define CONNECTED .types = ON_MSG, .untagged = true
#define UNCONNECTED CONNECTED, .no_endpoint = true
#define QUIET_MS 30

static size_t data_room(struct fid *fid)
{
	size_t room, len = sizeof(room);

	require_offered(fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &room, &len));
	require_equal(len, sizeof(room));
	require(!check_on_weft() || room == 256);
	return room < sizeof(((struct event *)0)->data) ? room : sizeof(((struct event *)0)->data);
}

/* The protocol may pad the data, but Weft's does not. */
static void require_data(const struct event *event, size_t len, uint64_t seed)
{
	require(check_on_weft() ? event->len == len : event->len >= len);
	require_pattern(event->data, len, seed);
}

static struct fid_ep *call(struct rig *rig, const void *data, size_t len)
{
	struct fid_ep *ep = rig_new_endpoint(rig, rig->info, rig->cq);

	require_ok(fi_enable(ep));
	require_ok(fi_connect(ep, rig->names[1], data, len));
	return ep;
}

static struct fid_ep *answer(struct rig *rig, struct event *request, const void *data, size_t len)
{
	struct fid_ep *ep = rig_new_endpoint(rig, request->info, rig->cq);

	fi_freeinfo(request->info);
	require_ok(fi_enable(ep));
	require_ok(fi_accept(ep, data, len));
	return ep;
}

static struct event next_event(struct rig *rig)
{
	struct event event;

	while (!rig_next_event(rig, &event, -1))
		;
	return event;
}

static void require_no_event(struct rig *rig)
{
	struct event event;

	rig_poll(rig);
	require(!rig_next_event(rig, &event, QUIET_MS));
}

static size_t agree_on_room(struct rig *rig)
{
	uint64_t room = 0;

	if (rig->rank)
		rig_tell(rig, 0, room = data_room(&rig->pep->fid));
	else
		require(rig_hear(rig, 1, &room));
	return room;
}

static void trade_private_data(struct rig *rig, size_t len, size_t kept)
{
	void *data = rig_pattern(rig, len, len + (size_t)rig->rank);
	struct event event;

	if (rig->rank) {
		event = rig_expect(rig, FI_CONNREQ, &rig->pep->fid);
		require_data(&event, kept, len);
		rig->ep = answer(rig, &event, data, len);
	} else {
		rig->ep = call(rig, data, len);
	}
	memset(data, 0, len);
	event = rig_expect(rig, FI_CONNECTED, &rig->ep->fid);
	if (rig->rank)
		require_equal(event.len, 0);
	else
		require_data(&event, kept, len + 1);
	rig_ping_pong(rig, 8, 1);
	rig_keep(rig, rig->ep);
	rig_meet(rig);
	rig->ep = NULL;
}

CHECK_CASE(private_data_goes_both_ways, UNCONNECTED)
{
	size_t room = agree_on_room(rig);

	trade_private_data(rig, 0, 0);
	trade_private_data(rig, room / 3, room / 3);
	trade_private_data(rig, room, room);
}

CHECK_CASE(too_much_private_data_is_cut, UNCONNECTED)
{
	size_t room = agree_on_room(rig);

	trade_private_data(rig, room + 100, room);
}

CHECK_CASE(a_rejection_carries_its_data, UNCONNECTED)
{
	size_t room = agree_on_room(rig);

	for (size_t len = 0; len <= room; len += room / 2 + !room) {
		struct event event;
		struct fid_ep *ep;

		if (rig->rank) {
			event = rig_expect(rig, FI_CONNREQ, &rig->pep->fid);
			require_ok(fi_reject(rig->pep, event.info->handle,
					     rig_pattern(rig, len, len), len));
			fi_freeinfo(event.info);
			continue;
		}
		ep = call(rig, NULL, 0);
		event = next_event(rig);
		require_equal(event.err, FI_ECONNREFUSED);
		require(event.fid == &ep->fid);
		if (len)
			require_data(&event, len, len);
		require_closed(ep);
	}
	rig_connect(rig);
	rig_warm_up(rig);
}

CHECK_CASE(connect_and_accept_enable_an_endpoint, UNCONNECTED)
{
	struct fi_info *info = rig_begin_connection(rig);

	rig->ep = rig_new_endpoint(rig, info, rig->cq);
	rig_end_connection(rig, rig->ep, info);
	rig_warm_up(rig);
}

CHECK_CASE(a_call_to_nobody_fails, UNCONNECTED)
{
	int ret;

	if (rig->rank) {
		require_closed(rig->pep);
		rig->pep = NULL;
	}
	rig_meet(rig);
	if (rig->rank)
		return;
	rig_open_endpoint(rig, rig->info);
	ret = fi_connect(rig->ep, rig->names[1], NULL, 0);
	require_equal(ret ? -ret : next_event(rig).err, FI_ECONNREFUSED);
	require_no_event(rig);
}

static struct op early;
static char early_buf[8];

static void post_early(struct rig *rig)
{
	require_ok(fi_enable(rig->ep));
	require_ok(rig_trecvmsg(rig, early_buf, sizeof(early_buf), 0, &early, 0));
	if (check_on_kit())
		require_equal(fi_send(rig->ep, "x", 1, NULL, 0, NULL), -FI_ENOTCONN);
}

CHECK_CASE(receives_can_be_posted_before_the_connection, CONNECTED, .prepare = post_early)
{
	rig_send(rig, "first", 6, 0);
	await(rig, &early, 0);
	require(!strcmp(early_buf, "first"));
}

CHECK_CASE(each_end_knows_the_other, CONNECTED)
{
	char peer[ADDR_ROOM] = { 0 };
	size_t len = sizeof(peer), short_len = 1;

	require_ok(fi_getpeer(rig->ep, peer, &len));
	rig_swap_names(rig, &rig->ep->fid);
	require_equal(len, rig->name_len);
	require(!memcmp(peer, rig->names[!rig->rank], len));
	require_equal(fi_getpeer(rig->ep, peer, &short_len), -FI_ETOOSMALL);
	require_equal(short_len, len);
}

enum ending { SHUTS_DOWN, CLOSES, DIES };

static void end(struct rig *rig, enum ending ending)
{
	if (ending == DIES)
		check_die();
	if (ending == CLOSES)
		rig_close_endpoint(rig);
	else
		require_ok(fi_shutdown(rig->ep, 0));
}

static void see_the_end(struct rig *rig, int ender, enum ending ending)
{
	struct event event;

	rig_warm_up(rig);
	rig_meet_quietly(rig);
	if (rig->rank == ender) {
		end(rig, ending);
		return;
	}
	while (!rig_next_event(rig, &event, rig->check->eq_wait_obj ? -1 : 0))
		if (!rig->check->eq_wait_obj)
			rig_poll(rig);
	require(event.kind == FI_SHUTDOWN && event.fid == &rig->ep->fid);
	require_no_event(rig);
}

CHECK_CASE(callers_shutdown_is_seen_once, CONNECTED)
{
	see_the_end(rig, 0, SHUTS_DOWN);
}

CHECK_CASE(listeners_shutdown_is_seen_once, CONNECTED)
{
	see_the_end(rig, 1, SHUTS_DOWN);
}

/* With @in_turn, rank 0 calls once rank 1 has. Neither has made progress to see the other's call.
 */
static void both_shut_down(struct rig *rig, bool in_turn)
{
	rig_warm_up(rig);
	rig_meet_quietly(rig);
	if (in_turn && !rig->rank)
		rig_meet_quietly(rig);
	require_ok(fi_shutdown(rig->ep, 0));
	if (in_turn && rig->rank)
		rig_meet_quietly(rig);
	rig_expect(rig, FI_SHUTDOWN, &rig->ep->fid);
	rig_meet(rig);
	require_no_event(rig);
}

CHECK_CASE(shutdowns_that_cross_are_seen_once, CONNECTED)
{
	both_shut_down(rig, false);
}

CHECK_CASE(shutdowns_in_turn_are_seen_once, CONNECTED)
{
	both_shut_down(rig, true);
}

CHECK_CASE(a_shutdown_that_is_answered_is_seen_once, CONNECTED)
{
	rig_warm_up(rig);
	rig_meet_quietly(rig);
	if (!rig->rank)
		require_ok(fi_shutdown(rig->ep, 0));
	rig_expect(rig, FI_SHUTDOWN, &rig->ep->fid);
	require_ok(fi_shutdown(rig->ep, 0));
	rig_meet(rig);
	require_no_event(rig);
}

CHECK_CASE(a_close_is_seen_once, CONNECTED)
{
	see_the_end(rig, 0, CLOSES);
}

CHECK_CASE(a_death_is_seen_once, CONNECTED)
{
	see_the_end(rig, 1, DIES);
}

/* These wait on the EQ, by its descriptors if it has any, and do nothing else to drive it. */
#define WAIT_CASE(name, wait_obj)                                                           \
	CHECK_CASE(name##_wait_drives_a_connection, UNCONNECTED, .eq_wait_obj = (wait_obj)) \
	{                                                                                   \
		if (!rig->rank)                                                             \
			usleep(20000);                                                      \
		rig_connect(rig);                                                           \
		see_the_end(rig, 1, SHUTS_DOWN);                                            \
	}

WAIT_CASE(plain, FI_WAIT_UNSPEC)
WAIT_CASE(fd, FI_WAIT_FD)
WAIT_CASE(pollfd, FI_WAIT_POLLFD)
WAIT_CASE(set, FI_WAIT_SET)
WAIT_CASE(yield, FI_WAIT_YIELD)

static void rest(struct rig *rig, int milliseconds)
{
	struct event event;

	require(!rig_next_event(rig, &event, milliseconds));
}

CHECK_CASE(waiting_for_an_event_sleeps, CONNECTED, .kit_only = true)
{
	rig_warm_up(rig);
	rig_require_rest(rig, rest);
}

CHECK_CASE(shutdown_keeps_what_has_completed, CONNECTED)
{
	struct op done = { 0 }, waiting = { 0 };
	char buf[8] = "";

	if (!rig->rank) {
		rig_send(rig, "done", 5, 0);
		rig_meet(rig);
		return;
	}
	require_ok(rig_trecvmsg(rig, buf, sizeof(buf), 0, &done, 0));
	require_ok(rig_trecvmsg(rig, NULL, 0, 0, &waiting, 0));
	while (!rig_has_news(rig, 0) || strcmp(buf, "done") != 0)
		fi_cq_read(rig->cq, NULL, 0);
	rig_meet_quietly(rig);
	require_ok(fi_shutdown(rig->ep, 0));
	while (rig_read(rig, rig->cq, 0) != -FI_EAGAIN)
		;
	require(done.done && !done.result.err);
	/* It is cancelled by now, or dropped for good. */
	require(waiting.done ? waiting.result.err == FI_ECANCELED : !check_on_kit());
	waiting.done = true;
	rig_idle(rig, QUIET_MS * 1e-3);
}

static void outlive_the_connection(struct rig *rig, enum ending ending)
{
	char *buf = rig_pattern(rig, 8 * MIB, rig->rank ? 0 : 1);
	struct op posted = { 0 }, unmatched = { 0 };

	if (!rig->rank) {
		rig_send(rig, buf, 100, 1);
		rig_await_arrival(rig, 3);
		end(rig, ending);
		require_equal(fi_tinject(rig->ep, NULL, 0, 0, 1), -FI_ENOTCONN);
		rig_expect(rig, FI_SHUTDOWN, &rig->ep->fid);
		require_no_event(rig);
		return;
	}
	require_ok(rig_trecvmsg(rig, NULL, 0, 2, &posted, 0));
	rig_await_arrival(rig, 1);
	require_ok(rig_tsendmsg(rig, buf, 8 * MIB, 3, &unmatched, 0));
	await(rig, &posted, FI_ECANCELED);
	require(rig_wait(rig, &unmatched) > 0);
	rig_expect(rig, FI_SHUTDOWN, &rig->ep->fid);
	require_equal(fi_tsend(rig->ep, NULL, 0, NULL, 0, 1, NULL), -FI_ENOTCONN);
	require_equal(rig_recv(rig, buf, 100, 1), 100);
	require_pattern(buf, 100, 1);
	require_no_event(rig);
}

CHECK_CASE(a_shutdown_ends_work_and_keeps_messages, .types = ON_MSG, .weft_only = true)
{
	outlive_the_connection(rig, SHUTS_DOWN);
}

CHECK_CASE(a_death_ends_work_and_keeps_messages, .types = ON_MSG, .weft_only = true)
{
	outlive_the_connection(rig, DIES);
}

CHECK_CASE(many_connections_share_a_cq, UNCONNECTED)
{
	enum { CONNECTIONS = 100 };
	struct op *ops = rig_alloc(rig, 2 * CONNECTIONS * sizeof(*ops));
	struct fid_ep *eps[CONNECTIONS];
	char *bufs[CONNECTIONS];

	for (size_t i = 0; i < CONNECTIONS; i++) {
		size_t len = protocol_sizes[i % 6];

		eps[i] = rig_join(rig, rig->cq, NULL, &rig->peer);
		bufs[i] = rig_alloc(rig, len);
		post(rig, fi_recv(eps[i], bufs[i], len, rig_desc(rig, bufs[i], len, FI_RECV), 0,
				  &ops[i]));
	}
	rig_meet(rig);
	for (size_t i = CONNECTIONS; i--;) {
		size_t len = protocol_sizes[i % 6];
		void *buf = rig_pattern(rig, len, i);

		post(rig, fi_send(eps[i], buf, len, rig_desc(rig, buf, len, FI_SEND), 0,
				  &ops[CONNECTIONS + i]));
	}
	for (size_t i = 0; i < CONNECTIONS; i++) {
		await(rig, &ops[CONNECTIONS + i], 0);
		await(rig, &ops[i], 0);
		require_pattern(bufs[i], protocol_sizes[i % 6], i);
	}
}

/* Rank 0 makes all its calls before rank 1 looks. Return how many got through. */
static uint64_t call_at_once(struct rig *rig, int backlog, size_t calls)
{
	uint64_t connected = 0;
	struct event event;

	if (rig->rank) {
		require_closed(rig->pep);
		require_ok(fi_passive_ep(rig->fabric, rig->info, &rig->pep, NULL));
		require_offered(fi_control(&rig->pep->fid, FI_BACKLOG, &backlog));
		require_ok(fi_pep_bind(rig->pep, &rig->eq->fid, 0));
		require_ok(fi_listen(rig->pep));
	}
	rig_swap_names(rig, rig->pep ? &rig->pep->fid : NULL);
	for (size_t i = 0; !rig->rank && i < calls; i++)
		rig_keep(rig, call(rig, NULL, 0));
	rig_meet_quietly(rig);
	if (!rig->rank) {
		for (size_t i = 0; i < calls; i++)
			connected += next_event(rig).kind == FI_CONNECTED;
		rig_tell(rig, 1, connected);
		return connected;
	}
	while (!rig_has_news(rig, 0))
		if (rig_next_event(rig, &event, 5) && event.kind == FI_CONNREQ)
			rig_keep(rig, answer(rig, &event, NULL, 0));
	require(rig_hear(rig, 0, &connected));
	return connected;
}

CHECK_CASE(requests_wait_in_the_backlog, UNCONNECTED)
{
	require_equal(call_at_once(rig, 32, 32), 32);
}

CHECK_CASE(requests_beyond_the_backlog_get_an_answer, UNCONNECTED)
{
	require(call_at_once(rig, 4, 6) >= 4);
}

static void await_queued_event(struct rig *rig, uint32_t wanted)
{
	struct fi_eq_cm_entry entry;
	uint32_t kind;

	require(fi_eq_sread(rig->eq, &kind, &entry, sizeof(entry), -1, FI_PEEK) > 0);
	require_equal(kind, wanted);
}

CHECK_CASE(a_closed_listener_takes_its_requests_along, UNCONNECTED, .kit_only = true)
{
	if (rig->rank) {
		await_queued_event(rig, FI_CONNREQ);
		require_closed(rig->pep);
		rig->pep = NULL;
	} else {
		rig->ep = call(rig, NULL, 0);
		require(next_event(rig).err > 0);
	}
	require_no_event(rig);
}

CHECK_CASE(a_closed_endpoint_takes_its_events_along, UNCONNECTED, .kit_only = true)
{
	if (rig->rank) {
		struct event request = rig_expect(rig, FI_CONNREQ, NULL);

		rig->ep = answer(rig, &request, NULL, 0);
		rig_expect(rig, FI_CONNECTED, &rig->ep->fid);
		await_queued_event(rig, FI_SHUTDOWN);
	} else {
		rig->ep = call(rig, NULL, 0);
		await_queued_event(rig, FI_CONNECTED);
	}
	rig_close_endpoint(rig);
	require_no_event(rig);
}

CHECK_CASE(a_connection_outlives_its_listener, CONNECTED)
{
	if (rig->rank) {
		require_closed(rig->pep);
		rig->pep = NULL;
	}
	rig_meet(rig);
	rig_ping_pong(rig, MIB, 2);
}

CHECK_CASE(a_caller_that_has_left_is_not_waited_for, UNCONNECTED, .kit_only = true)
{
	struct event event;

	if (!rig->rank) {
		rig->ep = call(rig, NULL, 0);
		while (!rig_has_news(rig, 1))
			require(!rig_next_event(rig, &event, 1));
		check_die();
	}
	event = rig_expect(rig, FI_CONNREQ, NULL);
	rig_tell(rig, 0, 0);
	require(!rig_hear(rig, 0, NULL));
	rig_open_endpoint(rig, event.info);
	fi_freeinfo(event.info);
	if (fi_accept(rig->ep, NULL, 0))
		return;
	event = next_event(rig);
	if (event.kind == FI_CONNECTED)
		event = next_event(rig);
	require(event.fid == &rig->ep->fid && (event.err || event.kind == FI_SHUTDOWN));
}

CHECK_CASE(an_endpoint_takes_over_a_passive_ones_address, UNCONNECTED)
{
	char reserved[ADDR_ROOM] = { 0 }, name[ADDR_ROOM] = { 0 };
	struct fid_pep *pep;

	if (rig->rank) {
		rig_connect(rig);
		return;
	}
	require_ok(fi_passive_ep(rig->fabric, rig->info, &pep, NULL));
	require_offered(fi_setname(&pep->fid, rig->info->src_addr, rig->info->src_addrlen));
	require_ok(fi_getname(&pep->fid, reserved, &(size_t){ ADDR_ROOM }));
	rig->info->handle = &pep->fid;
	rig_open_endpoint(rig, rig->info);
	rig->info->handle = NULL;
	require_closed(pep);
	require_ok(fi_connect(rig->ep, rig->names[1], NULL, 0));
	rig_expect(rig, FI_CONNECTED, &rig->ep->fid);
	require_ok(fi_getname(&rig->ep->fid, name, &(size_t){ ADDR_ROOM }));
	require(!memcmp(name, reserved, ADDR_ROOM));
}

CHECK_CASE(wrong_calls_leave_the_connection_alone, CONNECTED, .kit_only = true)
{
	struct fid_pep *pep;
	struct fid_ep *ep;

	require(fi_connect(rig->ep, rig->names[1], NULL, 0) < 0);
	require(fi_accept(rig->ep, NULL, 0) < 0);
	require_equal(fi_shutdown(rig->ep, FI_SEND), -FI_EBADFLAGS);
	require_ok(fi_passive_ep(rig->fabric, rig->info, &pep, NULL));
	require_equal(fi_listen(pep), -FI_ENOEQ);
	require(fi_reject(pep, NULL, NULL, 0) < 0);
	require_closed(pep);
	require_ok(fi_endpoint(rig->domain, rig->info, &ep, NULL));
	require_ok(fi_ep_bind(ep, &rig->cq->fid, FI_SEND | FI_RECV));
	require_equal(fi_connect(ep, rig->names[1], NULL, 0), -FI_ENOEQ);
	require_ok(fi_ep_bind(ep, &rig->eq->fid, 0));
	require(fi_accept(ep, NULL, 0) < 0);
	require(fi_getpeer(ep, rig_alloc(rig, ADDR_ROOM), &(size_t){ ADDR_ROOM }) < 0);
	require_closed(ep);
	rig_warm_up(rig);
	require_no_event(rig);
}

CHECK_CASE(callers_come_and_go_and_leave_nothing, UNCONNECTED, .kit_only = true)
{
	size_t descriptors = 0, heap = 0;

	for (int i = 0; i < 1000; i++) {
		if (i == 100) {
			descriptors = rig_count_entries("/proc/self/fd");
			heap = rig_heap_bytes();
		}
		rig_connect(rig);
		if (rig->rank) {
			rig_recv(rig, NULL, 0, 0);
			rig_expect(rig, FI_SHUTDOWN, &rig->ep->fid);
		} else {
			rig_send(rig, NULL, 0, 0);
		}
		rig_close_endpoint(rig);
		rig_meet_quietly(rig);
	}
	require(rig_count_entries("/proc/self/fd") <=
		descriptors + 1); /* The next call may be in. */
	require(rig_heap_bytes() < heap + 32 * KIB);
}
