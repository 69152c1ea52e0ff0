/* SPDX-License-Identifier: BSD-2-Clause */
/* The doctor's checks of the providers, the network, the limits and what RDMA needs. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include <rdma/fi_endpoint.h>
#include <weft/log.h>

#include "src/tools/info/info.h"
#include "src/tools/tool.h"

#define DESCRIPTORS_FEW 256
#define DESCRIPTORS_AMPLE 4096
#define LOCKED_AMPLE (UINT64_C(64) << 20)

static bool has_plugin;
static enum weft_verbs_state verbs_state;

static void report_skipped(const char *who, const char *why, void *any)
{
	if (strncmp(why, "skipped", strlen("skipped")) != 0)
		return;
	*(bool *)any = true;
	finding(LEVEL_WARNING, "Mend that, or take it off FI_PROVIDER_PATH.", "%s: %s", who, why);
}

void check_plugins(void)
{
	struct fi_info *providers = NULL;
	bool skipped = false;

	weft_core_explain(TOOL_API_VERSION, NULL, NULL, FI_PROV_ATTR_ONLY, NULL, WEFT_ABI_NEWEST,
			  &providers, report_skipped, &skipped);
	for (const struct fi_info *at = providers; at; at = at->next) {
		if (weft_provider_find(at->fabric_attr->prov_name))
			continue;
		has_plugin = true;
		finding(LEVEL_OK, NULL, "%s is loaded", at->fabric_attr->prov_name);
	}
	if (!has_plugin && !skipped)
		finding(LEVEL_OK, NULL, "none is in use");
	weft_info_free(providers);
}

static int open_endpoint(struct fi_info *info)
{
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_ep *ep;
	int ret = weft_core_fabric(info->fabric_attr, WEFT_ABI_NEWEST, &fabric, NULL);

	if (ret)
		return ret;
	ret = fi_domain(fabric, info, &domain, NULL);
	if (ret)
		goto close_fabric;
	ret = fi_endpoint(domain, info, &ep, NULL);
	if (!ret)
		fi_close(&ep->fid);
	fi_close(&domain->fid);
close_fabric:
	fi_close(&fabric->fid);
	return ret;
}

static void report_reach(const struct fi_info *info)
{
	const char *name = info->fabric_attr->prov_name;
	const char *links = weft_setting_text(&(struct weft_setting){ .name = "FI_WEFT_LINKS" });

	if (!(info->caps & FI_REMOTE_COMM))
		finding(LEVEL_WARNING,
			"For Open MPI or several hosts, unset FI_PROVIDER and FI_WEFT_LINKS, and have an interface up.",
			"%s, the first provider, opens one that reaches only this host", name);
	else if (!strcmp(name, "tcp") || (!strcmp(name, "weft") && !weft_words_allow(links, "shm")))
		finding(LEVEL_WARNING, "For shared memory, unset FI_PROVIDER and FI_WEFT_LINKS.",
			"%s, the first provider, opens one that uses TCP within this host too",
			name);
	else
		finding(LEVEL_OK, NULL, "%s, the first provider, opens one", name);
}

void check_endpoint(void)
{
	struct fi_info *hints = open_hints(), *info = NULL;
	int ret = weft_core_getinfo(TOOL_API_VERSION, NULL, NULL, 0, hints, WEFT_ABI_NEWEST, &info);

	if (ret)
		finding(LEVEL_ERROR, "Run weft-info with no options for each provider's reason.",
			"no provider is offered: %s", weft_strerror(ret));
	else if ((ret = open_endpoint(info)))
		finding(LEVEL_ERROR,
			"Run this again with FI_LOG_LEVEL=warn, which names what to change.",
			"%s cannot open one: %s", info->fabric_attr->prov_name, weft_strerror(ret));
	else
		report_reach(info);
	weft_info_free(info);
	weft_info_free(hints);
}

static void add_interface(struct weft_text *text, const struct weft_iface *iface)
{
	const union weft_sockaddr *sa = &iface->addr;
	char host[INET6_ADDRSTRLEN];

	if (sa->any.sa_family == AF_INET6)
		inet_ntop(AF_INET6, &sa->in6.sin6_addr, host, sizeof(host));
	else
		inet_ntop(AF_INET, &sa->in.sin_addr, host, sizeof(host));
	weft_text_add(text, "%s (%s)", iface->name, host);
}

static void report_interface(const struct weft_iface *list, size_t count,
			     const struct weft_iface *chosen)
{
	static const char *const kinds[] = {
		[WEFT_IFACE_DEFAULT_ROUTE] = "has the default route",
		[WEFT_IFACE_DEVICE] = "is a device with no default route",
		[WEFT_IFACE_VIRTUAL] = "is a bridge or a tunnel, which other hosts may not reach",
		[WEFT_IFACE_LINK_LOCAL] = "is link-local, so only hosts on that link reach it",
		[WEFT_IFACE_LOOPBACK] = "is loopback, so no other host reaches it",
	};
	bool by_setting = weft_setting_text(&(struct weft_setting){ .name = "FI_TCP_IFACE" });
	bool has_rival = false;
	char buf[2048];
	struct weft_text text = weft_text_start(buf, sizeof(buf));
	const char *lead = "; the others are ";

	add_interface(&text, chosen);
	weft_text_add(&text, " is tried first, as the best %s: it %s",
		      by_setting ? "that FI_TCP_IFACE allows" : "here", kinds[chosen->rank]);
	for (const struct weft_iface *iface = list; iface < list + count; iface++) {
		if (iface == chosen)
			continue;
		weft_text_add(&text, "%s", lead);
		add_interface(&text, iface);
		lead = ", ";
		has_rival |= iface->rank <= WEFT_IFACE_DEVICE &&
			     strcmp(iface->name, chosen->name) != 0;
	}
	if (chosen->rank > WEFT_IFACE_DEVICE)
		finding(LEVEL_WARNING,
			"For jobs on several hosts, set FI_TCP_IFACE to an interface that they share.",
			"%s", buf);
	else if (has_rival && !by_setting)
		finding(LEVEL_NOTE,
			"The others serve if it fails. If one of them is the faster network, set FI_TCP_IFACE to it.",
			"%s", buf);
	else
		finding(LEVEL_OK, NULL, "%s", buf);
}

void check_interface(void)
{
	const struct weft_iface *chosen;
	struct weft_iface *list;
	size_t count;
	int ret = weft_core_interfaces(&list, &count, &chosen);

	if (ret) {
		finding(LEVEL_ERROR, "Allow netlink sockets, and check ulimit -n.",
			"they cannot be listed: %s", weft_strerror(ret));
		return;
	}
	if (chosen)
		report_interface(list, count, chosen);
	else if (count)
		finding(LEVEL_ERROR, "Correct the FI_TCP_* settings.",
			"the settings leave tcp none to use");
	else
		finding(LEVEL_WARNING, "Bring one up. For one host, 'ip link set lo up' is enough.",
			"none is up and has an address, so only shared memory works");
	free(list);
}

void check_descriptors(void)
{
	struct rlimit limit = { 0 };
	enum level level = LEVEL_OK;
	const char *advice = NULL;

	getrlimit(RLIMIT_NOFILE, &limit);
	/* The library raises the soft limit as it needs. */
	if (limit.rlim_max < DESCRIPTORS_AMPLE) {
		level = limit.rlim_max < DESCRIPTORS_FEW ? LEVEL_WARNING : LEVEL_NOTE;
		advice =
			"For larger jobs, have the hard limit raised: nofile in limits.conf, or the container's.";
	}
	finding(level, advice,
		"Weft may open %" PRIu64 " (the hard limit; the soft one is %" PRIu64
		"), and each peer on tcp takes one",
		(uint64_t)limit.rlim_max, (uint64_t)limit.rlim_cur);
}

void check_locked_memory(void)
{
	struct rlimit limit = { 0 };
	uint64_t kib;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	kib = limit.rlim_cur >> 10;
	if (limit.rlim_cur == RLIM_INFINITY)
		finding(LEVEL_OK, NULL, "there is no limit");
	else if (weft_provider_find("verbs"))
		finding(limit.rlim_cur < LOCKED_AMPLE ? LEVEL_WARNING : LEVEL_NOTE,
			"Set 'ulimit -l unlimited', or memlock in limits.conf.",
			"the limit is %" PRIu64 " KiB, and verbs locks what it registers", kib);
	else if (has_plugin && limit.rlim_cur < LOCKED_AMPLE)
		finding(LEVEL_WARNING,
			"If it drives such a device, set 'ulimit -l unlimited', or memlock in limits.conf.",
			"the limit is %" PRIu64
			" KiB, and a plugin for an RDMA device locks what it registers",
			kib);
	else
		finding(LEVEL_OK, NULL,
			"the limit is %" PRIu64 " KiB, and only RDMA devices lock memory", kib);
}

void check_encryption(void)
{
	static const char *const scopes[] = {
		[WEFT_ENCRYPT_NO] = "nothing is encrypted, since FI_WEFT_ENCRYPT is no",
		[WEFT_ENCRYPT_YES] = "all network traffic is encrypted",
		[WEFT_ENCRYPT_AUTO] =
			"given a job key, tcp is encrypted to public addresses beyond the local network",
	};
	const char *value = weft_setting_text(&(struct weft_setting){ .name = "FI_WEFT_ENCRYPT" });
	uint64_t setting;
	char text[512];

	if (!value || !weft_setting_parse(WEFT_SETTING_BOOL_OR_AUTO, value, &setting))
		setting = WEFT_ENCRYPT_AUTO;
	if (setting == WEFT_ENCRYPT_NO)
		finding(LEVEL_OK, NULL, "%s", scopes[setting]);
	else if (weft_core_tls(text, sizeof(text)))
		finding(LEVEL_OK, NULL, "%s, by %s", scopes[setting], text);
	else
		finding(setting == WEFT_ENCRYPT_YES ? LEVEL_ERROR : LEVEL_NOTE,
			"Build Weft with OpenSSL 3 (libssl-dev), or connections that are to be encrypted fail.",
			"%s", text);
}

void check_verbs(void)
{
	const char *why;

	verbs_state = weft_core_verbs(&why);
	if (verbs_state == WEFT_VERBS_BROKEN)
		finding(LEVEL_WARNING,
			"Install libibverbs and librdmacm, and build Weft with their headers.",
			"this host has an RDMA device, but %s", why);
	else
		finding(LEVEL_OK, NULL, "%s", why ? why : "its module is loaded");
}

void check_cache(void)
{
	const char *why = weft_core_cache_why_off();

	if (!why)
		finding(LEVEL_OK, NULL, "registrations can be cached");
	else if (verbs_state == WEFT_VERBS_LOADED)
		finding(LEVEL_WARNING,
			"Mend that, or each long transfer registers its memory anew.",
			"the registration cache is off: %s", why);
	else
		finding(LEVEL_OK, NULL, "the registration cache is off, and not needed: %s", why);
}
