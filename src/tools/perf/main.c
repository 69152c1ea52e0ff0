/* SPDX-License-Identifier: BSD-2-Clause */
#include <inttypes.h>
#include <stdio.h>

#include "src/tools/perf/perf.h"

struct result {
	struct run run;
	double seconds;
	double distance[2]; /* Before and after the run: see peer_distance(). */
};

static const char *unit_of(enum work work)
{
	return work == WORK_RATE ? "M/s" : work == WORK_BANDWIDTH ? "GB/s" : "us";
}

static double value_of(const struct result *result)
{
	double messages = (double)result->run.rounds * result->run.window;

	if (result->run.work == WORK_LATENCY)
		return result->seconds / messages / 2 * 1e6;
	if (result->run.work >= WORK_WRITE)
		return result->seconds / messages * 1e6;
	if (result->run.work == WORK_RATE)
		return messages / result->seconds / 1e6;
	return messages * (double)result->run.size / result->seconds / 1e9;
}

static void print_json_string(const char *name, const char *text)
{
	printf("\"%s\": \"", name);
	for (; *text; text++)
		printf(*text == '"' || *text == '\\' || (unsigned char)*text < ' ' ? "\\u%04x" :
										     "%c",
		       *text);
	printf("\", ");
}

static void print_header(const struct peer *peer, const struct options *options,
			 struct credits credits)
{
	const char *provider = options->setup.provider;
	const int *cpus = peer->cpus;

	if (options->json) {
		printf("{");
		print_json_string("library", credits.library);
		print_json_string("version", credits.version);
		print_json_string("provider", provider);
		printf("\"cpus\": [%d, %d], \"verified\": %s, \"results\": [", cpus[0], cpus[1],
		       options->verify ? "true" : "false");
		return;
	}
	printf("library   %s, version %s\nprovider  %s\n", credits.library, credits.version,
	       provider);
	if (options->connect)
		printf("peer      %s\n", options->connect);
	else
		printf("peer      local, on CPUs %d and %d\n", cpus[0], cpus[1]);
	printf("\n%-10s %10s %7s %15s  %s\n", "work", "bytes", "window", "result",
	       options->connect ? "" : "CPU distance");
}

static void print_result(const struct result *result, const struct options *options, bool first)
{
	const struct run *run = &result->run;

	if (options->json) {
		printf("%s\n  {\"work\": \"%s\", \"bytes\": %" PRIu64
		       ", \"window\": %u, \"rounds\": %" PRIu64
		       ", \"value\": %.6g, \"unit\": \"%s\", \"distance_ns\": [%.1f, %.1f]}",
		       first ? "" : ",", work_names[run->work], run->size, run->window, run->rounds,
		       value_of(result), unit_of(run->work), result->distance[0],
		       result->distance[1]);
	} else {
		printf("%-10s %10" PRIu64 " %7u %10.3f %-4s", work_names[run->work], run->size,
		       run->window, value_of(result), unit_of(run->work));
		if (result->distance[0] > 0)
			printf("  %.0f, then %.0f ns", result->distance[0], result->distance[1]);
		printf("\n");
	}
	fflush(stdout);
}

static void perform(struct peer *peer, struct result *result)
{
	result->distance[0] = peer_distance(peer);
	result->seconds = work_do(peer, &result->run);
	result->distance[1] = peer_distance(peer);
}

/* Longer and longer runs warm everything up, and find how many rounds fill the time. */
static void measure(struct peer *peer, double seconds, struct result *result)
{
	result->run.rounds = 1;
	for (int runs = 1;; runs++) {
		double growth;

		peer_send(peer, &result->run, sizeof(result->run));
		perform(peer, result);
		growth = seconds / result->seconds;
		if (runs > 2 && growth < 1.5)
			return;
		if (growth > 1)
			result->run.rounds = (uint64_t)((double)result->run.rounds *
							(growth > 16 ? 8 : growth)) +
					     1;
	}
}

static uint32_t window_of(const struct options *options, enum work work)
{
	if (work != WORK_RATE && work != WORK_BANDWIDTH)
		return 1;
	return options->window ? options->window : work == WORK_RATE ? 64 : 16;
}

static void lead(struct peer *peer, const struct options *options)
{
	bool first = true;

	for (uint32_t work = 0; work < WORK_COUNT; work++) {
		for (size_t i = 0; i < options->sizes[work].count; i++) {
			size_t size = options->sizes[work].bytes[i];
			struct result result = { .run = { work, window_of(options, work), size, 0,
							  options->verify, options->completions,
							  options->cold } };

			measure(peer, options->seconds, &result);
			print_result(&result, options, first);
			first = false;
		}
	}
	peer_send(peer, &(struct run){ 0 }, sizeof(struct run));
	if (options->json)
		printf("\n]}\n");
	else if (options->verify)
		printf("Every payload was checked.\n");
}

static void follow(struct peer *peer)
{
	struct result result;

	for (;;) {
		peer_recv(peer, &result.run, sizeof(result.run));
		if (!result.run.rounds)
			return;
		if (!result.run.window || result.run.window > WINDOW_MAX ||
		    result.run.size > SIZE_LIMIT || result.run.work > backend_last_work)
			tool_die("the other side asks for a run that is out of range");
		perform(peer, &result);
	}
}

int main(int argc, char **argv)
{
	struct options options;
	struct setup *setup = &options.setup;
	struct credits credits;
	struct peer peer;

	tool_use_exact_providers();
	options_parse(&options, argc, argv);
	backend_start(&peer, &options);
	if (peer.leader)
		peer_send(&peer, setup, sizeof(*setup));
	else
		peer_recv(&peer, setup, sizeof(*setup));
	setup->provider[sizeof(setup->provider) - 1] = '\0';
	if (setup->posted > EXTRAS_MAX || setup->idle_peers > EXTRAS_MAX)
		tool_die("the other side asks for a setup that is out of range");
	credits = backend_open(&peer, setup);
	if (peer.leader) {
		print_header(&peer, &options, credits);
		lead(&peer, &options);
	} else {
		follow(&peer);
	}
	peer_meet(&peer, backend_poll);
	backend_close();
	work_free();
	peer_close(&peer);
	if (fflush(stdout) || ferror(stdout))
		tool_die("the results could not be written");
	return 0;
}
