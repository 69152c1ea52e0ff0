/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Slurm can be told to give a task only the variables named SLURM_*, by an option or a variable,
 * and perhaps deep in a script. So the FI_* settings are copied to such names, and this program is
 * named as the task prolog, whose output sets the environment of each task.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "src/tools/run/run.h"

#define CONTEXT "SLURM_SCRIPT_CONTEXT"
#define CARRIED_PREFIX "SLURM_WEFT_FI_"
#define CARRIED_PLUGIN "SLURM_WEFT_PLUGIN"
#define CARRIED_ALL_TRAFFIC "SLURM_WEFT_ALL_TRAFFIC"
#define CARRIED_NAMES_PROVIDER "SLURM_WEFT_NAMES_PROVIDER"

void save_for_slurm(struct choices choices)
{
	put_default("SLURM_TASK_PROLOG", own_path());
	save_settings(CARRIED_PREFIX);
	/* Scripts print SLURM_* into their logs, and the file's key outlives the job. */
	if (getenv(KEY_FILE))
		drop(CARRIED_PREFIX "WEFT_AUTH_KEY");
	if (choices.as_plugin)
		put(CARRIED_PLUGIN, "1");
	if (choices.all_traffic)
		put(CARRIED_ALL_TRAFFIC, "1");
	if (choices.names_provider)
		put(CARRIED_NAMES_PROVIDER, "1");
}

void restore_from_slurm(struct choices *choices)
{
	if (getenv(UNDER_WEFT_RUN))
		return;
	restore_settings(CARRIED_PREFIX);
	choices->as_plugin |= !!getenv(CARRIED_PLUGIN);
	choices->all_traffic |= !!getenv(CARRIED_ALL_TRAFFIC);
	choices->names_provider |= !!getenv(CARRIED_NAMES_PROVIDER);
}

bool is_task_prolog(void)
{
	return is_set_to(CONTEXT, "prolog_task");
}

static bool is_among(const char *variable, char *const *variables)
{
	while (*variables && strcmp(*variables, variable) != 0)
		variables++;
	return *variables;
}

/* Slurm takes each line for a command, has no quoting, and shows the user only what is printed. */
int export_to_task(char *const *before)
{
	for (char **at = environ; *at; at++) {
		if (is_among(*at, before))
			continue;
		if (strchr(*at, '\n')) {
			printf("print weft-run: %.*s: Slurm cannot pass on a value with a line break\n",
			       (int)strcspn(*at, "="), *at);
			return EXIT_OWN_FAILURE;
		}
		printf("export %s\n", *at);
	}
	puts("unset " CONTEXT); /* Or a weft-run in the task would take itself for the prolog. */
	return fflush(stdout) ? EXIT_OWN_FAILURE : 0;
}
