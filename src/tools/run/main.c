/* SPDX-License-Identifier: BSD-2-Clause */
/* weft-run: set the environment that puts an MPI job on Weft, and become the command. */
#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <weft/setting.h>

#include "src/tools/run/run.h"
#include "util/base/limit.h"

#define DROP_IN "libfabric.so.1"
/* The drop-in's real name. No other libfabric has it, so a search by this name finds only Weft. */
#define DROP_IN_FILE DROP_IN ".0.0"
#define PLUGIN "libweft-fi.so"
#define PLUGIN_PATH "FI_PROVIDER_PATH"
/* Open MPI passes a variable with such a name to the ranks on other hosts. */
#define AS_PLUGIN "OMPI_WEFT_PLUGIN"
#define OPEN_MPI_RANK "OMPI_COMM_WORLD_RANK"
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

static const char usage[] =
	"Usage: weft-run [OPTION...] COMMAND [ARGUMENT...]\n"
	"       weft-run [OPTION...] --print\n"
	"Run an MPI job, or any OFI program, on Weft: weft-run mpirun -n 2 ./app\n"
	"\n"
	"  -p, --provider NAME  use this provider: weft (the default), or any that weft-info lists\n"
	"      --plugin         keep the program's own libfabric, and have it load Weft as a plugin\n"
	"      --all-traffic    have the MPI use Weft within a host too, never its own shared memory\n"
	"      --key            give the job a fresh key, in place of yours in ~/.config/weft/key\n"
	"      --no-key         give it none, so that it can talk to others that have none\n"
	"      --report FILE    leave a web page of the job's traffic in FILE when the job ends\n"
	"      --print          print the environment as shell commands, and run nothing\n"
	"  -h, --help           show this text\n"
	"      --version        show the version\n"
	"\n"
	"Variables that are set already are kept. The exit status is the command's.\n";

/* Go from this program to the drop-in as the configured directories do, so the prefix can move. */
static const char *find_drop_in_dir(void)
{
	const char *bindir = WEFT_BINDIR "/", *libdir = WEFT_PKGLIBDIR;
	char *self = text_of("%s", own_path()), *slash = strrchr(self, '/'), *moved;
	size_t common = 0;

	for (size_t i = 0; bindir[i] && bindir[i] == libdir[i]; i++)
		common = bindir[i] == '/' ? i : common;
	for (const char *at = bindir + common; slash && (at = strchr(at + 1, '/'));) {
		*slash = '\0';
		slash = strrchr(self, '/');
	}
	if (slash)
		*slash = '\0';
	moved = text_of("%s%s/" DROP_IN_FILE, slash ? self : "", slash ? libdir + common : libdir);
	if (access(moved, R_OK) && access(WEFT_PKGLIBDIR "/" DROP_IN_FILE, R_OK))
		fail(moved, "Weft's library is not there: run make install");
	*strrchr(moved, '/') = '\0';
	return access(moved, X_OK) ? libdir : moved;
}

static void preload(const char *dir, const char *name, const char *unique_name)
{
	const char *preloaded = getenv("LD_PRELOAD");
	/* The user's own preloads stay ahead, unless one is another libfabric. */
	bool first = preloaded && strstr(preloaded, "libfabric");

	if (strpbrk(dir, ":;$"))
		fail(dir, "the loader cannot use a path with ':', ';' or '$' in it");
	if (strchr(dir, ' ')) { /* LD_PRELOAD splits at spaces, but the search path does not. */
		put_in_list("LD_LIBRARY_PATH", dir, true);
		put_in_list("LD_PRELOAD", unique_name, first);
	} else {
		put_in_list("LD_PRELOAD", text_of("%s/%s", dir, name), first);
	}
	/* AddressSanitizer objects to any preload, though Weft replaces none of its functions. */
	put_in_list("ASAN_OPTIONS", "verify_asan_link_order=0", true);
	put(UNDER_WEFT_RUN, "1");
}

/* Intel MPI's libfabric searches only the first directory. A leading '@' must stay in front. */
static void search_first(const char *dir)
{
	const char *mark, *rest;

	take_from_list(PLUGIN_PATH, dir);
	rest = getenv(PLUGIN_PATH);
	rest = rest ? rest : "";
	mark = *rest == '@' ? "@" : "";
	rest += strlen(mark);
	put(PLUGIN_PATH, text_of("%s%s%s%s", mark, dir, *rest ? ":" : "", rest));
}

/*
 * The host finds the plugin by its path. The plugin is preloaded all the same, or it could not
 * report a rank that never loads libfabric.
 */
static void use_plugin(const char *drop_in_dir, const char *drop_in)
{
	const char *dir = text_of("%s/libfabric", dirname(text_of("%s", drop_in_dir)));
	const char *path = text_of("%s/" PLUGIN, dir);

	if (access(path, R_OK))
		fail(path, "Weft's plugin is not there: run make install");
	take_from_list("LD_PRELOAD", drop_in); /* An outer weft-run put it there. */
	take_from_list("LD_PRELOAD", DROP_IN_FILE);
	take_from_list("LD_LIBRARY_PATH", drop_in_dir);
	if (getenv("LD_LIBRARY_PATH"))
		put_default("LD_LIBRARY_PATH", "");
	preload(dir, PLUGIN, PLUGIN);
	search_first(dir);
	/* A host lists a plugin after its own providers. */
	choose_provider(weft_words_among(getenv("FI_PROVIDER"), "") ? "weft" :
								      getenv("FI_PROVIDER"));
	put(AS_PLUGIN, "1");
}

static void set_environment(const char *provider, struct choices choices)
{
	const char *dir = find_drop_in_dir(), *drop_in = text_of("%s/" DROP_IN, dir);

	if (provider)
		choose_provider(provider);
	if (choices.as_plugin)
		use_plugin(dir, drop_in);
	else /* An MPI may name its own libfabric by a run path. Only a preload beats that. */
		preload(dir, DROP_IN, DROP_IN_FILE);
	steer_every_mpi(drop_in, choices);
	if (!getenv(OPEN_MPI_RANK))
		save_for_slurm(choices);
	put_added_names();
}

/* Even a task that has the whole environment may have been given an LD_PRELOAD of the user's. */
static int run_task_prolog(struct choices choices)
{
	size_t count = 0;
	char **before;
	int status;

	while (environ[count])
		count++;
	before = calloc(count + 1, sizeof(*before));
	if (!before)
		fail("malloc", strerror(errno));
	memcpy(before, environ, count * sizeof(*before));
	restore_from_slurm(&choices);
	if (getenv(KEY_FILE) && !getenv(UNDER_WEFT_RUN))
		put_key(KEY_DEFAULT);
	set_environment(NULL, choices);
	status = export_to_task(before);
	free(before);
	return status;
}

/* Open MPI also looks for a rank's program in its --path, and last in the working directory. */
static int become(char **command, bool is_rank)
{
	bool search = is_rank && !strchr(*command, '/');
	const char *dirs = search ? getenv("OMPI_exec_path") : NULL;
	int err;

	for (; dirs && *dirs; dirs += strcspn(dirs, ":"), dirs += strspn(dirs, ":"))
		execv(text_of("%.*s/%s", (int)strcspn(dirs, ":"), dirs, *command), command);
	execvp(*command, command);
	err = errno;
	if (search)
		execv(text_of("./%s", *command), command);
	fprintf(stderr, "weft-run: %s: %s\n", *command, strerror(err));
	return err == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

/*
 * weft-top waits for the job, and writes the page. It learns its own address first, which the job's
 * environment must have. So it starts a further weft-run, which finds the key chosen already.
 */
static int become_recorder(const char *report, const char *provider, struct choices choices,
			   char **command, int count)
{
	const char *top = text_of("%s/weft-top", dirname(text_of("%s", own_path())));
	const char **words = calloc((size_t)count + 12, sizeof(*words)), **end = words;

	if (!words)
		fail("malloc", strerror(errno));
	*end++ = top;
	*end++ = text_of("--report=%s", report);
	*end++ = own_path();
	if (provider)
		*end++ = text_of("--provider=%s", provider);
	if (choices.as_plugin)
		*end++ = "--plugin";
	if (choices.all_traffic)
		*end++ = "--all-traffic";
	*end++ = "--";
	memcpy(end, command, (size_t)count * sizeof(*command));
	save_settings(
		OPEN_MPI_SETTINGS); /* By that copy, the key is known to be still the file's. */
	put_added_names();
	execv(top, (char **)words);
	free(words);
	fail(top, strerror(errno));
}

int main(int argc, char **argv)
{
	struct choices choices = { .as_plugin = !!getenv(AS_PLUGIN) };
	int key = KEY_DEFAULT;
	const struct option options[] = { { "provider", required_argument, NULL, 'p' },
					  { "plugin", no_argument, &choices.as_plugin, true },
					  { "all-traffic", no_argument, &choices.all_traffic,
					    true },
					  { "print", no_argument, &printing, true },
					  { "report", required_argument, NULL, 'r' },
					  { "help", no_argument, NULL, 'h' },
					  { "key", no_argument, &key, KEY_OF_THE_JOB },
					  { "no-key", no_argument, &key, KEY_NONE },
					  { "version", no_argument, NULL, 'V' },
					  { 0 } };
	bool is_rank = getenv(OPEN_MPI_RANK);
	const char *provider = NULL, *report = NULL;

	failure_status = EXIT_OWN_FAILURE;
	if (argc == 1 && is_task_prolog())
		return run_task_prolog(choices);
	for (int option; (option = getopt_long(argc, argv, "+p:h", options, NULL)) != -1;) {
		if (option == 'p')
			provider = optarg;
		else if (option == 'r')
			report = optarg;
		else if (option == 'h' || option == 'V')
			return fputs(option == 'h' ? usage : "weft-run " PACKAGE_VERSION "\n",
				     stdout) < 0;
		else if (option)
			fail("usage", "see weft-run --help");
	}
	if (!printing && optind == argc)
		fail("no command was given", "see weft-run --help");
	if (printing && optind < argc)
		fail("--print", "it takes no command");
	if (provider && !*provider)
		fail("--provider", "it needs a name");
	if (report && printing)
		fail("--report", "it needs a command to wait for, and --print has none");
	if (report && launcher_of_this_rank())
		fail("--report",
		     "each rank would write the page: put weft-run in front of the launcher");
	choices.names_provider = !!provider;
	if (is_rank)
		restore_open_mpi_settings();
	restore_from_slurm(&choices);
	put_key((enum key_choice)key);
	if (report)
		return become_recorder(report, provider, choices, argv + optind, argc - optind);
	set_environment(provider, choices);
	if (printing)
		return fflush(stdout) ? EXIT_OWN_FAILURE : 0;
	weft_limit_raise(WEFT_DESCRIPTORS_MAX);
	return become(argv + optind, is_rank);
}
