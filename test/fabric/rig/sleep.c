/* SPDX-License-Identifier: BSD-2-Clause */
/* Sleeping outside the provider, on the descriptors of a wait object. */
#include <poll.h>
#include <time.h>

#include "test/fabric/check.h"

#define DESCRIPTORS_MAX 64

int rig_poll_descriptors(struct fid *fid, enum fi_wait_obj wait_obj, int timeout)
{
	struct pollfd fds[DESCRIPTORS_MAX];
	struct fi_wait_pollfd list = { .nfds = COUNT(fds), .fd = fds };
	int ready;

	if (wait_obj == FI_WAIT_POLLFD) {
		require_offered(fi_control(fid, FI_GETWAIT, &list));
	} else {
		fds[0].events = POLLIN;
		list.nfds = 1;
		require_offered(fi_control(fid, FI_GETWAIT, &fds[0].fd));
	}
	ready = poll(fds, list.nfds, timeout);
	require(ready >= 0);
	return ready;
}

bool rig_sleep_on(struct rig *rig, struct fid *fid, enum fi_wait_obj wait_obj, int timeout)
{
	int ret;

	fid = wait_obj == FI_WAIT_SET ? &rig->wait_set->fid : fid;
	ret = fi_trywait(rig->fabric, &fid, 1);
	if (ret == -FI_EAGAIN)
		return true;
	check_offered(__FILE__, __LINE__, "fi_trywait()", ret);
	return rig_poll_descriptors(fid, wait_obj, timeout);
}

double rig_cpu_seconds(void)
{
	return (double)clock() / CLOCKS_PER_SEC;
}

void rig_require_rest(struct rig *rig, void (*rest)(struct rig *rig, int milliseconds))
{
	/* Some links wake by a timer, and a sanitizer makes each wake-up dearer. */
	const double scaled = (SANITIZED ? 0.03 : 0.01) * (rig->slowness > 1 ? rig->slowness : 1);
	/* The API says only that a waiter blocks, and a quarter of a CPU is too much for that. */
	const double limit = check_on_kit() && scaled < 0.25 ? scaled : 0.25;
	double share = 1;

	/* A busy host can only add to the figure, so the best of a few counts. */
	for (int milliseconds = 200; milliseconds <= 800 && share >= limit; milliseconds *= 2) {
		double start = tool_now(), before = rig_cpu_seconds();

		rest(rig, milliseconds);
		share = (rig_cpu_seconds() - before) / (tool_now() - start);
	}
	if (share >= limit)
		check_fail(__FILE__, __LINE__, "waiting takes %.1f%% of a CPU", 100 * share);
}
