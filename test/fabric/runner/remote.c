/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two hosts. The runner that connects has the even ranks and names each job; the one that listens
 * has the odd ranks. Each then sends one outcome, and both report the same.
 */
#include <endian.h>
#include <poll.h>
#include <stdio.h>

#include "test/fabric/runner/runner.h"

#define MILLION 1e6

/* Numbers are big-endian. An order with no name is the last. */
struct order {
	char name[NAME_ROOM], provider[NAME_ROOM];
	uint64_t type, timeout_scale_ppm, promises;
};

static const char *leads_to;
static int listener = -1, control = -1;
static struct outcome theirs;
static bool have_theirs;

static void say(const void *bytes, size_t len)
{
	if (!tool_send(control, bytes, len))
		tool_die("the other side has gone");
}

static void hear(void *bytes, size_t len)
{
	if (!tool_recv(control, bytes, len))
		tool_die("the other side has gone");
}

static bool speaks_within(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, milliseconds) > 0;
}

void remote_open(const struct options *options)
{
	static const char greeting[32] = "weft-check " PACKAGE_VERSION;
	char heard[sizeof(greeting)];

	if (!options->listen && !options->connect)
		return;
	leads_to = options->connect;
	listener = leads_to ? -1 : tool_listen(options->listen);
	control = leads_to ? tool_connect(leads_to) : tool_accept(listener);
	say(greeting, sizeof(greeting));
	if (!speaks_within(control, 10000) || !tool_recv(control, heard, sizeof(heard)) ||
	    memcmp(heard, greeting, sizeof(greeting)) != 0)
		tool_die("the other side is not %s", greeting);
}

bool remote_exists(void)
{
	return control >= 0;
}

bool remote_has_rank(int rank)
{
	return remote_exists() && rank % 2 == !!leads_to;
}

void remote_give_job(const struct job *job)
{
	struct order order = { .type = htobe64(job->target.type),
			       .promises = job->promises,
			       .timeout_scale_ppm =
				       htobe64((uint64_t)(job->timeout_scale * MILLION)) };

	memcpy(order.name, job->check->name, NAME_ROOM);
	memcpy(order.provider, job->target.provider, NAME_ROOM);
	if (remote_exists())
		say(&order, sizeof(order));
}

void remote_finish(void)
{
	if (remote_exists())
		say(&(struct order){ 0 }, sizeof(struct order));
}

bool remote_take_job(struct job *job)
{
	struct order order;

	hear(&order, sizeof(order));
	order.name[NAME_ROOM - 1] = order.provider[NAME_ROOM - 1] = '\0';
	if (!*order.name)
		return false;
	memcpy(job->target.provider, order.provider, NAME_ROOM);
	job->target.type = (enum fi_ep_type)be64toh(order.type);
	job->timeout_scale = (double)be64toh(order.timeout_scale_ppm) / MILLION;
	job->promises = order.promises;
	job->check = catalog_find(order.name);
	if (!job->check || !catalog_type_name(job->target.type) ||
	    !catalog_applies(job->check, job->target.type))
		tool_die("the other side asks for a case that this build lacks: %s", order.name);
	return true;
}

int remote_new_side(void)
{
	struct pollfd waits[] = { { listener, POLLIN, 0 }, { control, POLLRDHUP, 0 } };
	int side;

	if (leads_to) { /* Wait for the accept, so that the sockets keep their order. */
		side = tool_connect(leads_to);
		hear(&(char){ 0 }, 1);
		return side;
	}
	if (poll(waits, COUNT(waits), -1) < 0 || waits[1].revents)
		tool_die("the other side has gone");
	side = tool_accept(listener);
	say("", 1);
	return side;
}

static void hear_outcome(void)
{
	hear(&theirs, sizeof(theirs));
	theirs.verdict = be32toh(theirs.verdict);
	theirs.why[sizeof(theirs.why) - 1] = '\0';
	if (theirs.verdict >= VERDICTS)
		tool_die("the other side makes no sense");
	have_theirs = true;
}

bool remote_has_given_up(void)
{
	if (remote_exists() && !have_theirs && speaks_within(control, 0))
		hear_outcome();
	return have_theirs && theirs.verdict != PASS;
}

struct outcome remote_agree(const struct outcome *own)
{
	struct outcome both = *own;

	if (!remote_exists())
		return both;
	both.verdict = htobe32(own->verdict);
	say(&both, sizeof(both));
	if (!have_theirs)
		hear_outcome();
	have_theirs = false;
	/* A skip on one host makes the ranks on the other fail, so it counts for more. */
	if (own->verdict != FAIL || theirs.verdict != FAIL)
		return theirs.verdict > own->verdict ? theirs : *own;
	both.verdict = FAIL;
	snprintf(both.why, sizeof(both.why), "%.490s; on the other host: %.490s", own->why,
		 theirs.why);
	return both;
}
