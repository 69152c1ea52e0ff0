/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_CORE_REGISTRY_H
#define WEFT_CORE_REGISTRY_H

#include <weft/provider.h>

/* Best first. Both lists end with NULL. */
extern const struct weft_provider *const weft_providers[];
extern const struct weft_setting *const weft_registry_settings[];

#endif
