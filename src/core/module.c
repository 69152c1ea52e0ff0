/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Modules: Weft's own providers that need more than libc. Each is a file in weft/providers/ beside
 * this library, has an entry from the start, and is loaded when that entry is first wanted.
 */
#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "src/core/registry.h"
#include "util/base/log.h"

#define DIRECTORY "weft/providers"
#define FILE_PREFIX "lib"
#define FILE_SUFFIX "-" FI_LIB_SUFFIX

struct weft_module {
	struct weft_entry entry;
	pthread_once_t once;
	char why[WEFT_REASON_MAX];
	char name[NAME_MAX + 1];
};

static struct weft_module verbs = { .entry = { .name = "verbs", .module = &verbs },
				    .once = PTHREAD_ONCE_INIT };
static _Thread_local struct weft_module *loading;
static _Thread_local bool lacks_device;

bool weft_module_is_loading(void)
{
	return loading;
}

/* Return the number of RDMA devices, or an error if the process lacks the resources to look. */
static int count_rdma_devices(void)
{
	const char *root = secure_getenv("SYSFS_PATH"); /* As libibverbs does. */
	const struct dirent *file;
	char path[PATH_MAX];
	int count = 0;
	DIR *dir;

	snprintf(path, sizeof(path), "%s/class/infiniband_verbs", root ? root : "/sys");
	dir = weft_with_descriptors(opendir(path), NULL);
	if (!dir)
		return errno == EMFILE || errno == ENOMEM ? -errno : 0;
	while ((file = readdir(dir)))
		count += !strncmp(file->d_name, "uverbs", strlen("uverbs"));
	closedir(dir);
	return count;
}

static const struct weft_provider *start(struct weft_module *module, struct weft_text *why)
{
	const struct weft_provider *provider;
	struct fi_provider *(*ini)(void) = NULL;
	char dir[PATH_MAX], file[PATH_MAX + NAME_MAX + 1];
	const char *fault;

	if (lacks_device) {
		weft_text_add(why, "this host has no RDMA device");
		return NULL;
	}
	weft_path_beside_library(DIRECTORY, dir, sizeof(dir));
	snprintf(file, sizeof(file), "%s/" FILE_PREFIX "%s" FILE_SUFFIX, dir, module->entry.name);
	if (access(file, F_OK) && errno == ENOENT) {
		weft_text_add(why, "its module was not built: there is no %s", file);
		return NULL;
	}
	fault = weft_plugin_file_open(file, &ini);
	provider = ini ? weft_plugin_provider(ini()) : NULL;
	if (provider && !strcmp(provider->name, module->entry.name))
		return provider;
	weft_text_add(why, "its module %s cannot be loaded: %s", file,
		      fault ? fault : "it is not this Weft's provider of that name");
	return NULL;
}

static void load(void)
{
	struct weft_module *module = loading;
	struct weft_text why = weft_text_start(module->why, sizeof(module->why));

	module->entry.native = start(module, &why);
	if (module->entry.native)
		return;
	module->entry.fault = module->why;
	weft_log_write(&weft_core_log, lacks_device ? FI_LOG_INFO : FI_LOG_WARN, __func__, __LINE__,
		       "%s is not offered: %s", module->entry.name, module->why);
}

int weft_module_load(const struct weft_entry *entry)
{
	struct weft_module *outer = loading;
	int devices;

	if (!entry->module || entry->native || entry->fault || entry->module == outer)
		return 0;
	devices = entry->module == &verbs ? count_rdma_devices() : 1;
	if (devices < 0)
		return devices;
	lacks_device = !devices;
	loading = entry->module;
	pthread_once(&entry->module->once, load);
	loading = outer;
	lacks_device = false;
	return 0;
}

enum weft_verbs_state weft_core_verbs(const char **why)
{
	int ret = weft_module_load(&verbs.entry);

	*why = ret ? weft_strerror(ret) : verbs.entry.fault;
	if (!*why)
		return WEFT_VERBS_LOADED;
	return count_rdma_devices() > 0 ? WEFT_VERBS_BROKEN : WEFT_VERBS_NO_DEVICE;
}

static void list_file(struct weft_entry *first, const char *file)
{
	struct weft_module *module = calloc(1, sizeof(*module));

	if (!module) {
		weft_log_warn(&weft_core_log, "%s is skipped: there is no memory", file);
		return;
	}
	memcpy(module->name, file + strlen(FILE_PREFIX),
	       strlen(file) - strlen(FILE_PREFIX FILE_SUFFIX));
	module->entry = (struct weft_entry){ .name = module->name, .module = module };
	module->entry.by_name = !WEFT_LISTS_GNI || strcmp(module->name, "gni") != 0;
	module->once = (pthread_once_t)PTHREAD_ONCE_INIT;
	if (weft_registry_find(first, module->name))
		free(module);
	else
		weft_registry_append(first, &module->entry);
}

void weft_modules_list(struct weft_entry *first)
{
	const struct dirent *file;
	char path[PATH_MAX];
	DIR *dir;

	verbs.entry.next = first->next;
	first->next = &verbs.entry;
	weft_path_beside_library(DIRECTORY, path, sizeof(path));
	dir = weft_with_descriptors(opendir(path), NULL);
	if (!dir)
		return;
	while ((file = readdir(dir)))
		if (!fnmatch(FILE_PREFIX "?*" FILE_SUFFIX, file->d_name, 0))
			list_file(first, file->d_name);
	closedir(dir);
}
