/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Filters of providers, as in FI_PROVIDER and prov_name. A layered provider's name has parts, such
 * as "tcp;ofi_rxm". A word of the filter fits a name that has all of the word's parts, and none
 * that follows a '^'. The "ofi_" of a part may be left out.
 */
#ifndef WEFT_UTIL_WORDS_H
#define WEFT_UTIL_WORDS_H

#include <weft/setting.h>

#include "util/base/text.h"

#define WEFT_SPACES " \t\r\n"

/* As weft_settings_check(), and @why gets the name of each setting that is not valid. */
int weft_settings_explain(const struct weft_setting *const *settings, struct weft_text *why);

/* Tell whether @text is exactly one of the words in @list, in any case. */
bool weft_setting_is_one_of(const char *text, const char *list);

/* What weft_words_are_clear() asks of a filter, for weft_setting_reject(). */
#define WEFT_WORDS_FORM "a list of names, or a ^ and then the names to leave out"

/* Return the first of @prefixes, which end with NULL, that @name begins with; or NULL. */
const char *weft_find_prefix(const char *name, const char *const *prefixes);

/* Tell whether a filter, which may be NULL, lists what it leaves out. */
bool weft_words_exclude(const char *filter);
/* Copy the next word at *@cursor, without its ^ and cut to @size. Return false at the end. */
bool weft_words_take(const char **cursor, char *word, size_t size);

/* As weft_words_allow(), but for the names of providers, with their parts. */
bool weft_filter_allows(const char *filter, const char *name);
/* Tell whether a filter lists what it wants, and every part of that is one of @known. */
bool weft_filter_is_within(const char *filter, const char *known);

#endif
