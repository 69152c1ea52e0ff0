/* SPDX-License-Identifier: BSD-2-Clause */
/* A job that uses OFI by itself too. It prints the transmit mode of each answer. */
#include <inttypes.h>
#include <stdio.h>

#include <mpi.h>
#include <rdma/fabric.h>

static void print_mode(const char *when, uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo(), *info = NULL;

	hints->caps = caps;
	if (!fi_getinfo(FI_VERSION(1, 13), NULL, NULL, 0, hints, &info))
		printf("%s: %s has mode %" PRIu64 "\n", when, info->fabric_attr->prov_name,
		       info->tx_attr->mode);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

/* Open MPI asks for these two sets of capabilities itself. */
static void print_modes(const char *when)
{
	print_mode(when, FI_TAGGED);
	print_mode(when, FI_MSG | FI_RMA | FI_ATOMIC);
}

int main(int argc, char **argv)
{
	print_modes("before");
	MPI_Init(&argc, &argv);
	print_modes("during");
	MPI_Finalize();
	print_modes("after");
	return 0;
}
