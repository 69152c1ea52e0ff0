/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include <weft/base.h>

#include "util/base/launcher.h"

/* Each launcher may run inside a later one. */
static const struct weft_launcher launchers[] = {
	{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE" },
	{ "PMI_RANK", "PMI_RANK", "PMI_SIZE" },
	{ "PMI_ID", "PMI_ID", "PMI_SIZE" },
	{ "FLUX_TASK_RANK", "FLUX_TASK_RANK", "FLUX_JOB_SIZE" },
	/* A batch script has a SLURM_PROCID too, but is in no step. */
	{ "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS" },
	{ "PMIX_RANK", "PMIX_RANK", NULL },
	{ "PALS_RANKID", "PALS_RANKID", NULL },
	{ "ALPS_APP_PE", "ALPS_APP_PE", NULL },
};

const struct weft_launcher *weft_launcher_find(void)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(launchers); i++)
		if (getenv(launchers[i].sign))
			return &launchers[i];
	return NULL;
}
