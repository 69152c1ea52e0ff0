/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * weft-run --report: run the command, and write its page when it ends. Each process sends its last
 * snapshots here as it exits. One that is killed sends none, so a job that has a process on this
 * host is also surveyed every few seconds.
 */
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <rdma/fi_cm.h>

#include "src/core/core.h"
#include "src/tools/top/top.h"
#include "util/base/limit.h"

#define BUFFERS 8
#define SURVEY_INTERVAL 3.0
#define SURVEY_SHARE 0.01 /* Of a CPU. A large job is surveyed less often. */
#define KEPT_BYTES_MAX ((size_t)4 << 30)
#define NAP_MS 20
#define EXIT_OWN_FAILURE 125 /* As weft-run has it. */

static struct {
	struct weft_own_endpoint own;
	char address[WEFT_ADDR_TEXT_MAX];
	struct iovec *arrived; /* Snapshots that wait for the survey to end. */
	size_t arrived_count, kept_bytes;
	int signal_fd;
	pid_t child;
	bool has_ended;
	struct run run;
} recorder;

static _Noreturn void fail(const char *what, int err)
{
	fprintf(stderr, "weft-run: --report: %s: %s\n", what, weft_strerror(err));
	exit(EXIT_OWN_FAILURE);
}

/* Only the pages that a snapshot fills take memory. */
static void post_buffer(void)
{
	void *buffer = must(malloc(SNAPSHOT_MAX));
	ssize_t ret = fi_recv(recorder.own.ep, buffer, SNAPSHOT_MAX, NULL, FI_ADDR_UNSPEC, buffer);

	if (ret)
		fail("cannot receive the job's figures", (int)-ret);
}

static void open_endpoint(void)
{
	struct weft_own_wish wish = { .provider = "weft", .extension = UNLISTED_OPS };
	int ret = weft_core_own_open(&wish, &recorder.own);
	union weft_addr name;

	if (ret || (ret = fi_getname(&recorder.own.ep->fid, &name, &(size_t){ sizeof(name) })))
		fail("cannot open an endpoint for the job's figures", -ret);
	fi_av_straddr(recorder.own.av, &name, recorder.address,
		      &(size_t){ sizeof(recorder.address) });
	for (size_t i = 0; i < BUFFERS; i++)
		post_buffer();
}

/* Return whether anything came within the time. */
static bool receive(int timeout_ms)
{
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_msg_entry entry;
	ssize_t ret = fi_cq_sread(recorder.own.cq, &entry, 1, NULL, timeout_ms);

	if (ret == 1 && (recorder.kept_bytes += entry.len) > KEPT_BYTES_MAX) {
		free(entry.op_context);
	} else if (ret == 1) {
		recorder.arrived = must(reallocarray(recorder.arrived, recorder.arrived_count + 1,
						     sizeof(*recorder.arrived)));
		recorder.arrived[recorder.arrived_count++] =
			(struct iovec){ must(realloc(entry.op_context, entry.len + 1)), entry.len };
	} else if (ret == -FI_EAVAIL && fi_cq_readerr(recorder.own.cq, &error, 0) > 0) {
		free(error.op_context);
	} else {
		return false;
	}
	post_buffer();
	return true;
}

/* The terminal sends its signals to the command too. Those from a process are passed on. */
static void take_signals(void)
{
	struct signalfd_siginfo info;

	while (read(recorder.signal_fd, &info, sizeof(info)) == sizeof(info))
		if (info.ssi_signo != SIGCHLD && info.ssi_code != SI_KERNEL &&
		    !recorder.has_ended && (pid_t)info.ssi_pid != recorder.child)
			kill(recorder.child, (int)info.ssi_signo);
	if (!recorder.has_ended)
		recorder.has_ended = waitpid(recorder.child, &recorder.run.status, WNOHANG) > 0;
}

static bool attend(void)
{
	while (receive(0))
		;
	take_signals();
	return !recorder.has_ended;
}

/* A SIGKILL cannot be passed on, so the kernel is asked to do that. */
static void start(char **command)
{
	static const int passed[] = { SIGCHLD, SIGHUP,	SIGINT,	 SIGQUIT, SIGTERM,
				      SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGURG };
	struct sigaction reaping;
	pid_t parent = getpid();
	sigset_t set, before;

	sigemptyset(&set);
	for_each(number, passed, WEFT_ARRAY_SIZE(passed))
		sigaddset(&set, *number);
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL }, &reaping);
	sigprocmask(SIG_BLOCK, &set, &before);
	recorder.signal_fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
	setenv("FI_WEFT_REPORT_TO", recorder.address, 1);
	if (recorder.signal_fd < 0 || (recorder.child = fork()) < 0)
		fail("cannot start the command", errno);
	if (recorder.child)
		return;
	if (!prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() != parent)
		_exit(EXIT_OWN_FAILURE);
	sigaction(SIGCHLD, &reaping, NULL);
	sigprocmask(SIG_SETMASK, &before, NULL);
	execvp(*command, command);
	fprintf(stderr, "weft-run: %s: %s\n", *command, strerror(errno));
	_exit(EXIT_OWN_FAILURE);
}

static void adopt_arrived(struct survey *survey)
{
	for_each(snapshot, recorder.arrived, recorder.arrived_count)
		survey_adopt(survey, *snapshot);
	recorder.arrived_count = 0;
}

static bool has_lost_a_process(const struct job *job)
{
	for_each(at, job->processes.members, job->processes.count)
		if ((*at)->state == STATE_GONE)
			return true;
	return false;
}

/* A job that is being killed says nothing of why it was, so the verdict before that stays. */
static void note_stalls(struct survey *survey)
{
	struct sheet sheet = { .width = 100 };
	bool is_whole = true;
	char *text;
	size_t len;

	scratch_reset();
	sheet.file = must(open_memstream(&text, &len));
	for (struct job *job = jobs_build(survey); job; job = job->next) {
		why_explain(job);
		is_whole &= !has_lost_a_process(job);
		if (job->verdict == VERDICT_STALLED)
			show_why(&sheet, job);
	}
	fclose(sheet.file);
	if (is_whole || (len && !recorder.run.last_stall)) {
		free(recorder.run.last_stall);
		recorder.run.last_stall = len ? must(strdup(text)) : NULL;
	}
	free(text);
}

static void watch(struct survey *survey)
{
	double next = seconds_now() + SURVEY_INTERVAL;
	clock_t cpu;

	while (attend()) {
		adopt_arrived(survey);
		if (seconds_now() < next) {
			receive(NAP_MS);
			continue;
		}
		cpu = clock();
		survey_run(survey);
		if (!recorder.has_ended)
			note_stalls(survey);
		next = seconds_now() + fmax(SURVEY_INTERVAL, (double)(clock() - cpu) /
								     CLOCKS_PER_SEC / SURVEY_SHARE);
	}
	attend();
	adopt_arrived(survey);
}

/* A page that cannot be written is to be known before the job has run. An old one stays till then.
 */
static int open_page(const char *path)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);

	if (fd < 0)
		fail(path, errno);
	return fd;
}

static bool save_page(int fd, struct survey *survey)
{
	struct stat status;
	FILE *page;
	bool is_written;

	if (!fstat(fd, &status) && S_ISREG(status.st_mode) && ftruncate(fd, 0))
		return false;
	page = must(fdopen(fd, "w"));
	scratch_reset();
	write_page(page, &recorder.run, jobs_build(survey));
	is_written = !ferror(page);
	return !fclose(page) && is_written;
}

static int end_as(int status)
{
	sigset_t set;

	if (!WIFSIGNALED(status))
		return WEXITSTATUS(status);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }); /* Ours would replace the command's. */
	signal(WTERMSIG(status), SIG_DFL);
	sigemptyset(&set);
	sigaddset(&set, WTERMSIG(status));
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	raise(WTERMSIG(status));
	return 128 + WTERMSIG(status);
}

/* weft-run puts itself in front of the user's command, and ends its own options by "--". */
static char **users_command(char **command)
{
	for (char **at = command; *at; at++)
		if (!strcmp(*at, "--"))
			return at + 1;
	return command;
}

int record(const char *path, char **command)
{
	int fd = open_page(path);
	struct survey survey;
	double began;

	weft_limit_raise(WEFT_DESCRIPTORS_MAX);
	open_endpoint();
	began = seconds_now();
	start(command);
	survey_init(&survey);
	survey.report_to = recorder.address;
	survey.wants_peers = true;
	survey.meanwhile = attend;
	watch(&survey);
	recorder.run.command = users_command(command);
	recorder.run.seconds = seconds_now() - began;
	if (!save_page(fd, &survey)) {
		if (!recorder.run.status)
			fail(path, errno);
		fprintf(stderr, "weft-run: --report: %s: %s\n", path, strerror(errno));
	}
	survey_fini(&survey);
	weft_core_own_close(&recorder.own);
	return end_as(recorder.run.status);
}
