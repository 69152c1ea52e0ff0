/* SPDX-License-Identifier: BSD-2-Clause */
/* Authorization keys as the API passes them. Whoever offers them does the proving. */
#ifndef WEFT_UTIL_AUTH_H
#define WEFT_UTIL_AUTH_H

#include <sys/uio.h>

#include "util/ep/domain.h"

/* Give each answer a copy of the hinted keys, and no other. Return 0 or -FI_ENOMEM. */
int weft_auth_echo(struct fi_info *answers, const struct fi_info *hints, uint32_t version);
/* Finish the confirmed info of an object in @domain, or NULL. Return NULL, or what is wrong. */
const char *weft_auth_confirm(struct fi_info *info, const struct weft_domain *domain);
/* The key of an endpoint with that info: its own or its domain's, borrowed. It may be empty. */
struct iovec weft_auth_key(const struct fi_info *info, const struct weft_domain *domain);
bool weft_auth_same(struct iovec a, struct iovec b);

#endif
