/* SPDX-License-Identifier: BSD-2-Clause */
/* Thousands of peers, at once or in turn. */
#include "test/fabric/hard/hard.h"
#include "test/fabric/rig/resident.h"

#define AT_ONCE 1024
#define IN_TURN 5000

enum { NAME, REPLY };

static void make_room(struct rig *rig)
{
	size_t before = rig_count_entries("/proc/self/fd");

	rig_replace_av(rig, (struct fi_av_attr){ .count = 2 * AT_ONCE });
	rig_open_endpoint(rig, rig->info);
	need_descriptors(AT_ONCE * (rig_count_entries("/proc/self/fd") - before + 4));
	rig_introduce(rig, &rig->ep->fid);
}

/* Rank 0 has the clients. A client's name goes by the side, as some providers hear only those whom
 * they know. */
static struct end visit(struct rig *rig)
{
	struct end client = end_open(rig);
	struct rig as_client = *rig;

	as_client.ep = client.ep;
	as_client.cq = client.cq;
	require(tool_send(rig->sides[1], client.name, ADDR_ROOM) && rig_hear(rig, 1, NULL));
	rig_send(&as_client, NULL, 0, NAME);
	rig_recv(&as_client, NULL, 0, REPLY);
	rig_meet(&as_client);
	return client;
}

static void serve(struct rig *rig)
{
	char name[ADDR_ROOM];

	while (!rig_has_news(rig, 0))
		rig_poll(rig);
	require(tool_recv(rig->sides[0], name, ADDR_ROOM));
	rig->peer = rig_insert_name(rig, rig->av, name);
	rig_tell(rig, 0, 0);
	rig_recv(rig, NULL, 0, NAME);
	rig_send(rig, NULL, 0, REPLY);
	rig_meet(rig);
}

/* One process has both ends, so neither may leave anything. */
CHECK_CASE(clients_come_and_go_and_leave_nothing, .types = ON_RDM, .ranks = 1,
	   .setting = "FI_WEFT_LINGER_MS=0", .seconds = 180, PORTABLE)
{
	size_t descriptors = 0, heap = 0, resident = 0;

	for (size_t i = 0; i < IN_TURN; i++) {
		struct end client;
		fi_addr_t addr;

		if (i == IN_TURN / 10) {
			rig_idle(rig, 0.1);
			descriptors = rig_count_entries("/proc/self/fd");
			heap = rig_heap_bytes();
			resident = resident_bytes("Rss:");
		}
		client = end_open(rig);
		addr = rig_insert_name(rig, rig->av, client.name);
		end_calls(rig, &client, rig->addrs[0]);
		end_close(&client);
		require_ok(fi_av_remove(rig->av, &addr, 1, 0));
	}
	eventually(rig, rig_count_entries("/proc/self/fd") <= descriptors);
	eventually(rig, rig_heap_bytes() < heap + 512 * KIB);
	require(SANITIZED || resident_bytes("Rss:") < resident + 4 * MIB);
}

/* In instructions, on rank 0. It is the least of a few, as a timer can only add to it. */
static size_t cost_of_an_empty_poll(struct rig *rig)
{
	struct fi_cq_tagged_entry entry;
	size_t cost = SIZE_MAX;

	rig_idle(rig, 0.1);
	for (int i = 0; i < 4; i++) {
		rig_meet(rig);
		rig_poll(rig);
		if (!rig->rank) {
			cost = least(cost, steps_count(rig, 10000));
			continue;
		}
		steps_begin(rig);
		for (int polls = 0; polls < 2; polls++)
			fi_cq_read(rig->cq, &entry, 1);
		steps_end();
	}
	return cost;
}

CHECK_CASE(a_server_takes_1024_clients, .types = ON_RDM, .no_endpoint = true, .one_host = true,
	   .setting = "FI_WEFT_LINGER_MS=0", .seconds = 180, PORTABLE)
{
	struct end *clients = rig_alloc(rig, AT_ONCE * sizeof(*clients));
	bool measures = check_on_weft() && !SANITIZED;
	size_t resident = 0, cost = 0;

	make_room(rig);
	for (size_t i = 0; i < AT_ONCE; i++) {
		if (rig->rank)
			serve(rig);
		else
			clients[i] = visit(rig);
		if (!i && measures) {
			cost = cost_of_an_empty_poll(rig);
			resident = resident_bytes("Rss:");
		}
	}
	if (measures) {
		size_t each = (resident_bytes("Rss:") - resident) / AT_ONCE,
		       crowded = cost_of_an_empty_poll(rig);
		size_t limit = rig_is_gni(rig) ? 384 : strcmp(rig_link(rig), "tcp") ? 32 : 4;

		if (rig->rank && each > limit * KIB)
			check_fail(__FILE__, __LINE__, "an idle peer takes %zu bytes", each);
		if (!rig->rank && crowded > 2 * cost)
			check_fail(__FILE__, __LINE__,
				   "empty polls take %zu instructions, but %zu with one peer",
				   crowded, cost);
	}
	rig_meet(rig);
	for (size_t i = 0; !rig->rank && i < AT_ONCE; i++)
		end_close(&clients[i]);
}
