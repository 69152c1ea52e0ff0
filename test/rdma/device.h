/* SPDX-License-Identifier: BSD-2-Clause */
/* How a case makes its rank's host seem silent on verbs. */
#ifndef WEFT_CHECK_VERBS_DEVICE_H
#define WEFT_CHECK_VERBS_DEVICE_H

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "test/fabric/check.h"

/*
 * End this process's queue pairs, but not the connection manager, which would tell the peer. Their
 * memory goes too, so no progress may follow, not even the thread's.
 */
static inline void lose_the_device(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512], path[64];
	void *start, *end;

	require(maps);
	while (fgets(line, sizeof(line), maps))
		if (strstr(line, "/uverbs") && sscanf(line, "%p-%p", &start, &end) == 2)
			munmap(start, (size_t)((char *)end - (char *)start));
	fclose(maps);
	for (int fd = 3; fd < 256; fd++) {
		memset(line, 0, sizeof(line));
		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		if (readlink(path, line, sizeof(line) - 1) > 0 &&
		    (strstr(line, "/uverbs") || strstr(line, "infinibandevent")))
			close(fd);
	}
}

#endif
