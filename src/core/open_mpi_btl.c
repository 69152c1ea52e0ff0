/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * weft-run turns on Open MPI's OFI byte transport (btl), and a job must not pay for that. Open MPI
 * has no settings for what follows, so entries of its btls' function tables are wrapped. That
 * happens within MPI_Init(), before any of them is called.
 */
#include <stdlib.h>
#include <string.h>

#include "src/core/open_mpi.h"
#include "util/base/launcher.h"

#define OPAL_ERR_NOT_SUPPORTED (-8)
#define MCA_BTL_ATOMIC_ADD 0x01
#define MCA_BTL_ATOMIC_SWAP 0x1a

struct btl_module;

/* These types are, or begin, those of opal/mca/btl/btl.h. */
typedef int btl_add_procs(struct btl_module *btl, size_t count, void *procs, void *endpoints,
			  void *reachable);
typedef int btl_atomic(struct btl_module *btl, void *endpoint, uint64_t address, void *handle,
		       int op, uint64_t operand, int flags, int order, void *done, void *context,
		       void *data);
typedef int btl_fetching_atomic(struct btl_module *btl, void *endpoint, void *result,
				uint64_t address, void *result_handle, void *handle, int op,
				uint64_t operand, int flags, int order, void *done, void *context,
				void *data);

struct btl_component {
	struct mca_component base;
	void *init;
	int (*progress)(void);
};

struct btl_module {
	struct btl_component *component;
	size_t send_limits[6];
	uint32_t exclusivity, latency, bandwidth, flags, atomic_flags;
	size_t rma_limits[7];
	btl_add_procs *add_procs;
	void *other_functions[11];
	btl_atomic *atomic;
	btl_fetching_atomic *fetching_atomic;
};

/* The OFI btl's own functions. */
static struct {
	btl_add_procs *add_procs;
	btl_atomic *atomic;
	btl_fetching_atomic *fetching_atomic;
} ofi;

static btl_add_procs *shared_memory_add_procs;
static bool has_shared_memory;
static const struct mca_component *pml;

/*
 * Open MPI 5 passes signed integers as unsigned, so that MPI_MIN and MPI_MAX are wrong, and 4.1
 * aborts on all operations but these two. Where the btl refuses, Open MPI reads and writes, as it
 * does for a float. It holds the target's lock for either kind, so the two are atomic together.
 */
static bool is_right_as_an_atomic(int op)
{
	return op == MCA_BTL_ATOMIC_ADD || op == MCA_BTL_ATOMIC_SWAP;
}

static int atomic_if_right(struct btl_module *btl, void *endpoint, uint64_t address, void *handle,
			   int op, uint64_t operand, int flags, int order, void *done,
			   void *context, void *data)
{
	if (!is_right_as_an_atomic(op))
		return OPAL_ERR_NOT_SUPPORTED;
	return ofi.atomic(btl, endpoint, address, handle, op, operand, flags, order, done, context,
			  data);
}

static int fetching_atomic_if_right(struct btl_module *btl, void *endpoint, void *result,
				    uint64_t address, void *result_handle, void *handle, int op,
				    uint64_t operand, int flags, int order, void *done,
				    void *context, void *data)
{
	if (!is_right_as_an_atomic(op))
		return OPAL_ERR_NOT_SUPPORTED;
	return ofi.fetching_atomic(btl, endpoint, result, address, result_handle, handle, op,
				   operand, flags, order, done, context, data);
}

/* A module is made after fi_getinfo(), and this is the first of its functions to be called. */
static int wrap_and_add_procs(struct btl_module *btl, size_t count, void *procs, void *endpoints,
			      void *reachable)
{
	weft_ompi_poll_module(btl, has_shared_memory || !strcmp(pml->name, "cm"));
	if (btl->atomic) {
		ofi.atomic = btl->atomic;
		ofi.fetching_atomic = btl->fetching_atomic;
		btl->atomic = atomic_if_right;
		btl->fetching_atomic = fetching_atomic_if_right;
	}
	btl->add_procs = ofi.add_procs;
	return ofi.add_procs(btl, count, procs, endpoints, reachable);
}

/* On cm nothing is sent by Open MPI's shared memory. With no peers, that btl is never polled. */
static int add_procs_unless_on_cm(struct btl_module *btl, size_t count, void *procs,
				  void *endpoints, void *reachable)
{
	if (!strcmp(pml->name, "cm"))
		return 0;
	has_shared_memory = true;
	return shared_memory_add_procs(btl, count, procs, endpoints, reachable);
}

static void adapt_shared_memory(void *library, int version)
{
	const char *btls = getenv("OMPI_MCA_btl");
	struct btl_module *btl =
		weft_ompi_symbol(library, version == 4 ? "mca_btl_vader" : "mca_btl_sm");

	if (!btl || !btls || strcmp(btls, WEFT_BTLS_WITH_SHARED_MEMORY) != 0)
		return;
	shared_memory_add_procs = btl->add_procs;
	btl->add_procs = add_procs_unless_on_cm;
}

bool weft_ompi_adapt_btls(void *library)
{
	struct btl_component *component =
		weft_ompi_known_component(library, "mca_btl_ofi_component");
	struct btl_module *template = weft_ompi_symbol(library, "mca_btl_ofi_module_template");
	void *close = weft_ompi_symbol(library, "opal_common_ofi_close");

	pml = weft_ompi_pml(library);
	if (!component || !template || !pml)
		return false;
	/* The btl's own function calls this one, and then sleeps for a second. */
	if (close)
		component->base.close = close;
	if (template->add_procs == wrap_and_add_procs)
		return true;
	ofi.add_procs = template->add_procs;
	template->add_procs = wrap_and_add_procs;
	weft_ompi_wrap_polling(library, &component->progress);
	adapt_shared_memory(library, component->base.version[0]);
	return true;
}
