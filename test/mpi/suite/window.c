/* SPDX-License-Identifier: BSD-2-Clause */
/* Windows of each kind, behind one pair of calls. */
#include <stdlib.h>
#include <string.h>

#include "test/mpi/suite/suite.h"

static enum kind { CREATE, ALLOCATE, DYNAMIC } kind;

bool window_choose_kind(const char *name)
{
	static const char *const names[] = { "create", "allocate", "dynamic" };

	for (int i = 0; i < COUNT(names); i++) {
		if (!strcmp(name, names[i])) {
			kind = (enum kind)i;
			return true;
		}
	}
	return false;
}

void window_open(struct window *window, int len, MPI_Info info)
{
	MPI_Aint start = 0;

	if (kind == ALLOCATE)
		MPI_Win_allocate(len, 1, info, WORLD, &window->memory, &window->win);
	else
		window->memory = malloc((size_t)len);
	require(window->memory);
	memset(window->memory, 0, (size_t)len);
	if (kind == CREATE)
		MPI_Win_create(window->memory, len, 1, info, WORLD, &window->win);
	if (kind == DYNAMIC) {
		MPI_Win_create_dynamic(info, WORLD, &window->win);
		MPI_Win_attach(window->win, window->memory, len);
		MPI_Get_address(window->memory, &start);
	}
	MPI_Allgather(&start, 1, MPI_AINT, window->start, 1, MPI_AINT, WORLD);
}

void window_close(struct window *window)
{
	MPI_Barrier(WORLD);
	if (kind == DYNAMIC)
		MPI_Win_detach(window->win, window->memory);
	MPI_Win_free(&window->win);
	if (kind != ALLOCATE)
		free(window->memory);
}
