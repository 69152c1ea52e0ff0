/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include <weft/base.h>

#include "util/base/launcher.h"

/* Each launcher may run inside a later one. */
static const struct weft_launcher launchers[] = {
	{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
	  "OMPI_COMM_WORLD_LOCAL_SIZE" },
	{ "PMI_RANK", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS" },
	{ "PMI_ID", "PMI_ID", "PMI_SIZE", "MPI_LOCALNRANKS" },
	{ "FLUX_TASK_RANK", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", NULL },
	/* A batch script has a SLURM_PROCID too, but is in no step. */
	{ "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", NULL },
	{ "PMIX_RANK", "PMIX_RANK", NULL, NULL },
	{ "PALS_RANKID", "PALS_RANKID", NULL, NULL },
	{ "ALPS_APP_PE", "ALPS_APP_PE", NULL, NULL },
};

const struct weft_launcher *weft_launcher_find(void)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(launchers); i++)
		if (getenv(launchers[i].sign))
			return &launchers[i];
	return NULL;
}
