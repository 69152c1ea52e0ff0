/* SPDX-License-Identifier: BSD-2-Clause */
/* Cases of mrail that a schedule does not draw, or does not judge so closely. */
#include <stdio.h>

#include "prov/mrail/mrail.h"
#include "src/engine/conn/conn.h"
#include "test/sim/sim.h"

#define ON_RXM "sim;ofi_rxm;ofi_mrail"
#define ON_RXD "sim;ofi_rxd;ofi_mrail"

static const char *const policies[] = { "-1:fixed", "-1:round-robin", "-1:striping" };

static void require_cause(const char *part)
{
	require(strstr(model.cause, part), "\"%s\" lacks \"%s\"", model.cause, part);
}

static uint64_t rail_figure(size_t host, size_t rail, const char *what)
{
	char name[48];

	snprintf(name, sizeof(name), "mrail.rail%zu.%s", rail, what);
	return node_figure(model.hosts[host], name);
}

static void require_figure(size_t rail, const char *what, uint64_t value)
{
	for (size_t host = 0; host < 2; host++)
		require(rail_figure(host, rail, what) == value,
			"on %s, host %zu has rail%zu.%s=%zu", model.provider, host, rail, what,
			(size_t)rail_figure(host, rail, what));
}

static void start_with(const char *stack, uint64_t seed, const char *policy)
{
	model_start(seed, stack, RAILS_MAX);
	set_variable("FI_OFI_MRAIL_CONFIG", "%s", policy);
	model.host_count = 2;
	node_start(0, false);
	node_start(1, false);
}

static void transfer(size_t from, size_t len)
{
	struct op *receive = post_receive(model.hosts[!from], from, len, FI_TAGGED, 0, 0);

	require(post_send(model.hosts[from], !from, len, FI_TAGGED | FI_COMPLETION, 0) &&
			!case_wait(),
		"on %s a send fails: %s", model.provider, model.cause);
	for (uint64_t end = clock_now + 2 * TIMEOUT; !receive->ended && clock_now < end;)
		run_for(WEFT_MSEC);
	require(receive->ended && !receive->err, "on %s a receive does not succeed",
		model.provider);
}

/* Send both ways, a few times in each second. */
static void converse(uint64_t time)
{
	for (uint64_t end = clock_now + time; clock_now < end; run_for(300 * WEFT_MSEC)) {
		size_t len = draw(2) ? 8 : 200000;

		transfer(0, len);
		transfer(1, len);
	}
}

static void a_bundle_does_without_a_silent_rail_until_it_returns(void)
{
	for (size_t i = 0; i < 2 * WEFT_ARRAY_SIZE(policies); i++) {
		uint64_t began;

		start_with(i % 2 ? ON_RXD : ON_RXM, 1, policies[i / 2]);
		interface_silence(1, 2, NEVER);
		began = clock_now;
		transfer(0, 8);
		require(clock_now - began < WEFT_SEC, "the first message waits for the rail");
		converse(2 * TIMEOUT);
		require_figure(2, "lost", 1);
		require_figure(2, "peers", 0);
		interface_silence(1, 2, 0);
		converse(TIMEOUT);
		require_figure(2, "lost", 1);
		require_figure(2, "returned", 1);
		require_figure(2, "peers", 1);
		require_figure(1, "lost", 0);
		model_end();
	}
}

static void cut_rail(size_t rail)
{
	size_t host = draw(2);

	interface_silence(host, rail, NEVER);
	streams_sever(host, rail);
}

/* Each rail goes in turn, also the first, and under traffic. At the end only the last is left. */
static void a_connection_moves_to_the_rails_that_are_left(void)
{
	for (uint64_t seed = 1; seed <= 24; seed++) {
		size_t kept = seed / 2 % RAILS_MAX;

		start_with(seed % 2 ? ON_RXD : ON_RXM, seed, policies[1 + draw(2)]);
		converse(WEFT_SEC);
		for (size_t rail = 0; rail < RAILS_MAX; rail++) {
			uint64_t began = clock_now;

			if (rail == kept)
				continue;
			cut_rail(rail);
			converse(WEFT_SEC);
			require(seed % 2 == 0 || clock_now - began < TIMEOUT,
				"the move takes too long");
			converse(2 * TIMEOUT);
			require_figure(rail, "lost", 1);
		}
		require_figure(kept, "lost", 0);
		require_figure(kept, "peers", 1);
		model_end();
	}
}

static void a_death_is_noticed_without_the_first_rail(void)
{
	for (uint64_t seed = 1; seed <= 8; seed++) {
		size_t dying = seed / 2 % 2;
		uint64_t began;

		start_with(seed % 2 ? ON_RXD : ON_RXM, seed, "-1:round-robin");
		converse(WEFT_SEC);
		cut_rail(0);
		converse(2 * TIMEOUT);
		post_receive(model.hosts[!dying], dying, 8, FI_TAGGED, 1, 0);
		node_kill(model.hosts[dying]);
		began = clock_now;
		require(case_wait() == FI_ECONNRESET && clock_now - began < WEFT_SEC,
			"on %s after %.3f s: %s", model.provider, (double)(clock_now - began) / 1e9,
			model.cause);
		model_end();
	}
}

/* The key was made while the rail was missing, and so has no part for it. */
static void a_copy_keeps_to_the_rails_of_its_key(void)
{
	start_with(ON_RXM, 1, "-1:striping");
	interface_silence(1, 1, NEVER);
	transfer(0, 8);
	require(post_send(model.hosts[0], 1, LEN_MAX, FI_TAGGED | FI_COMPLETION, 1),
		"a send is refused");
	run_for(WEFT_MSEC);
	interface_silence(1, 1, 0);
	for (int i = 0; i < 20; i++, run_for(300 * WEFT_MSEC))
		transfer(1, 8);
	require_figure(1, "peers", 1);
	post_receive(model.hosts[1], 0, LEN_MAX, FI_TAGGED, 1, 0);
	require(!case_wait(), "the receive fails: %s", model.cause);
	require(node_figure(model.hosts[1], "mrail.copied.bytes") == LEN_MAX, "it was streamed");
	run_for(WEFT_SEC);
	model_end();
}

static void a_stopped_peer_loses_no_rail(void)
{
	for (uint64_t seed = 1; seed <= 20; seed++) {
		start_with(ON_RXD, seed, policies[seed % WEFT_ARRAY_SIZE(policies)]);
		converse(WEFT_SEC);
		model.hosts[1]->stopped_until = clock_now + TIMEOUT * 4 / 5;
		require(!case_send(0, 1), "a send fails: %s", model.cause);
		converse(WEFT_SEC);
		for (size_t rail = 0; rail < RAILS_MAX; rail++)
			require_figure(rail, "lost", 0);
		model_end();
	}
}

static void a_stall_in_the_first_copy_starves_no_rail(void)
{
	uint64_t before, stall_end;

	start_with(ON_RXM, 1, "-1:striping");
	transfer(0, 8);
	post_send(model.hosts[0], 1, LEN_MAX, FI_TAGGED | FI_COMPLETION, 0);
	run_for(WEFT_MSEC);
	stall_end = clock_now + WEFT_SEC;
	interface_silence(0, 1, stall_end);
	post_receive(model.hosts[1], 0, LEN_MAX, FI_TAGGED, 0, 0);
	require(!case_wait() && clock_now > stall_end, "the first copy did not stall");
	before = rail_figure(1, 1, "copied.bytes");
	for (int i = 0; i < 10; i++)
		transfer(0, LEN_MAX);
	require(rail_figure(1, 1, "copied.bytes") - before > LEN_MAX, "the rail is starved");
	model_end();
}

static union weft_sockaddr false_name;

static void falsify_name(uint8_t *bytes, size_t len)
{
	uint8_t *greeting = memmem(bytes, len, &(uint32_t){ MRAIL_MAGIC }, sizeof(uint32_t));

	if (greeting && greeting + sizeof(struct mrail_greeting) <= bytes + len)
		memcpy(greeting + offsetof(struct mrail_greeting, names[1]), &false_name,
		       sizeof(false_name.addr));
}

static void a_rail_with_a_false_name_is_not_dialled(void)
{
	for (int i = 0; i < 4; i++) {
		case_start(1, ON_RXM);
		false_name.addr = address_of(1, 1, i ? PORT : 0);
		if (i == 1)
			false_name.in.sin_addr.s_addr = 0;
		if (i > 1)
			false_name.any.sa_family = i == 2 ? AF_INET6 : AF_UNIX;
		network.tamper = falsify_name;
		post_send(model.hosts[0], 1, 8, FI_MSG | FI_COMPLETION, 0);
		model.ops->refusal = EPROTO;
		case_wait();
		require_cause("has no address");
		network.tamper = NULL;
		require(!case_send(0, 1), "the next send fails: %s", model.cause);
		model_end();
	}
}

static void ignore(struct weft_channel *channel)
{
}

static void ignore_end(struct weft_channel *channel, int err)
{
}

static void ignore_input(struct weft_channel *channel, const void *bytes, size_t len)
{
}

static bool is_needed(struct weft_channel *channel)
{
	return false;
}

/* Have host 0's link connect with no engine above it. Return the memory that host 1 takes. */
static size_t connect_often(bool greets, size_t count)
{
	static const struct weft_upper_ops deaf = {
		.feed = ignore_input, .ready = ignore, .down = ignore_end, .is_needed = is_needed
	};
	union weft_addr name = address_of(1, 0, PORT);
	struct weft_portal *portal =
		weft_container_of(model.hosts[0]->ep, struct weft_portal, handle.fid);
	struct weft_link *link = ((struct conn_ep *)portal->impl)->wires.routes[1].link;
	size_t before = model.hosts[1]->process.bytes;

	link = greets ? link : mrail_of(link)->rails[0];
	link->upper = &deaf;
	for (size_t i = 0; i < count; i++) {
		struct weft_channel *channel;

		node_enter(model.hosts[0]);
		require(!link->ops->connect(link, &name, &channel), "a call is refused");
		while (run_step(clock_now + 1) || clock_next() < clock_now + network.delay_max)
			;
	}
	return model.hosts[1]->process.bytes - weft_min(before, model.hosts[1]->process.bytes);
}

static void callers_that_never_finish_take_bounded_memory(void)
{
	for (int greets = 0; greets < 2; greets++) {
		size_t first, more, before;

		case_start(1, ON_RXD);
		network.delay_max = 1;
		interface_silence(1, 1, NEVER);
		interface_silence(1, 2, NEVER);
		first = connect_often(greets, MRAIL_PENDING_MAX + 8);
		more = connect_often(greets, MRAIL_PENDING_MAX / 16);
		require(first > MRAIL_PENDING_MAX * sizeof(struct mrail_lane),
			"no caller was kept");
		require(more < first / 100, "%zu bytes have grown by %zu", first, more);
		before = model.hosts[1]->process.bytes;
		run_for(TIMEOUT + WEFT_SEC);
		require(before - model.hosts[1]->process.bytes > first / 4,
			"the overdue ones stay");
		node_kill(model.hosts[0]);
		model_end();
	}
}

/* The rails' link is the same every time, or the simulator says so. */
static void no_failed_allocation_changes_the_kind_of_rail(void)
{
	struct node *node;
	size_t passes = 0;

	case_start(1, "sim;ofi_mrail");
	node = model.hosts[0];
	node_enter(node);
	do {
		node_close_objects(node);
		node->process.has_run_out = false;
		node->process.passes_left = passes++;
		node->process.failures_left = 1;
		if (node_open(node, FI_WAIT_FD, FI_THREAD_DOMAIN))
			require(node->process.has_run_out && !node->process.bytes,
				"an open has failed for no reason, or has leaked");
	} while (node->process.has_run_out);
	node->process.failures_left = 0;
	model_end();
}

static void a_rail_that_asks_for_another_try_gets_it(void)
{
	case_start(1, ON_RXM);
	network.refuses_calls = true;
	for (int i = 0; i < 8; i++) {
		require(!case_send(0, 1), "a send fails: %s", model.cause);
		node_close(model.hosts[0]);
		run_for(WEFT_SEC);
		node_start(0, false);
	}
	model_end();
}

const struct sim_case rail_cases[] = {
	CASE(a_bundle_does_without_a_silent_rail_until_it_returns),
	CASE(a_connection_moves_to_the_rails_that_are_left),
	CASE(a_death_is_noticed_without_the_first_rail),
	CASE(a_copy_keeps_to_the_rails_of_its_key),
	CASE(a_stopped_peer_loses_no_rail),
	CASE(a_stall_in_the_first_copy_starves_no_rail),
	CASE(a_rail_with_a_false_name_is_not_dialled),
	CASE(callers_that_never_finish_take_bounded_memory),
	CASE(no_failed_allocation_changes_the_kind_of_rail),
	CASE(a_rail_that_asks_for_another_try_gets_it),
	{ NULL, NULL },
};
