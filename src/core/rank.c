/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * weft-run's limit on descriptors does not pass through a remote shell, or a batch system that sets
 * its own. Its environment does, so each rank raises the limit again as it loads Weft.
 */
#include <errno.h>
#include <stdlib.h>

#include "util/base/launcher.h"
#include "util/base/limit.h"

__attribute__((constructor)) static void raise_limit_of_rank(void)
{
	int err = errno;

	if (getenv("WEFT_RUN") && weft_launcher_find())
		weft_limit_raise(WEFT_DESCRIPTORS_MAX);
	errno = err;
}
