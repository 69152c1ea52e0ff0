/* SPDX-License-Identifier: BSD-2-Clause */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "name.h"

#define SCHEME "fi_unix://"
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"
#define NAME_LEN sizeof(((struct name_socket *)NULL)->name)

static const char *normalize(union weft_addr *addr)
{
	size_t len = strspn((char *)addr->bytes, LETTERS);

	if (!len || len >= NAME_LEN || addr->bytes[len])
		return "a name is 1 to 30 letters, digits, dots, dashes and underscores";
	memset(addr->bytes + len, 0, NAME_LEN - len);
	return NULL;
}

static void print(const union weft_addr *addr, char *text)
{
	snprintf(text, WEFT_ADDR_TEXT_MAX, SCHEME "%.*s", (int)NAME_LEN, (const char *)addr->bytes);
}

static int resolve(struct weft_query *query, union weft_addr *addr)
{
	const char *name = query->service, *fault;

	if (!name && query->node && !strncmp(query->node, SCHEME, strlen(SCHEME)))
		name = query->node + strlen(SCHEME);
	if (!name || !strcmp(name, "0"))
		return weft_query_decline(query, "an address needs a service, or " SCHEME "NAME");
	memcpy(addr->bytes, name, strnlen(name, NAME_LEN));
	fault = normalize(addr);
	return fault ? weft_query_decline(query, "%s", fault) : 0;
}

const struct weft_addr_format name_format = {
	.size = sizeof(name_format),
	.len = NAME_LEN,
	.normalize = normalize,
	.print = print,
	.resolve = resolve,
};

const struct weft_addr_format *name_format_of(const struct fi_info *info)
{
	return &name_format;
}

void name_choose(union weft_addr *name)
{
	uint64_t number;

	if (name->bytes[0])
		return;
	weft_random(&number, sizeof(number));
	snprintf((char *)name->bytes, NAME_LEN, "%016" PRIx64, number);
}

struct name_socket name_to_socket(const union weft_addr *name)
{
	struct name_socket socket = { .family = AF_UNIX };

	memcpy(socket.name, name->bytes, NAME_LEN);
	return socket;
}
