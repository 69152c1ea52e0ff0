/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_CACHE_H
#define WEFT_UTIL_CACHE_H

#include <weft/cache.h>
#include <weft/setting.h>

extern const struct weft_setting *const weft_cache_settings[];

/* Return why a cache would keep nothing in this process, or NULL. This starts no thread. */
const char *weft_cache_why_off(void);

#endif
