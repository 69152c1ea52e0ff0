/* SPDX-License-Identifier: BSD-2-Clause */
/* A child that is forked while another thread holds one of the process's own locks. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "src/core/core.h"
#include "test/unit/unit.h"
#include "util/mr/atomic.h"

struct work {
	bool (*step)(void);
	atomic_bool stopping;
};

static void *repeat(void *arg)
{
	struct work *work = arg;

	while (!work->stopping)
		work->step();
	return NULL;
}

static void children_can_do(bool (*step)(void))
{
	struct work work = { .step = step };
	pthread_t thread;
	int status = 0;

	assert_true(step());
	assert_ok(pthread_create(&thread, NULL, repeat, &work));
	for (int i = 0; i < 40 && !status; i++) {
		pid_t child = fork();

		if (!child) {
			alarm(10);
			_exit(!step());
		}
		if (waitpid(child, &status, 0) != child)
			status = -1;
	}
	work.stopping = true;
	pthread_join(thread, NULL);
	assert_int_equal(status, 0);
}

/* No instruction is this wide. */
static bool add_wide_elements(void)
{
	long double sum[2] = { 1, 1 }, operand[2] = { 2, 2 };
	struct iovec target = { sum, sizeof(sum) };

	weft_atomic_apply(FI_LONG_DOUBLE_COMPLEX, FI_SUM, &target, 1, sizeof(sum), operand, NULL,
			  NULL);
	return sum[1] > 2;
}

static void a_child_can_do_wide_atomics(void **state)
{
	children_can_do(add_wide_elements);
}

static struct fid_domain *parents_domain, *own_domain;
static pid_t parent;

/* The child's domain is one that no other thread has used. */
static bool open_a_named_vector(void)
{
	struct fi_av_attr attr = { .type = FI_AV_TABLE, .name = "forked" };
	struct fid_av *av;

	return !fi_av_open(getpid() == parent ? parents_domain : own_domain, &attr, &av, NULL) &&
	       !fi_close(&av->fid);
}

static void a_child_can_open_a_named_vector(void **state)
{
	struct fixture other = fixture_open("shm", FI_VERSION(1, 17), FI_THREAD_SAFE);

	parent = getpid();
	parents_domain = ((struct fixture *)*state)->domain;
	own_domain = other.domain;
	children_can_do(open_a_named_vector);
	fixture_close(&other);
}

static bool find_no_mpi(void)
{
	const char *path;

	return !weft_core_open_mpi_library(&path);
}

static void a_child_can_look_for_an_mpi(void **state)
{
	children_can_do(find_no_mpi);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_child_can_do_wide_atomics),
		fixture_test(a_child_can_open_a_named_vector),
		cmocka_unit_test(a_child_can_look_for_an_mpi),
	};

	return cmocka_run_group_tests_name("fork", tests, NULL, NULL);
}
