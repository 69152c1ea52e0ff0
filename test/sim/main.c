/* SPDX-License-Identifier: BSD-2-Clause */
/* The command line. Work runs in a child, so that a crash or a hang names its seed too. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/sim/sim.h"
#include "util/base/log.h"

#define SECONDS_MAX 30 /* Of processor time. */
#define FAILURES_MAX 20

static const char usage[] =
	"Usage: weft-sim [-v] FIRST [COUNT]       run the schedules of these seeds; -v: trace them\n"
	"       weft-sim [-v] shm FIRST [COUNT]   the same on shm, and count the states that they reach\n"
	"       weft-sim [-v] cases               run the fixed cases\n"
	"       weft-sim peers COUNT [STACK]      time one endpoint with so many peers\n";

struct totals *totals;
static const char *program;

static int log_enabled(const struct fi_provider *provider, enum fi_log_level level,
		       enum fi_log_subsys subsys, uint64_t flags)
{
	return tracing && level != FI_LOG_DEBUG;
}

static void log_line(const struct fi_provider *provider, enum fi_log_level level,
		     enum fi_log_subsys subsys, const char *func, int line, const char *message)
{
	trace("host %zu logs: %s: %.*s", current->host, provider->name, (int)strlen(message) - 1,
	      message);
}

static void limit_time(void)
{
	setitimer(ITIMER_PROF, &(struct itimerval){ .it_value.tv_sec = SECONDS_MAX }, NULL);
}

/* Return true in the child. In the parent, wait for it. */
static bool in_child(bool *passed)
{
	int status;
	pid_t child;

	fflush(stdout);
	child = fork();
	if (!child)
		return true;
	require(child > 0 && waitpid(child, &status, 0) == child, "cannot start a process");
	if (WIFSIGNALED(status))
		printf("%s\n", WTERMSIG(status) == SIGPROF ? "A call does not return" :
							     strsignal(WTERMSIG(status)));
	*passed = !status;
	return false;
}

static int run_seeds(uint64_t first, uint64_t count, bool on_shm)
{
	uint64_t failures = 0;
	bool passed = false;

	for (totals->seed = first; !passed && failures < FAILURES_MAX; totals->seed++) {
		uint64_t before = totals->time;

		if (in_child(&passed)) {
			for (; totals->seed - first < count; totals->seed++) {
				limit_time();
				totals->schedules++;
				schedule_run(totals->seed, on_shm);
				totals->time = before + real_time(CLOCK_PROCESS_CPUTIME_ID);
			}
			exit(0);
		}
		if (!passed)
			printf("FAIL seed %" PRIu64 ": to replay it, run %s -v %s%" PRIu64 "\n",
			       totals->seed, program, on_shm ? "shm " : "", totals->seed);
		failures += !passed;
	}
	if (on_shm && !tracing)
		shm_states_print();
	else if (!tracing)
		printf("Connections resumed %" PRIu64 " times, moved %" PRIu64
		       " times and were parked %" PRIu64 " times\n",
		       totals->resumes, totals->moves, totals->parks);
	printf("%" PRIu64 " schedules from seed %" PRIu64 " in %.1f s of processor time, %" PRIu64
	       " failed: %" PRIu64 " operations succeeded, %" PRIu64 " ended in an error, %" PRIu64
	       " processes left, %" PRIu64 " turns of progress threads; digest %016" PRIx64 "\n",
	       totals->schedules, first, (double)totals->time / 1e9, failures, totals->successes,
	       totals->errors, totals->deaths, totals->turns, totals->digest);
	return failures > 0;
}

static int run_cases(const struct sim_case *at)
{
	bool passed = false, all_passed = true;

	for (; at->name; at++) {
		if (in_child(&passed)) {
			limit_time();
			at->run();
			exit(0);
		}
		printf("%s %s\n", passed ? "PASS" : "FAIL", at->name);
		all_passed &= passed;
	}
	return !all_passed;
}

static bool read_number(const char *text, uint64_t *number)
{
	return weft_setting_parse(WEFT_SETTING_INT, text, number);
}

int main(int argc, char **argv)
{
	static const struct fi_ops_log log = { sizeof(log), log_enabled, NULL, log_line };
	uint64_t first, count = 1;
	bool asks, on_shm;

	program = argv[0];
	tracing = argc > 1 && !strcmp(argv[1], "-v");
	argc -= 1 + tracing;
	argv += 1 + tracing;
	totals = mmap(NULL, sizeof(*totals), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	require(totals != MAP_FAILED, "the simulator has no memory");
	weft_log_redirect(&log);
	if (argc == 1 && !strcmp(argv[0], "cases"))
		return run_cases(found_cases) | run_cases(rail_cases) | run_cases(resume_cases) |
		       run_cases(seldom_cases) | run_cases(shm_cases);
	if ((argc == 2 || argc == 3) && !strcmp(argv[0], "peers") && read_number(argv[1], &count) &&
	    count >= PEERS_MIN && count <= PEERS_MAX) {
		scale_run(argc == 3 ? argv[2] : "sim", count);
		return 0;
	}
	on_shm = argc > 1 && !strcmp(argv[0], "shm");
	argc -= on_shm;
	argv += on_shm;
	if ((argc == 1 || (argc == 2 && read_number(argv[1], &count))) &&
	    read_number(argv[0], &first))
		return run_seeds(first, count, on_shm);
	asks = argc == 1 && !strcmp(argv[0], "--help");
	fprintf(asks ? stdout : stderr, "%sThere may be %d to %d peers.\n", usage, PEERS_MIN,
		PEERS_MAX);
	return asks ? 0 : 2;
}
