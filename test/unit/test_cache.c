/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The registration cache, on a device that only counts. Each case runs with the heap and the
 * mappings of a real process, since the kernel is what is relied on.
 */
#include <dirent.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/fabric/rig/filter.h"
#include "test/unit/unit.h"
#include "util/mr/cache.h"

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

static struct weft_cache *cache;
static size_t made, live, live_max; /* The cache's lock guards them. */

/* The handle is what the memory began with, so a stale registration shows. */
static int reg(void *device, struct weft_registration *registration)
{
	if (live == live_max)
		return -FI_ENOMEM;
	made++;
	live++;
	memcpy(&registration->handle, registration->base, sizeof(void *));
	return 0;
}

static void dereg(void *device, struct weft_registration *registration)
{
	live--;
}

static void open_cache(const char *count, const char *size)
{
	static const struct weft_cache_ops ops = { sizeof(ops), reg, dereg };

	weft_cache_close(cache);
	assert_int_equal(live, 0);
	setenv("FI_MR_CACHE_MAX_COUNT", count, 1);
	setenv("FI_MR_CACHE_MAX_SIZE", size, 1);
	live_max = SIZE_MAX;
	assert_ok(weft_cache_open(&ops, NULL, &(struct weft_log){ "test", FI_LOG_MR }, &cache));
}

static void begin(void)
{
	open_cache("", "");
	if (weft_cache_why_off())
		skip();
}

static char *map(void *place, size_t pages, int flags, int fd)
{
	char *memory = mmap(place, pages * PAGE, PROT_READ | PROT_WRITE, flags, fd, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

static const struct weft_registration *get(const char *base, size_t len, uint64_t access)
{
	const struct weft_registration *got;

	assert_ok(weft_cache_get(cache, base, len, access, &got));
	assert_true((char *)got->base <= base && (char *)got->base + got->len >= base + len);
	assert_int_equal(got->access & access, access);
	return got;
}

static bool hits_with(const char *base, size_t len, uint64_t access)
{
	size_t before = made;

	weft_cache_put(cache, get(base, len, access));
	return made == before;
}

static bool hits(const char *base, size_t pages)
{
	return hits_with(base, pages * PAGE, FI_SEND);
}

static void keep(const char *base, size_t pages)
{
	assert_false(hits(base, pages));
	assert_true(hits(base, pages));
}

static void assert_never_kept(const char *base, size_t pages)
{
	assert_false(hits(base, pages));
	assert_false(hits(base, pages));
	assert_int_equal(live, 0);
}

static void in_a_child(void (*body)(char *memory), char *memory)
{
	pid_t pid = fork();
	int status;

	if (!pid) {
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		body(memory);
		_exit(0);
	}
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
}

/* The signals that the cache's thread blocks, or 0 if there is no such thread. */
static unsigned long long watcher_mask(void)
{
	DIR *tasks = opendir("/proc/self/task");
	unsigned long long mask = 0;

	for (struct dirent *task; (task = readdir(tasks));) {
		char path[300], text[4096] = "";
		int fd;

		snprintf(path, sizeof(path), "%s/status", task->d_name);
		fd = openat(dirfd(tasks), path, O_RDONLY);
		if (fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 && strstr(text, "weft-cache")) {
			assert_int_equal(mask, 0);
			mask = strtoull(strstr(text, "SigBlk:") + strlen("SigBlk:"), NULL, 16);
		}
		if (fd >= 0)
			close(fd);
	}
	closedir(tasks);
	return mask;
}

static void be_refused(char *memory)
{
	int lines;

	assert_true(filter_calls(SYS_userfaultfd, SYS_userfaultfd, SECCOMP_RET_ERRNO | EPERM));
	take_log(NULL);
	assert_contains(weft_cache_why_off(), "userfaultfd is refused");
	assert_never_kept(memory, 1);
	assert_contains(take_log(&lines), "the registration cache is off: userfaultfd is refused");
	assert_int_equal(lines, 1);
	assert_int_equal(watcher_mask(), 0);
}

static void with_no_sound_way_it_turns_off_and_says_so(void **state)
{
	open_cache("", "");
	in_a_child(be_refused, map(NULL, 1, PRIVATE, -1));
}

static void discard_first(char *memory)
{
	assert_ok(madvise(memory, PAGE, MADV_DONTNEED));
}

static void one_thread_starts_with_the_first_that_is_kept(void **state)
{
	char *memory = map(NULL, 2, PRIVATE, -1);

	begin();
	assert_false(hits_with(memory, 8, FI_REMOTE_READ));
	assert_never_kept(map(NULL, 1, MAP_SHARED | MAP_ANONYMOUS, -1), 1);
	assert_int_equal(watcher_mask(), 0);
	in_a_child(discard_first, memory); /* A fork from before does not count. */
	keep(memory, 1);
	begin();
	keep(memory, 2);
	assert_int_equal(watcher_mask() & 0x7ffbfeff, 0x7ffbfeff); /* All but KILL and STOP. */
}

static void a_hit_needs_the_range_and_the_access(void **state)
{
	char *memory = map(NULL, 8, PRIVATE, -1);

	begin();
	keep(memory + PAGE, 4);
	keep(memory + 4 * PAGE, 2);
	assert_true(hits_with(memory + 4 * PAGE + 1, 8, FI_SEND));
	assert_false(hits_with(memory + PAGE - 1, 8, FI_SEND));
	assert_false(hits_with(memory + PAGE, 8, FI_SEND | FI_RECV));
	assert_true(hits(memory + 2 * PAGE, 3));
	assert_false(hits_with(memory, 8 * PAGE, FI_SEND | FI_RECV));
	assert_int_equal(live, 1);
	assert_returns(weft_cache_get(cache, memory, SIZE_MAX, FI_SEND, NULL), -FI_EINVAL);
}

static void remote_access_ends_with_its_put(void **state)
{
	char *memory = map(NULL, 1, PRIVATE, -1);

	begin();
	for (int i = 0; i < 4; i++) {
		assert_false(hits_with(memory, PAGE, i % 2 ? FI_REMOTE_READ : FI_REMOTE_WRITE));
		assert_int_equal(live, 0);
	}
}

static void the_least_recently_used_goes_first(void **state)
{
	char *memory = map(NULL, 8, PRIVATE, -1), size[32];

	begin();
	snprintf(size, sizeof(size), "%zu", 3 * PAGE);
	for (int by_size = 0; by_size < 2; by_size++) {
		open_cache(by_size ? "" : "3", by_size ? size : "");
		for (size_t i = 0; i < 3; i++)
			keep(memory + i * PAGE, 1);
		assert_true(hits(memory, 1));
		keep(memory + 3 * PAGE, 1);
		assert_int_equal(live, 3);
		assert_true(hits(memory, 1) && hits(memory + 2 * PAGE, 1));
		assert_false(hits(memory + PAGE, 1));
	}
	assert_false(hits(memory + 4 * PAGE, 4) || hits(memory + 4 * PAGE, 4));
	assert_true(hits(memory, 1));
	open_cache("0", "");
	assert_never_kept(memory, 1);
}

static void one_in_use_outlasts_eviction_and_change(void **state)
{
	char *memory = map(NULL, 2, PRIVATE, -1);
	const struct weft_registration *held;

	begin();
	open_cache("1", "");
	held = get(memory, PAGE, FI_SEND);
	assert_false(hits(memory + PAGE, 1) || hits(memory + PAGE, 1));
	assert_ok(madvise(memory, PAGE, MADV_DONTNEED));
	keep(memory, 1);
	assert_int_equal(live, 2);
	weft_cache_put(cache, held);
	assert_int_equal(live, 1);
}

static void a_refusal_drops_the_idle_and_tries_again(void **state)
{
	char *memory = map(NULL, 2, PRIVATE, -1);
	const struct weft_registration *held, *other;

	begin();
	live_max = 1;
	keep(memory, 1);
	held = get(memory + PAGE, PAGE, FI_SEND);
	assert_returns(weft_cache_get(cache, memory, PAGE, FI_SEND, &other), -FI_ENOMEM);
	weft_cache_put(cache, held);
}

/* Each takes the pages from the last of four, and leaves memory there. */

static void unmap(char *memory)
{
	assert_ok(syscall(SYS_munmap, memory + 3 * PAGE, PAGE)); /* No hook would see this. */
	map(memory + 3 * PAGE, 1, PRIVATE | MAP_FIXED, -1);
}

static void map_over(char *memory)
{
	map(memory + 3 * PAGE, 1, PRIVATE | MAP_FIXED, -1);
}

static void move_away(char *memory)
{
	char *place = map(NULL, 4, PRIVATE, -1);

	assert_ptr_equal(mremap(memory, 4 * PAGE, 4 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, place),
			 place);
	map(memory, 4, PRIVATE | MAP_FIXED, -1);
}

static void move_the_pages_alone(char *memory)
{
	assert_ptr_not_equal(mremap(memory, 4 * PAGE, 4 * PAGE, MREMAP_MAYMOVE | 4, NULL),
			     MAP_FAILED); /* MREMAP_DONTUNMAP */
}

static void move_onto(char *memory)
{
	assert_ptr_equal(mremap(map(NULL, 4, PRIVATE, -1), 4 * PAGE, 4 * PAGE,
				MREMAP_MAYMOVE | MREMAP_FIXED, memory),
			 memory);
}

static void shrink(char *memory)
{
	assert_ptr_equal(mremap(memory, 4 * PAGE, 3 * PAGE, 0), memory);
	map(memory + 3 * PAGE, 1, PRIVATE | MAP_FIXED, -1);
}

static void discard(char *memory)
{
	assert_ok(madvise(memory + 3 * PAGE, PAGE, MADV_DONTNEED));
}

static void free_lazily(char *memory)
{
	assert_ok(madvise(memory + 3 * PAGE, PAGE, MADV_FREE));
}

static void a_range_that_changed_is_registered_anew(void **state)
{
	void (*changes[])(char *memory) = { unmap,     map_over, move_away, move_the_pages_alone,
					    move_onto, shrink,	 discard,   free_lazily };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(changes); i++) {
		char *memory = map(NULL, 5, PRIVATE, -1);

		begin();
		keep(memory + 2 * PAGE, 2);
		keep(memory + 4 * PAGE, 1);
		changes[i](memory);
		keep(memory + 2 * PAGE, 2);
		assert_true(hits(memory + 4 * PAGE, 1));
		assert_int_equal(live, 2);
	}
}

static void attach_over(char *place)
{
	int segment = shmget(IPC_PRIVATE, PAGE, 0600);

	assert_ptr_equal(shmat(segment, place, SHM_REMAP), place);
	assert_ok(shmctl(segment, IPC_RMID, NULL));
}

static void so_is_one_that_a_segment_replaced(void **state)
{
	char *memory = map(NULL, 5, PRIVATE, -1);

	begin();
	keep(memory, 5);
	attach_over(memory + 3 * PAGE);
	assert_never_kept(memory, 5);

	/* The segment goes again, and the new memory is first watched for another range. */
	memory = map(NULL, 1, PRIVATE, -1);
	assert_true(!hits_with(memory, 8, FI_SEND) && hits_with(memory, 8, FI_SEND));
	attach_over(memory);
	assert_ok(shmdt(memory));
	map(memory, 1, PRIVATE | MAP_FIXED, -1);
	assert_false(hits_with(memory + 8, 8, FI_SEND));
	assert_false(hits_with(memory, 8, FI_SEND));
}

static void a_range_over_several_mappings_is_kept(void **state)
{
	char *memory = map(NULL, 9, PRIVATE, -1);

	begin();
	assert_ok(madvise(memory + 2 * PAGE, 3 * PAGE, MADV_DONTDUMP));
	keep(memory, 9);
}

static void so_is_a_heap_that_shrank(void **state)
{
	intptr_t step = (intptr_t)(4 * PAGE);
	char *memory;

	begin();
	memory = sbrk(step);
	keep(memory + PAGE, 2);
	assert_ptr_equal(sbrk(-step), memory + step);
	assert_ptr_equal(sbrk(step), memory);
	keep(memory + PAGE, 2);
}

static void so_is_one_whose_change_was_crowded_out(void **state)
{
	char *memory = map(NULL, 8, PRIVATE, -1);

	begin();
	keep(memory, 4);
	discard(memory);
	for (int i = 0; i < 1100; i++)
		discard(memory + 4 * PAGE);
	keep(memory, 4);
}

static void leave_the_parents_alone(char *memory)
{
	size_t inherited = live;

	discard(memory);
	assert_false(hits_with(memory, 4 * PAGE, FI_REMOTE_READ));
	assert_int_equal(live, inherited);
#ifndef __SANITIZE_THREAD__ /* It lets no child start a thread. */
	keep(memory, 4);
	discard(memory);
	keep(memory, 4);
#endif
	weft_cache_close(cache);
	assert_int_equal(live, inherited);
}

static void a_fork_empties_it_on_both_sides(void **state)
{
	char *memory = map(NULL, 4, PRIVATE, -1);

	begin();
	keep(memory, 4);
	in_a_child(leave_the_parents_alone, memory);
	keep(memory, 4);
	assert_int_equal(live, 1);
}

static void what_cannot_be_watched_is_not_kept(void **state)
{
	char *memory = map(NULL, 2, PRIVATE, -1);
	int file = memfd_create("test", 0), other;

	begin();
	assert_ok(ftruncate(file, (off_t)PAGE));
	assert_never_kept(map(NULL, 1, MAP_SHARED, file), 1);
	assert_never_kept(map(NULL, 1, MAP_PRIVATE, file), 1);
	map(memory + PAGE, 1, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1);
	assert_never_kept(memory, 2);
	other = (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
	assert_ok(ioctl(other, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	assert_ok(ioctl(other, UFFDIO_REGISTER,
			&(struct uffdio_register){ .range = { (uintptr_t)memory, PAGE },
						   .mode = UFFDIO_REGISTER_MODE_WP }));
	assert_never_kept(memory, 1);
	close(other);
	close(file);
	keep(memory, 1);
}

/* Threads pass addresses to each other through the kernel and malloc. Return @arg if one was stale.
 */
static void *churn(void *arg)
{
	static _Atomic uintptr_t stamps;
	static atomic_size_t stale;

	for (int i = 0; i < 1500; i++) {
		uintptr_t *memory = (void *)map(NULL, 1, PRIVATE, -1), stamp = ++stamps;
		char *heap = calloc(1, 200000);

		*memory = stamp;
		for (int use = 0; use < 2; use++) {
			const struct weft_registration *got = get((char *)memory, PAGE, FI_SEND);

			stale += (uintptr_t)got->handle != stamp;
			weft_cache_put(cache, got);
		}
		if (i % 16 == 0)
			weft_cache_put(cache, get(heap, 200000, FI_RECV));
		free(heap);
		munmap(memory, PAGE);
	}
	return stale ? arg : NULL;
}

static void threads_that_map_and_free_never_get_a_stale_one(void **state)
{
	pthread_t threads[4];
	size_t failed = 0;
	void *stale;

	begin();
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(threads); i++)
		assert_ok(pthread_create(&threads[i], NULL, churn, threads));
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(threads); i++)
		failed += pthread_join(threads[i], &stale) || stale;
	assert_int_equal(failed, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(with_no_sound_way_it_turns_off_and_says_so),
		cmocka_unit_test(one_thread_starts_with_the_first_that_is_kept),
		cmocka_unit_test(a_hit_needs_the_range_and_the_access),
		cmocka_unit_test(remote_access_ends_with_its_put),
		cmocka_unit_test(the_least_recently_used_goes_first),
		cmocka_unit_test(one_in_use_outlasts_eviction_and_change),
		cmocka_unit_test(a_refusal_drops_the_idle_and_tries_again),
		cmocka_unit_test(a_range_that_changed_is_registered_anew),
		cmocka_unit_test(so_is_one_that_a_segment_replaced),
		cmocka_unit_test(a_range_over_several_mappings_is_kept),
		cmocka_unit_test(so_is_a_heap_that_shrank),
		cmocka_unit_test(so_is_one_whose_change_was_crowded_out),
		cmocka_unit_test(a_fork_empties_it_on_both_sides),
		cmocka_unit_test(what_cannot_be_watched_is_not_kept),
		cmocka_unit_test(threads_that_map_and_free_never_get_a_stale_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
