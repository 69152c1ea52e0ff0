/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdio.h>
#include <stdlib.h>

#include <weft/base.h>

#include "util/base/launcher.h"

/* Each launcher may run inside a later one. */
static const struct weft_launcher launchers[] = {
	{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
	  "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE", NULL },
	{ "PMI_RANK", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "PMI_JOBID", NULL },
	{ "PMI_ID", "PMI_ID", "PMI_SIZE", "MPI_LOCALNRANKS", NULL, NULL },
	{ "FLUX_TASK_RANK", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", NULL, "FLUX_JOB_ID", NULL },
	/* A batch script has a SLURM_PROCID too, but is in no step. */
	{ "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", NULL, "SLURM_JOB_ID",
	  "SLURM_STEP_ID" },
	{ "PMIX_RANK", "PMIX_RANK", NULL, NULL, "PMIX_NAMESPACE", NULL },
	{ "PALS_RANKID", "PALS_RANKID", NULL, NULL, "PALS_APID", NULL },
	{ "ALPS_APP_PE", "ALPS_APP_PE", NULL, NULL, "ALPS_APP_ID", NULL },
};

static const struct weft_launcher *find_by(char *(*lookup)(const char *name))
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(launchers); i++)
		if (lookup(launchers[i].sign))
			return &launchers[i];
	return NULL;
}

const struct weft_launcher *weft_launcher_find(void)
{
	return find_by(getenv);
}

static const char *text_in(const char *name, char *(*lookup)(const char *name))
{
	const char *text = name ? lookup(name) : NULL;

	return text ? text : "";
}

static int32_t number_in(const char *name, char *(*lookup)(const char *name))
{
	const char *text = text_in(name, lookup);
	char *end;
	long number = strtol(text, &end, 10);

	return end == text || *end || number < 0 || number > INT32_MAX ? -1 : (int32_t)number;
}

void weft_rank_read(struct weft_rank *rank, char *(*lookup)(const char *name))
{
	const struct weft_launcher *launcher = find_by(lookup);

	*rank = (struct weft_rank){ -1, -1, -1, "" };
	if (!launcher)
		return;
	rank->rank = number_in(launcher->rank, lookup);
	rank->size = number_in(launcher->size, lookup);
	rank->local_size = number_in(launcher->local_size, lookup);
	snprintf(rank->job, sizeof(rank->job), "%s%s%s", text_in(launcher->job, lookup),
		 launcher->step ? "." : "", text_in(launcher->step, lookup));
}
