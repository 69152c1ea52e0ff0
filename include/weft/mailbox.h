/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Mailboxes, by which one user's processes find and wake each other, and notice each other's death.
 * They need share only an IPC namespace. No file or System V object outlives them.
 *
 * There is room for 8,192 processes and 16,384 mailboxes, of which about 100 may have one name.
 * A process has one more thread, which sleeps, while it has a mailbox. Any process of the user can
 * write anything to a mailbox: check each word as you would bytes from a socket.
 *
 * Context: any thread. For one mailbox, the caller serializes taking, stopping and closing. In a
 * forked child, those three do nothing to a mailbox of the parent.
 */
#ifndef WEFT_MAILBOX_H
#define WEFT_MAILBOX_H

#include <weft/log.h>

#define WEFT_MAILBOX_SHORT_BITS 14 /* No two open mailboxes have these low bits of an id alike. */

struct weft_mailbox;

/**
 * weft_mailbox_open() - Open a mailbox.
 * @name: what weft_mailbox_find() finds it by. With NULL, it is reached only by its id.
 *
 * Return: 0, or an error that is logged only at the info level, since callers do without.
 */
WEFT_API int weft_mailbox_open(const struct weft_log *log, const uint64_t name[2],
			       struct weft_mailbox **mailbox);

/** weft_mailbox_close() - Close a mailbox, and drop the words that were not taken. */
WEFT_API void weft_mailbox_close(struct weft_mailbox *mailbox);

/** weft_mailbox_fd() - Return the mailbox's eventfd, which a post or a wake makes readable. */
WEFT_API int weft_mailbox_fd(const struct weft_mailbox *mailbox);

/** weft_mailbox_id() - Return the id of this opening. It has 35 random bits, and is never 0. */
WEFT_API uint64_t weft_mailbox_id(const struct weft_mailbox *mailbox);

/**
 * weft_mailbox_find() - Look for a mailbox by its name, in constant time and with no system call.
 *
 * Return: the id of one that is open and not stopped, or 0.
 */
WEFT_API uint64_t weft_mailbox_find(const struct weft_mailbox *own, const uint64_t name[2]);

/**
 * weft_mailbox_is_open() - Tell whether any number is an open mailbox's id, with no system call.
 *
 * A mailbox closes as its process dies or execs, even if a forked child lives on. It stays open
 * while its process is stopped, and if only some of the threads have exited.
 */
WEFT_API bool weft_mailbox_is_open(const struct weft_mailbox *own, uint64_t id);

/** weft_mailbox_complete_id() - Return the id of the open mailbox with these low bits, or 0. */
WEFT_API uint64_t weft_mailbox_complete_id(const struct weft_mailbox *own, uint64_t low_bits);

/**
 * weft_mailbox_was_stopped() - Tell whether @id was stopped or closed, and has not just died.
 *
 * This is remembered until another mailbox happens to take its place among 32,768.
 */
WEFT_API bool weft_mailbox_was_stopped(const struct weft_mailbox *own, uint64_t id);

/**
 * weft_mailbox_post() - Leave a @word, which is not 0, in the mailbox @id, and wake that.
 *
 * A poster that is stopped or killed at any point holds up no other.
 * Return: 0; -FI_EAGAIN if 30 words wait there; or -FI_ECONNREFUSED if it is stopped or not open.
 */
WEFT_API int weft_mailbox_post(struct weft_mailbox *own, uint64_t id, uint64_t word);

/** weft_mailbox_wake() - Make the descriptor of the mailbox @id readable, if that is open. */
WEFT_API void weft_mailbox_wake(struct weft_mailbox *own, uint64_t id);

/**
 * weft_mailbox_take() - Clear the descriptor, and then hand over each posted word, in any order.
 * @visit: may make any call but weft_mailbox_close() of @mailbox.
 */
WEFT_API void weft_mailbox_take(struct weft_mailbox *mailbox,
				void (*visit)(uint64_t word, void *arg), void *arg);

/**
 * weft_mailbox_stop() - Refuse later posts, and let the mailbox no longer be found.
 *
 * The next take still gives each word whose post succeeded. If there is any, the descriptor is
 * readable when this returns. The mailbox stays open, and can be woken.
 */
WEFT_API void weft_mailbox_stop(struct weft_mailbox *mailbox);

#endif
