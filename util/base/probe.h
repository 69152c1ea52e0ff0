/* SPDX-License-Identifier: BSD-2-Clause */
/* USDT probes, which docs/troubleshooting.md lists. One is a nop until a tracer attaches. */
#ifndef WEFT_UTIL_PROBE_H
#define WEFT_UTIL_PROBE_H

#if __has_include(<sys/sdt.h>)
#include <sys/sdt.h>
#define WEFT_PROBE(name, a, b, c) STAP_PROBE3(weft, name, a, b, c)
#else
#define WEFT_PROBE(name, a, b, c) ((void)sizeof(a), (void)sizeof(b), (void)sizeof(c))
#endif

#endif
