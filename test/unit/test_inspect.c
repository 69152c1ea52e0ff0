/* SPDX-License-Identifier: BSD-2-Clause */
/* What an endpoint tells weft-top, and whom. */
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "src/engine/engine.h"
#include "test/unit/nodes.h"

#define NOBODY 65534
#define FEW_DESCRIPTORS 128
#define PAYLOAD "a private payload"

static const struct keys keyed = { .setting = SECRET };
static uint64_t answer[SNAPSHOT_MAX / sizeof(uint64_t)];
static struct snapshot_head *const head = (void *)answer;

static struct engine *engine_at(const struct node *node)
{
	return engine_of(weft_handle_of(node->ep)->portal->ep->impl);
}

static int connect_to(const struct node *node)
{
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	struct sockaddr_storage address;
	socklen_t len = sizeof(address);

	if (getsockname(engine_at(node)->inspect.listener.base.watch.fd, (void *)&address, &len) ||
	    connect(fd, (void *)&address, len))
		return -1;
	return fd;
}

static void request(int fd, uint32_t magic, uint32_t version)
{
	send(fd, &(struct inquiry_request){ magic, version, INQUIRE_PEERS },
	     sizeof(struct inquiry_request), MSG_NOSIGNAL);
}

/* Return the length of the answer, which is 0 if the endpoint has hung up. */
static size_t read_answer(int fd)
{
	size_t done = 0;

	while (done < sizeof(head->prefix) || done < head->prefix.len) {
		ssize_t len = recv(fd, (char *)answer + done, sizeof(answer) - done, MSG_DONTWAIT);

		if (!len || (len < 0 && errno != EAGAIN))
			return done;
		done += len < 0 ? 0 : (size_t)len;
		drive();
	}
	return done;
}

static size_t ask_here(const struct node *node)
{
	int fd = connect_to(node);
	size_t len;

	request(fd, SNAPSHOT_MAGIC, SNAPSHOT_VERSION);
	len = read_answer(fd);
	close(fd);
	assert_in_range(len, sizeof(*head), SNAPSHOT_MAX);
	return len;
}

static const struct snapshot_entry *entries(void)
{
	return (void *)((char *)(head + 1) + head->link_count * sizeof(struct snapshot_link) +
			head->peer_count * sizeof(struct snapshot_peer) +
			head->path_count * sizeof(struct snapshot_path));
}

static void inject(const char *payload, uint64_t tag)
{
	ssize_t ret;

	while ((ret = fi_tinject(caller->ep, payload, strlen(payload), 0, tag)) == -FI_EAGAIN)
		drive();
	assert_ok(ret);
}

static void await_unexpected(size_t count)
{
	while (engine_at(called)->msg.count < count)
		drive();
}

static void a_snapshot_has_the_queues_and_no_payload_or_key(void **state)
{
	struct job_key key = auth_digest(SECRET, strlen(SECRET));
	char room[40];
	size_t len;

	pair_open("weft", keyed, keyed);
	for (int i = 0; i < 3; i++)
		inject(PAYLOAD, 7);
	assert_ok(fi_trecv(called->ep, room, sizeof(room), NULL, FI_ADDR_UNSPEC, 8, 0x30, NULL));
	await_unexpected(3);
	len = ask_here(called);
	assert_int_equal(head->pid, getpid());
	assert_string_equal(head->provider, "weft");
	assert_int_equal(head->receives, 1);
	assert_int_equal(head->unexpected, 3);
	assert_int_equal(head->entry_count, 2);
	assert_memory_equal(
		entries(),
		((struct snapshot_entry[]){
			{ 8, 0x30, 0, sizeof(room), 1, NO_PEER, ENTRY_RECEIVE, true, 0, { 0 } },
			{ 7, 0, 0, strlen(PAYLOAD), 3, 0, ENTRY_MESSAGE, true, 0, { 0 } } }),
		2 * sizeof(struct snapshot_entry));
	assert_null(memmem(answer, len, "private", strlen("private")));
	assert_null(memmem(answer, len, "secret", strlen("secret")));
	assert_null(memmem(answer, len, key.words, sizeof(*key.words)));
	ask_here(caller);
	assert_int_equal(head->sizes[4], 3);
	assert_int_equal(((struct snapshot_peer *)entries() - 1)->sent_bytes, 3 * strlen(PAYLOAD));
}

static void a_million_messages_are_summed_up(void **state)
{
	assert_ok(setenv("FI_WEFT_UNEXPECTED_MAX", "1G", 1));
	pair_open("shm", keyed, keyed);
	unsetenv("FI_WEFT_UNEXPECTED_MAX");
	for (uint64_t tag = 0; tag < 1000000; tag++)
		inject("", tag);
	await_unexpected(1000000);
	assert_in_range(ask_here(called), 0, 32768);
	assert_int_equal(head->unexpected, 1000000);
	assert_true(head->flags & SNAPSHOT_IS_PARTIAL);
	assert_int_equal(entries()->tag, 0);
}

/* Each asks for more than its socket holds, or stops in mid-request. */
static void clients_that_stall_hold_up_nothing(void **state)
{
	struct pollfd clients[3 * CLIENTS_MAX];

	pair_open("weft", keyed, keyed);
	for (uint64_t tag = 0; tag < SNAPSHOT_ENTRIES_OF_A_KIND; tag++)
		inject("", tag);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(clients); i++) {
		clients[i] = (struct pollfd){ connect_to(called), 0, 0 };
		for (size_t k = 0; k < i % 2 * 100; k++)
			request(clients[i].fd, SNAPSHOT_MAGIC, SNAPSHOT_VERSION);
		assert_returns(write(clients[i].fd, "p", 1), 1);
	}
	for (uint64_t end = weft_now() + 20 * WEFT_MSEC; weft_now() < end;)
		drive();
	inject("", 0);
	await_unexpected(SNAPSHOT_ENTRIES_OF_A_KIND + 1);
	ask_here(called);
	assert_int_equal(poll(clients, WEFT_ARRAY_SIZE(clients), 0), 2 * CLIENTS_MAX + 1);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(clients); i++)
		close(clients[i].fd);
}

static void a_wrong_request_gets_no_snapshot(void **state)
{
	int fd;

	pair_open("tcp", keyed, keyed);
	request(fd = connect_to(called), SNAPSHOT_MAGIC + 1, SNAPSHOT_VERSION);
	assert_int_equal(read_answer(fd), 0);
	close(fd);
	request(fd = connect_to(called), SNAPSHOT_MAGIC, SNAPSHOT_VERSION + 1);
	assert_int_equal(read_answer(fd), sizeof(head->prefix));
	assert_int_equal(head->prefix.err, EPROTONOSUPPORT);
	close(fd);
}

static void another_user_gets_no_answer(void **state)
{
	int fd;

	pair_open("tcp", keyed, keyed);
	if (geteuid() || seteuid(NOBODY)) {
		print_message("only root can become another user\n");
		skip();
	}
	fd = connect_to(called);
	assert_ok(seteuid(0));
	assert_in_range(fd, 0, INT32_MAX);
	request(fd, SNAPSHOT_MAGIC, SNAPSHOT_VERSION);
	assert_int_equal(read_answer(fd), 0);
	close(fd);
}

static void connected_endpoints_answer_together(void **state)
{
	node_open(caller, "tcp", FI_EP_MSG, keyed);
	ask_here(caller);
	assert_true(head->flags & SNAPSHOT_IS_CONNECTED_TYPE);
}

/* Return 0 with the snapshot in the answer, or the error. */
static int inquire(const char *key)
{
	const struct fi_info *info = called->fixture.info;
	struct weft_own_wish wish = { info->fabric_attr->prov_name, info->addr_format, key,
				      INQUIRY_OPS };
	const struct inquiry_ops *ops;
	struct weft_own_endpoint own;
	struct iovec bytes;
	int ret;

	assert_ok(weft_core_own_open(&wish, &own));
	ops = own.ops;
	assert_ok(ops->ask(own.ep, &engine_at(called)->conn.name, INQUIRE_PEERS));
	do {
		fi_cq_read(own.cq, NULL, 0);
		drive();
		ret = ops->collect(own.ep, &engine_at(called)->conn.name, &bytes);
	} while (ret == -FI_EAGAIN || ret == -FI_EINPROGRESS);
	weft_core_own_close(&own);
	if (ret)
		return -ret;
	memcpy(answer, bytes.iov_base, bytes.iov_len);
	free(bytes.iov_base);
	assert_int_equal(head->prefix.len, bytes.iov_len);
	return 0;
}

static void add_statistic(const char *name, uint64_t value, void *sum)
{
	if (strstr(name, "connections") || strstr(name, "channels"))
		*(uint64_t *)sum += value;
}

static uint64_t count_connections(void)
{
	uint64_t sum = 0;

	stats_ops.read(called->ep, add_statistic, &sum);
	return sum;
}

/* The snapshot has many pieces. */
static void a_holder_of_the_key_is_answered_and_changes_nothing(void **state)
{
	static const char *const providers[] = { "weft",	"shm",	       "tcp",
						 "udp;ofi_rxd", "tcp;ofi_rxm", "ofi_mrail" };

	assert_ok(setenv("FI_OFI_MRAIL_ADDR", "127.0.0.1,127.0.0.2", 1));
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(providers); i++) {
		uint64_t connections;

		pair_open(providers[i], keyed, keyed);
		for (uint64_t tag = 0; tag < 400; tag++)
			inject("", tag);
		await_unexpected(400);
		connections = count_connections();
		for (int round = 0; round < 2; round++) {
			assert_ok(inquire(SECRET));
			assert_string_equal(head->provider, providers[i]);
			assert_int_equal(head->entry_count, 400);
			assert_int_equal(entries()[399].tag, 399);
			assert_int_equal(head->peer_count, 1);
		}
		if (i < 4) /* Under these layers, the channels are tcp's connected endpoints. */
			assert_int_equal(count_connections(), connections);
		close_nodes(state);
	}
}

static void nobody_else_is_answered_over_a_link(void **state)
{
	pair_open("tcp", keyed, keyed);
	assert_int_equal(inquire(OTHER), FI_EKEYREJECTED);
	assert_ok(unsetenv("FI_WEFT_AUTH_KEY"));
	assert_int_equal(inquire(NULL), FI_EKEYREJECTED);
	close_nodes(state);
	pair_open("tcp", (struct keys){ 0 }, (struct keys){ 0 });
	assert_int_equal(inquire(NULL), FI_EACCES);
}

/* The hard limit cannot be raised again, so this case is the last. */
static void an_endpoint_with_no_descriptor_left_says_so(void **state)
{
	int fd, spare[FEW_DESCRIPTORS], count = 0;

	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ FEW_DESCRIPTORS, FEW_DESCRIPTORS }));
	pair_open("tcp", keyed, keyed);
	fd = connect_to(called);
	while ((spare[count] = dup(fd)) >= 0)
		count++;
	assert_int_equal(read_answer(fd), sizeof(head->prefix));
	assert_int_equal(head->prefix.err, FI_EMFILE);
	while (count)
		close(spare[--count]);
	close(fd);
}

#define node_test(function) cmocka_unit_test_teardown(function, close_nodes)

int main(void)
{
	const struct CMUnitTest tests[] = {
		node_test(a_snapshot_has_the_queues_and_no_payload_or_key),
		node_test(a_million_messages_are_summed_up),
		node_test(clients_that_stall_hold_up_nothing),
		node_test(a_wrong_request_gets_no_snapshot),
		node_test(another_user_gets_no_answer),
		node_test(connected_endpoints_answer_together),
		node_test(a_holder_of_the_key_is_answered_and_changes_nothing),
		node_test(nobody_else_is_answered_over_a_link),
		node_test(an_endpoint_with_no_descriptor_left_says_so),
	};

	setenv("FI_WEFT_PROGRESS_THREAD", "no", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
