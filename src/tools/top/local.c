/* SPDX-License-Identifier: BSD-2-Clause */
/* Asking the endpoints of this host, by their sockets. A connection serves many requests. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "src/tools/top/survey.h"

#define SOCKETS "/proc/net/unix"
#define LISTENS " 00010000 " /* In that file's column of flags. */

void local_list(void (*visit)(const struct sockaddr_un *address, uint64_t name_hash, void *arg),
		void *arg)
{
	FILE *file = fopen(SOCKETS, "re");
	char prefix[32], *line = NULL;
	size_t room = 0;

	if (!file)
		die("cannot read " SOCKETS ": %s", strerror(errno));
	snprintf(prefix, sizeof(prefix), " @" SOCKET_PREFIX "%u/", geteuid());
	while (getline(&line, &room, file) > 0) {
		struct sockaddr_un address = { .sun_family = AF_UNIX };
		const char *name = strstr(line, prefix);

		if (!name || !strstr(line, LISTENS))
			continue;
		snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%.*s",
			 (int)strcspn(name + 2, "\n"), name + 2);
		visit(&address, strtoull(name + strlen(prefix), NULL, 16), arg);
	}
	free(line);
	fclose(file);
}

void local_close(struct endpoint *endpoint)
{
	if (endpoint->local.fd >= 0)
		close(endpoint->local.fd);
	endpoint->local.fd = -1;
	free(endpoint->local.partial.iov_base);
	endpoint->local.partial = (struct iovec){ 0 };
}

/* Any user can take any name, so the kernel is asked whose the socket is. */
int local_connect(struct endpoint *endpoint)
{
	const struct sockaddr_un *address = &endpoint->local.address;
	size_t len = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address->sun_path + 1);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), err = 0;
	struct ucred owner = { 0 };

	if (fd < 0)
		die("cannot make a socket: %s", strerror(errno));
	endpoint->local.fd = fd;
	if (connect(fd, (const struct sockaddr *)address, (socklen_t)len) ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &(socklen_t){ sizeof(owner) }))
		err = errno == EAGAIN ? FI_EBUSY : GONE;
	else if (owner.uid != geteuid())
		err = FI_EACCES;
	if (err)
		local_close(endpoint);
	else /* The kernel gives 0 for a process that this PID namespace does not have. */
		endpoint->local.pid = owner.pid ? owner.pid : -1;
	return err;
}

int local_ask(struct endpoint *endpoint)
{
	struct inquiry_request request = { SNAPSHOT_MAGIC, SNAPSHOT_VERSION, endpoint->flags };
	int err;

	if (endpoint->local.fd >= 0 &&
	    send(endpoint->local.fd, &request, sizeof(request), MSG_NOSIGNAL) == sizeof(request))
		return 0;
	local_close(endpoint); /* The endpoint may have made room for other clients. */
	err = local_connect(endpoint);
	if (!err) /* If this fails, the refusal or the end is there to be read. */
		send(endpoint->local.fd, &request, sizeof(request), MSG_NOSIGNAL);
	return err;
}

void local_poll(struct survey *survey)
{
	struct pollfd *fds = must(calloc(survey->count + 1, sizeof(*fds))), *end = fds;

	for_each(at, survey->endpoints, survey->count)
		if ((*at)->is_asking && (*at)->local.pid)
			*end++ = (struct pollfd){ (*at)->local.fd, POLLIN, 0 };
	poll(fds, (nfds_t)(end - fds), 0);
	end = fds;
	for_each(at, survey->endpoints, survey->count)
		(*at)->local.is_readable = (*at)->is_asking && (*at)->local.pid && end++->revents;
	free(fds);
}

/* Return 0 if any bytes came. */
static int read_more(struct endpoint *endpoint)
{
	struct snapshot_prefix *prefix = &endpoint->local.prefix;
	struct iovec *partial = &endpoint->local.partial;
	char *room = partial->iov_base ? partial->iov_base : (char *)prefix;
	size_t whole = partial->iov_base ? prefix->len : sizeof(*prefix);
	ssize_t len =
		recv(endpoint->local.fd, room + partial->iov_len, whole - partial->iov_len, 0);

	if (len <= 0)
		return len && weft_errno_is_passing(errno) ? NO_ANSWER : FI_ECONNRESET;
	partial->iov_len += (size_t)len;
	if (partial->iov_base || partial->iov_len < sizeof(*prefix))
		return 0;
	if (prefix->len < sizeof(*prefix) || prefix->len > SNAPSHOT_MAX)
		return EPROTO;
	partial->iov_base = memcpy(must(malloc(prefix->len)), prefix, sizeof(*prefix));
	return 0;
}

int local_collect(struct endpoint *endpoint, struct iovec *answer)
{
	struct iovec *partial = &endpoint->local.partial;
	int err = endpoint->local.is_readable ? 0 : NO_ANSWER;

	while (!err && !(partial->iov_base && partial->iov_len == endpoint->local.prefix.len))
		err = read_more(endpoint);
	if (!err) {
		*answer = *partial;
		*partial = (struct iovec){ 0 };
	} else if (err != NO_ANSWER) {
		local_close(endpoint);
	}
	return err;
}
