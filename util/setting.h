/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_SETTING_H
#define WEFT_UTIL_SETTING_H

#include <weft/setting.h>

/* Parse a boolean, a number or a size, with spaces around it or not. */
bool weft_setting_parse(enum weft_setting_type type, const char *text, uint64_t *value);

/* Write a line about a setting, at any log level, once. */
void weft_setting_warn(const char *message);

#endif
