/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Under weft-run --report, a process sends the last snapshot of each endpoint as it exits. That
 * goes by an endpoint of its own, so it needs no shared file system, whichever provider the job
 * uses.
 *
 * exit() may come from a signal handler, inside malloc() or any other call. So a thread that was
 * started beforehand does the work, and the exit waits for that thread only so long.
 */
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "src/core/registry.h"
#include "src/engine/process.h"
#include "util/base/base.h"
#include "util/base/log.h"

#define PATIENCE (5 * WEFT_SEC)
#define NAP_MS 50

struct errand {
	struct weft_own_endpoint own;
	fi_addr_t to;
	uint64_t deadline;
	int err;
};

/* The setting is "KEY@ADDRESS". */
static int open_errand(struct errand *errand)
{
	const char *setting = weft_setting_text(&weft_report_setting);
	const char *address = setting ? strchr(setting, '@') : NULL;
	char key[64];
	int ret;

	if (!address)
		return -FI_EINVAL;
	snprintf(key, sizeof(key), "%.*s", (int)(address++ - setting), setting);
	ret = weft_core_own_open(&(struct weft_own_wish){ "weft", .key = key,
							  .extension = UNLISTED_OPS },
				 &errand->own);
	if (ret)
		return ret;
	errand->deadline = weft_now() + PATIENCE;
	return fi_av_insertsvc(errand->own.av, address, NULL, &errand->to, 0, NULL) == 1 ?
		       0 :
		       -FI_EINVAL;
}

static int send_and_wait(struct errand *errand, struct iovec snapshot)
{
	struct fi_msg msg = { .msg_iov = &snapshot, .iov_count = 1, .addr = errand->to };
	ssize_t ret = fi_sendmsg(errand->own.ep, &msg, FI_DELIVERY_COMPLETE | FI_COMPLETION);
	struct fi_cq_err_entry error = { 0 };

	if (ret)
		return (int)ret;
	do
		ret = fi_cq_sread(errand->own.cq, &(struct fi_cq_msg_entry){ 0 }, 1, NULL, NAP_MS);
	while ((ret == -FI_EAGAIN || ret == -FI_EINTR) && weft_now() < errand->deadline);
	if (ret == -FI_EAVAIL && fi_cq_readerr(errand->own.cq, &error, 0) > 0)
		return -error.err;
	return ret == 1 ? 0 : -FI_ETIMEDOUT;
}

static void send_snapshot(struct iovec snapshot, void *arg)
{
	struct errand *errand = arg;

	if (!errand->err && !errand->own.ep)
		errand->err = open_errand(errand);
	if (!errand->err)
		errand->err = send_and_wait(errand, snapshot);
	if (errand->err) /* The send must not outlive its bytes. */
		weft_core_own_close(&errand->own);
}

static void send_all(void)
{
	struct errand errand = { 0 };

	weft_engine_take_final_snapshots(send_snapshot, &errand);
	weft_core_own_close(&errand.own);
	if (errand.err)
		weft_log_warn(&weft_core_log,
			      "the report will lack this process's last figures: %s",
			      weft_strerror(errand.err));
}

static struct {
	pthread_t id;
	pid_t pid;	  /* Of the process that has the thread. */
	atomic_bool runs; /* Whoever clears this posts the semaphore. */
	sem_t wake;
	bool is_dismissed;
	pthread_key_t starter; /* Its destructor runs if the thread that started it ends. */
} sender;

static void *await_exit(void *unused)
{
	while (sem_wait(&sender.wake))
		;
	if (!sender.is_dismissed)
		send_all();
	return NULL;
}

/* The thread must not keep alive a process whose own threads all end by pthread_exit(). */
static void dismiss_sender(void *unused)
{
	if (sender.pid != getpid() || !atomic_exchange(&sender.runs, false))
		return;
	sender.is_dismissed = true;
	sem_post(&sender.wake);
	pthread_join(sender.id, NULL);
}

static void send_at_exit(void)
{
	struct timespec end;

	if (sender.pid != getpid() || !atomic_exchange(&sender.runs, false)) {
		send_all();
		return;
	}
	clock_gettime(CLOCK_REALTIME, &end);
	end.tv_sec += (time_t)(PATIENCE / WEFT_SEC) + 1;
	sem_post(&sender.wake);
	pthread_timedjoin_np(sender.id, NULL, &end);
}

static void register_handler(void)
{
	atexit(send_at_exit);
	sender.pid = getpid();
	sender.runs = !sem_init(&sender.wake, 0, 0) &&
		      !pthread_key_create(&sender.starter, dismiss_sender) &&
		      !pthread_setspecific(sender.starter, &sender) &&
		      !weft_thread_start(&sender.id, "weft-report", 0, await_exit, NULL);
}

/* A handler from a constructor would run after the libraries' destructors. */
static void watch_for_exit(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, register_handler);
}

__attribute__((constructor)) static void offer_reports(void)
{
	weft_engine_on_reported = watch_for_exit;
}
