/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The MPI suite: suite [--multiple] [--window KIND] [--except PATTERN]... PATTERN...
 *
 * Runs the cases whose GROUP/NAME matches a pattern, on an even number of ranks. --multiple asks
 * for MPI_THREAD_MULTIPLE. Each rank ends by printing what it moved and which library it loaded.
 */
#include <fnmatch.h>
#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

#include "src/tools/pattern.h"
#include "test/mpi/loaded.h"
#include "test/mpi/suite/suite.h"

int rank, ranks, partner;
char *out, *in;
atomic_llong bytes_sent, bytes_put, bytes_got;

static const char *exceptions[8];
static int exception_count;

void fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "rank %d, %s:%d: %s does not hold\n", rank, file, line, condition);
	MPI_Abort(WORLD, 1);
	abort();
}

static uint64_t seed_of(int sender, int number)
{
	return (uint64_t)sender << 32 | (unsigned int)number;
}

void *filled(void *buf, int len, int number)
{
	tool_pattern_fill(buf, (size_t)len, seed_of(rank, number));
	return buf;
}

void *outgoing(void *buf, int len, int number)
{
	bytes_sent += len;
	return filled(buf, len, number);
}

bool is_intact(const void *buf, int len, int sender, int number)
{
	return tool_pattern_check(buf, (size_t)len, seed_of(sender, number)) == (size_t)len;
}

bool is_zero(const char *buf, int len)
{
	return !len || (!*buf && !memcmp(buf, buf + 1, (size_t)len - 1));
}

int count_of(MPI_Status *status)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	return count;
}

MPI_Datatype strided(int blocks, int len, int spacing)
{
	MPI_Datatype type;

	MPI_Type_vector(blocks, len, spacing * len, MPI_BYTE, &type);
	MPI_Type_commit(&type);
	return type;
}

bool holds_blocks(const char *buf, int blocks, int len, int spacing, int sender)
{
	for (int block = 0; block < blocks; block++, buf += spacing * len)
		if (!is_intact(buf, len, sender, block) || !is_zero(buf + len, (spacing - 1) * len))
			return false;
	return true;
}

static bool is_excepted(const char *name)
{
	for (int i = 0; i < exception_count; i++)
		if (!fnmatch(exceptions[i], name, 0))
			return true;
	return false;
}

/* Return: how many cases ran. */
static int run_group(const char *group, const struct test_case *cases, const char *pattern)
{
	int count = 0;

	for (; cases->name; cases++) {
		char name[128];

		snprintf(name, sizeof(name), "%s/%s", group, cases->name);
		if (fnmatch(pattern, name, 0) || is_excepted(name))
			continue;
		cases->run();
		MPI_Barrier(WORLD);
		if (!rank)
			dprintf(STDOUT_FILENO, "done %s\n", name);
		count++;
	}
	return count;
}

static void run_matching(const char *pattern)
{
	int count = run_group("messages", message_cases, pattern);

	count += run_group("communicators", communicator_cases, pattern);
	count += run_group("transfers", transfer_cases, pattern);
	count += run_group("accumulates", accumulate_cases, pattern);
	count += run_group("threads", thread_cases, pattern);
	require(count > 0);
}

int main(int argc, char **argv)
{
	static const struct option options[] = { { "multiple", no_argument, NULL, 'm' },
						 { "window", required_argument, NULL, 'w' },
						 { "except", required_argument, NULL, 'x' },
						 { 0 } };
	int wanted = MPI_THREAD_SINGLE, level;

	for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		if (option == 'm')
			wanted = MPI_THREAD_MULTIPLE;
		else if (option == 'x' && exception_count < COUNT(exceptions))
			exceptions[exception_count++] = optarg;
		else if (option != 'w' || !window_choose_kind(optarg))
			return 2;
	}
	argv += optind;
	MPI_Init_thread(NULL, NULL, wanted, &level);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	partner = rank ^ 1;
	out = malloc(LARGEST + 1);
	in = malloc(LARGEST + 1);
	require(out && in && level >= wanted && ranks % 2 == 0 && ranks <= RANKS_MAX);
	for (; *argv; argv++)
		run_matching(*argv);
	dprintf(STDOUT_FILENO, "rank %d pid %d sent %lld put %lld got %lld on %s\n", rank, getpid(),
		(long long)bytes_sent, (long long)bytes_put, (long long)bytes_got,
		loaded_libfabric());
	free(out);
	free(in);
	MPI_Finalize();
	return 0;
}
