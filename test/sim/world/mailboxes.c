/* SPDX-License-Identifier: BSD-2-Clause */
/* Mailboxes, by their contract in weft/mailbox.h. The real ones need a thread in each process. */
#include <unistd.h>

#include <weft/mailbox.h>

#include "test/sim/world/world.h"

#define WORDS_MAX 30

struct weft_mailbox {
	struct object object;
	struct weft_list node;
	uint64_t id, name[2], words[WORDS_MAX];
	size_t count;
	int fd;
	bool is_stopped;
};

static struct weft_list mailboxes = { &mailboxes, &mailboxes };
static uint64_t last_id, stopped[1024];

static struct weft_mailbox *mailbox_of(struct weft_list *node)
{
	return weft_container_of(node, struct weft_mailbox, node);
}

static struct weft_mailbox *find(uint64_t id)
{
	weft_list_for_each(node, &mailboxes)
		if (mailbox_of(node)->id == id)
			return mailbox_of(node);
	return NULL;
}

static void release(struct object *object)
{
	struct weft_mailbox *mailbox = weft_container_of(object, struct weft_mailbox, object);

	weft_list_unlink(&mailbox->node);
	sim_free(mailbox);
}

WRAP(int, weft_mailbox_open, const struct weft_log *log, const uint64_t name[2],
     struct weft_mailbox **opened)
{
	struct weft_mailbox *mailbox = sim_alloc(sizeof(*mailbox));

	mailbox->object.release = release;
	mailbox->fd = descriptor_open_on(&mailbox->object);
	if (mailbox->fd < 0) {
		sim_free(mailbox);
		return -FI_ENOMEM;
	}
	mailbox->id = ++last_id;
	if (name)
		memcpy(mailbox->name, name, sizeof(mailbox->name));
	weft_list_append(&mailboxes, &mailbox->node);
	*opened = mailbox;
	return 0;
}

WRAP(void, weft_mailbox_close, struct weft_mailbox *mailbox)
{
	close(mailbox->fd);
}

WRAP(int, weft_mailbox_fd, const struct weft_mailbox *mailbox)
{
	return mailbox->fd;
}

WRAP(uint64_t, weft_mailbox_id, const struct weft_mailbox *mailbox)
{
	return mailbox->id;
}

WRAP(uint64_t, weft_mailbox_find, const struct weft_mailbox *own, const uint64_t name[2])
{
	weft_list_for_each(node, &mailboxes)
		if (!mailbox_of(node)->is_stopped &&
		    !memcmp(mailbox_of(node)->name, name, sizeof(own->name)))
			return mailbox_of(node)->id;
	return 0;
}

WRAP(bool, weft_mailbox_is_open, const struct weft_mailbox *own, uint64_t id)
{
	return find(id);
}

WRAP(uint64_t, weft_mailbox_complete_id, const struct weft_mailbox *own, uint64_t low_bits)
{
	weft_list_for_each(node, &mailboxes)
		if (mailbox_of(node)->id % (1U << WEFT_MAILBOX_SHORT_BITS) == low_bits)
			return mailbox_of(node)->id;
	return 0;
}

WRAP(bool, weft_mailbox_was_stopped, const struct weft_mailbox *own, uint64_t id)
{
	return id && stopped[id % WEFT_ARRAY_SIZE(stopped)] == id;
}

WRAP(void, weft_mailbox_wake, struct weft_mailbox *own, uint64_t id)
{
	if (find(id))
		descriptor_set(find(id)->fd, true);
}

WRAP(int, weft_mailbox_post, struct weft_mailbox *own, uint64_t id, uint64_t word)
{
	struct weft_mailbox *mailbox;

	process_may_be_preempted();
	mailbox = find(id);
	if (!mailbox || mailbox->is_stopped)
		return -FI_ECONNREFUSED;
	if (mailbox->count >= weft_min(machine.backlog, WORDS_MAX))
		return -FI_EAGAIN;
	mailbox->words[mailbox->count++] = word;
	descriptor_set(mailbox->fd, true);
	return 0;
}

WRAP(void, weft_mailbox_take, struct weft_mailbox *mailbox, void (*visit)(uint64_t word, void *arg),
     void *arg)
{
	struct weft_mailbox taken = *mailbox;

	descriptor_set(mailbox->fd, false);
	mailbox->count = 0;
	while (taken.count) {
		uint64_t *word = &taken.words[draw(taken.count)];

		visit(*word, arg);
		*word = taken.words[--taken.count];
	}
}

WRAP(void, weft_mailbox_stop, struct weft_mailbox *mailbox)
{
	mailbox->is_stopped = true;
	stopped[mailbox->id % WEFT_ARRAY_SIZE(stopped)] = mailbox->id;
}
