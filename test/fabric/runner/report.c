/* SPDX-License-Identifier: BSD-2-Clause */
/* The lines that a run prints. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "test/fabric/runner/runner.h"

static unsigned int counts[VERDICTS];
static char label[NAME_ROOM + 8];
static double started;

static void flush(void)
{
	if (fflush(stdout))
		tool_die("cannot write the results: %s", strerror(errno));
}

void report_open(const struct options *options)
{
	if (options->junit)
		junit_open(options->junit);
	printf("library %s, version %s\n", tool_library_path(), fi_tostr("", FI_TYPE_VERSION));
	flush();
}

void report_start(const struct job *job)
{
	bool plain = job->target.type == FI_EP_RDM;

	snprintf(label, sizeof(label), "%s%s%s", job->target.provider, plain ? "" : "/",
		 plain ? "" : catalog_type_name(job->target.type));
	if (isatty(STDOUT_FILENO)) /* The verdict is written over this. */
		printf(".... %s %s\r", label, job->check->name);
	flush();
	started = tool_now();
}

void report_end(const struct job *job, const struct outcome *outcome)
{
	static const char *const words[] = { "PASS", "FAIL", "SKIP" };

	counts[outcome->verdict]++;
	printf("%s %s %s%s%s\n", words[outcome->verdict], label, job->check->name,
	       outcome->verdict ? ": " : "", outcome->why);
	flush();
	junit_add(label, job->check->name, outcome, tool_now() - started);
}

int report_close(void)
{
	junit_close(counts);
	if (!(counts[PASS] + counts[FAIL] + counts[SKIP]))
		tool_die("none of the chosen cases applies; see weft-check --list");
	printf("weft-check: %u passed, %u failed, %u skipped\n", counts[PASS], counts[FAIL],
	       counts[SKIP]);
	flush();
	return counts[FAIL] != 0;
}
