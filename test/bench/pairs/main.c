/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * pairs PROCESSES THREADS MILLISECONDS ARGUMENT...: each thread has a CPU, and drives both ends of
 * a pair of its own. It prints the millions of messages that all of them move in a second.
 */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "src/tools/tool.h"
#include "test/bench/pairs/pairs.h"

#define ROUNDS_PER_LOOK 16 /* At the clock. */

static struct {
	pthread_barrier_t start;
	double rates[PAIRS_MAX];
} * shared;

struct driver {
	pthread_t thread;
	int pair, place; /* In its process, and among all drivers. */
};

static double seconds;

static void pin(int place)
{
	cpu_set_t set;

	if (sched_getaffinity(0, sizeof(set), &set) || place >= CPU_COUNT(&set))
		tool_die("each thread needs a CPU");
	for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &set) && place--)
			CPU_CLR(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		tool_die("cannot pin a thread");
}

static double measure_rate(int pair)
{
	double start, elapsed, messages = 0;

	pthread_barrier_wait(&shared->start);
	start = tool_now();
	do {
		for (int i = 0; i < ROUNDS_PER_LOOK; i++)
			pair_do_round(pair);
		messages += ROUNDS_PER_LOOK * PAIR_ROUND;
	} while ((elapsed = tool_now() - start) < seconds);
	return messages / elapsed / 1e6;
}

static void *drive(void *argument)
{
	const struct driver *driver = argument;

	pin(driver->place);
	measure_rate(driver->pair); /* It connects, and warms up. */
	shared->rates[driver->place] = measure_rate(driver->pair);
	return NULL;
}

static const char *run_threads(int count, int first_place, char **arguments)
{
	const char *library = pairs_open(count, arguments);
	struct driver drivers[PAIRS_MAX];

	for (int i = 0; i < count; i++) {
		drivers[i] = (struct driver){ .pair = i, .place = first_place + i };
		if (pthread_create(&drivers[i].thread, NULL, drive, &drivers[i]))
			tool_die("cannot start a thread");
	}
	for (int i = 0; i < count; i++)
		pthread_join(drivers[i].thread, NULL);
	pairs_close(count);
	return library;
}

int main(int argc, char **argv)
{
	int processes, threads, status = 0;
	pthread_barrierattr_t attr;
	const char *library;
	pid_t child = 0;

	if (argc < 5)
		tool_die("it takes processes, threads, milliseconds and the library's arguments");
	processes = (int)strtol(argv[1], NULL, 10);
	threads = (int)strtol(argv[2], NULL, 10);
	seconds = strtod(argv[3], NULL) / 1000;
	if (processes < 1 || threads < 1 || processes + threads > PAIRS_MAX + 1)
		tool_die("there must be one or two threads in all");
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	if (shared == MAP_FAILED || pthread_barrierattr_init(&attr) ||
	    pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED) ||
	    pthread_barrier_init(&shared->start, &attr, (unsigned int)(processes * threads)) ||
	    (processes > 1 && (child = fork()) < 0))
		tool_die("cannot start");
	library = run_threads(threads, child ? 1 : 0, argv + 4);
	if (processes > 1 && !child)
		return 0;
	if (child && (waitpid(child, &status, 0) < 0 || status))
		tool_die("the other process failed");
	printf("figure rate %g\nlibrary %s\n", shared->rates[0] + shared->rates[1], library);
	return 0;
}
