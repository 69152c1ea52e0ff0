/* SPDX-License-Identifier: BSD-2-Clause */
/* Changing the environment, and printing each change for a shell. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "src/tools/run/run.h"

#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

bool printing;

void fail(const char *what, const char *why)
{
	fprintf(stderr, "weft-run: %s: %s\n", what, why);
	exit(EXIT_OWN_FAILURE);
}

char *join(const char *a, const char *b, const char *c)
{
	size_t size = strlen(a) + strlen(b) + strlen(c) + 1;
	char *text = malloc(size);

	if (!text)
		fail("malloc", strerror(errno));
	snprintf(text, size, "%s%s%s", a, b, c);
	return text;
}

void put(const char *name, const char *value)
{
	if (printing) {
		printf("export %s='", name);
		for (const char *at = value; *at; at++)
			fputs(*at == '\'' ? "'\\''" : (char[]){ *at, '\0' }, stdout);
		puts("'");
	}
	if (setenv(name, value, 1))
		fail(name, strerror(errno));
}

void put_default(const char *name, const char *value)
{
	const char *old = getenv(name);

	put(name, old ? old : value);
}

void put_in_list(const char *name, const char *item, bool first)
{
	const char *old = getenv(name);
	char *list;

	if (!old || !*old || strstr(old, item)) {
		put(name, old && *old ? old : item);
		return;
	}
	list = first ? join(item, ":", old) : join(old, ":", item);
	put(name, list);
	free(list);
}

void copy_variables(const char *from, const char *to, void (*store)(const char *, const char *))
{
	for (size_t i = 0; environ[i]; i++) {
		bool starts = !strncmp(environ[i], from, strlen(from));
		const char *rest = starts ? environ[i] + strlen(from) : "";
		char *name;

		if (rest[strspn(rest, NAME_LETTERS)] != '=')
			continue;
		name = join(to, rest, "");
		*strchr(name, '=') = '\0';
		store(name, strchr(rest, '=') + 1);
		free(name);
	}
}
