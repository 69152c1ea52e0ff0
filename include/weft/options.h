/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Weft's own options for fi_setopt() and fi_getopt(), at the level FI_OPT_ENDPOINT. The header
 * needs no Weft library at link time. An endpoint that lacks an option returns -FI_ENOPROTOOPT.
 */
#ifndef WEFT_OPTIONS_H
#define WEFT_OPTIONS_H

#include <stdbool.h>

#include <rdma/fi_endpoint.h>

enum {
	/*
	 * A bool, false at first, for FI_EP_DGRAM. While it is true, the network's report that a
	 * datagram could not be delivered becomes an error entry on the receive CQ, or else on the
	 * transmit CQ. The entry ends no operation, and moves no counter. Its op_context is NULL,
	 * its flags are FI_SEND, and its err is such as FI_ECONNREFUSED or FI_EHOSTUNREACH. Its
	 * err_data is the datagram's destination, in the form that fi_getname() gives.
	 */
	WEFT_OPT_REPORT_UNREACHABLE = -(0x3ef << 16),
};

#endif
