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

static void warn_if_bypassed(void)
{
	int (*initialized)(int *flag) = NULL;
	const char *path = NULL;
	void *library;
	int flag = 0;

	if (weft_core_was_used() || !dl_iterate_phdr(note_mpi_library, &path))
		return;
	library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
	if (library)
		*(void **)&initialized = dlsym(library, "MPI_Initialized");
	if (initialized && !initialized(&flag) && flag)
		dprintf(STDERR_FILENO,
			"weft-run: process %d ran MPI without Weft: %s was built without OFI, or its "
			"settings chose another transport\n",
			getpid(), path);
}

__attribute__((constructor)) static void watch_for_bypass(void)
{
	if (getenv("WEFT_RUN"))
		atexit(warn_if_bypassed);
}
