/* SPDX-License-Identifier: BSD-2-Clause */
/* Ranks under what containers and batch systems impose: namespaces, filters and resource limits. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define CONFINED_CASE(function, ...)                                                              \
	TRANSFER_CASE(function, .caps = FI_RMA, .types = ON_RDM, .one_host = true, .seconds = 15, \
		      __VA_ARGS__)                                                                \
	{                                                                                         \
		use_every_size(rig);                                                              \
	}

/* The ranks have their buffers at the same addresses, so a copy from the wrong one shows. */
static void use_every_size(struct rig *rig)
{
	uint64_t own = (uint64_t)rig->rank + 1, theirs = (uint64_t)peer_rank(rig) + 1;

	require(rig->ranks == 1 || memcmp(rig->names[0], rig->names[1], ADDR_ROOM) != 0);
	for (size_t i = 0; i < 7; i++) {
		size_t len = protocol_sizes[i];
		char *source = local_pattern(rig, len, own), *in = local_alloc(rig, len);
		struct window window = window_open(rig, len, REMOTE_ACCESS);
		struct request *request;

		rig->peer = rig->addrs[peer_rank(rig)];
		request = request_post(rig, request_new(rig, RECV, in, len, NOWHERE));
		request_run(rig, request_new(rig, SEND, source, len, NOWHERE));
		request_await(rig, request);
		require_pattern(in, len, theirs);
		request = request_new(rig, WRITE, source, len, window.peer);
		request->flags = FI_DELIVERY_COMPLETE;
		request_run(rig, request);
		request_run(rig, request_new(rig, READ, in, len, window.peer));
		rig_meet(rig);
		require_pattern(in, len, own);
		require_pattern(window.bytes, len, theirs);
	}
}

static void need_no_model(const struct rig *rig)
{
	if (rig_is_gni(rig))
		check_skip("the model of Aries needs cross-process copies");
}

static void refuse_copies(struct rig *rig)
{
	need_no_model(rig);
	if (rig->rank == rig->ranks - 1)
		refuse_calls(SYS_process_vm_readv, SYS_process_vm_writev, EPERM);
}

CONFINED_CASE(seccomp_refuses_copies_one_way, .adjust = refuse_copies, PORTABLE)
CONFINED_CASE(seccomp_refuses_copies_to_self, .adjust = refuse_copies, .ranks = 1, PORTABLE)

void end_at_once(struct rig *rig)
{
	_exit(0);
}

static void hide_rank_1(struct rig *rig)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct none[2] = { 0 };

	need_no_model(rig);
	require_ok(syscall(SYS_capset, &header, none));
	require_ok(prctl(PR_SET_DUMPABLE, !rig->rank));
}

CONFINED_CASE(the_ptrace_policy_refuses_copies_one_way, .adjust = hide_rank_1,
	      .finish = end_at_once, PORTABLE)

static void enter_user_namespace(struct rig *rig)
{
	unsigned int user = geteuid();
	int fd;

	need_no_model(rig);
	if (unshare(CLONE_NEWUSER))
		check_skip("this user may not make a user namespace");
	fd = open("/proc/self/uid_map", O_WRONLY);
	if (fd < 0 || dprintf(fd, "%u %u 1", user, user) < 0)
		check_skip("this user may not map itself into a user namespace");
	close(fd);
}

CONFINED_CASE(each_has_a_user_namespace, .adjust = enter_user_namespace, .finish = end_at_once,
	      PORTABLE)

static void enter_pid_namespace(struct rig *rig)
{
	need_no_model(rig);
	if (rig->rank >= rig->check->variant)
		become_process_1(rig);
}

#define IN_PID_NAMESPACES .adjust = enter_pid_namespace, .finish = end_at_once, PORTABLE

CONFINED_CASE(both_have_process_id_1, IN_PID_NAMESPACES)
CONFINED_CASE(one_cannot_see_the_others_process, IN_PID_NAMESPACES, .variant = 1)

CHECK_CASE(a_death_is_seen_though_the_process_id_lives, IN_PID_NAMESPACES, .types = ON_RDM,
	   .one_host = true, .seconds = 15)
{
	struct op op = { 0 };

	rig_warm_up(rig);
	rig_meet_quietly(rig);
	if (rig->rank) {
		rig_hear(rig, 0, NULL);
		_exit(0);
	}
	require_ok(rig_tsendmsg(rig, rig_alloc(rig, MIB), MIB, 1, &op, FI_DELIVERY_COMPLETE));
	rig_tell(rig, 1, 0);
	eventually(rig, op.done);
	require(op.result.err);
}

static void require_the_network(struct rig *rig)
{
	use_every_size(rig);
	require_equal(rig_stat(rig, ".connections"), 1);
	require_equal(rig_stat(rig, rig_stat(rig, "tcp.connections") ? "tcp.connections" :
								       "rxm.connections"),
		      1);
}

static void limit_file_size(struct rig *rig)
{
	rlim_t size = (rlim_t)rig->check->variant;

	require_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ size, size }));
}

static void refuse_shared_memory(struct rig *rig)
{
	if (rig->rank)
		refuse_calls(SYS_memfd_create, SYS_memfd_create, EPERM);
}

#define WITHOUT_SHM_CASE(function, ...)                                               \
	TRANSFER_CASE(function, .caps = FI_RMA, .provider = "weft", .one_host = true, \
		      .weft_only = true, __VA_ARGS__)                                 \
	{                                                                             \
		require_the_network(rig);                                             \
	}

WITHOUT_SHM_CASE(with_no_shared_memory_the_network_is_used, .adjust = refuse_shared_memory)
WITHOUT_SHM_CASE(with_a_tiny_file_size_the_network_is_used, .adjust = limit_file_size,
		 .variant = 1000)
WITHOUT_SHM_CASE(with_a_small_file_size_the_network_is_used, .adjust = limit_file_size,
		 .variant = 200000)
