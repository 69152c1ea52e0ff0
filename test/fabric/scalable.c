/* SPDX-License-Identifier: BSD-2-Clause */
/* Scalable endpoints: one address, and contexts that each have a CQ. */
#include <netinet/in.h>
#include <pthread.h>

#include <rdma/fi_rma.h>
#include <weft/stats.h>

#include "test/fabric/transfer/transfer.h"

#define TX 2
#define RX 3
#define BITS 8
#define PAST_THE_CAP 150000 /* Unexpected messages of 1 KiB. */

#define SCALABLE .no_endpoint = true, .hint = hint_contexts

/* Define a case, and the same under FI_THREAD_SAFE, where Weft gives each context its own lock. */
#define TWO_CASES(function, ...)                                                    \
	static void function##_body(struct rig *rig);                               \
	CHECK_CASE(function, SCALABLE, __VA_ARGS__)                                 \
	{                                                                           \
		function##_body(rig);                                               \
	}                                                                           \
	CHECK_CASE(function##_thread_safe, SCALABLE, .threaded = true, __VA_ARGS__) \
	{                                                                           \
		function##_body(rig);                                               \
	}                                                                           \
	static void function##_body(struct rig *rig)

struct context {
	struct fid_ep *ep;
	struct fid_cq *cq;
};

struct scalable {
	struct fid_ep *sep;
	struct context tx[TX], rx[RX];
};

static void hint_contexts(struct fi_info *hints)
{
	hints->caps |= FI_NAMED_RX_CTX;
	hints->ep_attr->tx_ctx_cnt = TX;
	hints->ep_attr->rx_ctx_cnt = RX;
}

static struct context bind_context(struct rig *rig, struct fid_ep *sep, int index, uint64_t way)
{
	struct context context = { .cq = rig_add_cq(rig) };

	require_ok((way == FI_RECV ? fi_rx_context(sep, index, NULL, &context.ep, NULL) :
				     fi_tx_context(sep, index, NULL, &context.ep, NULL)));
	rig_keep(rig, context.ep);
	require_ok(fi_ep_bind(context.ep, &context.cq->fid, way));
	return context;
}

static struct context open_context(struct rig *rig, struct fid_ep *sep, int index, uint64_t way)
{
	struct context context = bind_context(rig, sep, index, way);

	require_ok(fi_enable(context.ep));
	return context;
}

/* It opens the highest contexts that rig->info allows. */
static struct scalable open_scalable(struct rig *rig)
{
	const struct fi_ep_attr *attr = rig->info->ep_attr;
	struct scalable own;

	rig_replace_av(rig, (struct fi_av_attr){ .rx_ctx_bits = BITS });
	require_offered(fi_scalable_ep(rig->domain, rig->info, &own.sep, NULL));
	rig_keep(rig, own.sep);
	require_ok(fi_scalable_ep_bind(own.sep, &rig->av->fid, 0));
	for (int i = 0; i < TX; i++)
		own.tx[i] = open_context(rig, own.sep, (int)attr->tx_ctx_cnt - TX + i, FI_TRANSMIT);
	for (int i = 0; i < RX; i++)
		own.rx[i] = open_context(rig, own.sep, (int)attr->rx_ctx_cnt - RX + i, FI_RECV);
	require_ok(fi_enable(own.sep));
	rig_introduce(rig, &own.sep->fid);
	return own;
}

static fi_addr_t address_of(const struct rig *rig, int rank, size_t rx)
{
	return fi_rx_addr(rig->addrs[rank], (int)(rig->info->ep_attr->rx_ctx_cnt - RX + rx), BITS);
}

/* The tag names only the sending context, so the address alone must pick the receiving one. */
static void all_to_all(struct rig *rig, const struct scalable *own, int rank, size_t len)
{
	struct op sends[TX * RX] = { 0 }, receives[TX * RX] = { 0 };
	char *bufs[TX * RX];

	for (size_t i = 0; i < TX * RX; i++) {
		void *buf = rig_pattern(rig, len, i);

		post(rig, fi_tsend(own->tx[i / RX].ep, buf, len, NULL,
				   address_of(rig, rank, i % RX), i / RX, &sends[i]));
	}
	for (size_t i = TX * RX; i--;) {
		bufs[i] = rig_alloc(rig, len);
		post(rig, fi_trecv(own->rx[i % RX].ep, bufs[i], len, NULL, rig->addrs[rank], i / RX,
				   0, &receives[i]));
	}
	for (size_t i = 0; i < TX * RX; i++) {
		await(rig, &sends[i], 0);
		await(rig, &receives[i], 0);
		require(sends[i].cq == own->tx[i / RX].cq && receives[i].cq == own->rx[i % RX].cq);
		require(!(rig->check->caps & FI_SOURCE) || receives[i].source == rig->addrs[rank]);
		require_pattern(bufs[i], len, i);
	}
	rig_meet(rig);
}

static void use_every_context(struct rig *rig)
{
	struct scalable own = open_scalable(rig);

	for (size_t i = 0; i < 7; i++)
		all_to_all(rig, &own, rig->ranks - 1 - rig->rank, protocol_sizes[i]);
}

TWO_CASES(each_context_reaches_each_named_one)
{
	use_every_context(rig);
}

TWO_CASES(contexts_of_one_endpoint_reach_each_other, .ranks = 1)
{
	use_every_context(rig);
}

TWO_CASES(the_source_is_the_whole_endpoint, .caps = FI_SOURCE | FI_DIRECTED_RECV)
{
	use_every_context(rig);
}

/* A connection to the wildcard goes to loopback. */
TWO_CASES(a_peer_is_known_by_an_alias, .caps = FI_SOURCE | FI_DIRECTED_RECV, .weft_only = true,
	  .provider = "tcp", .one_host = true)
{
	struct scalable own = open_scalable(rig);
	int other = !rig->rank;
	struct sockaddr_in alias;

	memcpy(&alias, rig->names[other], sizeof(alias));
	if (strcmp(rig->provider, "tcp") != 0 || alias.sin_family != AF_INET ||
	    alias.sin_addr.s_addr != htonl(INADDR_LOOPBACK))
		check_skip("it needs tcp's own endpoints, on 127.0.0.1");
	alias.sin_addr.s_addr = INADDR_ANY;
	require_ok(fi_av_remove(rig->av, &rig->addrs[other], 1, 0));
	rig->addrs[other] = rig_insert_name(rig, rig->av, &alias);
	for (size_t i = 0; i < 7; i++)
		all_to_all(rig, &own, other, protocol_sizes[i]);
}

static void ask_for_the_most(struct rig *rig)
{
	const struct fi_domain_attr *attr = rig->info->domain_attr;

	require(attr->max_ep_tx_ctx >= TX && attr->max_ep_rx_ctx >= RX);
	require(!check_on_weft() || (attr->max_ep_tx_ctx == 256 && attr->max_ep_rx_ctx == 256));
	rig->info->ep_attr->tx_ctx_cnt = attr->max_ep_tx_ctx < 256 ? attr->max_ep_tx_ctx : 256;
	rig->info->ep_attr->rx_ctx_cnt = attr->max_ep_rx_ctx < 256 ? attr->max_ep_rx_ctx : 256;
}

/* The API does not say that contexts may be left unopened. */
TWO_CASES(the_highest_contexts_work, .adjust = ask_for_the_most, .weft_only = true)
{
	use_every_context(rig);
}

TWO_CASES(contexts_read_and_write, .caps = FI_RMA)
{
	struct scalable own = open_scalable(rig);
	const size_t len = 100 * KIB;
	char *region = rig_alloc(rig, RX * len), *back = rig_alloc(rig, len);
	struct fid_mr *mr;

	require_ok(fi_mr_reg(rig->domain, region, RX * len, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1,
			     0, &mr, NULL));
	rig_keep(rig, mr);
	rig_meet(rig);
	for (size_t i = 0; i < RX; i++) {
		struct iovec iov = { rig_pattern(rig, len, i), len };
		struct op write = { 0 }, read = { 0 };
		struct fi_msg_rma msg = { &iov,
					  NULL,
					  1,
					  address_of(rig, !rig->rank, i),
					  &(struct fi_rma_iov){ i * len, len, 1 },
					  1,
					  &write,
					  0 };

		post(rig, fi_writemsg(own.tx[0].ep, &msg, FI_DELIVERY_COMPLETE));
		await(rig, &write, 0);
		post(rig, fi_read(own.tx[1].ep, back, len, NULL, msg.addr, i * len, 1, &read));
		await(rig, &read, 0);
		require(write.cq == own.tx[0].cq && read.cq == own.tx[1].cq);
		require_pattern(back, len, i);
	}
	rig_meet(rig);
	for (size_t i = 0; i < RX; i++)
		require_pattern(region + i * len, len, i);
}

/* The close ends the connection, with a send in it that the other context has reported done. */
CHECK_CASE(closing_a_context_hides_no_loss_of_anothers, SCALABLE, .ranks = 1, .weft_only = true)
{
	struct scalable own = open_scalable(rig);
	struct op unmatched = { 0 }, sent = { 0 }, received = { 0 }, next = { 0 };
	fi_addr_t self = address_of(rig, 0, 0);

	post(rig, fi_tsend(own.tx[1].ep, rig_alloc(rig, MIB), MIB, NULL, self, 1, &unmatched));
	post(rig, fi_trecv(own.rx[0].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 2, 0, &received));
	rig_idle(rig, QUIET_SECONDS);
	post(rig, fi_tsend(own.tx[0].ep, NULL, 0, NULL, self, 2, &sent));
	rig_drop(rig, own.tx[1].ep);
	await(rig, &sent, 0);
	rig_idle(rig, QUIET_SECONDS);
	post(rig, fi_tsend(own.tx[0].ep, NULL, 0, NULL, self, 3, &next));
	await(rig, &next, received.done ? 0 : FI_ECONNRESET);
}

enum closing { WAITING_SEND, SENDER, RECEIVER, WRITER, READER };

/* Rank 0 starts a long transfer on its second context, towards rank 1's. */
static void begin_on_second_context(struct rig *rig, const struct scalable *own,
				    const struct window *window, char *buf, struct op *op)
{
	enum closing closing = (enum closing)rig->check->variant;
	fi_addr_t far = address_of(rig, 1, 1);
	struct place place = window->peer;
	struct fid_ep *tx = own->tx[1].ep;

	if (rig->rank && (closing == SENDER || closing == RECEIVER))
		post(rig,
		     fi_trecv(own->rx[1].ep, buf, window->len, NULL, FI_ADDR_UNSPEC, 9, 0, op));
	if (rig->rank)
		return;
	post(rig, closing == READER ?
			  fi_read(tx, buf, window->len, NULL, far, place.addr, place.key, op) :
		  closing == WRITER ?
			  fi_write(tx, buf, window->len, NULL, far, place.addr, place.key, op) :
			  fi_tsend(tx, buf, window->len, NULL, far, 9, op));
}

/* The closer has its buffer back at once, and the other contexts' work and connection go on. */
static void close_in_mid_transfer(struct rig *rig)
{
	enum closing closing = (enum closing)rig->check->variant;
	struct scalable own = open_scalable(rig);
	struct window window = window_open(rig, LONG_TRANSFER, REMOTE_ACCESS);
	bool closes = rig->rank == (closing == RECEIVER),
	     has_data = rig->rank == (closing == READER);
	char *buf = window.bytes, *spare = rig_pattern(rig, MIB, rig->rank ? 0 : 1);
	struct op op = { 0 }, bystander = { 0 };

	memset(buf, has_data, window.len);
	/* A send that still waited for its connection would be dropped by the close. */
	for (size_t i = 0; i < 2; i++) {
		struct op first = { 0 };

		post(rig, rig->rank ? fi_trecv(own.rx[i].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 7, 0,
					       &first) :
				      fi_tsend(own.tx[i].ep, NULL, 0, NULL, address_of(rig, 1, i),
					       7, &first));
		await(rig, &first, 0);
	}
	if (!rig->rank)
		post(rig, fi_tsend(own.tx[0].ep, spare, MIB, NULL, address_of(rig, 1, 0), 8,
				   &bystander));
	settle(rig);
	begin_on_second_context(rig, &own, &window, buf, &op);
	if (closing == WAITING_SEND)
		settle(rig);
	else
		await_first_bytes(rig, has_data ? rig_alloc(rig, window.len) : buf);
	if (closes) {
		rig_drop(rig, rig->rank ? own.rx[1].ep : own.tx[1].ep);
		memset(buf, 2, window.len);
	}
	rig_meet(rig);
	if (rig->rank && closing == WAITING_SEND)
		post(rig, fi_trecv(own.rx[1].ep, buf, window.len, NULL, FI_ADDR_UNSPEC, 9, 0, &op));
	if (!closes && closing < WRITER)
		await(rig, &op, 0);
	if (rig->rank)
		post(rig,
		     fi_trecv(own.rx[0].ep, spare, MIB, NULL, FI_ADDR_UNSPEC, 8, 0, &bystander));
	await(rig, &bystander, 0);
	require_pattern(spare, MIB, 1);
	eventually(rig, buf[window.len - 1]);
	settle(rig);
	require(all_bytes_are(buf, window.len, closes ? 2 : 1));
	require(!closes || !op.done);
}

#define CLOSING_CASE(function, closing)                                                         \
	CHECK_CASE(function, SCALABLE, .caps = FI_RMA, .variant = (closing), .weft_only = true, \
		   .no_thread = true)                                                           \
	{                                                                                       \
		close_in_mid_transfer(rig);                                                     \
	}

CLOSING_CASE(a_context_closes_with_a_send_unmatched, WAITING_SEND)
CLOSING_CASE(a_context_closes_in_mid_send, SENDER)
CLOSING_CASE(a_context_closes_in_mid_receive, RECEIVER)
CLOSING_CASE(a_context_closes_in_mid_write, WRITER)
CLOSING_CASE(a_context_closes_in_mid_read, READER)

CHECK_CASE(a_context_closes_with_a_send_unmatched_thread_safe, SCALABLE, .caps = FI_RMA,
	   .variant = WAITING_SEND, .weft_only = true, .threaded = true)
{
	close_in_mid_transfer(rig);
}

CHECK_CASE(a_write_with_data_fails_if_its_context_closes, SCALABLE, .no_thread = true,
	   .caps = FI_RMA, .weft_only = true)
{
	struct scalable own = open_scalable(rig);
	struct window window = window_open(rig, LONG_TRANSFER, FI_REMOTE_WRITE);
	struct op write = { 0 };

	if (!rig->rank)
		post(rig,
		     fi_writedata(own.tx[0].ep, memset(rig_alloc(rig, window.len), 1, window.len),
				  window.len, NULL, 7, address_of(rig, 1, 1), window.peer.addr,
				  window.peer.key, &write));
	await_first_bytes(rig, window.bytes);
	if (rig->rank)
		rig_drop(rig, own.rx[1].ep);
	else
		await(rig, &write, FI_ENOCQ);
}

TWO_CASES(wrong_calls_leave_it_usable)
{
	struct scalable own = open_scalable(rig);
	struct fid_ep *ep;

	require_equal(fi_close(&own.sep->fid), -FI_EBUSY);
	require(fi_tx_context(own.sep, (int)rig->info->ep_attr->tx_ctx_cnt, NULL, &ep, NULL) < 0);
	require(fi_rx_context(own.sep, (int)rig->info->ep_attr->rx_ctx_cnt, NULL, &ep, NULL) < 0);
	if (check_on_weft()) {
		require_equal(fi_scalable_ep_bind(own.sep, &rig->cq->fid, FI_RECV), -FI_EBADFLAGS);
		require(fi_rx_context(own.sep, -1, NULL, &ep, NULL) < 0);
		require(fi_rx_context(own.sep, 0, NULL, &ep, NULL) < 0);
		require(fi_tinject(own.sep, NULL, 0, rig->peer, 0) < 0);
		require(fi_tinject(own.rx[0].ep, NULL, 0, rig->peer, 0) < 0);
		require(fi_trecv(own.tx[0].ep, NULL, 0, NULL, rig->peer, 0, 0, NULL) < 0);
	}
	all_to_all(rig, &own, !rig->rank, 8);
}

TWO_CASES(a_context_that_the_peer_lacks_is_refused, .weft_only = true)
{
	struct scalable own = open_scalable(rig);

	for (int is_connected = 0; is_connected < 2; is_connected++) {
		struct op op = { 0 };

		post(rig, fi_tsend(own.tx[1].ep, NULL, 0, NULL, address_of(rig, !rig->rank, RX), 0,
				   &op));
		await(rig, &op, FI_EINVAL);
	}
	all_to_all(rig, &own, !rig->rank, 8);
}

TWO_CASES(every_context_has_the_endpoints_name, .ranks = 1, .weft_only = true)
{
	struct scalable own = open_scalable(rig);
	char name[ADDR_ROOM];

	require_ok(fi_getname(&own.rx[RX - 1].ep->fid, name, &(size_t){ sizeof(name) }));
	require(!memcmp(name, rig->names[0], rig->name_len));
}

/* The first send is a rendezvous, which cannot end until its receive is posted. */
TWO_CASES(a_fence_spans_the_peers_contexts, .caps = FI_FENCE, .weft_only = true)
{
	struct scalable own = open_scalable(rig);
	char *buf = rig_alloc(rig, MIB);

	for (int is_connected = 0; is_connected < 2; is_connected++) {
		struct op first = { 0 }, fenced = { 0 };
		struct fi_msg_tagged msg = { .addr = address_of(rig, 1, 2), .context = &fenced };

		if (rig->rank) {
			post(rig,
			     fi_trecv(own.rx[2].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, &fenced));
			rig_idle(rig, QUIET_SECONDS);
			require(!fenced.done);
			post(rig,
			     fi_trecv(own.rx[1].ep, buf, MIB, NULL, FI_ADDR_UNSPEC, 0, 0, &first));
		} else {
			post(rig, fi_tsend(own.tx[0].ep, buf, MIB, NULL, address_of(rig, 1, 1), 0,
					   &first));
			post(rig, fi_tsendmsg(own.tx[0].ep, &msg, FI_FENCE));
		}
		await(rig, &first, 0);
		await(rig, &fenced, 0);
	}
}

TWO_CASES(a_death_fails_directed_receives_after_the_last_message, .caps = FI_DIRECTED_RECV,
	  .weft_only = true)
{
	struct scalable own = open_scalable(rig);
	struct op last = { 0 }, never = { 0 };

	if (!rig->rank) {
		post(rig, fi_trecv(own.rx[2].ep, NULL, 0, NULL, rig->addrs[1], 7, 0, &last));
		post(rig, fi_trecv(own.rx[2].ep, NULL, 0, NULL, rig->addrs[1], 8, 0, &never));
	}
	all_to_all(rig, &own, !rig->rank, 8);
	if (rig->rank) {
		post(rig, fi_tsend(own.tx[1].ep, NULL, 0, NULL, address_of(rig, 0, 2), 7, &last));
		await(rig, &last, 0);
		check_die();
	}
	require(!rig_hear(rig, 1, NULL));
	await(rig, &last, 0);
	require(rig_wait(rig, &never));
}

struct bystander {
	struct rig *rig;
	const struct scalable *own;
	bool has_run;
};

static void *send_on_second_contexts(void *arg)
{
	struct bystander *bystander = arg;
	const struct scalable *own = bystander->own;
	struct op send = { 0 }, receive = { 0 };
	struct rig *rig = bystander->rig;

	require_ok(fi_trecv(own->rx[1].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, &receive));
	require_ok(fi_tsend(own->tx[1].ep, NULL, 0, NULL, address_of(rig, 0, 1), 0, &send));
	while (!send.done || !receive.done) {
		rig_read(rig, own->tx[1].cq, 0);
		rig_read(rig, own->rx[1].cq, 0);
	}
	require(!send.result.err && !receive.result.err);
	return NULL;
}

static void run_bystander(const char *name, uint64_t value, void *arg)
{
	struct bystander *bystander = arg;
	pthread_t thread;

	if (bystander->has_run)
		return;
	bystander->has_run = true;
	require_ok(pthread_create(&thread, NULL, send_on_second_contexts, bystander));
	require_ok(pthread_join(thread, NULL));
}

/* Statistics are read under a context's lock, so a shared lock would hang the other thread. */
CHECK_CASE(a_thread_inside_one_context_holds_up_no_other, SCALABLE, .ranks = 1, .threaded = true,
	   .weft_only = true, .seconds = 10)
{
	struct scalable own = open_scalable(rig);
	struct bystander bystander = { rig, &own, false };
	struct weft_stats_ops *stats;

	if (strchr(rig->provider, ';') || strstr(rig->provider, "mrail") || rig_is_gni(rig))
		check_skip("on this provider the contexts share a lock");
	all_to_all(rig, &own, 0, 8);
	require_ok(fi_open_ops(&own.tx[0].ep->fid, WEFT_STATS_OPS, 0, (void **)&stats, NULL));
	stats->read(own.tx[0].ep, run_bystander, &bystander);
	require(bystander.has_run);
}

TWO_CASES(a_first_inject_to_itself_finds_its_context, .ranks = 1, .weft_only = true)
{
	struct scalable own = open_scalable(rig);
	struct op op = { 0 };

	post(rig, fi_tinject(own.tx[0].ep, NULL, 0, address_of(rig, 0, 1), 0));
	post(rig, fi_trecv(own.rx[1].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, &op));
	await(rig, &op, 0);
}

TWO_CASES(a_receive_fails_for_a_dead_peer_that_only_a_context_showed, .caps = FI_DIRECTED_RECV,
	  .weft_only = true, .seconds = 10)
{
	struct scalable own = open_scalable(rig);
	struct op op = { 0 }, never = { 0 };

	post(rig, rig->rank ? fi_tsend(own.tx[1].ep, NULL, 0, NULL, address_of(rig, 0, 0), 0, &op) :
			      fi_trecv(own.rx[0].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, &op));
	await(rig, &op, 0);
	rig_meet(rig);
	if (rig->rank)
		check_die();
	require(!rig_hear(rig, 1, NULL));
	rig_idle(rig, QUIET_SECONDS);
	post(rig, fi_trecv(own.rx[0].ep, NULL, 0, NULL, rig->addrs[1], 0, 0, &never));
	require(rig_wait(rig, &never));
}

/* The name is that of an endpoint which has closed, and so is free. */
TWO_CASES(it_is_named_after_its_contexts_are_bound, .ranks = 1, .weft_only = true)
{
	struct scalable own = open_scalable(rig);

	for (int i = 0; i < TX + RX; i++)
		rig_drop(rig, i < TX ? own.tx[i].ep : own.rx[i - TX].ep);
	rig_drop(rig, own.sep);
	require_ok(fi_scalable_ep(rig->domain, rig->info, &own.sep, NULL));
	rig_keep(rig, own.sep);
	require_ok(fi_scalable_ep_bind(own.sep, &rig->av->fid, 0));
	for (int i = 0; i < TX; i++)
		own.tx[i] = bind_context(rig, own.sep, i, FI_TRANSMIT);
	for (int i = 0; i < RX; i++)
		own.rx[i] = bind_context(rig, own.sep, i, FI_RECV);
	require_offered(fi_setname(&own.sep->fid, rig->names[0], rig->name_len));
	for (int i = 0; i < TX + RX; i++)
		require_ok(fi_enable(i < TX ? own.tx[i].ep : own.rx[i - TX].ep));
	all_to_all(rig, &own, 0, 8);
}

/* Each rank floods the other's first context, and meanwhile calls only its own second one. */
CHECK_CASE(floods_between_contexts_go_on, SCALABLE, .threaded = true, .weft_only = true,
	   .seconds = 60)
{
	struct scalable own = open_scalable(rig);
	char *buf = rig_alloc(rig, KIB);
	ssize_t ret;

	for (size_t i = 0; i < PAST_THE_CAP; i++) {
		while ((ret = fi_tinject(own.tx[1].ep, buf, KIB, address_of(rig, !rig->rank, 0),
					 0)))
			require_equal(ret, -FI_EAGAIN);
	}
	for (size_t i = 0; i < PAST_THE_CAP; i++) {
		struct op op = { 0 };

		post(rig, fi_trecv(own.rx[0].ep, buf, KIB, NULL, FI_ADDR_UNSPEC, 0, 0, &op));
		await(rig, &op, 0);
	}
	rig_meet(rig);
}
