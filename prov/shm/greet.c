/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sending greetings. Each has a socket of its own, which is closed at once, or it is one word in
 * the peer's mailbox. That word has room only for what leads to the sender's pair block.
 */
#include <unistd.h>

#include <weft/descriptor.h>

#include "prov/shm/shm.h"

/* A word starts with the System V id, or a farewell's error and the end of a nonce. */
#define MAIL_ERROR_BITS (MAIL_INDEX_SHIFT - SHM_MAIL_NONCE_BITS)
#define MAIL_INDEX_SHIFT 31 /* The sender's index, or in a farewell the receiver's. */
#define MAIL_KIND_SHIFT 47  /* One more than the kind, so that no word is 0. */
#define MAIL_SENDER_SHIFT (64 - WEFT_MAILBOX_SHORT_BITS)

void shm_mailbox_name(const struct shm_name *name, uint64_t words[2])
{
	words[1] = (uint64_t)SHM_VERSION << 32;
	memcpy(words, name, sizeof(*name));
}

int shm_post(struct shm *shm, uint64_t mailbox, const struct shm_greeting *greeting)
{
	bool is_farewell = greeting->kind == SHM_FAREWELL;
	uint32_t farewell = (uint32_t)greeting->peer_nonce << MAIL_ERROR_BITS | greeting->err;
	uint64_t index = is_farewell ? greeting->peer_index : greeting->index;
	uint64_t start = (is_farewell ? farewell : (uint32_t)greeting->handle) & INT32_MAX;

	return weft_mailbox_post(shm->mailbox, mailbox,
				 shm->contact.mailbox << MAIL_SENDER_SHIFT |
					 (greeting->kind + UINT64_C(1)) << MAIL_KIND_SHIFT |
					 index << MAIL_INDEX_SHIFT | start);
}

struct shm_greeting shm_greeting_of_mail(uint64_t word)
{
	uint16_t index = (uint16_t)(word >> MAIL_INDEX_SHIFT);
	uint32_t start = word & INT32_MAX;

	return (struct shm_greeting){ .kind = (uint32_t)(word >> MAIL_KIND_SHIFT) % 8 - 1,
				      .err = start % (1U << MAIL_ERROR_BITS),
				      .peer_nonce = start >> MAIL_ERROR_BITS,
				      .index = index,
				      .peer_index = index,
				      .handle = (int32_t)start };
}

uint64_t shm_sender_of_mail(const struct shm *shm, uint64_t word)
{
	return weft_mailbox_complete_id(shm->mailbox, word >> MAIL_SENDER_SHIFT);
}

struct shm_greeting shm_greeting_from(const struct shm *shm, enum shm_greeting_kind kind)
{
	struct shm_greeting greeting;

	memset(&greeting, 0, sizeof(greeting)); /* Its padding travels too. */
	greeting.magic = SHM_MAGIC;
	greeting.version = SHM_VERSION;
	greeting.kind = kind;
	greeting.name = shm->name;
	return greeting;
}

int shm_greet(struct shm_conn *conn, enum shm_greeting_kind kind, int fd)
{
	struct shm *shm = shm_of(conn->channel.link);
	struct shm_greeting greeting = shm_greeting_from(shm, kind);
	int ret;

	greeting.index = shm_index_of(conn);
	greeting.nonce = conn->nonce;
	greeting.peer_index = conn->setup.greeting.index;
	greeting.peer_nonce = conn->setup.greeting.nonce;
	greeting.inode = conn->segment->inode;
	greeting.handle = conn->segment->handle;
	weft_loop_expect(shm->link.loop);
	if (conn->segment->is_system_v)
		return shm_post(shm, conn->peer.mailbox, &greeting);
	if (fd < 0 &&
	    (fd = shm_socket_dial(shm, &conn->setup.greeting.name, kind != SHM_ANSWER)) < 0)
		return fd;
	ret = shm_socket_send(shm, fd, &greeting, -1);
	if (ret == -FI_EAGAIN && kind != SHM_ANSWER &&
	    !shm_socket_receive(shm, fd, &greeting, NULL))
		ret = shm_error_in(conn, &greeting); /* It has refused before it could read. */
	/* A peer with a mailbox that we can see has our version, and is of our user. */
	if (ret || kind == SHM_ANSWER || (kind == SHM_HELLO && conn->peer.mailbox))
		close(fd);
	else
		shm_call_set(&shm->last_hello, fd, conn->id);
	return ret;
}

/* If it does not arrive, the initiator repeats its hello. */
void shm_bid_farewell(struct shm *shm, const struct shm_greeting *hello, uint64_t mailbox, int err)
{
	struct shm_greeting greeting = shm_greeting_from(shm, SHM_FAREWELL);
	int fd;

	greeting.err = (uint32_t)-err;
	greeting.peer_index = hello->index;
	greeting.peer_nonce = hello->nonce;
	if (mailbox) {
		shm_post(shm, mailbox, &greeting);
	} else if ((fd = shm_socket_dial(shm, &hello->name, false)) >= 0) {
		shm_socket_send(shm, fd, &greeting, -1);
		close(fd);
	}
}

void shm_farewell_for(const struct shm_conn *conn, int err)
{
	shm_bid_farewell(shm_of(conn->channel.link), &conn->setup.greeting,
			 conn->segment->is_system_v ? conn->peer.mailbox : 0, err);
}

int shm_error_in(struct shm_conn *conn, const struct shm_greeting *farewell)
{
	if (farewell->err == EMFILE)
		conn->channel.why = WEFT_PEER_AT_LIMIT;
	if (farewell->err == FI_EKEYREJECTED)
		conn->channel.why = "it does not have this endpoint's job key, or lack of one";
	if (farewell->err == ESHUTDOWN || farewell->err == EACCES || farewell->err == EMFILE ||
	    farewell->err == FI_EKEYREJECTED)
		return -(int)farewell->err;
	return -FI_ECONNRESET;
}
