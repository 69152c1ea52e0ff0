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
	const char *slash = strrchr(object->dlpi_name, '/');
	const char *name = slash ? slash + 1 : "";

	if (strncmp(name, "libmpi.so", strlen("libmpi.so")) != 0 &&
	    strncmp(name, "libmpich.so", strlen("libmpich.so")) != 0)
		return 0;
	*(const char **)path = object->dlpi_name;
	return 1;
}

static bool is_set_to(const char *name, const char *value)
{
	const char *set = getenv(name);

	return set && !strcmp(set, value);
}

/*
 * Open MPI opens a fabric before it chooses a transport, so that alone proves little. It is enough
 * where the settings leave no other choice: then the rank simply had nothing to say.
 */
static bool was_used(void)
{
	bool no_choice =
		(is_set_to("OMPI_MCA_pml", "cm") && is_set_to("OMPI_MCA_mtl", "ofi")) ||
		(is_set_to("OMPI_MCA_pml", "ob1") && is_set_to("OMPI_MCA_btl", "self,ofi"));

	return weft_core_use() >= (no_choice ? WEFT_OPENED_FABRIC : WEFT_CONNECTED);
}

static void warn_if_bypassed(void)
{
	int (*initialized)(int *flag) = NULL;
	const char *path = NULL;
	void *library;
	int flag = 0;

	if (was_used() || !dl_iterate_phdr(note_mpi_library, &path))
		return;
	library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
	if (library)
		*(void **)&initialized = dlsym(library, "MPI_Initialized");
	if (initialized && !initialized(&flag) && flag)
		dprintf(STDERR_FILENO,
			"weft-run: process %d ran MPI with no message going through Weft: %s may "
			"lack OFI, or its settings may choose another transport\n",
			getpid(), path);
}

__attribute__((constructor)) static void watch_for_bypass(void)
{
	if (getenv("WEFT_RUN"))
		atexit(warn_if_bypassed);
}
