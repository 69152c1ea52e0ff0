/* SPDX-License-Identifier: BSD-2-Clause */
/* The last snapshot of each endpoint, which a process under weft-run --report sends as it exits. */
#include <unistd.h>

#include "src/engine/inspect/inspect.h"

/* A program that opens endpoints without end must not grow by that. */
#define KEPT_BYTES_MAX ((size_t)64 << 20)

struct final {
	struct final *next;
	struct iovec snapshot;
};

static struct final *_Atomic finals;
static atomic_size_t kept_bytes;

void final_keep(struct inspect_ep *ep)
{
	struct final *final = kept_bytes < KEPT_BYTES_MAX ? malloc(sizeof(*final)) : NULL;
	void *trimmed;

	if (final)
		final->snapshot = snapshot_take(ep, INQUIRE_PEERS);
	if (!final || !final->snapshot.iov_base) {
		free(final);
		return;
	}
	trimmed = realloc(final->snapshot.iov_base, final->snapshot.iov_len);
	final->snapshot.iov_base = trimmed ? trimmed : final->snapshot.iov_base;
	kept_bytes += final->snapshot.iov_len;
	final->next = finals;
	while (!atomic_compare_exchange_weak(&finals, &final->next, final))
		;
}

void final_take_all(void (*visit)(struct iovec snapshot, void *arg), void *arg)
{
	for (struct final *final = atomic_exchange(&finals, NULL), *next; final; final = next) {
		const struct snapshot_head *head = final->snapshot.iov_base;

		next = final->next;
		/* A forked child has its parent's too, and leaves them. */
		if (head->pid != getpid())
			continue;
		visit(final->snapshot, arg);
		free(final->snapshot.iov_base);
		free(final);
	}
}
