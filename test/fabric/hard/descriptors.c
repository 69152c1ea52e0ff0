/* SPDX-License-Identifier: BSD-2-Clause */
/* Ranks at the soft and the hard limit on descriptors. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define LOW_LIMIT 128
#define SOFT_LIMIT 1024
#define HARD_LIMIT 8192
#define PEERS 4096
#define OVER_TCP .setting = "FI_WEFT_LINKS=tcp", .weft_only = true

static void set_limits(rlim_t soft, rlim_t hard)
{
	need_descriptors(hard);
	require_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ soft, hard }));
}

static rlim_t soft_limit(void)
{
	struct rlimit limit;

	require_ok(getrlimit(RLIMIT_NOFILE, &limit));
	return limit.rlim_cur;
}

/* Leave @spare descriptors below the soft limit. Return how many were taken for that. */
static size_t take_descriptors(int *fds, size_t spare)
{
	size_t count = 0;

	while ((fds[count] = open("/dev/null", O_RDONLY)) >= 0)
		count++;
	require(count >= spare);
	while (spare--)
		close(fds[--count]);
	return count;
}

static void give_back(const int *fds, size_t count)
{
	while (count)
		close(fds[--count]);
}

static void set_usual_limits(struct rig *rig)
{
	set_limits(SOFT_LIMIT, HARD_LIMIT);
}

CHECK_CASE(a_small_job_keeps_its_limit, .adjust = set_usual_limits, .weft_only = true)
{
	rig_warm_up(rig);
	require_equal(soft_limit(), SOFT_LIMIT);
}

/* Before each step, the application takes all that the soft limit leaves. */
static void exhaust_soft_limit(void)
{
	int lowest;

	set_limits(SOFT_LIMIT, HARD_LIMIT);
	lowest = dup(STDERR_FILENO);
	require(lowest >= 0 && !close(lowest));
	set_limits((rlim_t)lowest, HARD_LIMIT);
	require(dup(STDERR_FILENO) < 0);
}

static void need_no_model(struct rig *rig)
{
	if (rig_is_gni(rig))
		check_skip("the model of the device opens descriptors of its own");
}

CHECK_CASE(no_step_stops_at_the_soft_limit, .adjust = need_no_model, .types = ON_RDM,
	   .no_endpoint = true, .weft_only = true)
{
	struct fi_info *hints = rig_hints(rig), *info;

	exhaust_soft_limit();
	require((info = rig_getinfo(rig, hints)));
	require(!strcmp(info->domain_attr->name, rig->info->domain_attr->name));
	fi_freeinfo(info);
	fi_freeinfo(hints);
	exhaust_soft_limit();
	rig_keep(rig, rig_new_cq(rig, FI_WAIT_FD));
	exhaust_soft_limit();
	rig->ep = rig_new_endpoint(rig, rig->info, rig->cq);
	exhaust_soft_limit();
	require_ok(fi_enable(rig->ep));
	rig_introduce(rig, &rig->ep->fid);
	exhaust_soft_limit();
	rig_meet_quietly(rig);
	rig_ping_pong(rig, 8, 1);
	set_usual_limits(rig);
}

static void require_room_for_select(void)
{
	int fds[FD_SETSIZE / 2];

	for (size_t i = 0; i < COUNT(fds); i++) {
		fds[i] = open("/dev/null", O_RDONLY);
		require(fds[i] >= 0 && fds[i] < FD_SETSIZE);
	}
	give_back(fds, COUNT(fds));
}

static void prepare_for_a_crowd(struct rig *rig)
{
	if (strcmp(rig->provider, "tcp") != 0 && strcmp(rig->provider, "weft") != 0)
		check_skip("it is for the tcp link alone");
	set_usual_limits(rig);
}

/* Rank 0 sends to every other peer and hears from the rest, and then the reverse. */
static void trade_with_all(struct rig *rig, struct fid_ep **eps, const fi_addr_t *addrs,
			   size_t peers)
{
	struct op *ops = rig_alloc(rig, peers * sizeof(*ops));
	uint64_t *words = rig_alloc(rig, peers * sizeof(*words));

	for (size_t round = 0; round < 2; round++) {
		for (size_t i = 0; i < peers; i++) {
			bool sends = (i + round) % 2 == !rig->rank;

			ops[i] = (struct op){ 0 };
			words[i] = sends ? i + round : UINT64_MAX;
			if (eps[i] && sends)
				post(rig,
				     fi_tsend(eps[i], &words[i], WORD, NULL, addrs[i], i, &ops[i]));
			else if (eps[i])
				post(rig, fi_trecv(eps[i], &words[i], WORD, NULL, FI_ADDR_UNSPEC, i,
						   0, &ops[i]));
		}
		for (size_t i = 0; i < peers; i++) {
			if (!eps[i])
				continue;
			await(rig, &ops[i], 0);
			require_equal(words[i], i + round);
		}
		rig_meet(rig);
	}
	if (soft_limit() > LOW_LIMIT)
		require_room_for_select();
}

/* The peers are endpoints of the other ranks. Return how many descriptors they cost this rank. */
static size_t trade_with_endpoints(struct rig *rig, size_t peers)
{
	size_t before = rig_count_entries("/proc/self/fd");
	struct fid_ep **eps = rig_alloc(rig, peers * sizeof(struct fid_ep *));
	fi_addr_t *addrs = rig_alloc(rig, peers * sizeof(*addrs));

	for (size_t i = 0; i < peers; i++) {
		int owner = 1 + (int)i % (rig->ranks - 1);
		char name[ADDR_ROOM] = { 0 };

		if (!rig->rank) {
			require(tool_recv(rig->sides[owner], name, ADDR_ROOM));
			eps[i] = rig->ep;
			addrs[i] = rig_insert_name(rig, rig->av, name);
		} else if (rig->rank == owner) {
			eps[i] = rig_keep(rig, rig_new_endpoint(rig, rig->info, rig->cq));
			addrs[i] = rig->peer;
			require_ok(fi_enable(eps[i]));
			require_ok(fi_getname(&eps[i]->fid, name, &(size_t){ ADDR_ROOM }));
			require(tool_send(rig->sides[0], name, ADDR_ROOM));
		}
	}
	trade_with_all(rig, eps, addrs, peers);
	eventually(rig, !close(dup(STDERR_FILENO))); /* Weft must leave the application some. */
	return rig_count_entries("/proc/self/fd") - before;
}

CHECK_CASE(an_endpoint_has_4096_peers, .adjust = prepare_for_a_crowd, .types = ON_RDM, .ranks = 4,
	   .seconds = 120, .one_host = true, OVER_TCP)
{
	size_t descriptors = trade_with_endpoints(rig, PEERS);

	if (!rig->rank) {
		require_equal(rig_stat(rig, "tcp.connections"), PEERS);
		require(descriptors >= PEERS);
	}
	rig_meet(rig);
}

static void prepare_for_too_many(struct rig *rig)
{
	prepare_for_a_crowd(rig);
	if (!rig->rank)
		set_limits(LOW_LIMIT, LOW_LIMIT);
}

/* Rank 1's own endpoint is a peer too, and is parked first, since it is used first. */
CHECK_CASE(idle_channels_make_room_at_the_hard_limit, .adjust = prepare_for_too_many,
	   .types = ON_RDM, .one_host = true, OVER_TCP)
{
	const size_t peers = (size_t)3 * LOW_LIMIT;

	rig_warm_up(rig);
	rig_idle(rig, 0.2);
	trade_with_endpoints(rig, peers);
	if (!rig->rank) {
		require_equal(rig_stat(rig, "tcp.connections"), peers + 1);
		require(rig_stat(rig, "connections.parked") >= peers - LOW_LIMIT);
		eventually(rig, rig_count_entries("/proc/self/fd") <= LOW_LIMIT - 8);
	}
	rig_ping_pong(rig, 8, 1);
	require(rig_stat(rig, "connections.resumed"));
	rig_meet(rig);
}

/* The other ranks need descriptors for their many endpoints. */
static void prepare_for_a_local_crowd(struct rig *rig)
{
	if (strcmp(rig->provider, "shm") != 0 && strcmp(rig->provider, "weft") != 0)
		check_skip("it is for the shm link alone");
	need_descriptors(HARD_LIMIT);
	if (!rig->rank)
		set_limits(SOFT_LIMIT, SOFT_LIMIT);
}

CHECK_CASE(an_endpoint_has_4096_local_peers, .adjust = prepare_for_a_local_crowd, .types = ON_RDM,
	   .ranks = 6, .seconds = 120, .one_host = true, .weft_only = true)
{
	size_t descriptors = trade_with_endpoints(rig, PEERS);

	if (!rig->rank) {
		require_equal(rig_stat(rig, "shm.connections"), PEERS);
		require(descriptors <= 2);
	}
	rig_meet(rig);
}

CHECK_CASE(a_domain_has_4096_connections, .adjust = prepare_for_a_crowd, .types = ON_MSG,
	   .seconds = 120, OVER_TCP)
{
	struct fid_ep **eps = rig_alloc(rig, PEERS * sizeof(struct fid_ep *));
	fi_addr_t *addrs = rig_alloc(rig, PEERS * sizeof(*addrs));

	for (size_t i = 0; i < PEERS; i++)
		eps[i] = rig_join(rig, rig->cq, NULL, &addrs[i]);
	trade_with_all(rig, eps, addrs, PEERS);
}

static void require_cause(const char *cause, int poor)
{
	if (!strstr(cause,
		    poor ? "): it is at its hard limit" : "): this process is at its hard limit") ||
	    !strstr(cause, "ulimit -n"))
		check_fail(__FILE__, __LINE__, "the cause is \"%s\"", cause);
}

/* Each step of a first contact meets the limit in turn, until there is room for them all. */
static void send_at_the_limit(struct rig *rig, int poor)
{
	uint64_t err = FI_EMFILE;

	for (size_t spare = 0; err; spare++) {
		struct op op = { 0 };
		int fds[LOW_LIMIT];
		size_t count;

		require(spare < 8);
		life_join(rig);
		count = rig->rank == poor ? take_descriptors(fds, spare) : 0;
		rig_meet_quietly(rig);
		if (!rig->rank) {
			require_ok(rig_tsendmsg(rig, NULL, 0, spare, &op, 0));
			eventually(rig, op.done);
			if (op.result.err || !spare) {
				require_equal(op.result.err, FI_EMFILE);
				require_cause(op.cause, poor);
			}
		}
		rig_meet(rig);
		give_back(fds, count);
		err = trade(rig, (uint64_t)op.result.err) + (uint64_t)op.result.err;
		if (rig->rank)
			rig_recv(rig, NULL, 0, spare);
		else if (err)
			rig_send(rig, NULL, 0, spare);
		rig_meet(rig);
		rig_meet_quietly(rig);
		rig_close_endpoint(rig);
	}
}

/* The second try shows that the listener has its reserve back. */
static void connect_at_the_limit(struct rig *rig, int poor)
{
	for (int i = 0; i < 2; i++) {
		struct event event;
		int fds[LOW_LIMIT];
		size_t count;

		if (!rig->rank)
			rig_open_endpoint(rig, rig->info);
		count = rig->rank == poor ? take_descriptors(fds, 0) : 0;
		rig_meet_quietly(rig);
		if (!rig->rank) {
			require_ok(fi_connect(rig->ep, rig->names[1], NULL, 0));
			eventually(rig, rig_next_event(rig, &event, 0));
			require_equal(event.err, FI_EMFILE);
			require_cause(event.data, poor);
			rig_close_endpoint(rig);
			rig_tell(rig, 1, 0);
		} else {
			while (!rig_has_news(rig, 0))
				require(!rig_next_event(rig, &event, 0));
			rig_hear(rig, 0, NULL);
		}
		give_back(fds, count);
	}
	rig_meet_quietly(rig);
	rig_connect(rig);
	rig_ping_pong(rig, 8, 1);
}

#define HARD_LIMIT_CASE(function, poor)                                                         \
	CHECK_CASE(function, .adjust = need_tcp, .no_endpoint = true, .types = ON_RDM | ON_MSG, \
		   OVER_TCP)                                                                    \
	{                                                                                       \
		set_limits(LOW_LIMIT, LOW_LIMIT);                                               \
		(rig->av ? send_at_the_limit : connect_at_the_limit)(rig, poor);                \
	}

HARD_LIMIT_CASE(a_caller_names_its_hard_limit, 0)
HARD_LIMIT_CASE(a_listener_tells_of_its_hard_limit, 1)

/* On any link, a send from rank 0 ends or waits while a rank is short. The next try works. */
static void run_short(struct rig *rig, int poor)
{
	set_limits(LOW_LIMIT, LOW_LIMIT);
	for (size_t spare = 0; spare < 4; spare++) {
		struct op op = { 0 };
		int fds[LOW_LIMIT];
		size_t count;

		life_join(rig);
		count = rig->rank == poor ? take_descriptors(fds, spare) : 0;
		rig_meet_quietly(rig);
		if (!rig->rank)
			require_ok(rig_tsendmsg(rig, NULL, 0, spare, &op, FI_DELIVERY_COMPLETE));
		settle(rig);
		give_back(fds, count);
		rig_meet(rig);
		if (rig->rank)
			rig_recv(rig, NULL, 0, spare);
		else if (rig_wait(rig, &op))
			rig_send(rig, NULL, 0, spare);
		rig_meet(rig);
		rig_meet_quietly(rig);
		rig_close_endpoint(rig);
	}
}

#define SHORT_CASE(function, poor)                                                    \
	CHECK_CASE(function, .types = ON_RDM, .no_endpoint = true, .weft_only = true, \
		   .setting = "FI_WEFT_LINGER_MS=100")                                \
	{                                                                             \
		run_short(rig, poor);                                                 \
	}

SHORT_CASE(a_caller_runs_out_of_descriptors, 0)
SHORT_CASE(a_listener_runs_out_of_descriptors, 1)
