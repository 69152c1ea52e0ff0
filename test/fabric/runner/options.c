/* SPDX-License-Identifier: BSD-2-Clause */
#include <fnmatch.h>
#include <getopt.h>
#include <stdio.h>

#include "test/fabric/runner/runner.h"

static const char usage[] =
	"Usage: weft-check [OPTION...] [PATTERN...]\n"
	"Test the providers of whichever libfabric.so.1 is loaded. For Weft's, put weft-run in\n"
	"front. Patterns such as 'match/*' pick cases; with none, all run.\n"
	"\n"
	"  -p, --provider NAME       test this provider (default: each that is offered)\n"
	"  -e, --endpoint TYPE       test rdm, msg or dgram endpoints (default: each offered)\n"
	"  -x, --exclude PATTERN     leave these cases out\n"
	"  -t, --timeout-scale N     multiply each case's deadline by N, such as 0.2 or 5\n"
	"      --junit FILE          also write the results there, as JUnit XML\n"
	"      --listen [HOST:]PORT  wait for a weft-check on another host, and run what it picks\n"
	"      --connect HOST:PORT   run the cases with the weft-check that listens there\n"
	"      --unshare KINDS       give each rank namespaces of its own: any of net,ipc,pid\n"
	"      --require-weft        fail at once if a provider is not Weft's\n"
	"      --promises            hold other providers to Weft's promises about faults too\n"
	"  -l, --list                list the cases\n"
	"  -h, --help                show this text\n"
	"      --version             show the version\n"
	"-p, -e and -x may be repeated.\n";

static const struct option known[] = { { "provider", required_argument, NULL, 'p' },
				       { "endpoint", required_argument, NULL, 'e' },
				       { "exclude", required_argument, NULL, 'x' },
				       { "timeout-scale", required_argument, NULL, 't' },
				       { "junit", required_argument, NULL, 'J' },
				       { "listen", required_argument, NULL, 'L' },
				       { "connect", required_argument, NULL, 'C' },
				       { "unshare", required_argument, NULL, 'U' },
				       { "require-weft", no_argument, NULL, 'W' },
				       { "promises", no_argument, NULL, 'P' },
				       { "list", no_argument, NULL, 'l' },
				       { "help", no_argument, NULL, 'h' },
				       { "version", no_argument, NULL, 'V' },
				       { 0 } };

static unsigned int read_type(const char *text)
{
	for (enum fi_ep_type type = FI_EP_MSG; type <= FI_EP_RDM; type++)
		if (!strcasecmp(text, catalog_type_name(type)))
			return 1U << type;
	tool_die("--endpoint takes rdm, msg or dgram, not \"%s\"", text);
}

static double read_scale(const char *text)
{
	char *end;
	double scale = strtod(text, &end);

	if (*end || !(scale > 0 && scale <= 1e6))
		tool_die("--timeout-scale takes a number above 0, up to a million, not \"%s\"",
			 text);
	return scale;
}

static void append(char **list, char *item)
{
	while (*list)
		list++;
	*list = item;
}

static void read_one(struct options *options, int option)
{
	switch (option) {
	case 'p':
		append(options->providers, optarg);
		break;
	case 'x':
		append(options->excluded, optarg);
		break;
	case 'e':
		options->types |= read_type(optarg);
		break;
	case 't':
		options->timeout_scale = read_scale(optarg);
		break;
	case 'J':
		options->junit = optarg;
		break;
	case 'L':
		options->listen = optarg;
		break;
	case 'C':
		options->connect = optarg;
		break;
	case 'U':
		options->namespaces |= namespaces_read(optarg);
		break;
	case 'l':
		options->list = true;
		break;
	case 'P':
		options->promises = true;
		break;
	case 'W':
		options->require_weft = true;
		if (!tool_library_is_weft() && !catalog_is_wefts("weft"))
			tool_die("%s is not Weft's library, and has not loaded its plugin",
				 tool_library_path());
		break;
	case 'h':
	case 'V':
		exit(fputs(option == 'h' ? usage : "weft-check " PACKAGE_VERSION "\n", stdout) < 0);
	default:
		tool_die("see weft-check --help");
	}
}

static bool any_matches(char *const *patterns, const char *name)
{
	for (; *patterns; patterns++)
		if (!fnmatch(*patterns, name, 0))
			return true;
	return false;
}

/* A typing error in one pattern of several must not pass for a clean run. */
static void require_a_match(const char *pattern)
{
	for (const struct check_case *check = catalog_first(); check; check = check->next)
		if (!fnmatch(pattern, check->name, 0))
			return;
	tool_die("no case matches \"%s\"; see weft-check --list", pattern);
}

void options_read(struct options *options, int argc, char **argv)
{
	options->providers = calloc((size_t)argc, sizeof(char *));
	options->excluded = calloc((size_t)argc, sizeof(char *));
	if (!options->providers || !options->excluded)
		tool_die("out of memory");
	for (int option; (option = getopt_long(argc, argv, "p:e:x:t:lh", known, NULL)) != -1;)
		read_one(options, option);
	options->patterns = argv + optind;
	if (options->listen && options->connect)
		tool_die("give --listen on one host, and --connect on the other");
	if (options->listen && (*options->providers || *options->patterns || *options->excluded ||
				options->types || options->timeout_scale > 0))
		tool_die("the side with --connect picks the providers, cases and deadlines");
	if (options->namespaces && (options->listen || options->connect))
		tool_die("--unshare is for the ranks of one host");
	for (char **pattern = options->patterns; *pattern; pattern++)
		require_a_match(*pattern);
	options->types = options->types ? options->types : ON_ANY_TYPE;
	options->timeout_scale = options->timeout_scale > 0 ? options->timeout_scale : 1;
}

bool options_pick(const struct options *options, const struct check_case *check)
{
	return (!*options->patterns || any_matches(options->patterns, check->name)) &&
	       !any_matches(options->excluded, check->name);
}
