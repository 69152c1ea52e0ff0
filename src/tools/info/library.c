/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The doctor's check of which libfabric.so.1 a program gets. weft-perf has no run path, so the
 * dynamic loader is asked to list its libraries, as ldd does. That runs none of their code.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "src/tools/info/info.h"

#define TRACE "LD_TRACE_LOADED_OBJECTS"
#define ADVICE "Put weft-run in front of the command."

struct trace {
	char libfabric[PATH_MAX], libweft[PATH_MAX]; /* Empty for a library that is not loaded. */
	bool preloaded, has_plugin;
};

/* A library's line is "\tNAME => PATH (0xADDRESS)", or "\tPATH (...)" if named by its path. */
static void read_line(char *line, struct trace *trace)
{
	char *arrow = strstr(line, " => "), *end = strstr(line, " (0x");
	const char *path = arrow ? arrow + strlen(" => ") : line + 1;

	line[strcspn(line, "\n")] = '\0';
	if (strstr(line, "cannot be preloaded"))
		finding(LEVEL_WARNING, "Correct LD_PRELOAD.", "%s", line);
	if (*line != '\t' || !end)
		return;
	*end = '\0';
	if (!*trace->libfabric &&
	    !strncmp(basename(path), "libfabric.so", strlen("libfabric.so"))) {
		snprintf(trace->libfabric, PATH_MAX, "%.*s", PATH_MAX - 1, path);
		trace->preloaded = !arrow || strncmp(line, "\tlibfabric.so.1 ",
						     strlen("\tlibfabric.so.1 ")) != 0;
	} else if (!strncmp(basename(path), "libweft-fi.so", strlen("libweft-fi.so"))) {
		trace->has_plugin = true;
	} else if (!strncmp(basename(path), "libweft.so", strlen("libweft.so"))) {
		snprintf(trace->libweft, PATH_MAX, "%.*s", PATH_MAX - 1, path);
	}
}

/* Return 0 or errno. */
static int trace_program(char *program, struct trace *trace)
{
	posix_spawn_file_actions_t actions;
	char line[2 * PATH_MAX];
	int fds[2], err;
	FILE *output;
	pid_t pid;

	if (pipe2(fds, O_CLOEXEC))
		return errno;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, fds[1], STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, fds[1], STDERR_FILENO);
	setenv(TRACE, "1", 1);
	err = posix_spawn(&pid, program, &actions, NULL, (char *[]){ program, "--version", NULL },
			  environ);
	unsetenv(TRACE);
	posix_spawn_file_actions_destroy(&actions);
	close(fds[1]);
	output = must(fdopen(fds[0], "r"));
	while (fgets(line, sizeof(line), output))
		read_line(line, trace);
	fclose(output);
	if (!err)
		waitpid(pid, NULL, 0);
	return err;
}

static bool is_our_libweft(const char *path)
{
	struct stat ours, theirs;
	Dl_info self;

	return dladdr(dlsym(RTLD_DEFAULT, "weft_core_getinfo"), &self) &&
	       !stat(self.dli_fname, &ours) && !stat(path, &theirs) &&
	       ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

/* A preloaded plugin brings libweft too, so the drop-in is known by its directory as well. */
static bool is_drop_in(const struct trace *trace)
{
	char *path = realpath(trace->libfabric, NULL);
	bool placed = path && strstr(path, "/weft/libfabric.so");

	free(path);
	return *trace->libweft && (placed || !trace->has_plugin);
}

static const char *found_by(const struct trace *trace)
{
	const char *dirs = getenv("LD_LIBRARY_PATH");
	size_t dir_len = (size_t)(basename(trace->libfabric) - trace->libfabric);

	if (trace->preloaded)
		return "LD_PRELOAD";
	return dirs && dir_len && memmem(dirs, strlen(dirs), trace->libfabric, dir_len - 1) ?
		       "LD_LIBRARY_PATH" :
		       "the system's search path";
}

static void report(const struct trace *trace)
{
	bool drop_in = is_drop_in(trace);
	char loads[PATH_MAX + 100];

	snprintf(loads, sizeof(loads), "by %s, a program with no run path loads %s",
		 found_by(trace), trace->libfabric);
	if (!*trace->libfabric)
		finding(LEVEL_NOTE, ADVICE, "a program with no run path finds no libfabric.so.1");
	else if (!drop_in && trace->has_plugin)
		finding(LEVEL_OK, NULL, "%s, with Weft as its plugin", loads);
	else if (!drop_in && trace->preloaded)
		finding(LEVEL_WARNING,
			"Take it out of LD_PRELOAD, or put weft-run in front of the command.",
			"%s, which is not Weft's", loads);
	else if (!drop_in)
		finding(LEVEL_NOTE,
			"Put weft-run in front of the command. To keep that library, use weft-run --plugin.",
			"%s, which is not Weft's", loads);
	else if (!is_our_libweft(trace->libweft))
		finding(LEVEL_WARNING, "Use that installation's weft-info, or this one's weft-run.",
			"%s, which is another installation of Weft", loads);
	else if (!trace->preloaded)
		finding(LEVEL_NOTE, "An MPI may name another by a run path. " ADVICE,
			"%s, which is this Weft", loads);
	else
		finding(LEVEL_OK, NULL, "%s, which is this Weft", loads);
}

void check_library(void)
{
	char *self = realpath("/proc/self/exe", NULL), program[PATH_MAX];
	struct trace trace = { 0 };
	int err;

	snprintf(program, sizeof(program), "%.*sweft-perf", self ? (int)(basename(self) - self) : 0,
		 self ? self : "");
	err = self ? trace_program(program, &trace) : ENOENT;
	if (err)
		finding(LEVEL_NOTE, "Run ldd on your program to see.",
			"it is not known which would load, since %s cannot be run: %s", program,
			strerror(err));
	else
		report(&trace);
	free(self);
}
