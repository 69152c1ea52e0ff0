/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Hosts, interfaces and ports, and the provider "sim", which has all three types of endpoint. An
 * address is an IPv4 one whose bits name a rail and a host. A rail leads only to itself.
 */
#include <arpa/inet.h>
#include <ifaddrs.h>

#include "src/core/registry.h"
#include "test/sim/world/world.h"

#define HOST_BITS 20
#define NETWORK (UINT32_C(10) << 24)
#define FIRST_FREE_PORT 32768
#define SILENT_HOSTS_MAX 8

struct network network;
static struct weft_hash ports;
static uint64_t silent_until[SILENT_HOSTS_MAX][RAILS_MAX];

union weft_addr address_of(size_t host, size_t rail, uint16_t port)
{
	union weft_sockaddr sa = { .addr = { { 0 } } };

	sa.in.sin_family = AF_INET;
	sa.in.sin_addr.s_addr = htonl(NETWORK | (uint32_t)(rail << HOST_BITS | host));
	weft_sockaddr_set_port(&sa, port);
	return sa.addr;
}

static uint32_t number_of(const union weft_addr *addr)
{
	union weft_sockaddr sa = { .addr = *addr };

	require(sa.any.sa_family == AF_INET && sa.in.sin_addr.s_addr,
		"the network was given what is no address");
	return ntohl(sa.in.sin_addr.s_addr) - NETWORK;
}

size_t host_of(const union weft_addr *addr)
{
	return number_of(addr) & ((1U << HOST_BITS) - 1);
}

size_t rail_of(const union weft_addr *addr)
{
	return number_of(addr) >> HOST_BITS;
}

static uint64_t hash_of(const union weft_addr *name)
{
	return weft_hash_word(weft_hash_word(name->align));
}

struct port *port_find(const union weft_addr *name, bool is_datagram)
{
	weft_hash_for_each(node, &ports, hash_of(name)) {
		struct port *port = weft_container_of(node, struct port, by_name);

		if (port->name.align == name->align && port->is_datagram == is_datagram)
			return port;
	}
	return NULL;
}

int port_bind(struct port *port, union weft_addr *wish, bool is_datagram)
{
	uint16_t number = weft_sockaddr_port(&(union weft_sockaddr){ .addr = *wish });
	struct process *process = current;

	*wish = address_of(process->host, wish->align ? rail_of(wish) : 0,
			   number ? number : (uint16_t)(FIRST_FREE_PORT + draw(3)));
	if (port_find(wish, is_datagram))
		return -FI_EADDRINUSE;
	*port = (struct port){ .name = *wish, .is_datagram = is_datagram, .is_bound = true };
	current = NULL; /* The table is the kernel's. */
	weft_hash_insert(&ports, &port->by_name, hash_of(wish));
	current = process;
	return 0;
}

void port_unbind(struct port *port)
{
	if (port->is_bound)
		weft_hash_remove(&ports, &port->by_name);
	port->is_bound = false;
}

void interface_silence(size_t host, size_t rail, uint64_t time)
{
	silent_until[host][rail] = time;
}

static uint64_t interface_opens(const union weft_addr *addr)
{
	return host_of(addr) < SILENT_HOSTS_MAX ? silent_until[host_of(addr)][rail_of(addr)] : 0;
}

uint64_t path_opens(const union weft_addr *a, const union weft_addr *b)
{
	return weft_max(clock_now, weft_max(interface_opens(a), interface_opens(b)));
}

uint64_t draw_delay(void)
{
	return draw(network.delay_max);
}

static void describe_datagrams(struct fi_info *info)
{
	weft_info_describe(info, network.mtu);
	info->tx_attr->inject_size = network.inject_size;
	info->rx_attr->size = network.receives;
}

static int offer(struct weft_query *query, struct fi_info **offers)
{
	static void (*const kinds[])(struct fi_info *) = { weft_engine_describe,
							   weft_engine_describe_connected,
							   describe_datagrams };
	union weft_sockaddr own = { .addr = address_of(current->host, 0, 0) };

	if (query->src)
		memcpy(&own, query->src, sizeof(own.in));
	if (query->node && inet_pton(AF_INET, query->node, &own.in.sin_addr) != 1)
		return weft_query_decline(query, "that is no address");
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(kinds); i++, offers = &(*offers)->next) {
		*offers = weft_info_alloc();
		if (!*offers)
			return -FI_ENOMEM;
		kinds[i](*offers);
		(*offers)->addr_format = FI_SOCKADDR_IN;
		if (weft_info_locate(*offers, "sim", "sim", &own, NULL, sizeof(own.in)))
			return -FI_ENOMEM;
	}
	return 0;
}

static int endpoint(struct weft_ep *ep)
{
	return weft_ep_info(ep)->ep_attr->type == FI_EP_DGRAM ? datagram_endpoint(ep) :
								weft_engine_endpoint(ep);
}

const struct weft_provider sim_provider = {
	.size = sizeof(struct weft_provider),
	.name = "sim",
	.link = &stream_link,
	.offer = offer,
	.addr_format = weft_sockaddr_format,
	.endpoint = endpoint,
};

/* The simulated host has no interface with a name, and no file. */
WRAP(int, getifaddrs, struct ifaddrs **all)
{
	return -1;
}

WRAP(void, weft_modules_list, struct weft_entry *first)
{
	static struct weft_entry entry = { .name = "sim", .native = &sim_provider };

	weft_registry_append(first, &entry);
	weft_stack_on(first, entry.name, true, true);
}

WRAP(void, weft_plugins_load, struct weft_entry *first)
{
}

const struct weft_provider *network_provider(const char *name)
{
	const struct weft_entry *entry = weft_registry_find(weft_registry_own(), name);

	require(entry, "there is no provider %s", name);
	return entry->native;
}

static const struct weft_link_ops *rail_link;

static int connect_or_refuse(struct weft_link *link, const union weft_addr *addr,
			     struct weft_channel **channel)
{
	return network.refuses_calls && chance(30) ? -FI_EAGAIN :
						     rail_link->connect(link, addr, channel);
}

/* Only mrail calls this, for the link of its rails. */
WRAP(const struct weft_provider *, weft_provider_find, const char *name)
{
	static struct weft_provider provider;
	static struct weft_link_ops link;

	provider = *__real_weft_provider_find(name);
	require(!rail_link || rail_link == provider.link, "mrail has taken another link this time");
	link = *(rail_link = provider.link);
	link.connect = connect_or_refuse;
	provider.link = &link;
	return &provider;
}

void network_start(void)
{
	weft_hash_init(&ports);
	memset(silent_until, 0, sizeof(silent_until));
	rail_link = NULL;
	network = (struct network){ .delay_max = 20 * WEFT_USEC,
				    .networks = 1,
				    .capacity = 1 << 20,
				    .eager_max = 65536,
				    .piece_max = 65536,
				    .mtu = 1472,
				    .inject_size = 1472,
				    .receives = 8,
				    .backlog = 1 << 20,
				    .has_icmp = true };
}

void network_end(void)
{
	datagrams_drop_all();
	require(!ports.count, "a port is left");
	weft_hash_clear(&ports);
}
