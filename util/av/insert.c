/* SPDX-License-Identifier: BSD-2-Clause */
/* Inserting addresses from a list, a name or a range of names, with results at once or later. */
#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/av/av.h"
#include "util/queue/eq.h"

#define DIGITS_MAX 18

/* One insert call. Source gives each address in turn, or an error with the reason in the query. */
struct batch {
	struct weft_av *av;
	size_t count;
	int (*source)(struct batch *batch, size_t index, struct weft_query *query,
		      union weft_addr *addr);
	const char *bytes, *node, *service;
	size_t service_count;
};

static void report_failure(const struct batch *batch, size_t index, void *context, int ret,
			   const char *why)
{
	struct weft_av *av = batch->av;
	/* Without memory, the count in the last event still shows the failure. */
	struct eq_event *room = av->flags & FI_EVENT ? weft_eq_reserve() : NULL;

	weft_log_warn(&av->object.log, "cannot insert an address: %s", why);
	if (room)
		weft_eq_push_error(av->eq, room,
				   &(struct fi_eq_entry){ &av->fid.fid, context, index },
				   &(struct weft_error){ .err = -ret, .cause = why });
}

static int check_batch(const struct batch *batch, const fi_addr_t *indices, uint64_t flags)
{
	const struct weft_log *log = &batch->av->object.log;
	bool later = batch->av->flags & FI_EVENT;

	if (weft_check_flags(log, "this insert", flags,
			     FI_AV_USER_ID | WEFT_HARMLESS_FLAGS | batch->av->insert_flags |
				     (later ? 0 : FI_SYNC_ERR)))
		return -FI_EBADFLAGS;
	if (later && !batch->av->eq)
		return weft_refuse(log, FI_ENOEQ, "a vector with FI_EVENT needs an event queue");
	if (batch->count && flags & FI_AV_USER_ID && !indices)
		return weft_refuse_null(log, "fi_av_insert", "fi_addr, with FI_AV_USER_ID,");
	if (batch->count > INT32_MAX)
		return weft_refuse(log, FI_EINVAL, "too many addresses for one call");
	return 0;
}

static int insert_batch(struct batch *batch, fi_addr_t *indices, uint64_t flags, void *context)
{
	struct weft_av *av = batch->av;
	int ret = check_batch(batch, indices, flags), inserted = 0;
	struct eq_event *room = NULL;

	if (ret || (flags & FI_AV_USER_ID && (ret = weft_av_allow_user_ids(av))))
		return ret;
	if (av->flags & FI_EVENT && !(room = weft_eq_reserve()))
		return -FI_ENOMEM;
	for (size_t i = 0; i < batch->count; i++) {
		const fi_addr_t *user_id = flags & FI_AV_USER_ID ? &indices[i] : NULL;
		fi_addr_t index = FI_ADDR_NOTAVAIL;
		struct weft_query query = { 0 };
		union weft_addr addr;

		ret = batch->source(batch, i, &query, &addr) ?
			      -FI_EINVAL :
			      weft_av_add(av, &addr, user_id, flags & WEFT_FIREWALL_ADDR, &index,
					  &query);
		inserted += !ret;
		if (indices)
			indices[i] = index;
		if (flags & FI_SYNC_ERR && context)
			((int *)context)[i] = -ret;
		if (ret)
			report_failure(batch, i, context, ret, query.why);
	}
	if (!room)
		return inserted;
	weft_eq_push(av->eq, room, FI_AV_COMPLETE,
		     &(struct fi_eq_entry){ &av->fid.fid, context, (uint64_t)inserted });
	return 0;
}

static int from_bytes(struct batch *batch, size_t index, struct weft_query *query,
		      union weft_addr *addr)
{
	size_t len = batch->av->notation.format->len;

	return weft_notation_read(batch->av->notation, batch->bytes + index * len, len, query,
				  addr);
}

static int from_pointers(struct batch *batch, size_t index, struct weft_query *query,
			 union weft_addr *addr)
{
	const char *text = ((const char *const *)(const void *)batch->bytes)[index];

	return weft_notation_read(batch->av->notation, text, WEFT_NAME_MAX, query, addr);
}

static int from_strings(struct batch *batch, size_t index, struct weft_query *query,
			union weft_addr *addr)
{
	const char *text = batch->bytes;

	batch->bytes += strnlen(text, WEFT_NAME_MAX) + 1;
	return weft_notation_read(batch->av->notation, text, WEFT_NAME_MAX, query, addr);
}

/*
 * fi_av(3) asks for pointers to the strings, but programs also pass what fi_getname() gave them,
 * end to end. A pointer has a zero among its eight bytes, and an address is longer than that.
 */
static bool are_strings(const char *bytes)
{
	return strnlen(bytes, sizeof(uint64_t)) == sizeof(uint64_t);
}

int weft_av_insert(struct fid_av *fid, const void *addrs, size_t count, fi_addr_t *indices,
		   uint64_t flags, void *context)
{
	struct batch batch = { .av = weft_container_of(fid, struct weft_av, fid),
			       .count = count,
			       .source = from_bytes,
			       .bytes = addrs };

	if (count && !addrs)
		return weft_refuse_null(&batch.av->object.log, "fi_av_insert", "addr");
	if (count && batch.av->notation.is_text)
		batch.source = are_strings(addrs) ? from_strings : from_pointers;
	return insert_batch(&batch, indices, flags, context);
}

static bool step_ip_address(int family, const char *first, size_t step, char *text)
{
	uint8_t bytes[sizeof(struct in6_addr)];

	if (inet_pton(family, first, bytes) != 1)
		return false;
	for (size_t i = family == AF_INET ? sizeof(struct in_addr) : sizeof(bytes); i--;) {
		step += bytes[i];
		bytes[i] = (uint8_t)step;
		step >>= 8;
	}
	return inet_ntop(family, bytes, text, WEFT_NAME_MAX);
}

/* The name @step places after @first: by its value if it is an IP address, else by its suffix. */
static const char *step_name(const char *first, size_t step, char *text)
{
	size_t len, stem;

	if (!step || !first)
		return first;
	if (step_ip_address(AF_INET, first, step, text) ||
	    step_ip_address(AF_INET6, first, step, text))
		return text;
	stem = len = strlen(first);
	while (stem && len - stem < DIGITS_MAX && isdigit((unsigned char)first[stem - 1]))
		stem--;
	snprintf(text, WEFT_NAME_MAX, "%.*s%0*llu", (int)stem, first, (int)(len - stem),
		 strtoull(first + stem, NULL, 10) + step);
	return text;
}

static int from_names(struct batch *batch, size_t index, struct weft_query *query,
		      union weft_addr *addr)
{
	char node[WEFT_NAME_MAX], service[WEFT_NAME_MAX];
	int ret;

	query->node = step_name(batch->node, index / batch->service_count, node);
	query->service = step_name(batch->service, index % batch->service_count, service);
	ret = weft_notation_resolve(batch->av->notation, query, addr);
	query->node = NULL;
	query->service = NULL;
	return ret;
}

static bool can_step(const char *name, size_t count)
{
	size_t len = name ? strnlen(name, WEFT_NAME_MAX) : 0;
	char text[WEFT_NAME_MAX];

	return len < WEFT_NAME_MAX - DIGITS_MAX &&
	       (count <= 1 || (len && (isdigit((unsigned char)name[len - 1]) ||
				       step_ip_address(AF_INET6, name, 0, text))));
}

int weft_av_insertsym(struct fid_av *fid, const char *node, size_t node_count, const char *service,
		      size_t service_count, fi_addr_t *indices, uint64_t flags, void *context)
{
	struct batch batch = { .av = weft_container_of(fid, struct weft_av, fid),
			       .source = from_names,
			       .node = node,
			       .service = service,
			       .service_count = service_count };
	const struct weft_log *log = &batch.av->object.log;

	if (!node && !service)
		return weft_refuse(log, FI_EINVAL, "an insert needs a node or a service");
	if (!can_step(node, node_count) || !can_step(service, service_count))
		return weft_refuse(
			log, FI_EINVAL,
			"a name must be under 1000 bytes, and end in a number to begin a range");
	if (__builtin_mul_overflow(node_count, service_count, &batch.count))
		batch.count = SIZE_MAX;
	return insert_batch(&batch, indices, flags, context);
}

int weft_av_insertsvc(struct fid_av *fid, const char *node, const char *service, fi_addr_t *index,
		      uint64_t flags, void *context)
{
	return weft_av_insertsym(fid, node, 1, service, 1, index, flags, context);
}
