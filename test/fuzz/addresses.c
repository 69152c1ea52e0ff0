/* SPDX-License-Identifier: BSD-2-Clause */
/* Addresses of every format: as bytes, as text, and as a node and a service. */
#include "test/fuzz/fuzz.h"
#include "util/av/av.h"

static const struct kind {
	const char *provider;
	uint32_t format;
} kinds[] = {
	{ "weft", FI_FORMAT_UNSPEC },
	{ "weft", FI_ADDR_STR },
	{ "shm", FI_FORMAT_UNSPEC },
	{ "shm", FI_ADDR_STR },
	{ "tcp", FI_SOCKADDR_IN },
	{ "tcp", FI_SOCKADDR_IN6 },
	{ "tcp", FI_ADDR_STR },
	{ "udp", FI_FORMAT_UNSPEC },
	{ "tcp;ofi_rxm", FI_FORMAT_UNSPEC },
	{ "udp;ofi_rxd", FI_ADDR_STR },
	{ "ofi_mrail", FI_FORMAT_UNSPEC },
};

static int ask(const struct kind *kind, const char *node, const char *service, uint64_t flags,
	       struct fi_info hints, struct fi_info **answers)
{
	hints.addr_format = kind->format;
	hints.fabric_attr = &(struct fi_fabric_attr){ .prov_name = (char *)kind->provider };
	return weft_core_getinfo(FUZZ_API, node, service, flags, &hints, WEFT_ABI_NEWEST, answers);
}

/* Domains are kept from one input to the next. NULL if this host lacks the address family. */
static struct fid_domain *domain_of(const struct kind *kind)
{
	static struct fid_domain *domains[WEFT_ARRAY_SIZE(kinds)];
	struct fid_domain **domain = &domains[kind - kinds];
	struct fid_fabric *fabric;
	struct fi_info *info;

	if (*domain || ask(kind, NULL, NULL, 0, (struct fi_info){ 0 }, &info))
		return *domain;
	require(!weft_core_fabric(info->fabric_attr, WEFT_ABI_NEWEST, &fabric, NULL));
	require(!fi_domain(fabric, info, domain, NULL));
	weft_info_free(info);
	return *domain;
}

static char *take_text_or_null(void)
{
	return take_byte() % 4 ? take_text() : NULL;
}

static void discover(const struct kind *kind)
{
	uint8_t has = take_byte();
	struct fi_info hints = { 0 }, *answers;
	char *node, *service, text[4096];

	if (has & 1)
		hints.src_addr = take_block(hints.src_addrlen = take_byte());
	if (has & 2)
		hints.dest_addr = take_block(hints.dest_addrlen = take_byte());
	node = take_text_or_null();
	service = take_text_or_null();
	if (!ask(kind, node, service, has & 4 ? FI_SOURCE : 0, hints, &answers)) {
		weft_core_tostr(text, sizeof(text), answers, FI_TYPE_INFO);
		weft_info_free(answers);
	}
	hints.addr_format = (uint32_t)take_below(20); /* Whatever the bytes are said to be. */
	if (has & 8)
		weft_core_tostr(text, sizeof(text), &hints, FI_TYPE_INFO);
	free(hints.src_addr);
	free(hints.dest_addr);
	free(node);
	free(service);
}

/* An address that was taken has a text, which names the same address. */
static void check_round_trip(struct fid_av *fid, fi_addr_t index)
{
	struct weft_av *av = weft_container_of(fid, struct weft_av, fid);
	char given[WEFT_ADDR_TEXT_MAX], text[WEFT_ADDR_TEXT_MAX], again[WEFT_ADDR_TEXT_MAX];
	size_t len = sizeof(given), text_len = sizeof(text);
	struct weft_query query = { .node = text };
	union weft_addr addr;

	if (index == FI_ADDR_NOTAVAIL)
		return;
	require(!fi_av_lookup(fid, index, given, &len) && len <= sizeof(given));
	require(fi_av_straddr(fid, given, text, &text_len) && text_len <= sizeof(text));
	require(!weft_notation_resolve(av->notation, &query, &addr));
	av->notation.format->print(&addr, again);
	require(!strcmp(text, again));
	fuzz_depths_reached++;
}

static fi_addr_t insert_bytes(struct fid_av *fid)
{
	struct weft_notation notation = weft_container_of(fid, struct weft_av, fid)->notation;
	void *addr = notation.is_text ? take_text() : take_block(notation.format->len);
	fi_addr_t index = FI_ADDR_NOTAVAIL;
	size_t len = take_byte();
	char *text = malloc(len);

	fi_av_insert(fid, notation.is_text ? (void *)&addr : addr, 1, &index, 0, NULL);
	fi_av_straddr(fid, addr, text, &len);
	free(text);
	free(addr);
	return index;
}

static fi_addr_t insert_names(struct fid_av *av)
{
	size_t nodes = 1 + take_below(2), services = 1 + take_below(2);
	fi_addr_t indices[4] = { FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL,
				 FI_ADDR_NOTAVAIL };
	char *node = take_text_or_null(), *service = take_text_or_null();

	fi_av_insertsym(av, node, nodes, service, services, indices, 0, NULL);
	free(node);
	free(service);
	return indices[nodes * services - 1];
}

void fuzz_addresses(void)
{
	const struct kind *kind = &take_one_of(kinds);
	size_t way = take_below(3);
	struct fid_av *av;

	if (!way) {
		discover(kind);
	} else if (domain_of(kind)) {
		require(!fi_av_open(domain_of(kind), &(struct fi_av_attr){ 0 }, &av, NULL));
		check_round_trip(av, way == 1 ? insert_bytes(av) : insert_names(av));
		require(!fi_close(&av->fid));
	}
}
