/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * rxd on a bad path: lossy_cases PROVIDER CASE [ROUNDS]. Both endpoints are in this process. All
 * cases but the stream need lossy, whose tap lets them see and lose single datagrams.
 */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <rdma/fi_cm.h>

#include "lossy.h"
#include "prov/rxd/wire.h"
#include "src/tools/tool.h"
#include "test/layers/figure.h"

#define require(condition) ((condition) ? (void)0 : tool_die("line %d: %s", __LINE__, #condition))
#define PENDING (-1)
#define MESSAGE_MAX 300000
#define WINDOW 8
#define TAPE_MAX 256

struct side {
	struct fid_ep *ep;
	struct fid_cq *cq;
	union weft_sockaddr name;
	size_t name_len;
	fi_addr_t addr;
};

struct op {
	struct fi_context2 context;
	int err;
	size_t len;
	char cause[256];
	char buf[MESSAGE_MAX];
};

static struct fi_info *info;
static struct fid_domain *domain;
static struct fid_av *av;
static struct side a, b;
static struct op sent, received;
static int plain; /* A socket of our own, beside the endpoints. */
static union weft_sockaddr plain_name;

/* The tap records the first datagrams, and loses those that these describe. */
static struct lossy_datagram tape[TAPE_MAX];
static size_t tapped, lose_number = SIZE_MAX, lose_from_len = SIZE_MAX;

bool lossy_tap(const struct lossy_datagram *datagram)
{
	if (tapped < TAPE_MAX) {
		void *copy = realloc((void *)tape[tapped].bytes, datagram->len);

		require(copy);
		tape[tapped] = *datagram;
		tape[tapped].bytes = memcpy(copy, datagram->bytes, datagram->len);
	}
	return tapped++ != lose_number && datagram->len < lose_from_len;
}

/* A side that has been open before gets the same address. */
static void open_side(struct side *side)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_MSG };

	require(!fi_cq_open(domain, &attr, &side->cq, NULL));
	require(!fi_endpoint(domain, info, &side->ep, NULL));
	require(!side->name_len || !fi_setname(&side->ep->fid, &side->name, side->name_len));
	require(!fi_ep_bind(side->ep, &av->fid, 0));
	require(!fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV));
	require(!fi_enable(side->ep));
	side->name_len = sizeof(side->name);
	require(!fi_getname(&side->ep->fid, &side->name, &side->name_len));
	require(fi_av_insert(av, &side->name, 1, &side->addr, 0, NULL) == 1);
}

static void close_side(struct side *side)
{
	require(!fi_close(&side->ep->fid) && !fi_close(&side->cq->fid));
	side->ep = NULL;
}

static void renew_both(void)
{
	close_side(&a);
	close_side(&b);
	a.name_len = b.name_len = 0;
	open_side(&a);
	open_side(&b);
}

static void poll_side(struct side *side)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t ret = side->ep ? fi_cq_read(side->cq, &entry, 1) : -FI_EAGAIN;
	struct op *op;

	if (ret == -FI_EAGAIN)
		return;
	require(ret == 1 || fi_cq_readerr(side->cq, &entry, 0) == 1);
	op = entry.op_context;
	require(op->err == PENDING);
	op->err = entry.err;
	op->len = entry.len;
	if (op->err)
		fi_cq_strerror(side->cq, entry.prov_errno, entry.err_data, op->cause,
			       sizeof(op->cause));
}

static void poll_both(void)
{
	poll_side(&a);
	poll_side(&b);
}

static void idle(double seconds)
{
	for (double end = tool_now() + seconds; tool_now() < end;)
		poll_both();
}

static int await(const struct op *op)
{
	while (op->err == PENDING)
		poll_both();
	return op->err;
}

static void post_send(struct side *from, fi_addr_t to, struct op *op, size_t len, uint64_t seed)
{
	tool_pattern_fill(op->buf, len, seed);
	op->err = PENDING;
	require(!fi_send(from->ep, op->buf, len, NULL, to, op));
}

static void post_receive(struct side *side, struct op *op)
{
	op->err = PENDING;
	require(!fi_recv(side->ep, op->buf, MESSAGE_MAX, NULL, FI_ADDR_UNSPEC, op));
}

static void await_message(const struct op *op, size_t len, uint64_t seed)
{
	require(!await(op) && op->len == len && tool_pattern_check(op->buf, len, seed) == len);
}

/* Each leaves a receive posted at b, as it finds one. */
static void carry(size_t len, uint64_t seed)
{
	post_send(&a, b.addr, &sent, len, seed);
	await_message(&received, len, seed);
	require(!await(&sent));
	post_receive(&b, &received);
}

static void require_no_message(void)
{
	idle(0.01);
	require(received.err == PENDING);
}

static uint64_t dropped_by(struct side *side)
{
	struct figure dropped = figure_read(side->ep, "rxd.datagrams.dropped");

	require(dropped.found);
	return dropped.value;
}

static void send_plain(const union weft_sockaddr *to, const void *bytes, size_t len)
{
	require(sendto(plain, bytes, len, 0, &to->any, sizeof(to->in)) == (ssize_t)len);
	poll_both();
}

/* The hail names our own socket as the place for replies. */
static void send_greeting(const struct side *to, struct rxd_head head, uint64_t token)
{
	struct {
		struct rxd_head head;
		struct rxd_greeting hail;
	} datagram = { head, { token, LOSSY_SIZE_MAX, plain_name.addr } };

	datagram.head.magic = RXD_MAGIC;
	datagram.head.check =
		rxd_check_head(&datagram.head, rxd_check(&datagram.hail, sizeof(datagram.hail), 0));
	send_plain(&to->name, &datagram, sizeof(datagram));
}

static size_t size_of(size_t message)
{
	static const size_t bounds[] = { 1, 64, 1024, 64, 5000, 1024, 70000, MESSAGE_MAX, 9 };

	return message * 2654435761U % bounds[message % WEFT_ARRAY_SIZE(bounds)];
}

/* Messages of every kind go both ways at once, so that data and acknowledgements cross. */
static void stream(void)
{
	static struct op sends[2][WINDOW], receives[2][WINDOW];
	static size_t next;
	struct side *sides[] = { &a, &b };

	require(!fi_cancel(&b.ep->fid, &received) && await(&received) == FI_ECANCELED);
	for (int batch = 0; batch < 8; batch++, next += WINDOW) {
		for (size_t i = 0; i < (size_t)2 * WINDOW; i++) {
			size_t from = i % 2, slot = i / 2, len = size_of(next + slot);
			struct op *send = &sends[from][slot];

			post_receive(sides[!from], &receives[from][slot]);
			tool_pattern_fill(send->buf, len, 2 * next + i);
			if (len > 64 ||
			    fi_inject(sides[from]->ep, send->buf, len, sides[!from]->addr))
				post_send(sides[from], sides[!from]->addr, send, len, 2 * next + i);
		}
		for (size_t i = 0; i < (size_t)2 * WINDOW; i++) {
			await_message(&receives[i % 2][i / 2], size_of(next + i / 2), 2 * next + i);
			require(!await(&sends[i % 2][i / 2]));
		}
	}
	post_receive(&b, &received);
	require_no_message();
}

/* From the call to the last acknowledgement. */
static void each_datagram_is_lost_in_turn(void)
{
	for (lose_number = 0; lose_number < 16; lose_number++) {
		tapped = 0;
		carry(100, 1);
		carry(100000, 2);
		require(lose_number > 8 || tapped > lose_number);
		require_no_message();
		renew_both();
		post_receive(&b, &received);
	}
}

static void a_close_carries_the_last_acknowledgement(void)
{
	carry(8, 1);
	post_send(&a, b.addr, &sent, 8, 2);
	poll_side(&a);
	lose_from_len = 0;
	await_message(&received, 8, 2);
	require(sent.err == PENDING);
	lose_from_len = SIZE_MAX;
	lose_number = tapped;
	close_side(&b);
	require(!await(&sent));
}

/* The script sets the deadline to 500 ms. With no back-off there would be thousands of probes. */
static void require_deadline(size_t lost_len, size_t probes_max)
{
	double start = tool_now();

	lose_from_len = lost_len;
	tapped = 0;
	post_send(&a, b.addr, &sent, 5000, 2);
	require(await(&sent) == FI_ETIMEDOUT && strstr(sent.cause, "FI_WEFT_TIMEOUT_MS"));
	require(tool_now() - start >= 0.5 && tapped > 3 && tapped < probes_max);
	require(received.err == PENDING);
}

static void an_unanswered_call_times_out(void)
{
	require_deadline(0, 50);
}

static void a_silent_peer_times_out(void)
{
	carry(8, 1);
	require_deadline(0, 50);
}

static void a_path_for_short_datagrams_only_times_out(void)
{
	carry(8, 1);
	require_deadline(1000, SIZE_MAX);
}

static void replay(size_t count)
{
	for (size_t i = 0; i < count; i++)
		send_plain(&tape[i].to, tape[i].bytes, tape[i].len);
	require_no_message();
}

static void a_restarted_peer_is_another(void)
{
	size_t old;

	carry(8, 1);
	old = weft_min(tapped, TAPE_MAX);
	replay(old);
	carry(8, 2);
	lose_from_len = 0; /* It goes without a word. */
	close_side(&b);
	lose_from_len = SIZE_MAX;
	open_side(&b);
	post_receive(&b, &received);
	post_send(&a, b.addr, &sent, 8, 3);
	require(await(&sent) == FI_ECONNRESET);
	replay(old);
	carry(8, 4);
	replay(old);
	carry(8, 5);
}

/* The damaged ones are made from the very datagram that the receiver waits for. */
static void junk_is_dropped(void)
{
	static uint8_t junk[LOSSY_SIZE_MAX];
	uint64_t count = 0;
	size_t len;

	carry(8, 1);
	idle(0.01);
	lose_from_len = tapped = 0;
	post_send(&a, b.addr, &sent, 20, 2);
	poll_side(&a);
	require(tapped && ((const struct rxd_head *)tape->bytes)->type == RXD_DATA);
	len = tape->len;
	memcpy(junk, tape->bytes, len);
	for (size_t bit = 0; bit < 8 * len; bit++) {
		for (size_t at = bit / 8; at < len && at < bit / 8 + 16; at += 8, count++) {
			junk[at] ^= (uint8_t)(1 << bit % 8); /* Then also in the next word. */
			send_plain(&b.name, junk, len);
		}
		memcpy(junk, tape->bytes, len);
	}
	for (size_t size = 0; size < len + 64; count += size++ != len)
		if (size != len)
			send_plain(&b.name, junk, size);
	send_plain(&b.name, junk, sizeof(junk)); /* Beyond FI_LOSSY_SIZE. */
	send_plain(&b.name, "GET / HTTP/1.0, as a program of another kind would say", 54);
	require_no_message();
	require(dropped_by(&b) == count + 2);
	send_plain(&b.name, junk, len);
	await_message(&received, 20, 2);
}

static size_t heap_after_calls(uint64_t first, uint64_t count)
{
	for (uint64_t token = first; token < first + count; token++)
		send_greeting(&b, (struct rxd_head){ .version = RXD_VERSION }, token);
	return mallinfo2().uordblks + mallinfo2().hblkhd;
}

static void a_flood_of_calls_is_bounded(void)
{
	size_t before, full;

	carry(8, 1);
	before = heap_after_calls(1, 0);
	full = heap_after_calls(1, 5000);
	require(full < before + (16 << 20));
	require(heap_after_calls(10000, 5000) < full + (64 << 10));
	carry(8, 2);
}

/* Anyone can name another's address in a call. */
static void a_call_draws_two_replies_at_most(void)
{
	char reply[LOSSY_SIZE_MAX];

	send_greeting(&b, (struct rxd_head){ .version = RXD_VERSION }, 1);
	idle(0.01);
	close_side(&b);
	require(recv(plain, reply, sizeof(reply), MSG_DONTWAIT) ==
		sizeof(struct rxd_head) + sizeof(struct rxd_greeting));
	recv(plain, reply, sizeof(reply), MSG_DONTWAIT); /* That the endpoint has closed. */
	require(recv(plain, reply, sizeof(reply), MSG_DONTWAIT) < 0);
}

static void await_plain(void *bytes, size_t len)
{
	while (recv(plain, bytes, len, MSG_DONTWAIT) < 0)
		poll_both();
}

static void another_version_is_told(void)
{
	struct rxd_head other = { .version = RXD_VERSION + 1 };
	struct {
		struct rxd_head head;
		struct rxd_greeting hail;
	} got;
	fi_addr_t addr;

	send_greeting(&b, other, 77);
	await_plain(&got, sizeof(got));
	require(got.head.type == RXD_RESET && got.head.id == 77 && got.head.version == RXD_VERSION);
	require(fi_av_insert(av, &plain_name, 1, &addr, 0, NULL) == 1);
	post_send(&a, addr, &sent, 8, 1);
	await_plain(&got, sizeof(got));
	other.type = RXD_RESET;
	other.id = got.hail.id;
	send_greeting(&a, other, 0);
	require(await(&sent) == EPROTONOSUPPORT && strstr(sent.cause, "another version"));
}

#define CASE(function)              \
	{                           \
#function, function \
	}

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = { CASE(stream),
	      CASE(each_datagram_is_lost_in_turn),
	      CASE(a_close_carries_the_last_acknowledgement),
	      CASE(an_unanswered_call_times_out),
	      CASE(a_silent_peer_times_out),
	      CASE(a_path_for_short_datagrams_only_times_out),
	      CASE(a_restarted_peer_is_another),
	      CASE(junk_is_dropped),
	      CASE(a_flood_of_calls_is_bounded),
	      CASE(a_call_draws_two_replies_at_most),
	      CASE(another_version_is_told) };

static void open_domain(const char *provider)
{
	struct fi_info *hints = fi_allocinfo();
	static struct fid_fabric *fabric;

	require(hints && tool_library_is_weft());
	hints->caps = FI_MSG;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->fabric_attr->prov_name = strdup(provider);
	require(!fi_getinfo(TOOL_API_VERSION, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	require(!strcmp(info->fabric_attr->prov_name, provider));
	require(!fi_fabric(info->fabric_attr, &fabric, NULL));
	require(!fi_domain(fabric, info, &domain, NULL));
	require(!fi_av_open(domain, &(struct fi_av_attr){ 0 }, &av, NULL));
}

int main(int argc, char **argv)
{
	size_t chosen = 0;

	require(argc >= 3);
	while (strcmp(cases[chosen].name, argv[2]) != 0)
		require(++chosen < WEFT_ARRAY_SIZE(cases));
	plain = socket(AF_INET, SOCK_DGRAM, 0);
	plain_name.in = (struct sockaddr_in){ .sin_family = AF_INET,
					      .sin_addr = { htonl(INADDR_LOOPBACK) } };
	require(plain >= 0 && !bind(plain, &plain_name.any, sizeof(plain_name.in)));
	require(!getsockname(plain, &plain_name.any, &(socklen_t){ sizeof(plain_name) }));
	open_domain(argv[1]);
	open_side(&a);
	open_side(&b);
	for (long rounds = argc > 3 ? strtol(argv[3], NULL, 10) : 1; rounds; rounds--) {
		post_receive(&b, &received);
		cases[chosen].run();
		if (rounds > 1)
			renew_both();
	}
	close_side(&a);
	if (b.ep)
		close_side(&b);
	return 0;
}
