/* SPDX-License-Identifier: BSD-2-Clause */
/* Hosts and ports by name. A case that uses a known port has a network namespace of its own. */
#include <netdb.h>
#include <sys/socket.h>

#include "test/fabric/ends.h"

/* Return the send's error. With none, the message has reached a receive directed at its sender. */
static int call(struct rig *rig, struct end *from, const void *name, struct end *to)
{
	struct op send = { 0 }, recv = { 0 };

	post(rig, fi_tsend(from->ep, NULL, 0, NULL, rig_insert_name(rig, rig->av, name), 1, &send));
	if (rig_wait(rig, &send))
		return send.result.err;
	post(rig, fi_trecv(to->ep, NULL, 0, NULL, rig_insert_name(rig, rig->av, from->name), 1, 0,
			   &recv));
	await(rig, &recv, 0);
	return 0;
}

/* Where a server can be. An RDMA device has no loopback, so there it is a port that was just free.
 */
static char server_host[NI_MAXHOST] = "127.0.0.1", port[NI_MAXSERV] = "5000";

static void find_a_place(struct rig *rig)
{
	struct sockaddr_storage name;

	if (!strstr(rig->provider, "verbs")) {
		enter_own_network();
		return;
	}
	memcpy(&name, rig->names[0], sizeof(name));
	require_ok(getnameinfo((struct sockaddr *)&name, sizeof(name), server_host,
			       sizeof(server_host), port, sizeof(port),
			       NI_NUMERICHOST | NI_NUMERICSERV));
	rig_close_endpoint(rig);
}

CHECK_CASE(server_starts_after_its_client, .caps = FI_DIRECTED_RECV, .ranks = 1, .weft_only = true)
{
	struct end client, server;

	find_a_place(rig);
	client = open_end(rig, server_host, port, 0);
	require_equal(call(rig, &client, client.info->dest_addr, NULL), FI_ECONNREFUSED);
	server = open_end(rig, server_host, port, FI_SOURCE);
	require(!memcmp(server.name, client.info->dest_addr, client.info->dest_addrlen));
	require_ok(call(rig, &client, client.info->dest_addr, &server));
	require_ok(call(rig, &server, client.name, &client));
	close_end(&client);
	close_end(&server);
}

CHECK_CASE(server_is_reached_by_two_addresses, .caps = FI_DIRECTED_RECV, .ranks = 1,
	   .weft_only = true, .seconds = 10)
{
	struct end server;

	if (strstr(rig->provider, "ofi_mrail"))
		check_skip("on mrail, a wildcard stands for the first rail alone");
	if (strstr(rig->provider, "verbs"))
		check_skip("an RDMA device need not have two addresses");
	find_a_place(rig);
	server = open_end(rig, NULL, port, FI_SOURCE);
	for (int alias_turn = 0; alias_turn < 2; alias_turn++) {
		struct end client = open_end(rig, "127.0.0.2", port, 0);

		for (int turn = 0; turn < 4; turn++)
			require_ok(
				call(rig, &client,
				     turn % 2 == alias_turn ? client.info->dest_addr : server.name,
				     &server));
		close_end(&client);
	}
	close_end(&server);
}

CHECK_CASE(any_port_on_this_host_can_be_had_twice, .caps = FI_DIRECTED_RECV, .ranks = 1,
	   .weft_only = true)
{
	find_a_place(rig);
	for (int zero = 0; zero < 2; zero++) {
		struct end first = open_end(rig, server_host, zero ? "0" : NULL, FI_SOURCE);
		struct end second = open_end(rig, server_host, zero ? "0" : NULL, FI_SOURCE);

		require_ok(call(rig, &first, second.name, &second));
		close_end(&first);
		close_end(&second);
	}
}

/* If they had one name, a message for the other host would go to the server on this one. */
CHECK_CASE(like_servers_on_two_hosts_differ, .ranks = 1, .weft_only = true)
{
	struct end servers[2];

	if (strcmp(rig->provider, "weft") != 0)
		check_skip("only weft's addresses say whether a peer is on this host");
	for (size_t host = 0; host < COUNT(servers); host++) {
		enter_own_network();
		servers[host] = open_end(rig, NULL, "5000", FI_SOURCE);
	}
	require(memcmp(servers[0].name, servers[1].name, ADDR_ROOM) != 0);
	close_end(&servers[0]);
	close_end(&servers[1]);
}

CHECK_CASE(insertsvc_reaches_a_server, .caps = FI_DIRECTED_RECV, .ranks = 1, .weft_only = true)
{
	struct end client, server;
	char name[ADDR_ROOM];
	fi_addr_t addr;

	find_a_place(rig);
	client = open_end(rig, server_host, NULL, FI_SOURCE);
	server = open_end(rig, server_host, port, FI_SOURCE);
	require_equal(fi_av_insertsvc(rig->av, server_host, port, &addr, 0, NULL), 1);
	require_ok(fi_av_lookup(rig->av, addr, name, &(size_t){ sizeof(name) }));
	require_ok(call(rig, &client, name, &server));
	close_end(&client);
	close_end(&server);
}

static const char *text_at(struct rig *rig, struct fid_av *av, fi_addr_t addr)
{
	void *name = rig_alloc(rig, ADDR_ROOM);

	require_ok(fi_av_lookup(av, addr, name, &(size_t){ ADDR_ROOM }));
	return fi_av_straddr(av, name, rig_alloc(rig, ADDR_ROOM), &(size_t){ ADDR_ROOM });
}

/* Nothing is sent to these addresses. Each must be what fi_av_insertsvc() makes of its parts. */
CHECK_CASE(insertsym_counts_ports_within_hosts, .ranks = 1, .untagged = true)
{
	static const char *const nodes[] = { "127.0.0.9", "127.0.0.10" };
	static const char *const services[] = { "9999", "10000", "10001" };
	struct fid_av *singly = rig_keep(rig, rig_new_av(rig, (struct fi_av_attr){ 0 }));
	fi_addr_t addrs[COUNT(nodes) * COUNT(services)], addr;
	int ret = fi_av_insertsym(rig->av, nodes[0], COUNT(nodes), services[0], COUNT(services),
				  addrs, 0, NULL);

	check_offered(__FILE__, __LINE__, "fi_av_insertsym()", ret < 0 ? ret : 0);
	require_equal(ret, COUNT(addrs));
	for (size_t i = 0; i < COUNT(addrs); i++) {
		require_equal(fi_av_insertsvc(singly, nodes[i / COUNT(services)],
					      services[i % COUNT(services)], &addr, 0, NULL),
			      1);
		if (strcmp(text_at(rig, rig->av, addrs[i]), text_at(rig, singly, addr)) != 0)
			check_fail(__FILE__, __LINE__, "address %zu is %s, not %s", i,
				   text_at(rig, rig->av, addrs[i]), text_at(rig, singly, addr));
	}
}

CHECK_CASE(ranges_that_cannot_be_counted_are_refused, .ranks = 1, .weft_only = true)
{
	fi_addr_t addrs[2];

	enter_own_network();
	require(fi_av_insertsym(rig->av, "localhost", 2, "5000", 1, addrs, 0, NULL) <= 0);
	require(fi_av_insertsym(rig->av, "127.0.0.1", 1, "port", 2, addrs, 0, NULL) <= 0);
	require(fi_av_insertsym(rig->av, "127.0.0.1", SIZE_MAX, "5000", 2, NULL, 0, NULL) < 0);
	require(fi_av_insertsvc(rig->av, NULL, NULL, addrs, 0, NULL) <= 0);
	require(fi_av_lookup(rig->av, 1, addrs, &(size_t){ sizeof(addrs) }) < 0);
	if (!rig_is_local(rig) && !rig_is_gni(rig))
		require(fi_av_insertsym(rig->av, "127.0.0.1", 1, "65535", 2, addrs, 0, NULL) < 2);
	require_equal(fi_av_insertsym(rig->av, "localhost", 1, "5000", 2, addrs, 0, NULL), 2);
}
