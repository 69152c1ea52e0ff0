/* SPDX-License-Identifier: BSD-2-Clause */
/* Cases of mrail that a schedule does not draw, or does not judge so closely. */
#include "prov/mrail/mrail.h"
#include "src/engine/conn/conn.h"
#include "test/sim/sim.h"

#define ON_RXM "sim;ofi_rxm;ofi_mrail"
#define ON_RXD "sim;ofi_rxd;ofi_mrail"

static void require_cause(const char *part)
{
	require(strstr(model.cause, part), "\"%s\" lacks \"%s\"", model.cause, part);
}

static void a_silent_rail_is_named_after_one_timeout(void)
{
	static const char *const stacks[] = { ON_RXM, ON_RXD };

	for (size_t i = 0; i < 2 * WEFT_ARRAY_SIZE(stacks); i++) {
		uint64_t began;

		case_start(1, stacks[i / 2]);
		/* The acceptor may give up before the initiator does, or after. */
		node_close(model.hosts[1]);
		set_variable("FI_WEFT_TIMEOUT_MS", "%d", i % 2 ? 1000 : 60000);
		node_start(1, false);
		interface_silence(1, 2, NEVER);
		began = clock_now;
		require(case_send(0, 1) == FI_ETIMEDOUT, "the error is wrong: %s", model.cause);
		require_cause("rail 2");
		require(clock_now - began < TIMEOUT + 2 * WEFT_SEC, "it took too long");
		model_end();
	}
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

static bool is_needed(struct weft_channel *channel)
{
	return false;
}

/* Have host 0's link connect with no engine above it. Return the memory that host 1 takes. */
static size_t connect_often(bool greets, size_t count)
{
	static const struct weft_upper_ops deaf = { .ready = ignore,
						    .down = ignore_end,
						    .is_needed = is_needed };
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
	CASE(a_silent_rail_is_named_after_one_timeout),
	CASE(a_rail_with_a_false_name_is_not_dialled),
	CASE(callers_that_never_finish_take_bounded_memory),
	CASE(no_failed_allocation_changes_the_kind_of_rail),
	CASE(a_rail_that_asks_for_another_try_gets_it),
	{ NULL, NULL },
};
