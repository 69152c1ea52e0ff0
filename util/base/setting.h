/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_SETTING_H
#define WEFT_UTIL_SETTING_H

#include <weft/setting.h>

/* Tell whether @text is one of the words in @list, in any case, and nothing more. */
bool weft_setting_is_one_of(const char *text, const char *list);

/* Write a line about a setting, at any log level, once. */
void weft_setting_warn(const char *message);

#endif
