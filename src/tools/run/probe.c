/* SPDX-License-Identifier: BSD-2-Clause */
/* Asking the drop-in about a provider that this program does not know. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fabric.h>

#include "src/tools/run/run.h"

static bool offers(__typeof__(fi_getinfo) *getinfo, uint64_t caps)
{
	struct fi_ep_attr ep = { .type = FI_EP_RDM };
	struct fi_domain_attr domain = { .mr_mode = ~3 };
	struct fi_info hints = {
		.caps = caps, .mode = UINT64_MAX, .ep_attr = &ep, .domain_attr = &domain
	};
	struct fi_info *infos;

	return !getinfo(FI_VERSION(1, 5), NULL, NULL, 0, &hints, &infos);
}

/* Discard what the library prints: the job will print it again. */
static bool ask_quietly(const char *drop_in)
{
	int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
	__typeof__(fi_getinfo) *getinfo;
	void *library;

	dup2(nowhere, STDOUT_FILENO);
	dup2(nowhere, STDERR_FILENO);
	unsetenv("FI_LOG_LOCATION");
	library = dlopen(drop_in, RTLD_NOW | RTLD_GLOBAL);
	*(void **)&getinfo = library ? dlvsym(library, "fi_getinfo", "FABRIC_1.3") : NULL;
	return getinfo && !offers(getinfo, FI_REMOTE_COMM) && offers(getinfo, 0);
}

/* In a child, so that the command inherits nothing from a plugin, and outlives a broken one. */
bool offers_only_local_providers(const char *drop_in)
{
	char answer = 0;
	int ends[2];
	pid_t child;

	if (pipe2(ends, O_CLOEXEC) || (child = fork()) < 0)
		fail("asking the library about the provider", strerror(errno));
	if (!child) {
		answer = ask_quietly(drop_in) ? 'y' : 'n';
		_exit(write(ends[1], &answer, 1) != 1);
	}
	close(ends[1]);
	(void)!read(ends[0], &answer, 1);
	close(ends[0]);
	waitpid(child, NULL, 0);
	return answer == 'y';
}
