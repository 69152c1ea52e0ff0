/* SPDX-License-Identifier: BSD-2-Clause */
/* Named address vectors, each in a shared memory segment. */
#include <string.h>
#include <sys/shm.h>

#include "util/av/av.h"
#include "util/base/base.h"

/* Raise the version with any change to table.h, or to the layout below after id and version. */
#define SHARE_VERSION 3
#define CAPACITY_MIN ((size_t)1 << 20)

struct weft_av_share {
	uint64_t id[2]; /* A hash of the names of the provider, the domain and the vector. */
	uint32_t version;
	uint32_t capacity;
	pthread_mutex_t mutex;
	uint32_t table[];
};

static struct weft_av_table *table_of(struct weft_av_share *share)
{
	return (void *)share->table;
}

static void init_share(void *segment, void *arg)
{
	struct weft_av_share *share = segment;
	const struct weft_av *av = arg;

	weft_segment_init_mutex(&share->mutex);
	share->version = SHARE_VERSION;
	share->capacity = (uint32_t)av->capacity;
	table_of(share)->addr_len = (uint32_t)av->notation.format->len;
}

int weft_av_share_open(struct weft_av *av, const char *domain_name, const struct fi_av_attr *attr)
{
	const char *names[] = { av->object.log.provider, domain_name, attr->name };
	struct weft_segment_attr wanted = { .id = { 1, 2 }, .init = init_share, .arg = av };
	size_t addr_len = av->notation.format->len;
	const struct weft_log *log = &av->object.log;
	void *segment;
	int ret;

	for (size_t i = 0; i < 2 * WEFT_ARRAY_SIZE(names); i++)
		wanted.id[i % 2] =
			weft_hash_bytes(names[i / 2], strlen(names[i / 2]), wanted.id[i % 2]);
	av->capacity = CAPACITY_MIN;
	while (av->capacity < weft_min(attr->count, WEFT_AV_SLOTS_MAX))
		av->capacity *= 2;
	if (!(attr->flags & FI_READ))
		wanted.size = sizeof(*av->share) + weft_av_table_bytes(addr_len, av->capacity);
	ret = weft_segment_open(&wanted, &segment);
	if (ret == -FI_ENOENT)
		return weft_refuse(log, FI_ENOENT, "no process has a vector \"%s\"", attr->name);
	if (ret)
		return weft_refuse(log, -ret, "the vector \"%s\" needs a System V segment: %s",
				   attr->name, weft_strerror(ret));
	av->share = segment;
	av->share_mutex = &av->share->mutex;
	av->table = table_of(av->share);
	av->capacity = av->share->capacity;
	if (av->share->version == SHARE_VERSION && av->table->addr_len == addr_len)
		return 0;
	shmdt(av->share);
	return weft_refuse(
		log, FI_EINVAL,
		"the vector \"%s\" has another address format, or is from another version of Weft",
		attr->name);
}
