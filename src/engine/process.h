/* SPDX-License-Identifier: BSD-2-Clause */
/* What the engine has for the whole process, and not for each endpoint. */
#ifndef WEFT_ENGINE_PROCESS_H
#define WEFT_ENGINE_PROCESS_H

#include <stdatomic.h>

#include <weft/setting.h>

#include "src/engine/inspect/snapshot.h"

/* The settings of every provider that runs on the engine. Ends with NULL. */
extern const struct weft_setting *const weft_engine_settings[];

/* The job key is not in that list, since its value is never to be shown. */
extern const struct weft_setting weft_key_setting;

/* It is in that list. src/link reads it. */
extern const struct weft_setting weft_upgrade_setting;

/* It is in that list too. weft-run --report sets it. */
extern const struct weft_setting weft_report_setting;

extern atomic_bool weft_engine_has_connected;

/* The core sets this, to be called as that setting takes effect for an endpoint. */
extern void (*_Atomic weft_engine_on_reported)(void);

/* Under that setting, visit the last snapshot of each endpoint so far, closed or not, once. */
void weft_engine_take_final_snapshots(void (*visit)(struct iovec snapshot, void *arg), void *arg);

#endif
