/* SPDX-License-Identifier: BSD-2-Clause */
/* Reading the rails and the policies. */
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>

#include <weft/descriptor.h>
#include <weft/net.h>

#include "prov/mrail/mrail.h"

#define SEPARATORS ", \t\r\n"
#define WORD_MAX 256
#define DEFAULT_CONFIG "16384:fixed,-1:striping"

static const struct weft_setting addr_setting = {
	.name = "FI_OFI_MRAIL_ADDR",
	.help = "The rails of ofi_mrail: up to 8 interfaces, domains, hosts or addresses.",
};
static const struct weft_setting old_addr_setting = {
	.name = "FI_OFI_MRAIL_ADDR_STRC",
	.help = "The old name of FI_OFI_MRAIL_ADDR.",
};
static const struct weft_setting config_setting = {
	.name = "FI_OFI_MRAIL_CONFIG",
	.help = "Up to 8 pairs of SIZE:POLICY, ascending. Each is for messages up to its size, and -1 "
		"is any. The policies are fixed, round-robin and striping. Unset: " DEFAULT_CONFIG
		".",
};
const struct weft_setting *const weft_mrail_settings[] = { &addr_setting, &old_addr_setting,
							   &config_setting, NULL };

/* Copy the next word of a list, and move past it. Return false at the end. */
static bool next_word(const char **list, char word[WORD_MAX])
{
	size_t len = strcspn(*list += strspn(*list, SEPARATORS), SEPARATORS);

	snprintf(word, WORD_MAX, "%.*s", (int)weft_min(len, WORD_MAX), *list);
	*list += len;
	return len;
}

static bool read_rule(struct mrail_config *config, char *word)
{
	static const char *const names[] = { "fixed", "round-robin round_robin", "striping" };
	char *policy = strchr(word, ':');
	uint64_t most = SIZE_MAX;

	if (!policy || !policy[1] || strchr(policy, '^') || config->rule_count == MRAIL_RULES_MAX)
		return false;
	*policy++ = '\0';
	if ((strcmp(word, "-1") != 0 && !weft_setting_parse(WEFT_SETTING_SIZE, word, &most)) ||
	    (config->rule_count && most <= config->rules[config->rule_count - 1].most))
		return false;
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(names); i++) {
		if (weft_words_among(policy, names[i])) {
			config->rules[config->rule_count].most = most;
			config->rules[config->rule_count++].policy = (enum mrail_policy)i;
			return true;
		}
	}
	return false;
}

static int read_rules(struct weft_query *query, struct mrail_config *config)
{
	const char *list = weft_setting_text(&config_setting);
	char word[WORD_MAX], typed[WORD_MAX];

	if (!list || !list[strspn(list, SEPARATORS)])
		list = DEFAULT_CONFIG;
	while (next_word(&list, word)) {
		memcpy(typed, word, sizeof(typed));
		if (read_rule(config, word))
			continue;
		weft_query_decline(query, "%s: \"%s\" is not valid", config_setting.name, typed);
		return weft_setting_reject(&config_setting,
					   "up to %d pairs of an ascending size, or -1, and fixed, "
					   "round-robin or striping, as in " DEFAULT_CONFIG
					   "; not \"%s\"",
					   MRAIL_RULES_MAX, typed);
	}
	return 0;
}

enum mrail_policy mrail_policy_for(const struct mrail_config *config, size_t len)
{
	size_t i = 0;

	while (i + 1 < config->rule_count && len > config->rules[i].most)
		i++;
	return config->rules[i].policy;
}

/* Find an interface's IPv4 address, or else an IPv6 one. Other settings' choices do not apply. */
static bool find_interface(const char *name, union weft_sockaddr *sa)
{
	struct ifaddrs *all;

	if (weft_with_descriptors(getifaddrs(&all), -1))
		return false;
	for (struct ifaddrs *at = all; at && sa->any.sa_family != AF_INET; at = at->ifa_next) {
		int family = at->ifa_addr && !strcmp(at->ifa_name, name) ? at->ifa_addr->sa_family :
									   0;

		if (family == AF_INET || (family == AF_INET6 && !sa->any.sa_family))
			weft_addr_import(weft_sockaddr_format_of(
						 (union weft_sockaddr *)at->ifa_addr),
					 &sa->addr, at->ifa_addr, sizeof(sa->in6));
	}
	freeifaddrs(all);
	return sa->any.sa_family;
}

/* Take the address of the query's first offer, or of the first whose domain is @domain. */
static int take_offer(struct mrail_config *config, struct weft_query *query, const char *domain)
{
	struct fi_info *offers = NULL, *at;
	int ret = weft_layer_offer(query, config->type, 0, &offers);

	for (at = offers; at && domain && strcmp(at->domain_attr->name, domain) != 0;)
		at = at->next;
	if (at && at != offers && !at->src_addr) {
		ret = weft_query_decline(query, "that domain has no address to open it by");
	} else if (!ret && at) {
		union weft_addr *rail = &config->rails[config->rail_count++];

		*rail = (union weft_addr){ 0 };
		weft_copy(rail, at->src_addr, at->src_addrlen);
	}
	weft_info_free(offers);
	return ret || at ? ret : -FI_ENODATA;
}

/* A name is looked up last, since that may take long. */
static int read_rail(struct mrail_config *config, const char *word, struct weft_query *query)
{
	union weft_sockaddr sa = { 0 };
	int ret;

	*query = (struct weft_query){ .lower = config->lower };
	if (find_interface(word, &sa)) {
		query->src = &sa;
		query->src_len = weft_sockaddr_len(&sa);
		ret = take_offer(config, query, NULL);
		query->src = NULL;
		return ret;
	}
	ret = strpbrk(word, ".:") ? -FI_ENODATA : take_offer(config, query, word);
	if (ret != -FI_ENODATA)
		return ret;
	*query = (struct weft_query){ .node = word, .flags = FI_SOURCE, .lower = config->lower };
	return take_offer(config, query, NULL);
}

static int read_rails(struct weft_query *query, struct mrail_config *config)
{
	const struct weft_setting *setting = weft_setting_text(&addr_setting) ? &addr_setting :
										&old_addr_setting;
	const char *list = weft_setting_text(setting);
	struct weft_query inner;
	char word[WORD_MAX];

	while (list && next_word(&list, word)) {
		int ret = config->rail_count < MRAIL_RAILS_MAX ?
				  read_rail(config, word, &inner) :
				  weft_query_decline(&inner, "it is one too many");

		if (ret == -FI_ENODATA) {
			weft_query_decline(query, "%s: \"%s\" is no rail: %s", setting->name, word,
					   inner.why);
			return weft_setting_reject(setting,
						   "up to %d interfaces or addresses of this host; "
						   "not \"%s\" (%s)",
						   MRAIL_RAILS_MAX, word, inner.why);
		}
		if (ret)
			return ret;
	}
	return config->rail_count ?
		       0 :
		       weft_query_decline(query, "%s names no rail", addr_setting.name);
}

/* Take the first type that is offered. A shortage must not decide: peers have to choose alike. */
static int choose_type(struct weft_query *query, struct mrail_config *config)
{
	static const enum fi_ep_type types[] = { FI_EP_MSG, FI_EP_DGRAM };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(types); i++) {
		struct fi_info *offers = NULL;
		int ret = weft_layer_offer(&(struct weft_query){ .lower = config->lower }, types[i],
					   0, &offers);

		weft_info_free(offers);
		config->type = types[i];
		if (!ret)
			return 0;
		if (ret == -FI_ENOMEM || ret == -FI_EMFILE) {
			weft_query_decline(query, "%s: %s", config->lower, weft_strerror(ret));
			return ret;
		}
	}
	config->type = FI_EP_RDM;
	return 0;
}

/* The lower name is a provider's, and may go on to say which layer is to run on it. */
static int choose_link(struct weft_query *query, struct mrail_config *config)
{
	const char *lower = query->lower ? query->lower : "tcp;ofi_rxm",
		   *layer = strchr(lower, ';');
	int ret = 0;

	snprintf(config->lower, sizeof(config->lower), "%.*s", (int)strcspn(lower, ";"), lower);
	if (layer)
		config->type = strcmp(layer, ";ofi_rxm") ? FI_EP_DGRAM : FI_EP_MSG;
	else
		ret = choose_type(query, config);
	if (!ret)
		config->link =
			weft_provider_find(config->type == FI_EP_MSG ? "ofi_rxm" : "ofi_rxd")->link;
	return ret;
}

static size_t local_rank(void)
{
	const char *rank = getenv("MPI_LOCALRANKID");

	rank = rank ? rank : getenv("OMPI_COMM_WORLD_LOCAL_RANK");
	return rank ? strtoul(rank, NULL, 10) : 0;
}

int mrail_read_config(struct weft_query *query, struct mrail_config *config)
{
	int ret;

	*config = (struct mrail_config){ 0 };
	if ((ret = choose_link(query, config)) || (ret = read_rails(query, config)))
		return ret;
	config->own_rail = local_rank() % weft_max(config->rail_count, 1);
	return read_rules(query, config);
}
