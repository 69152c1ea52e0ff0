/* SPDX-License-Identifier: BSD-2-Clause */
/* What the engine has for the whole process, and not for each endpoint. */
#ifndef WEFT_ENGINE_PROCESS_H
#define WEFT_ENGINE_PROCESS_H

#include <stdatomic.h>

#include <weft/setting.h>

/* The settings of every provider that runs on the engine. Ends with NULL. */
extern const struct weft_setting *const weft_engine_settings[];

/* The job key is not in that list, since its value is never to be shown. */
extern const struct weft_setting weft_key_setting;

/* It is in that list. src/link reads it. */
extern const struct weft_setting weft_upgrade_setting;

extern atomic_bool weft_engine_has_connected;

#endif
