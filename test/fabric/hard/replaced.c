/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer's process id comes to mean another program, whose memory no copy may read or write. */
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"
#include "test/fabric/rig/filter.h"

#define LEN (16 * MIB) /* More than one progress call copies. */
#define PLACE 0x7e8000000000
#define NEW_BYTE 0x5a
#define SIDE_VARIABLE "WEFT_CHECK_NEW_PROGRAM"
#define ON_SHM .types = ON_RDM, .no_endpoint = true, .one_host = true, .weft_only = true

/* Both programs have their buffer at one address, as they may by chance. */
static char *map_buffer(void)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	char *buf = mmap((void *)PLACE, LEN, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			 -1, 0);

	return (uintptr_t)buf == PLACE ? buf : NULL;
}

static size_t count_bytes(const char *buf, char byte)
{
	size_t count = 0;

	for (size_t i = 0; i < LEN; i++)
		count += buf[i] == byte;
	return count;
}

/* It says when its buffer is filled, and later how many bytes of that have changed. */
__attribute__((constructor)) static void be_the_new_program(void)
{
	const char *side = getenv(SIDE_VARIABLE);
	struct rig rig = { .rank = 1, .ranks = 2 };
	char *buf;

	if (!side)
		return;
	rig.sides[0] = (int)strtol(side, NULL, 10);
	buf = map_buffer();
	if (buf)
		memset(buf, NEW_BYTE, LEN);
	rig_tell(&rig, 0, !!buf);
	if (rig_hear(&rig, 0, NULL) && buf)
		rig_tell(&rig, 0, LEN - count_bytes(buf, NEW_BYTE));
	life_end();
}

static void exec_when_told(struct rig *rig)
{
	char side[16];

	require(rig_hear(rig, 0, NULL));
	snprintf(side, sizeof(side), "%d", rig->sides[0]);
	require_ok(setenv(SIDE_VARIABLE, side, 1));
	require_ok(execl("/proc/self/exe", "weft-check", (char *)NULL));
}

static void have_peer_exec(struct rig *rig)
{
	uint64_t has_buffer = 0;

	rig_tell(rig, 1, 0);
	require(rig_hear(rig, 1, &has_buffer));
	if (!has_buffer)
		check_skip("the new program has something else at the buffer's address");
}

static void require_new_program_unharmed(struct rig *rig)
{
	uint64_t changed = 0;

	rig_tell(rig, 1, 0);
	require(rig_hear(rig, 1, &changed));
	require_equal(changed, 0);
	life_await_end(rig);
}

static char *join_with_buffer(struct rig *rig)
{
	char *buf = map_buffer();

	if (!buf)
		check_skip("the buffer's address is not free");
	life_join(rig);
	rig_warm_up(rig);
	return buf;
}

static void need_shm(struct rig *rig)
{
	if (strcmp(rig_link(rig), "shm") != 0)
		check_skip("only shm copies by a process id");
}

static struct {
	struct rig *rig;
	int listener;
	_Atomic bool has_stopped;
} stopper;

/* The first write is held as it enters the kernel, after every check that its caller can make. */
static void *exec_peer_at_first_write(void *arg)
{
	for (;;) {
		struct seccomp_notif call = { 0 };

		if (ioctl(stopper.listener, SECCOMP_IOCTL_NOTIF_RECV, &call))
			continue;
		if (!stopper.has_stopped)
			have_peer_exec(stopper.rig);
		stopper.has_stopped = true;
		require_ok(
			ioctl(stopper.listener, SECCOMP_IOCTL_NOTIF_SEND,
			      (&(struct seccomp_notif_resp){
				      .id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE })));
	}
	return arg;
}

static void replace_receiver(struct rig *rig, size_t number)
{
	char *buf = join_with_buffer(rig);
	struct op op = { 0 };
	pthread_t thread;
	double end;

	if (rig->rank) {
		require_ok(rig_trecvmsg(rig, buf, LEN, 1, &op, 0));
		rig_meet_quietly(rig);
		eventually(rig, buf[0]);
		rig_meet_quietly(rig);
		exec_when_told(rig);
	}
	memset(buf, 1, LEN);
	rig_meet_quietly(rig);
	require_ok(rig_tsendmsg(rig, buf, LEN, 1, &op, 0));
	rig_meet_quietly(rig);
	stopper.rig = rig;
	stopper.listener = filter_with(SYS_process_vm_writev, SYS_process_vm_writev,
				       SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);
	if (stopper.listener < 0)
		check_skip("this kernel cannot hold a system call for another thread");
	require_ok(pthread_create(&thread, NULL, exec_peer_at_first_write, NULL));
	require_ok(pthread_detach(thread));
	for (end = tool_now() + 2; !stopper.has_stopped && tool_now() < end;)
		rig_poll(rig);
	if (!stopper.has_stopped)
		check_skip("the sender makes no cross-process write here");
	require(rig_wait(rig, &op));
	require_new_program_unharmed(rig);
}

CHECK_CASE(a_receiver_execs_as_the_sender_writes, ON_SHM)
{
	need_shm(rig);
	life_run(rig, replace_receiver, 0);
}

static void replace_sender(struct rig *rig, size_t number)
{
	char *buf = join_with_buffer(rig);
	struct op op = { 0 };

	if (rig->rank) {
		require_ok(rig_tsendmsg(rig, buf, LEN, 1, &op, 0));
		exec_when_told(rig);
	}
	rig_await_arrival(rig, 1);
	have_peer_exec(rig);
	require_ok(rig_trecvmsg(rig, buf, LEN, 1, &op, 0));
	require(rig_wait(rig, &op));
	require_equal(count_bytes(buf, NEW_BYTE), 0);
	require_new_program_unharmed(rig);
}

CHECK_CASE(a_sender_execs_before_the_receiver_reads, ON_SHM)
{
	need_shm(rig);
	life_run(rig, replace_sender, 0);
}

/* Unlike fork(), this runs no handlers, so the child keeps the sockets open. 0 is any id. */
static pid_t clone_as(pid_t pid)
{
	struct clone_args args = { .exit_signal = SIGCHLD,
				   .set_tid = pid ? (uintptr_t)&pid : 0,
				   .set_tid_size = !!pid };

	return (pid_t)syscall(SYS_clone3, &args, sizeof(args));
}

/* The sender dies. Its grandchild, with a copy of its memory from before the send, gets its id. */
static _Noreturn void send_and_pass_on_id(struct rig *rig)
{
	char *buf = join_with_buffer(rig);
	pid_t own = getpid(), pid;
	struct op op = { 0 };

	memset(buf, NEW_BYTE, LEN);
	pid = clone_as(0);
	if (pid < 0)
		check_skip("this kernel has no clone3");
	if (pid) {
		memset(buf, 1, LEN);
		require_ok(rig_tsendmsg(rig, buf, LEN, 1, &op, 0));
		life_end();
	}
	require(rig_hear(rig, 0, NULL));
	pid = clone_as(own);
	if (pid)
		rig_tell(rig, 0, pid == own);
	for (;;)
		pause();
}

static void receive_from_reused_id(const struct rig *parent)
{
	struct rig rig = { .check = parent->check,
			   .provider = parent->provider,
			   .type = FI_EP_RDM,
			   .ranks = 2,
			   .slowness = parent->slowness };
	struct op op = { 0 };
	uint64_t is_reused = 0;
	int sides[2];
	pid_t sender;
	char *buf;

	require_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, sides));
	sender = fork();
	require(sender >= 0);
	rig.rank = !sender;
	rig.sides[!rig.rank] = sides[rig.rank];
	rig_open(&rig);
	if (!sender)
		send_and_pass_on_id(&rig);
	buf = join_with_buffer(&rig);
	rig_await_arrival(&rig, 1);
	require_equal(waitpid(sender, NULL, 0), sender);
	rig_tell(&rig, 1, 0);
	require(rig_hear(&rig, 1, &is_reused));
	if (!is_reused)
		check_skip("this kernel lets no process choose its id");
	require_ok(rig_trecvmsg(&rig, buf, LEN, 1, &op, 0));
	rig_idle(&rig, 0.1);
	require_equal(count_bytes(buf, NEW_BYTE), 0);
	require(!op.done || op.result.err);
}

/* The receiver is the first process of a PID namespace, so the others end with it. */
CHECK_CASE(a_senders_id_is_used_again, .ranks = 1, ON_SHM)
{
	if (strcmp(rig->provider, "weft") != 0 && strcmp(rig->provider, "shm") != 0)
		check_skip("only shm copies by a process id");
	become_process_1(rig);
	receive_from_reused_id(rig);
	_exit(0); /* A leak check could start no process now. */
}
