/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints before they carry data, address vectors, regions, event queues and timers. */
#include <dirent.h>
#include <netinet/in.h>

#include "test/unit/unit.h"
#include "util/loop.h"

struct parts {
	struct fid_ep *ep;
	struct fid_cq *cq;
	struct fid_av *av;
};

static struct parts open_parts(struct fixture *fixture)
{
	struct parts parts;

	assert_ok(fi_endpoint(fixture->domain, fixture->info, &parts.ep, NULL));
	assert_ok(fi_cq_open(fixture->domain, &(struct fi_cq_attr){ 0 }, &parts.cq, NULL));
	assert_ok(fi_av_open(fixture->domain, &(struct fi_av_attr){ 0 }, &parts.av, NULL));
	return parts;
}

static void close_parts(struct parts *parts)
{
	assert_ok(fi_close(&parts->ep->fid));
	assert_ok(fi_close(&parts->cq->fid));
	assert_ok(fi_close(&parts->av->fid));
}

static void binding_and_enabling_follow_the_man_page(void **state)
{
	struct fixture other = fixture_open("shm", FI_VERSION(1, 17), FI_THREAD_SAFE);
	struct parts own = open_parts(*state), foreign = open_parts(&other);
	struct fid_ep *ep = own.ep;

	assert_returns(fi_tinject(ep, NULL, 0, 0, 0), -FI_EOPBADSTATE);
	assert_returns(fi_recv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPBADSTATE);
	assert_returns(fi_enable(ep), -FI_ENOCQ);
	assert_returns(fi_ep_bind(ep, &own.cq->fid, FI_SEND | FI_WRITE), -FI_EBADFLAGS);
	assert_returns(fi_ep_bind(ep, &own.cq->fid, FI_SELECTIVE_COMPLETION), -FI_EBADFLAGS);
	assert_returns(fi_ep_bind(ep, &foreign.cq->fid, FI_SEND), -FI_EDOMAIN);
	assert_returns(fi_ep_bind(ep, &foreign.av->fid, 0), -FI_EDOMAIN);
	assert_returns(fi_ep_bind(ep, &foreign.ep->fid, 0), -FI_EINVAL);
	assert_returns(fi_ep_bind(ep, NULL, 0), -FI_EINVAL);
	assert_ok(fi_ep_bind(ep, &own.cq->fid, FI_SEND));
	assert_returns(fi_ep_bind(ep, &own.cq->fid, FI_SEND | FI_RECV), -FI_EINVAL);
	assert_returns(fi_enable(ep), -FI_ENOAV);
	assert_ok(fi_ep_bind(ep, &own.av->fid, 0));
	assert_returns(fi_ep_bind(ep, &own.av->fid, 0), -FI_EINVAL);
	assert_ok(fi_enable(ep));
	assert_returns(fi_ep_bind(ep, &own.cq->fid, FI_RECV), -FI_EOPBADSTATE);
	assert_returns(fi_recv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_ENOCQ);
	close_parts(&own);
	close_parts(&foreign);
	fixture_close(&other);
}

static void a_cause_is_logged_once(void **state)
{
	struct parts parts = open_parts(*state);
	int lines;

	for (int i = 0; i < 100; i++)
		assert_returns(fi_tinject(parts.ep, NULL, 0, 0, 0), -FI_EOPBADSTATE);
	assert_contains(take_log(&lines), "not enabled");
	assert_int_equal(lines, 1);
	assert_returns(fi_connect(parts.ep, NULL, NULL, 0), -FI_ENOSYS);
	assert_contains(take_log(NULL), "not offered: connected");
	assert_returns(fi_setopt(&parts.ep->fid, FI_OPT_ENDPOINT, 99, NULL, 0), -FI_ENOPROTOOPT);
	assert_contains(take_log(NULL), "no option 99");
	close_parts(&parts);
}

static void default_flags_can_be_read_and_set(void **state)
{
	struct parts parts = open_parts(*state);
	uint64_t flags = FI_TRANSMIT | FI_DELIVERY_COMPLETE;

	assert_ok(fi_control(&parts.ep->fid, FI_SETOPSFLAG, &flags));
	flags = FI_TRANSMIT | FI_COMMIT_COMPLETE;
	assert_returns(fi_control(&parts.ep->fid, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS);
	flags = FI_TRANSMIT | FI_RECV;
	assert_returns(fi_control(&parts.ep->fid, FI_GETOPSFLAG, &flags), -FI_EINVAL);
	flags = FI_TRANSMIT;
	assert_ok(fi_control(&parts.ep->fid, FI_GETOPSFLAG, &flags));
	assert_int_equal(flags, FI_DELIVERY_COMPLETE);
	close_parts(&parts);
}

static void an_edited_info_is_held_to_what_is_offered(void **state)
{
	struct fixture *fixture = *state;
	struct fid_ep *ep;

	fixture->info->caps |= FI_HMEM;
	assert_returns(fi_endpoint(fixture->domain, fixture->info, &ep, NULL), -FI_EINVAL);
	assert_contains(take_log(NULL), "FI_HMEM");
}

static size_t open_descriptors(void)
{
	DIR *dir = opendir("/proc/self/fd");
	size_t count = 0;

	while (dir && readdir(dir))
		count++;
	assert_true(dir && !closedir(dir));
	return count;
}

/* Open all that an application needs, as far as it goes, and close it again. */
static int open_and_close_all(const struct fi_info *hints)
{
	struct fixture fixture = { 0 };
	struct parts parts = { 0 };
	int ret = getinfo(FI_VERSION(1, 17), hints, &fixture.info);

	ret = ret ? ret :
		    weft_core_fabric(fixture.info->fabric_attr, WEFT_ABI_NEWEST, &fixture.fabric,
				     NULL);
	ret = ret ? ret : fi_domain(fixture.fabric, fixture.info, &fixture.domain, NULL);
	ret = ret ? ret :
		    fi_cq_open(fixture.domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD },
			       &parts.cq, NULL);
	ret = ret ? ret : fi_av_open(fixture.domain, &(struct fi_av_attr){ 0 }, &parts.av, NULL);
	ret = ret ? ret : fi_endpoint(fixture.domain, fixture.info, &parts.ep, NULL);
	ret = ret ? ret : fi_ep_bind(parts.ep, &parts.cq->fid, FI_SEND | FI_RECV);
	ret = ret ? ret : fi_ep_bind(parts.ep, &parts.av->fid, 0);
	ret = ret ? ret : fi_enable(parts.ep);
	{
		void *opened[] = { parts.ep, parts.av, parts.cq, fixture.domain, fixture.fabric };

		for (size_t i = 0; i < WEFT_ARRAY_SIZE(opened); i++)
			assert_true(!opened[i] || !fi_close(opened[i]));
	}
	weft_info_free(fixture.info);
	return ret;
}

static void opening_fails_cleanly_at_each_allocation(void **state)
{
	struct fi_info *hints = hints_for("weft");
	size_t descriptors = open_descriptors();
	long failures = 0;

	for (bool failed = true; failed; failures++) {
		int ret;

		fail_allocations(failures, 1);
		ret = open_and_close_all(hints);
		failed = allocation_failed();
		assert_returns(ret, failed ? -FI_ENOMEM : 0);
		assert_int_equal(open_descriptors(), descriptors);
	}
	assert_true(failures > 50);
	weft_info_free(hints);
}

static struct sockaddr_in address_number(size_t number)
{
	return (struct sockaddr_in){
		AF_INET, htons(1), { htonl(0x7f000000 + (uint32_t)number) }, { 0 }
	};
}

struct av_model {
	size_t holder[300]; /* By index: the address's number. */
	size_t inserts[300];
};

static void model_insert(struct fid_av *av, struct av_model *model)
{
	size_t number = draw(WEFT_ARRAY_SIZE(model->holder)), wanted = SIZE_MAX;
	struct sockaddr_in sa = address_number(number);
	fi_addr_t index;

	for (size_t i = WEFT_ARRAY_SIZE(model->holder); i--;)
		wanted = model->inserts[i] ? wanted : i;
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(model->holder); i++)
		wanted = model->inserts[i] && model->holder[i] == number ? i : wanted;
	sa.sin_zero[0] = (uint8_t)draw(256); /* Padding is no part of an address. */
	assert_int_equal(fi_av_insert(av, &sa, 1, &index, 0, NULL), 1);
	assert_int_equal(index, wanted);
	model->holder[index] = number;
	model->inserts[index]++;
}

static void model_remove(struct fid_av *av, struct av_model *model)
{
	fi_addr_t index = draw(WEFT_ARRAY_SIZE(model->holder));
	struct sockaddr_in sa, wanted = address_number(model->holder[index]);
	int ret = model->inserts[index] ? 0 : -FI_EINVAL;

	assert_returns(fi_av_lookup(av, index, &sa, &(size_t){ sizeof(sa) }), ret);
	assert_true(ret || !memcmp(&sa, &wanted, sizeof(sa)));
	assert_returns(fi_av_remove(av, &index, 1, 0), ret);
	model->inserts[index] -= !ret;
}

static void a_vector_takes_the_lowest_free_index(void **state)
{
	struct fixture fixture = fixture_open("tcp", FI_VERSION(1, 17), FI_THREAD_DOMAIN);

	for_each_seed(20) {
		struct fi_av_attr attr = { .type = draw(2) ? FI_AV_MAP : FI_AV_TABLE };
		struct av_model model = { 0 };
		struct fid_av *av;

		assert_ok(fi_av_open(fixture.domain, &attr, &av, NULL));
		for (int step = 0; step < 3000; step++)
			(draw(5) < 2 ? model_insert : model_remove)(av, &model);
		assert_ok(fi_close(&av->fid));
	}
	fixture_close(&fixture);
}

static void bad_addresses_fail_one_by_one(void **state)
{
	struct fixture fixture = fixture_open("tcp", FI_VERSION(1, 17), FI_THREAD_DOMAIN);
	struct sockaddr_in sas[] = { address_number(1),
				     { .sin_family = AF_INET6 },
				     address_number(2) };
	char unaligned[1 + sizeof(sas)], text[12];
	size_t len = sizeof(text);
	fi_addr_t indices[3];
	struct fid_av *av;
	int errors[3];

	assert_ok(fi_av_open(fixture.domain, &(struct fi_av_attr){ 0 }, &av, NULL));
	memcpy(unaligned + 1, sas, sizeof(sas));
	assert_int_equal(fi_av_insert(av, unaligned + 1, 3, indices, FI_SYNC_ERR, errors), 2);
	assert_true(indices[0] == 0 && indices[1] == FI_ADDR_NOTAVAIL && indices[2] == 1);
	assert_true(!errors[0] && errors[1] == FI_EINVAL && !errors[2]);
	assert_returns(fi_av_insert(av, NULL, 1, NULL, 0, NULL), -FI_EINVAL);
	assert_returns(fi_av_insert(av, sas, 1, NULL, FI_AV_USER_ID, NULL), -FI_EBADFLAGS);
	assert_returns(fi_av_remove(av, &indices[1], 1, 0), -FI_EINVAL);
	assert_string_equal(fi_av_straddr(av, sas, text, &len), "fi_sockaddr");
	assert_int_equal(len, sizeof("fi_sockaddr_in://127.0.0.1:1"));
	assert_ok(fi_close(&av->fid));
	fixture_close(&fixture);
}

static void an_address_of_another_version_says_so(void **state)
{
	struct fixture fixture = fixture_open("weft", FI_VERSION(1, 17), FI_THREAD_DOMAIN);
	struct parts parts = open_parts(&fixture);
	char name[WEFT_ADDR_MAX];

	assert_ok(fi_getname(&parts.ep->fid, name, &(size_t){ sizeof(name) }));
	name[1]++;
	take_log(NULL);
	assert_int_equal(fi_av_insert(parts.av, name, 1, NULL, 0, NULL), 0);
	assert_contains(take_log(NULL), "another version");
	close_parts(&parts);
	fixture_close(&fixture);
}

static void regions_have_keys_of_their_own(void **state)
{
	struct fixture *fixture = *state;
	struct fid_domain *domain = fixture->domain;
	struct fid_mr *mr, *local, *other;
	char buf[8] = "";

	assert_ok(fi_mr_reg(domain, buf, 8, FI_REMOTE_READ, 0, UINT64_MAX - 1, 0, &mr, buf));
	assert_int_equal(fi_mr_key(mr), UINT64_MAX - 1);
	assert_returns(fi_mr_reg(domain, buf, 8, FI_REMOTE_WRITE, 0, fi_mr_key(mr), 0, &other,
				 NULL),
		       -FI_ENOKEY);
	assert_ok(fi_mr_reg(domain, buf, 8, FI_SEND, 0, fi_mr_key(mr), 0, &local, NULL));
	assert_returns(fi_mr_reg(domain, buf, SIZE_MAX, FI_SEND, 0, 1, 0, &other, NULL),
		       -FI_EINVAL);
	assert_returns(fi_mr_reg(domain, buf, 8, FI_SEND, 1, 1, 0, &other, NULL), -FI_EINVAL);
	assert_returns(fi_mr_reg(domain, buf, 8, FI_SEND, 0, 1, FI_RMA_PMEM, &other, NULL),
		       -FI_EBADFLAGS);
	assert_returns(fi_close(&domain->fid), -FI_EBUSY);
	assert_ok(fi_close(&mr->fid));
	assert_ok(fi_mr_reg(domain, NULL, UINTPTR_MAX, FI_REMOTE_READ, 0, UINT64_MAX - 1, 0, &mr,
			    NULL));
	assert_ok(fi_close(&mr->fid));
	assert_ok(fi_close(&local->fid));
}

static void an_event_queue_keeps_events_and_its_users(void **state)
{
	struct fixture *fixture = *state;
	struct fi_eq_attr attr = { .flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC };
	struct parts parts = open_parts(fixture);
	struct fi_eq_entry entry = { .data = 42 }, got;
	struct fid_eq *eq;
	uint32_t event;

	assert_ok(fi_eq_open(fixture->fabric, &attr, &eq, NULL));
	assert_ok(fi_ep_bind(parts.ep, &eq->fid, 0));
	assert_returns(fi_close(&eq->fid), -FI_EBUSY);
	assert_returns(fi_eq_sread(eq, &event, &got, sizeof(got), 2, 0), -FI_EAGAIN);
	assert_returns(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
	assert_returns(fi_eq_read(eq, &event, &got, 1, 0), -FI_ETOOSMALL);
	assert_returns(fi_eq_read(eq, &event, &got, sizeof(got), FI_PEEK), sizeof(got));
	assert_returns(fi_eq_sread(eq, &event, &got, sizeof(got), -1, 0), sizeof(got));
	assert_true(event == FI_NOTIFY && got.data == 42);
	assert_returns(fi_eq_read(eq, &event, &got, sizeof(got), 0), -FI_EAGAIN);
	close_parts(&parts);
	assert_ok(fi_close(&eq->fid));
}

static void timers_come_out_soonest_first(void **state)
{
	for_each_seed(50) {
		struct weft_timer timers[64] = { 0 };
		struct weft_loop loop = { 0 };

		for (int step = 0; step < 2000; step++) {
			struct weft_timer *timer = &timers[draw(WEFT_ARRAY_SIZE(timers))];
			uint64_t soonest = 0;

			if (draw(2))
				weft_timer_start(&loop, timer, draw(1000) * WEFT_SEC);
			else
				weft_timer_stop(&loop,
						draw(2) && loop.timers ? loop.timers : timer);
			for (size_t i = 0; i < WEFT_ARRAY_SIZE(timers); i++)
				if (timers[i].due && (!soonest || timers[i].due < soonest))
					soonest = timers[i].due;
			assert_int_equal(loop.timers ? loop.timers->due : 0, soonest);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		fixture_test(binding_and_enabling_follow_the_man_page),
		fixture_test(a_cause_is_logged_once),
		fixture_test(default_flags_can_be_read_and_set),
		fixture_test(an_edited_info_is_held_to_what_is_offered),
		cmocka_unit_test(opening_fails_cleanly_at_each_allocation),
		cmocka_unit_test(a_vector_takes_the_lowest_free_index),
		cmocka_unit_test(bad_addresses_fail_one_by_one),
		cmocka_unit_test(an_address_of_another_version_says_so),
		fixture_test(regions_have_keys_of_their_own),
		fixture_test(an_event_queue_keeps_events_and_its_users),
		cmocka_unit_test(timers_come_out_soonest_first),
	};

	return cmocka_run_group_tests_name("objects", tests, NULL, NULL);
}
