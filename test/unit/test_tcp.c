/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tcp link hands to the kernel. */
#include <stdalign.h>
#include <sys/socket.h>

#include "test/unit/unit.h"

#define PAGE 4096
#define LEN 65536

static struct fixture fixture;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *eps[2];
static alignas(PAGE) char memory[LEN + PAGE];

static const void *watched;
static size_t place_in_write, writes;

ssize_t __real_sendmsg(int fd, const struct msghdr *message, int flags);
ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags);

ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags)
{
	for (size_t i = 0, place = 0; i < message->msg_iovlen; i++) {
		if (message->msg_iov[i].iov_base == watched)
			place_in_write = place;
		place += message->msg_iov[i].iov_len;
	}
	writes++;
	return __real_sendmsg(fd, message, flags);
}

/* Send @count messages in a burst, and check the last. */
static void pass(const char *from, size_t len, int count)
{
	static char to[LEN];
	uint64_t deadline = weft_now() + 20 * WEFT_SEC;

	for (int i = 0; i < count; i++) {
		assert_ok(fi_trecv(eps[0], to, len, NULL, 1, 0, 0, NULL));
		assert_ok(fi_tsend(eps[1], from, len, NULL, 0, 0, NULL));
	}
	for (int left = 2 * count; left;) {
		ssize_t ret = fi_cq_read(cq, &(struct fi_cq_entry){ 0 }, 1);

		assert_true((ret == 1 || ret == -FI_EAGAIN) && weft_now() < deadline);
		left -= ret == 1;
	}
	assert_memory_equal(to, from, len);
}

static int open_pair(void **state)
{
	fixture = fixture_open("tcp", FI_VERSION(1, 17), FI_THREAD_DOMAIN);
	assert_ok(fi_av_open(fixture.domain, &(struct fi_av_attr){ 0 }, &av, NULL));
	assert_ok(fi_cq_open(fixture.domain, &(struct fi_cq_attr){ 0 }, &cq, NULL));
	for (size_t i = 0; i < 2; i++) {
		struct sockaddr_storage name;

		assert_ok(fi_endpoint(fixture.domain, fixture.info, &eps[i], NULL));
		assert_ok(fi_ep_bind(eps[i], &av->fid, 0));
		assert_ok(fi_ep_bind(eps[i], &cq->fid, FI_SEND | FI_RECV));
		assert_ok(fi_enable(eps[i]));
		assert_ok(fi_getname(&eps[i]->fid, &name, &(size_t){ sizeof(name) }));
		assert_int_equal(fi_av_insert(av, &name, 1, NULL, 0, NULL), 1);
	}
	for (size_t i = 0; i < sizeof(memory); i++)
		memory[i] = (char)(i % 251);
	for (int warming = 0; warming < 8; warming++) /* Until it has credit to be eager. */
		pass(memory, LEN, 1);
	return 0;
}

static int close_pair(void **state)
{
	for (size_t i = 0; i < 2; i++)
		assert_ok(fi_close(&eps[i]->fid));
	assert_ok(fi_close(&cq->fid));
	assert_ok(fi_close(&av->fid));
	fixture_close(&fixture);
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

static void a_burst_shares_its_writes(void **state)
{
	writes = 0;
	pass(memory, 5000, 10);
	assert_in_range(writes, 1, 5);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_long_payload_never_lands_just_past_its_place_in_a_page),
		cmocka_unit_test(a_burst_shares_its_writes),
	};

	setenv("FI_TCP_IFACE", "lo", 1);
	return cmocka_run_group_tests_name("tcp", tests, open_pair, close_pair);
}
