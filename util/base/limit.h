/* SPDX-License-Identifier: BSD-2-Clause */
/* The soft limit on descriptors, which the library and weft-run both raise. */
#ifndef WEFT_UTIL_BASE_LIMIT_H
#define WEFT_UTIL_BASE_LIMIT_H

#include <sys/resource.h>

#include <weft/base.h>

/*
 * The kernel's default for fs.nr_open. Containers may have a hard limit of a billion, under which a
 * program that closes every number, or sizes a table by the limit, takes minutes or gigabytes.
 */
#define WEFT_DESCRIPTORS_MAX (1 << 20)

/* Raise the soft limit to @wanted, or to the hard limit if that is less. Return whether it rose. */
static inline bool weft_limit_raise(rlim_t wanted)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur >= weft_min(wanted, limit.rlim_max))
		return false;
	limit.rlim_cur = weft_min(wanted, limit.rlim_max);
	return !setrlimit(RLIMIT_NOFILE, &limit);
}

#endif
