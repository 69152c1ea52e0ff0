/* SPDX-License-Identifier: BSD-2-Clause */
/* results PROGRAM[=ARGUMENT]...: run each in turn. Each rank names its libfabric. */
#include <stdarg.h>
#include <unistd.h>

#include "test/mpi/loaded.h"
#include "test/mpi/results/results.h"

int rank, ranks;
char *executable, *argument;

static const char *running;

void result(const char *format, ...)
{
	char text[256];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	dprintf(STDOUT_FILENO, "result %d %s: %s\n", rank, running, text);
}

int class_of(int error)
{
	int class;

	MPI_Error_class(error, &class);
	return class;
}

static const struct program *find(const char *name)
{
	const struct program *const groups[] = { message_programs, window_programs, job_programs };

	for (size_t i = 0; i < sizeof(groups) / sizeof(groups[0]); i++)
		for (const struct program *at = groups[i]; at->name; at++)
			if (!strcmp(at->name, name))
				return at;
	return NULL;
}

int main(int argc, char **argv)
{
	executable = argv[0];
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	dprintf(STDOUT_FILENO, "pid %d of user %d is on %s\n", getpid(), getuid(),
		loaded_libfabric());
	for (int i = 1; i < argc; i++) {
		const struct program *program;

		argument = argv[i];
		running = strsep(&argument, "=");
		program = find(running);
		if (!program)
			return MPI_Abort(WORLD, 2);
		program->run();
	}
	return MPI_Finalize();
}
