/* SPDX-License-Identifier: BSD-2-Clause */
/* The weft provider: the engine over the links of shm, verbs and tcp, preferred in that order. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <weft/layer.h>
#include <weft/net.h>

#define ADDR_MARK 'W'
#define ADDR_VERSION 3
#define SCHEME "fi_weft://"
#define FROM_SERVICE "?service"
#define VERBS_PART "?verbs="
#define SOCKET_PART_LEN offsetof(struct sockaddr_in6, sin6_scope_id)
#define PROTOCOL_WEFT (1U << 31 | ADDR_MARK)

/*
 * Each part is an address of that provider, or zeros if the endpoint lacks the link. But an address
 * that is not from a service always has the shm part, which is random and so serves as a secret.
 */
struct address {
	uint8_t mark, version;
	uint8_t from_service; /* It was worked out from a node and a service, not handed over. */
	uint8_t zero;
	uint8_t shm[12];
	uint8_t tcp[SOCKET_PART_LEN];
	uint8_t verbs[SOCKET_PART_LEN];
};

static const struct weft_setting links_setting = {
	.name = "FI_WEFT_LINKS",
	.help = "The links that the weft provider may use (shm, verbs, tcp), or with a leading ^ may not.",
};

static bool is_allowed(const char *link)
{
	return weft_words_allow(weft_setting_text(&links_setting), link);
}

static int check_link_settings(struct weft_query *query, const char *link)
{
	for (const struct weft_setting *const *at = weft_provider_find(link)->settings; *at; at++)
		if (is_allowed(link) &&
		    weft_settings_check((const struct weft_setting *[]){ *at, NULL }))
			return weft_query_decline(query, "%s is not valid", (*at)->name);
	return 0;
}

/* An endpoint does without verbs if verbs has no offer. A wrong setting must not cause that. */
static int check_verbs(struct weft_query *query)
{
	struct weft_query inner = { .lower = "verbs" };
	struct fi_info *offers = NULL;
	int ret;

	if (!weft_setting_text(&(struct weft_setting){ .name = "FI_VERBS_IFACE" }) ||
	    !is_allowed("verbs") || !is_allowed("tcp") || !weft_provider_find("verbs"))
		return 0;
	ret = weft_layer_offer(&inner, FI_EP_MSG, 0, &offers);
	weft_info_free(offers);
	if (ret != -FI_EINVAL)
		return 0;
	weft_query_decline(query, "%s", inner.why);
	return ret;
}

static int check_links(struct weft_query *query)
{
	if (!weft_words_among(weft_setting_text(&links_setting), "self shm verbs tcp") ||
	    !weft_words_are_clear(weft_setting_text(&links_setting)) ||
	    (!is_allowed("shm") && !is_allowed("tcp"))) {
		weft_query_decline(query, "%s is not valid", links_setting.name);
		return weft_setting_reject(
			&links_setting,
			"a list of shm, verbs and tcp that leaves shm, tcp or both");
	}
	if (check_link_settings(query, "shm") || check_link_settings(query, "tcp"))
		return -FI_EINVAL;
	return check_verbs(query);
}

static union weft_sockaddr socket_part(const uint8_t *bytes)
{
	union weft_sockaddr sa = { 0 };

	memcpy(&sa, bytes, SOCKET_PART_LEN);
	return sa;
}

static union weft_sockaddr tcp_part(const struct address *address)
{
	return socket_part(address->tcp);
}

static const char *normalize_socket_part(uint8_t *bytes)
{
	union weft_sockaddr sa = socket_part(bytes);
	union weft_addr part;
	const char *fault;

	if (weft_is_zero(bytes, SOCKET_PART_LEN))
		return NULL;
	fault = weft_addr_import(weft_sockaddr_format_of(&sa), &part, &sa, sizeof(sa));
	memcpy(bytes, &part, SOCKET_PART_LEN);
	return fault;
}

static const struct weft_addr_format *shm_format(void)
{
	return weft_provider_find("shm")->addr_format(NULL);
}

static const char *normalize(union weft_addr *addr)
{
	struct address *address = (struct address *)addr;
	const char *fault = NULL;
	union weft_addr part;

	if (address->mark != ADDR_MARK)
		return "it is not a weft address";
	if (address->version != ADDR_VERSION)
		return "it is from another version of Weft";
	if (!weft_is_zero(address->shm, sizeof(address->shm)))
		fault = weft_addr_import(shm_format(), &part, address->shm, sizeof(address->shm));
	fault = fault ? fault : normalize_socket_part(address->tcp);
	return fault ? fault : normalize_socket_part(address->verbs);
}

/* "fi_weft://HOST:PORT/ID", with the part of an absent link left empty, and then any verbs part. */
static void print(const union weft_addr *addr, char *text)
{
	const struct address *address = (const struct address *)addr;
	char shm[WEFT_ADDR_TEXT_MAX] = "://", tcp[WEFT_ADDR_TEXT_MAX] = "://";
	union weft_sockaddr sa = tcp_part(address), rdma = socket_part(address->verbs);
	char verbs[WEFT_ADDR_TEXT_MAX] = "://";
	union weft_addr part;

	if (!weft_addr_import(shm_format(), &part, address->shm, sizeof(address->shm)))
		shm_format()->print(&part, shm);
	if (sa.any.sa_family)
		weft_sockaddr_format_of(&sa)->print(&sa.addr, tcp);
	if (rdma.any.sa_family)
		weft_sockaddr_format_of(&rdma)->print(&rdma.addr, verbs);
	snprintf(text, WEFT_ADDR_TEXT_MAX, "fi_weft%.56s/%.24s%s%s%.53s", strstr(tcp, "://"),
		 strstr(shm, "://") + strlen("://"), address->from_service ? FROM_SERVICE : "",
		 rdma.any.sa_family ? VERBS_PART : "", strstr(verbs, "://") + strlen("://"));
}

/* A name that was handed over must be met exactly: its port may have passed to another process. */
static bool may_be_alias(const union weft_addr *addr)
{
	return ((const struct address *)addr)->from_service;
}

/* Both ends derive the shm part of a known port from its socket address, and so agree on it. */
static int name_by_service(struct address *address)
{
	char text[WEFT_ADDR_TEXT_MAX];
	struct weft_query query = { .service = text };
	union weft_sockaddr sa = tcp_part(address);
	struct fi_info *offer = NULL;
	int ret;

	if (!weft_sockaddr_port(&sa))
		return 0;
	address->from_service = true;
	/* A wildcard reads the same on every host, so it must not name an endpoint. */
	if (!is_allowed("shm") || weft_sockaddr_is_wildcard(&sa))
		return 0;
	weft_sockaddr_format_of(&sa)->print(&sa.addr, text);
	ret = weft_provider_find("shm")->offer(&query, &offer);
	if (!ret)
		memcpy(address->shm, offer->dest_addr, sizeof(address->shm));
	weft_info_free(offer);
	return ret;
}

static int resolve_socket(struct weft_query *query, uint8_t *part)
{
	union weft_sockaddr sa = { 0 }, six = { .any.sa_family = AF_INET6 };
	int ret = weft_sockaddr_format_of(&sa)->resolve(query, &sa.addr);

	if (ret)
		ret = weft_sockaddr_format_of(&six)->resolve(query, &sa.addr);
	memcpy(part, &sa, SOCKET_PART_LEN);
	return ret;
}

static bool is_printed(const struct weft_query *query)
{
	return query->node && !strncmp(query->node, SCHEME, strlen(SCHEME));
}

/* Read what print() wrote. An address with no ID is a node and a service. */
static int parse(struct weft_query *query, struct address *address)
{
	const char *host = query->node + strlen(SCHEME), *id = host + strcspn(host, "/");
	char text[WEFT_ADDR_TEXT_MAX];
	struct weft_query part = { .node = text, .flags = query->flags };
	union weft_addr shm = { 0 };
	int ret = 0;

	if (strlen(query->node) + strlen("fi_sockaddr") >= sizeof(text))
		return weft_query_decline(query, "that is too long for a weft address");
	snprintf(text, sizeof(text), "fi_sockaddr://%.*s", (int)(id - host), host);
	if (id != host)
		ret = resolve_socket(&part, address->tcp);
	if (!ret && *id && strcspn(id + 1, "?")) {
		snprintf(text, sizeof(text), "fi_shm://%.*s", (int)strcspn(id + 1, "?"), id + 1);
		ret = shm_format()->resolve(&part, &shm);
		memcpy(address->shm, &shm, sizeof(address->shm));
	}
	if (!ret && strstr(id, VERBS_PART)) {
		snprintf(text, sizeof(text), "fi_sockaddr://%s",
			 strstr(id, VERBS_PART) + strlen(VERBS_PART));
		ret = resolve_socket(&part, address->verbs);
	}
	address->from_service = !!strstr(id, FROM_SERVICE);
	if (ret)
		return weft_query_decline(query, "%s", part.why);
	return *id ? 0 : name_by_service(address);
}

static int resolve(struct weft_query *query, union weft_addr *addr)
{
	struct address *address = (struct address *)addr;
	int ret;

	*address = (struct address){ .mark = ADDR_MARK, .version = ADDR_VERSION };
	if (is_printed(query))
		return parse(query, address);
	ret = resolve_socket(query, address->tcp);
	return ret ? ret : name_by_service(address);
}

static const struct weft_addr_format format = { sizeof(format), sizeof(struct address), normalize,
						print,		may_be_alias,		resolve };

static const struct weft_addr_format *addr_format(const struct fi_info *info)
{
	return &format;
}

/* Put the query to tcp, and fill in the tcp parts from its best offer. */
static int ask_tcp(struct weft_query *query, struct address *src, struct address *dest)
{
	union weft_sockaddr source = tcp_part(src);
	struct weft_query inner = { .node = query->node,
				    .service = query->service,
				    .flags = query->flags };
	struct fi_info *offers = NULL;
	int ret;

	if (source.any.sa_family) {
		inner.src = &source;
		inner.src_len = sizeof(source);
	}
	ret = weft_provider_find("tcp")->offer(&inner, &offers);
	if (!ret)
		memcpy(src->tcp, offers->src_addr, weft_min(offers->src_addrlen, sizeof(src->tcp)));
	if (!ret && offers->dest_addr)
		memcpy(dest->tcp, offers->dest_addr,
		       weft_min(offers->dest_addrlen, sizeof(dest->tcp)));
	weft_info_free(offers);
	memcpy(query->why, inner.why, sizeof(query->why));
	return ret;
}

static int find_addresses(struct weft_query *query, struct address *src, struct address *dest)
{
	bool named = query->node || query->service;
	int ret = is_allowed("tcp") ?
			  ask_tcp(query, src, dest) :
			  weft_query_decline(query, "%s leaves tcp out", links_setting.name);

	/* A host with no network still has shm. */
	if (ret == -FI_ENODATA && !named && is_allowed("shm") && !tcp_part(src).any.sa_family)
		return 0;
	if (ret == -FI_ENODATA && !is_allowed("tcp"))
		return weft_query_decline(query, "that address needs tcp, which %s leaves out",
					  links_setting.name);
	return ret || !named ? ret : name_by_service(query->flags & FI_SOURCE ? src : dest);
}

static int offer(struct weft_query *query, struct fi_info **offers)
{
	struct address src = { .mark = ADDR_MARK, .version = ADDR_VERSION }, dest = src;
	bool has_dest = query->dest ||
			((query->node || query->service) && !(query->flags & FI_SOURCE));
	int ret = check_links(query);

	if (!ret)
		ret = weft_query_check_addresses(query, &format);
	if (ret)
		return ret;
	if (query->src)
		memcpy(&src, query->src, sizeof(src));
	if (query->dest)
		memcpy(&dest, query->dest, sizeof(dest));
	if (is_printed(query)) {
		struct address *named = query->flags & FI_SOURCE ? &src : &dest;

		ret = parse(query, named);
		query->node = NULL;
		query->service = NULL;
	}
	if (ret || (ret = find_addresses(query, &src, &dest)))
		return ret;
	*offers = weft_info_alloc();
	if (!*offers)
		return -FI_ENOMEM;
	weft_engine_describe(*offers);
	(*offers)->ep_attr->protocol = PROTOCOL_WEFT;
	if (!tcp_part(&src).any.sa_family) {
		(*offers)->caps &= ~FI_REMOTE_COMM;
		(*offers)->domain_attr->caps &= ~FI_REMOTE_COMM;
	}
	return weft_info_locate(*offers, "weft", "weft", &src, has_dest ? &dest : NULL,
				sizeof(src));
}

/* Return 1 or 0. A shortage is an error, or it would leave the endpoint on tcp for life. */
static int has_verbs(void)
{
	struct weft_query query = { .lower = "verbs" };
	struct fi_info *offers = NULL;
	int ret;

	if (!is_allowed("verbs") || !weft_provider_find("verbs"))
		return 0;
	ret = weft_layer_offer(&query, FI_EP_MSG, 0, &offers);
	weft_info_free(offers);
	return ret == -FI_ENOMEM || ret == -FI_EMFILE ? ret : !ret;
}

static void draw_random_part(struct address *name)
{
	char text[WEFT_ADDR_TEXT_MAX];
	union weft_addr shm = { 0 };
	uint64_t words[2];

	weft_random(words, sizeof(words));
	snprintf(text, sizeof(text), "%016" PRIx64 "%04x", words[0], (uint16_t)words[1]);
	shm_format()->resolve(&(struct weft_query){ .service = text }, &shm);
	memcpy(name->shm, &shm, sizeof(name->shm));
}

static int endpoint(struct weft_ep *ep)
{
	struct address *name = weft_ep_info(ep)->src_addr;
	struct weft_route routes[3];
	size_t count = 0;
	int ret = tcp_part(name).any.sa_family ? has_verbs() : 0;

	if (ret < 0)
		return weft_refuse(weft_ep_log(ep), -ret, "cannot look for an RDMA device: %s",
				   weft_strerror(-ret));
	if (!name->from_service && weft_is_zero(name->shm, sizeof(name->shm)))
		draw_random_part(name);
	if (is_allowed("shm"))
		routes[count++] = (struct weft_route){ .link = weft_provider_find("shm")->link,
						       .offset = offsetof(struct address, shm),
						       .len = sizeof(name->shm) };
	if (ret)
		routes[count++] = (struct weft_route){ .link = weft_provider_find("ofi_rxm")->link,
						       .offset = offsetof(struct address, verbs),
						       .len = sizeof(name->verbs),
						       .lower = "verbs" };
	if (tcp_part(name).any.sa_family)
		routes[count++] = (struct weft_route){ .link = weft_provider_find("tcp")->link,
						       .offset = offsetof(struct address, tcp),
						       .len = sizeof(name->tcp) };
	ret = weft_engine_open_private(ep, routes, count);
	/* A filter or a limit forbids shared memory for good, so the network has to do. */
	if ((ret == -EPERM || ret == -FI_ENOSYS || ret == -EFBIG) && count > 1 && is_allowed("shm"))
		ret = weft_engine_open_private(ep, routes + 1, count - 1);
	return ret;
}

static const struct weft_setting *const settings[] = { &links_setting, NULL };

extern const struct weft_provider weft_weft_provider;
const struct weft_provider weft_weft_provider = {
	.size = sizeof(struct weft_provider),
	.name = "weft",
	.settings = settings,
	.offer = offer,
	.addr_format = addr_format,
	.endpoint = endpoint,
	.has_firewall_addr = true,
};
