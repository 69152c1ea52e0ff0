/* SPDX-License-Identifier: BSD-2-Clause */
/* The biased lock excludes, whoever owns it, and so do shared locks while they are merged. */
#include <unistd.h>

#include "test/unit/unit.h"
#include "util/base/shared_lock.h"

#define THREADS (WEFT_LOCK_OWNERS + 3)
#define STREAK 3000
#define ROUNDS 20

struct guarded {
	struct weft_shared_lock lock;
	volatile uint64_t *count;
	uint64_t own, added;
	pthread_t thread;
};

static void add_one(struct guarded *guarded)
{
	uint64_t before = *guarded->count;

	for (volatile int pause = 0; pause < 20; pause++)
		;
	*guarded->count = before + 1;
	guarded->added++;
}

static bool is_owner(struct weft_shared_lock *lock)
{
	atomic_bool *mark;

	if (!weft_shared_lock_enter(lock, &mark))
		return false;
	weft_lock_leave(mark);
	return true;
}

static void keep_owners_coming(struct weft_lock *lock)
{
	if (!lock->held) /* The caller has the mutex. */
		lock->backoff = 0;
}

static void *add_in_streaks(void *arg)
{
	struct guarded *guarded = arg;

	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < STREAK; i++) {
			if (i % 100)
				weft_shared_lock(&guarded->lock);
			else if (!weft_shared_trylock(&guarded->lock, 10 * WEFT_USEC))
				continue;
			add_one(guarded);
			keep_owners_coming(weft_shared_lock_root(&guarded->lock));
			weft_shared_unlock(&guarded->lock);
		}
		usleep(100);
	}
	return NULL;
}

static void run_all(bool merges_late)
{
	struct guarded all[THREADS];
	uint64_t added = 0, counted = 0;

	memset(all, 0, sizeof(all));
	for (size_t i = 0; i < THREADS; i++) {
		all[i].count = merges_late ? &all[i].own : &all[0].own;
		assert_int_equal(weft_shared_lock_init(&all[i].lock), 0);
		if (!merges_late)
			weft_shared_lock_merge(&all[i].lock, &all[i / 2].lock);
	}
	for (size_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&all[i].thread, NULL, add_in_streaks, &all[i]), 0);
	for (size_t i = 1; merges_late && i < THREADS; i++) {
		weft_shared_lock_merge(&all[i].lock, &all[i - 1].lock);
		weft_shared_lock(&all[0].lock);
		all[i].count = &all[0].own;
		weft_shared_unlock(&all[0].lock);
		usleep(500);
	}
	for (size_t i = 0; i < THREADS; i++) {
		assert_int_equal(pthread_join(all[i].thread, NULL), 0);
		added += all[i].added;
	}
	for (size_t i = 0; i < THREADS; i++) {
		counted += all[i].own;
		weft_shared_lock_fini(&all[i].lock);
	}
	assert_int_equal(counted, added);
}

static void more_threads_than_owners_lose_no_update(void **state)
{
	run_all(false);
}

static void locks_merge_while_they_are_in_use(void **state)
{
	run_all(true);
}

static void *try_once(void *lock)
{
	if (!weft_shared_trylock(lock, 10 * WEFT_USEC))
		return NULL;
	weft_shared_unlock(lock);
	return lock;
}

static bool another_thread_gets(struct weft_shared_lock *lock)
{
	pthread_t thread;
	void *got;

	assert_int_equal(pthread_create(&thread, NULL, try_once, lock), 0);
	assert_int_equal(pthread_join(thread, &got), 0);
	return got;
}

static void a_streak_makes_an_owner_and_only_a_success_revokes_it(void **state)
{
	struct weft_shared_lock lock;

	assert_int_equal(weft_shared_lock_init(&lock), 0);
	assert_false(is_owner(&lock));
	for (int i = 0; i < STREAK; i++) {
		weft_shared_lock(&lock);
		weft_shared_unlock(&lock);
	}
	weft_shared_lock(&lock);
	assert_false(another_thread_gets(&lock));
	assert_false(weft_shared_trylock(&lock, 10 * WEFT_USEC));
	weft_shared_unlock(&lock);
	assert_true(is_owner(&lock));
	assert_true(another_thread_gets(&lock));
	assert_false(is_owner(&lock));
	weft_shared_lock_fini(&lock);
}

static void *add_once(void *arg)
{
	struct guarded *guarded = arg;

	weft_shared_lock(&guarded->lock);
	add_one(guarded);
	weft_shared_unlock(&guarded->lock);
	return NULL;
}

/* Or the progress thread would keep the application out for as long as data flows. */
static void a_waiting_thread_goes_between_two_tries(void **state)
{
	struct guarded guarded = { .count = &guarded.own };

	assert_int_equal(weft_shared_lock_init(&guarded.lock), 0);
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		assert_true(weft_shared_trylock(&guarded.lock, 0));
		assert_int_equal(pthread_create(&guarded.thread, NULL, add_once, &guarded), 0);
		while (!weft_shared_lock_root(&guarded.lock)->waiters)
			usleep(100);
		weft_shared_unlock(&guarded.lock);
		assert_true(weft_shared_trylock(&guarded.lock, 60 * WEFT_SEC));
		assert_int_equal(guarded.own, round);
		weft_shared_unlock(&guarded.lock);
		assert_int_equal(pthread_join(guarded.thread, NULL), 0);
	}
	weft_shared_lock_fini(&guarded.lock);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_streak_makes_an_owner_and_only_a_success_revokes_it),
		cmocka_unit_test(a_waiting_thread_goes_between_two_tries),
		cmocka_unit_test(more_threads_than_owners_lose_no_update),
		cmocka_unit_test(locks_merge_while_they_are_in_use),
	};

	return cmocka_run_group_tests_name("lock", tests, NULL, NULL);
}
