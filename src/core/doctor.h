/* SPDX-License-Identifier: BSD-2-Clause */
/* What weft-info asks of the library beyond the API. The symbols are private, as in core.h. */
#ifndef WEFT_CORE_DOCTOR_H
#define WEFT_CORE_DOCTOR_H

#include "util/info/net.h"

/*
 * Visit each complaint about the settings, whichever provider were used, and print none. A process
 * makes each complaint once, so this must be the first call. One thread only.
 */
WEFT_API void weft_core_check_settings(void (*visit)(const char *complaint));

/*
 * List the addresses as weft_iface_list() does. @chosen gets the one that tcp would use, or NULL.
 * Return 0 or a negative error.
 */
WEFT_API int weft_core_interfaces(struct weft_iface **list, size_t *count,
				  const struct weft_iface **chosen);

enum weft_verbs_state { WEFT_VERBS_LOADED, WEFT_VERBS_NO_DEVICE, WEFT_VERBS_BROKEN };
/* Load the verbs module if it can be. @why gets NULL, or the reason why not. */
WEFT_API enum weft_verbs_state weft_core_verbs(const char **why);

/* Return why a registration cache would keep nothing here, or NULL. */
WEFT_API const char *weft_core_cache_why_off(void);

#endif
