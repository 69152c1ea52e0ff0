/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_MEMORY_H
#define WEFT_UTIL_MEMORY_H

#include <stddef.h>

/* How many more bytes this process can have now, from its host, its cgroups and its own limits. */
size_t weft_memory_available(void);

#endif
