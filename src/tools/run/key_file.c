/* SPDX-License-Identifier: BSD-2-Clause */
/* The user's own key: one line of text in $XDG_CONFIG_HOME/weft/key, or ~/.config/weft/key. */
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "src/tools/run/run.h"

#define FILE_MAX 4096
#define BLANKS " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define ADVICE "; mend it, or remove it to have a new key made"

/* A relative path would give each directory another key. */
char *key_path(void)
{
	const char *config = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");

	if (getenv(KEY_FILE) && !getenv(UNDER_WEFT_RUN)) /* Slurm has dropped the other two. */
		return text_of("%s", getenv(KEY_FILE));
	if (config && *config == '/')
		return text_of("%s/weft/key", config);
	if (!home || *home != '/') {
		const struct passwd *user = getpwuid(geteuid());

		home = user ? user->pw_dir : "";
	}
	return *home == '/' ? text_of("%s/.config/weft/key", home) : NULL;
}

static void require_private(const char *path, const struct stat *status)
{
	if (!S_ISREG(status->st_mode))
		fail(path, "the key file is not a regular file" ADVICE);
	if (status->st_uid != geteuid())
		fail(path, "the key file belongs to another user: set HOME or XDG_CONFIG_HOME to "
			   "your own, or change its owner");
	if (status->st_mode & (S_IRWXG | S_IRWXO))
		fail(path, "the key file is open to other users: chmod it to 600, or remove it to "
			   "have a new key made");
}

/* Return the one line of @text, without what editors put around it. */
static const char *parse(const char *path, char *text, size_t len)
{
	if (len > FILE_MAX)
		fail(path, "the key file is longer than 4096 bytes" ADVICE);
	if (memchr(text, '\0', len))
		fail(path, "the key file is not ASCII or UTF-8 text" ADVICE);
	while (len && strchr(BLANKS, text[len - 1]))
		len--;
	text[len] = '\0';
	if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		text += strlen(BYTE_ORDER_MARK);
	text += strspn(text, BLANKS);
	if (!*text)
		fail(path, "the key file is empty" ADVICE);
	if (strpbrk(text, "\r\n"))
		fail(path, "the key file has more than one line" ADVICE);
	return text_of("%s", text);
}

const char *read_key_file(void)
{
	char *path = key_path(), text[FILE_MAX + 1];
	struct stat status;
	FILE *file;
	size_t len;

	if (!path || stat(path, &status))
		return NULL;
	require_private(path, &status);
	file = fopen(path, "re");
	len = file ? fread(text, 1, sizeof(text), file) : 0;
	if (!file || ferror(file))
		fail(path, strerror(errno));
	fclose(file);
	return parse(path, text, len);
}

/*
 * Make the directories above @path. Under sudo, HOME may be another user's, who could not use or
 * remove what was made there. A directory such as /tmp is everyone's.
 */
static bool make_directories(char *path)
{
	struct stat status;
	bool is_ours = !geteuid();

	for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		if (stat(path, &status) && is_ours)
			mkdir(path, S_IRWXU);
		if (stat(path, &status))
			return false;
		is_ours = status.st_uid == geteuid() || status.st_mode & S_IWOTH ||
			  (geteuid() && !access(path, W_OK));
	}
	return is_ours;
}

/* The file gets its name only when it is whole, and only if no other has that name, on NFS too. */
void create_key_file(const char *key)
{
	char *path = key_path(), *draft = path ? text_of("%s.XXXXXX", path) : NULL;
	mode_t mask = umask(S_IRWXG | S_IRWXO);
	int fd = path && make_directories(path) ? mkostemp(draft, O_CLOEXEC) : -1;
	struct stat status;

	if (fd >= 0) {
		/* Some file systems have no permissions. */
		if (!fstat(fd, &status) && status.st_uid == geteuid() &&
		    !(status.st_mode & (S_IRWXG | S_IRWXO)) && dprintf(fd, "%s\n", key) > 0 &&
		    !fsync(fd) && link(draft, path))
			renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE);
		close(fd);
		unlink(draft);
	}
	umask(mask);
}
