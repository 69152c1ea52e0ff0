/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_POLL_H
#define WEFT_UTIL_POLL_H

#include <rdma/fi_domain.h>

int weft_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **fid);

#endif
