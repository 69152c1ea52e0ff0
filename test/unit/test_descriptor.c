/* SPDX-License-Identifier: BSD-2-Clause */
/* Making and receiving descriptors at the soft and the hard limit. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "test/unit/unit.h"

#define HARD_LIMIT 3000

static int taken[HARD_LIMIT], pair[2];
static size_t taken_count;

static rlim_t soft_limit(void)
{
	struct rlimit limit;

	assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
	return limit.rlim_cur;
}

static void set_soft_limit(rlim_t soft)
{
	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ soft, HARD_LIMIT }))
		skip(); /* The hard limit is too low. */
}

static int open_null(void)
{
	return open("/dev/null", O_RDONLY | O_CLOEXEC);
}

static void give_back(size_t count)
{
	while (count--)
		close(taken[--taken_count]);
}

static void take_all_but(size_t spare)
{
	for (int fd; (fd = open_null()) >= 0;)
		taken[taken_count++] = fd;
	give_back(spare);
}

static void send_two_descriptors(char byte)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))] = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ &byte, 1 },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct cmsghdr *rights = CMSG_FIRSTHDR(&message);

	*rights = (struct cmsghdr){ .cmsg_len = CMSG_LEN(2 * sizeof(int)),
				    .cmsg_level = SOL_SOCKET,
				    .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(rights), (int[]){ STDOUT_FILENO, STDERR_FILENO }, 2 * sizeof(int));
	assert_int_equal(sendmsg(pair[0], &message, 0), 1);
}

static void assert_receives_two(char byte)
{
	size_t count = 3;
	int fds[3];
	char got;

	assert_int_equal(weft_descriptors_receive(pair[1], &got, 1, fds, &count), 1);
	assert_int_equal(got, byte);
	assert_int_equal(count, 2);
	while (count--) {
		assert_int_equal(fcntl(fds[count], F_GETFD), FD_CLOEXEC);
		close(fds[count]);
	}
}

static void assert_receive_fails(size_t count, int err)
{
	int fds[2];

	assert_returns(weft_descriptors_receive(pair[1], &(char){ 0 }, 1, fds, &count), -1);
	assert_int_equal(errno, err);
	assert_int_equal(count, 0);
}

static void lasting_descriptors_take_low_numbers_last(void **state)
{
	size_t high = 0;
	int fd;

	set_soft_limit(FD_SETSIZE);
	while ((fd = weft_lasting_descriptor(open_null())) >= 0) {
		taken[taken_count++] = fd;
		high += fd >= FD_SETSIZE;
		assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
		if (!high)
			assert_int_equal(soft_limit(), FD_SETSIZE);
		if (fd >= FD_SETSIZE / 4 && fd < FD_SETSIZE)
			assert_int_equal(high, HARD_LIMIT - FD_SETSIZE);
	}
	assert_int_equal(errno, EMFILE);
	assert_int_equal(soft_limit(), HARD_LIMIT);
	assert_returns(open_null(), -1);
}

static void packets_keep_their_descriptors_at_the_soft_limit(void **state)
{
	set_soft_limit(FD_SETSIZE);
	send_two_descriptors('a');
	send_two_descriptors('b');
	take_all_but(1);
	assert_receives_two('a');
	assert_receives_two('b');
	assert_receive_fails(2, EAGAIN);
}

static void a_packet_that_does_not_fit_stays_queued(void **state)
{
	set_soft_limit(HARD_LIMIT);
	send_two_descriptors('a');
	take_all_but(1);
	assert_receive_fails(2, EMFILE);
	give_back(1);
	assert_receive_fails(1, EMSGSIZE);
	assert_receives_two('a');
}

static int setup(void **state)
{
	return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair);
}

static int teardown(void **state)
{
	give_back(taken_count);
	return close(pair[0]) | close(pair[1]);
}

#define limit_test(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		limit_test(lasting_descriptors_take_low_numbers_last),
		limit_test(packets_keep_their_descriptors_at_the_soft_limit),
		limit_test(a_packet_that_does_not_fit_stays_queued),
	};

	return cmocka_run_group_tests_name("descriptor", tests, NULL, NULL);
}
