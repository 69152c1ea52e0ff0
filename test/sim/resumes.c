/* SPDX-License-Identifier: BSD-2-Clause */
/* What a connection that resumes promises about time, which the model of the schedules leaves open.
 */
#include "test/sim/sim.h"

#define ACKED (FI_MSG | FI_COMPLETION | FI_DELIVERY_COMPLETE)

static void connect_two_hosts(uint64_t seed, size_t networks)
{
	model_start(seed, "sim", 0);
	network.networks = networks;
	network.tells_of_silence = true;
	network.host_acks = true;
	model.resumes = true;
	model.host_count = 2;
	node_start(0, false);
	node_start(1, false);
	require(!case_send(seed % 2, !(seed % 2)), "the first send fails");
	run_for(WEFT_SEC);
}

static void cut_first_network(uint64_t time)
{
	interface_silence(1, 0, time == NEVER ? NEVER : clock_now + time);
	streams_sever(1, 0);
}

/* Return how long a send from host 0 takes to end with @err. */
static uint64_t time_to_send(int err)
{
	uint64_t began = clock_now;

	post_send(model.hosts[0], 1, 8, ACKED, 0);
	require(case_wait() == err, "the send ends otherwise: %s", model.cause);
	return clock_now - began;
}

static void an_outage_just_short_of_the_timeout_fails_nothing(void)
{
	for (uint64_t seed = 1; seed <= 20; seed++) {
		connect_two_hosts(seed, 1);
		cut_first_network(TIMEOUT - 400 * WEFT_MSEC);
		time_to_send(0);
		model_end();
	}
}

static void silence_fails_a_send_at_the_timeout(void)
{
	uint64_t time;

	connect_two_hosts(1, 1);
	trouble_add(ANY_HOST, ANY_HOST, MAY_FAIL | MAY_LOSE);
	cut_first_network(NEVER);
	time = time_to_send(FI_ETIMEDOUT);
	require(time >= TIMEOUT && time < TIMEOUT + WEFT_SEC, "it took %.3f s", (double)time / 1e9);
	model_end();
}

static void a_death_is_reported_within_a_second(void)
{
	for (uint64_t seed = 1; seed <= 6; seed++) {
		connect_two_hosts(seed, 1 + seed % RAILS_MAX);
		if (network.networks > 1) /* A path that is silent must not delay the verdict. */
			interface_silence(1, 1, NEVER);
		node_kill(model.hosts[1]);
		require(time_to_send(FI_ECONNRESET) < WEFT_SEC, "it took too long");
		model_end();
	}
}

static void a_stopped_peer_is_waited_for_on_any_network(void)
{
	for (uint64_t seed = 1; seed <= 4; seed++) {
		connect_two_hosts(seed, 2);
		model.hosts[1]->stopped_until = clock_now + 5 * TIMEOUT / 2;
		if (seed > 2)
			cut_first_network(NEVER);
		else
			require(stream_reset(0, 1), "there is no connection");
		time_to_send(0);
		model_end();
	}
}

static void a_connection_moves_and_moves_back(void)
{
	for (uint64_t seed = 1; seed <= 2; seed++) {
		connect_two_hosts(seed, 2);
		cut_first_network(4 * TIMEOUT);
		require(time_to_send(0) < 2 * WEFT_SEC, "it took too long to move");
		for (int i = 0; i < 60; i++) {
			require(time_to_send(0) < WEFT_SEC / 10,
				"the tries of the dead path hold it up");
			run_for(WEFT_SEC / 2);
		}
		for (size_t host = 0; host < 2; host++)
			require(node_figure(model.hosts[host], "connections.moved") == 2,
				"it has not moved there and back");
		model_end();
	}
}

static void a_gap_outlasts_the_removal_of_the_address(void)
{
	struct node *sender;

	connect_two_hosts(1, 1);
	sender = model.hosts[0];
	trouble_add(ANY_HOST, ANY_HOST, MAY_FAIL | MAY_LOSE);
	cut_first_network(2 * TIMEOUT);
	require(!case_send(0, 1), "a send waits for its peer");
	node_enter(sender);
	require(!fi_av_remove(sender->av, &sender->addrs[1], 1, 0), "an address cannot be removed");
	sender->addrs[1] = FI_ADDR_NOTAVAIL;
	run_for(3 * TIMEOUT);
	require(case_send(0, 1) == FI_ECONNRESET, "a send follows a lost one");
	time_to_send(0);
	model_end();
}

static void no_gap_is_reported_where_all_had_arrived(void)
{
	connect_two_hosts(2, 1);
	cut_first_network(2 * TIMEOUT);
	run_for(3 * TIMEOUT);
	time_to_send(0);
	model_end();
}

/* Return whether the message had come by then. */
static bool reset_after(uint64_t seed, size_t steps)
{
	const size_t len = 70000; /* The receiver reads so much by itself. */
	struct op *receive;
	bool had_ended;

	case_start(seed, "sim;ofi_rxm");
	require(!case_send(0, 1), "the first send fails");
	receive = post_receive(model.hosts[1], 0, len, FI_TAGGED, 1, 0);
	post_send(model.hosts[0], 1, len, FI_TAGGED | FI_COMPLETION, 1);
	while (steps--)
		run_step(clock_now + network.delay_max);
	had_ended = receive->ended;
	require(stream_reset(seed % 2, !(seed % 2)), "there is no connection");
	ending_run();
	model_end();
	return had_ended;
}

/* Only if the other end resumes first is a copy cut off with no error of its own. */
static void a_reset_meets_a_read_at_every_step(void)
{
	for (uint64_t seed = 1; seed <= 20; seed++)
		for (size_t steps = 0; !reset_after(seed, steps); steps++)
			;
}

const struct sim_case resume_cases[] = {
	CASE(a_reset_meets_a_read_at_every_step),
	CASE(an_outage_just_short_of_the_timeout_fails_nothing),
	CASE(silence_fails_a_send_at_the_timeout),
	CASE(a_death_is_reported_within_a_second),
	CASE(a_stopped_peer_is_waited_for_on_any_network),
	CASE(a_connection_moves_and_moves_back),
	CASE(a_gap_outlasts_the_removal_of_the_address),
	CASE(no_gap_is_reported_where_all_had_arrived),
	{ NULL, NULL },
};
