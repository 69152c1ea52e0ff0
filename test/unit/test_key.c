/* SPDX-License-Identifier: BSD-2-Clause */
/* Who may talk: the job key, shm's check of the user, and the memory that a peer reaches. */
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

#include <rdma/fi_rma.h>

#include "src/engine/conn/conn.h"
#include "test/unit/nodes.h"
#include "test/unit/pipe_link.h"
#include "util/post/post.h"

#define NOBODY 65534

static char heard[2][8];

static void speak(struct node *from)
{
	struct node *to = from == caller ? called : caller;

	memset(heard[to - nodes], 0, sizeof(heard[0]));
	if (to->ep)
		assert_ok(fi_recv(to->ep, heard[to - nodes], sizeof(heard[0]), NULL, FI_ADDR_UNSPEC,
				  NULL));
	assert_ok(fi_send(from->ep, "hello", sizeof("hello"), NULL, 0, NULL));
}

static void require_heard(void)
{
	assert_ok(outcome(caller));
	assert_ok(outcome(called));
	assert_string_equal(heard[1], "hello");
}

/* From the reference vectors: the key is the bytes 0 to 15, and a message counts from 0 too. */
static void siphash_gives_the_published_values(void **state)
{
	static const uint64_t key[] = { 0x0706050403020100, 0x0f0e0d0c0b0a0908 };
	static const uint64_t vectors[][2] = {
		{ 0, 0x726fdb47dd0e0e31 },  { 1, 0x74f839c593dc67fd },	{ 7, 0xab0200f58b01d137 },
		{ 8, 0x93f5f5799a932462 },  { 15, 0xa129ca6149be45e5 }, { 16, 0x3f2acc7f57c29bdb },
		{ 63, 0x958a324ceb064572 },
	};
	uint8_t message[64];

	for (size_t i = 0; i < sizeof(message); i++)
		message[i] = (uint8_t)i;
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(vectors); i++)
		assert_int_equal(weft_siphash(key, message, vectors[i][0]), vectors[i][1]);
}

static const struct meeting {
	struct keys caller, called;
	const char *fault;
} meetings[] = {
	{ { .ep = SECRET }, { .ep = SECRET }, NULL },
	{ { .domain = SECRET }, { .setting = SECRET }, NULL },
	{ { SECRET, OTHER, OTHER }, { NULL, SECRET, OTHER }, NULL },
	{ { .setting = SECRET }, { SECRET, OTHER, NULL }, NULL },
	{ { .ep = SECRET }, { .ep = OTHER }, "it has another job key" },
	{ { .setting = SECRET }, { .setting = SECRET "!" }, "it has another job key" },
	{ { SECRET, OTHER, NULL }, { .domain = OTHER }, "it has another job key" },
	{ { 0 }, { .domain = SECRET }, "it has a job key, and this endpoint has none" },
	{ { .setting = SECRET }, { 0 }, "it has no job key, and this endpoint has one" },
};

static void only_the_same_key_is_heard(void **state)
{
	static const char *const providers[] = { "weft",	"shm",	       "tcp",
						 "udp;ofi_rxd", "tcp;ofi_rxm", "ofi_mrail" };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(providers) * WEFT_ARRAY_SIZE(meetings); i++) {
		const struct meeting *meeting = &meetings[i % WEFT_ARRAY_SIZE(meetings)];

		pair_open(providers[i / WEFT_ARRAY_SIZE(meetings)], meeting->caller,
			  meeting->called);
		speak(caller);
		if (meeting->fault) {
			assert_int_equal(outcome(caller), FI_EKEYREJECTED);
			assert_contains(cause, meeting->fault);
			assert_string_equal(heard[1], "");
		} else {
			require_heard();
		}
		close_nodes(state);
	}
}

/* Return the event's kind, or its error negated. */
static int next_event(struct node *node, struct fi_info **info)
{
	struct fi_eq_err_entry error = { .err_data = cause, .err_data_size = sizeof(cause) };
	struct node *other = node == caller ? called : caller;
	uint64_t room[64];
	uint32_t kind;
	ssize_t ret;

	while ((ret = fi_eq_read(node->eq, &kind, room, sizeof(room), 0)) == -FI_EAGAIN) {
		fi_eq_read(other->eq, &kind, room, sizeof(room), FI_PEEK);
		drive();
	}
	if (ret == -FI_EAVAIL && fi_eq_readerr(node->eq, &error, 0) > 0)
		return -error.err;
	if (info)
		memcpy(info, (char *)room + offsetof(struct fi_eq_cm_entry, info), sizeof(void *));
	return (int)kind;
}

static void call(const struct meeting *meeting)
{
	node_open(caller, "tcp", FI_EP_MSG, meeting->caller);
	node_open(called, "tcp", FI_EP_MSG, meeting->called);
	assert_ok(fi_connect(caller->ep, &called->name, "private", sizeof("private")));
}

static void only_the_same_key_brings_a_connection_request(void **state)
{
	for (const struct meeting *at = meetings; at < meetings + WEFT_ARRAY_SIZE(meetings); at++) {
		struct fi_info *request;
		uint64_t room[64];

		call(at);
		if (at->fault) {
			assert_returns(next_event(caller, NULL), -FI_EKEYREJECTED);
			assert_contains(cause, at->fault);
			assert_returns(fi_eq_read(called->eq, &(uint32_t){ 0 }, room, sizeof(room),
						  0),
				       -FI_EAGAIN);
		} else {
			assert_returns(next_event(called, &request), FI_CONNREQ);
			open_endpoint(called, request);
			weft_info_free(request);
			assert_ok(fi_accept(called->ep, NULL, 0));
			assert_returns(next_event(caller, NULL), FI_CONNECTED);
			speak(caller);
			require_heard();
		}
		close_nodes(state);
	}
}

static void an_endpoint_with_another_key_cannot_accept(void **state)
{
	struct fi_info *request = NULL;
	struct fid_ep *ep;

	call(&meetings[0]);
	assert_returns(next_event(called, &request), FI_CONNREQ);
	if (!request)
		return; /* The analyser does not know that the assertion ends the test. */
	give_key(&request->ep_attr->auth_key, &request->ep_attr->auth_key_size, OTHER);
	assert_returns(fi_endpoint(called->fixture.domain, request, &ep, NULL), -FI_EKEYREJECTED);
	assert_ok(fi_reject(called->pep, request->handle, NULL, 0));
	weft_info_free(request);
	assert_returns(next_event(caller, NULL), -FI_ECONNREFUSED);
}

static void keys_are_offered_only_where_they_are_kept(void **state)
{
	struct fi_info *hints = hints_for("udp;^ofi_rxd"), *info;
	struct fid_ep *ep;

	give_key(&hints->ep_attr->auth_key, &hints->ep_attr->auth_key_size, SECRET);
	assert_returns(getinfo(FI_VERSION(1, 17), hints, &info), -FI_ENODATA);
	weft_info_free(hints);
	node_open(caller, "tcp", FI_EP_RDM, (struct keys){ 0 });
	info = caller->fixture.info;
	assert_int_equal(info->ep_attr->auth_key_size + info->domain_attr->auth_key_size, 0);
	info->ep_attr->auth_key_size = 8;
	assert_returns(fi_endpoint(caller->fixture.domain, info, &ep, NULL), -FI_EINVAL);
	assert_contains(take_log(NULL), "an auth_key_size, and no auth_key");
}

static void calls_cross_on_an_awkward_link(void **state)
{
	setenv("FI_WEFT_AUTH_KEY", SECRET, 1);
	for_each_seed(500) {
		for (uint64_t i = 0; i < 2; i++) {
			struct fixture *fixture = &nodes[i].fixture;

			fixture->info = weft_info_alloc();
			assert_ok(weft_fabric_open(&weft_transfer_ops, &pipe_provider, "pipe",
						   FI_VERSION(1, 17), &fixture->fabric, NULL));
			assert_ok(
				fi_domain(fixture->fabric, fixture->info, &fixture->domain, NULL));
			open_queues(&nodes[i]);
			open_endpoint(&nodes[i], fixture->info);
			meet(&nodes[i], &(uint64_t){ 2 - i });
		}
		speak(caller);
		for (size_t rounds = draw(12); rounds--;)
			drive();
		speak(called);
		assert_ok(outcome(caller) | outcome(called));
		require_heard();
		assert_string_equal(heard[0], "hello");
		assert_string_equal(take_log(NULL), "");
		close_nodes(state);
	}
}

static void drive_alone(struct node *node, uint64_t time)
{
	for (uint64_t end = weft_now() + time, calls = 0; calls < 10 || weft_now() < end; calls++)
		fi_cq_read(node->cq, NULL, 0);
}

static void ends_that_poll_less_often_than_the_timeout_connect(void **state)
{
	setenv("FI_WEFT_TIMEOUT_MS", "100", 1);
	pair_open("tcp", meetings[0].caller, meetings[0].called);
	unsetenv("FI_WEFT_TIMEOUT_MS");
	speak(caller);
	for (int i = 0; i < 3; i++) {
		drive_alone(called, 110 * WEFT_MSEC);
		drive_alone(caller, 0);
	}
	assert_int_equal(
		conn_state(((struct conn_ep *)weft_handle_of(caller->ep)->portal->impl)->table[0]),
		CONN_ESTABLISHED);
	require_heard();
}

/* Have the caller dial a socket of the test's, and return the test's end. */
static int be_called(void)
{
	struct sockaddr_in name = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } };
	int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), fd;

	assert_ok(bind(listener, (struct sockaddr *)&name, sizeof(name)) || listen(listener, 1));
	assert_ok(getsockname(listener, (struct sockaddr *)&name, &(socklen_t){ sizeof(name) }));
	node_open(caller, "tcp", FI_EP_RDM, meetings[0].caller);
	meet(caller, &name);
	speak(caller);
	while ((fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) < 0)
		drive();
	close(listener);
	return fd;
}

static int dial_called(void)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	assert_ok(connect(fd, (struct sockaddr *)&called->name, sizeof(struct sockaddr_in)));
	return fd;
}

static struct frame read_head(int fd)
{
	uint8_t head[FRAME_HEAD_SIZE];

	while (recv(fd, head, sizeof(head), MSG_PEEK | MSG_DONTWAIT) < (ssize_t)sizeof(head))
		drive();
	assert_returns(recv(fd, head, sizeof(head), 0), sizeof(head));
	return frame_unpack(head);
}

static void write_frame(int fd, uint32_t control, uint64_t word)
{
	uint8_t bytes[FRAME_HEAD_SIZE + 2] = { [FRAME_HEAD_SIZE] = 1 };
	size_t len = FRAME_HEAD_SIZE + frame_len(control);

	frame_pack(bytes, (struct frame){ control, WIRE_GREETING, word });
	assert_returns(send(fd, bytes, len, MSG_NOSIGNAL), len);
}

static void a_recorded_call_holds_no_key_and_cannot_be_played_again(void **state)
{
	uint8_t tapes[2][1024];
	size_t lens[2] = { 0 };
	int fds[2];

	node_open(called, "tcp", FI_EP_RDM, meetings[0].called);
	fds[0] = be_called();
	fds[1] = dial_called();
	for (size_t i = 0; !heard[1][0]; i = !i, drive()) {
		ssize_t len =
			recv(fds[i], tapes[i] + lens[i], sizeof(tapes[i]) - lens[i], MSG_DONTWAIT);

		if (len > 0)
			lens[i] += (size_t)send(fds[!i], tapes[i] + lens[i], (size_t)len, 0);
	}
	require_heard();
	assert_non_null(memmem(tapes[0], lens[0], "hello", 5)); /* Nothing is encrypted. */
	assert_true(!memmem(tapes[0], lens[0], "secret", 6) &&
		    !memmem(tapes[1], lens[1], "secret", 6));
	close(fds[0]);
	close(fds[1]);

	fds[1] = dial_called();
	assert_returns(send(fds[1], tapes[0], lens[0], 0), lens[0]);
	assert_int_equal(read_head(fds[1]).control, FRAME_CHALLENGE);
	assert_int_equal(read_head(fds[1]).word1, FI_EKEYREJECTED);
	close(fds[1]);
}

static void a_challenge_does_not_stand_for_a_proof(void **state)
{
	int fd;

	node_open(called, "tcp", FI_EP_RDM, meetings[0].called);
	fd = dial_called();
	write_frame(fd, FRAME_CHALLENGE, 1);
	write_frame(fd, FRAME_HELLO, 1);
	assert_int_equal(read_head(fd).control, FRAME_CHALLENGE);
	assert_int_equal(read_head(fd).word1, FI_EKEYREJECTED);
	close(fd);
}

/* It welcomes at once, or without a proof, or after handing the caller's own proof back. */
static void an_impostor_is_sent_no_message(void **state)
{
	for (int steps = 0; steps < 3; steps++) {
		int fd = be_called();
		uint64_t word = read_head(fd).word1;
		char rest[1024];
		ssize_t len;

		if (steps > 0) {
			write_frame(fd, FRAME_CHALLENGE, word);
			word = read_head(fd).word1;
		}
		if (steps > 1)
			write_frame(fd, FRAME_PROOF, word);
		write_frame(fd, frame_control(FRAME_WELCOME, 2), 1);
		assert_int_equal(outcome(caller), FI_EKEYREJECTED);
		assert_contains(cause, "it did not prove that it has the job key");
		len = recv(fd, rest, sizeof(rest), 0);
		assert_true(len <= 0 || !memmem(rest, (size_t)len, "hello", 5));
		close(fd);
		close_nodes(state);
	}
}

/* A socket has the user that listened or connected, and each side compares that with its own. */
static void shm_is_refused_by_either_side_to_another_user(void **state)
{
	for (int caller_notices = 0; caller_notices < 2; caller_notices++) {
		if (geteuid() || seteuid(NOBODY))
			skip(); /* Only root can be two users. */
		pair_open("shm", (struct keys){ 0 }, (struct keys){ 0 });
		assert_ok(caller_notices ? seteuid(0) : 0);
		speak(caller);
		assert_ok(seteuid(0));
		assert_int_equal(outcome(caller), FI_EACCES);
		assert_contains(take_log(NULL), "no memory is shared with a peer of user 65534");
		assert_string_equal(heard[1], "");
		close_nodes(state);
	}
}

static void peers_reach_only_what_is_registered_for_them(void **state)
{
	static const struct attempt {
		struct keys target;
		bool in_other_domain;
		uint64_t access, addr;
		int read_err, write_err;
	} attempts[] = {
		{ { .domain = SECRET }, false, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0 },
		{ { .ep = SECRET }, false, FI_REMOTE_READ, 0, 0, FI_EACCES },
		{ { .ep = SECRET }, false, FI_REMOTE_WRITE, 0, FI_EACCES, 0 },
		{ { .ep = SECRET }, false, FI_READ | FI_WRITE, 0, FI_ENOKEY, FI_ENOKEY },
		{ { .ep = SECRET },
		  true,
		  FI_REMOTE_READ | FI_REMOTE_WRITE,
		  0,
		  FI_ENOKEY,
		  FI_ENOKEY },
		{ { .ep = SECRET },
		  false,
		  FI_REMOTE_READ | FI_REMOTE_WRITE,
		  1,
		  FI_EFAULT,
		  FI_EFAULT },
		{ { .ep = SECRET },
		  false,
		  FI_REMOTE_READ | FI_REMOTE_WRITE,
		  UINT64_MAX,
		  FI_EFAULT,
		  FI_EFAULT },
		{ { SECRET, OTHER, NULL },
		  false,
		  FI_REMOTE_READ | FI_REMOTE_WRITE,
		  0,
		  FI_EACCES,
		  FI_EACCES },
	};
	static const char *const providers[] = { "shm", "tcp", "tcp;ofi_rxm" };
	static char memory[200000], buf[sizeof(memory)]; /* Long enough for a window. */

	for (size_t i = 0; i < 2 * WEFT_ARRAY_SIZE(providers) * WEFT_ARRAY_SIZE(attempts); i++) {
		const struct attempt *attempt = &attempts[i / 2 % WEFT_ARRAY_SIZE(attempts)];
		size_t len = i % 2 ? sizeof(memory) : 8;
		struct fid_mr *mr;

		pair_open(providers[i / 2 / WEFT_ARRAY_SIZE(attempts)], meetings[0].caller,
			  attempt->target);
		assert_ok(fi_mr_reg((attempt->in_other_domain ? caller : called)->fixture.domain,
				    memset(memory, 'm', len), len, attempt->access, 0, 7, 0, &mr,
				    NULL));
		assert_ok(fi_read(caller->ep, memset(buf, 0, len), len, NULL, 0, attempt->addr, 7,
				  NULL));
		assert_int_equal(outcome(caller), attempt->read_err);
		assert_true(attempt->read_err ? weft_is_zero(buf, len) : buf[len - 1] == 'm');
		assert_ok(fi_write(caller->ep, memset(buf, 'w', len), len, NULL, 0, attempt->addr,
				   7, NULL));
		assert_int_equal(outcome(caller), attempt->write_err);
		assert_int_equal(!memchr(memory, 'w', len), !!attempt->write_err);
		assert_ok(fi_close(&mr->fid));
		close_nodes(state);
	}
}

#define node_test(function) cmocka_unit_test_teardown(function, close_nodes)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(siphash_gives_the_published_values),
		node_test(only_the_same_key_is_heard),
		node_test(only_the_same_key_brings_a_connection_request),
		node_test(an_endpoint_with_another_key_cannot_accept),
		node_test(keys_are_offered_only_where_they_are_kept),
		node_test(calls_cross_on_an_awkward_link),
		node_test(ends_that_poll_less_often_than_the_timeout_connect),
		node_test(a_recorded_call_holds_no_key_and_cannot_be_played_again),
		node_test(a_challenge_does_not_stand_for_a_proof),
		node_test(an_impostor_is_sent_no_message),
		node_test(shm_is_refused_by_either_side_to_another_user),
		node_test(peers_reach_only_what_is_registered_for_them),
	};

	setenv("FI_UDP_IFACE", "lo", 1);
	setenv("FI_OFI_MRAIL_ADDR", "127.0.0.1,127.0.0.2", 1);
	setenv("FI_WEFT_LINGER_MS", "0", 1);
	return cmocka_run_group_tests_name("key", tests, NULL, NULL);
}
