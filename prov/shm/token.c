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
#include <sys/uio.h>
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

	for (int i = 0; i < PLACES_TRIED && !shm->contact.token_is_apart; i++) {
		/* NOLINTNEXTLINE(performance-no-int-to-ptr): a hint for the kernel. */
		void *place = (void *)random_place();

		if (page != MAP_FAILED)
			munmap(page, sizeof(*shm->token));
		page = mmap(place, sizeof(*shm->token), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (page == MAP_FAILED)
			return weft_log_errno(&shm->link.log, "mmap");
		shm->contact.token_is_apart = page == place;
	}
	shm->token = page;
	if (!madvise(page, sizeof(*shm->token), MADV_DONTFORK)) {
		weft_random(&shm->token->value, sizeof(shm->token->value));
		shm->contact.token = shm->token->value;
		shm->contact.token_addr = (uintptr_t)page;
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

struct iovec shm_in_peers_token(const struct shm_conn *conn, size_t offset, size_t len)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process. */
	return (struct iovec){ (void *)(conn->peer.token_addr + offset), len };
}

/* If only the range fails, as that of a cancelled send may, later reads are still worth trying. */
bool shm_read_peer(struct shm_conn *conn, const struct weft_copy *copy, size_t offset, size_t len)
{
	uint64_t token = ~conn->peer.token;
	struct iovec local[1 + WEFT_IOV_MAX] = { { &token, sizeof(token) } };
	struct iovec remote[1 + WEFT_IOV_MAX] = { shm_in_peers_token(conn, 0, sizeof(token)) };
	struct iovec source[WEFT_IOV_MAX] = { 0 };
	size_t local_count = 1, remote_count = 1;
	ssize_t got;

	if (!conn->can_read)
		return false;
	if (len) {
		memcpy(source, copy->rkey, copy->rkey_len);
		local_count += weft_iov_slice(local + 1, copy->iov, copy->iov_count, offset, len);
		remote_count += weft_iov_slice(remote + 1, source, WEFT_IOV_MAX, offset, len);
	}
	got = process_vm_readv(conn->peer_pid, local, local_count, remote, remote_count, 0);
	if (got == (ssize_t)(len + sizeof(token)) && token == conn->peer.token)
		return true;
	conn->can_read = token == conn->peer.token;
	weft_log_info(&conn->channel.link->log, "cannot read the memory of process %d (%s)",
		      conn->peer_pid, got < 0 ? weft_strerror(errno) : "it is not as exposed");
	return false;
}
