/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_PROGRESS_AUTO: a thread that waits on all of a domain's endpoints, as an application would. */
#include <stdlib.h>

#include "util/base/thread.h"
#include "util/ep/domain.h"
#include "util/queue/wait.h"

struct weft_progress {
	struct weft_collector collector;
	pthread_t thread;
	atomic_bool stopping;
};

static bool is_stopping(void *progress)
{
	return ((struct weft_progress *)progress)->stopping;
}

static ssize_t drive(void *progress)
{
	weft_collector_progress(&((struct weft_progress *)progress)->collector);
	return is_stopping(progress) ? 0 : -FI_EAGAIN;
}

static void *run(void *arg)
{
	struct weft_progress *progress = arg;

	while (!progress->stopping)
		weft_wait_for(progress->collector.wait, -1, drive, is_stopping, progress);
	return NULL;
}

static int start_thread(struct weft_progress *progress)
{
	int err = weft_thread_start(&progress->thread, "weft-progress", run, progress);

	if (err)
		return weft_refuse(&progress->collector.object.log, err == EAGAIN ? FI_ENOMEM : err,
				   "cannot start the progress thread: %s", weft_strerror(err));
	return 0;
}

static void progress_free(struct weft_domain *domain, struct weft_progress *progress)
{
	weft_domain_remove_driver(domain, &progress->collector);
	weft_wait_leave(&progress->collector);
	free(progress);
}

int weft_progress_start(struct weft_domain *domain)
{
	struct weft_progress *progress = calloc(1, sizeof(*progress));
	int ret;

	if (!progress)
		return -FI_ENOMEM;
	progress->collector.object.log = domain->object.log;
	progress->collector.triggers = &domain->triggers;
	ret = weft_collector_init(&progress->collector, FI_WAIT_UNSPEC, NULL, NULL);
	if (ret) {
		free(progress);
		return ret;
	}
	ret = weft_domain_add_driver(domain, &progress->collector);
	if (ret || (ret = start_thread(progress)))
		progress_free(domain, progress);
	else
		domain->progress = progress;
	return ret;
}

void weft_progress_stop(struct weft_domain *domain)
{
	struct weft_progress *progress = domain->progress;

	if (!progress)
		return;
	progress->stopping = true;
	weft_wait_signal(progress->collector.wait);
	pthread_join(progress->thread, NULL);
	progress_free(domain, progress);
	domain->progress = NULL;
}
