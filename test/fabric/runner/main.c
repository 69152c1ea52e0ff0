/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdio.h>

#include "test/fabric/runner/runner.h"

static void run(const struct job *job)
{
	struct outcome outcome;

	report_start(job);
	outcome = ranks_run(job);
	report_end(job, &outcome);
}

static void lead(const struct options *options, const struct target *targets)
{
	for (const struct target *target = targets; target->type; target++) {
		struct job job = { *target, catalog_first(), options->timeout_scale,
				   options->promises, options->namespaces };

		for (; job.check; job.check = job.check->next) {
			if (!options_pick(options, job.check) ||
			    !catalog_applies(job.check, target->type) ||
			    (job.check->provider && !strstr(target->provider, job.check->provider)))
				continue;
			remote_give_job(&job);
			run(&job);
		}
	}
	remote_finish();
}

static int list(const struct options *options)
{
	for (const struct check_case *check = catalog_first(); check; check = check->next) {
		bool applies = false;

		for (enum fi_ep_type type = FI_EP_MSG; type <= FI_EP_RDM; type++)
			applies |= (options->types & 1U << type) && catalog_applies(check, type);
		if (applies && options_pick(options, check))
			puts(check->name);
	}
	return fflush(stdout) != 0;
}

int main(int argc, char **argv)
{
	static struct options options;
	const struct target *targets;
	struct job job;

	tool_use_exact_providers();
	options_read(&options, argc, argv);
	if (options.list)
		return list(&options);
	targets = options.listen ? NULL : catalog_targets(&options);
	report_open(&options);
	remote_open(&options);
	if (targets)
		lead(&options, targets);
	while (!targets && remote_take_job(&job))
		run(&job);
	return report_close();
}
