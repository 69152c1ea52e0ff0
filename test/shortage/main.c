/* SPDX-License-Identifier: BSD-2-Clause */
/* The trials. This process never calls the library, so each child meets its first-time work too. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/shortage/shortage.h"

#define TRIAL_SECONDS 30
#define CPU_SECONDS 2
#define FAILURES_SHOWN 10 /* And then it stops. */

static const char usage[] =
	"Usage: shortage PROVIDER rdm|msg|dgram SAMPLE [STEP]\n"
	"Fail each call that the scenario makes, once and then for a spell. Unless SAMPLE is 0, take\n"
	"the first call from each place in the code, and of those only one in SAMPLE. With STEP, take\n"
	"only the steps that have this text, and show the log of a trial that goes wrong.\n";

struct trial *trial;
static const char *provider, *only_step;
static enum fi_ep_type type;
static int log_fd;

void trial_fail(const char *format, ...)
{
	va_list args;

	fault_relent(false);
	va_start(args, format);
	vsnprintf(trial->why, sizeof(trial->why), format, args);
	va_end(args);
	_exit(1);
}

/* The progress thread may be writing to the log, so reading must leave the file offset alone. */
static const char *log_text(void)
{
	static char text[65536];
	ssize_t len = pread(log_fd, text, sizeof(text) - 1, 0);

	text[len < 0 ? 0 : len] = '\0';
	return text;
}

bool trial_has_logged(const char *text)
{
	return strcasestr(log_text(), text);
}

/* What the library keeps for the life of the process is in the rehearsal's figures too. */
static _Noreturn void be_child(void)
{
	struct holdings before = fault_holdings(), left;

	alarm(TRIAL_SECONDS);
	setrlimit(RLIMIT_CPU, &(struct rlimit){ CPU_SECONDS, CPU_SECONDS + 1 });
	dup2(log_fd, STDERR_FILENO);
	scenario_run(provider, type);
	left = fault_holdings();
	left.blocks -= before.blocks;
	if (left.descriptors != before.descriptors || left.mappings != before.mappings)
		trial_fail("it leaks %ld descriptors and %ld mapped bytes",
			   left.descriptors - before.descriptors, left.mappings - before.mappings);
	if (trial->target.function && left.blocks > trial->left.blocks)
		trial_fail("it leaks %ld blocks", left.blocks - trial->left.blocks);
	if (!tool_library_is_weft())
		trial_fail("%s is not Weft's library", tool_library_path());
	if (!trial->target.function)
		trial->left = left;
	exit(0);
}

static bool run(struct call target, bool lasting)
{
	int status;
	pid_t pid;

	trial->target = target;
	trial->lasting = lasting;
	trial->struck = false;
	trial->why[0] = '\0';
	fflush(stdout);
	if (ftruncate(log_fd, 0) || (pid = fork()) < 0)
		tool_die("cannot start a trial: %s", strerror(errno));
	if (!pid)
		be_child();
	waitpid(pid, &status, 0);
	if (status && !trial->why[0])
		snprintf(trial->why, sizeof(trial->why), "%.*s", (int)sizeof(trial->why) - 1,
			 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : log_text());
	return !status;
}

/* The place is for addr2line. */
static void explain(const struct call *call)
{
	Dl_info object = { .dli_fname = "" };

	dladdr(call->caller, &object);
	printf("%s() number %u from %s+%#tx fails %s in step %u, %s: %s\n", call->function->name,
	       call->occurrence + 1, basename(object.dli_fname),
	       (const char *)call->caller - 1 - (char *)object.dli_fbase,
	       trial->lasting ? "for a spell" : "once", call->step, call->step_name, trial->why);
	if (only_step)
		fputs(log_text(), stdout);
}

static bool is_first_from_its_place(const struct call *call)
{
	const struct call *first = trial->calls;

	while (first->function != call->function || first->caller != call->caller)
		first++;
	return first == call;
}

/* Timing moves the count of polls, so some trials never come to their call. */
static int run_all(size_t sample)
{
	size_t places = 0, trials = 0, struck = 0, failed = 0;

	for (const struct call *call = trial->calls; call < trial->calls + trial->call_count;
	     call++) {
		if ((only_step && !strstr(call->step_name, only_step)) ||
		    (sample && (!is_first_from_its_place(call) || places++ % sample)))
			continue;
		for (int lasting = 0; lasting <= !!call->function->resource; lasting++) {
			if (!run(*call, lasting)) {
				explain(call);
				if (++failed == FAILURES_SHOWN)
					return 1;
			}
			trials++;
			struck += trial->struck;
		}
	}
	printf("%zu calls; %zu trials, of which %zu came to their call and %zu went wrong\n",
	       trial->call_count, trials, struck, failed);
	return failed || struck <= trials / 2;
}

int main(int argc, char **argv)
{
	if (argc < 4 || argc > 5)
		tool_die("%s", usage);
	provider = argv[1];
	type = !strcmp(argv[2], "msg")	 ? FI_EP_MSG :
	       !strcmp(argv[2], "dgram") ? FI_EP_DGRAM :
					   FI_EP_RDM;
	only_step = argv[4];
	trial = mmap(NULL, sizeof(*trial), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	log_fd = memfd_create("log", 0);
	/* Without O_APPEND, two threads that write to a memory file may take the same offset. */
	if (trial == MAP_FAILED || log_fd < 0 || fcntl(log_fd, F_SETFL, O_APPEND))
		tool_die("cannot share memory: %s", strerror(errno));
	setenv("FI_LOG_LEVEL", "warn", 1);
	setenv("FI_WEFT_LINGER_MS", "1", 1); /* One thread drives both ends, so none may wait. */
	if (!run((struct call){ 0 }, false))
		tool_die("with no fault: %s\n%s", trial->why, log_text());
	return run_all(strtoul(argv[3], NULL, 10));
}
