/* SPDX-License-Identifier: BSD-2-Clause */
/* weft-top: what this user's jobs are doing, and why a hung one is hung. */
#include <err.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "src/tools/top/top.h"
#include "util/base/limit.h"

#define PIPE_WIDTH 1000

static const char usage[] =
	"Usage: weft-top [OPTION...]\n"
	"Show what your jobs on Weft are doing, from any of their hosts. In a terminal it\n"
	"refreshes, and in a pipe it prints once.\n"
	"\n"
	"  -w, --why           say whether each job is moving, and if it is not, why\n"
	"  -r, --rank N        show that rank's peers and queues\n"
	"  -p, --pid PID       show only the jobs that this process is in, or has started\n"
	"  -j, --json          print all of it once, as JSON\n"
	"  -o, --once          print once, in a terminal too\n"
	"  -i, --interval S    refresh every S seconds (1)\n"
	"  -h, --help          show this text\n"
	"      --version       show the version\n"
	"\n"
	"The exit status is 1 if --why finds a job stalled, 2 if there is no job, and otherwise 0.\n";

struct options {
	bool why, json, once;
	struct selection selection;
	double interval;
	const char *report; /* weft-run gives this, and then a command. */
};

static double number_of(const char *option, double least, double most, bool is_whole)
{
	char *end;
	double value = strtod(optarg, &end);

	if (end == optarg || end[strspn(end, " \t")] || !(value >= least && value <= most) ||
	    (is_whole && value != (int)value))
		die("%s takes a %snumber from %g to %.0f, not \"%s\"", option,
		    is_whole ? "whole " : "", least, most, optarg);
	return value;
}

static struct options read_options(int argc, char **argv)
{
	static const struct option known[] = { { "why", no_argument, NULL, 'w' },
					       { "rank", required_argument, NULL, 'r' },
					       { "pid", required_argument, NULL, 'p' },
					       { "json", no_argument, NULL, 'j' },
					       { "once", no_argument, NULL, 'o' },
					       { "interval", required_argument, NULL, 'i' },
					       { "report", required_argument, NULL, 'R' },
					       { "help", no_argument, NULL, 'h' },
					       { "version", no_argument, NULL, 'V' },
					       { 0 } };
	struct options options = { .selection.rank = -1, .interval = 1 };

	for (int option; (option = getopt_long(argc, argv, "+wr:p:joi:h", known, NULL)) != -1;) {
		options.why |= option == 'w';
		options.json |= option == 'j';
		options.once |= option == 'o';
		if (option == 'r')
			options.selection.rank = (int)number_of("--rank", 0, INT_MAX, true);
		else if (option == 'p')
			options.selection.pid = (pid_t)number_of("--pid", 1, INT_MAX, true);
		else if (option == 'i')
			options.interval = number_of("--interval", 0.25, 86400, false);
		else if (option == 'R')
			options.report = optarg;
		else if (option == 'h' || option == 'V')
			exit(fputs(option == 'h' ? usage : "weft-top " PACKAGE_VERSION "\n",
				   stdout) < 0);
		else if (option == '?')
			die("see weft-top --help");
	}
	if (!options.report != (optind == argc))
		die(options.report ? "--report needs a command: see weft-run --help" :
				     "it takes options only: see weft-top --help");
	return options;
}

static size_t width_of_output(void)
{
	struct winsize size;

	return !ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) && size.ws_col ? size.ws_col : PIPE_WIDTH;
}

/* A job that has only just stopped moving is watched until it can be judged. */
static struct job *look(struct survey *survey, const struct options *options)
{
	double start = seconds_now();
	bool needs_time = true;
	struct job *jobs = NULL;

	survey->wants_peers = options->json || options->selection.rank >= 0;
	while (needs_time) {
		bool is_last = seconds_now() - start >= STALL_TIME;

		survey_run(survey);
		scratch_reset();
		jobs = jobs_select(jobs_build(survey), options->selection);
		needs_time = false;
		for (struct job *job = jobs; job && options->why; job = job->next)
			needs_time |= why_needs_time(job, start);
		needs_time &= !is_last;
	}
	return jobs;
}

static void show_text(struct job *jobs, struct process *only, bool why)
{
	struct sheet sheet = { stdout, width_of_output(), 0 };

	for (struct job *job = jobs; job && (why || !only); job = job->next) {
		if (sheet.line)
			sheet_line(&sheet, "%s", "");
		if (why)
			show_why(&sheet, job);
		else
			show_job(&sheet, job);
	}
	if (only && sheet.line)
		sheet_line(&sheet, "%s", "");
	if (only)
		show_process(&sheet, only);
}

static struct process *find_rank(struct job *jobs, int rank)
{
	struct process *process = jobs_find_rank(jobs, rank);

	if (!process)
		die("no job here has a rank %d", rank);
	if (jobs_find_rank(process->job->next, rank))
		die("several jobs have a rank %d: choose one by --pid", rank);
	return process;
}

static int show_once(struct survey *survey, const struct options *options)
{
	struct job *jobs = look(survey, options);
	struct process *only = NULL;
	bool is_stalled = false;

	if (jobs && options->selection.rank >= 0)
		only = find_rank(jobs, options->selection.rank);
	for (struct job *job = jobs; job; job = job->next) {
		why_explain(job);
		is_stalled |= job->verdict == VERDICT_STALLED;
	}
	if (options->json)
		show_json(jobs, only);
	else
		show_text(jobs, only, options->why);
	if (fflush(stdout) || ferror(stdout))
		die("cannot write: %s", strerror(errno));
	if (!jobs && options->selection.pid)
		warnx("process %d is in no job on Weft, and has started none on this host",
		      options->selection.pid);
	else if (!jobs)
		warnx("no process of yours has a Weft endpoint on this host: run weft-top on one of the job's hosts, as its user");
	return !jobs ? EXIT_TROUBLE : options->why && is_stalled ? EXIT_STALLED : 0;
}

int main(int argc, char **argv)
{
	static struct survey survey;
	struct options options;
	int status = 0;

	failure_status = EXIT_TROUBLE;
	options = read_options(argc, argv);
	if (options.report)
		return record(options.report, argv + optind);
	weft_limit_raise(WEFT_DESCRIPTORS_MAX);
	survey_init(&survey);
	survey.wants_rates = !options.why || options.json || options.selection.rank >= 0;
	if (options.why || options.json || options.once || !isatty(STDOUT_FILENO))
		status = show_once(&survey, &options);
	else
		screen_run(&survey, options.selection, options.interval);
	remote_close_all(&survey);
	return status;
}
