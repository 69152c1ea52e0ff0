/* SPDX-License-Identifier: BSD-2-Clause */
#include <ctype.h>
#include <getopt.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/tools/perf/perf.h"

const char *const work_names[WORK_COUNT] = { "latency",	  "rate",      "bandwidth", "write",
					     "read",	  "fetch-add", "allreduce", "alltoall",
					     "broadcast", "barrier" };

static const char usage[] =
	"Usage: weft-perf [OPTION...] [latency] [rate] [bandwidth] [write] [read] [fetch-add]\n"
	"Measure tagged messages, RMA and atomics on whichever libfabric.so.1 is loaded. For Weft's,\n"
	"put weft-run in front. With no work named, the first three are measured. A work may have\n"
	"sizes of its own, as in latency:8,1K.\n"
	"\n"
	"  -p, --provider NAME      the provider (default: the first that is offered)\n"
	"  -s, --sizes LIST         such as 8,1K,64K-4M; a range doubles (default: 1-1M)\n"
	"  -t, --time MS            time for each size (default: 100)\n"
	"  -w, --window N           messages in flight (default: 64 for rate, 16 for bandwidth)\n"
	"      --completions        never inject: ask for a completion of each send\n"
	"      --cold               write each line before it is sent, and read it once it has come\n"
	"      --posted N           first post N receives that never match\n"
	"      --idle-peers N       first connect N more endpoints to each side\n"
	"      --verify             check every payload, which is then part of the time\n"
	"      --json               print JSON, not a table\n"
	"      --cpus A[,B]         pin this side to CPU A, and a local peer to B\n"
	"      --listen [ADDR:]PORT wait for a weft-perf on another host, which gives the options\n"
	"      --connect HOST:PORT  measure against that one, not against a local peer\n"
	"  -h, --help               show this text\n"
	"      --version            show the version\n";

/* Read a number with an optional K, M or G, and move past it. */
static size_t read_number(const char **cursor, const char *option, size_t min, size_t max)
{
	static const char units[] = "KMG";
	const char *start = *cursor, *unit;
	unsigned int shift = 0;
	size_t value;
	char *end;

	value = strtoull(start, &end, 10);
	unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
	if (unit) {
		shift = 10 * (unsigned int)(unit - units + 1);
		end += 1 + strspn(end + 1, "iBb");
	}
	if (!isdigit((unsigned char)*start) || value > max >> shift || value << shift < min)
		tool_die("%s takes numbers from %zu to %zu, not \"%s\"", option, min, max, start);
	*cursor = end;
	return value << shift;
}

static void expect_end(const char *cursor, const char *option)
{
	if (*cursor)
		tool_die("%s: cannot read \"%s\"", option, cursor);
}

static size_t read_only_number(const char *text, const char *option, size_t min, size_t max)
{
	size_t value = read_number(&text, option, min, max);

	expect_end(text, option);
	return value;
}

static void read_sizes(struct sizes *sizes, const char *text, const char *option)
{
	sizes->count = 0;
	do {
		size_t size = read_number(&text, option, 0, SIZE_LIMIT), last = size;

		if (*text == '-') {
			text++;
			last = read_number(&text, option, size, SIZE_LIMIT);
		}
		for (; size <= last; size = size ? 2 * size : 1) {
			if (sizes->count == SIZES_MAX)
				tool_die("%s takes at most %d sizes", option, SIZES_MAX);
			sizes->bytes[sizes->count++] = size;
		}
		if (*text && !strspn(text, ", "))
			expect_end(text, option);
		text += strspn(text, ", ");
	} while (*text);
}

/* Read WORK or WORK:SIZES. */
static void read_work(struct options *options, const char *text, const struct sizes *common)
{
	size_t len = strcspn(text, ":"), work = 0;
	struct sizes *sizes;

	while (work <= backend_last_work &&
	       (strncasecmp(text, work_names[work], len) != 0 || work_names[work][len]))
		work++;
	if (work > backend_last_work)
		tool_die("\"%s\" is no work: see weft-perf --help", text);
	sizes = &options->sizes[work];
	if (text[len])
		read_sizes(sizes, text + len + 1, work_names[work]);
	else
		*sizes = work == WORK_FETCH_ADD ? (struct sizes){ { sizeof(uint64_t) }, 1 } :
						  *common;
	for (size_t i = 0; work == WORK_FETCH_ADD && i < sizes->count; i++)
		if (sizes->bytes[i] != sizeof(uint64_t))
			tool_die("fetch-add takes only the size 8");
	options->setup.one_sided |= work >= WORK_WRITE && work <= WORK_FETCH_ADD;
}

static void read_cpus(struct options *options, const char *text)
{
	options->cpus[0] = (int)read_number(&text, "--cpus", 0, CPU_SETSIZE - 1);
	if (*text == ',')
		options->cpus[1] = (int)read_only_number(text + 1, "--cpus", 0, CPU_SETSIZE - 1);
	else
		expect_end(text, "--cpus");
}

static void read_option(struct options *options, struct sizes *common, int option)
{
	switch (option) {
	case 0: /* getopt_long() has set a flag. */
		break;
	case 'p':
		if (strlen(optarg) >= sizeof(options->setup.provider))
			tool_die("--provider takes at most %zu characters",
				 sizeof(options->setup.provider) - 1);
		memcpy(options->setup.provider, optarg, strlen(optarg) + 1);
		break;
	case 's':
		read_sizes(common, optarg, "--sizes");
		break;
	case 't':
		options->seconds = (double)read_only_number(optarg, "--time", 1, 3600000) / 1e3;
		break;
	case 'w':
		options->window = (uint32_t)read_only_number(optarg, "--window", 1, WINDOW_MAX);
		break;
	case 'P':
		options->setup.posted =
			(uint32_t)read_only_number(optarg, "--posted", 0, EXTRAS_MAX);
		break;
	case 'I':
		options->setup.idle_peers =
			(uint32_t)read_only_number(optarg, "--idle-peers", 0, EXTRAS_MAX);
		break;
	case 'c':
		read_cpus(options, optarg);
		break;
	case 'L':
		options->listen = optarg;
		break;
	case 'O':
		options->connect = optarg;
		break;
	case 'h':
	case 'V':
		exit(fputs(option == 'h' ? usage : "weft-perf " PACKAGE_VERSION "\n", stdout) < 0);
	default:
		tool_die("see weft-perf --help");
	}
}

void options_parse(struct options *options, int argc, char **argv)
{
	const struct option known[] = {
		{ "provider", required_argument, NULL, 'p' },
		{ "sizes", required_argument, NULL, 's' },
		{ "time", required_argument, NULL, 't' },
		{ "window", required_argument, NULL, 'w' },
		{ "completions", no_argument, &options->completions, true },
		{ "cold", no_argument, &options->cold, true },
		{ "posted", required_argument, NULL, 'P' },
		{ "idle-peers", required_argument, NULL, 'I' },
		{ "verify", no_argument, &options->verify, true },
		{ "json", no_argument, &options->json, true },
		{ "cpus", required_argument, NULL, 'c' },
		{ "listen", required_argument, NULL, 'L' },
		{ "connect", required_argument, NULL, 'O' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	struct sizes common;

	*options = (struct options){ .seconds = 0.1, .cpus = { -1, -1 } };
	read_sizes(&common, "1-1M", "--sizes");
	for (int option; (option = getopt_long(argc, argv, "p:s:t:w:h", known, NULL)) != -1;)
		read_option(options, &common, option);
	if (options->listen && options->connect)
		tool_die("--listen and --connect are for different hosts");
	for (size_t work = 0; optind == argc && work < WORK_WRITE; work++)
		options->sizes[work] = common;
	for (; optind < argc; optind++)
		read_work(options, argv[optind], &common);
	if (options->verify && options->setup.one_sided)
		tool_die("--verify checks only messages");
}
