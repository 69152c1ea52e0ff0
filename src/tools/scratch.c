/* SPDX-License-Identifier: BSD-2-Clause */
#include <err.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "src/tools/scratch.h"

int failure_status = EXIT_FAILURE;

static struct {
	void **blocks;
	size_t count, room;
} kept;

void die(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vwarnx(format, args);
	va_end(args);
	exit(failure_status);
}

void *must(void *memory)
{
	if (!memory)
		die("out of memory");
	return memory;
}

static void *keep(void *block)
{
	if (kept.count == kept.room) {
		kept.room = 2 * kept.room + 64;
		kept.blocks = must(reallocarray(kept.blocks, kept.room, sizeof(void *)));
	}
	return kept.blocks[kept.count++] = must(block);
}

void *scratch(size_t count, size_t size)
{
	return keep(calloc(count + 1, size));
}

void scratch_reset(void)
{
	while (kept.count)
		free(kept.blocks[--kept.count]);
}

char *text_of(const char *format, ...)
{
	va_list args;
	char *text;
	int len;

	va_start(args, format);
	len = vasprintf(&text, format, args);
	va_end(args);
	return keep(len < 0 ? NULL : text);
}
