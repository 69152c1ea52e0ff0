/* SPDX-License-Identifier: BSD-2-Clause */
/* The doctor's check of what a rank in another container must share with this one, to use shm. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include <weft/mailbox.h>

#include "src/tools/info/info.h"

#define HOST_IPC_INODE 0xefffffff /* The kernel's number for its first IPC namespace. */

/* The number that "ls -l /proc/self/ns" shows, or 0. */
static unsigned long namespace_number(const char *path)
{
	struct stat status;

	return stat(path, &status) ? 0 : status.st_ino;
}

static int try_mailbox(void)
{
	static const struct weft_log log = { "shm", FI_LOG_CORE };
	struct weft_mailbox *mailbox;
	int ret = weft_mailbox_open(&log, NULL, &mailbox);

	if (!ret)
		weft_mailbox_close(mailbox);
	return ret;
}

void check_containers(void)
{
	const struct weft_setting thread = { .name = "FI_WEFT_PROGRESS_THREAD",
					     .type = WEFT_SETTING_BOOL };
	unsigned long ipc = namespace_number("/proc/self/ns/ipc");
	uint64_t has_thread = true;
	char rule[128];
	int ret;

	snprintf(rule, sizeof(rule),
		 "shm reaches ranks of user %u that share this network namespace (%lu)", geteuid(),
		 namespace_number("/proc/self/ns/net"));
	if (weft_setting_text(&thread))
		weft_setting_number(&thread, &has_thread);
	if (!has_thread)
		finding(LEVEL_NOTE,
			"For containers that have networks of their own, unset FI_WEFT_PROGRESS_THREAD.",
			"%s, and no others, since FI_WEFT_PROGRESS_THREAD allows no thread", rule);
	else if ((ret = try_mailbox()))
		finding(LEVEL_NOTE,
			"For containers that have networks of their own, allow threads, set_robust_list and System V shared memory (see ipcs -l).",
			"%s, and no others, since a mailbox cannot be opened: %s", rule,
			weft_strerror(ret));
	else if (ipc == HOST_IPC_INODE)
		finding(LEVEL_OK, NULL, "%s or this IPC namespace (%lu), which is the host's", rule,
			ipc);
	else
		finding(LEVEL_NOTE,
			"If a job has other containers on this host, have them share either, as with Docker's --ipc=host or --ipc=container:NAME.",
			"%s or this IPC namespace (%lu), which is not the host's", rule, ipc);
}
