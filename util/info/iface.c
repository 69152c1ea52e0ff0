/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding the host's IP addresses, and ranking them by how likely a peer is to reach them. */
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "util/base/words.h"
#include "util/info/net.h"

/* Copy the interface of the first default route in one of the kernel's route tables. */
static int find_default_route(bool six, char name[IF_NAMESIZE])
{
	FILE *table = weft_with_descriptors(
		fopen(six ? "/proc/net/ipv6_route" : "/proc/net/route", "re"), NULL);
	const char *format = six ? "%*s %8s %*s %*s %*s %*s %*s %*s %*s %15s" :
				   "%15s %*s %*s %*s %*s %*s %*s %8s";
	char line[256], prefix[9];
	bool found = false;

	/* A shortage must not pass for a host with no route, and change the interface. */
	if (!table && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
		return weft_log_negative(-errno);
	while (table && !found && fgets(line, sizeof(line), table))
		found = sscanf(line, format, six ? prefix : name, six ? name : prefix) == 2 &&
			!prefix[strspn(prefix, "0")] && strcmp(name, "lo") != 0;
	if (!found)
		name[0] = '\0';
	if (table)
		fclose(table);
	return 0;
}

static bool is_link_local(const union weft_sockaddr *sa)
{
	if (sa->any.sa_family == AF_INET6)
		return IN6_IS_ADDR_LINKLOCAL(&sa->in6.sin6_addr);
	return ntohl(sa->in.sin_addr.s_addr) >> 16 == 0xa9fe;
}

/* Container bridges have the same address on every host, which no other host can reach. */
static const char *virtual_prefix(const char *name)
{
	static const char *const prefixes[] = { "docker", "br-", "virbr", "veth",    "cni",
						"podman", "lxc", "lxd",	  "flannel", "cali",
						"tun",	  "tap", NULL };

	return weft_find_prefix(name, prefixes);
}

static bool is_virtual(const char *name)
{
	char path[64];

	if (virtual_prefix(name))
		return true;
	snprintf(path, sizeof(path), "/sys/class/net/%s/bridge", name);
	return !access(path, F_OK);
}

static enum weft_iface_rank rank_of(const struct weft_iface *iface, unsigned int flags,
				    const char *routed)
{
	if (flags & IFF_LOOPBACK)
		return WEFT_IFACE_LOOPBACK;
	if (is_link_local(&iface->addr))
		return WEFT_IFACE_LINK_LOCAL;
	if (!strcmp(iface->name, routed))
		return WEFT_IFACE_DEFAULT_ROUTE;
	return is_virtual(iface->name) ? WEFT_IFACE_VIRTUAL : WEFT_IFACE_DEVICE;
}

/* An IPv6 address is listed while the kernel still checks it for duplicates, but is no use yet. */
static bool can_bind(const union weft_sockaddr *sa)
{
	int fd = sa->any.sa_family == AF_INET6 ?
			 weft_with_descriptors(socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0), -1) :
			 -1;
	bool usable = fd < 0 || !bind(fd, &sa->any, sizeof(sa->in6)) || errno != EADDRNOTAVAIL;

	if (fd >= 0)
		close(fd);
	return usable;
}

static bool describe(struct weft_iface *iface, const struct ifaddrs *entry)
{
	union weft_sockaddr mask;
	const uint8_t *bits;
	size_t len;

	if (!entry->ifa_addr || !(entry->ifa_flags & IFF_UP) || !(entry->ifa_flags & IFF_RUNNING) ||
	    !weft_sockaddr_import(&iface->addr, entry->ifa_addr, SIZE_MAX) ||
	    !can_bind(&iface->addr))
		return false;
	snprintf(iface->name, sizeof(iface->name), "%s", entry->ifa_name);
	if (entry->ifa_netmask && weft_sockaddr_import(&mask, entry->ifa_netmask, SIZE_MAX))
		for (bits = weft_sockaddr_host(&mask, &len); len; len--)
			iface->prefix_len += (unsigned int)__builtin_popcount(bits[len - 1]);
	return true;
}

static int compare(const void *left, const void *right)
{
	const struct weft_iface *a = left, *b = right;

	if (a->rank != b->rank)
		return a->rank < b->rank ? -1 : 1;
	if (a->addr.any.sa_family != b->addr.any.sa_family)
		return a->addr.any.sa_family == AF_INET ? -1 : 1;
	if (strcmp(a->name, b->name) != 0)
		return strverscmp(a->name, b->name);
	return memcmp(a->addr.addr.bytes, b->addr.addr.bytes, sizeof(a->addr.in6));
}

int weft_iface_list(struct weft_iface **list, size_t *count)
{
	static const char *const tunnels[] = { "tun", "tap", NULL };
	char routed[2][IF_NAMESIZE];
	struct ifaddrs *all;
	size_t room = 1;
	int ret = find_default_route(false, routed[0]);

	if (ret || (ret = find_default_route(true, routed[1])))
		return ret;
	if (weft_with_descriptors(getifaddrs(&all), -1))
		return weft_log_negative(-errno);
	for (struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		room++;
	*list = calloc(room, sizeof(**list));
	*count = 0;
	for (struct ifaddrs *entry = all; entry && *list; entry = entry->ifa_next) {
		struct weft_iface *iface = &(*list)[*count];

		if (!describe(iface, entry))
			continue;
		iface->rank = rank_of(iface, entry->ifa_flags,
				      routed[iface->addr.any.sa_family == AF_INET6]);
		iface->is_for_containers = iface->rank == WEFT_IFACE_VIRTUAL &&
					   virtual_prefix(iface->name) &&
					   !weft_find_prefix(iface->name, tunnels);
		++*count;
	}
	freeifaddrs(all);
	if (!*list)
		return -FI_ENOMEM;
	qsort(*list, *count, sizeof(**list), compare);
	return 0;
}

/* A host may lack a container bridge that a site's filter excludes, unless it has a like name. */
static bool may_be_absent(const char *word, const char *filter, const struct weft_iface *list,
			  size_t count)
{
	const char *prefix = virtual_prefix(word);

	for (size_t i = 0; prefix && i < count; i++)
		if (virtual_prefix(list[i].name) == prefix &&
		    weft_words_allow(filter, list[i].name))
			return false;
	return prefix && !strchr(word, ';');
}

static bool is_among(const char *word, const struct ifaddrs *all)
{
	while (all && strcasecmp(all->ifa_name, word) != 0)
		all = all->ifa_next;
	return all;
}

int weft_iface_check_filter(const struct weft_setting *setting, const struct weft_iface *list,
			    size_t count)
{
	const char *filter = weft_setting_text(setting);
	char word[4 * IF_NAMESIZE];
	struct ifaddrs *all;
	int ret = 0;

	if (!weft_words_are_clear(filter))
		return weft_setting_reject(setting, WEFT_WORDS_FORM);
	if (!weft_words_exclude(filter))
		return 0;
	/* This also lists the interfaces that are down. */
	if (weft_with_descriptors(getifaddrs(&all), -1))
		return weft_log_negative(-errno);
	for (const char *rest = filter; !ret && weft_words_take(&rest, word, sizeof(word));)
		if (!is_among(word, all) && !may_be_absent(word, filter, list, count))
			ret = weft_setting_reject(
				setting,
				"only this host's interfaces after a ^, and there is no \"%s\"",
				word);
	freeifaddrs(all);
	return ret;
}
