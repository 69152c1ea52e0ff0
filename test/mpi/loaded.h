/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_TEST_MPI_LOADED_H
#define WEFT_TEST_MPI_LOADED_H

#include <stdio.h>
#include <string.h>

/* The one libfabric that this process has mapped: its path, or "none" or "several". */
static const char *loaded_libfabric(void)
{
	static char found[4096] = "none";
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[sizeof(found)];

	while (maps && fgets(line, sizeof(line), maps)) {
		const char *path = strchr(line, '/');

		line[strcspn(line, "\n")] = '\0';
		if (path && strstr(path, "/libfabric.so") && strcmp(path, found) != 0)
			snprintf(found, sizeof(found), "%s",
				 strcmp(found, "none") != 0 ? "several" : path);
	}
	if (maps)
		fclose(maps);
	return found;
}

#endif
