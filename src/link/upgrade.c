/* SPDX-License-Identifier: BSD-2-Clause */
/* Which faster links an endpoint of tcp, rxm or rxd has beside its own, and when. */
#include <weft/net.h>

#include "src/engine/engine.h"
#include "src/engine/process.h"
#include "util/base/words.h"

static const char *variable(const char *name)
{
	return weft_setting_text(&(struct weft_setting){ .name = name });
}

/* A user who leaves out the provider that picks links has asked for one link alone. */
static int is_wanted(uint64_t *wanted)
{
	if (weft_setting_text(&weft_upgrade_setting))
		return weft_setting_number(&weft_upgrade_setting, wanted);
	*wanted = variable("WEFT_RUN") && weft_filter_allows(variable("FI_PROVIDER"), "weft");
	return 0;
}

static const struct weft_link_ops *link_if_allowed(const char *name)
{
	return weft_words_allow(variable("FI_WEFT_LINKS"), name) ? weft_provider_find(name)->link :
								   NULL;
}

/* A range may have only one port for each endpoint, and a layer over tcp has taken that. */
static bool gains_from_tcp(const char *lower)
{
	if (lower && !strcmp(lower, "tcp"))
		return !variable("FI_TCP_PORT_LOW_RANGE") && !variable("FI_TCP_PORT_HIGH_RANGE");
	return lower && !strcmp(lower, "udp");
}

int weft_engine_endpoint_upgradable(struct weft_ep *ep)
{
	const struct weft_provider *provider = ep->fabric->provider;
	struct weft_route route = { .link = provider->link,
				    .len = ep->notation.format->len,
				    .lower = provider->lower };
	struct engine_links links = { .routes = &route, .count = 1 };
	uint64_t wanted;
	int ret = is_wanted(&wanted);

	if (ret)
		return ret;
	if (wanted && ep->kind == WEFT_EP_ADDRESSED && !ep->fabric->object.is_lower &&
	    ep->notation.format == weft_sockaddr_format(ep->info)) {
		links.local_upgrade = link_if_allowed("shm");
		if (gains_from_tcp(provider->lower))
			links.socket_upgrade = link_if_allowed("tcp");
	}
	return engine_open(ep, &links);
}
