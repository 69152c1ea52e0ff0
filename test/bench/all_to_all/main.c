/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * all_to_all SIZE COUNT BURST ...: each rank sends COUNT messages of SIZE bytes to each other rank,
 * BURST of them before it turns to the next rank, and checks all that it receives. Then, with all
 * endpoints still open, the ranks add up their memory. Each has at most 1,024 descriptors.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "src/tools/pattern.h"
#include "test/bench/all_to_all/job.h"

#define DESCRIPTORS 1024
#define WINDOW_BYTES (4 << 20)
/* A message is a part of one pattern, and starts at one of so many words. */
#define OFFSETS 8191

static struct job job;
static size_t size, burst, window;
static char *pattern, *landing;

/* Message @index goes so many ranks up, and so comes from so many ranks down. */
static int distance_of(size_t index)
{
	return 1 + (int)(index / burst % (size_t)(job.ranks - 1));
}

static int source_of(size_t index)
{
	return (job.rank + job.ranks - distance_of(index)) % job.ranks;
}

static const char *payload_of(int source, size_t index)
{
	return pattern + ((size_t)source * 257 + index) % OFFSETS * sizeof(uint64_t);
}

/*
 * Receives have the first @window slots, and sends the next. A rank sends at most a window more
 * than it has received, which bounds the unexpected messages as an MPI's own all-to-all does.
 */
static void exchange(size_t total)
{
	size_t sent = 0, posted = 0, checked = 0, sending = 0, ended[JOB_SLOTS];
	bool busy[JOB_SLOTS] = { false };

	while (checked < total || sent < total || sending) {
		for (; posted < total && posted < checked + window; posted++) {
			if (!job_recv(posted % window, landing + posted % window * size, size,
				      source_of(posted), (int)posted))
				break;
			busy[posted % window] = true;
		}
		for (; sent < total && sent < checked + window; sent++, sending++) {
			size_t slot = window + sent % window;

			if (busy[slot] ||
			    !job_send(slot, payload_of(job.rank, sent), size,
				      (job.rank + distance_of(sent)) % job.ranks, (int)sent))
				break;
			busy[slot] = true;
		}
		for (size_t count = job_poll(ended); count--;) {
			busy[ended[count]] = false;
			sending -= ended[count] >= window;
		}
		for (; checked < posted && !busy[checked % window]; checked++)
			if (memcmp(landing + checked % window * size,
				   payload_of(source_of(checked), checked), size) != 0)
				errx(1, "rank %d: message %zu, from rank %d, is wrong", job.rank,
				     checked, source_of(checked));
	}
}

/* The sum over the ranks, in bytes, of the line of a file that starts with @label. */
static uint64_t sum_of_line(const char *path, const char *label)
{
	FILE *file = fopen(path, "r");
	char line[256];

	do {
		if (!file || !fgets(line, sizeof(line), file))
			errx(1, "%s has no %s", path, label);
	} while (strncmp(line, label, strlen(label)) != 0);
	fclose(file);
	return job_sum(strtoull(line + strlen(label), NULL, 10) << 10);
}

static double seconds_when_all_are_here(void)
{
	struct timespec now;

	job_sum(0);
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Every page is written, so the buffers add just their length to the PSS. Return that length. */
static size_t make_buffers(void)
{
	size_t pattern_len = size + OFFSETS * sizeof(uint64_t), len = pattern_len + window * size;

	landing = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (landing == MAP_FAILED)
		err(1, "no memory for the buffers");
	pattern = landing + window * size;
	memset(landing, 0, window * size);
	tool_pattern_fill(pattern, pattern_len, 1);
	return len;
}

int main(int argc, char **argv)
{
	uint64_t buffers, opened, pss, page_tables;
	size_t count, total;
	double start, end;

	if (argc < 4 || !(size = strtoul(argv[1], NULL, 10)) ||
	    !(count = strtoul(argv[2], NULL, 10)) || !(burst = strtoul(argv[3], NULL, 10)) ||
	    count % burst)
		errx(2,
		     "it takes a size, a count for each pair, and a burst that divides the count");
	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ DESCRIPTORS, DESCRIPTORS }))
		err(1, "cannot have %d descriptors", DESCRIPTORS);
	window = size > WINDOW_BYTES ? 1 : WINDOW_BYTES / size;
	window = window > JOB_SLOTS / 2 ? JOB_SLOTS / 2 : window;
	job = job_start(argv + 4);
	total = count * (size_t)(job.ranks - 1);
	buffers = job_sum(make_buffers());
	opened = sum_of_line("/proc/self/smaps_rollup", "Pss:");
	start = seconds_when_all_are_here();
	exchange(total);
	end = seconds_when_all_are_here();
	pss = sum_of_line("/proc/self/smaps_rollup", "Pss:");
	page_tables = sum_of_line("/proc/self/status", "VmPTE:");
	if (!job.rank)
		printf("figure opened-MiB %.1f\nfigure pss-MiB %.1f\nfigure page-tables-MiB %.1f\n"
		       "figure seconds %.3f\nuser %u\n",
		       (double)(opened - buffers) / 0x1p20, (double)(pss - buffers) / 0x1p20,
		       (double)page_tables / 0x1p20, end - start, geteuid());
	job_end(total);
	return 0;
}
