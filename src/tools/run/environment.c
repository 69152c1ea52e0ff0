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

char *own_path(void)
{
	char *path = realpath("/proc/self/exe", NULL);

	return path ? path : join(WEFT_BINDIR, "/", "weft-run");
}

bool is_set_to(const char *name, const char *value)
{
	const char *set = getenv(name);

	return set && !strcmp(set, value);
}

void print_quoted(const char *text)
{
	putchar('\'');
	for (const char *at = text; *at; at++)
		fputs(*at == '\'' ? "'\\''" : (char[]){ *at, '\0' }, stdout);
	putchar('\'');
}

void put_unprinted(const char *name, const char *value)
{
	if (setenv(name, value, 1))
		fail(name, strerror(errno));
}

void put(const char *name, const char *value)
{
	if (printing) {
		printf("export %s=", name);
		print_quoted(value);
		putchar('\n');
	}
	put_unprinted(name, value);
}

void put_default(const char *name, const char *value)
{
	const char *old = getenv(name);

	put(name, old ? old : value);
}

/* Return where a list parted by colons has this item, or NULL. */
static const char *find_item(const char *list, const char *item)
{
	for (const char *at = list; at && (at = strstr(at, item)); at++)
		if ((at == list || strchr(": @", at[-1])) && strchr(": ", at[strlen(item)]))
			return at;
	return NULL;
}

void put_in_list(const char *name, const char *item, bool first)
{
	const char *old = getenv(name);
	char *list;

	if (!old || !*old || find_item(old, item)) {
		put(name, old && *old ? old : item);
		return;
	}
	list = first ? join(item, ":", old) : join(old, ":", item);
	put(name, list);
	free(list);
}

void take_from_list(const char *name, const char *item)
{
	const char *old = getenv(name), *at = find_item(old, item), *rest;
	char *list;

	if (!at)
		return;
	rest = at + strlen(item);
	rest += !!*rest;
	list = join(old, "", "");
	memcpy(list + (at - old), rest, strlen(rest) + 1);
	if (!*rest && at > old)
		list[at - old - 1] = '\0';
	put_unprinted(name, list);
	free(list);
}

void drop(const char *name)
{
	if (printing)
		printf("unset %s\n", name);
	unsetenv(name);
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
