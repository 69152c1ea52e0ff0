/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_PROGRESS_AUTO: a thread that waits on all of a domain's endpoints, as an application would. */
#include <stdlib.h>

#include "util/base/base.h"
#include "util/queue/progress_set.h"
#include "util/queue/wait.h"

struct weft_progress_thread {
	struct weft_progress_set set;
	pthread_t thread;
	atomic_bool stopping;
};

static bool is_stopping(void *progress)
{
	return ((struct weft_progress_thread *)progress)->stopping;
}

static ssize_t drive(void *progress)
{
	weft_progress_set_run(&((struct weft_progress_thread *)progress)->set);
	return is_stopping(progress) ? 0 : -FI_EAGAIN;
}

static void *run(void *arg)
{
	struct weft_progress_thread *progress = arg;

	weft_wait_for(progress->set.wait, -1, false, drive, is_stopping, progress);
	return NULL;
}

int weft_progress_thread_start(struct weft_progress_domain *domain)
{
	struct weft_progress_thread *progress = calloc(1, sizeof(*progress));
	int ret, err;

	if (!progress)
		return -FI_ENOMEM;
	progress->set.object.log = domain->object->log;
	progress->set.domain = domain;
	ret = weft_progress_set_init(&progress->set, FI_WAIT_UNSPEC, NULL);
	if (!ret)
		ret = weft_progress_set_cover_domain(&progress->set);
	if (!ret && (err = weft_thread_start(&progress->thread, "weft-progress", run, progress)))
		ret = weft_refuse(&domain->object->log, err == EAGAIN ? FI_ENOMEM : err,
				  "cannot start the progress thread: %s", weft_strerror(err));
	if (ret) {
		weft_progress_set_fini(&progress->set);
		free(progress);
		return ret;
	}
	domain->thread = progress;
	return 0;
}

void weft_progress_thread_stop(struct weft_progress_domain *domain)
{
	struct weft_progress_thread *progress = domain->thread;

	if (!progress)
		return;
	progress->stopping = true;
	weft_wait_signal(progress->set.wait);
	pthread_join(progress->thread, NULL);
	weft_progress_set_fini(&progress->set);
	free(progress);
	domain->thread = NULL;
}
