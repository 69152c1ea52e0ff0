/* SPDX-License-Identifier: BSD-2-Clause */
/* What a weft address holds, where its endpoint listens, and where that connects from. */
#include <arpa/inet.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "prov/weft/address.h"
#include "src/engine/conn/conn.h"
#include "test/unit/unit.h"
#include "util/ep/portal.h"
#include "util/post/post.h"

static struct crowd crowd;

static const char *text_of(const void *addr)
{
	static char text[WEFT_ADDR_TEXT_MAX];

	address_format.print(addr, text);
	return text;
}

static int parse(const char *text, union weft_addr *addr)
{
	return address_format.resolve(&(struct weft_query){ .node = text }, addr);
}

static void every_address_is_read_back_from_its_text(void **state)
{
	size_t taken = 0;

	for_each_seed(3000) {
		union weft_addr addr, back = { 0 };
		struct address *address = (struct address *)&addr;
		size_t least = draw(2) * 100; /* Large numbers make the longest text. */

		for (size_t i = 0; i < sizeof(addr); i++)
			addr.bytes[i] = (uint8_t)(least + draw(256 - least));
		address->mark = ADDRESS_MARK;
		address->version = ADDRESS_VERSION;
		address->flags = (uint8_t)draw(160);
		address->sixes &= (uint8_t)(draw(256) * draw(2));
		address_draw_secret(address);
		if (address_format.normalize(&addr))
			continue;
		assert_ok(parse(text_of(&addr), &back));
		assert_memory_equal(&addr, &back, sizeof(addr));
		taken++;
	}
	assert_in_range(taken, 1000, 2900);
}

static void wrong_hosts_in_a_text_are_refused(void **state)
{
	static const char *const texts[] = {
		"fi_weft://10.0.0.1:1/a?also=",
		"fi_weft://10.0.0.1:1/a?also=10.0.0.2,10.0.0.256",
		"fi_weft:///a?also=10.0.0.2",
		"fi_weft://[fd00::1]:1/a?also=fd00::2,fd00::3",
		"fi_weft://10.0.0.1:1/a?also=1.0.0.2,1.0.0.3,1.0.0.4,1.0.0.5,1.0.0.6,1.0.0.7,1.0.0.8,1.0.0.9",
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(texts); i++)
		assert_returns(parse(texts[i], &(union weft_addr){ 0 }), -FI_ENODATA);
}

static void run(const char *script)
{
	assert_ok(system(script)); /* NOLINT(cert-env33-c): the text is this file's. */
}

/* eth1 has the default route, and each interface an IPv4 address whose third number is its own. */
static void enter_new_host(const char *ifaces)
{
	if (system("ip -V >/dev/null") || unshare(CLONE_NEWNET)) { /* NOLINT(cert-env33-c) */
		print_message("this user may not make a network namespace, or there is no ip\n");
		skip();
	}
	run("ip link set lo up; n=0; for name in eth0 eth1 docker0 tun0; do\n"
	    "  echo link add $name type veth peer name $name.p\n"
	    "  echo link set $name addrgenmode none up; echo link set $name.p addrgenmode none up\n"
	    "  echo address add 198.18.$n.1/24 dev $name; n=$((n + 1))\n"
	    "done | ip -batch - && ip route add default dev eth1 &&"
	    "ip address add 2001:db8::1/64 dev eth0 nodad && ip address add fe80::1/64 dev eth0 nodad &&"
	    "ip address add 198.18.9.1/24 dev eth1 &&"
	    "until [ $(ip link | grep -c 'state UP') = 8 ]; do sleep 0.01; done");
	assert_ok(ifaces ? setenv("FI_TCP_IFACE", ifaces, 1) : unsetenv("FI_TCP_IFACE"));
}

static union weft_sockaddr socket_at(const char *host, uint16_t port)
{
	union weft_sockaddr sa = { .any.sa_family = strchr(host, ':') ? AF_INET6 : AF_INET };

	assert_true(inet_pton(sa.any.sa_family, host,
			      (void *)weft_sockaddr_host(&sa, &(size_t){ 0 })) == 1);
	weft_sockaddr_set_port(&sa, port);
	return sa;
}

static bool listens(const union weft_addr *name, const char *host)
{
	union weft_sockaddr own = address_tcp((const struct address *)name);
	union weft_sockaddr sa = socket_at(host, weft_sockaddr_port(&own));
	int fd = socket(sa.any.sa_family, SOCK_STREAM, 0);
	bool is_taken = !connect(fd, &sa.any, weft_sockaddr_len(&sa));

	assert_true(is_taken || errno == ECONNREFUSED);
	close(fd);
	return is_taken;
}

/* Have the first endpoint call a socket at @host, and tell whether it came from @source. */
static bool calls_from(const char *host, const char *source)
{
	union weft_sockaddr sa = socket_at(host, 0), wanted = socket_at(source, 0);
	int listener = socket(sa.any.sa_family, SOCK_STREAM, 0), fd;
	struct address name = ADDRESS_EMPTY;
	socklen_t len = weft_sockaddr_len(&sa);
	fi_addr_t peer;

	assert_ok(bind(listener, &sa.any, len) || listen(listener, 1) ||
		  getsockname(listener, &sa.any, &len));
	address_set_tcp(&name, &sa);
	name.flags |= ADDRESS_FROM_SERVICE;
	assert_int_equal(fi_av_insert(crowd.av, &name, 1, &peer, 0, NULL), 1);
	assert_returns(fi_tinject(crowd.eps[0], NULL, 0, peer, 0), -FI_EAGAIN);
	assert_true(poll(&(struct pollfd){ listener, POLLIN, 0 }, 1, 10000));
	fd = accept(listener, &sa.any, &len);
	close(listener);
	close(fd);
	return weft_sockaddr_same_host(&sa, &wanted);
}

static union weft_addr name_of(struct fi_info *info, struct fid_ep **ep)
{
	union weft_addr name;

	assert_ok(fi_endpoint(crowd.fixture.domain, info, ep, NULL));
	assert_ok(fi_getname(&(*ep)->fid, &name, &(size_t){ sizeof(name) }));
	return name;
}

static void an_endpoint_is_on_every_interface(void **state)
{
	union weft_addr again;
	struct fid_ep *ep;

	enter_new_host(NULL);
	crowd_open(&crowd, "weft", 1);
	assert_contains(text_of(&crowd.name), "fi_weft://198.18.1.1:");
	assert_string_equal(strchr(text_of(&crowd.name), '?'),
			    "?also=198.18.0.1,2001:db8::1,198.18.3.1,198.18.9.1,198.18.2.1");
	run("ip address add 198.18.8.1/24 dev eth0");
	assert_true(listens(&crowd.name, "198.18.0.1") && listens(&crowd.name, "2001:db8::1") &&
		    listens(&crowd.name, "198.18.8.1"));
	assert_true(calls_from("198.18.0.1", "198.18.0.1"));

	/* A successor gets just that name, though the host has changed. */
	assert_ok(fi_close(&crowd.eps[--crowd.count]->fid));
	name_of(crowd.fixture.info, &ep);
	assert_ok(fi_setname(&ep->fid, &crowd.name, sizeof(crowd.name)));
	assert_ok(fi_getname(&ep->fid, &again, &(size_t){ sizeof(again) }));
	assert_memory_equal(&again, &crowd.name, sizeof(again));
	assert_ok(fi_close(&ep->fid));

	/* The fi_info outlives the address that it had. */
	run("ip address flush dev eth1");
	again = name_of(crowd.fixture.info, &ep);
	assert_contains(text_of(&again), "fi_weft://198.18.0.1:");
	assert_ok(fi_close(&ep->fid));
	crowd_close(&crowd);
}

static void the_setting_confines_listening_and_connecting(void **state)
{
	enter_new_host("eth0,tun0");
	crowd_open(&crowd, "weft", 1);
	assert_string_equal(strchr(text_of(&crowd.name), '?'), "?also=2001:db8::1,198.18.3.1");
	assert_true(listens(&crowd.name, "198.18.0.1") && listens(&crowd.name, "2001:db8::1") &&
		    listens(&crowd.name, "198.18.3.1"));
	assert_false(listens(&crowd.name, "198.18.1.1") || listens(&crowd.name, "127.0.0.1"));
	assert_true(calls_from("198.18.3.1", "198.18.3.1"));
	assert_true(calls_from("198.18.1.1", "198.18.0.1"));

	run("ip address add 198.18.8.1/24 dev eth0 && sleep 1");
	assert_true(calls_from("198.18.8.1", "198.18.8.1"));
	assert_true(listens(&crowd.name, "198.18.8.1"));
	crowd_close(&crowd);
}

static void a_named_source_is_the_only_address(void **state)
{
	static const struct {
		const char *node, *service;
		bool has_other_host, has_other_family;
	} sources[] = {
		{ "198.18.0.1", NULL, false, false },
		{ "198.18.0.1", "7000", false, false },
		{ "fi_weft://198.18.0.1:0", NULL, false, false },
		{ "0.0.0.0", "7000", true, false },
		{ NULL, "7000", true, true },
	};
	struct fi_info *hints, *info;

	enter_new_host(NULL);
	hints = hints_for("weft");
	crowd_open(&crowd, "weft", 0);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(sources); i++) {
		union weft_addr name;
		struct fid_ep *ep;

		assert_ok(weft_core_getinfo(FI_VERSION(1, 17), sources[i].node, sources[i].service,
					    FI_SOURCE, hints, WEFT_ABI_NEWEST, &info));
		name = name_of(info, &ep);
		assert_null(strstr(text_of(&name), "?also"));
		assert_true(listens(&name, "198.18.0.1"));
		assert_int_equal(listens(&name, "198.18.1.1"), sources[i].has_other_host);
		assert_int_equal(listens(&name, "2001:db8::1"), sources[i].has_other_family);
		assert_ok(fi_close(&ep->fid));
		weft_info_free(info);
	}
	weft_info_free(hints);
	crowd_close(&crowd);
}

static size_t list_addresses(struct fid_ep *ep, union weft_addr *list)
{
	struct conn_ep *conn = weft_handle_of(ep)->portal->ep->impl;
	struct weft_link *link = conn->wires.routes[conn->wires.route_count - 1].link;

	return link->ops->addresses(link, list);
}

static void tcp_lists_more_than_its_name_only_for_a_wildcard(void **state)
{
	union weft_addr list[WEFT_ADDRESSES_MAX] = { 0 }, name;
	struct sockaddr_in *source;
	struct fid_ep *ep;

	enter_new_host(NULL);
	crowd_open(&crowd, "tcp", 1);
	assert_int_equal(list_addresses(crowd.eps[0], list), 1);
	assert_memory_equal(list, &crowd.name, sizeof(*source));
	source = crowd.fixture.info->src_addr;
	source->sin_addr.s_addr = INADDR_ANY;
	name = name_of(crowd.fixture.info, &ep);
	assert_int_equal(list_addresses(ep, list), 5);
	assert_memory_equal(list, &name, sizeof(*source));
	run("ip address add 198.18.8.1/24 dev eth0 && sleep 1");
	assert_int_equal(list_addresses(ep, list), 6);
	assert_ok(fi_close(&ep->fid));
	crowd_close(&crowd);
}

/* Neither the port of another program nor hosts that do not fit keep an endpoint from opening. */
static void a_crowded_host_is_no_obstacle(void **state)
{
	union weft_sockaddr taken = socket_at("2001:db8::1", 7000), own;
	int fd;

	enter_new_host(NULL);
	run("ip address add 2001:db8:1::1/64 dev eth1 nodad && ip address add 2001:db8:2::1/64 dev eth1 nodad");
	fd = socket(AF_INET6, SOCK_STREAM, 0);
	assert_ok(bind(fd, &taken.any, sizeof(taken.in6)) || listen(fd, 1));
	setenv("FI_TCP_PORT_LOW_RANGE", "7000", 1);
	setenv("FI_TCP_PORT_HIGH_RANGE", "7001", 1);
	for (int i = 0; i < 8; i++) {
		crowd_open(&crowd, "weft", 1);
		own = address_tcp((struct address *)&crowd.name);
		assert_int_equal(weft_sockaddr_port(&own), 7001);
		assert_string_equal(strchr(text_of(&crowd.name), '?'),
				    "?also=198.18.0.1,2001:db8::1,2001:db8:1::1,198.18.3.1");
		crowd_close(&crowd);
	}
	unsetenv("FI_TCP_PORT_LOW_RANGE");
	unsetenv("FI_TCP_PORT_HIGH_RANGE");
	close(fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_address_is_read_back_from_its_text),
		cmocka_unit_test(wrong_hosts_in_a_text_are_refused),
		cmocka_unit_test(an_endpoint_is_on_every_interface),
		cmocka_unit_test(the_setting_confines_listening_and_connecting),
		cmocka_unit_test(a_named_source_is_the_only_address),
		cmocka_unit_test(tcp_lists_more_than_its_name_only_for_a_wildcard),
		cmocka_unit_test(a_crowded_host_is_no_obstacle),
	};

	return cmocka_run_group_tests_name("paths", tests, NULL, NULL);
}
