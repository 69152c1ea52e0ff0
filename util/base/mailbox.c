/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A process's mailboxes, and the thread that stands for the process in the directory. The kernel
 * marks that thread's robust futex as it exits, which it does only with the process or after the
 * last mailbox. Since libweft is never unloaded, the thread cannot outlive its code.
 */
#include <errno.h>
#include <linux/futex.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <weft/descriptor.h>
#include <weft/list.h>
#include <weft/mailbox.h>

#include "util/base/base.h"
#include "util/base/directory.h"

#define STACK_SIZE ((size_t)256 << 10)

struct process {
	struct weft_directory *directory;
	uint64_t owner;
	size_t users;	   /* Under WEFT_LOCK_MAILBOXES. */
	bool is_inherited; /* This is a forked child's copy, which has no thread. */

	pthread_t thread;
	sem_t started;
	int start_error;
	atomic_bool stopping;
	/* These stay in private memory. A robust mutex of libc has its links beside its futex. */
	struct robust_list_head robust_head;
	struct robust_list robust_node;

	pthread_mutex_t mutex; /* Guards the list. */
	struct weft_list mailboxes;
};

struct weft_mailbox {
	struct weft_directory *directory;
	struct process *process;
	struct weft_list node;
	uint64_t id;
	int fd;
	bool is_stopped;
	size_t last_count; /* The words that it held as it was stopped, until they are taken. */
	uint64_t last_words[WEFT_MAILBOX_CELLS];
};

static struct process *current; /* Under WEFT_LOCK_MAILBOXES. */

/*
 * The futex joins the robust list only once the slot is ours, since a thread in another PID
 * namespace may have our id. A death between the two steps wastes a slot that has no mailbox.
 */
static int take_slot(struct process *process)
{
	struct robust_list_head *head = &process->robust_head;

	head->list.next = process->robust_node.next = &head->list;
	if (syscall(SYS_set_robust_list, head, sizeof(*head)))
		return -errno;
	process->owner = weft_directory_join(process->directory);
	if (!process->owner)
		return -FI_ENOSPC;
	head->futex_offset =
		(long)((uintptr_t)&weft_directory_slot(process->directory, process->owner)->tenant -
		       (uintptr_t)&process->robust_node);
	atomic_signal_fence(memory_order_release);
	head->list.next = &process->robust_node;
	return 0;
}

static void signal_woken(struct process *process)
{
	pthread_mutex_lock(&process->mutex);
	weft_list_for_each(node, &process->mailboxes) {
		struct weft_mailbox *mailbox = weft_container_of(node, struct weft_mailbox, node);
		struct weft_directory_entry *entry =
			weft_directory_entry(process->directory, mailbox->id);

		if (entry->woken && atomic_exchange(&entry->woken, 0))
			eventfd_write(mailbox->fd, 1);
	}
	pthread_mutex_unlock(&process->mutex);
}

static void *run(void *arg)
{
	struct process *process = arg;
	struct weft_directory_slot *slot;

	process->start_error = take_slot(process);
	sem_post(&process->started);
	if (process->start_error)
		return NULL;
	slot = weft_directory_slot(process->directory, process->owner);
	for (uint32_t bell = slot->bell; !process->stopping; bell = slot->bell) {
		signal_woken(process);
		syscall(SYS_futex, &slot->bell, FUTEX_WAIT, bell, NULL, NULL, 0);
	}
	return NULL;
}

static int start_thread(struct process *process)
{
	int err = weft_thread_start(&process->thread, "weft-mailbox", STACK_SIZE, run, process);

	if (err)
		return -err;
	while (sem_wait(&process->started))
		;
	if (process->start_error)
		pthread_join(process->thread, NULL);
	return process->start_error;
}

/* Another process can set the bell back, and so undo one ring. */
static void stop_thread(struct process *process)
{
	struct timespec end;

	process->stopping = true;
	do {
		weft_directory_ring(process->directory, process->owner);
		clock_gettime(CLOCK_REALTIME, &end);
		end.tv_sec++;
	} while (pthread_timedjoin_np(process->thread, NULL, &end) == ETIMEDOUT);
}

static int do_without(const struct weft_log *log, const char *step, int ret)
{
	weft_log_info(log, "no mailbox for peers in other network namespaces: %s: %s", step,
		      weft_strerror(ret));
	return weft_log_negative(ret);
}

static int process_open(const struct weft_log *log)
{
	struct process *process = calloc(1, sizeof(*process));
	int ret;

	if (!process)
		return do_without(log, "calloc", -FI_ENOMEM);
	ret = weft_directory_open(&process->directory);
	if (ret) {
		free(process);
		return do_without(log, "opening a System V segment", ret);
	}
	sem_init(&process->started, 0, 0);
	pthread_mutex_init(&process->mutex, NULL);
	weft_list_init(&process->mailboxes);
	ret = start_thread(process);
	if (ret) {
		shmdt(process->directory);
		free(process);
		return do_without(log, "starting a thread with a robust futex", ret);
	}
	current = process;
	return 0;
}

static void process_put(struct process *process)
{
	if (--process->users)
		return;
	if (!process->is_inherited) {
		stop_thread(process);
		current = NULL;
	}
	shmdt(process->directory);
	free(process);
}

/* The child looks for the directory anew: by then it may have another user or IPC namespace. */
static void disown_in_child(void)
{
	if (current)
		current->is_inherited = true;
	current = NULL;
}

static void watch_for_fork(void)
{
	pthread_atfork(NULL, NULL, disown_in_child);
}

static int enter(const struct weft_log *log, struct weft_mailbox *mailbox, const uint64_t name[2])
{
	int ret = current ? 0 : process_open(log);
	struct process *process = current;

	if (ret)
		return ret;
	process->users++;
	mailbox->process = process;
	mailbox->directory = process->directory;
	/* The thread must not answer a ring while the mailbox can be found but is not listed. */
	pthread_mutex_lock(&process->mutex);
	mailbox->id = weft_directory_add(process->directory, process->owner, name);
	if (mailbox->id)
		weft_list_append(&process->mailboxes, &mailbox->node);
	pthread_mutex_unlock(&process->mutex);
	if (mailbox->id)
		return 0;
	process_put(process);
	return do_without(log, "adding to the directory", -FI_ENOSPC);
}

int weft_mailbox_open(const struct weft_log *log, const uint64_t name[2],
		      struct weft_mailbox **mailbox)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct weft_mailbox *opened = calloc(1, sizeof(*opened));
	uint64_t unknown_name[2];
	int ret;

	if (!opened)
		return do_without(log, "calloc", -FI_ENOMEM);
	opened->fd = weft_lasting_descriptor(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
	if (opened->fd < 0) {
		ret = do_without(log, "eventfd", -errno);
		goto free_mailbox;
	}
	if (!name)
		weft_random(unknown_name, sizeof(unknown_name));
	pthread_once(&once, watch_for_fork);
	weft_process_lock(WEFT_LOCK_MAILBOXES);
	ret = enter(log, opened, name ? name : unknown_name);
	weft_process_unlock(WEFT_LOCK_MAILBOXES);
	if (ret)
		goto close_fd;
	*mailbox = opened;
	return 0;

close_fd:
	close(opened->fd);
free_mailbox:
	free(opened);
	return ret;
}

void weft_mailbox_close(struct weft_mailbox *mailbox)
{
	struct process *process = mailbox->process;

	weft_mailbox_stop(mailbox);
	weft_process_lock(WEFT_LOCK_MAILBOXES);
	if (!process->is_inherited) {
		pthread_mutex_lock(&process->mutex);
		weft_list_unlink(&mailbox->node);
		pthread_mutex_unlock(&process->mutex);
		weft_directory_remove(mailbox->directory, mailbox->id);
	}
	process_put(process);
	weft_process_unlock(WEFT_LOCK_MAILBOXES);
	close(mailbox->fd);
	free(mailbox);
}

int weft_mailbox_fd(const struct weft_mailbox *mailbox)
{
	return mailbox->fd;
}

uint64_t weft_mailbox_id(const struct weft_mailbox *mailbox)
{
	return mailbox->id;
}

uint64_t weft_mailbox_find(const struct weft_mailbox *own, const uint64_t name[2])
{
	return weft_directory_find(own->directory, name);
}

bool weft_mailbox_is_open(const struct weft_mailbox *own, uint64_t id)
{
	return weft_directory_is_open(own->directory, id);
}

uint64_t weft_mailbox_complete_id(const struct weft_mailbox *own, uint64_t low_bits)
{
	const struct weft_directory_entry *entry = weft_directory_entry(own->directory, low_bits);
	uint64_t id = entry->seal ^ entry->owner;

	return weft_directory_is_open(own->directory, id) ? id : 0;
}

bool weft_mailbox_was_stopped(const struct weft_mailbox *own, uint64_t id)
{
	return weft_directory_was_stopped(own->directory, id);
}

int weft_mailbox_post(struct weft_mailbox *own, uint64_t id, uint64_t word)
{
	return weft_directory_post(own->directory, id, word);
}

void weft_mailbox_wake(struct weft_mailbox *own, uint64_t id)
{
	weft_directory_wake(own->directory, id);
}

void weft_mailbox_take(struct weft_mailbox *mailbox, void (*visit)(uint64_t word, void *arg),
		       void *arg)
{
	uint64_t words[WEFT_MAILBOX_CELLS];
	eventfd_t signals;
	size_t count;

	if (mailbox->process->is_inherited)
		return;
	eventfd_read(mailbox->fd, &signals);
	if (mailbox->is_stopped) {
		count = mailbox->last_count;
		mailbox->last_count = 0;
		memcpy(words, mailbox->last_words, sizeof(words));
	} else {
		count = weft_directory_take(mailbox->directory, mailbox->id, false, words);
	}
	for (size_t i = 0; i < count; i++)
		visit(words[i], arg);
}

void weft_mailbox_stop(struct weft_mailbox *mailbox)
{
	if (mailbox->process->is_inherited || mailbox->is_stopped)
		return;
	mailbox->is_stopped = true;
	mailbox->last_count =
		weft_directory_take(mailbox->directory, mailbox->id, true, mailbox->last_words);
	if (mailbox->last_count) /* The caller is about to close, and will not wait for the thread.
				  */
		eventfd_write(mailbox->fd, 1);
}
