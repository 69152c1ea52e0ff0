/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * weft-run --report: run the command, and write its page when it ends. Each process sends its last
 * snapshots here as it exits. One that is killed sends none, so a job that has a process on this
 * host is also surveyed every few seconds.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <rdma/fi_cm.h>

#include "src/core/core.h"
#include "src/tools/top/top.h"
#include "util/base/limit.h"

#define KEY_LEN 32
#define BUFFERS 8
#define SURVEY_INTERVAL 3.0
#define SURVEY_SHARE 0.01 /* Of a CPU. A large job is surveyed less often. */
#define KEPT_BYTES_MAX ((size_t)4 << 30)
#define NAP_MS 20

static struct {
	struct weft_own_endpoint own;
	char report_to[KEY_LEN + 1 + WEFT_ADDR_TEXT_MAX]; /* "KEY@ADDRESS" */
	void *buffers[BUFFERS];
	struct iovec *arrived; /* Snapshots that wait for the survey to end. */
	size_t arrived_count, kept_bytes;
	bool has_ended;
	struct run run;
} recorder;

static _Noreturn void fail(const char *what, int err)
{
	fprintf(stderr, "weft-run: --report: %s: %s\n", what, weft_strerror(err));
	exit(EXIT_RUN_FAILURE);
}

/* Only the pages that a snapshot fills take memory. */
static void post_buffer(void **buffer)
{
	ssize_t ret = fi_recv(recorder.own.ep, *buffer, SNAPSHOT_MAX, NULL, FI_ADDR_UNSPEC, buffer);

	if (ret)
		fail("cannot receive the job's figures", (int)-ret);
}

/* The endpoint has a key of its own, since the command may give its jobs any. */
static void open_endpoint(void)
{
	struct weft_own_wish wish = { "weft", .key = recorder.report_to,
				      .extension = UNLISTED_OPS };
	union weft_addr name;
	uint64_t key[2];
	int ret;

	weft_random(key, sizeof(key));
	snprintf(recorder.report_to, KEY_LEN + 1, "%016" PRIx64 "%016" PRIx64, key[0], key[1]);
	ret = weft_core_own_open(&wish, &recorder.own);
	if (ret || (ret = fi_getname(&recorder.own.ep->fid, &name, &(size_t){ sizeof(name) })))
		fail("cannot open an endpoint for the job's figures", -ret);
	recorder.report_to[KEY_LEN] = '@';
	fi_av_straddr(recorder.own.av, &name, recorder.report_to + KEY_LEN + 1,
		      &(size_t){ WEFT_ADDR_TEXT_MAX });
	for_each(buffer, recorder.buffers, BUFFERS) {
		*buffer = must(malloc(SNAPSHOT_MAX));
		post_buffer(buffer);
	}
}

static void keep_arrival(const void *bytes, size_t len)
{
	if ((recorder.kept_bytes += len) > KEPT_BYTES_MAX)
		return;
	recorder.arrived = must(reallocarray(recorder.arrived, recorder.arrived_count + 1,
					     sizeof(*recorder.arrived)));
	recorder.arrived[recorder.arrived_count++] =
		(struct iovec){ memcpy(must(malloc(len + 1)), bytes, len), len };
}

/* Return whether anything came within the time. */
static bool receive(int timeout_ms)
{
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_msg_entry entry;
	ssize_t ret = fi_cq_sread(recorder.own.cq, &entry, 1, NULL, timeout_ms);

	if (ret == 1)
		keep_arrival(*(void **)entry.op_context, entry.len);
	else if (ret != -FI_EAVAIL || fi_cq_readerr(recorder.own.cq, &error, 0) <= 0)
		return false;
	post_buffer(ret == 1 ? entry.op_context : error.op_context);
	return true;
}

static bool attend(void)
{
	while (receive(0))
		;
	recorder.has_ended = command_has_ended(&recorder.run.status);
	return !recorder.has_ended;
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

/* A path that cannot be written fails before the job runs. An old page stays until it ends. */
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
	if (setenv("FI_WEFT_REPORT_TO", recorder.report_to, 1) || !command_start(command))
		fail("cannot start the command", errno);
	survey_init(&survey);
	survey.report_to = recorder.report_to;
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
	return command_end_alike();
}
