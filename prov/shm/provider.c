/* SPDX-License-Identifier: BSD-2-Clause */
/* The shm provider: the engine, held to the shm link. */
#include <stdio.h>
#include <stdlib.h>

#include "prov/shm/shm.h"

#define SCHEME "fi_shm://"

static const char *normalize(union weft_addr *addr)
{
	const struct shm_addr *shm = (const struct shm_addr *)addr;

	if (shm->mark != SHM_ADDR_MARK)
		return "it is not an shm address";
	return shm->version == SHM_ADDR_VERSION ? NULL : "it is from another version of Weft";
}

static void print(const union weft_addr *addr, char *text)
{
	const struct shm_addr *shm = (const struct shm_addr *)addr;

	text += snprintf(text, WEFT_ADDR_TEXT_MAX, SCHEME);
	for (size_t i = 0; i < sizeof(shm->id); i++)
		snprintf(text + 2 * i, 3, "%02x", shm->id[i]);
}

/* A name in the form that print() gives is the id itself. Any other is hashed. */
static struct shm_addr address_named(const char *name)
{
	static const char digits[] = "0123456789abcdef";
	uint64_t hashes[] = { weft_hash_bytes(name, strlen(name), 1),
			      weft_hash_bytes(name, strlen(name), 2) };
	struct shm_addr addr = { SHM_ADDR_MARK, SHM_ADDR_VERSION, { 0 } };

	memcpy(addr.id, hashes, sizeof(addr.id));
	if (strspn(name, digits) != 2 * sizeof(addr.id) || name[2 * sizeof(addr.id)])
		return addr;
	for (size_t i = 0; i < sizeof(addr.id); i++)
		addr.id[i] =
			(uint8_t)strtoul((char[]){ name[2 * i], name[2 * i + 1], '\0' }, NULL, 16);
	return addr;
}

/* There is one host, so a service names an endpoint by itself. "0" means any, as for a port. */
static const char *name_in(const struct weft_query *query)
{
	static const char *const schemes[] = { SCHEME, "fi_ns://" }; /* As in fi_shm(7). */

	if (query->service)
		return strcmp(query->service, "0") != 0 ? query->service : NULL;
	for (size_t i = 0; query->node && i < WEFT_ARRAY_SIZE(schemes); i++)
		if (!strncmp(query->node, schemes[i], strlen(schemes[i])))
			return query->node + strlen(schemes[i]);
	return NULL;
}

static int resolve(struct weft_query *query, union weft_addr *addr)
{
	const char *name = name_in(query);

	if (!name)
		return weft_query_decline(query,
					  "an shm address needs a service, or " SCHEME "NAME");
	*(struct shm_addr *)addr = address_named(name);
	return 0;
}

static const struct weft_addr_format format = {
	.size = sizeof(format),
	.len = sizeof(struct shm_addr),
	.normalize = normalize,
	.print = print,
	.resolve = resolve,
};

static const struct weft_addr_format *addr_format(const struct fi_info *info)
{
	return &format;
}

static void describe(struct fi_info *info)
{
	weft_engine_describe(info);
	info->ep_attr->protocol = FI_PROTO_SHM;
}

static int offer(struct weft_query *query, struct fi_info **offers)
{
	return weft_local_offer(query, "shm", &format, describe, offers);
}

static const struct weft_setting *const settings[] = { &weft_shm_disable_cma, NULL };

extern const struct weft_provider weft_shm_provider;
const struct weft_provider weft_shm_provider = {
	.size = sizeof(struct weft_provider),
	.name = "shm",
	.settings = settings,
	.link = &weft_shm_link,
	.offer = offer,
	.addr_format = addr_format,
	.endpoint = weft_engine_endpoint,
	.has_text_addresses = true,
};
