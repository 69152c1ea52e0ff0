/* SPDX-License-Identifier: BSD-2-Clause */
/* A survey asks all endpoints at once, and each peer as soon as an answer names it. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "src/tools/top/survey.h"

#define PATIENCE 2.0   /* Seconds for an answer. */
#define STOP_CHECK 0.1 /* By then, /proc is asked whether a silent local process is stopped. */
#define RATE_TIME 0.25 /* The least between two snapshots that rates are taken from. */
#define STOP_CHECKS_MAX 16
#define NAP_MIN_US 2000
#define NAP_US_EACH 80
#define NAP_MAX_US 20000
#define ENDPOINTS_MAX 65536 /* The search of the graph may take a stack frame for each. */
#define REMOTE_AT_ONCE 1024
#define CRAWL_EVERY 5 /* Surveys. */

void survey_init(struct survey *survey)
{
	*survey = (struct survey){ 0 };
	weft_hash_init(&survey->by_name);
	weft_hash_init(&survey->by_incarnation);
}

/* Tell whether two processes can be of one job. Those that are no ranks can. */
static bool ranks_agree(const struct weft_rank *a, const struct weft_rank *b)
{
	return (a->rank < 0) == (b->rank < 0) && a->size == b->size && !strcmp(a->job, b->job);
}

const struct weft_rank *endpoint_rank(const struct endpoint *endpoint)
{
	if (endpoint->now.head)
		return &endpoint->now.head->rank;
	return endpoint->local.process ? &endpoint->local.process->rank : NULL;
}

struct endpoint *endpoint_group(struct endpoint *endpoint)
{
	while (endpoint->group != endpoint)
		endpoint = endpoint->group = endpoint->group->group;
	return endpoint;
}

void endpoint_join(struct endpoint *a, struct endpoint *b)
{
	endpoint_group(b)->group = endpoint_group(a);
}

static struct endpoint *add_endpoint(struct survey *survey, uint64_t name_hash)
{
	struct endpoint *endpoint = must(calloc(1, sizeof(*endpoint)));

	if (survey->count == survey->room) {
		survey->room = 2 * survey->room + 64;
		survey->endpoints = must(
			reallocarray(survey->endpoints, survey->room, sizeof(struct endpoint *)));
	}
	endpoint->name_hash = name_hash;
	endpoint->local.fd = -1;
	endpoint->wanted = 1 + survey->wants_rates;
	endpoint->group = endpoint;
	weft_hash_insert(&survey->by_name, &endpoint->by_name, name_hash);
	return survey->endpoints[survey->count++] = endpoint;
}

static void drop_snapshots(struct survey *survey, struct endpoint *endpoint)
{
	if (endpoint->now.head)
		weft_hash_remove(&survey->by_incarnation, &endpoint->by_incarnation);
	snapshot_free(&endpoint->before);
	snapshot_free(&endpoint->now);
}

/* Those that a forgotten endpoint has led to go with it, and are found again if they matter. */
static void drop_forgotten(struct survey *survey)
{
	size_t kept = 0;

	for_each(at, survey->endpoints, survey->count) {
		if ((*at)->remote.referrer && (*at)->remote.referrer->is_forgotten)
			(*at)->is_forgotten = true;
		(*at)->group = endpoint_group(*at);
	}
	for_each(at, survey->endpoints, survey->count) {
		struct endpoint *group = (*at)->group;

		if ((*at)->is_forgotten || !group->is_forgotten)
			continue;
		if (group->group == group) /* The first that stays takes its place. */
			group->group = *at;
		(*at)->group = group->group;
	}
	for_each(at, survey->endpoints, survey->count) {
		if (!(*at)->is_forgotten) {
			survey->endpoints[kept++] = *at;
			continue;
		}
		drop_snapshots(survey, *at);
		weft_hash_remove(&survey->by_name, &(*at)->by_name);
		local_close(*at);
		free((*at)->local.process);
		free(*at);
	}
	survey->count = kept;
}

void survey_fini(struct survey *survey)
{
	for_each(at, survey->endpoints, survey->count)
		(*at)->is_forgotten = true;
	drop_forgotten(survey);
	remote_close_all(survey);
	weft_hash_clear(&survey->by_name);
	weft_hash_clear(&survey->by_incarnation);
	free(survey->endpoints);
}

static struct endpoint *find_incarnation(struct survey *survey, uint64_t incarnation)
{
	weft_hash_for_each(node, &survey->by_incarnation, incarnation)
		return weft_container_of(node, struct endpoint, by_incarnation);
	return NULL;
}

/* A port may have passed to another endpoint, whose incarnation then differs. */
static struct endpoint *find_name(struct survey *survey, uint64_t name_hash, uint64_t incarnation)
{
	weft_hash_for_each(node, &survey->by_name, name_hash) {
		struct endpoint *endpoint = weft_container_of(node, struct endpoint, by_name);

		if (!incarnation || !endpoint->now.head ||
		    endpoint->now.head->incarnation == incarnation)
			return endpoint;
	}
	return NULL;
}

struct endpoint *survey_find_peer(struct survey *survey, const struct snapshot_peer *peer)
{
	struct endpoint *found = peer->incarnation ? find_incarnation(survey, peer->incarnation) :
						     NULL;

	return found ? found :
		       find_name(survey, snapshot_name_hash(&peer->name), peer->incarnation);
}

static void on_socket(const struct sockaddr_un *address, uint64_t name_hash, void *arg)
{
	struct endpoint probe = { .local = { .address = *address, .fd = -1 } }, *endpoint;
	struct survey *survey = arg;
	const char *report_to;

	weft_hash_for_each(node, &survey->by_name, name_hash) {
		endpoint = weft_container_of(node, struct endpoint, by_name);
		if (!memcmp(&endpoint->local.address, address, sizeof(*address)))
			return;
	}
	if (survey->count == ENDPOINTS_MAX || local_connect(&probe))
		return;
	report_to = survey->report_to ? proc_getenv(probe.local.pid, "FI_WEFT_REPORT_TO") : NULL;
	if (survey->report_to && (!report_to || strcmp(report_to, survey->report_to) != 0)) {
		local_close(&probe);
		return;
	}
	endpoint = find_name(survey, name_hash, 0);
	if (endpoint && endpoint->remote.referrer) /* It was opened during the last survey. */
		endpoint->is_forgotten = true;
	endpoint = add_endpoint(survey, name_hash);
	endpoint->local = probe.local;
}

static void join_if_agreed(struct endpoint *endpoint, struct endpoint *peer)
{
	if (peer && endpoint_rank(peer) &&
	    ranks_agree(endpoint_rank(endpoint), endpoint_rank(peer)))
		endpoint_join(endpoint, peer);
}

void survey_join_peers(struct survey *survey)
{
	for_each(at, survey->endpoints, survey->count)
		for_each(peer, (*at)->now.peers, (*at)->now.head ? (*at)->now.head->peer_count : 0)
			join_if_agreed(*at, survey_find_peer(survey, peer));
}

static void meet_peer(struct survey *survey, struct endpoint *referrer,
		      const struct snapshot_peer *peer)
{
	struct endpoint *endpoint = survey_find_peer(survey, peer);
	bool has_name = !(referrer->now.head->flags & SNAPSHOT_IS_CONNECTED_TYPE);

	if (endpoint && endpoint->remote.referrer && peer->incarnation &&
	    !memcmp(peer->name.bytes, endpoint->remote.told.name.bytes, sizeof(peer->name)))
		endpoint->remote.told = *peer;
	join_if_agreed(referrer, endpoint);
	if (endpoint || !has_name || survey->count == ENDPOINTS_MAX)
		return;
	endpoint = add_endpoint(survey, snapshot_name_hash(&peer->name));
	endpoint->remote.referrer = referrer;
	endpoint->remote.told = *peer;
	endpoint->knows_whole_job = referrer->knows_whole_job;
	if (peer->state == PEER_CLOSED)
		endpoint->err = GONE;
}

/* A peer of another job, such as a storage server, is shown, and its own peers are not. */
static void follow_peers(struct survey *survey, struct endpoint *endpoint)
{
	const struct endpoint *referrer = endpoint->remote.referrer;
	const struct snapshot *snapshot = &endpoint->now;
	const struct snapshot_head *head = snapshot->head;

	if (referrer && !ranks_agree(endpoint_rank(referrer), &head->rank))
		return;
	if (referrer)
		endpoint_join(endpoint->remote.referrer, endpoint);
	if (head->rank.size > 0 &&
	    weft_max(head->peer_count + 1, head->address_count) >= (size_t)head->rank.size)
		endpoint->knows_whole_job = true;
	for_each(peer, snapshot->peers, head->peer_count)
		meet_peer(survey, endpoint, peer);
	for_each(name, snapshot->addresses, head->address_count)
		meet_peer(survey, endpoint, &(struct snapshot_peer){ .name = *name, .rank = -1 });
}

static void keep_snapshot(struct survey *survey, struct endpoint *endpoint,
			  struct snapshot snapshot)
{
	struct snapshot before = endpoint->now;

	if (before.head)
		weft_hash_remove(&survey->by_incarnation, &endpoint->by_incarnation);
	if (before.head && (before.head->incarnation != snapshot.head->incarnation ||
			    before.head->now >= snapshot.head->now))
		snapshot_free(&before);
	snapshot_free(&endpoint->before);
	endpoint->before = before;
	endpoint->now = snapshot;
	weft_hash_insert(&survey->by_incarnation, &endpoint->by_incarnation,
			 snapshot.head->incarnation);
}

void survey_adopt(struct survey *survey, struct iovec bytes)
{
	struct endpoint *endpoint;
	struct snapshot snapshot;

	if (snapshot_read(bytes, &snapshot))
		return;
	endpoint = find_incarnation(survey, snapshot.head->incarnation);
	if (!endpoint)
		endpoint = find_name(survey, snapshot_name_hash(&snapshot.head->name),
				     snapshot.head->incarnation);
	if (!endpoint)
		endpoint = add_endpoint(survey, snapshot_name_hash(&snapshot.head->name));
	keep_snapshot(survey, endpoint, snapshot);
	local_close(endpoint);
	endpoint->is_final = true;
	endpoint->is_asking = false;
	endpoint->err = GONE;
}

static uint32_t flags_for(const struct survey *survey, const struct endpoint *endpoint)
{
	bool crawls = !endpoint->knows_whole_job &&
		      (!endpoint->answers || !(survey->rounds % CRAWL_EVERY));

	return (crawls || survey->wants_peers ? INQUIRE_PEERS : 0) |
	       (crawls && endpoint->local.pid ? INQUIRE_ADDRESSES : 0);
}

static void ask(struct survey *survey, struct endpoint *endpoint, double now)
{
	int err;

	endpoint->flags = flags_for(survey, endpoint);
	err = endpoint->local.pid ? local_ask(endpoint) : remote_ask(survey, endpoint);
	endpoint->is_asking = !err;
	endpoint->is_overdue = false;
	endpoint->asked_at = now;
	if (err) {
		endpoint->err = err;
		endpoint->wanted = endpoint->answers;
	}
}

static bool is_stopped(const struct endpoint *endpoint)
{
	int state = endpoint->local.pid > 0 ? proc_state(endpoint->local.pid) : 0;

	return state == 'T' || state == 't';
}

/* A request that is overdue stays out, so a silent endpoint is asked only once. */
static void collect(struct survey *survey, struct endpoint *endpoint, double now)
{
	struct snapshot snapshot;
	struct iovec answer = { 0 };
	int err = endpoint->local.pid ? local_collect(endpoint, &answer) :
					remote_collect(endpoint, &answer);
	double waited = now - endpoint->asked_at;

	if (err == NO_ANSWER || err == NO_HOST) {
		if (!endpoint->is_overdue && waited >= PATIENCE) {
			endpoint->err = err;
			endpoint->is_overdue = true;
		}
		return;
	}
	endpoint->is_asking = false;
	/* The endpoint has closed, or has only dropped this client. */
	if (err == FI_ECONNRESET && endpoint->local.pid &&
	    (waited < PATIENCE || endpoint->is_overdue)) {
		ask(survey, endpoint, endpoint->is_overdue ? now : endpoint->asked_at);
		return;
	}
	endpoint->err = err ? err : snapshot_read(answer, &snapshot);
	if (endpoint->err) {
		endpoint->wanted = endpoint->answers;
		return;
	}
	/* What it said before a long silence would make rates of no present meaning. */
	if (endpoint->is_overdue) {
		drop_snapshots(survey, endpoint);
		endpoint->wanted = endpoint->answers + 1 + survey->wants_rates;
	}
	endpoint->is_overdue = false;
	endpoint->answers++;
	endpoint->answered_at = now;
	keep_snapshot(survey, endpoint, snapshot);
	follow_peers(survey, endpoint);
}

static bool is_awaited(const struct endpoint *endpoint)
{
	return endpoint->answers < endpoint->wanted && endpoint->err != GONE &&
	       !(endpoint->is_asking && endpoint->is_overdue);
}

/* Return whether any answer is still awaited. */
static bool step(struct survey *survey)
{
	size_t remote = 0;
	bool awaits = false;

	remote_progress(survey);
	local_poll(survey);
	for_each(at, survey->endpoints, survey->count)
		remote += (*at)->is_asking && !(*at)->is_overdue && !(*at)->local.pid;
	for (size_t i = 0; i < survey->count; i++) { /* The list grows meanwhile. */
		struct endpoint *endpoint = survey->endpoints[i];
		double now = seconds_now();

		if (endpoint->is_asking)
			collect(survey, endpoint, now);
		if (!endpoint->is_asking && is_awaited(endpoint) &&
		    now >= endpoint->answered_at + RATE_TIME &&
		    (endpoint->local.pid || remote++ < REMOTE_AT_ONCE))
			ask(survey, endpoint, now);
		awaits |= is_awaited(endpoint);
	}
	return awaits;
}

/* A process that is stopped need not be waited for. */
static void mark_stopped(struct survey *survey)
{
	for_each(at, survey->endpoints, survey->count) {
		if (!(*at)->is_asking || !(*at)->local.pid)
			continue;
		if (is_stopped(*at)) {
			(*at)->err = STOPPED;
			(*at)->is_overdue = true;
		} else if ((*at)->err == STOPPED) {
			(*at)->err = NO_ANSWER;
		}
	}
}

static void describe_silent(struct survey *survey)
{
	for_each(at, survey->endpoints, survey->count) {
		if (!(*at)->local.pid || endpoint_rank(*at))
			continue;
		(*at)->local.process = must(malloc(sizeof(struct local_process)));
		proc_describe((*at)->local.pid, (*at)->local.process);
	}
}

static size_t count_outstanding(const struct survey *survey)
{
	size_t count = 0;

	for_each(at, survey->endpoints, survey->count)
		count += (*at)->is_asking && (*at)->local.pid;
	return count;
}

/* Where ranks outnumber CPUs, weft-top gets a small share of one, and must be sparing with it. */
void survey_run(struct survey *survey)
{
	double next_check = seconds_now() + STOP_CHECK;

	for_each(at, survey->endpoints, survey->count)
		(*at)->wanted = (*at)->answers + 1 + (survey->wants_rates && !(*at)->now.head);
	survey->rounds++;
	drop_forgotten(survey);
	local_list(on_socket, survey);
	drop_forgotten(survey);
	while (step(survey) && (!survey->meanwhile || survey->meanwhile())) {
		usleep((useconds_t)weft_min(NAP_MIN_US + NAP_US_EACH * survey->count, NAP_MAX_US));
		if (seconds_now() < next_check || count_outstanding(survey) > STOP_CHECKS_MAX)
			continue;
		mark_stopped(survey);
		next_check = seconds_now() + 5 * STOP_CHECK;
	}
	mark_stopped(survey);
	describe_silent(survey);
}
