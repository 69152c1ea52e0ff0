/* SPDX-License-Identifier: BSD-2-Clause */
/* Weft's statistics count exactly what happened. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "test/fabric/check.h"

#define KEY 1

/* Rank 0 has sent this much and rank 1 has received it, all on the one link. */
static void require_counted(struct rig *rig, const char *kind, uint64_t messages, uint64_t bytes)
{
	const char *way = rig->rank ? "received" : "sent", *back = rig->rank ? "sent" : "received";
	char name[64];

	snprintf(name, sizeof(name), "%s.%s.%s.messages", rig_link(rig), way, kind);
	check_equal(__FILE__, __LINE__, name, (int64_t)rig_stat(rig, name), (int64_t)messages);
	require_equal(rig_stat(rig, strchr(name, '.')), messages);
	snprintf(name, sizeof(name), "%s.%s.%s.bytes", rig_link(rig), way, kind);
	check_equal(__FILE__, __LINE__, name, (int64_t)rig_stat(rig, name), (int64_t)bytes);
	snprintf(name, sizeof(name), ".%s.%s.messages", back, kind);
	check_equal(__FILE__, __LINE__, name, (int64_t)rig_stat(rig, name), 0);
}

CHECK_CASE(messages_count_by_protocol_and_by_operation, .caps = FI_MSG, .weft_only = true)
{
	static const size_t sizes[] = { 0, 10, 200, 3000, 2 * MIB, 5 * MIB };
	char *buf = rig_alloc(rig, 5 * MIB);

	for (size_t i = 0; i < COUNT(sizes); i++) {
		struct op op = { 0 };

		if (i % 2)
			require_ok((rig->rank ? rig_trecvmsg(rig, buf, sizes[i], 1, &op, 0) :
						rig_tsendmsg(rig, buf, sizes[i], 1, &op, 0)));
		else
			post(rig, rig->rank ?
					  fi_recv(rig->ep, buf, sizes[i], NULL, 0, &op) :
					  fi_send(rig->ep, buf, sizes[i], NULL, rig->peer, &op));
		await(rig, &op, 0);
	}
	if (rig->rank)
		rig_recv(rig, buf, 7, 1);
	else
		post(rig, fi_tinject(rig->ep, buf, 7, rig->peer, 1));
	require_counted(rig, "eager", 5, 3217);
	require_counted(rig, "rendezvous", 2, 7 * MIB);
	require_counted(rig, "untagged", 3, 2 * MIB + 200);
	require_counted(rig, "tagged", 4, 5 * MIB + 3017);
	require_equal(rig_stat(rig, ".connections"), 1);
}

CHECK_CASE(remote_accesses_count_apart, .caps = FI_RMA | FI_ATOMIC, .weft_only = true)
{
	char *buf = rig_alloc(rig, MIB);
	struct op ops[5] = { 0 };
	struct fid_mr *mr;

	require_ok(fi_mr_reg(rig->domain, buf, MIB, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0,
			     &mr, NULL));
	rig_keep(rig, mr);
	rig_meet(rig);
	if (!rig->rank) {
		post(rig, fi_write(rig->ep, buf, 10, NULL, rig->peer, 0, KEY, &ops[0]));
		post(rig, fi_write(rig->ep, buf, MIB, NULL, rig->peer, 0, KEY, &ops[1]));
		post(rig, fi_atomic(rig->ep, buf, 3, NULL, rig->peer, 0, KEY, FI_UINT64, FI_SUM,
				    &ops[2]));
		post(rig,
		     fi_read(rig->ep, rig_alloc(rig, 500), 500, NULL, rig->peer, 0, KEY, &ops[3]));
		for (size_t i = 0; i < 4; i++)
			await(rig, &ops[i], 0);
	}
	rig_meet(rig);
	require_counted(rig, "write", 2, MIB + 10);
	require_counted(rig, "atomic", 1, 24);
	require_counted(rig, "read", 1, 500);
	require_counted(rig, "eager", 0, 0);
	require_equal(rig_stat(rig, "access.refused"), 0);
	rig_meet(rig);
	if (!rig->rank) {
		post(rig, fi_write(rig->ep, buf, 10, NULL, rig->peer, 0, KEY + 1, &ops[4]));
		await(rig, &ops[4], FI_ENOKEY);
	}
	rig_meet(rig);
	require_equal(rig_stat(rig, "access.refused"), rig->rank);
}

CHECK_CASE(high_water_marks_stay, .cq_size = 16, .weft_only = true)
{
	const size_t count = 100, len = 100;
	struct op *ops = rig_alloc(rig, count * sizeof(*ops));
	char *buf = rig_alloc(rig, len);

	for (size_t i = 0; !rig->rank && i < count; i++)
		rig_send(rig, buf, len, i);
	require_equal(rig_stat(rig, "overflow.peak.completions"), 0);
	if (!rig->rank)
		return;
	while (rig_stat(rig, "unexpected.messages") < count)
		rig_poll(rig);
	for (size_t i = 0; i < count; i++)
		require_ok(fi_trecv(rig->ep, buf, len, NULL, 0, i, 0, &ops[i]));
	await(rig, &ops[count - 1], 0);
	require_equal(rig_stat(rig, "unexpected.messages"), 0);
	require_equal(rig_stat(rig, "unexpected.peak.messages"), count);
	require(rig_stat(rig, "unexpected.peak.bytes") >= count * len);
	require_equal(rig_stat(rig, "overflow.peak.completions"), count - 16);
}

CHECK_CASE(each_refused_send_is_a_retry, .weft_only = true)
{
	uint64_t refused = 0;

	while (!rig->rank && refused < 10) /* The peer makes no call, so the link fills. */
		refused += fi_tinject(rig->ep, rig->names, 1000, rig->peer, 1) == -FI_EAGAIN;
	require_equal(rig_stat(rig, "send.retries"), refused);
	rig_meet_quietly(rig);
}

CHECK_CASE(other_extensions_are_refused, .ranks = 1, .weft_only = true)
{
	void *ops;

	require_equal(fi_open_ops(&rig->ep->fid, "no_such_ops", 0, &ops, NULL), -FI_ENOSYS);
}

/* Return what closing the endpoint prints to standard error. */
static const char *close_and_listen(struct rig *rig)
{
	int file = memfd_create("stderr", 0), saved = dup(STDERR_FILENO);
	char *text = rig_alloc(rig, 4 * KIB);

	rig_ping_pong(rig, 100, 3);
	rig_meet(rig);
	require(file >= 0 && saved >= 0 && dup2(file, STDERR_FILENO) >= 0);
	rig_close_endpoint(rig);
	require(dup2(saved, STDERR_FILENO) >= 0 && pread(file, text, 4 * KIB - 1, 0) >= 0);
	close(file);
	close(saved);
	return text;
}

CHECK_CASE(a_setting_prints_them_at_close, .weft_only = true, .setting = "FI_WEFT_STATS=1")
{
	const char *text = close_and_listen(rig);

	require(strstr(text, ".sent.eager.messages=3 ") &&
		strstr(text, ".received.tagged.bytes=300"));
	require(!strstr(text, "=0") && strchr(text, '\n') == text + strlen(text) - 1);
}

CHECK_CASE(nothing_is_printed_unasked, .weft_only = true, .setting = "FI_WEFT_STATS=0")
{
	require(!strstr(close_and_listen(rig), "stats"));
}
