/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reaching into the Open MPI that this process has loaded. @library is its dlopen() handle. Its
 * variables are read there, since only the library knows what the command line, the environment and
 * the parameter files come to.
 */
#ifndef WEFT_CORE_OPEN_MPI_H
#define WEFT_CORE_OPEN_MPI_H

#include <stdbool.h>
#include <stdint.h>

/* Open MPI's mca_base_component_2_1_0_t and mca_base_component_data_2_0_0_t, in opal/mca/mca.h. */
struct mca_component {
	int mca_version[3];
	char project[16];
	int project_version[3];
	char type[32];
	int type_version[3];
	char name[64];
	int version[3];
	void *open, *close, *query, *register_params;
	int32_t flags;
	char reserved[28];
	uint32_t param_field;
	char reserved_data[32];
};

/* open_mpi.c */

/* Return where Open MPI keeps an MCA variable, or NULL if it has none of that name. */
void *weft_ompi_variable(void *library, const char *name);
/* As dlsym(), but also in a component that is a file of its own. */
void *weft_ompi_symbol(void *library, const char *name);
/* Return a component by its symbol, if it is of Open MPI 4.1 or 5.0, whose layouts are known. */
void *weft_ompi_known_component(void *library, const char *symbol);
/* Return the pml that Open MPI has chosen, whose mca_version is 0 until then; or NULL. */
const struct mca_component *weft_ompi_pml(void *library);

/* open_mpi_btl.c */

/*
 * Adapt the byte transports that weft-run has turned on, before they are started. Return whether
 * that was done, after which accumulates by atomics are right.
 */
bool weft_ompi_adapt_btls(void *library);

/* open_mpi_poll.c */

/* Replace the OFI btl's @progress function, before Open MPI registers it. */
void weft_ompi_wrap_polling(void *library, int (**progress)(void));
/* The OFI btl has made a module. If @is_secondary, another transport may carry all messages. */
void weft_ompi_poll_module(void *btl, bool is_secondary);

/* open_mpi_part.c */

/* Keep Open MPI 5 from polling for partitioned transfers until the program makes one. */
void weft_ompi_defer_partitioned_progress(void *library);

#endif
