/* SPDX-License-Identifier: BSD-2-Clause */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "src/tools/perf/perf.h"

#define PROVIDER_NAME_MAX 128

struct result {
	struct run run;
	double seconds;
	double distance[2]; /* Before and after. */
};

static const char *const units[WORK_COUNT] = { "us", "M/s", "GB/s" };

static double value_of(const struct result *result)
{
	double messages = (double)result->run.rounds * result->run.window;

	if (result->run.work == WORK_LATENCY)
		return result->seconds / messages / 2 * 1e6;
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

static void print_header(const struct station *station, const struct options *options)
{
	const char *provider = station->info->fabric_attr->prov_name;
	const char *version = fi_tostr("", FI_TYPE_VERSION);
	const int *cpus = station->peer.cpus;

	if (options->json) {
		printf("{");
		print_json_string("library", tool_library_path());
		print_json_string("version", version);
		print_json_string("provider", provider);
		printf("\"cpus\": [%d, %d], \"verified\": %s, \"results\": [", cpus[0], cpus[1],
		       options->verify ? "true" : "false");
		return;
	}
	printf("library   %s, version %s\nprovider  %s\n", tool_library_path(), version, provider);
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
		       value_of(result), units[run->work], result->distance[0],
		       result->distance[1]);
	} else {
		printf("%-10s %10" PRIu64 " %7u %10.3f %-4s", work_names[run->work], run->size,
		       run->window, value_of(result), units[run->work]);
		if (result->distance[0] > 0)
			printf("  %.0f, then %.0f ns", result->distance[0], result->distance[1]);
		printf("\n");
	}
	fflush(stdout);
}

static void perform(struct station *station, struct result *result)
{
	result->distance[0] = peer_distance(&station->peer);
	result->seconds = work_do(station, &result->run);
	result->distance[1] = peer_distance(&station->peer);
}

/* Longer and longer runs warm everything up, and find how many rounds fill the time. */
static void measure(struct station *station, double seconds, struct result *result)
{
	result->run.rounds = 1;
	for (int runs = 1;; runs++) {
		double growth;

		peer_send(&station->peer, &result->run, sizeof(result->run));
		perform(station, result);
		growth = seconds / result->seconds;
		if (runs > 2 && growth < 1.5)
			return;
		if (growth > 1)
			result->run.rounds = (uint64_t)((double)result->run.rounds *
							(growth > 16 ? 8 : growth)) +
					     1;
	}
}

static void lead(struct station *station, const struct options *options)
{
	static const uint32_t usual_windows[WORK_COUNT] = { 1, 64, 16 };
	bool first = true;

	print_header(station, options);
	for (uint32_t work = 0; work < WORK_COUNT; work++) {
		uint32_t window = options->window && work != WORK_LATENCY ? options->window :
									    usual_windows[work];

		for (size_t i = 0; options->works[work] && i < options->size_count; i++) {
			struct result result = { .run = { work, window, options->sizes[i], 0,
							  options->verify, options->completions } };

			measure(station, options->seconds, &result);
			print_result(&result, options, first);
			first = false;
		}
	}
	peer_send(&station->peer, &(struct run){ 0 }, sizeof(struct run));
	if (options->json)
		printf("\n]}\n");
	else if (options->verify)
		printf("Every payload was checked.\n");
}

static void follow(struct station *station)
{
	struct result result;

	for (;;) {
		peer_recv(&station->peer, &result.run, sizeof(result.run));
		if (!result.run.rounds)
			return;
		if (!result.run.window || result.run.window > WINDOW_MAX ||
		    result.run.size > SIZE_LIMIT)
			tool_die("the other side asks for a run that is out of range");
		perform(station, &result);
	}
}

int main(int argc, char **argv)
{
	static struct station station;
	char provider[PROVIDER_NAME_MAX] = "";
	struct options options;

	options_parse(&options, argc, argv);
	peer_open(&station.peer, &options);
	if (station.peer.leader) {
		/* If the leader finds no provider, it alone says so. */
		station_find_provider(&station, options.provider ? options.provider : "");
		snprintf(provider, sizeof(provider), "%s", station.info->fabric_attr->prov_name);
		peer_send(&station.peer, provider, sizeof(provider));
	} else {
		peer_recv(&station.peer, provider, sizeof(provider));
		provider[sizeof(provider) - 1] = '\0';
		station_find_provider(&station, provider);
	}
	station_open(&station);
	if (station.peer.leader)
		lead(&station, &options);
	else
		follow(&station);
	station_close(&station);
	peer_close(&station.peer);
	if (fflush(stdout) || ferror(stdout))
		tool_die("the results could not be written");
	return 0;
}
