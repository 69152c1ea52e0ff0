/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Mailboxes. Registrations are scarce, so several share a chunk. None is given out twice, as its
 * last peer may still write to it: a chunk is freed when all its mailboxes have been retired.
 */
#include "prov/gni/gni.h"

#define LINE 64 /* The liveness word has one to itself. */
#define CHUNK_MAX 16

static gni_smsg_attr_t attr_of(const struct gni *gni, const struct gni_greeting *greeting)
{
	return (gni_smsg_attr_t){ .msg_type = GNI_SMSG_TYPE_MBOX_AUTO_RETRANSMIT,
				  .msg_buffer = gni_pointer(greeting->chunk.addr),
				  .buff_size = (uint32_t)(gni->mailbox_size - LINE),
				  .mem_hndl = greeting->chunk.handle,
				  .mbox_offset = greeting->offset + LINE,
				  .mbox_maxcredit = GNI_CREDITS,
				  .msg_maxsize = sizeof(uint64_t) + GNI_PAYLOAD_MAX };
}

int gni_mailboxes_open(struct gni *gni)
{
	gni_smsg_attr_t attr = attr_of(gni, &(struct gni_greeting){ 0 });
	unsigned int size = 0;
	int ret =
		gni_check(gni, "GNI_SmsgBufferSizeNeeded", GNI_SmsgBufferSizeNeeded(&attr, &size));

	gni->mailbox_size = LINE + ((size_t)size + LINE - 1) / LINE * LINE;
	return ret;
}

static void release(struct gni *gni, struct gni_chunk *chunk)
{
	if (!chunk || --chunk->users)
		return;
	gni_unmap(gni, &chunk->span);
	free(chunk);
}

void gni_mailboxes_close(struct gni *gni)
{
	release(gni, gni->chunk);
}

static int add_chunk(struct gni *gni)
{
	struct gni_chunk *chunk = calloc(1, sizeof(*chunk));
	int ret;

	if (!chunk)
		return -FI_ENOMEM;
	chunk->count = weft_min(gni->conns.count, CHUNK_MAX);
	chunk->span.len = chunk->count * gni->mailbox_size;
	chunk->users = 1;
	ret = gni_map(gni, &chunk->span, gni->rx_cq);
	if (ret)
		free(chunk);
	else
		gni->chunk = chunk;
	return ret;
}

int gni_mailbox_take(struct gni_conn *conn)
{
	struct gni *gni = gni_of_conn(conn);
	struct gni_greeting *own = &conn->datagram.out;
	int ret = gni->chunk ? 0 : add_chunk(gni);
	struct gni_chunk *chunk = gni->chunk;

	if (ret)
		return ret;
	conn->chunk = chunk;
	own->chunk = chunk->span;
	own->offset = (uint32_t)(chunk->given++ * gni->mailbox_size);
	conn->liveness = gni_pointer(chunk->span.addr + own->offset);
	*conn->liveness = own->id;
	if (chunk->given == chunk->count)
		gni->chunk = NULL;
	else
		chunk->users++;
	return 0;
}

int gni_mailbox_pair(struct gni_conn *conn, const struct gni_greeting *theirs)
{
	struct gni *gni = gni_of_conn(conn);
	gni_smsg_attr_t own = attr_of(gni, &conn->datagram.out), peer = attr_of(gni, theirs);
	int ret;

	if ((theirs->chunk.addr | theirs->offset) % LINE || theirs->index > GNI_ID_MAX)
		return weft_refuse(&gni->link.log, FI_EINVAL, "a peer's greeting is malformed");
	conn->peer_liveness = (struct gni_span){ theirs->chunk.handle,
						 theirs->chunk.addr + theirs->offset,
						 sizeof(uint64_t) };
	ret = gni_check(gni, "GNI_SmsgInit", GNI_SmsgInit(conn->datagram.ep, &own, &peer));
	if (!ret)
		ret = gni_check(gni, "GNI_EpSetEventData",
				GNI_EpSetEventData(conn->datagram.ep, conn->datagram.out.index,
						   theirs->index));
	conn->has_mailbox = !ret;
	return ret;
}

void gni_mailbox_retire(struct gni_conn *conn)
{
	release(gni_of_conn(conn), conn->chunk);
}
