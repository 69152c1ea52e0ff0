/* SPDX-License-Identifier: BSD-2-Clause */
/* src/tools: the commands. This header is for those that run on any libfabric.so.1. */
#ifndef WEFT_TOOLS_TOOL_H
#define WEFT_TOOLS_TOOL_H

#include <stdbool.h>
#include <string.h>

#include <rdma/fabric.h>

#include "src/tools/pattern.h"

/* Whatever headers the tools were built with, they ask for no more than the oldest library has. */
#define TOOL_API_VERSION FI_VERSION(1, 17)
__asm__(".symver fi_getinfo,fi_getinfo@FABRIC_1.3");
__asm__(".symver fi_freeinfo,fi_freeinfo@FABRIC_1.3");
__asm__(".symver fi_dupinfo,fi_dupinfo@FABRIC_1.3");

/* Print "PROGRAM: MESSAGE" to standard error, and exit with status 1. */
_Noreturn __attribute__((format(printf, 1, 2))) void tool_die(const char *format, ...);

/* Have a provider that is named use only its own link, under weft-run too, unless the user says. */
void tool_use_exact_providers(void);

/* Seconds on the monotonic clock. */
double tool_now(void);

/* The file that the OFI calls go to, and whether it is Weft's. */
const char *tool_library_path(void);

static inline bool tool_library_is_weft(void)
{
	return strstr(fi_tostr("", FI_TYPE_VERSION), "Weft");
}

/* Move all @len bytes over a blocking stream socket. Return false if the other end is gone. */
bool tool_send(int fd, const void *bytes, size_t len);
bool tool_recv(int fd, void *bytes, size_t len);

/* Sockets between hosts. A place is [HOST:]PORT. A failure ends the program. */
int tool_listen(const char *place);
int tool_accept(int listener);
int tool_connect(const char *place);

#endif
