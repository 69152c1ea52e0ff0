/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A launcher that is told not to pass on the environment starts ranks that lack Weft, and so cannot
 * say that they do. weft-run preloads this library into the launcher too, however deep in a script
 * that is, so here it reads the launcher's arguments, and mends what it can or says so once.
 */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WEFT_RUN "weft-run"
#define DIRECTIVE "#SBATCH"
#define BLANKS " \t\r\n"

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* Tell whether @text has weft-run as a word, or as the end of a path. */
static bool names_weft_run(const char *text)
{
	for (const char *at = text; (at = strstr(at, WEFT_RUN)); at++)
		if (strchr(BLANKS "\"'", at[strlen(WEFT_RUN)]))
			return true;
	return false;
}

/* What the arguments of srun or sbatch, or the directives of a script, say of the environment. */
struct exporting {
	const char *list; /* From an argument or a variable, it stays valid. */
	bool is_given, drops;
	bool replaces_preload;
	bool value_is_next;
	bool has_file; /* A file stands in for the environment, SLURM_* included. */
};

/* Slurm passes on the whole environment if ALL is in the list. */
static void set_export(struct exporting *exporting, const char *list)
{
	if (!list)
		return;
	exporting->list = list;
	exporting->is_given = exporting->drops = true;
	exporting->replaces_preload = strstr(list, "LD_PRELOAD=");
	for (size_t len; *list; list += len + !!list[len]) {
		len = strcspn(list, ",\"'");
		if (len == strlen("ALL") && !strncasecmp(list, "ALL", len))
			exporting->drops = false;
	}
}

static void read_word(struct exporting *exporting, const char *word)
{
	if (exporting->value_is_next)
		set_export(exporting, word);
	else if (starts_with(word, "--export="))
		set_export(exporting, word + strlen("--export="));
	exporting->value_is_next = !strcmp(word, "--export");
	exporting->has_file |= starts_with(word, "--export-file");
}

/* Return the file, open, if @path is a script. Opening a pipe or a device could have effects. */
static FILE *open_script(const char *path)
{
	struct stat status;
	FILE *file = !stat(path, &status) && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
	char start[sizeof("#!")];

	if (!file || (fgets(start, sizeof(start), file) && !strcmp(start, "#!")))
		return file;
	fclose(file);
	return NULL;
}

/* Directives end at the first command. Return: whether a command uses weft-run itself. */
static bool read_script(FILE *script, struct exporting *exporting)
{
	bool in_header = true, has_weft_run = false;
	char *line = NULL, *rest;
	size_t size;

	(void)!getline(&line, &size, script); /* The interpreter. */
	while (!has_weft_run && getline(&line, &size, script) > 0) {
		char first = line[strspn(line, BLANKS)];

		if (first && first != '#') {
			in_header = false;
			has_weft_run = names_weft_run(line);
		} else if (in_header && starts_with(line, DIRECTIVE)) {
			for (char *word = strtok_r(line + strlen(DIRECTIVE), BLANKS, &rest);
			     word && *word != '#'; word = strtok_r(NULL, BLANKS, &rest))
				read_word(exporting, word);
		}
	}
	free(line);
	return has_weft_run;
}

/* An argument overrides the variable, and that overrides the script. */
static const char *check_sbatch(char **args)
{
	struct exporting outside = { 0 }, inside = { 0 };
	bool has_weft_run = false;
	FILE *script = NULL;

	set_export(&outside, getenv("SBATCH_EXPORT"));
	for (; *args && !(script = open_script(*args)); args++)
		read_word(&outside, *args);
	if (!script)
		script = open_script("/proc/self/fd/0"); /* Opened anew, so sbatch loses nothing. */
	if (script) {
		has_weft_run = read_script(script, &inside);
		fclose(script);
	}
	if (has_weft_run)
		return NULL;
	if ((outside.has_file || inside.has_file) && !outside.is_given && !inside.is_given)
		return "sbatch will not export the environment, so the job will not run on Weft: put "
		       "weft-run in front of the script's commands";
	if (!outside.is_given)
		outside = inside;
	if (!outside.drops && outside.replaces_preload)
		return "sbatch will not keep Weft in the environment's LD_PRELOAD, so only what the script starts with srun will "
		       "run on Weft: put weft-run in front of its commands";
	if (!outside.drops)
		return NULL;
	return "sbatch will not export the environment, so only what the script starts with srun will "
	       "run on Weft: put weft-run in front of its commands";
}

/*
 * With ALL, srun lets its own environment override a NAME=VALUE in the list. A variable that only
 * weft-run has set must not do that, so it is removed here. The task prolog adds Weft's part again.
 */
static void yield_to_assignments(const char *list)
{
	const char *added = getenv("WEFT_RUN_ADDED");
	char name[128];

	for (size_t len; added && *added; added += len) {
		added += *added == ':';
		len = strcspn(added, ":");
		snprintf(name, sizeof(name), "%.*s", (int)len, added);
		for (const char *at = list; len && (at = strstr(at, name)); at++)
			if (at[strlen(name)] == '=' && (at == list || at[-1] == ','))
				unsetenv(name);
	}
}

/* weft-run's task prolog brings the environment back, but a step has only one prolog. */
static const char *check_srun(char **args)
{
	const char *prolog = getenv("SLURM_TASK_PROLOG");
	bool has_our_prolog = prolog && names_weft_run(prolog);
	struct exporting exporting = { 0 };

	set_export(&exporting, getenv("SLURM_EXPORT_ENV"));
	set_export(&exporting, getenv("SRUN_EXPORT_ENV"));
	for (; *args; args++) {
		read_word(&exporting, *args);
		has_our_prolog &= !starts_with(*args, "--task-p");
	}
	if (exporting.list && !exporting.drops)
		yield_to_assignments(exporting.list);
	if (has_our_prolog || (!exporting.drops && getenv("LD_PRELOAD")))
		return NULL;
	return "srun will not export the environment, and has a task prolog of its own, so its tasks "
	       "will not run on Weft: put weft-run in front of the program";
}

/* The launcher of MPICH, MVAPICH and Intel MPI. Ranks that it forks inherit its environment. */
static const char *check_hydra(char **args)
{
	const char *policy = getenv("HYDRA_ENV");
	bool drops = policy && !strcmp(policy, "none");

	for (; *args; args++) {
		const char *option = *args + strspn(*args, "-");

		if (option == *args)
			continue;
		option += *option == 'g';
		drops |= starts_with(option, "envnone") ||
			 (starts_with(option, "envlist") && !strstr(option, "LD_PRELOAD") &&
			  !(args[1] && strstr(args[1], "LD_PRELOAD"))) ||
			 (starts_with(option, "envexcl") && args[1] &&
			  strstr(args[1], "LD_PRELOAD"));
	}
	if (!drops)
		return NULL;
	return "mpiexec will not pass on the environment, so ranks on other hosts will not run on "
	       "Weft: put weft-run in front of the program";
}

/* glibc gives a constructor the arguments of main(). */
__attribute__((constructor)) static void check_launcher(int argc, char **argv)
{
	const char *name = program_invocation_short_name, *warning = NULL;
	const char *(*check)(char **args) = NULL;
	int saved_errno = errno;

	if (!strcmp(name, "sbatch"))
		check = check_sbatch;
	else if (!strcmp(name, "srun"))
		check = check_srun;
	else if (starts_with(name, "mpiexec") || starts_with(name, "mpirun"))
		check = check_hydra;
	for (int i = 1; check && i < argc; i++)
		if (names_weft_run(argv[i]))
			check = NULL; /* The ranks will make the environment for themselves. */
	if (check && getenv("WEFT_RUN"))
		warning = check(argv + 1);
	if (warning)
		dprintf(STDERR_FILENO, "weft-run: %s\n", warning);
	errno = saved_errno;
}
