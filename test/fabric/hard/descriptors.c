/* SPDX-License-Identifier: BSD-2-Clause */
/* Ranks at the soft and the hard limit on descriptors. */
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

/* Leave @spare descriptors below the limit. Return how many were taken for that. */
static size_t take_descriptors(int *fds, size_t room, size_t spare)
{
	struct rlimit limit;
	size_t count = 0;

	require_ok(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = room;
	require_ok(setrlimit(RLIMIT_NOFILE, &limit));
	while ((fds[count] = open("/dev/null", O_RDONLY)) >= 0)
		count++;
	require(count >= spare);
	while (spare--)
		close(fds[--count]);
	return count;
}

/* A send from rank 0 ends or waits while one rank is short of descriptors. The next try works. */
static void run_short(struct rig *rig, int poor)
{
	for (size_t spare = 0; spare < 4; spare++) {
		struct op op = { 0 };
		int fds[128];
		size_t count;

		life_join(rig);
		count = rig->rank == poor ? take_descriptors(fds, COUNT(fds), spare) : 0;
		rig_meet_quietly(rig);
		if (!rig->rank)
			require_ok(rig_tsendmsg(rig, NULL, 0, spare, &op, FI_DELIVERY_COMPLETE));
		settle(rig);
		while (count)
			close(fds[--count]);
		rig_meet(rig);
		if (rig->rank)
			rig_recv(rig, NULL, 0, spare);
		else if (rig_wait(rig, &op))
			rig_send(rig, NULL, 0, spare);
		rig_meet(rig);
		rig_meet_quietly(rig);
		rig_close_endpoint(rig);
	}
}

#define SHORT_CASE(function, poor)                                                    \
	CHECK_CASE(function, .types = ON_RDM, .no_endpoint = true, .weft_only = true, \
		   .setting = "FI_WEFT_LINGER_MS=100")                                \
	{                                                                             \
		run_short(rig, poor);                                                 \
	}

SHORT_CASE(a_caller_runs_out_of_descriptors, 0)
SHORT_CASE(a_listener_runs_out_of_descriptors, 1)
