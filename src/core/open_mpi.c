/* SPDX-License-Identifier: BSD-2-Clause */
#include <dlfcn.h>
#include <stddef.h>

#include "src/core/open_mpi.h"

/* Before MPI_Init() and after MPI_Finalize() there are no variables, and a search would crash. */
void *weft_ompi_variable(void *library, const char *name)
{
	int (*find)(const char *name, int *index);
	int (*get)(int index, void *storage, void *source, const char **file);
	int (*count)(void);
	void *storage = NULL;
	int index;

	*(void **)&find = dlsym(library, "mca_base_var_find_by_name");
	*(void **)&get = dlsym(library, "mca_base_var_get_value");
	*(void **)&count = dlsym(library, "mca_base_var_get_count");
	if (!find || !get || !count || !count() || find(name, &index))
		return NULL;
	return get(index, &storage, NULL, NULL) ? NULL : storage;
}

/* A component that is a file of its own is not among the MPI library's dependencies. */
void *weft_ompi_symbol(void *library, const char *name)
{
	void *symbol = dlsym(library, name);

	return symbol ? symbol : dlsym(RTLD_DEFAULT, name);
}

static bool has_version(const int version[3], int major, int minor)
{
	return version[0] == major && version[1] == minor;
}

void *weft_ompi_known_component(void *library, const char *symbol)
{
	struct mca_component *component = weft_ompi_symbol(library, symbol);

	if (!component || !has_version(component->mca_version, 2, 1))
		return NULL;
	return has_version(component->version, 4, 1) || has_version(component->version, 5, 0) ?
		       component :
		       NULL;
}

const struct mca_component *weft_ompi_pml(void *library)
{
	return dlsym(library, "mca_pml_base_selected_component");
}
