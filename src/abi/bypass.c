/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An MPI that lacks OFI, or is told to use something else, runs well without ever calling Weft.
 * weft-run promises that this does not pass in silence, and only the rank itself can know.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "src/core/core.h"
#include "util/base/launcher.h"

static bool is_set_to(const char *name, const char *value)
{
	const char *set = getenv(name);

	return set && !strcmp(set, value);
}

/*
 * MPICH has one network module, and is welcome to keep what stays on a host, unless weft-run meant
 * that for Weft too. Open MPI has many transports at once, of which weft-run names only those on
 * OFI, and the shared memory that is welcome to ob1's short messages.
 */
static bool has_no_other_transport(void *library)
{
	if (!dlsym(library, "ompi_mpi_comm_world"))
		return !getenv("WEFT_RUN_ALL_TRAFFIC") ||
		       (is_set_to("MPIR_CVAR_NOLOCAL", "1") && is_set_to("I_MPI_FABRICS", "ofi"));
	return is_set_to("OMPI_MCA_mtl", "ofi") &&
	       (is_set_to("OMPI_MCA_pml", "cm") ||
		((is_set_to("OMPI_MCA_btl", "self,ofi") ||
		  is_set_to("OMPI_MCA_btl", WEFT_BTLS_WITH_SHARED_MEMORY)) &&
		 (is_set_to("OMPI_MCA_pml", "^ucx") || is_set_to("OMPI_MCA_pml", "ob1"))));
}

/*
 * An MPI opens a fabric before it chooses a transport, so an open fabric proves little. It is proof
 * enough where the settings leave no other choice: then the rank simply had nothing to say.
 */
static bool was_used(void *library)
{
	return weft_core_use() >=
	       (has_no_other_transport(library) ? WEFT_OPENED_FABRIC : WEFT_CONNECTED);
}

/* A copy of libfabric exports this name beside fi_getinfo, and its own calls never leave it. */
static const char *likely_cause(void *library)
{
	Dl_info copy, mpi;

	if (!getenv("OMPI_WEFT_PLUGIN") && dladdr(dlsym(library, "fi_getinfo_"), &copy) &&
	    dladdr(dlsym(library, "MPI_Initialized"), &mpi) && copy.dli_fbase == mpi.dli_fbase)
		return "has a libfabric built in, so try weft-run --plugin";
	return "may lack OFI, or its settings may choose another transport";
}

/*
 * Open MPI's OpenSHMEM starts up through MPI, and so through Weft, but has only UCX for its own
 * transfers. That is the same in every process, so only the first speaks.
 */
static void warn_of_openshmem(void)
{
	void *library = dlopen("liboshmem.so.40", RTLD_LAZY | RTLD_NOLOAD);
	const int *chosen = library ? dlsym(library, "mca_spml_base_selected_component") : NULL;

	if (chosen && *chosen && (!getenv("PMIX_RANK") || is_set_to("PMIX_RANK", "0")))
		dprintf(STDERR_FILENO,
			"weft-run: this job's OpenSHMEM transfers did not go through Weft: Open MPI's "
			"OpenSHMEM runs only on UCX\n");
}

static void warn_if_bypassed(void *unused)
{
	int (*initialized)(int *flag);
	const char *path;
	void *library = weft_core_open_mpi_library(&path);
	int flag = 0;

	if (!library)
		return;
	warn_of_openshmem();
	if (was_used(library))
		return;
	*(void **)&initialized = dlsym(library, "MPI_Initialized");
	if (initialized && !initialized(&flag) && flag)
		dprintf(STDERR_FILENO,
			"weft-run: process %d ran MPI with no message going through Weft: %s %s\n",
			getpid(), path, likely_cause(library));
}

/*
 * glibc's hook for thread-local destructors, which exit() runs first. A preload's atexit() handler
 * would run after the MPI's library has been destructed, and dlopen() would then construct it anew.
 */
int __cxa_thread_atexit_impl(void (*function)(void *), void *arg, void *address_in_library);

__attribute__((constructor)) static void watch_for_bypass(void)
{
	static char here;

	/* On another thread, the hook would run as that thread ends. */
	if (getenv("WEFT_RUN") && gettid() == getpid())
		__cxa_thread_atexit_impl(warn_if_bypassed, NULL, &here);
}
