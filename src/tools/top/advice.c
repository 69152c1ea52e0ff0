/* SPDX-License-Identifier: BSD-2-Clause */
/* What is plainly wrong with a job, as its last snapshots show. */
#include <string.h>

#include "src/tools/top/top.h"

#define UNEXPECTED_MUCH ((uint64_t)32 << 20)

static bool talks_to_neighbour_by_network(const struct process *process)
{
	for_each_known(endpoint, process) {
		const struct snapshot *snapshot = &endpoint->now;

		for (size_t i = 0; i < snapshot->head->peer_count; i++) {
			const struct process *other = snapshot->processes[i];
			const char *link = peer_link(snapshot, &snapshot->peers[i]);

			if (snapshot->peers[i].sent && link && strcmp(link, "shm") != 0 && other &&
			    other != process && other->head && !strcmp(other->host, process->host))
				return true;
		}
	}
	return false;
}

static bool has_resumed(const struct process *process)
{
	return process->resumes;
}

static bool has_held_much(const struct process *process)
{
	for_each_known(endpoint, process)
		if (endpoint->now.head->unexpected_peak >=
		    weft_min(UNEXPECTED_MUCH, endpoint->now.head->unexpected_cap / 2))
			return true;
	return false;
}

static bool lacks_thread(const struct process *process)
{
	return process->lacks_thread;
}

static bool has_sent_no_last_word(const struct process *process)
{
	for_each_known(endpoint, process)
		if (!endpoint->is_final)
			return true;
	return false;
}

static const struct remark checks[] = {
	{ talks_to_neighbour_by_network,
	  "Peers on the same host were reached through the network, by %s. Shared memory is several times as fast. Leave the provider to weft-run, and keep shm in FI_WEFT_LINKS. Containers must share a network or an IPC namespace." },
	{ has_resumed,
	  "Connections broke and were resumed, at %s. Nothing was lost but time. Have the network looked at: FI_LOG_LEVEL=info names the peers." },
	{ has_held_much,
	  "Many messages came before their receives, at %s. Each costs memory and a copy, and at FI_WEFT_UNEXPECTED_MAX the senders are held back. Post the receives sooner." },
	{ lacks_thread,
	  "There was no progress thread at %s, so transfers stood still while the program computed. Unset FI_WEFT_PROGRESS_THREAD." },
	{ process_hides_traffic,
	  "This page lacks what the MPI's own shared memory carried within a host, for %s. That is no fault. To see all messages, give weft-run --all-traffic." },
	{ has_sent_no_last_word,
	  "The figures of %s are from up to a few seconds before the end. A process sends its last ones as it exits, and not if it is killed." },
};

static void advise_of_absent(const struct job *job, const char **advice, size_t *count)
{
	int *ranks = scratch(job->processes.count + job->missing_count, sizeof(*ranks));
	size_t absent = 0, next = 0;

	for_each(at, job->processes.members, job->processes.count) {
		while (next < job->missing_count && job->missing[next] < (*at)->rank)
			ranks[absent++] = job->missing[next++];
		if (!(*at)->head && (*at)->rank >= 0)
			ranks[absent++] = (*at)->rank;
	}
	while (next < job->missing_count)
		ranks[absent++] = job->missing[next++];
	if (absent)
		advice[(*count)++] = text_of(
			"No figures came from %s. A process sends them as it exits, and must be able to reach the host on which weft-run ran.",
			ranks_text(ranks, absent));
}

size_t advise(const struct job *job, const char *advice[NOTES_MAX])
{
	size_t count = 0;

	for_each(check, checks, WEFT_ARRAY_SIZE(checks)) {
		advice[count] = remark_text(check, job);
		count += !!advice[count];
	}
	advise_of_absent(job, advice, &count);
	return count;
}
