/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer's packets vanish, as when its host loses power. Each wait ends at the deadline. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define SILENT_BY(adjuster)                                                                        \
	.setting = "FI_WEFT_LINKS=tcp", .adjust = (adjuster), .one_host = true, .weft_only = true, \
	.seconds = 15
/*
 * Its sockets drop what they get. To a new connection, that is a host whose listener is full. It
 * has no progress thread, which would resume the connection on a new socket.
 */
#define SILENT SILENT_BY(shorten_deadlines), .no_thread = true
#define SILENT_HOST SILENT_BY(use_own_network)

static int tunnel = -1;

static void shorten_deadlines(struct rig *rig)
{
	setenv("FI_WEFT_TIMEOUT_MS", rig_needs_acks(rig) ? "500" : "200", 1);
}

static void bring_up(const char *name, in_addr_t host)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { htonl(host) } };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	struct ifreq request = { 0 };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	memcpy(&request.ifr_addr, &address, sizeof(address));
	require_ok(ioctl(fd, SIOCSIFADDR, &request));
	request.ifr_flags = IFF_UP;
	require_ok(ioctl(fd, SIOCSIFFLAGS, &request));
	address.sin_addr.s_addr = htonl(IN_CLASSC_NET);
	memcpy(&request.ifr_netmask, &address, sizeof(address));
	require_ok(ioctl(fd, SIOCSIFNETMASK, &request));
	close(fd);
}

static void enter_namespace(pid_t pid, const char *kind)
{
	char path[64];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/ns/%s", (int)pid, kind);
	fd = open(path, O_RDONLY);
	require_ok(setns(fd, 0));
	close(fd);
}

/* Each rank has a tunnel that nobody reads. Once rank 1's has gone, its packets go into the other.
 */
static void use_own_network(struct rig *rig)
{
	struct ifreq request = { .ifr_name = "tun%d", .ifr_flags = IFF_TUN };
	pid_t other;

	if (rig_is_local(rig) || rig_is_gni(rig) || strstr(rig->provider, "verbs"))
		check_skip("it has no network sockets");
	if (!rig->rank && unshare(CLONE_NEWNET | CLONE_NEWIPC))
		check_skip("this user may not make a network namespace");
	other = (pid_t)trade(rig, (uint64_t)getpid());
	if (rig->rank) {
		enter_namespace(other, "net");
		enter_namespace(other, "ipc");
	}
	tunnel = open("/dev/net/tun", O_RDWR);
	if (ioctl(tunnel, TUNSETIFF, &request))
		check_skip("this user may not make a tunnel");
	if (!rig->rank)
		bring_up("lo", INADDR_LOOPBACK);
	bring_up(request.ifr_name, ntohl(inet_addr("198.18.0.1")) + (in_addr_t)rig->rank);
	setenv("FI_TCP_IFACE", request.ifr_name, 1);
	setenv("FI_UDP_IFACE", request.ifr_name, 1);
	setenv("FI_OFI_MRAIL_ADDR", request.ifr_name, 1);
	shorten_deadlines(rig);
	rig_meet_quietly(rig);
	fi_freeinfo(rig->info);
	rig_find_info(rig);
}

/* Only rank 0 returns. Rank 1 makes no further call, and lives until it is told. */
static void silence_rank_1(struct rig *rig)
{
	rig_meet_quietly(rig);
	if (rig->rank && tunnel >= 0)
		close(tunnel);
	else if (rig->rank)
		drop_input(true);
	rig_meet_quietly(rig);
	if (rig->rank) {
		rig_hear(rig, 0, NULL);
		check_die();
	}
}

static void await_timeout(struct rig *rig, struct op *op)
{
	require_equal(rig_wait(rig, op), FI_ETIMEDOUT);
	require(strstr(op->cause, "peer fi_"));
	rig_tell(rig, 1, 0);
}

CHECK_CASE(a_first_send_times_out, SILENT_HOST, .types = ON_RDM, .wait_obj = FI_WAIT_UNSPEC)
{
	struct op op = { 0 };

	silence_rank_1(rig);
	require_ok(rig_tsendmsg(rig, NULL, 0, 1, &op, 0));
	await_timeout(rig, &op);
}

/* The caller only spins, and reads no queue. */
CHECK_CASE(a_first_inject_is_not_put_off_for_ever, SILENT_HOST, .types = ON_RDM)
{
	ssize_t ret;

	silence_rank_1(rig);
	while ((ret = fi_tinject(rig->ep, NULL, 0, rig->peer, 1)) == -FI_EAGAIN)
		usleep(100);
	require_equal(ret, -FI_ETIMEDOUT);
	rig_tell(rig, 1, 0);
}

CHECK_CASE(later_injects_are_not_put_off_for_ever, SILENT_HOST)
{
	ssize_t ret;

	rig_warm_up(rig);
	silence_rank_1(rig);
	while (!(ret = fi_tinject(rig->ep, NULL, 0, rig->peer, 1)) || ret == -FI_EAGAIN)
		if (ret)
			usleep(100);
	if (rig->av || ret != -FI_ENOTCONN)
		require_equal((int)-ret, FI_ETIMEDOUT);
	rig_tell(rig, 1, 0);
}

CHECK_CASE(a_call_times_out, SILENT_HOST, .types = ON_MSG, .no_endpoint = true)
{
	struct event event;

	silence_rank_1(rig);
	rig_open_endpoint(rig, rig->info);
	require_ok(fi_connect(rig->ep, rig->names[1], NULL, 0));
	while (!rig_next_event(rig, &event, -1))
		;
	require_equal(event.err, FI_ETIMEDOUT);
	rig_tell(rig, 1, 0);
}

TRANSFER_CASE(transfers_under_way_time_out, SILENT, .caps = ONE_SIDED, .wait_obj = FI_WAIT_UNSPEC)
{
	static const enum verb verbs[] = { SEND, READ, FETCH, WRITE };
	struct window window = window_open(rig, RENDEZVOUS_SIZE, REMOTE_ACCESS);
	struct request *requests[COUNT(verbs)];

	rig_warm_up(rig);
	silence_rank_1(rig);
	for (size_t i = 0; i < COUNT(verbs); i++) {
		size_t len = verbs[i] == FETCH ? WORD : window.len;

		requests[i] = request_new(rig, verbs[i], local_alloc(rig, len), len, window.peer);
		request_post(rig, requests[i]);
	}
	for (size_t i = 1; i < COUNT(verbs); i++)
		require_equal(rig_wait(rig, &requests[i]->op), FI_ETIMEDOUT);
	await_timeout(rig, &requests[0]->op);
}

/* Its host has acknowledged all that was sent, so only a probe can tell. */
CHECK_CASE(an_idle_wait_times_out, SILENT, .rdm_caps = FI_DIRECTED_RECV, .wait_obj = FI_WAIT_UNSPEC)
{
	struct op offered = { 0 }, directed = { 0 };

	rig_warm_up(rig);
	if (!rig->rank) {
		post(rig, fi_trecv(rig->ep, NULL, 0, NULL, rig->peer, 1, 0, &directed));
		require_ok(rig_tsendmsg(rig, rig_alloc(rig, MIB), MIB, 1, &offered, 0));
	}
	rig_idle(rig, 0.1);
	silence_rank_1(rig);
	require(rig_wait(rig, &directed));
	await_timeout(rig, &offered);
}

CHECK_CASE(a_close_does_not_wait_for_ever, SILENT)
{
	rig_warm_up(rig);
	silence_rank_1(rig);
	post(rig, fi_tinject(rig->ep, NULL, 0, rig->peer, 1));
	rig_close_endpoint(rig);
	rig_tell(rig, 1, 0);
}

/* By then the kernel probes the window only every 13 s, and it takes two probes to tell. */
CHECK_CASE(a_long_closed_window_times_out, .no_thread = true, .setting = "FI_WEFT_LINKS=tcp",
	   .adjust = shorten_deadlines, .one_host = true, .weft_only = true, .caps = FI_RMA,
	   .hint = hint_mr_modes, .wait_obj = FI_WAIT_UNSPEC)
{
	struct window window = window_open(rig, LONG_TRANSFER, REMOTE_ACCESS);
	struct request *write = request_new(rig, WRITE, window.bytes, window.len, window.peer);
	double start;

	if (strcmp(rig->provider, "weft") != 0 && strcmp(rig->provider, "tcp") != 0)
		check_skip("only tcp's link fills a window of the kernel's");
	rig_warm_up(rig);
	rig_meet_quietly(rig);
	if (!rig->rank) {
		request_post(rig, write);
		for (start = tool_now(); tool_now() < start + 7;)
			require_equal(rig_read(rig, rig->cq, 100), -FI_EAGAIN);
	}
	silence_rank_1(rig);
	start = tool_now();
	await_timeout(rig, &write->op);
	require(tool_now() < start + 8 * rig->slowness);
}

/*
 * The outage ends just after the last retransmission or probe that a kernel would make within the
 * timeout, if it were left to its own pace.
 */
static void outlive_an_outage(struct rig *rig, bool is_idle)
{
	struct op op = { 0 };

	if (strcmp(rig->provider, "tcp") != 0)
		check_skip("it is about tcp's link");
	rig_warm_up(rig);
	rig_idle(rig, 0.1);
	rig_meet_quietly(rig);
	if (rig->rank)
		drop_input(true);
	rig_meet_quietly(rig);
	if (rig->rank) {
		usleep(is_idle ? 5200000 : 3600000);
		drop_input(false);
		post(rig, fi_trecv(rig->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, &op));
	} else {
		for (double end = tool_now() + (is_idle ? 6.5 : 0); tool_now() < end;)
			require_equal(rig_read(rig, rig->cq, 100), -FI_EAGAIN);
		require_ok(rig_tsendmsg(rig, NULL, 0, 1, &op, FI_DELIVERY_COMPLETE));
	}
	await(rig, &op, 0);
}

#define OUTAGE(milliseconds)                                                               \
	.setting = "FI_WEFT_TIMEOUT_MS=" #milliseconds, .types = ON_MSG, .one_host = true, \
	.weft_only = true, .wait_obj = FI_WAIT_UNSPEC

CHECK_CASE(an_idle_connection_outlives_an_outage, OUTAGE(6000))
{
	outlive_an_outage(rig, true);
}

CHECK_CASE(a_send_outlives_an_outage, OUTAGE(4000))
{
	outlive_an_outage(rig, false);
}
