/* SPDX-License-Identifier: BSD-2-Clause */
/* Changing the environment, and printing each change for a shell. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "src/tools/run/run.h"

#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

int printing;
static const char *added_names = "";

void fail(const char *what, const char *why)
{
	fprintf(stderr, "weft-run: %s: %s\n", what, why);
	exit(EXIT_OWN_FAILURE);
}

const char *own_path(void)
{
	static char path[PATH_MAX];

	return realpath("/proc/self/exe", path) ? path : WEFT_BINDIR "/weft-run";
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
	if (!getenv(name))
		added_names = text_of("%s:%s", added_names, name);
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

	if (!old || !*old)
		put(name, item);
	else if (find_item(old, item))
		put(name, old);
	else
		put(name, text_of("%s:%s", first ? item : old, first ? old : item));
}

void take_from_list(const char *name, const char *item)
{
	const char *old = getenv(name), *at = find_item(old, item), *rest;

	if (!at)
		return;
	rest = at + strlen(item);
	rest += !!*rest;
	if (!*rest && at > old)
		at--;
	put_unprinted(name, text_of("%.*s%s", (int)(at - old), old, rest));
}

void drop(const char *name)
{
	if (printing)
		printf("unset %s\n", name);
	unsetenv(name);
}

void put_added_names(void)
{
	const char *outer = getenv(ADDED_NAMES);

	put(ADDED_NAMES, text_of("%s%s", outer ? outer : "", added_names));
}

static void copy_variables(const char *from, const char *to,
			   void (*store)(const char *, const char *))
{
	for (size_t i = 0; environ[i]; i++) {
		bool starts = !strncmp(environ[i], from, strlen(from));
		const char *rest = starts ? environ[i] + strlen(from) : "";
		int len = (int)strspn(rest, NAME_LETTERS);

		if (rest[len] == '=')
			store(text_of("%s%.*s", to, len, rest), rest + len + 1);
	}
}

/* The user's key is printed only by its name. */
static void put_copy(const char *name, const char *value)
{
	if (printing && value == getenv(KEY_SETTING))
		printf("export %s=\"$" KEY_SETTING "\"\n", name);
	else
		put(name, value);
}

void save_settings(const char *prefix)
{
	size_t len = strlen(prefix);

	for (size_t i = 0; environ[i]; i++) {
		const char *name;

		if (strncmp(environ[i], prefix, len) != 0)
			continue;
		name = text_of("%.*s", (int)strcspn(environ[i], "="), environ[i]);
		if (getenv(text_of("FI_%s", name + len)) || name[strspn(name, NAME_LETTERS)])
			continue;
		drop(name);
		i--; /* The later variables have moved down. */
	}
	copy_variables("FI_", prefix, put_copy);
}

void restore_settings(const char *prefix)
{
	copy_variables(prefix, "FI_", put_default);
}
