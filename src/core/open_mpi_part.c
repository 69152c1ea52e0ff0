/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * In every poll, Open MPI 5.0 takes two atomic instructions to find that it has no partitioned
 * transfer to advance. That is as long as the rest of the poll, and no setting turns it off.
 */
#include <stdatomic.h>
#include <stddef.h>

#include "src/core/open_mpi.h"

/* It has the arguments of MPI_Psend_init(). */
typedef int part_init(void *buf, size_t partitions, size_t count, void *type, int peer, int tag,
		      void *comm, void *info, void *request);

/* The start of mca_part_base_module_t. */
struct part_module {
	int (*progress)(void);
	part_init *recv_init, *send_init;
};

static struct part_module own;
static atomic_bool is_in_use;

static int progress_if_in_use(void)
{
	return atomic_load_explicit(&is_in_use, memory_order_relaxed) ? own.progress() : 0;
}

static int note_and_recv_init(void *buf, size_t partitions, size_t count, void *type, int peer,
			      int tag, void *comm, void *info, void *request)
{
	is_in_use = true;
	return own.recv_init(buf, partitions, count, type, peer, tag, comm, info, request);
}

static int note_and_send_init(void *buf, size_t partitions, size_t count, void *type, int peer,
			      int tag, void *comm, void *info, void *request)
{
	is_in_use = true;
	return own.send_init(buf, partitions, count, type, peer, tag, comm, info, request);
}

/* Open MPI copies the module when it has chosen its pml. */
void weft_ompi_defer_partitioned_progress(void *library)
{
	struct part_module *module = weft_ompi_symbol(library, "ompi_part_persist");

	if (!module || module->progress == progress_if_in_use ||
	    !weft_ompi_known_component(library, "mca_part_persist_component"))
		return;
	own = *module;
	*module =
		(struct part_module){ progress_if_in_use, note_and_recv_init, note_and_send_init };
}
