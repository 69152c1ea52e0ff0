/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_TEST_LOSSY_H
#define WEFT_TEST_LOSSY_H

#include <weft/net.h>

#define LOSSY_SIZE_MAX 65507

struct lossy_datagram {
	const void *bytes;
	size_t len;
	union weft_sockaddr to;
};

/* If the program exports this, it sees each datagram first, and returns false to have it lost. */
__attribute__((weak, visibility("default"))) bool lossy_tap(const struct lossy_datagram *datagram);

#endif
