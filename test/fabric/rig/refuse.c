/* SPDX-License-Identifier: BSD-2-Clause */
/* Having the kernel refuse system calls, as containers often do. */
#include <errno.h>

#include "test/fabric/check.h"
#include "test/fabric/rig/filter.h"

void refuse_calls(unsigned int one, unsigned int other, unsigned int err)
{
	if (!filter_calls(one, other, SECCOMP_RET_ERRNO | err))
		check_skip("this kernel has no seccomp filters");
}

void refuse_membarrier(struct rig *rig)
{
	refuse_calls(SYS_membarrier, SYS_membarrier, EPERM);
}
