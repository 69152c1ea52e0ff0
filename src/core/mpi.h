/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeping an MPI in this process off the paths on which it gives a program wrong results. */
#ifndef WEFT_CORE_MPI_H
#define WEFT_CORE_MPI_H

#include <rdma/fabric.h>

/*
 * Call this before answering fi_getinfo(). @hints may be NULL. If Open MPI asks for atomics, this
 * turns its osc_rdma_acc_use_amo off. @tx_mode gets the value for weft_mpi_amend().
 * Return: NULL, or why the caller must be offered nothing, in static text.
 */
const char *weft_mpi_screen(const struct fi_info *hints, uint64_t *tx_mode);

/*
 * Call this on the answers. Open MPI's byte transport makes FI_DELIVERY_COMPLETE its default for
 * its windows' sake. Even a short MPI_Send() would then wait until its receiver makes a call, as it
 * does on none of Open MPI's own transports. So its @tx_mode is WEFT_MODE_LOCAL_SENDS, and not 0.
 */
void weft_mpi_amend(struct fi_info *answers, uint64_t tx_mode);

#endif
