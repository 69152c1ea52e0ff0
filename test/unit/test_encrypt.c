/* SPDX-License-Identifier: BSD-2-Clause */
/* Encrypted channels, as seen by their two ends and by a relay between those. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdalign.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <weft/stats.h>

#include "prov/tcp/tls.h"
#include "src/engine/wire/frame.h"
#include "test/unit/nodes.h"
#include "test/unit/relay.h"
#include "util/info/net.h"

#define PAYLOAD "Attack at dawn, by the north gate. "
#define PRIVATE_DATA "The password is swordfish"
#define SHORT 100
#define LONG 600000

enum { AT_CALLER = 1, AT_CALLED = 2 };

static struct relay relay;
static char sent[LONG], received[LONG];
static int sees_distant; /* The sides to which the other has a distant address. */
static long loads, loads_allowed;
static int last_socket; /* That an endpoint has written to. */
static size_t send_max; /* If not 0, a write takes no more than this, and later ones nothing. */
static bool is_stopped_up;

bool __wrap_weft_net_is_distant(int fd, const union weft_sockaddr *peer, struct weft_subnet *last);
void __wrap_weft_path_beside_library(const char *name, char *path, size_t size);
const struct tls_ops *__real_tls_load(char fault[TLS_FAULT_MAX]);
const struct tls_ops *__wrap_tls_load(char fault[TLS_FAULT_MAX]);
ssize_t __real_send(int fd, const void *bytes, size_t len, int flags);
ssize_t __wrap_send(int fd, const void *bytes, size_t len, int flags);

bool __wrap_weft_net_is_distant(int fd, const union weft_sockaddr *peer, struct weft_subnet *last)
{
	return sees_distant & (peer ? AT_CALLER : AT_CALLED);
}

void __wrap_weft_path_beside_library(const char *name, char *path, size_t size)
{
	snprintf(path, size, BUILT_LIBRARIES "/%s", basename(name));
}

const struct tls_ops *__wrap_tls_load(char fault[TLS_FAULT_MAX])
{
	snprintf(fault, TLS_FAULT_MAX, "the test has taken the module away");
	return loads++ < loads_allowed ? __real_tls_load(fault) : NULL;
}

ssize_t __wrap_send(int fd, const void *bytes, size_t len, int flags)
{
	last_socket = fd;
	if (is_stopped_up) {
		errno = ENOBUFS;
		return -1;
	}
	is_stopped_up = send_max;
	return __real_send(fd, bytes, send_max ? weft_min(len, send_max) : len, flags);
}

static void drive_relay(void)
{
	relay_step(&relay);
}

static int reset(void **state)
{
	send_max = 0;
	is_stopped_up = false;
	also_drive = drive_relay;
	relay_close(&relay);
	close_nodes(state);
	sees_distant = 0;
	loads = 0;
	loads_allowed = INT32_MAX;
	return unsetenv("FI_WEFT_ENCRYPT");
}

struct statistic {
	const char *name;
	uint64_t value;
};

static void pick(const char *name, uint64_t value, void *arg)
{
	struct statistic *wanted = arg;

	if (!strcmp(name, wanted->name))
		wanted->value = value;
}

static uint64_t statistic(struct node *node, const char *name)
{
	struct statistic wanted = { name, UINT64_MAX };
	struct weft_stats_ops *stats;

	assert_ok(fi_open_ops(&node->ep->fid, WEFT_STATS_OPS, 0, (void **)&stats, NULL));
	stats->read(node->ep, pick, &wanted);
	assert_int_not_equal(wanted.value, UINT64_MAX);
	return wanted.value;
}

struct kind {
	const char *provider;
	enum fi_ep_type type;
	bool can_be_relayed; /* Its address is one socket's. */
};

static const struct kind rdm = { "tcp", FI_EP_RDM, true }, msg = { "tcp", FI_EP_MSG, true },
			 rxm = { "tcp;ofi_rxm", FI_EP_RDM, true },
			 weft = { "weft", FI_EP_RDM, false },
			 mrail = { "ofi_mrail", FI_EP_RDM, false };

struct side {
	const char *encrypt, *key;
};

static const struct side yes = { "yes", SECRET }, no = { "no", SECRET };

/* One has its key from the application and the other from the setting, which must agree. */
static void open_side(struct node *node, const struct kind *kind, struct side side)
{
	assert_ok(setenv("FI_WEFT_ENCRYPT", side.encrypt, 1));
	node_open(node, kind->provider, kind->type,
		  node == caller ? (struct keys){ .ep = side.key } :
				   (struct keys){ .setting = side.key });
}

static void aim_caller(const void *name)
{
	if (caller->av)
		meet(caller, name);
	else
		assert_ok(fi_connect(caller->ep, name, PRIVATE_DATA, sizeof(PRIVATE_DATA)));
}

static void open_both(const struct kind *kind, struct side of_caller, struct side of_called)
{
	open_side(caller, kind, of_caller);
	open_side(called, kind, of_called);
	if (kind->can_be_relayed)
		relay_open(&relay, &called->name);
	aim_caller(kind->can_be_relayed ? &relay.name.addr : &called->name);
}

/* Accept any request, until the caller is connected. Return its error, with the text in cause. */
static int await_connection(void)
{
	struct fi_eq_err_entry error = { .err_data = cause, .err_data_size = sizeof(cause) };
	alignas(struct fi_eq_cm_entry) uint8_t bytes[sizeof(struct fi_eq_cm_entry) + 64];
	struct fi_eq_cm_entry *entry = (void *)bytes;
	uint32_t event;
	ssize_t ret;

	while ((ret = fi_eq_read(caller->eq, &event, bytes, sizeof(bytes), 0)) == -FI_EAGAIN) {
		drive();
		if (!called->eq || fi_eq_read(called->eq, &event, bytes, sizeof(bytes), 0) < 0 ||
		    event != FI_CONNREQ)
			continue;
		assert_string_equal(entry->data, PRIVATE_DATA);
		open_endpoint(called, entry->info);
		assert_ok(fi_accept(called->ep, NULL, 0));
		weft_info_free(entry->info);
	}
	if (ret < 0)
		assert_true(fi_eq_readerr(caller->eq, &error, 0) > 0);
	return error.err;
}

static void post(size_t len)
{
	memset(received, 0, len);
	if (called->ep)
		assert_ok(fi_recv(called->ep, received, len, NULL, FI_ADDR_UNSPEC, NULL));
	assert_ok(fi_send(caller->ep, sent, len, NULL, 0, NULL));
}

/* Return the first error of either end. */
static int pass(size_t len)
{
	int err;

	post(len);
	err = outcome(caller);
	return err ? err : outcome(called);
}

static int make_contact(void)
{
	int err = caller->eq ? await_connection() : 0;

	return err ? err : pass(SHORT);
}

static const struct meeting {
	struct side caller, called;
	int sees_distant;
	int is_encrypted, err;
	const char *why;
	long failing_load; /* Counted from 1. */
} meetings[] = {
	{ .caller = { "auto", SECRET }, { "", SECRET } },
	{ .caller = { "no", SECRET }, { "no", SECRET }, AT_CALLER | AT_CALLED },
	{ .caller = { "auto", NULL }, { "auto", NULL }, AT_CALLER | AT_CALLED },
	{ .caller = { "yes", SECRET }, { " On ", SECRET }, 0, true },
	{ .caller = { "yes", SECRET }, { "AUTO", SECRET }, 0, true },
	{ .caller = { "auto", SECRET }, { "yes", SECRET }, 0, true },
	{ .caller = { "auto", SECRET }, { "auto", SECRET }, AT_CALLER, true },
	{ .caller = { "auto", SECRET }, { "auto", SECRET }, AT_CALLED, true },
	{ .caller = { "yes", SECRET }, { "no", SECRET }, .err = FI_EACCES, "is no there" },
	{ .caller = { "no", SECRET },
	  { "auto", SECRET },
	  AT_CALLED,
	  .err = FI_EACCES,
	  "is no here" },
	{ .caller = { "yes", SECRET },
	  { "yes", OTHER },
	  .err = FI_EKEYREJECTED,
	  "another job key" },
	{ .caller = { "auto", SECRET },
	  { "yes", OTHER },
	  .err = FI_EKEYREJECTED,
	  "another job key" },
	{ .caller = { "yes", SECRET },
	  { "auto", NULL },
	  .err = FI_EKEYREJECTED,
	  "it has no job key" },
	{ .caller = { "auto", NULL },
	  { "yes", SECRET },
	  .err = FI_EKEYREJECTED,
	  "endpoint has none" },
	{ .caller = { "auto", SECRET },
	  { "auto", SECRET },
	  AT_CALLED,
	  .err = FI_EACCES,
	  "not work here",
	  1 },
	{ .caller = { "auto", SECRET },
	  { "auto", SECRET },
	  AT_CALLED,
	  .err = FI_EACCES,
	  "not work there",
	  2 },
};

static void check_success(const struct meeting *meeting)
{
	assert_ok(pass(LONG));
	assert_memory_equal(received, sent, LONG);
	for (struct node *node = nodes; node < nodes + 2; node++) {
		assert_int_equal(!!statistic(node, "channels.encrypted"), meeting->is_encrypted);
		assert_int_equal(!statistic(node, "channels.unencrypted"), meeting->is_encrypted);
	}
	assert_int_equal(!!loads, meeting->is_encrypted);
	if (!relay.listener)
		return;
	assert_true(relay.capture[TO_ACCEPTOR].iov_len > LONG);
	assert_int_equal(relay_has_seen(&relay, PAYLOAD, 8), !meeting->is_encrypted);
	assert_int_equal(relay_has_seen(&relay, PRIVATE_DATA, 8),
			 !meeting->is_encrypted && caller->eq);
	assert_false(relay_has_seen(&relay, SECRET, 8));
}

static void hold_meetings(const struct kind *kind, size_t step_max)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(meetings); i++) {
		const struct meeting *meeting = &meetings[i];
		int err;

		sees_distant = meeting->sees_distant;
		loads_allowed = meeting->failing_load ? meeting->failing_load - 1 : INT32_MAX;
		open_both(kind, meeting->caller, meeting->called);
		relay.step_max = step_max;
		err = make_contact();
		relay.step_max = 0;
		if (err != meeting->err)
			fail_msg("%s, meeting %zu: %s: %s", kind->provider, i, weft_strerror(err),
				 cause);
		if (err) {
			assert_contains(cause, meeting->why);
			assert_false(relay_has_seen(&relay, PAYLOAD, 8));
			assert_false(meeting->caller.key &&
				     relay_has_seen(&relay, PRIVATE_DATA, 8));
		} else {
			check_success(meeting);
		}
		reset(NULL);
	}
}

static void if_either_wants_it_no_payload_shows(void **state)
{
	hold_meetings(&rdm, 0);
	hold_meetings(&msg, 0);
	hold_meetings(&rxm, 0);
}

static void the_same_holds_on_weft_and_mrail(void **state)
{
	hold_meetings(&mrail, 0);
	hold_meetings(&weft, 0);
}

static void the_negotiation_may_come_byte_by_byte(void **state)
{
	hold_meetings(&rdm, 1);
}

/* Change a byte in the middle of the next long message. Return as pass(). */
static int pass_changed(const struct kind *kind, struct side side)
{
	open_both(kind, side, side);
	assert_ok(make_contact());
	relay.change_at[TO_ACCEPTOR] = relay.pairs[0].passed[TO_ACCEPTOR] + LONG / 2;
	post(LONG);
	return outcome(called);
}

static void unencrypted_a_changed_byte_arrives(void **state)
{
	assert_ok(pass_changed(&rdm, no));
	assert_memory_not_equal(received, sent, LONG);
}

static void a_changed_record_is_sent_again_on_a_new_channel(void **state)
{
	for (int i = 0; i < 2; i++, reset(NULL)) {
		assert_ok(pass_changed(i ? &rxm : &rdm, yes));
		assert_memory_equal(received, sent, LONG);
		assert_ok(outcome(caller));
		assert_contains(take_log(NULL), "record was changed");
		assert_true(statistic(called, "connections.resumed"));
		assert_true(statistic(called, "channels.encrypted") >= 2);
		assert_false(statistic(called, "channels.unencrypted"));
		assert_false(relay_has_seen(&relay, PAYLOAD, 8));
	}
}

static void require_no_wrong_byte(size_t len)
{
	for (size_t i = 0; i < len; i++)
		if (received[i])
			assert_int_equal(received[i], sent[i]);
}

static void a_changed_record_ends_a_connected_endpoint(void **state)
{
	assert_int_equal(pass_changed(&msg, yes), FI_ECONNABORTED);
	assert_contains(cause, "record was changed");
	assert_int_equal(received[0], sent[0]);
	require_no_wrong_byte(LONG);
}

/* A record whose length has grown is waited for, so a relay that has changed one then hangs up. */
static void drive_and_hang_up(void)
{
	static int idle_steps;
	bool has_changed = false;

	for (int way = 0; way < 2; way++)
		has_changed |= relay.change_at[way] &&
			       relay.pairs[0].passed[way] >= relay.change_at[way];
	idle_steps = relay_step(&relay) || !has_changed ? 0 : idle_steps + 1;
	if (idle_steps > 1000)
		relay_cut(relay.pairs);
}

static void no_change_to_a_handshake_turns_encryption_off(void **state)
{
	static const struct side indifferent = { "auto", SECRET };
	size_t stride = getenv("WEFT_TEST_ALL") ? 1 : 13, failures = 0;

	for (size_t place = 0; place < 2000; place += stride, reset(NULL)) {
		bool is_demanded = place & 2;

		open_both(&rdm, is_demanded ? indifferent : yes, is_demanded ? yes : indifferent);
		also_drive = drive_and_hang_up;
		relay.change_at[place & 1] = 1 + place / 4;
		if (pass(SHORT))
			failures++;
		else
			assert_memory_equal(received, sent, SHORT);
		require_no_wrong_byte(SHORT);
		assert_false(relay_has_seen(&relay, PAYLOAD, 8));
	}
	assert_true(failures);
}

static int impostor, answered[RELAY_PAIRS_MAX];
static size_t answered_count;
static struct frame answer;

static void drive_impostor(void)
{
	int fd = accept(impostor, NULL, NULL);
	uint8_t head[FRAME_HEAD_SIZE];

	if (fd < 0)
		return;
	assert_true(answered_count < RELAY_PAIRS_MAX);
	answered[answered_count++] = fd;
	frame_pack(head, answer);
	assert_int_equal(write(fd, head, sizeof(head)), sizeof(head));
}

static void an_unencrypted_answer_only_ever_fails_with_its_reason(void **state)
{
	static const struct {
		struct frame frame;
		int err;
		const char *why;
	} answers[] = {
		{ { FRAME_WELCOME, WIRE_GREETING, 1 }, FI_EACCES, "answered unencrypted" },
		{ { FRAME_CHALLENGE, WIRE_GREETING, 1 }, FI_EACCES, "answered unencrypted" },
		{ { FRAME_REFUSE, WIRE_GREETING, FI_EMFILE }, FI_EMFILE, "ulimit -n" },
		{ { FRAME_REFUSE, WIRE_GREETING, ESHUTDOWN }, FI_ECONNREFUSED, "has closed" },
		{ { FRAME_REFUSE, WIRE_GREETING - 1, EPROTONOSUPPORT },
		  EPROTONOSUPPORT,
		  "version" },
	};
	union weft_sockaddr name;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(answers); i++, reset(NULL)) {
		impostor = listen_on_loopback(&name);
		answer = answers[i].frame;
		also_drive = drive_impostor;
		open_side(caller, &rdm, yes);
		aim_caller(&name);
		assert_int_equal(pass(SHORT), answers[i].err);
		assert_contains(cause, answers[i].why);
		while (answered_count)
			close(answered[--answered_count]);
		close(impostor);
	}
}

static void a_caller_of_another_version_is_told_this_one(void **state)
{
	static const enum frame_type firsts[] = { FRAME_PROOF, FRAME_CHALLENGE };

	open_side(called, &rdm, yes);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(firsts); i++) {
		int fd = socket(AF_INET, SOCK_STREAM, 0);
		uint8_t head[FRAME_HEAD_SIZE];

		frame_pack(head, (struct frame){ firsts[i], WIRE_GREETING + 1, 0 });
		assert_ok(
			connect(fd, (struct sockaddr *)&called->name, sizeof(struct sockaddr_in)));
		assert_int_equal(write(fd, head, sizeof(head)), sizeof(head));
		while (recv(fd, head, sizeof(head), MSG_DONTWAIT) != sizeof(head))
			drive();
		assert_int_equal(frame_unpack(head).word0, WIRE_GREETING);
		close(fd);
	}
}

/* Receive with no call at the caller. */
static void receive_alone(size_t len)
{
	assert_ok(fi_recv(called->ep, received, len, NULL, FI_ADDR_UNSPEC, NULL));
	while (fi_cq_read(called->cq, &(struct fi_cq_entry){ 0 }, 1) != 1) {
		assert_true(weft_now() < deadline);
		relay_step(&relay);
	}
	assert_memory_equal(received, sent, len);
}

static void injects_that_fill_the_socket_need_no_further_call(void **state)
{
	int fd, unacknowledged = 1;
	size_t count = 0;

	open_both(&msg, yes, yes);
	assert_ok(make_contact());
	assert_ok(fi_inject(caller->ep, sent, SHORT, 0));
	fd = last_socket;
	receive_alone(SHORT);
	assert_ok(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ 1 }, sizeof(int)));
	for (int i = 0; i < 16; i++) /* The link uses up the room that it knew of. */
		assert_ok(pass(LONG));
	while (!ioctl(fd, TIOCOUTQ, &unacknowledged) && unacknowledged)
		drive();
	assert_ok(setsockopt(fd, IPPROTO_TCP, TCP_CORK, &(int){ 1 }, sizeof(int)));
	while (!fi_inject(caller->ep, sent, 1000, 0))
		count++;
	assert_in_range(count, 1, 20); /* So it was the socket that ran out, and not the credit. */
	assert_ok(setsockopt(fd, IPPROTO_TCP, TCP_CORK, &(int){ 0 }, sizeof(int)));
	while (count--)
		receive_alone(1000);
}

static void a_send_completes_only_once_the_kernel_has_its_whole_record(void **state)
{
	open_both(&msg, yes, yes);
	assert_ok(make_contact());
	send_max = SHORT / 2;
	post(SHORT);
	for (int i = 0; i < 100; i++, drive())
		assert_returns(fi_cq_read(caller->cq, &(struct fi_cq_entry){ 0 }, 1), -FI_EAGAIN);
	assert_true(is_stopped_up);
	send_max = 0;
	is_stopped_up = false;
	assert_ok(outcome(caller));
	assert_ok(outcome(called));
	assert_memory_equal(received, sent, SHORT);
}

static void yes_withdraws_what_cannot_encrypt(void **state)
{
	static const struct {
		const char *provider;
		int ret;
	} asked[] = { { "udp", -FI_ENODATA }, { "udp;ofi_rxd", -FI_ENODATA }, { "shm", 0 } };

	assert_ok(setenv("FI_WEFT_ENCRYPT", "yes", 1));
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(asked); i++) {
		struct fi_info *hints = hints_for(asked[i].provider), *info = NULL;

		hints->ep_attr->type = FI_EP_UNSPEC;
		assert_returns(getinfo(FI_VERSION(1, 17), hints, &info), asked[i].ret);
		if (asked[i].ret)
			assert_contains(take_log(NULL), "it cannot encrypt");
		weft_info_free(hints);
		weft_info_free(info);
	}
}

static void yes_without_a_key_does_not_connect(void **state)
{
	open_both(&msg, (struct side){ "yes", NULL }, (struct side){ "auto", NULL });
	assert_int_equal(make_contact(), FI_EACCES);
	assert_contains(cause, "has no job key");
	assert_int_equal(relay.capture[TO_ACCEPTOR].iov_len, 0);
}

static void check_addresses(const char *list, bool is_public)
{
	char text[INET6_ADDRSTRLEN];

	for (int used; sscanf(list, "%45s%n", text, &used) == 1; list += used) {
		union weft_sockaddr sa = { .any.sa_family = strchr(text, ':') ? AF_INET6 :
										AF_INET };
		void *host = strchr(text, ':') ? (void *)&sa.in6.sin6_addr : &sa.in.sin_addr;

		assert_int_equal(inet_pton(sa.any.sa_family, text, host), 1);
		if (weft_sockaddr_is_public(&sa) != is_public)
			fail_msg("%s is misjudged", text);
	}
}

static void private_ranges_end_where_they_should(void **state)
{
	check_addresses("10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.2 169.254.0.1 "
			"172.16.0.0 172.31.255.255 192.168.255.1 240.0.0.1 ::1 fc00::1 fdff::1 "
			"fe80::1 fec0::1 ::ffff:10.0.0.1",
			false);
	check_addresses(
		"9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 128.0.0.1 169.255.0.1 "
		"172.15.255.255 172.32.0.0 192.169.0.1 198.18.0.1 2001:db8::1 fbff::1 a00::1 "
		"::ffff:198.18.0.1 64:ff9b::c612:1",
		true);
}

#define test(function) cmocka_unit_test_setup_teardown(function, reset, reset)

int main(void)
{
	const struct CMUnitTest tests[] = {
		test(if_either_wants_it_no_payload_shows),
		test(the_same_holds_on_weft_and_mrail),
		test(the_negotiation_may_come_byte_by_byte),
		test(unencrypted_a_changed_byte_arrives),
		test(a_changed_record_is_sent_again_on_a_new_channel),
		test(a_changed_record_ends_a_connected_endpoint),
		test(no_change_to_a_handshake_turns_encryption_off),
		test(an_unencrypted_answer_only_ever_fails_with_its_reason),
		test(a_caller_of_another_version_is_told_this_one),
		test(injects_that_fill_the_socket_need_no_further_call),
		test(a_send_completes_only_once_the_kernel_has_its_whole_record),
		test(yes_withdraws_what_cannot_encrypt),
		test(yes_without_a_key_does_not_connect),
		test(private_ranges_end_where_they_should),
	};

	for (size_t i = 0; i < sizeof(sent); i++)
		sent[i] = PAYLOAD[i % strlen(PAYLOAD)];
	/* The test alone drives both ends, and a close would wait for the relay. */
	setenv("FI_WEFT_PROGRESS_THREAD", "no", 1);
	setenv("FI_WEFT_LINGER_MS", "0", 1);
	setenv("FI_WEFT_LINKS", "tcp", 1);
	setenv("FI_OFI_MRAIL_ADDR", "127.0.0.1,127.0.0.2", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
