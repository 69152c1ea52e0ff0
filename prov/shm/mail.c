/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's mailbox, and the greetings that come to it from other network namespaces. */
#include "prov/shm/shm.h"

/* Map the sender's segment, and fill in the greeting from its pair block. Return its mailbox. */
static uint64_t open_mail(struct shm *shm, struct shm_greeting *greeting, struct shm_view *view,
			  pid_t *pid)
{
	const struct shm_pair *pair;

	if (shm_view_open_system_v(&shm->link.log, view, greeting->handle, pid) ||
	    shm_find_pair(&shm->link.log, view, greeting->index, &pair))
		return 0;
	greeting->nonce = shm_load(&pair->nonce);
	greeting->peer_nonce = shm_load(&pair->peer_nonce);
	greeting->peer_index = shm_load(&pair->peer_index);
	/* The block may have passed to a connection with another peer since the word was posted. */
	if (greeting->kind != SHM_ANSWER && shm_load(&pair->peer_mailbox) != shm->contact.mailbox)
		return 0;
	return pair->contact.mailbox;
}

static void take_mail(uint64_t word, void *arg)
{
	struct shm_greeting greeting = shm_greeting_of_mail(word);
	struct shm_conn *conn = NULL;
	struct shm_view view = { 0 };
	uint64_t mailbox = 0;
	pid_t pid = 0;

	if (greeting.kind == SHM_FAREWELL || (mailbox = open_mail(arg, &greeting, &view, &pid)))
		conn = shm_take_greeting(arg, &greeting, mailbox, true);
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

static void mail_came(struct weft_watch *watch, uint32_t events)
{
	struct shm *shm = weft_container_of(watch, struct shm, mail);

	weft_mailbox_take(shm->mailbox, take_mail, shm);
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
