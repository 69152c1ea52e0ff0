/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_ENGINE_SETTINGS_H
#define WEFT_ENGINE_SETTINGS_H

#include <weft/setting.h>

/* The settings of every provider that runs on the engine. Ends with NULL. */
extern const struct weft_setting *const weft_engine_settings[];

#endif
