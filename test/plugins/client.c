/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * client LIBRARY [PROVIDER [NODE]]: load a libfabric privately, as Python does. Open each fabric
 * that it offers, print its names, and unload the library. With PRINTER set to a library,
 * have that one print every attribute. It does all that twice, and says so if a signal's
 * disposition or mask has changed.
 */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fabric.h>

#define FIND(function, version) ((__typeof__(&(function)))dlvsym(library, #function, version))

static void watch_signals(const char *when)
{
	static struct sigaction first[NSIG];
	static sigset_t first_mask;
	struct sigaction now;
	sigset_t mask;

	sigprocmask(SIG_BLOCK, NULL, when ? &mask : &first_mask);
	for (int signal = 1; signal < NSIG; signal++)
		if (!sigaction(signal, NULL, when ? &now : &first[signal]) && when &&
		    (now.sa_handler != first[signal].sa_handler ||
		     sigismember(&mask, signal) != sigismember(&first_mask, signal)))
			printf("signal %d has changed %s\n", signal, when);
}

static void print(void *library, const struct fi_info *info)
{
	__auto_type tostr = FIND(fi_tostr, "FABRIC_1.0");

	puts(tostr(info, FI_TYPE_INFO));
	dlclose(library);
}

static int use(void *library, const char *provider, const char *node)
{
	__auto_type getinfo = FIND(fi_getinfo, "FABRIC_1.3");
	__auto_type freeinfo = FIND(fi_freeinfo, "FABRIC_1.3");
	__auto_type dupinfo = FIND(fi_dupinfo, "FABRIC_1.3");
	__auto_type fabric = FIND(fi_fabric, "FABRIC_1.1");
	struct fi_info *hints = dupinfo(NULL), *infos = NULL;
	struct fid_fabric *fid;
	int ret;

	hints->fabric_attr->prov_name = provider && *provider ? strdup(provider) : NULL;
	ret = getinfo(FI_VERSION(1, 17), node, NULL, 0, hints, &infos);
	for (struct fi_info *info = infos; info && !ret; info = info->next) {
		ret = fabric(info->fabric_attr, &fid, NULL);
		if (ret || (ret = fi_close(&fid->fid)))
			break;
		printf("offer %s %u %s\n", info->fabric_attr->prov_name,
		       FI_MAJOR(info->fabric_attr->prov_version), info->domain_attr->name);
		if (getenv("PRINTER"))
			print(dlopen(getenv("PRINTER"), RTLD_NOW | RTLD_LOCAL), info);
	}
	freeinfo(infos);
	freeinfo(hints);
	return -ret;
}

int main(int argc, char **argv)
{
	int ret = 0;

	setlinebuf(stdout);
	watch_signals(NULL);
	for (int round = 0; round < 2 && !ret; round++) {
		void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;

		if (!library)
			return 1;
		watch_signals("on loading");
		ret = use(library, argv[2], argc > 3 ? argv[3] : NULL);
		watch_signals("in use");
		dlclose(library);
		watch_signals("on unloading");
	}
	return ret;
}
