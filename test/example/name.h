/* SPDX-License-Identifier: BSD-2-Clause */
/* The address of both examples: a short name, which stands for a socket with no file. */
#ifndef EXAMPLE_NAME_H
#define EXAMPLE_NAME_H

#include <sys/socket.h>

#include <weft/provider.h>

extern const struct weft_addr_format name_format;
const struct weft_addr_format *name_format_of(const struct fi_info *info);

/* Draw a name if @name is all zeros. */
void name_choose(union weft_addr *name);

/* An abstract socket's name may be any bytes, so a NUL and a whole address make one. */
struct name_socket {
	sa_family_t family;
	char nul, name[31];
};

struct name_socket name_to_socket(const union weft_addr *name);

#endif
