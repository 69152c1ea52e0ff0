/* SPDX-License-Identifier: BSD-2-Clause */
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

#include "src/tools/tool.h"

void tool_die(const char *format, ...)
{
	char message[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
	exit(1);
}

void tool_use_exact_providers(void)
{
	setenv("FI_WEFT_UPGRADE", "0", 0);
}

double tool_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

const char *tool_library_path(void)
{
	Dl_info object;

	return dladdr(dlsym(RTLD_DEFAULT, "fi_version"), &object) ? object.dli_fname : "unknown";
}

bool tool_send(int fd, const void *bytes, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t sent = send(fd, (const char *)bytes + done, len - done, MSG_NOSIGNAL);

		if (sent < 0 && errno != EINTR)
			return false;
		done += sent < 0 ? 0 : (size_t)sent;
	}
	return true;
}

bool tool_recv(int fd, void *bytes, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t got = recv(fd, (char *)bytes + done, len - done, 0);

		if (!got || (got < 0 && errno != EINTR))
			return false;
		done += got < 0 ? 0 : (size_t)got;
	}
	return true;
}
