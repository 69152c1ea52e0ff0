/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The search for a channel. It dials the paths in order, each after a short wait and without giving
 * up the ones before, as RFC 8305 does, and dials each again for as long as the search lasts.
 *
 * Silence, a reset or a missing route say nothing of the peer, so only the timeout ends those. A
 * refusal, or another endpoint's answer, is a sign of the peer's end only on a path where it has
 * been: firewalls refuse too, and every host has the same container bridge. Even then the other
 * paths, and the peer's own dials, get a moment to prove the sign wrong.
 */
#include "src/engine/conn/resume.h"

#define FIRST_STAGGER (250 * WEFT_MSEC)
#define STAGGER (50 * WEFT_MSEC)
/* Once a first path has lost to a later one, the same is likely for the next peer. */
#define SHORT_STAGGER (10 * WEFT_MSEC)
/* The kernel's own tries back off, and would miss a path that has come back. */
#define REDIAL (2 * WEFT_SEC)
#define BACK_OFF_MIN (2 * WEFT_MSEC)
#define BACK_OFF_MAX WEFT_SEC
#define GRACE (600 * WEFT_MSEC)
/* After silence, the peer's own dials may be this far apart. */
#define GRACE_AFTER_SILENCE (REDIAL + BACK_OFF_MAX)
#define REPRIEVES_MAX 3
#define BETTER_WAIT_MIN WEFT_SEC
#define BETTER_WAIT_MAX (8 * WEFT_SEC)
/* For paths that have never worked, as behind a firewall. */
#define UNPROVED_WAIT_MIN (30 * WEFT_SEC)
#define UNPROVED_WAIT_MAX (300 * WEFT_SEC)

static uint64_t timeout_of(const struct resume *resume)
{
	return resume->peer->wire.ep->timeout;
}

/* The time in which each path gets a try. */
static uint64_t round_time(const struct resume *resume)
{
	return weft_min(timeout_of(resume) / 2, REDIAL);
}

void search_wake(struct resume *resume)
{
	resume->search.is_due = true;
	resume_schedule(resume);
}

static void on_timer(struct weft_timer *timer)
{
	search_wake(weft_container_of(timer, struct resume, search.timer));
}

static void step_at(struct resume *resume, uint64_t time, uint64_t now)
{
	resume->search.next_step = time;
	resume->search.timer.fire = on_timer;
	if (time == UINT64_MAX)
		weft_timer_stop(wire_loop(&resume->peer->wire), &resume->search.timer);
	else
		weft_timer_start(wire_loop(&resume->peer->wire), &resume->search.timer,
				 time - weft_min(time, now));
}

/* Only the initiator moves back, so that two ends with different preferences do not take turns. */
void search_plan_better(struct resume *resume, bool afresh)
{
	bool any = false, any_proved = false;
	uint64_t *wait = &resume->better.wait;

	weft_list_for_each(node, &resume->paths) {
		if (path_of(node) == resume->current ||
		    path_of(node)->route > resume->peer->wire.route)
			break;
		any = true;
		any_proved |= path_of(node)->is_proved;
	}
	*wait = weft_max(afresh ? 0 : 2 * *wait, any_proved ? BETTER_WAIT_MIN : UNPROVED_WAIT_MIN);
	*wait = weft_min(*wait, any_proved ? BETTER_WAIT_MAX : UNPROVED_WAIT_MAX);
	resume->better.due = any && resume->is_initiator ? weft_now() + *wait : 0;
}

/* A path that was only reset is still the best guess. One that is silent is the worst. */
static void order_paths(struct resume *resume, uint64_t now, bool is_silent)
{
	enum search_goal goal = resume->search.goal;
	bool starts_with_current = goal == SEARCH_FIRST || (goal == SEARCH_LOST && !is_silent);
	uint64_t due = now;
	bool is_past = false;

	if (starts_with_current && resume->current)
		due += goal == SEARCH_FIRST && peer_ep(resume->peer)->first_path_loses ?
			       SHORT_STAGGER :
			       FIRST_STAGGER;
	weft_list_for_each(node, &resume->paths) {
		struct path *path = path_of(node);

		is_past |= path == resume->current || path->route > resume->peer->wire.route;
		path->is_ruled_out = goal == SEARCH_FIRST ?
					     path->route != resume->peer->wire.route :
					     goal == SEARCH_BETTER && is_past;
		path->has_failed = false;
		if (goal != SEARCH_FIRST)
			path->outcome.err = 0;
		path->back_off = BACK_OFF_MIN;
		path->due = due;
		due += path != resume->current && !path->is_ruled_out ? STAGGER : 0;
	}
	if (resume->current)
		resume->current->due = goal == SEARCH_FIRST ? now + REDIAL :
				       starts_with_current  ? now :
							      due;
}

/* A path that breaks each channel at the same byte must not be dialled without a pause. */
static void pause_if_in_vain(struct resume *resume)
{
	unsigned int count = resume->in_vain.count;
	uint64_t pause = count < 4 ? 0 : weft_min(WEFT_MSEC << weft_min(count, 10), BACK_OFF_MAX);

	weft_list_for_each(node, &resume->paths)
		path_of(node)->due += pause;
}

void search_start(struct resume *resume, enum search_goal goal, uint64_t evidence)
{
	struct search *search = &resume->search;
	uint64_t now = weft_now();
	bool goes_on = search->goal == SEARCH_SPARE && goal == SEARCH_LOST;
	bool is_silent = goal == SEARCH_SPARE || resume->down.err == FI_ETIMEDOUT;

	search->goal = goal;
	search->is_alone = false;
	search->since = now;
	search->next_step = goes_on ? search->next_step : now;
	search->deadline = goal == SEARCH_BETTER ? now + REDIAL :
			   goal != SEARCH_LOST	 ? UINT64_MAX :
						   weft_max(evidence + timeout_of(resume),
							    goes_on ? now : now + round_time(resume));
	search->verdict = UINT64_MAX;
	search->grace = is_silent ? GRACE_AFTER_SILENCE : GRACE;
	search->reprieves = 0;
	search->was_held = false;
	search->err = FI_ETIMEDOUT;
	search->why = NULL;
	order_paths(resume, now, is_silent);
	if (goal == SEARCH_LOST)
		pause_if_in_vain(resume);
	if (goal != SEARCH_FIRST)
		search_wake(resume);
}

void search_beside(struct resume *resume)
{
	uint64_t now = weft_now(), next = now + REDIAL;

	if (resume->search.goal != SEARCH_FIRST)
		search_start(resume, SEARCH_FIRST, now);
	weft_list_for_each(node, &resume->paths)
		if (!path_of(node)->is_ruled_out)
			next = weft_min(next, weft_max(path_of(node)->due, now + SHORT_STAGGER));
	step_at(resume, next, now);
}

void search_stop(struct resume *resume)
{
	weft_list_for_each(node, &resume->candidates)
		if (candidate_at(node)->conn.candidate.path)
			candidate_drop(candidate_at(node));
	resume->search.goal = SEARCH_NONE;
	weft_timer_stop(wire_loop(&resume->peer->wire), &resume->search.timer);
}

/* Somebody has answered for the address, and it is not the peer. */
static bool is_refusal(int err)
{
	return err == FI_ECONNREFUSED || err == FI_EKEYREJECTED || err == FI_EACCES ||
	       err == EPROTO || err == EPROTONOSUPPORT;
}

static bool is_unreachable(int err)
{
	return err == FI_EHOSTUNREACH || err == FI_ENETUNREACH || err == FI_ENETDOWN ||
	       err == FI_EHOSTDOWN || err == FI_EADDRNOTAVAIL;
}

/* A missing route is an outage if the link has reached a peer before, and else a wrong address. */
static bool ends_first_contact(const struct path *path, int err)
{
	return is_refusal(err) || (is_unreachable(err) && !path->route->connections);
}

static void note_sign_of_end(struct resume *resume, int err, const char *why, uint64_t now)
{
	struct search *search = &resume->search;

	if (search->verdict != UINT64_MAX)
		return;
	search->verdict = now + search->grace;
	search->err = err;
	search->why = why;
}

static void on_path_failure(struct resume *resume, struct path *path, int err, const char *why)
{
	struct search *search = &resume->search;
	uint64_t now = weft_now();
	bool pulls_next = true;

	path->has_failed = true;
	path->outcome = (struct path_outcome){ err, why };
	path->due = now + path->back_off;
	path->back_off = weft_min(weft_max(2 * path->back_off, BACK_OFF_MIN),
				  search->verdict == UINT64_MAX ? BACK_OFF_MAX : GRACE / 6);
	if (search->goal == SEARCH_FIRST) {
		path->is_ruled_out = ends_first_contact(path, err);
		if (is_refusal(err) && search->verdict == UINT64_MAX) {
			search->err = err;
			search->why = why;
		}
	} else if (search->goal != SEARCH_LOST) {
		path->is_ruled_out = search->goal == SEARCH_BETTER || err == NO_CONNECTION;
	} else if (err == NO_CONNECTION) {
		wire_fail(&resume->peer->wire, FI_ECONNRESET, resume->down.why);
	} else if (is_refusal(err) && path_is_trusted(resume, path)) {
		note_sign_of_end(resume, FI_ECONNRESET, resume->down.why, now);
		path->is_ruled_out = resume->is_local; /* No firewall stands in between. */
	} else if (err == FI_EAGAIN &&
		   path_is_trusted(resume, path)) { /* It says that it is crowded. */
		search->deadline = weft_max(search->deadline, now + timeout_of(resume));
	} else if (search->verdict == UINT64_MAX) {
		search->err = err == FI_EMFILE ? err : FI_ETIMEDOUT;
		search->why = err == FI_EMFILE ? why : NULL;
	}
	weft_list_for_each(node, &resume->paths) {
		struct path *next = path_of(node);

		if (next->has_failed || next->is_ruled_out || next->due <= now ||
		    next->due > search->since + REDIAL / 2 || !pulls_next)
			continue;
		next->due = now;
		pulls_next = search->verdict != UINT64_MAX;
	}
	search_wake(resume);
}

void search_on_failure(struct peer *candidate)
{
	struct resume *resume = candidate->conn.candidate.of;
	struct path *path = candidate->conn.candidate.path;

	candidate_unlist(candidate);
	if (path && resume->search.goal != SEARCH_NONE)
		on_path_failure(resume, path, candidate->wire.failure.err,
				candidate->wire.failure.why);
	search_wake(resume);
}

bool search_take_over(struct resume *resume, int err, const char *why)
{
	struct search *search = &resume->search;
	uint64_t now = weft_now();

	if (search->goal != SEARCH_FIRST || search->is_alone || err == FI_EMFILE ||
	    err == FI_ENOMEM)
		return false;
	search->is_alone = true;
	search->deadline = search->since + timeout_of(resume);
	search->next_step = now;
	if (!is_refusal(search->err) || is_refusal(err)) {
		search->err = err;
		search->why = why;
	}
	if (err != FI_ETIMEDOUT && !is_unreachable(err))
		note_sign_of_end(resume, search->err, search->why, now);
	on_path_failure(resume, resume->current, err, why);
	resume->current->is_ruled_out |= search->verdict != UINT64_MAX;
	weft_list_for_each(node, &resume->paths)
		if (!path_of(node)->is_ruled_out)
			return true;
	return false;
}

/*
 * Some links take a greeting before they are connected, and only the peer's process answers their
 * connect. Such a link alone knows a stopped peer from a silent host.
 */
static bool is_left_to_link(const struct wire *wire)
{
	return !wire->link->host_acks && !wire->out.blocked;
}

/* Return 0 or a positive error. */
static int start_dial(struct resume *resume, struct path *path, void (*dial)(struct peer *))
{
	struct weft_link *link = path->route->link;
	struct peer *candidate = peer_new(peer_ep(resume->peer));
	struct weft_channel *channel;
	union weft_addr address = { 0 };
	int ret;

	if (!candidate)
		return FI_ENOMEM;
	memcpy(&address, path->address, sizeof(path->address));
	ret = auth_check_target(resume->peer, link, &address);
	if (!ret)
		ret = link->ops->connect(link, &address, &channel);
	if (ret) {
		peer_free(candidate);
		if (ret == -FI_EMFILE)
			park_make_room(resume->peer);
		return ret == -FI_EAGAIN ? FI_EBUSY : -ret;
	}
	wire_set_channel(&candidate->wire, path->route, channel);
	candidate_add(resume, candidate, path);
	dial(candidate);
	return 0;
}

/* Replace a path's last dial, unless that has got through or is the first left to its link. */
static void try_path(struct resume *resume, struct path *path, uint64_t now,
		     void (*dial)(struct peer *))
{
	struct peer *last = NULL;
	size_t count = 0;
	int err;

	path->due = now + round_time(resume);
	weft_list_for_each(node, &resume->candidates) {
		struct peer *candidate = candidate_at(node);

		if (candidate->conn.candidate.path != path)
			continue;
		if (conn_state(candidate) != CONN_CONNECTING ||
		    wire_has_reached_host(&candidate->wire))
			return;
		last = candidate;
		count++;
	}
	path->due = now + REDIAL;
	if (last && (count > 1 || !is_left_to_link(&last->wire)))
		candidate_drop(last);
	err = start_dial(resume, path, dial);
	if (err)
		on_path_failure(resume, path, err, NULL);
}

/* What the candidates give reason to wait for. */
struct prospects {
	bool any;
	bool is_reached;      /* Some host has our greeting, */
	bool is_likely;	      /* and it is probably the peer's. */
	bool has_lasted;      /* It has had it for a while. */
	uint64_t quiet_until; /* The peer has answered, so no further dial is needed until then. */
};

static struct prospects survey(struct resume *resume, uint64_t now)
{
	const struct search *search = &resume->search;
	struct prospects prospects = { .any = !weft_list_empty(&resume->candidates) };

	weft_list_for_each(node, &resume->candidates) {
		struct candidate *candidate = &candidate_at(node)->conn.candidate;
		struct wire *wire = &candidate_at(node)->wire;
		bool is_reached = candidate->answered || wire_has_reached_host(wire);

		prospects.is_reached |= is_reached;
		/* A channel that is about to report its end has nothing left to flush either. */
		if (is_reached && !candidate->reached)
			candidate->reached = now;
		prospects.has_lasted |= is_reached &&
					now - candidate->reached >= round_time(resume) / 2;
		if (candidate->answered)
			prospects.quiet_until =
				weft_max(prospects.quiet_until,
					 candidate->answered + resume->switch_patience);
		if (!is_reached && (!is_left_to_link(wire) || search->verdict != UINT64_MAX ||
				    candidate->began > search->since + timeout_of(resume) / 2))
			continue;
		prospects.is_likely |= candidate->answered || search->goal == SEARCH_FIRST ||
				       (is_reached && search->verdict == UINT64_MAX) ||
				       path_is_trusted(resume, candidate->path);
	}
	return prospects;
}

/* Tell whether a further try could change nothing. */
static bool is_spent(struct resume *resume, const struct prospects *prospects)
{
	const struct search *search = &resume->search;
	bool is_certain = search->goal == SEARCH_LOST && search->verdict != UINT64_MAX &&
			  resume->is_local;

	if (prospects->any || (search->goal == SEARCH_LOST && !is_certain))
		return false;
	weft_list_for_each(node, &resume->paths)
		if (!path_of(node)->is_ruled_out && !(is_certain && path_of(node)->has_failed))
			return false;
	return true;
}

static void reprieve(struct resume *resume, uint64_t now, uint64_t time)
{
	struct search *search = &resume->search;

	search->reprieves++;
	search->was_held = false;
	search->deadline = weft_max(search->deadline, now + time);
	if (search->verdict != UINT64_MAX)
		search->verdict = now + GRACE / 2;
	weft_list_for_each(node, &resume->paths)
		path_of(node)->due = now;
}

/*
 * A peer whose host has our greeting is only busy, and is waited for. When such a wait ends in
 * vain, or this process has been away, the paths get one more round. They also get a last try at
 * the deadline, since one may have come back after the try before.
 */
static bool is_over(struct resume *resume, const struct prospects *prospects, uint64_t now)
{
	struct search *search = &resume->search;
	bool was_away = now - weft_min(now, search->next_step) > round_time(resume) / 2;

	if (search->goal == SEARCH_SPARE || (search->goal == SEARCH_FIRST && !search->is_alone))
		return false;
	if (is_spent(resume, prospects))
		return true;
	if (now < weft_min(search->deadline, search->verdict))
		return false;
	if (search->goal == SEARCH_BETTER)
		return now >= prospects->quiet_until;
	if (prospects->is_likely || (prospects->is_reached && now < search->deadline)) {
		search->was_held |= prospects->has_lasted;
		return false;
	}
	if ((search->was_held || was_away) && search->reprieves < REPRIEVES_MAX)
		reprieve(resume, now, round_time(resume));
	else if (!search->reprieves && search->verdict == UINT64_MAX)
		reprieve(resume, now, weft_min(round_time(resume) / 2, GRACE / 2));
	else
		return true;
	return false;
}

static void give_up(struct resume *resume)
{
	enum search_goal goal = resume->search.goal;

	search_stop(resume);
	if (goal == SEARCH_BETTER)
		search_plan_better(resume, false);
	else
		wire_fail(&resume->peer->wire, resume->search.err, resume->search.why);
}

/*
 * Return when a path is next to be dialled. At first contact, a peer whose host has the hello is
 * probably only busy, but some other service may have that address and port.
 */
static uint64_t due_of(struct resume *resume, const struct path *path)
{
	const struct search *search = &resume->search;
	const struct wire *wire = &resume->peer->wire;

	if (path->is_ruled_out || peer_is_firewalled(resume->peer))
		return UINT64_MAX;
	if (search->goal != SEARCH_FIRST || search->is_alone ||
	    (wire->channel && (wire->out.blocked || wire->channel->silent_since)))
		return path->due;
	return path == resume->current ?
		       UINT64_MAX :
		       weft_max(path->due, search->since + timeout_of(resume) / 2);
}

void search_serve(struct resume *resume, void (*dial)(struct peer *candidate))
{
	struct search *search = &resume->search;
	struct prospects prospects;
	uint64_t now, next;

	if (!search->is_due || search->goal == SEARCH_NONE)
		return;
	search->is_due = false;
	now = weft_now();
	prospects = survey(resume, now);
	if (is_over(resume, &prospects, now)) {
		give_up(resume);
		return;
	}
	next = weft_min(search->deadline, search->verdict);
	if (next <= now)
		next = now + round_time(resume);
	weft_list_for_each(node, &resume->paths) {
		if (now >= prospects.quiet_until && due_of(resume, path_of(node)) <= now)
			try_path(resume, path_of(node), now, dial);
		next = weft_min(next,
				weft_max(due_of(resume, path_of(node)), prospects.quiet_until));
	}
	if (now < prospects.quiet_until)
		next = weft_min(next, prospects.quiet_until);
	step_at(resume, next, now);
}

bool search_outcome(struct resume *resume, const struct path *path, struct path_outcome *outcome)
{
	struct wire *own = &resume->peer->wire;
	bool is_in_use = path == resume->current && own->channel;
	bool is_reached = is_in_use && !own->resend && wire_has_reached_host(own);

	weft_list_for_each(node, &resume->candidates) {
		if (candidate_at(node)->conn.candidate.path != path)
			continue;
		is_in_use = true;
		is_reached |= wire_has_reached_host(&candidate_at(node)->wire);
	}
	*outcome = is_reached	     ? (struct path_outcome){ 0 } :
		   path->outcome.err ? path->outcome :
				       (struct path_outcome){ FI_ETIMEDOUT, NULL };
	return is_in_use || path->outcome.err;
}
