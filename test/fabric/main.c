/* SPDX-License-Identifier: BSD-2-Clause */
/* Running the cases, each in processes of its own and under a deadline. */
#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/fabric/check.h"

#define PROVIDERS_MAX 32

enum verdict { PASS, FAIL, SKIP };

/* What the ranks leave for the runner, in shared memory. */
struct notes {
	char text[RANKS_MAX][512];
	bool chose_death[RANKS_MAX];
};

static const char usage[] =
	"Usage: weft-check [OPTION...] [PATTERN...]\n"
	"Test the providers of whichever libfabric.so.1 is loaded. For Weft's, put weft-run in\n"
	"front. Patterns such as 'match/*' pick cases; with none, all run.\n"
	"\n"
	"  -p, --provider NAME  test this provider; may be repeated (default: each that is offered)\n"
	"  -x, --exclude PATTERN  leave these cases out; may be repeated\n"
	"      --require-weft   fail at once if the library is not Weft's\n"
	"  -l, --list           list the cases\n"
	"  -h, --help           show this text\n"
	"      --version        show the version\n";

static struct check_case *cases, **cases_end = &cases;
static struct notes *notes;
static int own_rank;

void check_register(struct check_case *check)
{
	check->ranks = check->ranks ? check->ranks : 2;
	check->seconds = check->seconds ? check->seconds : 30;
	*cases_end = check;
	cases_end = &check->next;
}

static const char *base_name(const char *path)
{
	return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

void check_fail(const char *file, int line, const char *format, ...)
{
	char *text = notes->text[own_rank];
	int len = snprintf(text, 128, "%.64s:%d: ", base_name(file), line);
	va_list args;

	va_start(args, format);
	vsnprintf(text + len, sizeof(notes->text[0]) - (size_t)len, format, args);
	va_end(args);
	_exit(1);
}

void check_skip(const char *why)
{
	snprintf(notes->text[own_rank], sizeof(notes->text[0]), "%s", why);
	_exit(EXIT_SKIP);
}

void check_die(void)
{
	notes->chose_death[own_rank] = true;
	raise(SIGKILL);
	abort();
}

void check_equal(const char *file, int line, const char *what, int64_t got, int64_t wanted)
{
	if (got != wanted)
		check_fail(file, line, "%s is %" PRId64 ", not %" PRId64, what, got, wanted);
}

void check_pattern(const char *file, int line, const void *buf, size_t len, uint64_t seed)
{
	size_t good = tool_pattern_check(buf, len, seed);

	if (good != len)
		check_fail(file, line, "byte %zu of %zu is wrong", good, len);
}

static _Noreturn void be_rank(struct rig *rig, int mesh[RANKS_MAX][RANKS_MAX])
{
	own_rank = rig->rank;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (int a = 0; a < rig->ranks; a++)
		for (int b = 0; b < rig->ranks; b++)
			if (a != b && a != rig->rank)
				close(mesh[a][b]);
	memcpy(rig->sides, mesh[rig->rank], sizeof(rig->sides));
	if (rig->check->weft_only && !tool_library_is_weft())
		check_skip("this is a promise of Weft's, not of the API");
	if (rig->check->setting)
		putenv((char *)rig->check->setting);
	rig_open(rig);
	rig->check->run(rig);
	rig_close(rig);
	exit(0);
}

static void start_ranks(const struct check_case *check, const char *provider, pid_t *pids)
{
	struct rig rig = { .check = check, .provider = provider, .ranks = check->ranks };
	int mesh[RANKS_MAX][RANKS_MAX] = { { 0 } }, fds[2];

	for (int a = 0; a < rig.ranks; a++) {
		for (int b = 0; b < a; b++) {
			if (socketpair(AF_UNIX, SOCK_STREAM, 0, fds))
				tool_die("socketpair: %s", strerror(errno));
			mesh[a][b] = fds[0];
			mesh[b][a] = fds[1];
		}
	}
	fflush(stdout);
	for (; rig.rank < rig.ranks; rig.rank++) {
		pids[rig.rank] = fork();
		if (pids[rig.rank] < 0)
			tool_die("fork: %s", strerror(errno));
		if (!pids[rig.rank])
			be_rank(&rig, mesh);
	}
	for (int a = 0; a < rig.ranks; a++)
		for (int b = 0; b < rig.ranks; b++)
			if (a != b)
				close(mesh[a][b]);
}

static enum verdict judge_exit(int rank, int status, char *why, size_t size)
{
	if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIP) {
		snprintf(why, size, "%s", notes->text[rank]);
		return SKIP;
	}
	if (!status || notes->chose_death[rank])
		return PASS;
	if (WIFSIGNALED(status))
		snprintf(why, size, "rank %d: %s", rank, strsignal(WTERMSIG(status)));
	else
		snprintf(why, size, "rank %d: %s", rank,
			 notes->text[rank][0] ? notes->text[rank] : "it exited with an error");
	return FAIL;
}

/* The first rank that fails or skips decides, and the others are ended. */
static enum verdict run_case(const struct check_case *check, const char *provider, char *why,
			     size_t size)
{
	double deadline = tool_now() + check->seconds;
	enum verdict verdict = PASS;
	pid_t pids[RANKS_MAX];
	int status;

	memset(notes, 0, sizeof(*notes));
	start_ranks(check, provider, pids);
	for (int left = check->ranks; left && verdict == PASS; usleep(1000)) {
		for (int rank = 0; rank < check->ranks && verdict != SKIP; rank++) {
			if (!pids[rank] || waitpid(pids[rank], &status, WNOHANG) <= 0)
				continue;
			if (verdict == PASS ||
			    (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIP))
				verdict = judge_exit(rank, status, why, size);
			pids[rank] = 0;
			left--;
		}
		if (left && verdict == PASS && tool_now() > deadline) {
			snprintf(why, size, "it hung: not over after %d s", check->seconds);
			verdict = FAIL;
		}
	}
	for (int rank = 0; rank < check->ranks; rank++)
		if (pids[rank] && !kill(pids[rank], SIGKILL))
			waitpid(pids[rank], &status, 0);
	return verdict;
}

struct plan {
	char *providers[PROVIDERS_MAX + 1]; /* Ends with NULL. */
	size_t provider_count;
	char **patterns, **excluded;
	size_t excluded_count;
	bool list;
};

static void add_provider(struct plan *plan, const char *name)
{
	for (char **known = plan->providers; *known; known++)
		if (!strcmp(*known, name))
			return;
	if (plan->provider_count == PROVIDERS_MAX)
		tool_die("at most %d providers can be tested at once", PROVIDERS_MAX);
	plan->providers[plan->provider_count] = strdup(name);
	if (!plan->providers[plan->provider_count++])
		tool_die("out of memory");
}

/* With @name, only make sure that it exists: a typing error must not turn into a row of skips. */
static void find_providers(struct plan *plan, const char *name)
{
	struct fi_info *hints = fi_allocinfo(), *infos;

	if (!hints)
		tool_die("out of memory");
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = name ? strdup(name) : NULL;
	if (fi_getinfo(TOOL_API_VERSION, NULL, NULL, 0, hints, &infos))
		tool_die("%s offers no provider%s%s with FI_EP_RDM", tool_library_path(),
			 name ? " named " : "", name ? name : "");
	for (struct fi_info *info = infos; info && !name; info = info->next)
		add_provider(plan, info->fabric_attr->prov_name);
	fi_freeinfo(infos);
	fi_freeinfo(hints);
}

static void read_options(struct plan *plan, int argc, char **argv)
{
	static const struct option known[] = { { "provider", required_argument, NULL, 'p' },
					       { "exclude", required_argument, NULL, 'x' },
					       { "require-weft", no_argument, NULL, 'W' },
					       { "list", no_argument, NULL, 'l' },
					       { "help", no_argument, NULL, 'h' },
					       { "version", no_argument, NULL, 'V' },
					       { 0 } };

	plan->excluded = calloc((size_t)argc, sizeof(char *));
	if (!plan->excluded)
		tool_die("out of memory");
	for (int option; (option = getopt_long(argc, argv, "p:x:lh", known, NULL)) != -1;) {
		if (option == 'p')
			add_provider(plan, optarg);
		else if (option == 'x')
			plan->excluded[plan->excluded_count++] = optarg;
		else if (option == 'l')
			plan->list = true;
		else if (option == 'h' || option == 'V')
			exit(fputs(option == 'h' ? usage : "weft-check " PACKAGE_VERSION "\n",
				   stdout) < 0);
		else if (option != 'W')
			tool_die("see weft-check --help");
		else if (!tool_library_is_weft())
			tool_die("%s is not Weft's library", tool_library_path());
	}
	plan->patterns = argv + optind;
}

static bool any_matches(char *const *patterns, const char *name)
{
	for (; *patterns; patterns++)
		if (!fnmatch(*patterns, name, 0))
			return true;
	return false;
}

static void run_all(const struct plan *plan, const char *provider, unsigned int *counts)
{
	static const char *const words[] = { "PASS", "FAIL", "SKIP" };

	for (const struct check_case *check = cases; check; check = check->next) {
		const char *file = base_name(check->file);
		char name[128], why[640] = "";
		enum verdict verdict;

		snprintf(name, sizeof(name), "%.*s/%s", (int)strcspn(file, "."), file, check->name);
		if ((*plan->patterns && !any_matches(plan->patterns, name)) ||
		    any_matches(plan->excluded, name))
			continue;
		if (plan->list) {
			puts(name);
			continue;
		}
		verdict = run_case(check, provider, why, sizeof(why));
		counts[verdict]++;
		printf("%s %s %s%s%s\n", words[verdict], provider, name, verdict ? ": " : "", why);
	}
}

int main(int argc, char **argv)
{
	static struct plan plan;
	unsigned int counts[3] = { 0 };

	read_options(&plan, argc, argv);
	if (plan.list) {
		run_all(&plan, NULL, counts);
		return 0;
	}
	notes = mmap(NULL, sizeof(*notes), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	if (notes == MAP_FAILED)
		tool_die("mmap: %s", strerror(errno));
	for (size_t i = 0; i < plan.provider_count; i++)
		find_providers(&plan, plan.providers[i]);
	if (!plan.provider_count)
		find_providers(&plan, NULL);
	printf("library %s, version %s\n", tool_library_path(), fi_tostr("", FI_TYPE_VERSION));
	for (size_t i = 0; i < plan.provider_count; i++)
		run_all(&plan, plan.providers[i], counts);
	if (!(counts[PASS] + counts[FAIL] + counts[SKIP]))
		tool_die("no case matches; see weft-check --list");
	printf("weft-check: %u passed, %u failed, %u skipped\n", counts[PASS], counts[FAIL],
	       counts[SKIP]);
	return counts[FAIL] != 0;
}
