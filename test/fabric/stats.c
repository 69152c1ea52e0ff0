/* SPDX-License-Identifier: BSD-2-Clause */
/* Weft's statistics count exactly what happened. */
#include <limits.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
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

/* Return what closing the endpoint prints to standard error, which must take one write at most. */
static const char *close_and_listen(struct rig *rig)
{
	int ends[2], saved = dup(STDERR_FILENO);
	char *text = rig_alloc(rig, 8 * KIB), more;

	rig_meet(rig);
	require(saved >= 0 && !socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
	require(dup2(ends[1], STDERR_FILENO) >= 0);
	rig_close_endpoint(rig);
	require(dup2(saved, STDERR_FILENO) >= 0);
	require(read(ends[0], text, 8 * KIB - 1) < 0 || read(ends[0], &more, 1) < 0);
	close(ends[0]);
	close(ends[1]);
	close(saved);
	return text;
}

/* @text has a heading, the columns' names and one row, each of which names @process. */
static void require_table(struct rig *rig, const char *text, const char *process, const char *row)
{
	char pattern[512], host[HOST_NAME_MAX + 1] = "";
	regex_t regex;
	int mismatch;

	require(!gethostname(host, sizeof(host) - 1));
	snprintf(pattern, sizeof(pattern),
		 "^weft: %s on %s: provider %s[^\n]*\n"
		 "weft: %s on [^ ]+: link +conns +sent +bytes +received [^\n]*\n"
		 "weft: %s on [^ ]+: %s +%s\n$",
		 process, host, rig->provider, process, process, rig_link(rig), row);
	require(!regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB));
	mismatch = regexec(&regex, text, 0, NULL, 0);
	regfree(&regex);
	if (mismatch)
		check_fail(__FILE__, __LINE__, "the table is not as expected: %s", text);
}

CHECK_CASE(a_setting_prints_a_table_at_close, .weft_only = true, .setting = "FI_WEFT_STATS=1")
{
	require(!setenv("OMPI_COMM_WORLD_RANK", rig->rank ? "41" : "40", 1));
	rig_ping_pong(rig, 100, 3);
	rig_ping_pong(rig, 1536 * KIB, 1);
	require_table(rig, close_and_listen(rig), rig->rank ? "rank 41" : "rank 40",
		      "1 +4 +1\\.5M +4 +1\\.5M +0 +0 +0 +0");
}

CHECK_CASE(a_setting_names_a_process_with_no_rank, .caps = FI_RMA, .weft_only = true,
	   .setting = "FI_WEFT_STATS=yes")
{
	char *buf = rig_alloc(rig, 300), process[32];
	struct op op = { 0 };
	struct fid_mr *mr;

	require(!setenv("OMPI_COMM_WORLD_RANK", "none", 1));
	require_ok(fi_mr_reg(rig->domain, buf, 300, FI_REMOTE_READ, 0, KEY, 0, &mr, NULL));
	rig_keep(rig, mr);
	rig_meet(rig);
	if (!rig->rank) {
		post(rig, fi_read(rig->ep, buf, 300, NULL, rig->peer, 0, KEY, &op));
		await(rig, &op, 0);
	}
	snprintf(process, sizeof(process), "pid %d", getpid());
	require_table(rig, close_and_listen(rig), process,
		      rig->rank ? "1 +0 +0 +0 +0 +0 +0 +1 +300" : "1 +0 +0 +0 +0 +1 +300 +0 +0");
}

CHECK_CASE(a_setting_prints_them_all_by_name, .weft_only = true, .setting = "FI_WEFT_STATS=All")
{
	const char *line;

	rig_ping_pong(rig, 100, 3);
	line = strstr(close_and_listen(rig), ":stats: ");
	require(line && strstr(line, ".sent.eager.messages=3 ") &&
		strstr(line, ".received.tagged.bytes=300"));
	require(!strstr(line, "=0") && strchr(line, '\n') == line + strlen(line) - 1);
}

CHECK_CASE(an_idle_endpoint_prints_no_table, .types = ON_RDM, .weft_only = true,
	   .setting = "FI_WEFT_STATS=1")
{
	require(!*close_and_listen(rig));
}

CHECK_CASE(nothing_is_printed_unasked, .weft_only = true, .setting = "FI_WEFT_STATS=0")
{
	rig_ping_pong(rig, 100, 3);
	require(!*close_and_listen(rig));
}
