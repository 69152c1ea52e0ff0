/* SPDX-License-Identifier: BSD-2-Clause */
/* Settings and lists as people type them. weft-run links this file alone, so it calls no other. */
#include <stdlib.h>
#include <string.h>

#include "util/base/words.h"

#define SEPARATORS ", \t\r\n"
#define LAYER_PREFIX "ofi_"

const char *weft_setting_text(const struct weft_setting *setting)
{
	const char *text = getenv(setting->name);

	return text && text[strspn(text, WEFT_SPACES)] ? text : NULL;
}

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

bool weft_setting_is_one_of(const char *text, const char *list)
{
	size_t len;

	text += strspn(text, WEFT_SPACES);
	len = strcspn(text, WEFT_SPACES);
	return len && !text[len + strspn(text + len, WEFT_SPACES)] && !strpbrk(text, ",^") &&
	       weft_words_among(text, list);
}

bool weft_words_exclude(const char *filter)
{
	return filter && filter[strspn(filter, SEPARATORS)] == '^';
}

bool weft_words_are_clear(const char *filter)
{
	if (weft_words_exclude(filter))
		return next_word(&filter);
	for (const char *at = filter; at && (at = strchr(at, '^')); at++)
		if (at[-1] != ';')
			return false;
	return true;
}

bool weft_words_take(const char **cursor, char *word, size_t size)
{
	size_t len = next_word(cursor), kept = weft_min(len, size - 1);

	memcpy(word, *cursor, kept);
	word[kept] = '\0';
	*cursor += len;
	return len;
}

const char *weft_find_prefix(const char *name, const char *const *prefixes)
{
	while (*prefixes && strncmp(name, *prefixes, strlen(*prefixes)) != 0)
		prefixes++;
	return *prefixes;
}

static size_t layer_prefix_len(const char *part)
{
	return strncasecmp(part, LAYER_PREFIX, strlen(LAYER_PREFIX)) ? 0 : strlen(LAYER_PREFIX);
}

static bool has_part(const char *names, const char *part, size_t part_len)
{
	for (size_t len; (len = strcspn(names += strspn(names, ";" SEPARATORS), ";" SEPARATORS));
	     names += len) {
		size_t skip = layer_prefix_len(names) && !layer_prefix_len(part) ?
				      strlen(LAYER_PREFIX) :
				      0;

		if (len - skip == part_len && !strncasecmp(names + skip, part, part_len))
			return true;
	}
	return false;
}

static bool word_fits(const char *word, size_t word_len, const char *names, bool heed_negated)
{
	for (const char *end = word + word_len; word < end; word += *word == ';') {
		size_t len = strcspn(word, ";" SEPARATORS), negated = *word == '^';

		if (len && (heed_negated || !negated) &&
		    has_part(names, word + negated, len - negated) == negated)
			return false;
		word += len;
	}
	return true;
}

bool weft_filter_allows(const char *filter, const char *name)
{
	bool negated;

	filter = filter ? filter + strspn(filter, SEPARATORS) : "";
	if (!*filter)
		return true;
	negated = *filter == '^';
	for (size_t len; (len = next_word(&filter)); filter += len)
		if (word_fits(filter, len, name, true))
			return !negated;
	return negated;
}

bool weft_filter_is_within(const char *filter, const char *known)
{
	filter = filter ? filter + strspn(filter, SEPARATORS) : "";
	if (!*filter || *filter == '^')
		return false;
	for (size_t len; (len = next_word(&filter)); filter += len)
		if (!word_fits(filter, len, known, false))
			return false;
	return true;
}
