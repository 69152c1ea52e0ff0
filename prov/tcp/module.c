/* SPDX-License-Identifier: BSD-2-Clause */
/* Loading the TLS module. A failure is not remembered, since it may be for want of a descriptor. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "prov/tcp/tls.h"

#define MODULE "weft/libweft-tls.so"

/* dlopen() does not say why it failed in a way that a program can read. */
static void *open_module(const char *file)
{
	void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);

	if (!library && weft_descriptor_limit_grow())
		library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
	return library;
}

const struct tls_ops *tls_load(char fault[TLS_FAULT_MAX])
{
	static const struct tls_ops *_Atomic loaded;
	const struct tls_ops *ops = loaded;
	tls_start *start = NULL;
	char file[PATH_MAX];
	void *library;

	if (ops)
		return ops;
	weft_path_beside_library(MODULE, file, sizeof(file));
	if (access(file, F_OK) && errno == ENOENT) {
		snprintf(fault, TLS_FAULT_MAX, "the TLS module was not built: there is no %.400s",
			 file);
		return NULL;
	}
	library = open_module(file);
	if (library)
		*(void **)&start = dlsym(library, TLS_ENTRY);
	ops = start ? start() : NULL;
	if (ops)
		loaded = ops;
	else
		snprintf(fault, TLS_FAULT_MAX, "the TLS module cannot be loaded: %s",
			 start ? "OpenSSL does not start" : dlerror());
	return ops;
}
