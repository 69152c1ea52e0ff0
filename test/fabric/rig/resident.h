/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_TEST_RESIDENT_H
#define WEFT_TEST_RESIDENT_H

#include <stdio.h>

#include "test/fabric/check.h"

/* A line of /proc/self/smaps_rollup, such as "Rss:". Unlike the status file's, these are exact. */
static inline size_t resident_bytes(const char *label)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "r");
	char line[256];

	do
		require(file && fgets(line, sizeof(line), file));
	while (strncmp(line, label, strlen(label)) != 0);
	fclose(file);
	return strtoul(line + strlen(label), NULL, 10) * KIB;
}

#endif
