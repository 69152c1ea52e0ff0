/* SPDX-License-Identifier: BSD-2-Clause */
#include <inttypes.h>
#include <stdio.h>

#include "src/tools/json.h"

static int depth;
static bool has_member; /* Whether the innermost object or array has one yet. */

/* The length of the UTF-8 character at @at, or 0 if it is malformed, overlong or a surrogate. */
static int character_len(const unsigned char *at)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	int len = 0;
	uint32_t code;

	while (len < 5 && *at & 0x80 >> len)
		len++;
	if (len < 2 || len > 4)
		return !len;
	code = *at & 0x7fU >> len;
	for (int i = 1; i < len; i++) {
		if (at[i] >> 6 != 2)
			return 0;
		code = code << 6 | (at[i] & 0x3f);
	}
	return code >= least[len] && code <= 0x10ffff && code >> 11 != 0xd800 >> 11 ? len : 0;
}

static void quote(const char *text)
{
	putchar('"');
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		int len = character_len(at);

		if (*at == '"' || *at == '\\')
			putchar('\\');
		if (!len || *at < ' ')
			printf("\\u%04x", len ? *at : 0xfffd);
		else
			fwrite(at, 1, (size_t)len, stdout);
		at += len ? len : 1;
	}
	putchar('"');
}

static void start_member(const char *key)
{
	if (depth)
		printf("%s\n%*s", has_member ? "," : "", 2 * depth, "");
	has_member = true;
	if (key)
		printf("\"%s\": ", key);
}

void json_open(const char *key, char bracket)
{
	start_member(key);
	putchar(bracket);
	depth++;
	has_member = false;
}

void json_close(char bracket)
{
	depth--;
	if (has_member)
		printf("\n%*s", 2 * depth, "");
	printf("%c%s", bracket, depth ? "" : "\n");
	has_member = true;
}

void json_string(const char *key, const char *text)
{
	start_member(key);
	if (text)
		quote(text);
	else
		fputs("null", stdout);
}

void json_number(const char *key, uint64_t value)
{
	start_member(key);
	printf("%" PRIu64, value);
}

void json_integer(const char *key, int64_t value)
{
	start_member(key);
	printf("%" PRId64, value);
}

void json_real(const char *key, double value)
{
	start_member(key);
	printf("%.3f", value);
}

void json_bool(const char *key, bool value)
{
	start_member(key);
	fputs(value ? "true" : "false", stdout);
}
