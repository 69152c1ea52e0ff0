/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Datagrams that are plain UDP: other sockets, batches, groups and ICMP. Each case has one rank and
 * stays on loopback.
 */
#include <arpa/inet.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <weft/options.h>

#include "test/fabric/check.h"

#define ON_LOOPBACK .types = ON_DGRAM, .untagged = true, .ranks = 1, .adjust = move_to_loopback
#define IN_GROUPS (-1)	 /* A variant, as AF_INET6 is. */
#define GROUP 0xefff3e01 /* 239.255.62.1, which is for local use. */

union address {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

static struct fi_info *info_at(struct rig *rig, const char *node, uint64_t caps)
{
	struct fi_info *hints = rig_hints(rig), *info = NULL;

	hints->caps |= caps;
	fi_getinfo(TOOL_API_VERSION, node, "0", FI_SOURCE | FI_NUMERICHOST, hints, &info);
	fi_freeinfo(hints);
	if (!info && caps)
		check_lacks("the provider does not claim FI_MULTICAST");
	if (!info)
		check_skip("it has no offer at %s", node);
	return info;
}

static void move_to_loopback(struct rig *rig)
{
	if (rig->info->ep_attr->protocol != FI_PROTO_UDP)
		check_skip("its protocol is not UDP");
	fi_freeinfo(rig->info);
	rig->info = info_at(rig, rig->check->variant == AF_INET6 ? "::1" : "127.0.0.1",
			    rig->check->variant == IN_GROUPS ? FI_MULTICAST : 0);
}

static union address own_address(const struct rig *rig)
{
	union address own;

	memcpy(&own, rig->names[0], sizeof(own));
	return own;
}

/* A blocking socket beside the endpoint. */
static int open_plain(struct rig *rig, union address *name)
{
	int fd;

	*name = own_address(rig);
	name->in.sin_port = 0;
	fd = socket(name->any.sa_family, SOCK_DGRAM, 0);
	require_ok(bind(fd, &name->any, (socklen_t)rig->name_len));
	require_ok(getsockname(fd, &name->any, &(socklen_t){ sizeof(*name) }));
	return fd;
}

static bool has_input(int fd)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 20) > 0;
}

static void require_input(int fd, size_t len, uint64_t seed)
{
	char buf[256];

	require_equal(recv(fd, buf, sizeof(buf), 0), len);
	require_pattern(buf, len, seed);
}

static void send_plain(struct rig *rig, int fd, size_t len)
{
	union address own = own_address(rig);

	require_equal(sendto(fd, rig_pattern(rig, len, len), len, 0, &own.any,
			     (socklen_t)rig->name_len),
		      len);
}

static void talk_to_a_plain_socket(struct rig *rig)
{
	union address name;
	int fd = open_plain(rig, &name);
	char *buf = rig_alloc(rig, 100);
	struct op op = { 0 };

	rig->peer = rig_insert_name(rig, rig->av, &name);
	require_ok(rig_trecvmsg(rig, buf, 100, 0, &op, 0));
	send_plain(rig, fd, 70);
	await(rig, &op, 0);
	require(op.result.len == 70 && op.source == rig->peer);
	require_pattern(buf, 70, 70);
	rig_send(rig, buf, 70, 0);
	require_input(fd, 70, 70);
	close(fd);
}

CHECK_CASE(a_plain_socket_talks_by_ipv4, ON_LOOPBACK, .caps = FI_SOURCE)
{
	talk_to_a_plain_socket(rig);
}

CHECK_CASE(a_plain_socket_talks_by_ipv6, ON_LOOPBACK, .caps = FI_SOURCE, .variant = AF_INET6)
{
	talk_to_a_plain_socket(rig);
}

CHECK_CASE(a_stranger_gives_its_address, ON_LOOPBACK, .caps = FI_SOURCE | FI_SOURCE_ERR,
	   .weft_only = true)
{
	union address name;
	int fd = open_plain(rig, &name);
	char *buf = rig_alloc(rig, 8);
	struct op op = { 0 };

	require_ok(rig_trecvmsg(rig, buf, 8, 0, &op, 0));
	send_plain(rig, fd, 8);
	await(rig, &op, FI_EADDRNOTAVAIL);
	require_pattern(buf, op.result.len, 8);
	require_equal(op.result.err_data_size, rig->name_len);
	require(!memcmp(op.result.err_data, &name, rig->name_len));
	close(fd);
}

/* All are in the socket before the first read. The receives' room cuts the longer ones short. */
CHECK_CASE(a_burst_keeps_each_length_and_source, ON_LOOPBACK, .caps = FI_SOURCE, .weft_only = true)
{
	enum { BURST = 100, ROOM = 80 };
	struct op *ops = rig_alloc(rig, BURST * sizeof(*ops));
	char *bufs = rig_alloc(rig, (size_t)BURST * ROOM);
	fi_addr_t sources[2];
	int fds[2];

	for (size_t i = 0; i < COUNT(fds); i++) {
		union address name;

		fds[i] = open_plain(rig, &name);
		sources[i] = rig_insert_name(rig, rig->av, &name);
	}
	for (size_t i = 0; i < BURST; i++) {
		require_ok(rig_trecvmsg(rig, bufs + i * ROOM, ROOM, 0, &ops[i], 0));
		send_plain(rig, fds[i % 2], i);
	}
	for (size_t i = 0; i < BURST; i++) {
		await(rig, &ops[i], i > ROOM ? FI_ETRUNC : 0);
		require_equal(ops[i].result.len + ops[i].result.olen, i);
		require(i > ROOM || ops[i].source == sources[i % 2]);
		require_pattern(bufs + i * ROOM, ops[i].result.len, i);
	}
	close(fds[0]);
	close(fds[1]);
}

static struct op *send_numbered(struct rig *rig, size_t number, uint64_t flags)
{
	struct op *op = rig_alloc(rig, sizeof(*op));

	require_ok(rig_tsendmsg(rig, rig_pattern(rig, 50, number), 50, 0, op, flags));
	return op;
}

CHECK_CASE(more_gathers_sends_but_holds_no_inject, ON_LOOPBACK, .wait_obj = FI_WAIT_UNSPEC,
	   .weft_only = true)
{
	union address name;
	int fd = open_plain(rig, &name);
	struct op *op;

	rig->peer = rig_insert_name(rig, rig->av, &name);
	op = send_numbered(rig, 0, FI_MORE);
	require(!has_input(fd));
	await(rig, op, 0); /* Waiting for it sends it. */
	require_input(fd, 50, 0);
	for (size_t i = 0; i <= 70; i++)
		send_numbered(rig, i, i < 70 ? FI_MORE : 0);
	for (size_t i = 0; i <= 70; i++)
		require_input(fd, 50, i);
	send_numbered(rig, 1, FI_MORE);
	op = send_numbered(rig, 2, FI_MORE | FI_INJECT);
	require_input(fd, 50, 1);
	require_input(fd, 50, 2);
	await(rig, op, 0);
	require_equal(rig->completions, 74);
	close(fd);
}

/* The kernel sends nothing to port 0. */
CHECK_CASE(a_refused_send_spoils_no_batch, ON_LOOPBACK, .weft_only = true)
{
	union address name;
	int fd = open_plain(rig, &name);
	fi_addr_t peers[2] = { rig_insert_name(rig, rig->av, &name) };
	struct op *ops[5];

	name.in.sin_port = 0;
	peers[1] = rig_insert_name(rig, rig->av, &name);
	require_equal(fi_inject(rig->ep, "x", 1, peers[1]), -FI_ENETUNREACH);
	for (size_t i = 0; i < COUNT(ops); i++) {
		rig->peer = peers[i % 2];
		ops[i] = send_numbered(rig, i, FI_MORE);
	}
	for (size_t i = 0; i < COUNT(ops); i++) {
		await(rig, ops[i], i % 2 ? FI_ENETUNREACH : 0);
		if (i % 2 == 0)
			require_input(fd, 50, i);
	}
	close(fd);
}

static union address nobody;
static size_t reports;

static bool take_report(struct rig *rig, const struct fi_cq_err_entry *entry, fi_addr_t source)
{
	if (entry->op_context)
		return false;
	require_equal(entry->err, FI_ECONNREFUSED);
	require_equal(entry->flags, FI_SEND);
	require_equal(entry->err_data_size, rig->name_len);
	require(!memcmp(entry->err_data, &nobody, rig->name_len));
	reports++;
	return true;
}

static int ask_for_reports(struct rig *rig, bool wanted)
{
	return fi_setopt(&rig->ep->fid, FI_OPT_ENDPOINT, WEFT_OPT_REPORT_UNREACHABLE, &wanted,
			 sizeof(wanted));
}

/* The port stays this case's own, but a connected socket takes nothing from anyone else. */
static int open_deaf(struct rig *rig, fi_addr_t *index)
{
	int fd = open_plain(rig, &nobody);

	require_ok(connect(fd, &nobody.any, (socklen_t)rig->name_len));
	*index = rig_insert_name(rig, rig->av, &nobody);
	rig->intercept = take_report;
	return fd;
}

static void await_reports(struct rig *rig, size_t count)
{
	while (reports < count)
		rig_read(rig, rig->cq, -1);
	rig_idle(rig, 0.01);
	require_equal(reports, count);
}

static void hear_of_a_closed_port(struct rig *rig)
{
	union address name;
	int fd = open_plain(rig, &name), deaf;
	fi_addr_t lost, live = rig_insert_name(rig, rig->av, &name);
	struct op op = { 0 };

	deaf = open_deaf(rig, &lost);
	post(rig, fi_inject(rig->ep, "x", 1, lost));
	await_reports(rig, 0);
	require_ok(ask_for_reports(rig, true));
	post(rig, fi_inject(rig->ep, "x", 1, lost));
	await_reports(rig, 1); /* With no receive posted. */

	require_ok(rig_trecvmsg(rig, rig_alloc(rig, 8), 8, 0, &op, 0));
	post(rig, fi_inject(rig->ep, "x", 1, lost));
	send_plain(rig, fd, 8);
	await(rig, &op, 0);
	await_reports(rig, 2);

	for (size_t i = 0; i < 40; i++) { /* One by one, and then as a batch. */
		rig->peer = i % 2 ? live : lost;
		send_numbered(rig, i, i < 20 ? 0 : FI_MORE);
	}
	await_reports(rig, 22);
	for (size_t i = 1; i < 40; i += 2)
		require_input(fd, 50, i);
	require(!has_input(fd));

	post(rig, fi_inject(rig->ep, "x", 1, lost));
	require_ok(ask_for_reports(rig, false));
	post(rig, fi_inject(rig->ep, "x", 1, lost));
	await_reports(rig, 22);
	close(fd);
	close(deaf);
}

#define REPORTING ON_LOOPBACK, .wait_obj = FI_WAIT_FD, .weft_only = true

CHECK_CASE(a_closed_ipv4_port_is_reported_if_asked, REPORTING)
{
	hear_of_a_closed_port(rig);
}

CHECK_CASE(a_closed_ipv6_port_is_reported_if_asked, REPORTING, .variant = AF_INET6)
{
	hear_of_a_closed_port(rig);
}

/* With reports, the kernel says when an interface has no room. test/suites/udp.bats slows one. */
CHECK_CASE(a_long_burst_waits_for_room, REPORTING)
{
	enum { BURST = 200 };
	union address name;
	int fd = open_plain(rig, &name);
	struct op *last = NULL;

	require_ok(ask_for_reports(rig, true));
	rig->peer = rig_insert_name(rig, rig->av, &name);
	for (size_t i = 0; i < BURST; i++)
		last = send_numbered(rig, i, i % 50 == 10 ? FI_INJECT : FI_MORE);
	await(rig, last, 0);
	require_equal(rig->completions, BURST);
	for (size_t i = 0; i < BURST; i++)
		require_input(fd, 50, i);
	close(fd);
}

CHECK_CASE(a_child_keeps_no_closed_port_open, REPORTING, .seconds = 10)
{
	struct fid_ep *gone = rig_new_endpoint(rig, rig->info, rig->cq);
	int hold[2];
	pid_t pid;

	require_ok(fi_getname(&gone->fid, &nobody, &(size_t){ sizeof(nobody) }));
	require_ok(pipe(hold));
	pid = fork();
	require(pid >= 0);
	if (!pid) {
		close(hold[1]);
		_exit((int)read(hold[0], &(char){ 0 }, 1));
	}
	require_closed(gone);
	require_ok(ask_for_reports(rig, true));
	rig->intercept = take_report;
	rig->peer = rig_insert_name(rig, rig->av, &nobody);
	post(rig, fi_inject(rig->ep, "x", 1, rig->peer));
	await_reports(rig, 1);
	close(hold[0]);
	close(hold[1]);
	require_equal(waitpid(pid, NULL, 0), pid);
}

static void ask_and_rename(struct rig *rig)
{
	struct fid *fid = &rig->ep->fid;
	size_t len = sizeof(bool);
	bool value = false;

	require_ok(ask_for_reports(rig, true));
	require_equal(fi_setopt(fid, FI_OPT_ENDPOINT, WEFT_OPT_REPORT_UNREACHABLE, &len,
				sizeof(len)),
		      -FI_EINVAL);
	require_ok(fi_setname(fid, rig->info->src_addr, rig->info->src_addrlen));
	require_ok(fi_getopt(fid, FI_OPT_ENDPOINT, WEFT_OPT_REPORT_UNREACHABLE, &value, &len));
	require(value);
}

CHECK_CASE(a_report_wakes_a_sleeper_after_a_new_name, REPORTING, .prepare = ask_and_rename)
{
	int deaf = open_deaf(rig, &rig->peer);

	require(!rig_sleep_on(rig, &rig->cq->fid, FI_WAIT_FD, 10));
	post(rig, fi_inject(rig->ep, "x", 1, rig->peer));
	require(rig_poll_descriptors(&rig->cq->fid, FI_WAIT_FD, 5000));
	await_reports(rig, 1);
	require(!rig_sleep_on(rig, &rig->cq->fid, FI_WAIT_FD, 10));
	close(deaf);
}

static void bind_events(struct rig *rig)
{
	if (!rig->eq)
		rig->eq = rig_new_eq(rig, FI_WAIT_UNSPEC, 0);
	require_ok(fi_ep_bind(rig->ep, &rig->eq->fid, 0));
}

#define JOINING ON_LOOPBACK, .variant = IN_GROUPS, .prepare = bind_events, .weft_only = true

/* The endpoint's port keeps the groups of two runs apart. */
static union address group_address(const struct rig *rig, uint32_t number)
{
	union address group = own_address(rig);

	group.in.sin_addr.s_addr = htonl(GROUP + number);
	return group;
}

static struct fid_mc *join(struct rig *rig, struct fid_ep *ep, uint32_t number, uint64_t flags)
{
	union address group = group_address(rig, number);
	struct fi_eq_entry entry;
	struct fid_mc *mc;
	uint32_t kind;

	require_ok(fi_join(ep, &group, flags, &mc, rig));
	require_equal(fi_eq_sread(rig->eq, &kind, &entry, sizeof(entry), -1, 0), sizeof(entry));
	require(kind == FI_JOIN_COMPLETE && entry.fid == &mc->fid && entry.context == rig);
	return mc;
}

/* Send to rig->peer, and return how many times @ep gets it. */
static size_t copies_at(struct rig *rig, struct fid_ep *ep)
{
	struct op ops[2] = { 0 };
	char bufs[COUNT(ops)][50];
	size_t copies = 0;

	rig_idle(rig, 0.01);
	for (size_t i = 0; i < COUNT(ops); i++)
		post(rig, fi_recv(ep, bufs[i], sizeof(bufs[i]), NULL, FI_ADDR_UNSPEC, &ops[i]));
	await(rig, send_numbered(rig, 1, FI_MULTICAST), 0);
	rig_idle(rig, 0.02);
	for (size_t i = 0; i < COUNT(ops); i++) {
		require_ok(fi_cancel(&ep->fid, &ops[i]));
		if (!rig_wait(rig, &ops[i]))
			require_pattern(bufs[copies++], sizeof(bufs[i]), 1);
	}
	return copies;
}

static struct fid_ep *open_member(struct rig *rig)
{
	struct fid_ep *ep = rig_keep(rig, rig_new_endpoint(rig, rig->info, rig->cq));

	require_ok(fi_ep_bind(ep, &rig->eq->fid, 0));
	require_ok(fi_enable(ep));
	return ep;
}

CHECK_CASE(members_hear_a_group_once_until_they_leave, JOINING)
{
	struct fid_ep *member = open_member(rig);
	struct fid_mc *sender = join(rig, rig->ep, 0, FI_SEND), *other = join(rig, member, 1, 0);
	struct fid_mc *first, *second;

	rig->peer = fi_mc_addr(sender);
	require_equal(copies_at(rig, rig->ep), 0);
	require_equal(copies_at(rig, member), 0);
	first = join(rig, member, 0, FI_RECV);
	second = join(rig, member, 0, 0);
	require_equal(copies_at(rig, member), 1);
	require_closed(first);
	require_equal(copies_at(rig, member), 1);
	require_closed(second);
	require_equal(copies_at(rig, member), 0);
	require_closed(other);
	require_closed(sender);
}

CHECK_CASE(a_group_wakes_each_of_its_members, JOINING, .wait_obj = FI_WAIT_FD)
{
	struct fid_ep *members[] = { rig->ep, open_member(rig), open_member(rig) };
	struct op ops[COUNT(members)] = { 0 };
	struct fid_mc *groups[COUNT(members)];
	char *buf = rig_alloc(rig, 8);

	for (size_t i = 0; i < COUNT(members); i++) {
		post(rig, fi_recv(members[i], buf, 8, NULL, FI_ADDR_UNSPEC, &ops[i]));
		groups[i] = join(rig, members[i], 0, 0);
	}
	require(!rig_sleep_on(rig, &rig->cq->fid, FI_WAIT_FD, 10));
	post(rig, fi_inject(rig->ep, "to all", 7, fi_mc_addr(groups[0])));
	require(rig_poll_descriptors(&rig->cq->fid, FI_WAIT_FD, 5000));
	for (size_t i = 0; i < COUNT(members); i++) {
		await(rig, &ops[i], 0);
		require_closed(groups[i]);
	}
	require(!strcmp(buf, "to all"));
}

CHECK_CASE(wrong_joins_are_refused, JOINING)
{
	struct fid_ep *bare = rig_keep(rig, rig_new_endpoint(rig, rig->info, rig->cq));
	union address group = group_address(rig, 0);
	struct fid_mc *mc;
	fi_addr_t index;

	require_equal(fi_join(bare, &group, 0, &mc, NULL), -FI_EOPBADSTATE);
	require_ok(fi_enable(bare));
	require_equal(fi_join(bare, &group, 0, &mc, NULL), -FI_ENOEQ);
	require_equal(fi_join(rig->ep, &group, FI_READ, &mc, NULL), -FI_EBADFLAGS);
	require_equal(fi_join(rig->ep, rig->names[0], 0, &mc, NULL), -FI_EINVAL);
	require_equal(fi_join(rig->ep, NULL, 0, &mc, NULL), -FI_EINVAL);
	require_equal(fi_join(rig->ep, &group, 0, NULL, NULL), -FI_EINVAL);
	mc = join(rig, rig->ep, 0, FI_RECV);
	require_equal(fi_inject(rig->ep, "x", 1, fi_mc_addr(mc)), -FI_EINVAL);
	require_equal(fi_close(&rig->ep->fid), -FI_EBUSY);
	require_closed(mc);
	require_ok(fi_join(rig->ep, &group, 0, &mc, NULL));
	index = fi_mc_addr(mc);
	require_equal(rig_insert_name(rig, rig->av, &group), 1); /* The group has taken no index. */
	require_closed(mc);
	require_equal(fi_inject(rig->ep, "x", 1, index), -FI_EINVAL);
	require(!rig_next_event(rig, &(struct event){ 0 }, 0));
}
