/* SPDX-License-Identifier: BSD-2-Clause */
/* rxm on verbs: which way each message takes, what it costs, and how peers are called. */
#include <unistd.h>

#include "test/rdma/device.h"

#define VERBS_CASE(function, ...)                                                             \
	CHECK_CASE(function, .provider = "verbs;ofi_rxm", .weft_only = true, .types = ON_RDM, \
		   __VA_ARGS__)

/* The first offer of the provider below, or NULL. */
static struct fi_info *lower_info(const struct rig *rig, size_t cq_data_size)
{
	struct fi_info *hints = fi_allocinfo(), *info = NULL;

	require(hints);
	hints->fabric_attr->prov_name = strdup("verbs");
	hints->ep_attr->type = FI_EP_MSG;
	hints->mode = FI_RX_CQ_DATA;
	hints->domain_attr->mr_mode = EVERY_MR_MODE;
	hints->domain_attr->cq_data_size = cq_data_size;
	hints->addr_format = rig->info->addr_format;
	fi_getinfo(TOOL_API_VERSION, NULL, NULL, 0, hints, &info);
	fi_freeinfo(hints);
	return info;
}

static bool has_immediates(const struct rig *rig)
{
	struct fi_info *info = lower_info(rig, 4);
	bool found = info;

	fi_freeinfo(info);
	return found;
}

VERBS_CASE(a_busy_peer_gets_a_ring, .setting = "FI_OFI_RXM_RING_SLOTS=8")
{
	uint64_t shared;

	if (!has_immediates(rig))
		check_skip("the device has no writes with immediates");
	rig_ping_pong(rig, 100, 20);
	require_equal(rig_stat(rig, "rxm.arrivals.ring"), 0);
	require(rig_stat(rig, "rxm.arrivals.shared") >= 20);
	rig_ping_pong(rig, 100, 60);
	rig_ping_pong(rig, 2000, 20);
	require(rig_stat(rig, "rxm.arrivals.ring") >= 25);
	shared = rig_stat(rig, "rxm.arrivals.shared");
	rig_meet(rig);
	rig_ping_pong(rig, 8000, 5); /* Too long for a slot. */
	require(rig_stat(rig, "rxm.arrivals.shared") >= shared + 5);
}

VERBS_CASE(a_long_message_is_read_in_segments, .setting = "FI_OFI_RXM_SEGMENT_SIZE=64K")
{
	char *buf = rig_pattern(rig, 256 * KIB, (uint64_t)rig->rank);

	if (!rig->rank) {
		rig_send(rig, buf, 256 * KIB, 1);
		require_equal(rig_stat(rig, "send.postponed"),
			      1); /* It waited for the connection. */
		return;
	}
	require_equal(rig_recv(rig, buf, 256 * KIB, 1), 256 * KIB);
	require_pattern(buf, 256 * KIB, 0);
	require_equal(rig_stat(rig, "rxm.segments"), 4 + 2); /* Two take the message's ticket. */
	require_equal(rig_stat(rig, "rxm.copied.bytes"), 256 * KIB);
}

VERBS_CASE(a_short_message_costs_one_post_and_is_seldom_signalled)
{
	uint64_t posts, signalled;

	rig_ping_pong(rig, 8, 80);
	posts = rig_stat(rig, "verbs.posts");
	signalled = rig_stat(rig, "verbs.signalled");
	rig_ping_pong(rig, 8, 160);
	require_equal(rig_stat(rig, "verbs.posts") - posts, 160);
	require(rig_stat(rig, "verbs.signalled") - signalled <= 160 / 16);
}

VERBS_CASE(a_repeated_long_message_is_neither_registered_nor_copied)
{
	char *buf = rig_pattern(rig, 256 * KIB, (uint64_t)rig->rank);
	uint64_t registrations = 0;

	if (!has_immediates(rig))
		check_skip("iWARP registers for each transfer");
	for (int round = 0; round < 6; round++) {
		if (round == 2)
			registrations = rig_stat(rig, "verbs.registrations");
		if (rig->rank)
			require_equal(rig_recv(rig, buf, 256 * KIB, 1), 256 * KIB);
		else
			rig_send(rig, buf, 256 * KIB, 1);
	}
	require_pattern(buf, 256 * KIB, 0);
	require_equal(rig_stat(rig, "verbs.registrations"), registrations);
	require_equal(rig_stat(rig, "rxm.copied.bytes"), rig->rank ? 256 * KIB * 6 : 0);
}

VERBS_CASE(idle_peers_share_their_receives, .seconds = 60)
{
	const uint64_t peers = 40;

	if (!has_immediates(rig))
		check_skip("on iWARP, each peer's credit is backed by receives");
	for (uint64_t i = 0; i < peers; i++) {
		struct op op = { 0 };
		struct fid_ep *ep;

		if (rig->rank) {
			rig_recv(rig, NULL, 0, i);
			continue;
		}
		ep = rig_keep(rig, rig_new_endpoint(rig, rig->info, rig->cq));
		require_ok(fi_enable(ep));
		post(rig, fi_tsend(ep, NULL, 0, NULL, rig->peer, i, &op));
		await(rig, &op, 0);
	}
	if (!rig->rank)
		return;
	require_equal(rig_stat(rig, "rxm.connections"), peers);
	require(rig_stat(rig, "rxm.receives.posted") <= 256);
	require_equal(rig_stat(rig, "rxm.receives.shared"), rig_stat(rig, "rxm.receives.posted"));
}

static void call_a_busy_peer(struct rig *rig, unsigned int seconds)
{
	rig_meet_quietly(rig);
	if (rig->rank)
		sleep(seconds);
	rig_ping_pong(rig, 8, 2);
}

VERBS_CASE(a_busy_peer_is_called_again, .no_thread = true,
	   .setting = "FI_VERBS_CONNECT_TIMEOUT_MS=400")
{
	call_a_busy_peer(rig, 1);
}

VERBS_CASE(a_busy_peer_outlasts_the_kernels_patience, .no_thread = true)
{
	if (has_immediates(rig))
		check_skip("only on iWARP is that a matter of seconds");
	call_a_busy_peer(rig, 11);
}

static void shorten_calls(struct fi_info *hints)
{
	setenv("FI_VERBS_CONNECT_TIMEOUT_MS", "200", 1);
}

VERBS_CASE(a_silent_peer_is_given_up, .setting = "FI_WEFT_TIMEOUT_MS=700", .no_thread = true,
	   .hint = shorten_calls)
{
	double start = tool_now();
	struct op op = { 0 };

	if (!rig->rank) {
		require_ok(rig_tsendmsg(rig, NULL, 0, 1, &op, 0));
		await(rig, &op, FI_ETIMEDOUT);
		require(tool_now() - start >= 0.7);
	}
	rig_meet_quietly(rig);
}

/* The busy peer answers the probes by its device alone. */
VERBS_CASE(an_idle_wait_outlasts_a_busy_peer_but_not_a_silent_one, .seconds = 150,
	   .setting = "FI_WEFT_TIMEOUT_MS=1000", .rdm_caps = FI_DIRECTED_RECV,
	   .wait_obj = FI_WAIT_UNSPEC, .no_thread = true)
{
	struct op op = { 0 };

	rig_warm_up(rig);
	rig_idle(rig, 0.5);
	rig_meet_quietly(rig);
	if (!rig->rank) {
		post(rig, fi_trecv(rig->ep, NULL, 0, NULL, rig->peer, 1, 0, &op));
		rig_idle(rig, 1.5);
		require(!op.done);
	}
	rig_meet_quietly(rig);
	if (rig->rank) {
		lose_the_device();
		rig_hear(rig, 0, NULL);
		check_die();
	}
	require(rig_wait(rig, &op));
	require(strstr(op.cause, "peer fi_"));
	rig_tell(rig, 1, 0);
}

/* What it takes to call rank 1 by plain verbs. Its events go to rig->eq. */
struct stranger {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_cq *cq;
};

static struct stranger stranger_open(struct rig *rig)
{
	struct stranger own = { .info = lower_info(rig, 0) };

	require(own.info);
	own.info->tx_attr->size = own.info->rx_attr->size = 4;
	require_ok(fi_fabric(own.info->fabric_attr, &own.fabric, NULL));
	require_ok(fi_domain(own.fabric, own.info, &own.domain, NULL));
	require_ok(fi_eq_open(own.fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC },
			      &rig->eq, NULL));
	require_ok(fi_cq_open(own.domain, &(struct fi_cq_attr){ 0 }, &own.cq, NULL));
	return own;
}

static void stranger_close(struct rig *rig, struct stranger *own)
{
	require_closed(own->cq);
	require_closed(rig->eq);
	require_closed(own->domain);
	require_closed(own->fabric);
	rig->eq = NULL;
	fi_freeinfo(own->info);
}

static struct fid_ep *stranger_call(struct rig *rig, const struct stranger *own,
				    const void *greeting, size_t len)
{
	struct fid_ep *ep;

	require_ok(fi_endpoint(own->domain, own->info, &ep, NULL));
	require_ok(fi_ep_bind(ep, &rig->eq->fid, 0));
	require_ok(fi_ep_bind(ep, &own->cq->fid, FI_TRANSMIT | FI_RECV));
	require_ok(fi_connect(ep, rig->names[1], greeting, len));
	return ep;
}

/* Return the answer to the call. One that is accepted sends its junk, and hangs up in a while. */
static struct event call_as_a_stranger(struct rig *rig, const void *greeting, size_t len,
				       size_t junk)
{
	struct stranger own = stranger_open(rig);
	struct fid_ep *ep = stranger_call(rig, &own, greeting, len);
	struct event event;

	require(rig_next_event(rig, &event, 20000));
	if (!event.err && junk)
		fi_inject(ep, rig_pattern(rig, junk, 1), junk, 0);
	if (!event.err)
		rig_next_event(rig, &(struct event){ 0 }, 300);
	require_closed(ep);
	stranger_close(rig, &own);
	return event;
}

#define BACKLOG 1024

/* Calls that were abandoned stay in the backlog. */
static void fill_the_backlog(struct rig *rig)
{
	struct stranger own = stranger_open(rig);
	struct fid_ep *eps[BACKLOG + 1];
	struct event event;

	for (size_t i = 0; i < COUNT(eps); i++)
		eps[i] = stranger_call(rig, &own, NULL, 0);
	while (!rig_next_event(rig, &event, -1))
		;
	require_equal(event.err, FI_ECONNREFUSED);
	for (size_t i = 0; i < COUNT(eps); i++)
		require_closed(eps[i]);
	stranger_close(rig, &own);
}

VERBS_CASE(a_full_backlog_is_met_with_patience, .seconds = 60,
	   .setting = "FI_VERBS_CONNECT_TIMEOUT_MS=600000")
{
	struct op op = { 0 };

	if (has_immediates(rig))
		check_skip("only iWARP rejects calls beyond the backlog");
	if (!rig->rank) {
		fill_the_backlog(rig);
		require_ok(rig_tsendmsg(rig, NULL, 0, 1, &op, FI_COMPLETION));
		rig_idle(rig, 1.5);
		require(!op.done);
	}
	rig_meet_quietly(rig);
	if (rig->rank)
		rig_recv(rig, NULL, 0, 1);
	else
		await(rig, &op, 0);
}

VERBS_CASE(strangers_get_nowhere)
{
	static const uint32_t greeting[] = { 0x6d787257, 2, 1, 0 }; /* Magic, version and token. */
	static const size_t junk_sizes[] = { 0, 7, 64 };

	if (!rig->rank) {
		require_equal(call_as_a_stranger(rig, NULL, 0, 0).err, FI_ECONNREFUSED);
		require_equal(call_as_a_stranger(rig, "not ofi_rxm", 11, 0).err, FI_ECONNREFUSED);
		for (size_t i = 0; i < COUNT(junk_sizes); i++)
			require_ok(
				call_as_a_stranger(rig, greeting, sizeof(greeting), junk_sizes[i])
					.err);
	}
	rig_meet(rig);
	require_equal(rig->completions, 0);
	rig_warm_up(rig);
	require_equal(rig_stat(rig, "rxm.connections"), 1);
}
