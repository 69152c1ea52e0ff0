/* SPDX-License-Identifier: BSD-2-Clause */
/* filtered refuse|kill COMMAND...: run it under a seccomp filter against cross-process copies. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "test/fabric/rig/filter.h"

int main(int argc, char **argv)
{
	if (argc < 3 || !filter_copies(strcmp(argv[1], "kill") ? SECCOMP_RET_ERRNO | EPERM :
								 SECCOMP_RET_KILL_PROCESS))
		return 77;
	execvp(argv[2], argv + 2);
	return 127;
}
