/* SPDX-License-Identifier: BSD-2-Clause */
/* Break the one rule of the strict provider that the argument names. With "none", keep them all. */
#include "test/layers/plain.h"
#include "test/layers/strict.h"

#define ROUNDS 50

static struct plain plain;
static struct fid_ep *caller, *callee;
static struct fi_context2 contexts[STRICT_RX_SIZE + 1];
static char memory[STRICT_MSG_MAX + 1];
static const char *rule;

static bool breaks(const char *name)
{
	return !strcmp(rule, name);
}

static void await_event(int type)
{
	int got;

	while ((got = plain_poll(&plain)) == -FI_EAGAIN)
		;
	require_equal(got, type);
}

static struct fi_context2 *await_completion(void)
{
	struct fi_cq_msg_entry entry;
	struct fi_cq_err_entry error = { 0 };
	ssize_t ret;

	while ((ret = fi_cq_read(plain.cq, &entry, 1)) == -FI_EAGAIN)
		;
	require_equal(ret == 1 ? 1 : fi_cq_readerr(plain.cq, &error, 0), 1);
	return ret == 1 ? entry.op_context : NULL;
}

static struct fid_mr *region(size_t len, uint64_t access)
{
	struct fid_mr *mr;

	require_ok(fi_mr_reg(plain.domain, memory, len, access, 0, 7, 0, &mr, NULL));
	return mr;
}

/* Return whether the write succeeded. */
static bool write_to(void *desc, uint64_t addr, uint64_t key)
{
	struct iovec iov = { memory, 8 };
	struct fi_rma_iov range = { addr, 8, key };
	struct fi_msg_rma msg = { &iov, &desc, 1, 0, &range, 1, contexts, 0 };

	require_ok(fi_writemsg(caller, &msg, FI_COMPLETION));
	return await_completion();
}

/* The queues are small, and completions pass each other. */
static void fill_the_queues(void *desc)
{
	size_t passed = 0;

	for (int round = 0; round < ROUNDS; round++) {
		struct fi_context2 *sends = contexts + STRICT_TX_SIZE, *last = NULL;

		for (size_t i = 0; i < STRICT_TX_SIZE; i++) {
			require_ok(fi_recv(callee, memory, 8, desc, 0, &contexts[i]));
			require_ok(fi_send(caller, memory + 8, 8, desc, 0, &sends[i]));
		}
		require_equal(fi_send(caller, memory, 8, desc, 0, &sends[STRICT_TX_SIZE]),
			      -FI_EAGAIN);
		for (int i = 0; i < 2 * STRICT_TX_SIZE; i++) {
			struct fi_context2 *context = await_completion();

			require(context && context->internal[7]);
			passed += context < sends && last && context < last;
			last = context < sends ? context : last;
		}
	}
	require(passed);
	for (size_t i = 0; i <= STRICT_RX_SIZE; i++)
		require_equal(fi_recv(callee, memory, 8, desc, 0, &contexts[i]),
			      i < STRICT_RX_SIZE ? 0 : -FI_EAGAIN);
}

static void transfer(struct fid_mr *mr)
{
	void *desc = fi_mr_desc(mr);

	if (breaks("descriptor"))
		require_equal(fi_send(caller, memory, 8, NULL, 0, contexts), -FI_EINVAL);
	if (breaks("range"))
		require_equal(fi_recv(caller, memory + 1, 8, fi_mr_desc(region(8, FI_RECV)), 0,
				      contexts),
			      -FI_EINVAL);
	if (breaks("access"))
		require_equal(fi_send(caller, memory, 8, fi_mr_desc(region(8, FI_RECV)), 0,
				      contexts),
			      -FI_EACCES);
	if (breaks("context"))
		require_equal(fi_send(caller, memory, 8, desc, 0, NULL), -FI_EINVAL);
	if (breaks("length"))
		require_equal(fi_send(caller, memory, sizeof(memory), desc, 0, contexts),
			      -FI_EMSGSIZE);
	if (breaks("inject"))
		require_equal(fi_inject(caller, memory, STRICT_INJECT_SIZE + 1, 0), -FI_EMSGSIZE);
	if (breaks("receive")) {
		require_ok(fi_send(caller, memory, 8, desc, 0, contexts));
		while (plain_poll(&plain) != FI_SHUTDOWN)
			fi_cq_read(plain.cq, NULL, 0);
	}
	if (breaks("scribble") || breaks("busy"))
		require_ok(fi_recv(caller, memory, 8, desc, 0, contexts));
	if (breaks("scribble"))
		contexts->internal[7] = NULL;
	if (breaks("busy"))
		require_equal(fi_close(&mr->fid), -FI_EBUSY);
	if (!breaks("none"))
		return;
	require(write_to(desc, (uintptr_t)memory + 8, fi_mr_key(mr)));
	require(!write_to(desc, 8, fi_mr_key(mr)));
	require(!write_to(desc, (uintptr_t)memory + 8, 7));
	fill_the_queues(desc);
}

int main(int argc, char **argv)
{
	struct fid_mr *mr;

	require_equal(argc, 2);
	rule = argv[1];
	plain_open(&plain, "strict");
	mr = region(sizeof(memory), FI_SEND | FI_RECV | FI_WRITE | FI_REMOTE_WRITE);
	caller = plain_endpoint(&plain, plain.info);
	require_ok(fi_connect(caller, plain.name, NULL, 0));
	await_event(FI_CONNREQ);
	callee = plain_endpoint(&plain, plain.event.info);
	fi_freeinfo(plain.event.info);
	require_ok(fi_accept(callee, NULL, 0));
	if (breaks("early"))
		require_equal(fi_inject(callee, memory, 8, 0), -FI_EOPBADSTATE);
	await_event(FI_CONNECTED);
	await_event(FI_CONNECTED);
	transfer(mr);
	require_ok(fi_close(&caller->fid));
	require_ok(fi_close(&callee->fid));
	require_ok(fi_close(&plain.cq->fid));
	if (!breaks("leak"))
		require_ok(fi_close(&mr->fid));
	require_equal(fi_close(&plain.domain->fid),
		      breaks("leak") || breaks("range") || breaks("access") ? -FI_EBUSY : 0);
	return 0;
}
