/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's mailbox, and the greetings that come to it from other network namespaces. */
#include "prov/shm/shm.h"

/* Map the sender's segment, and fill in the greeting from its pair block. */
static int open_mail(struct shm *shm, struct shm_greeting *greeting, struct shm_view *view,
		     pid_t *pid)
{
	const struct shm_pair *pair;
	int ret = shm_view_open_system_v(&shm->link.log, view, greeting->handle, pid);

	if (ret || (ret = shm_find_pair(&shm->link.log, view, greeting->index, &pair)))
		return ret;
	greeting->nonce = shm_load(&pair->nonce);
	greeting->peer_nonce = shm_load(&pair->peer_nonce);
	greeting->peer_index = shm_load(&pair->peer_index);
	/* The block may have passed to a connection with another peer since the word was posted. */
	if (greeting->kind != SHM_ANSWER && shm_load(&pair->peer_mailbox) != shm->contact.mailbox)
		return -FI_ECONNRESET;
	return 0;
}

/* Only a pair block tells which connection a word is for, so without one all with its sender fail.
 */
static void fail_initiators(struct shm *shm, uint64_t mailbox, int err)
{
	shm_for_each_conn(conn, shm)
		if (conn->segment->is_system_v && !conn->peer_pair && conn->peer.mailbox == mailbox)
			shm_fail_soon(conn, err);
}

static void take_mail(uint64_t word, void *arg)
{
	struct shm *shm = arg;
	struct shm_greeting greeting = shm_greeting_of_mail(word);
	uint64_t mailbox = shm_sender_of_mail(shm, word);
	struct shm_conn *conn = NULL;
	struct shm_view view = { 0 };
	pid_t pid = 0;
	int ret = greeting.kind > SHM_ANSWER ? 0 : open_mail(shm, &greeting, &view, &pid);
	bool is_short = ret && ret != -FI_ECONNRESET;

	if (greeting.kind == SHM_UNMAPPED || (is_short && greeting.kind == SHM_ANSWER))
		fail_initiators(shm, mailbox, ret ? ret : -FI_ECONNRESET);
	else if (is_short)
		shm_post(shm, mailbox, &(struct shm_greeting){ .kind = SHM_UNMAPPED });
	else if (!ret && (mailbox || greeting.kind == SHM_FAREWELL))
		conn = shm_take_greeting(shm, &greeting, mailbox, true);
	if (!conn) {
		shm_view_close(&view);
		return;
	}
	conn->setup.greeting = greeting;
	conn->view = view;
	conn->peer_pid = pid;
	conn->peer.mailbox = mailbox;
	shm_attach_view(conn);
}

void shm_read_mail(struct shm *shm)
{
	if (shm->mailbox)
		weft_mailbox_take(shm->mailbox, take_mail, shm);
}

static void mail_came(struct weft_watch *watch, uint32_t events)
{
	shm_read_mail(weft_container_of(watch, struct shm, mail));
}

/*
 * An endpoint can do without a mailbox. A name that follows from a port is not listed, since it
 * would mean another endpoint in each network namespace.
 */
void shm_open_mailbox(struct shm *shm)
{
	struct weft_link *link = &shm->link;
	uint64_t words[2];

	shm_mailbox_name(&shm->name, words);
	if (!link->may_start_thread ||
	    weft_mailbox_open(&link->log, link->is_repeatable || link->is_alone ? words : NULL,
			      &shm->mailbox))
		return;
	shm->mail = (struct weft_watch){ .fd = weft_mailbox_fd(shm->mailbox), .ready = mail_came };
	if (weft_loop_watch(link->loop, &shm->mail, EPOLLIN)) {
		weft_mailbox_close(shm->mailbox);
		shm->mailbox = NULL;
	} else {
		shm->contact.mailbox = weft_mailbox_id(shm->mailbox);
	}
}
