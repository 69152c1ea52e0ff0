/* SPDX-License-Identifier: BSD-2-Clause */
/* Lists as people type them. This file needs nothing else, so weft-run is built with it too. */
#include <string.h>

#include <weft/setting.h>

#define SEPARATORS ", \t\r\n"

/* Move to the next word, past any '^', which people repeat. Return its length, or 0. */
static size_t next_word(const char **cursor)
{
	*cursor += strspn(*cursor, "^" SEPARATORS);
	return strcspn(*cursor, SEPARATORS);
}

static bool has_word(const char *list, const char *word, size_t word_len)
{
	for (size_t len; (len = next_word(&list)); list += len)
		if (len == word_len && !strncasecmp(list, word, len))
			return true;
	return false;
}

bool weft_words_allow(const char *filter, const char *name)
{
	filter = filter ? filter + strspn(filter, SEPARATORS) : "";
	return !*filter || has_word(filter, name, strlen(name)) != (*filter == '^');
}

bool weft_words_among(const char *list, const char *known)
{
	for (size_t len; list && (len = next_word(&list)); list += len)
		if (!has_word(known, list, len))
			return false;
	return true;
}
