/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two endpoints open, connect, transfer and close, in one thread that sleeps whenever it may. A
 * step may fail once, after the fault, and the code or the log must then name the cause.
 */
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>

#include "test/shortage/shortage.h"
#include "util/info/compat.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* Asynchronous inserts */

#define LONGEST 600000 /* Above every link's eager size. */
#define DEEP 40	       /* So many receives make a search index them, and overflow the CQ. */
#define KEY 7
#define PATIENCE_MS 3000
#define TURNS_MAX 20000

#define require(condition) \
	((condition) ? (void)0 : trial_fail("scenario.c:%d: not so: %s", __LINE__, #condition))
/* Make a call until it succeeds. */
#define RETRY(call)                                                          \
	for (bool failed_before = false; must_repeat(call, &failed_before);) \
	continue
#define STEP(call)                 \
	do {                       \
		begin_step(#call); \
		RETRY(call);       \
	} while (0)

struct op {
	union {
		struct fi_context2 plain;
		struct fi_triggered_context2 triggered;
	} context;
	struct side *side;
	bool done, receives;
	size_t len;
};

static struct side {
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_cntr *counter;
	struct fid_mr *mr;
	struct fid_ep *ep;
	fi_addr_t peer;
	bool connected;
	_Alignas(8) char buf[LONGEST];
} sides[2], *const near = &sides[0], *const far = &sides[1];

static struct fi_info *info, *request;
static struct fid_fabric *fabric;
static struct fid_eq *eq;
static struct fid_pep *pep;
static struct fid *waited[3];
static struct pollfd descriptors[3];
static int waited_count;
static struct op ops[2 * DEEP + 2];
static size_t op_count, turns;
static int error;			 /* The first of this attempt. */
static bool receive_failed, send_failed; /* In this attempt. */
static uint64_t tag;
static uint8_t awaited_call; /* The private data of the request that is to be accepted. */

static bool is(enum fi_ep_type type)
{
	return info->ep_attr->type == type;
}

static void begin_step(const char *name)
{
	fault_step(name);
	turns = 0;
}

static void note_error(int err)
{
	if (!trial->struck)
		trial_fail("\"%s\" came before the fault", fi_strerror(err));
	error = error && err != trial->target.function->err ? error : err;
}

static void read_completions(struct side *side)
{
	for (;;) {
		struct fi_cq_err_entry entry = { 0 };
		ssize_t ret = fi_cq_read(side->cq, &entry, 1);
		struct op *op;

		if (ret == -FI_EAGAIN)
			return;
		require(ret == 1 || (ret == -FI_EAVAIL && fi_cq_readerr(side->cq, &entry, 0) == 1));
		op = entry.op_context;
		require(op >= ops && op < ops + op_count && !op->done);
		op->done = true;
		op->len = entry.len;
		if (entry.err) {
			note_error(entry.err);
			*(op->receives ? &receive_failed : &send_failed) = true;
		}
	}
}

/* A call that is dropped unanswered is made again, and that request may outlive its attempt. */
static void take_request(const struct fi_eq_cm_entry *entry)
{
	if (entry->data[0] == awaited_call && !request) {
		request = entry->info;
		return;
	}
	require(trial->struck);
	fi_reject(pep, entry->info->handle, NULL, 0);
	fi_freeinfo(entry->info);
}

static void read_events(void)
{
	for (;;) {
		struct fi_eq_err_entry failure = { 0 };
		union {
			struct fi_eq_cm_entry entry;
			uint8_t with_data[sizeof(struct fi_eq_cm_entry) + sizeof(awaited_call)];
		} event;
		uint32_t kind;
		ssize_t ret = fi_eq_read(eq, &kind, &event, sizeof(event), 0);

		if (ret == -FI_EAGAIN)
			return;
		require(ret > 0 || (ret == -FI_EAVAIL && fi_eq_readerr(eq, &failure, 0) > 0));
		if (ret < 0 || kind == FI_SHUTDOWN) {
			note_error(ret < 0 ? failure.err : FI_ECONNRESET);
		} else if (kind == FI_CONNREQ) {
			take_request(&event.entry);
		} else {
			(event.entry.fid == &near->ep->fid ? near : far)->connected = true;
		}
	}
}

static void read_all(void)
{
	if (++turns == TURNS_MAX)
		trial_fail("it spins");
	read_completions(near);
	read_completions(far);
	if (eq)
		read_events();
}

/* The test's own call, which must not fail. */
static bool wakes_within(long milliseconds)
{
	struct timespec time = { milliseconds / 1000, milliseconds % 1000 * 1000000 };

	return syscall(SYS_ppoll, descriptors, waited_count, &time, NULL, 0) > 0;
}

static bool is_idle(void)
{
	int ret = fi_trywait(fabric, waited, waited_count);

	require(!ret || ret == -FI_EAGAIN);
	return !ret && !wakes_within(0);
}

/* Wait for news, and take it. A shortage ends only while there is nothing else to do. */
static void take_turn(bool is_owed_news)
{
	if (is_idle()) {
		bool briefly = fault_is_lasting() || !is_owed_news;

		fault_relent(true);
		if (!wakes_within(briefly ? 1 : PATIENCE_MS) && !briefly)
			trial_fail("it hangs");
	}
	read_all();
}

static void settle(void)
{
	while (!is_idle())
		read_all();
}

static void allow_failure(int err, bool *failed_before)
{
	static bool sender_was_unaware;
	static int told_of_gap;
	bool tells_of_gap = trial_has_logged("may have lost messages") ||
			    (sender_was_unaware && err == FI_ECONNRESET);
	int cause;

	note_error(err);
	cause = trial->target.function->err;
	/*
	 * A message that was lost after it was reported sent must fail one later send: on the next
	 * connection, or on the old one if the sender has yet to learn of its end.
	 */
	if (*failed_before && (told_of_gap++ || !tells_of_gap))
		trial_fail("the next try fails too: %s", fi_strerror(err));
	sender_was_unaware = receive_failed && !send_failed;
	receive_failed = send_failed = false;
	*failed_before = true;
	fault_relent(false);
	if (err != cause && !trial_has_logged(strerror(cause)) &&
	    !(cause == ENOMEM && trial_has_logged("no memory")))
		trial_fail("nothing names the cause of \"%s\"", fi_strerror(err));
	error = 0;
}

static bool must_repeat(ssize_t ret, bool *failed_before)
{
	if (ret < 0)
		allow_failure((int)-ret, failed_before);
	return ret < 0;
}

static void *new_op(struct side *side, bool receives)
{
	ops[op_count] = (struct op){ .side = side, .receives = receives };
	return &ops[op_count];
}

static bool must_wait(ssize_t ret, bool has_op)
{
	if (ret == -FI_EAGAIN)
		take_turn(false);
	else if (ret)
		note_error((int)-ret);
	op_count += !ret && has_op;
	return ret == -FI_EAGAIN;
}

#define POST(call)                              \
	while (!error && must_wait(call, true)) \
	continue

static bool any_is_open(bool receives_too)
{
	for (struct op *op = ops; op < ops + op_count; op++)
		if (!op->done && (receives_too || !op->receives))
			return true;
	return false;
}

/* Every operation must end. After an error, receives may have no message coming. */
static void finish_ops(void)
{
	while (any_is_open(!error))
		take_turn(true);
	for (struct op *op = ops; op < ops + op_count; op++)
		if (!op->done)
			fi_cancel(&op->side->ep->fid, op);
	while (any_is_open(true))
		take_turn(true);
}

static ssize_t post_receive(struct side *side, void *buf, size_t len, uint64_t number)
{
	return is(FI_EP_DGRAM) ? fi_recv(side->ep, buf, len, NULL, 0, new_op(side, true)) :
				 fi_trecv(side->ep, buf, len, NULL, FI_ADDR_UNSPEC, tag + number, 0,
					  new_op(side, true));
}

static ssize_t post_send(struct side *side, void *buf, size_t len, uint64_t number, uint64_t flags)
{
	struct iovec iov = { buf, len };
	struct fi_msg_tagged msg = {
		&iov, NULL, 1, side->peer, tag + number, 0, new_op(side, false), 0
	};

	return is(FI_EP_DGRAM) ? fi_send(side->ep, buf, len, NULL, side->peer, msg.context) :
				 fi_tsendmsg(side->ep, &msg, flags | FI_COMPLETION);
}

/* Once this has ended well, all that went before must have arrived. */
static void send_marker(struct side *from, struct side *to)
{
	size_t first = op_count;

	if (is(FI_EP_DGRAM))
		return;
	POST(post_receive(to, NULL, 0, DEEP));
	POST(post_send(from, NULL, 0, DEEP, FI_DELIVERY_COMPLETE));
	while (!error && !(ops[first].done && ops[first + 1].done))
		take_turn(true);
}

static void verify(const struct side *side, size_t len)
{
	finish_ops();
	require(error || tool_pattern_check(side->buf, len, tag) == len);
}

static void send_expected(size_t len)
{
	POST(post_receive(far, far->buf, len, 0));
	POST(post_send(near, near->buf, len, 0, 0));
	send_marker(near, far);
	verify(far, len);
	require(error || ops[0].len == len);
}

/* A long send that was accepted ends only with its receive, so that is posted come what may. */
static void send_unexpected(size_t len)
{
	POST(post_send(near, near->buf, len, 0, 0));
	send_marker(near, far);
	if (error)
		fault_relent(false);
	for (int tries = 0; tries < 2 && op_count; tries++) {
		ssize_t ret = post_receive(far, far->buf, len, 0);

		must_wait(ret, true);
		if (!ret)
			break;
		fault_relent(false);
	}
	verify(far, len);
}

static void inject_back(size_t len)
{
	memcpy(far->buf, near->buf, len);
	memset(near->buf, 0, len);
	POST(post_receive(near, near->buf, len, 0));
	while (!error &&
	       must_wait(is(FI_EP_DGRAM) ? fi_inject(far->ep, far->buf, len, far->peer) :
					   fi_tinject(far->ep, far->buf, len, far->peer, tag),
			 false))
		continue;
	send_marker(far, near);
	verify(near, len);
}

static void match_in_reverse(size_t unexpected)
{
	for (size_t round = 0; round < 2; round++) {
		for (size_t i = 0; i < DEEP && round == unexpected; i++)
			POST(post_receive(far, far->buf + i, 1, i));
		for (size_t i = DEEP; i-- && round != unexpected;)
			POST(post_send(near, near->buf + i, 1, i, FI_TRANSMIT_COMPLETE));
		if (round != unexpected)
			send_marker(near, far);
	}
	verify(far, DEEP);
}

static void fill_multi_receive(size_t len)
{
	struct iovec iov = { far->buf, len };

	POST(fi_recvmsg(far->ep,
			&(struct fi_msg){ &iov, NULL, 1, FI_ADDR_UNSPEC, new_op(far, true), 0 },
			FI_MULTI_RECV | FI_COMPLETION));
	POST(fi_sendmsg(near->ep,
			&(struct fi_msg){ &(struct iovec){ near->buf, len }, NULL, 1, near->peer,
					  new_op(near, false), 0 },
			FI_MATCH_COMPLETE | FI_COMPLETION));
	while (op_count == 2 && !ops[0].done && !(error && ops[1].done))
		take_turn(true);
	/* A buffer that fails leaves the message, and so its sender, to the next receive. */
	while (error && op_count == 2 && !ops[1].done)
		if (fi_recv(far->ep, far->buf, len, NULL, FI_ADDR_UNSPEC, new_op(far, true)))
			take_turn(false);
		else
			op_count++;
	verify(far, len);
}

static void write_on_trigger(size_t len)
{
	struct op *op = new_op(near, false);
	struct iovec iov = { near->buf, len };
	struct fi_msg_rma msg = { &iov, NULL, 1, near->peer, &(struct fi_rma_iov){ 0, len, KEY },
				  1,	op,   0 };

	op->context.triggered.event_type = FI_TRIGGER_THRESHOLD;
	op->context.triggered.trigger.threshold =
		(struct fi_trigger_threshold){ near->counter, fi_cntr_read(near->counter) + 1 };
	must_wait(fi_writemsg(near->ep, &msg, FI_TRIGGER | FI_COMPLETION), true);
	require(!fi_cntr_add(near->counter, 1));
	verify(far, len);
}

static void write_remote(size_t len)
{
	POST(fi_write(near->ep, near->buf, len, NULL, near->peer, 0, KEY, new_op(near, false)));
	verify(far, len);
}

static void read_remote(size_t len)
{
	POST(fi_read(far->ep, far->buf, len, NULL, far->peer, 0, KEY, new_op(far, false)));
	verify(far, len);
}

static void fetch_and_add(size_t len)
{
	POST(fi_fetch_atomic(near->ep, near->buf, len / 8, NULL, near->buf + len, NULL, near->peer,
			     0, KEY, FI_UINT64, FI_SUM, new_op(near, false)));
	verify(far, len);
}

static void send_to_self(size_t len)
{
	fi_addr_t peer = near->peer;

	near->peer = far->peer;
	POST(post_receive(near, far->buf, len, 0));
	POST(post_send(near, near->buf, len, 0, FI_DELIVERY_COMPLETE));
	near->peer = peer;
	verify(far, len);
}

static void close_object(void *object)
{
	begin_step("fi_close()");
	require(!object || !fi_close(object));
}

static void open_endpoint(struct side *side, struct fi_info *from)
{
	STEP(fi_endpoint(side->domain, from, &side->ep, NULL));
	STEP(fi_ep_bind(side->ep, eq ? &eq->fid : &side->av->fid, 0));
	STEP(fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV));
	STEP(fi_ep_bind(side->ep, &side->counter->fid, FI_SEND));
	STEP(fi_enable(side->ep));
}

static void close_endpoints(void)
{
	for (struct side *side = sides; side < sides + 2; side++) {
		close_object(side->ep);
		side->ep = NULL;
		side->connected = false;
	}
}

static void try_to_connect(void)
{
	char name[256];

	STEP(fi_getname(&pep->fid, name, &(size_t){ sizeof(name) }));
	open_endpoint(near, info);
	STEP(fi_connect(near->ep, name, &awaited_call, sizeof(awaited_call)));
	while (!error && !request)
		take_turn(true);
	if (request) {
		open_endpoint(far, request);
		STEP(fi_accept(far->ep, NULL, 0));
		fi_freeinfo(request);
		request = NULL;
	}
	awaited_call++;
	while (!error && !(near->connected && far->connected))
		take_turn(true);
}

static void connect_endpoints(void)
{
	for (bool failed_before = false;;) {
		close_endpoints();
		try_to_connect();
		if (!error)
			return;
		allow_failure(error, &failed_before);
	}
}

/* An error may have ended a connection, which only the application can make again. */
static void transfer(const char *name, void (*attempt)(size_t len), size_t len)
{
	begin_step(name);
	for (bool failed_before = false;;) {
		tag += 2 * DEEP;
		op_count = 0;
		tool_pattern_fill(near->buf, len > DEEP ? len : DEEP, tag);
		memset(far->buf, 0, len > DEEP ? len : DEEP);
		attempt(len);
		settle();
		if (!error)
			return;
		allow_failure(error, &failed_before);
		if (eq)
			connect_endpoints();
	}
}

#define TRANSFER(attempt, len) transfer(#attempt " " #len, attempt, len)

static void transfer_all(void)
{
	TRANSFER(send_expected, 8);
	TRANSFER(inject_back, 100);
	TRANSFER(send_unexpected, 500);
	TRANSFER(send_unexpected, 5000);
	if (!eq)
		TRANSFER(send_to_self, 20000);
	if (is(FI_EP_DGRAM))
		return;
	TRANSFER(send_expected, LONGEST);
	TRANSFER(send_unexpected, LONGEST);
	TRANSFER(write_remote, 8);
	TRANSFER(write_remote, LONGEST);
	TRANSFER(read_remote, 800);
	TRANSFER(read_remote, LONGEST);
	TRANSFER(fetch_and_add, 512);
	TRANSFER(fill_multi_receive, 2000);
	TRANSFER(write_on_trigger, 100);
	TRANSFER(match_in_reverse, 0);
	TRANSFER(match_in_reverse, 1);
}

static int copy_info(const struct fi_info *from, struct fi_info **copy)
{
	return (*copy = fi_dupinfo(from)) ? 0 : -FI_ENOMEM;
}

/* A shortage must not pass for a provider that has less to offer. */
static void find_info(const char *provider, enum fi_ep_type type)
{
	struct fi_info *hints, *answers;
	uint64_t offers = 0;

	STEP(copy_info(NULL, &hints));
	hints->caps = type == FI_EP_DGRAM ?
			      FI_MSG | FI_MULTICAST :
			      FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_MULTI_RECV | FI_TRIGGER;
	hints->ep_attr->type = type;
	hints->fabric_attr->prov_name = (char *)provider;
	STEP(fi_getinfo(TOOL_API_VERSION, NULL, NULL, 0, hints, &answers));
	require(answers);
	for (const struct fi_info *at = answers; at; at = at->next)
		offers = 31 * offers + at->caps + at->src_addrlen;
	if (!trial->target.function)
		trial->offers = offers;
	require(offers == trial->offers && !strcmp(answers->fabric_attr->prov_name, provider));
	STEP(copy_info(answers, &info));
	hints->fabric_attr->prov_name = NULL;
	fi_freeinfo(hints);
	fi_freeinfo(answers);
}

static void wait_for(struct fid *fid)
{
	STEP(fi_control(fid, FI_GETWAIT, &descriptors[waited_count].fd));
	descriptors[waited_count].events = POLLIN;
	waited[waited_count++] = fid;
}

static void open_side(struct side *side)
{
	struct fi_cq_attr cq_attr = { .size = 4,
				      .format = FI_CQ_FORMAT_MSG,
				      .wait_obj = FI_WAIT_FD };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };

	STEP(fi_domain(fabric, info, &side->domain, NULL));
	STEP(fi_cq_open(side->domain, &cq_attr, &side->cq, NULL));
	STEP(fi_cntr_open(side->domain, &(struct fi_cntr_attr){ 0 }, &side->counter, NULL));
	STEP(fi_mr_reg(side->domain, side->buf, LONGEST, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY,
		       0, &side->mr, NULL));
	wait_for(&side->cq->fid);
	if (eq)
		return;
	STEP(fi_av_open(side->domain, &av_attr, &side->av, NULL));
	open_endpoint(side, info);
}

static int insert(struct fid_av *av, const void *name, fi_addr_t *addr)
{
	int err = 0, ret = fi_av_insert(av, info->addr_format == FI_ADDR_STR ? &name : name, 1,
					addr, FI_SYNC_ERR, &err);

	return ret ? ret : -err;
}

/* Both vectors get both names, in one order. */
static void introduce(void)
{
	for (int i = 0; i < 4; i++) {
		char name[256];

		STEP(fi_getname(&sides[i / 2].ep->fid, name, &(size_t){ sizeof(name) }));
		STEP(insert(sides[i % 2].av, name, &sides[!(i / 2)].peer));
	}
}

static void listen_for_calls(void)
{
	STEP(fi_eq_open(fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_FD }, &eq, NULL));
	wait_for(&eq->fid);
	STEP(fi_passive_ep(fabric, info, &pep, NULL));
	STEP(fi_pep_bind(pep, &eq->fid, 0));
	STEP(fi_listen(pep));
}

static void close_side(struct side *side)
{
	void *objects[] = { side->ep, side->mr, side->counter, side->cq, side->av, side->domain };

	for (size_t i = 0; i < COUNT(objects); i++)
		close_object(objects[i]);
}

static void expect_event(uint32_t wanted)
{
	struct fi_eq_entry entry;
	uint32_t kind;

	require(fi_eq_read(eq, &kind, &entry, sizeof(entry), 0) > 0 && kind == wanted);
	require(fi_eq_read(eq, &kind, &entry, sizeof(entry), 0) == -FI_EAGAIN);
}

/* A call that succeeds must have its event, and one that fails must have none. */
static void make_events(void)
{
	struct side *side = memset(near, 0, offsetof(struct side, buf));
	struct sockaddr_in group = { AF_INET, htons(7471), { htonl(0xef000001) }, { 0 } };
	struct fid_mc *member;

	STEP(fi_eq_open(fabric, &(struct fi_eq_attr){ 0 }, &eq, NULL));
	STEP(fi_domain(fabric, info, &side->domain, NULL));
	STEP(fi_domain_bind(side->domain, &eq->fid, WEFT_REG_MR));
	STEP(fi_mr_reg(side->domain, side->buf, 1, FI_REMOTE_READ, 0, KEY, 0, &side->mr, NULL));
	expect_event(FI_MR_COMPLETE);
	STEP(fi_av_open(side->domain, &(struct fi_av_attr){ .flags = FI_EVENT }, &side->av, NULL));
	STEP(fi_av_bind(side->av, &eq->fid, 0));
	STEP(fi_av_insert(side->av, NULL, 0, NULL, 0, NULL));
	expect_event(FI_AV_COMPLETE);
	STEP(fi_cq_open(side->domain, &(struct fi_cq_attr){ 0 }, &side->cq, NULL));
	STEP(fi_endpoint(side->domain, info, &side->ep, NULL));
	STEP(fi_ep_bind(side->ep, &eq->fid, 0));
	STEP(fi_ep_bind(side->ep, &side->av->fid, 0));
	STEP(fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV));
	STEP(fi_enable(side->ep));
	STEP(fi_join(side->ep, &group, 0, &member, NULL));
	expect_event(FI_JOIN_COMPLETE);
	close_object(member);
	close_side(side);
	close_object(eq);
}

/* What only some programs open: a progress thread, a named vector, and a scalable endpoint. */
static void open_the_rest(void)
{
	struct side *side = memset(near, 0, offsetof(struct side, buf));
	struct fid_ep *contexts[2];
	char name[32];

	snprintf(name, sizeof(name), "shortage-%d", getpid());
	info->domain_attr->data_progress = FI_PROGRESS_AUTO;
	STEP(fi_domain(fabric, info, &side->domain, NULL));
	STEP(fi_av_open(side->domain, &(struct fi_av_attr){ .name = name, .count = 16 }, &side->av,
			NULL));
	if (is(FI_EP_RDM)) {
		STEP(fi_scalable_ep(side->domain, info, &side->ep, NULL));
		STEP(fi_scalable_ep_bind(side->ep, &side->av->fid, 0));
		STEP(fi_tx_context(side->ep, 0, NULL, &contexts[0], NULL));
		STEP(fi_rx_context(side->ep, 0, NULL, &contexts[1], NULL));
		close_object(contexts[0]);
		close_object(contexts[1]);
	}
	close_side(side);
}

void scenario_run(const char *provider, enum fi_ep_type type)
{
	find_info(provider, type);
	STEP(fi_fabric(info->fabric_attr, &fabric, NULL));
	if (type == FI_EP_MSG)
		listen_for_calls();
	open_side(near);
	open_side(far);
	(eq ? connect_endpoints : introduce)();
	transfer_all();
	begin_step("fi_cq_sread()");
	require(fi_cq_sread(near->cq, &(struct fi_cq_msg_entry){ 0 }, 1, NULL, 1) == -FI_EAGAIN);
	close_side(near);
	close_side(far);
	close_object(pep);
	close_object(eq);
	if (type == FI_EP_DGRAM)
		make_events();
	if (type != FI_EP_MSG)
		open_the_rest();
	close_object(fabric);
	fi_freeinfo(info);
}
