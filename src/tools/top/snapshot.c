/* SPDX-License-Identifier: BSD-2-Clause */
/* Reading a snapshot, which is input like any other. */
#include <stdlib.h>

#include "src/tools/top/survey.h"

static bool counts_fit(const struct snapshot_head *head)
{
	return head->link_count <= SNAPSHOT_LINKS_MAX && head->peer_count <= SNAPSHOT_PEERS_MAX &&
	       head->path_count <= SNAPSHOT_PATHS_MAX &&
	       head->entry_count <= SNAPSHOT_ENTRIES_MAX &&
	       head->address_count <= SNAPSHOT_ADDRESSES_MAX &&
	       head->prefix.len == sizeof(*head) + head->link_count * sizeof(struct snapshot_link) +
					   head->peer_count * sizeof(struct snapshot_peer) +
					   head->path_count * sizeof(struct snapshot_path) +
					   head->entry_count * sizeof(struct snapshot_entry) +
					   head->address_count * sizeof(union weft_addr);
}

static bool indices_fit(const struct snapshot *snapshot)
{
	const struct snapshot_head *head = snapshot->head;
	bool fit = true;

	for_each(peer, snapshot->peers, head->peer_count)
		fit &= peer->state < PEER_STATES &&
		       (peer->link < head->link_count || peer->link == UINT8_MAX);
	for_each(path, snapshot->paths, head->path_count)
		fit &= path->peer < head->peer_count && path->link < head->link_count;
	for_each(entry, snapshot->entries, head->entry_count)
		fit &= entry->kind < ENTRY_KINDS &&
		       (entry->peer < head->peer_count ||
			(entry->peer == NO_PEER && entry->kind <= ENTRY_PROBE));
	return fit;
}

static void clean(struct snapshot *snapshot)
{
	struct snapshot_head *head = snapshot->head;

	make_printable(head->host, sizeof(head->host));
	make_printable(head->program, sizeof(head->program));
	make_printable(head->provider, sizeof(head->provider));
	make_printable(head->rank.job, sizeof(head->rank.job));
	make_printable(head->mpi.name, sizeof(head->mpi.name));
	if (head->rank.size > JOB_SIZE_MAX)
		head->rank.size = -1;
	for_each(link, snapshot->links, head->link_count)
		make_printable(link->name, sizeof(link->name));
	for_each(path, snapshot->paths, head->path_count)
		make_printable(path->why, sizeof(path->why));
}

static int check(struct iovec bytes, struct snapshot *snapshot)
{
	const struct snapshot_prefix *prefix = bytes.iov_base;
	struct snapshot_head *head = bytes.iov_base;

	if (bytes.iov_len < sizeof(*prefix) || prefix->magic != SNAPSHOT_MAGIC)
		return EPROTO;
	if (prefix->version != SNAPSHOT_VERSION)
		return EPROTONOSUPPORT;
	if (prefix->err)
		return prefix->err == FI_EMFILE || prefix->err == FI_ENOMEM ? prefix->err : EPROTO;
	if (bytes.iov_len < sizeof(*head) || prefix->len != bytes.iov_len || !counts_fit(head))
		return EPROTO;
	*snapshot = (struct snapshot){ .head = head, .links = (void *)(head + 1) };
	snapshot->peers = (void *)(snapshot->links + head->link_count);
	snapshot->paths = (void *)(snapshot->peers + head->peer_count);
	snapshot->entries = (void *)(snapshot->paths + head->path_count);
	snapshot->addresses = (void *)(snapshot->entries + head->entry_count);
	return indices_fit(snapshot) ? 0 : EPROTO;
}

int snapshot_read(struct iovec bytes, struct snapshot *snapshot)
{
	int err = check(bytes, snapshot);

	if (err) {
		free(bytes.iov_base);
		*snapshot = (struct snapshot){ 0 };
	} else {
		clean(snapshot);
	}
	return err;
}

void snapshot_free(struct snapshot *snapshot)
{
	free(snapshot->head);
	*snapshot = (struct snapshot){ 0 };
}
