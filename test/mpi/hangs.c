/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * MPI programs for weft-top to explain: hangs SCENARIO DIRECTORY. Most never end. Each rank
 * writes DIRECTORY/pid.PID, and rank 0 then DIRECTORY/ready, as the scenario begins.
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <mpi.h>

#define LONG_LEN (4 << 20)
#define LIFE_MAX 300 /* Seconds, should the test fail to end the job. */
#define WORLD MPI_COMM_WORLD

static char buffer[LONG_LEN], other_buffer[LONG_LEN];
static int rank, size, last;
static const char *directory;

static const char *path_of(const char *name)
{
	static char path[4096];

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	return path;
}

static void create(const char *name)
{
	FILE *file = fopen(path_of(name), "w");

	if (!file || fclose(file))
		MPI_Abort(WORLD, 1);
}

static int exists(const char *name)
{
	return !access(path_of(name), F_OK);
}

static void compute(double seconds)
{
	struct timespec start, now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
	do
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	while ((double)(now.tv_sec - start.tv_sec) + (double)(now.tv_nsec - start.tv_nsec) * 1e-9 <
	       seconds);
}

static void send_to(int peer, int tag, MPI_Comm communicator)
{
	MPI_Send("secret payload", sizeof("secret payload"), MPI_BYTE, peer, tag, communicator);
}

static void receive_from(int peer, int tag, MPI_Comm communicator)
{
	MPI_Recv(buffer, LONG_LEN, MPI_BYTE, peer, tag, communicator, MPI_STATUS_IGNORE);
}

static void wrong_tag(void)
{
	if (!rank)
		send_to(last, 7, WORLD);
	else if (rank == last)
		receive_from(0, 8, WORLD);
}

static void wrong_probe(void)
{
	if (!rank)
		send_to(last, 7, WORLD);
	else if (rank == last)
		MPI_Probe(0, 8, WORLD, MPI_STATUS_IGNORE);
}

static void wrong_communicator(void)
{
	MPI_Comm copy;

	MPI_Comm_dup(WORLD, &copy);
	if (!rank)
		send_to(last, 7, copy);
	else if (rank == last)
		receive_from(0, 7, WORLD);
}

static void wrong_source(void)
{
	if (!rank)
		send_to(last, 7, WORLD);
	else if (rank == last)
		receive_from(1, 7, WORLD);
}

static void wrong_collective(void)
{
	if (rank == last)
		MPI_Allreduce(MPI_IN_PLACE, buffer, 1, MPI_INT, MPI_SUM, WORLD);
}

static void long_sends(void)
{
	if (rank && rank != last)
		return;
	MPI_Send(buffer, LONG_LEN, MPI_BYTE, last - rank, 5, WORLD);
	receive_from(last - rank, 5, WORLD);
}

static void synchronous_pairs(void)
{
	MPI_Ssend(buffer, 8, MPI_BYTE, rank ^ 1, 5, WORLD);
	receive_from(rank ^ 1, 5, WORLD);
}

static void ring_of_receives(void)
{
	receive_from((rank + 1) % size, 5, WORLD);
	send_to((rank + last) % size, 5, WORLD);
}

/* Each has a receive standing by, for another purpose. */
static void long_sends_beside_receives(void)
{
	MPI_Request request;

	MPI_Irecv(other_buffer, LONG_LEN, MPI_BYTE, MPI_ANY_SOURCE, 99, WORLD, &request);
	long_sends();
}

static void half_in_a_circle(void)
{
	if (rank < 2)
		receive_from(!rank, 5, WORLD);
	for (;;)
		sleep(1);
}

static void finalize_early(void)
{
	if (rank == last)
		receive_from(0, 5, WORLD);
	MPI_Finalize();
	exit(0);
}

static void nobody_sends(void)
{
	receive_from(MPI_ANY_SOURCE, 5, WORLD);
}

static void one_computes(void)
{
	while (rank == last)
		compute(1);
}

static void one_stops(void)
{
	if (rank == last)
		raise(SIGSTOP);
}

/* The launcher goes on waiting for the process, and a receive from any source does not fail. */
static void one_goes(void)
{
	if (rank == last) {
		send_to(0, 4, WORLD);
		sleep(1);
		execlp("sleep", "sleep", "600", NULL);
	}
	if (!rank)
		receive_from(last, 4, WORLD);
	receive_from(MPI_ANY_SOURCE, 5, WORLD);
}

static void flood(void)
{
	for (int i = 0; !rank && i < 1000000; i++)
		MPI_Send(buffer, 32, MPI_BYTE, last, i % 30000, WORLD);
	while (rank == last)
		sleep(1);
}

/* Healthy: the receiver is only one of those that have yet to finish their work. */
static void flood_while_all_compute(void)
{
	while (rank)
		sleep(1);
	flood();
}

/* Each of two ranks holds the lock that the other wants next. */
static void crossed_locks(void)
{
	MPI_Win window;

	MPI_Win_create(buffer, LONG_LEN, 1, MPI_INFO_NULL, WORLD, &window);
	for (int target = rank;; target = !target) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
		MPI_Get(other_buffer, 1, MPI_BYTE, target, 0, 1, MPI_BYTE, window);
		MPI_Win_flush(target, window);
		MPI_Barrier(WORLD);
	}
}

static void million(void)
{
	for (int i = 0; !rank && i < 1000000; i++)
		MPI_Send(buffer, 0, MPI_BYTE, last, i % 30000, WORLD);
	if (!rank)
		create("sent");
	if (rank == last)
		receive_from(0, 30000, WORLD);
}

/* The test breaks the network, and then writes DIRECTORY/go. */
static void late_exchange(void)
{
	while (!exists("go"))
		usleep(10000);
	if (!rank || rank == last)
		MPI_Sendrecv(buffer, 8, MPI_BYTE, last - rank, 5, other_buffer, 8, MPI_BYTE,
			     last - rank, 5, WORLD, MPI_STATUS_IGNORE);
}

/* Healthy: each rank has a receive posted while it computes, until DIRECTORY/stop is there. */
static void compute_with_receives(int tests)
{
	MPI_Request request;
	int is_done;

	MPI_Irecv(buffer, LONG_LEN, MPI_BYTE, (rank + 1) % size, 5, WORLD, &request);
	while (!exists("stop")) {
		compute(0.0005);
		if (tests)
			MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
	}
	send_to((rank + last) % size, 5, WORLD);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void all_compute(void)
{
	compute_with_receives(0);
}

static void all_compute_and_test(void)
{
	compute_with_receives(1);
}

/* Healthy: the others do I/O, and look for a message now and then, while rank 0 waits for them. */
static void dozing_workers(void)
{
	int has_message;

	for (int i = 1; !rank && i < size; i++)
		receive_from(MPI_ANY_SOURCE, 5, WORLD);
	while (rank && !exists("stop")) {
		usleep(100000);
		MPI_Iprobe(0, 6, WORLD, &has_message, MPI_STATUS_IGNORE);
	}
	if (rank)
		send_to(0, 5, WORLD);
}

static void *listen_aside(void *unused)
{
	receive_from(MPI_ANY_SOURCE, 5, WORLD);
	return NULL;
}

/* Healthy: one thread waits for a message, and the first sleeps. */
static void listening_thread(void)
{
	pthread_t listener;

	if (pthread_create(&listener, NULL, listen_aside, NULL))
		MPI_Abort(WORLD, 1);
	while (!exists("stop"))
		usleep(10000);
	send_to((rank + 1) % size, 5, WORLD);
	pthread_join(listener, NULL);
}

static void exit_now(int number)
{
	exit(0); /* NOLINT(bugprone-signal-handler,cert-sig30-c): as programs do. */
}

/* It ends, by an exit() from a signal handler that most likely interrupts malloc(). */
static void exit_from_handler(void)
{
	signal(SIGALRM, exit_now);
	ualarm(20000, 0);
	for (;;) {
		void *volatile block = malloc(5000);

		free(block);
	}
}

static void exchange(void)
{
	for (int stops = 0; !stops;) {
		for (int i = 0; i < 100; i++)
			MPI_Sendrecv(buffer, 1000, MPI_BYTE, (rank + 1) % size, 5, other_buffer,
				     1000, MPI_BYTE, (rank + last) % size, 5, WORLD,
				     MPI_STATUS_IGNORE);
		stops = exists("stop");
		MPI_Bcast(&stops, 1, MPI_INT, 0, WORLD);
	}
}

/* Rank 1 is left with known messages and receives. In the reversed communicator, rank 0 is 1. */
static void known_tags(void)
{
	MPI_Request requests[4];
	MPI_Comm reversed, copy;
	int *most, has_most;

	MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &most, &has_most);
	MPI_Comm_split(WORLD, 0, -rank, &reversed);
	MPI_Comm_dup(WORLD, &copy);
	if (!rank) {
		printf("largest tag %d\n", *most);
		fflush(stdout);
		send_to(1, 0, WORLD);
		send_to(1, *most, WORLD);
		send_to(0, 21845, reversed);
		MPI_Isend(buffer, LONG_LEN, MPI_BYTE, 1, 9, WORLD, &requests[0]);
		MPI_Issend(buffer, 8, MPI_BYTE, 1, 10, WORLD, &requests[1]);
		MPI_Barrier(WORLD);
	}
	MPI_Irecv(buffer, 1, MPI_BYTE, 0, 11, WORLD, &requests[0]);
	MPI_Irecv(buffer + 1, 1, MPI_BYTE, MPI_ANY_SOURCE, 12, reversed, &requests[1]);
	MPI_Irecv(buffer + 2, 1, MPI_BYTE, 0, MPI_ANY_TAG, copy, &requests[2]);
	MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
}

/* It ends. Rank r sends (r + 1) * 100,000 bytes to the next, and rank 0 sends 3,000 to each. */
static void known_traffic(void)
{
	for (int i = 0; i < 100; i++)
		MPI_Sendrecv(buffer, (rank % 64 + 1) * 1000, MPI_BYTE, (rank + 1) % size, 5,
			     other_buffer, LONG_LEN, MPI_BYTE, (rank + last) % size, 5, WORLD,
			     MPI_STATUS_IGNORE);
	for (int peer = 1; !rank && peer < size; peer++)
		MPI_Send(buffer, 3000, MPI_BYTE, peer, 6, WORLD);
	if (rank)
		receive_from(0, 6, WORLD);
}

static const struct {
	const char *name;
	void (*run)(void);
} scenarios[] = {
	{ "tag", wrong_tag },
	{ "probe", wrong_probe },
	{ "communicator", wrong_communicator },
	{ "source", wrong_source },
	{ "collective", wrong_collective },
	{ "circle", long_sends },
	{ "pairs", synchronous_pairs },
	{ "ring", ring_of_receives },
	{ "standing", long_sends_beside_receives },
	{ "half", half_in_a_circle },
	{ "early", finalize_early },
	{ "dozing", dozing_workers },
	{ "listener", listening_thread },
	{ "handler", exit_from_handler },
	{ "nobody", nobody_sends },
	{ "computing", one_computes },
	{ "stopped", one_stops },
	{ "gone", one_goes },
	{ "limit", flood },
	{ "backlog", flood_while_all_compute },
	{ "locks", crossed_locks },
	{ "million", million },
	{ "unreachable", late_exchange },
	{ "healthy", all_compute },
	{ "testing", all_compute_and_test },
	{ "moving", exchange },
	{ "tags", known_tags },
	{ "traffic", known_traffic },
};

int main(int argc, char **argv)
{
	void (*run)(void) = NULL;
	char name[32];

	for (size_t i = 0; argc == 3 && i < sizeof(scenarios) / sizeof(*scenarios); i++)
		run = strcmp(argv[1], scenarios[i].name) ? run : scenarios[i].run;
	if (!run)
		return fputs("usage: hangs SCENARIO DIRECTORY\n", stderr) < 0 ? 1 : 2;
	directory = argv[2];
	MPI_Init_thread(&argc, &argv,
			run == listening_thread ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
			&(int){ 0 });
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &size);
	last = size - 1;
	snprintf(name, sizeof(name), "pid.%d", getpid());
	create(name);
	alarm(LIFE_MAX);
	MPI_Barrier(WORLD);
	if (!rank)
		create("ready");
	run();
	MPI_Barrier(WORLD);
	return MPI_Finalize();
}
