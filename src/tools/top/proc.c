/* SPDX-License-Identifier: BSD-2-Clause */
/* What /proc tells of a process, which it does even while the process is stopped. */
#include <stdlib.h>
#include <string.h>

#include "src/tools/top/survey.h"

#define ANCESTORS_MAX 64

/* The last environment that was read: its variables, each with its terminator. */
static struct {
	char *bytes;
	size_t len;
} environment;

static FILE *open_proc(pid_t pid, const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return fopen(path, "re");
}

static void read_environment(pid_t pid)
{
	FILE *from = open_proc(pid, "environ"), *to;
	char block[8192];

	free(environment.bytes);
	to = must(open_memstream(&environment.bytes, &environment.len));
	for (size_t len; from && (len = fread(block, 1, sizeof(block), from));)
		fwrite(block, 1, len, to);
	fclose(to);
	if (from)
		fclose(from);
}

static char *look_up(const char *name)
{
	size_t len = strlen(name);

	for (char *at = environment.bytes; at < environment.bytes + environment.len;
	     at += strlen(at) + 1)
		if (*at == *name && !strncmp(at, name, len) && at[len] == '=')
			return at + len + 1;
	return NULL;
}

const char *proc_getenv(pid_t pid, const char *name)
{
	read_environment(pid);
	return look_up(name);
}

struct status {
	char state, program[20];
	pid_t parent;
};

/* The program's name may hold anything, so the fields are found from its last parenthesis. */
static struct status read_status(pid_t pid)
{
	FILE *file = open_proc(pid, "stat");
	struct status status = { 0 };
	char line[128] = "", *start, *end;

	if (!file)
		return status;
	(void)!fread(line, 1, sizeof(line) - 1, file);
	fclose(file);
	start = strchr(line, '(');
	end = strrchr(line, ')');
	if (!start || !end || strlen(end) < strlen(") S 1"))
		return status;
	snprintf(status.program, sizeof(status.program), "%.*s", (int)(end - start - 1), start + 1);
	status.state = end[2];
	status.parent = (pid_t)strtol(end + 3, NULL, 10);
	return status;
}

char proc_state(pid_t pid)
{
	return read_status(pid).state;
}

bool proc_descends_from(pid_t pid, pid_t ancestor)
{
	for (int i = 0; i < ANCESTORS_MAX && pid > 0 && pid != ancestor; i++)
		pid = read_status(pid).parent;
	return pid == ancestor;
}

/* A rank may have been started through wrappers, which have its variables too. */
pid_t proc_find_launcher(pid_t pid, pid_t parent, const struct weft_rank *rank)
{
	static pid_t last; /* It is likely to have started the next rank too. */
	struct weft_rank other;

	if (parent && parent == last)
		return last;
	for (int i = 0; i < ANCESTORS_MAX && (pid = read_status(pid).parent) > 1; i++) {
		if (pid == last)
			return pid;
		read_environment(pid);
		weft_rank_read(&other, look_up);
		if (other.rank != rank->rank || other.size != rank->size)
			return last = pid;
	}
	return 0;
}

void proc_describe(pid_t pid, struct local_process *process)
{
	memcpy(process->program, read_status(pid).program, sizeof(process->program));
	make_printable(process->program, sizeof(process->program));
	read_environment(pid);
	weft_rank_read(&process->rank, look_up);
	make_printable(process->rank.job, sizeof(process->rank.job));
	if (process->rank.size > JOB_SIZE_MAX)
		process->rank.size = -1;
}
