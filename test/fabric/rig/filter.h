/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_TEST_FILTER_H
#define WEFT_TEST_FILTER_H

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Meet two of this thread's system calls with a SECCOMP_RET_* action. Return: as seccomp(2). */
static inline int filter_with(unsigned int one, unsigned int other, unsigned int action,
			      unsigned int flags)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, one, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, other, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, action),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(*code), code };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		return -1;
	return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

/* The filter holds for the threads that are running too. */
static inline bool filter_calls(unsigned int one, unsigned int other, unsigned int action)
{
	return !filter_with(one, other, action, SECCOMP_FILTER_FLAG_TSYNC);
}

static inline bool filter_copies(unsigned int action)
{
	return filter_calls(SYS_process_vm_readv, SYS_process_vm_writev, action);
}

#endif
