/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A cross-process copy names its peer by a process id, which may come to mean another program at
 * any time: by an exec, or by being used again. No check before the call can rule that out. But one
 * call works on one address space, takes its ranges in order, and stops at the first that faults.
 * So each call begins with the peer's token page, which no other program has: it lies at a random
 * address where nothing else is mapped, and a forked child does not inherit it.
 */
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include "prov/shm/shm.h"

#define PLACES_TRIED 4

/*
 * The eighth of the address space that begins at its middle: 16 TiB on x86-64. Programs, heaps and
 * the kernel's choices lie far from it, as does the sanitizers' shadow memory.
 */
static uintptr_t random_place(void)
{
	uintptr_t on_stack = getauxval(AT_RANDOM) | 8, offset;
	uintptr_t middle = (uintptr_t)1 << (63 - __builtin_clzll(on_stack));

	weft_random(&offset, sizeof(offset));
	return (middle + offset % (middle / 4)) & -(uintptr_t)getpagesize();
}

int shm_token_open(struct shm *shm)
{
	void *page = MAP_FAILED;
	int ret;

	for (int i = 0; i < PLACES_TRIED && !shm->token_is_apart; i++) {
		/* NOLINTNEXTLINE(performance-no-int-to-ptr): a hint for the kernel. */
		void *place = (void *)random_place();

		if (page != MAP_FAILED)
			munmap(page, sizeof(*shm->token));
		page = mmap(place, sizeof(*shm->token), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (page == MAP_FAILED)
			return weft_log_errno(&shm->link.log, "mmap");
		shm->token_is_apart = page == place;
	}
	shm->token = page;
	if (!madvise(page, sizeof(*shm->token), MADV_DONTFORK)) {
		weft_random(&shm->token->value, sizeof(shm->token->value));
		return 0;
	}
	ret = weft_log_errno(&shm->link.log, "madvise");
	shm_token_close(shm);
	return ret;
}

void shm_token_close(struct shm *shm)
{
	munmap(shm->token, sizeof(*shm->token));
}
