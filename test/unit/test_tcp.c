/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tcp link hands to the kernel, and the loop that it runs on. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdalign.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <weft/link.h>

#include "test/unit/unit.h"
#include "util/base/loop.h"

#define PAGE 4096
#define LEN 65536

static struct crowd pair;
static alignas(PAGE) char memory[LEN + PAGE];

static const void *watched;
static size_t place_in_write;
static size_t take_only; /* If not 0, the next write takes no more than this. */

ssize_t __real_sendmsg(int fd, const struct msghdr *message, int flags);
ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags);

ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags)
{
	for (size_t i = 0, place = 0; i < message->msg_iovlen; i++) {
		if (message->msg_iov[i].iov_base == watched)
			place_in_write = place;
		place += message->msg_iov[i].iov_len;
	}
	if (take_only) {
		size_t len = weft_min(take_only, message->msg_iov->iov_len);

		take_only = 0;
		return send(fd, message->msg_iov->iov_base, len, flags);
	}
	return __real_sendmsg(fd, message, flags);
}

/* Send @count messages in a burst, and check the last. */
static void pass(const char *from, size_t len, size_t count)
{
	static char to[LEN];

	for (size_t i = 0; i < count; i++) {
		assert_ok(fi_trecv(pair.eps[0], to, len, NULL, 1, 0, 0, NULL));
		assert_ok(fi_tsend(pair.eps[1], from, len, NULL, 0, 0, NULL));
	}
	crowd_complete(&pair, 2 * count);
	assert_memory_equal(to, from, len);
}

static int open_pair(void **state)
{
	crowd_open(&pair, "tcp", 2);
	for (size_t i = 0; i < sizeof(memory); i++)
		memory[i] = (char)(i % 251);
	for (int warming = 0; warming < 8; warming++) /* Until it has credit to be eager. */
		pass(memory, LEN, 1);
	return 0;
}

static int close_pair(void **state)
{
	crowd_close(&pair);
	return 0;
}

static void a_long_payload_never_lands_just_past_its_place_in_a_page(void **state)
{
	for (size_t offset = 0; offset < PAGE; offset += 8) {
		watched = memory + offset;
		place_in_write = 0;
		pass(watched, LEN, 1);
		assert_true(place_in_write);
		assert_not_in_range((place_in_write - offset) % PAGE, 1, 31);
	}
}

static void padding_that_is_cut_short_is_finished_first(void **state)
{
	for (size_t len = 1; len <= WEFT_PADDING_SIZE; len++) {
		take_only = len;
		pass(memory, LEN, 1);
		assert_int_equal(take_only, 0);
	}
}

static void a_connection_within_the_host_is_not_paced(void **state)
{
	size_t ends = 0;

	for (int fd = 0; fd < 256; fd++) {
		struct sockaddr_in peer = { 0 };
		char name[16] = "";

		if (getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) }) ||
		    peer.sin_addr.s_addr != htonl(INADDR_LOOPBACK) || peer.sin_family != AF_INET)
			continue;
		assert_ok(getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name,
				     &(socklen_t){ sizeof(name) - 1 }));
		assert_string_equal(name, "reno");
		ends++;
	}
	assert_true(ends >= 2);
}

static size_t answers, answers_at_deadline;

static void take_answer(struct weft_watch *watch, uint32_t events)
{
	answers += !eventfd_read(watch->fd, &(eventfd_t){ 0 });
}

static void note_deadline(struct weft_timer *timer)
{
	answers_at_deadline = answers;
}

static void every_waiting_answer_beats_a_deadline(void **state)
{
	struct weft_timer deadline = { .fire = note_deadline };
	struct weft_watch watches[300];
	struct weft_loop loop;

	assert_ok(weft_loop_init(&loop, &(struct weft_log){ "test", FI_LOG_CORE }));
	weft_timer_start(&loop, &deadline, 0);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(watches); i++) {
		watches[i] = (struct weft_watch){ .fd = eventfd(1, 0), .ready = take_answer };
		assert_ok(weft_loop_watch(&loop, &watches[i], EPOLLIN));
	}
	weft_loop_run(&loop, 1);
	assert_int_equal(answers_at_deadline, WEFT_ARRAY_SIZE(watches));
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(watches); i++)
		weft_loop_close_watch(&loop, &watches[i]);
	weft_loop_fini(&loop);
}

static int accepted_count;

static void count_accepted(struct weft_listener *listener, int fd)
{
	accepted_count++;
	close(fd);
}

/* Start a connect. Return whether it is made within @timeout. */
static bool connects(const struct sockaddr_in *to, int timeout, int *fd)
{
	*fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	assert_true(!connect(*fd, (const struct sockaddr *)to, sizeof(*to)) ||
		    errno == EINPROGRESS);
	return poll(&(struct pollfd){ *fd, POLLOUT, 0 }, 1, timeout);
}

/* A connection that the kernel took and then reset would pass for a death. Root stops as nobody. */
static void a_stopped_listener_takes_no_new_connection(void **state)
{
	struct sockaddr_in name = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } };
	struct weft_listener listener = { .accepted = count_accepted };
	struct weft_log log = { "test", FI_LOG_CORE };
	struct weft_loop loop;
	bool is_root;
	int early, late;

	assert_int_equal(weft_loop_init(&loop, &log), 0);
	assert_int_equal(weft_listener_open(&listener, &loop, SOCK_STREAM, (struct sockaddr *)&name,
					    sizeof(name)),
			 0);
	assert_int_equal(getsockname(listener.watch.fd, (struct sockaddr *)&name,
				     &(socklen_t){ sizeof(name) }),
			 0);
	assert_true(connects(&name, -1, &early));
	assert_true(poll(&(struct pollfd){ listener.watch.fd, POLLIN, 0 }, 1, -1));
	is_root = !geteuid() && !seteuid(65534);
	weft_listener_stop(&listener);
	assert_true(!is_root || !seteuid(0));
	assert_false(connects(&name, 20, &late));
	weft_loop_run(&loop, 1);
	assert_int_equal(accepted_count, 1);
	weft_listener_close(&listener);
	weft_loop_fini(&loop);
	close(early);
	close(late);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_long_payload_never_lands_just_past_its_place_in_a_page),
		cmocka_unit_test(padding_that_is_cut_short_is_finished_first),
		cmocka_unit_test(a_connection_within_the_host_is_not_paced),
		cmocka_unit_test(every_waiting_answer_beats_a_deadline),
		cmocka_unit_test(a_stopped_listener_takes_no_new_connection),
	};

	setenv("FI_TCP_IFACE", "lo", 1);
	return cmocka_run_group_tests_name("tcp", tests, open_pair, close_pair);
}
