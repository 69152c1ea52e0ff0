/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An MPI that lacks OFI, or is told to use something else, runs well without ever calling us.
 * weft-run promises that this does not pass in silence, and only the rank itself can know.
 */
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "src/core/core.h"

/* The MPI may have been loaded privately, as Python does, so look for it by its file name. */
static int note_mpi_library(struct dl_phdr_info *object, size_t size, void *path)
{
	static const char *const names[] = { "libmpi.so", "libmpich.so", "libmpi_abi.so" };
	const char *slash = strrchr(object->dlpi_name, '/');

	for (size_t i = 0; slash && i < WEFT_ARRAY_SIZE(names); i++) {
		if (!strncmp(slash + 1, names[i], strlen(names[i]))) {
			*(const char **)path = object->dlpi_name;
			return 1;
		}
	}
	return 0;
}

static bool is_set_to(const char *name, const char *value)
{
	const char *set = getenv(name);

	return set && !strcmp(set, value);
}

/* weft-run sets the variables of every MPI, so only those of the one in @library count. */
static bool has_no_other_transport(void *library)
{
	if (!dlsym(library, "ompi_mpi_comm_world"))
		return is_set_to("MPIR_CVAR_NOLOCAL", "1");
	return (is_set_to("OMPI_MCA_pml", "cm") && is_set_to("OMPI_MCA_mtl", "ofi")) ||
	       (is_set_to("OMPI_MCA_pml", "ob1") && is_set_to("OMPI_MCA_btl", "self,ofi"));
}

/*
 * An MPI opens a fabric before it chooses a transport, so that alone proves little. It is enough
 * where the settings leave no other choice: then the rank simply had nothing to say.
 */
static bool was_used(void *library)
{
	return weft_core_use() >=
	       (has_no_other_transport(library) ? WEFT_OPENED_FABRIC : WEFT_CONNECTED);
}

static void warn_if_bypassed(void *unused)
{
	int (*initialized)(int *flag);
	const char *path = NULL;
	void *library;
	int flag = 0;

	if (!dl_iterate_phdr(note_mpi_library, &path))
		return;
	library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
	if (!library || was_used(library))
		return;
	*(void **)&initialized = dlsym(library, "MPI_Initialized");
	if (initialized && !initialized(&flag) && flag)
		dprintf(STDERR_FILENO,
			"weft-run: process %d ran MPI with no message going through Weft: %s may "
			"lack OFI, or its settings may choose another transport\n",
			getpid(), path);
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
