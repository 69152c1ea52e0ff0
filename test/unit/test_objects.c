/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening objects while allocations fail, and timers. */
#include <dirent.h>

#include "test/unit/unit.h"
#include "util/base/loop.h"

struct parts {
	struct fid_ep *ep;
	struct fid_cq *cq;
	struct fid_av *av;
};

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
	long failures = 0, outlived = 0;

	for (bool failed = true; failed; failures++) {
		int ret;

		fail_allocations(failures, 1);
		ret = open_and_close_all(hints);
		failed = allocation_failed();
		if (failed && !ret)
			outlived++;
		else
			assert_returns(ret, failed ? -FI_ENOMEM : 0);
		assert_int_equal(open_descriptors(), descriptors);
	}
	assert_true(failures > 50);
	/* The table of descriptors works on if it cannot grow, and an endpoint without weft-top's
	 * socket. */
	assert_in_range(outlived, 0, 4);
	weft_info_free(hints);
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
		cmocka_unit_test(opening_fails_cleanly_at_each_allocation),
		cmocka_unit_test(timers_come_out_soonest_first),
	};

	return cmocka_run_group_tests_name("objects", tests, NULL, NULL);
}
