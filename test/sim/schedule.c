/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a seed draws: a stack, a network, and actions. Each schedule leaves out some kinds of action
 * and weights the rest, since a mix of everything would seldom go far in one direction.
 */
#include "test/sim/sim.h"

#define CANCEL_TIME (200 * WEFT_MSEC)
#define DRAWN_OPS_MAX 240
#define OWN_TAG UINT64_C(0x900000009) /* No drawn tag is this. */
#define BURST_MAX 48
#define NETWORK_HOSTS_MAX 5
#define NETWORK_NODES_MAX 12

static struct {
	bool has_datagrams, is_acting, has_silence, has_lost_network;
	size_t tags, focus, nodes_max;
	uint64_t paused, calm_at;
	bool is_slow[HOSTS_MAX];
} plan;

static bool can_act(const struct node *node)
{
	return is_alive(node) && node->stopped_until <= clock_now && !node->process.is_suspended;
}

static size_t draw_peer(const struct node *node)
{
	size_t host = chance(50) ? plan.focus : draw(model.host_count);

	return host == host_at(node) && chance(80) ? (host + 1) % model.host_count : host;
}

static uint64_t draw_kind(void)
{
	return plan.tags && chance(75) ? FI_TAGGED : FI_MSG;
}

static uint64_t draw_tag(void)
{
	return draw(plan.tags + 1) * UINT64_C(0x100000001);
}

static uint64_t draw_ignore(void)
{
	return PICK(0, 0, UINT64_C(0x100000001), UINT64_C(0x600000006), UINT64_MAX);
}

static void send_one(struct node *node, size_t peer, size_t len, uint64_t extra)
{
	uint64_t flags = PICK(0, 0, 0, 0, FI_MORE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
			      FI_MATCH_COMPLETE) |
			 FI_COMPLETION | extra;

	if (len <= INJECT_LEN_MAX && chance(len <= INJECT_WHOLE_MAX ? 40 : 20))
		flags = chance(70) ? 0 : flags | FI_INJECT;
	flags |= draw_kind();
	post_send(node, peer, len, flags, draw_tag());
}

static void act_send(struct node *node)
{
	size_t peer = draw_peer(node);

	send_one(node, peer, draw_len(), 0);
}

static void act_fence(struct node *node)
{
	size_t peer = draw_peer(node);

	if (chance(50))
		send_one(node, peer, draw_len(), FI_FENCE);
	else
		post_access(node, peer, FI_RMA | FI_WRITE | FI_FENCE);
}

static void act_flood(struct node *node)
{
	size_t peer = draw_peer(node), len = weft_min(draw_len(), model.len_max / 4);

	for (size_t left = draw(BURST_MAX); left; left--)
		send_one(node, peer, len, 0);
}

static void receive_one(struct node *node, size_t len, uint64_t flags)
{
	size_t peer = chance(50) ? ANY_HOST : draw_peer(node);
	uint64_t tag = draw_tag();

	post_receive(node, peer, len, flags, tag, draw_ignore());
}

static void act_receive(struct node *node)
{
	size_t len = chance(70) ? model.len_max : draw_len();

	receive_one(node, len, draw_kind());
}

static void act_many_receives(struct node *node)
{
	for (size_t left = draw(BURST_MAX); left; left--) {
		size_t len = weft_min(draw_len(), 4096);

		receive_one(node, len, draw_kind());
	}
}

static void act_multi_receive(struct node *node)
{
	receive_one(node, draw_len() + 64, FI_MSG | FI_MULTI_RECV);
}

static void act_peek(struct node *node)
{
	receive_one(node, 0, FI_TAGGED | FI_PEEK | PICK(0, FI_CLAIM, FI_DISCARD));
}

static void act_claim(struct node *node)
{
	for_each_op(op)
		if (op->node == node && op->claimed && op->flags & FI_PEEK && chance(50))
			post_claim(op, chance(25));
}

static void act_cancel(struct node *node)
{
	for_each_op(op)
		if (op->node == node && op->kind == OP_RECEIVE && !op->ended && chance(25))
			cancel(op);
}

/* Each has its entry soon, whatever its peer does. The sends are often new, and so under way. */
static void act_cancel_sends(struct node *node)
{
	size_t odds = PICK(10, 50, 100);

	for (size_t i = draw(3); i; i--)
		act_send(node);
	for (size_t i = draw_scale(0, 200); i; i--)
		run_step(clock_now + network.delay_max);
	if (!is_alive(node) || node->stopped_until > clock_now)
		return;
	for_each_op(op)
		if (op->node == node && op->kind == OP_SEND && !op->ended && chance(odds))
			cancel(op);
	if (!chance(10))
		return;
	run_for(CANCEL_TIME);
	for_each_op(op)
		require(op->node != node || op->kind != OP_SEND || !op->cancelled || op->ended ||
				!is_alive(node) || node->pause,
			"%s outlasts its cancellation", op_describe(op));
}

static void act_rma(struct node *node)
{
	size_t peer = draw_peer(node);

	post_access(node, peer, FI_RMA | PICK(FI_READ, FI_WRITE, FI_WRITE | FI_REMOTE_CQ_DATA));
}

static void act_atomic(struct node *node)
{
	size_t peer = draw_peer(node);

	post_access(node, peer, FI_ATOMIC | PICK(FI_READ, FI_WRITE));
}

static void act_close_regions(struct node *node)
{
	node_enter(node);
	zones_close(node, false);
}

/* By chance alone, a region would seldom close between two bytes of one frame. */
static void act_close_in_mid_write(struct node *node)
{
	size_t peer = draw_peer(node);
	struct node *owner = model.hosts[peer];

	post_access(node, peer, FI_RMA | FI_WRITE);
	for (int steps = 0; steps < 100 && !zones_are_half_written(owner); steps++)
		run_step(clock_now + network.delay_max);
	if (is_alive(owner) && owner->stopped_until <= clock_now && zones_are_half_written(owner))
		act_close_regions(owner);
}

static void act_remove(struct node *node)
{
	size_t peer = draw_peer(node);

	if (node->addrs[peer] == FI_ADDR_NOTAVAIL)
		return;
	trace("host %zu removes the address of %zu", host_at(node), peer);
	node_enter(node);
	require(!fi_av_remove(node->av, &node->addrs[peer], 1, 0), "an address cannot be removed");
	node->addrs[peer] = FI_ADDR_NOTAVAIL;
	node->has_removed[peer] = true;
	node->av_changed = ++model.moment;
}

static void act_wait(struct node *node)
{
	run_for(chance(90) ? draw(8 * network.delay_max) : draw_scale(0, 2 * TIMEOUT));
}

static void trouble_both_ways(size_t host, size_t other)
{
	trouble_add(host, other, MAY_FAIL | MAY_LOSE);
	trouble_add(other, host, MAY_FAIL | MAY_LOSE);
}

/* Return whether pauses have come to so much that a deadline may pass. */
static bool pause_for(uint64_t time)
{
	plan.calm_at = weft_max(plan.calm_at, clock_now + time);
	plan.paused += time;
	return plan.paused > TIMEOUT / 4;
}

static uint64_t draw_pause(void)
{
	return chance(70) ? draw_scale(0, TIMEOUT / 4) : draw(3 * TIMEOUT);
}

/* Only over datagrams may a peer that stands still be given up. A linger for it may run out
 * anywhere. */
static void act_stop(struct node *node)
{
	uint64_t time = draw_pause();

	if (network.descriptors && plan.paused + time > TIMEOUT / 4)
		return;
	node->is_computing = chance(50);
	trace("host %zu %s for %.6f s", host_at(node), node->is_computing ? "computes" : "stops",
	      (double)time / 1e9);
	node->stopped_until = clock_now + time;
	if (!pause_for(time) || (node->is_computing && node->process.thread.count))
		return;
	plan.is_slow[host_at(node)] = true;
	if (plan.has_datagrams)
		trouble_both_ways(host_at(node), ANY_HOST);
}

static void hold_still(struct node *node, uint64_t time)
{
	if (!can_act(node))
		return;
	trace("host %zu stops for %.6f s", host_at(node), (double)time / 1e9);
	node->is_computing = false;
	node->stopped_until = clock_now + time;
	plan.is_slow[host_at(node)] |= pause_for(time);
}

static void act_silence(struct node *node)
{
	size_t host = host_at(node), rail = draw(weft_max(model.rails, network.networks));
	union weft_addr name = address_of(host, rail, PORT);
	uint64_t time = draw_pause();

	if (model.is_cut_off[host] || network.descriptors ||
	    path_opens(&name, &name) > clock_now + time)
		return;
	model.is_cut_off[host] = network.networks == 1 && chance(10);
	if (model.resumes)
		disturb(host, ANY_HOST);
	trace("host %zu: rail %zu is silent for %.6f s", host, rail,
	      model.is_cut_off[host] ? 1e9 : (double)time / 1e9);
	for (size_t i = 0; i < RAILS_MAX; i++) { /* A host is cut off only if all its rails are. */
		if (i != rail && !model.is_cut_off[host])
			continue;
		interface_silence(host, i, model.is_cut_off[host] ? NEVER : clock_now + time);
		if (model.is_cut_off[host] || time >= TIMEOUT)
			streams_sever(host, i);
	}
	plan.has_silence = true;
	if (pause_for(time) || model.is_cut_off[host] || plan.has_lost_network)
		trouble_both_ways(host, ANY_HOST);
}

static bool has_heard(size_t host, size_t from)
{
	for_each_op(op)
		if (op->kind == OP_SEND && op->taker && op->peer == host &&
		    host_at(op->node) == from)
			return true;
	return false;
}

/* Peers that have heard from each other know their other networks. Only the first is in an address.
 */
static void act_lose_network(struct node *node)
{
	uint64_t time = TIMEOUT + draw(2 * TIMEOUT);
	size_t host = host_at(node);

	if (network.networks == 1 || model.is_cut_off[host])
		return;
	trace("host %zu loses its first network for %.6f s", host, (double)time / 1e9);
	plan.calm_at = weft_max(plan.calm_at, clock_now + time);
	plan.has_lost_network = true;
	interface_silence(host, 0, clock_now + time);
	streams_sever(host, 0);
	disturb(host, ANY_HOST);
	for (size_t peer = 0; peer < model.host_count; peer++)
		if (!has_heard(host, peer) || !has_heard(peer, host) || plan.has_silence)
			trouble_both_ways(host, peer);
}

static void note_reset(size_t host, size_t other_host)
{
	trace("a stream from %zu to %zu is reset", host, other_host);
	disturb(host, other_host);
}

static void act_reset(struct node *node)
{
	stream_reset(host_at(node), draw_peer(node));
}

/* These come at any byte, and mostly so close together that they break the resumes too. */
static void act_reset_in_mid_write(struct node *node)
{
	network.resets_left = draw_scale(1, 6);
	network.bytes_until_reset = draw_scale(1, 2 * model.len_max);
}

static void act_run_out(struct node *node)
{
	node->process.passes_left = draw_scale(0, 30);
	node->process.failures_left = draw_scale(1, 8);
}

static void act_close(struct node *node)
{
	for (size_t host = 0; host < model.host_count; host++)
		if (plan.is_slow[host])
			trouble_add(host_at(node), host, MAY_LOSE);
	totals->deaths++;
	node_close(node);
}

static void act_kill(struct node *node)
{
	totals->deaths++;
	node_kill(node);
}

static void act_lose_power(struct node *node)
{
	if (network.descriptors)
		return;
	trace("host %zu loses its power", host_at(node));
	for (size_t rail = 0; rail < RAILS_MAX; rail++) {
		interface_silence(host_at(node), rail, NEVER);
		streams_sever(host_at(node), rail);
	}
	trouble_both_ways(host_at(node), ANY_HOST);
	model.is_cut_off[host_at(node)] = true;
	act_kill(node);
}

/* An endpoint that had to do without its mailbox could not be reached from another network. */
static void start(size_t host, size_t odds_of_running_out)
{
	node_start(host, chance(odds_of_running_out) && !machine.second_network);
}

/* Peers that do not read hold the sender's pool. The first round may only connect them. */
static void act_send_to_all(struct node *node)
{
	size_t len = weft_min(PICK(200, 8000, 32000, 32000, draw_len()), model.len_max);

	for (size_t host = 0; host < model.host_count; host++)
		send_one(node, host, 0, 0);
	run_for(draw(5 * WEFT_MSEC));
	for (size_t host = 0; host < model.host_count; host++)
		if (model.hosts[host] != node && chance(90))
			hold_still(model.hosts[host], draw(30 * WEFT_MSEC));
	for (size_t i = PICK(1, 2, 4) * model.host_count; i && can_act(node); i--)
		send_one(node, i % model.host_count, len, 0);
}

static void transfer(struct node *node, size_t peer)
{
	size_t len = model.len_max - draw(model.len_max / 2);

	for (size_t left = PICK(1, 1, 2, 10); left && can_act(node); left--) {
		if (can_act(model.hosts[peer]))
			post_receive(model.hosts[peer], ANY_HOST, len, FI_TAGGED, OWN_TAG, 0);
		post_send(node, peer, len, FI_TAGGED | FI_COMPLETION, OWN_TAG);
	}
}

static void act_transfer(struct node *node)
{
	transfer(node, draw_peer(node));
}

/* A ring is recalled if it is seen idle twice, a while apart, as another peer earns one. */
static void earn_ring(struct node *node, size_t peer)
{
	for (int round = 0; round < 3 && can_act(node); round++) {
		for (size_t left = weft_min(4 * model.host_count, 20); left; left--)
			post_send(node, peer, 8, FI_MSG | FI_COMPLETION, 0);
		run_for(11 * WEFT_MSEC);
	}
}

/* The old partner may find its ring, a long message, the recall and what follows all at once. */
static void act_change_partner(struct node *node)
{
	size_t old = draw_peer(node);

	if (chance(30))
		hold_still(model.hosts[old], 80 * WEFT_MSEC);
	earn_ring(node, old);
	if (chance(70))
		transfer(node, old);
	if (chance(70))
		hold_still(model.hosts[old], draw(60 * WEFT_MSEC));
	earn_ring(node, (old + 1 + draw(model.host_count - 1)) % model.host_count);
	if (can_act(node))
		send_one(node, old, draw_len(), 0);
}

static void restart(size_t host)
{
	for (size_t rail = 0; model.is_cut_off[host] && rail < RAILS_MAX; rail++)
		interface_silence(host, rail, 0);
	model.is_cut_off[host] = false;
	start(host, 20);
}

static const struct action {
	void (*run)(struct node *node);
	size_t weight, presence; /* The second is the percentage of schedules that have it. */
	enum { ANYWHERE, NETWORK_ONLY, SHM_ONLY } where;
} actions[] = {
	{ act_send, 40, 95, ANYWHERE },
	{ act_receive, 30, 85, ANYWHERE },
	{ act_wait, 20, 90, ANYWHERE },
	{ act_flood, 3, 30, ANYWHERE },
	{ act_many_receives, 2, 20, ANYWHERE },
	{ act_multi_receive, 8, 40, ANYWHERE },
	{ act_peek, 15, 40, ANYWHERE },
	{ act_claim, 8, 60, ANYWHERE },
	{ act_cancel, 4, 40, ANYWHERE },
	{ act_rma, 25, 50, ANYWHERE },
	{ act_atomic, 12, 40, ANYWHERE },
	{ act_fence, 4, 15, ANYWHERE },
	{ act_close_regions, 3, 30, ANYWHERE },
	{ act_remove, 4, 30, ANYWHERE },
	{ act_stop, 3, 25, ANYWHERE },
	{ act_silence, 2, 15, NETWORK_ONLY },
	{ act_reset, 4, 30, NETWORK_ONLY },
	{ act_reset_in_mid_write, 6, 50, NETWORK_ONLY },
	{ act_lose_network, 3, 50, NETWORK_ONLY },
	{ act_run_out, 6, 25, ANYWHERE },
	{ act_close, 3, 25, ANYWHERE },
	{ act_kill, 3, 20, ANYWHERE },
	{ act_cancel_sends, 12, 40, ANYWHERE },
	{ act_lose_power, 2, 12, NETWORK_ONLY },
	{ act_close_in_mid_write, 5, 20, ANYWHERE },
	{ act_send_to_all, 6, 40, SHM_ONLY },
	{ act_transfer, 12, 60, SHM_ONLY },
	{ act_change_partner, 6, 40, SHM_ONLY },
};

static bool is_drawn(const struct action *action)
{
	return action->where != (model.is_shm ? NETWORK_ONLY : SHM_ONLY) &&
	       chance(action->presence);
}

/* While one process stands in the middle of a call, the others run, and may cancel or leave. */
static void preempt(void)
{
	struct node *node = model.hosts[draw(model.host_count)];
	uint64_t end = clock_now + PICK(20, 20, 200, 25000) * WEFT_USEC;

	if (plan.is_acting && can_act(node) && chance(10)) {
		for_each_op(op)
			if (op->node == node && op->kind == OP_SEND && !op->ended && chance(50))
				cancel(op);
	} else if (plan.is_acting && can_act(node) && chance(2)) {
		(chance(50) ? act_kill : act_close)(node);
	}
	for (size_t steps = draw_scale(1, 40); steps && clock_now < end; steps--)
		run_step(end);
}

static void run_actions(void)
{
	size_t bounds[WEFT_ARRAY_SIZE(actions)], total = 0, eagerness = PICK(2, 8, 30);

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(actions); i++)
		bounds[i] = total += is_drawn(&actions[i]) ? 1 + draw(2 * actions[i].weight) : 0;
	for (size_t left = 10 + draw(70); total && left && model.op_count < DRAWN_OPS_MAX; left--) {
		size_t host = chance(25) ? plan.focus : draw(model.host_count), i = 0;
		struct node *node = model.hosts[host];

		for (size_t lot = draw(total); lot >= bounds[i];)
			i++;
		if (can_act(node))
			actions[i].run(node);
		else if (!is_alive(node) && model.node_count < plan.nodes_max && chance(30))
			restart(host);
		for (size_t steps = draw(eagerness); steps; steps--)
			run_step(clock_now + network.delay_max);
	}
}

static void draw_streams(void)
{
	size_t least = model.len_max / 32 + 64;

	network.capacity = draw_scale(least + WEFT_SEND_MIN, 1 << 20);
	network.eager_max = PICK(1280, 4000, 65536, 262144);
	network.piece_max = draw_scale(least, 1 << 19);
	network.cuts_writes = chance(60);
	network.gathers = chance(50);
	network.host_acks = chance(50);
	network.takes_frames = chance(25);
	network.is_polled = chance(50);
	network.has_proxy = chance(30);
	network.tells_of_silence = chance(70);
	network.on_reset = note_reset;
	model.resumes = network_provider(model.provider)->link->resumes;
	if (strcmp(model.provider, "sim") != 0 || network.takes_frames)
		return;
	model.resumes = true;
	network.networks = PICK(1, 2, 2, RAILS_MAX);
	if (network.networks == 1 && network.host_acks && model.host_count > 3) {
		network.descriptors = 2 + draw(2);
		disturb(ANY_HOST, ANY_HOST);
	}
}

static void draw_datagrams(void)
{
	network.mtu = weft_min(weft_max(PICK(256, 1472, 9000), model.len_max / 32), 65507);
	network.inject_size = chance(50) ? network.mtu : 64;
	network.receives = PICK(1, 4, 16);
	network.backlog = PICK(8, 64, 1024);
	network.loss = PICK(0, 0, 2, 10, 20);
	network.doubling = PICK(0, 0, 10);
	network.damage = PICK(0, 0, 3);
	network.lateness = PICK(0, 0, 5);
	network.refusal = PICK(0, 0, 10);
	network.has_icmp = chance(70);
}

static void draw_settings(void)
{
	static const char *const policies[] = { "", "-1:round-robin", "-1:striping",
						"64:fixed,4096:round-robin,-1:striping" };

	if (chance(25))
		set_variable("FI_WEFT_UNEXPECTED_MAX", "%zu", model.unexpected_max = 65536);
	if (chance(25))
		set_variable("FI_OFI_RXM_SEGMENT_SIZE", "%zu", model.len_max / 8 + 4096);
	set_variable("FI_WEFT_PROGRESS_THREAD", "%d", chance(70));
	set_variable("FI_OFI_MRAIL_CONFIG", "%s", policies[draw(WEFT_ARRAY_SIZE(policies))]);
}

static void draw_network(void)
{
	model.rails = strstr(model.provider, "mrail") ? PICK(1, 2, 2, 3) : 0;
	model.host_count = PICK(2, 2, 3, 3, 3, 4, NETWORK_HOSTS_MAX);
	model.len_max = draw(1000) ? PICK(100, 3000, 3000, 20000, 20000, 20000, 150000) :
				     LEN_MAX / 2;
	plan.has_datagrams = strstr(model.provider, "rxd");
	plan.nodes_max = NETWORK_NODES_MAX;
	plan.tags = PICK(0, 1, 3, 7);
	plan.focus = draw(model.host_count);
	network.delay_max = PICK(5, 50, 500, 5000) * WEFT_USEC;
	network.refuses_calls = chance(20);
	draw_streams();
	draw_datagrams();
	draw_settings();
	trace("%s: %zu hosts, %zu rails, loss %zu%%, streams of %zu bytes", model.provider,
	      model.host_count, model.rails, network.loss, network.capacity);
}

/* A segment of 1 MiB has no ring, and one more for each 2 MiB. */
static void draw_machine(void)
{
	model.host_count = chance(12) ? HOSTS_MAX : PICK(2, 2, 3, 3, 3, 4, 5);
	model.len_max = draw(100) ? PICK(100, 3000, 40000, 40000, 150000, 150000) : LEN_MAX / 2;
	plan.nodes_max = NODES_MAX;
	plan.tags = PICK(0, 1, 3, 7);
	plan.focus = draw(model.host_count);
	network.delay_max = PICK(5, 50, 500, 5000) * WEFT_USEC;
	network.piece_max = 32768; /* For draw_len(): shm's longest frame. */
	machine.file_size_max = PICK(1, 2, 2, 2, 4, 64) << 20;
	machine.cpus = PICK(1, 2, 4);
	machine.backlog = PICK(1, 3, 4096, 4096);
	machine.datagrams_unread_max = PICK(1, 256, 256);
	machine.descriptor_refusal = PICK(0, 30);
	machine.preemption = PICK(0, 0, 2, 20);
	machine.hides_proc = chance(20);
	machine.refuses_copies = chance(10);
	machine.copy_time_max = PICK(1, 30, 1000) * WEFT_USEC;
	machine.second_pids = chance(15) ? draw(1 << HOSTS_MAX) : 0;
	draw_settings();
	if (chance(20)) {
		machine.second_network = draw(1 << HOSTS_MAX);
		set_variable("FI_WEFT_PROGRESS_THREAD", "yes"); /* Or there are no mailboxes. */
	}
	process_preempt = preempt;
	trace("shm: %zu hosts, files of %zu bytes, networks %#zx, pids %#zx, backlog %zu",
	      model.host_count, machine.file_size_max, (size_t)machine.second_network,
	      (size_t)machine.second_pids, machine.backlog);
}

void schedule_run(uint64_t seed, bool on_shm)
{
	static const char *const stacks[] = {
		"sim",	       "sim;ofi_rxm", "sim;ofi_rxd", "sim;ofi_mrail",	      "sim",
		"sim;ofi_rxm", "sim;ofi_rxd", "sim",	     "sim;ofi_rxd;ofi_mrail", "sim"
	};

	model_start(seed, on_shm ? "shm" : stacks[seed % WEFT_ARRAY_SIZE(stacks)], 0);
	memset(&plan, 0, sizeof(plan));
	(on_shm ? draw_machine : draw_network)();
	for (size_t host = 0; host < model.host_count; host++)
		start(host, 5);
	plan.is_acting = true;
	run_actions();
	plan.is_acting = false;
	network.resets_left = 0;
	for (size_t i = 0; i < model.node_count; i++)
		model.nodes[i].process.failures_left = 0;
	run_for(plan.calm_at > clock_now ? plan.calm_at - clock_now : 0);
	ending_run();
	model_end();
}
