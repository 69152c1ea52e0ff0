/* SPDX-License-Identifier: BSD-2-Clause */
/* Authorization keys as the API passes them. The provider that offers keys checks a peer's. */
#ifndef WEFT_UTIL_INFO_AUTH_H
#define WEFT_UTIL_INFO_AUTH_H

#include <stdbool.h>
#include <sys/uio.h>

#include <rdma/fabric.h>

/* Give each answer a copy of the hinted keys, and no other. Return 0 or -FI_ENOMEM. */
int weft_auth_echo(struct fi_info *answers, const struct fi_info *hints, uint32_t version);

/* Check the keys of a confirmed @info. @domain_info may be NULL. Return NULL, or what is wrong. */
const char *weft_auth_confirm(struct fi_info *info, const struct fi_info *domain_info);

/* The key of an endpoint: its own, or else its domain's. It is borrowed, and may be empty. */
struct iovec weft_auth_key(const struct fi_info *info, const struct fi_info *domain_info);

bool weft_auth_same(struct iovec a, struct iovec b);

#endif
