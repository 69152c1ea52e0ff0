/* SPDX-License-Identifier: BSD-2-Clause */
/* Loading other people's plugins, by libfabric's conventions. They stay loaded. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "src/core/registry.h"
#include "util/base/log.h"

#define OWN_PLUGIN "libweft-" FI_LIB_SUFFIX
#define OLDEST_API FI_VERSION(1, 3)

const struct weft_setting weft_path_setting = {
	.name = "FI_PROVIDER_PATH",
	.help = "Directories of provider plugins (*fi.so), parted by colons. After a leading @ the "
		"first of each name is used, even in place of a built-in provider. +FILE names one "
		"such plugin.",
};

extern const ElfW(Ehdr) __ehdr_start; /* The linker gives this name to libweft's ELF header. */

static struct weft_entry *loaded;
static int (*load_module)(const struct weft_entry *entry);

struct weft_plugin *_Atomic weft_kit_plugins;

const struct weft_provider *weft_plugin_provider(const struct fi_provider *entry)
{
	for (struct weft_plugin *at = weft_kit_plugins; at; at = at->next)
		if (&at->entry == entry)
			return &at->provider;
	return NULL;
}

static const char *path_text(void)
{
	return getauxval(AT_SECURE) ? NULL : weft_setting_text(&weft_path_setting);
}

bool weft_plugins_may_replace(void)
{
	const char *path = path_text();

	return path && (*path == '@' || *path == '+' || strstr(path, ":+"));
}

static WEFT_PRINTF(2) void skip(struct weft_entry *entry, const char *format, ...)
{
	char why[WEFT_REASON_MAX], *kept;
	va_list args;

	va_start(args, format);
	vsnprintf(why, sizeof(why), format, args);
	va_end(args);
	weft_log_warn(&weft_core_log, "%s is skipped: %s", entry->file ? entry->file : entry->name,
		      why);
	entry->fault = asprintf(&kept, "skipped: %s", why) < 0 ? "skipped" : kept;
}

/* The dynamic loader would block on a pipe, and take SIGBUS on a library that is cut short. */
static const char *file_fault(const char *path)
{
	int fd = weft_with_descriptors(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), -1);
	const char *fault = NULL;
	struct stat file;
	ElfW(Ehdr) head;
	ElfW(Phdr) part;

	if (fd < 0)
		return strerror(errno);
	if (fstat(fd, &file) || !S_ISREG(file.st_mode) ||
	    pread(fd, &head, sizeof(head), 0) != sizeof(head) ||
	    memcmp(head.e_ident, ELFMAG, SELFMAG) != 0 || head.e_phentsize != sizeof(part))
		fault = "it is not a 64-bit shared library";
	else if (head.e_machine != __ehdr_start.e_machine) /* dlopen() would say "No such file". */
		fault = "it was built for another kind of processor";
	for (size_t i = 0; !fault && i < head.e_phnum; i++)
		if (pread(fd, &part, sizeof(part), (off_t)(head.e_phoff + i * sizeof(part))) !=
			    sizeof(part) ||
		    (part.p_type == PT_LOAD &&
		     part.p_offset + part.p_filesz > (size_t)file.st_size))
			fault = "the file is cut short";
	close(fd);
	return fault;
}

const char *weft_plugin_file_open(const char *file, struct fi_provider *(**ini)(void))
{
	const char *fault = file_fault(file);
	void *library;

	if (fault)
		return fault;
	library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
	if (!library)
		return dlerror();
	*(void **)ini = dlsym(library, "fi_prov_ini");
	return *ini ? NULL : "it has no fi_prov_ini";
}

/* Return NULL, or why the file is no plugin. */
static const char *start(struct weft_entry *entry)
{
	struct fi_provider *(*ini)(void) = NULL;
	const char *fault = weft_plugin_file_open(entry->file, &ini);
	struct fi_provider *plugin;

	if (!ini)
		return fault;
	for (struct weft_entry *other = loaded; other; other = other->next)
		if (other->ini == ini)
			return "it has been loaded already";
	entry->ini = ini;
	plugin = entry->plugin = ini();
	if (!plugin)
		return "its fi_prov_ini gave no provider, as when its device is absent";
	if (!plugin->name || !*plugin->name || !plugin->getinfo || !plugin->fabric)
		return "its provider lacks a name, getinfo or fabric";
	if (strpbrk(plugin->name, ";,^ ") || !strncasecmp(plugin->name, "off_", strlen("off_")))
		return "its provider's name is not one that can be listed";
	return plugin->fi_version < OLDEST_API ? "it was built for an API older than 1.3" : NULL;
}

/* A built-in provider keeps its name unless the user says so. Of two plugins, the newer does. */
static void settle_name(struct weft_entry *entry)
{
	struct weft_entry *rival = weft_registry_find(loaded, entry->plugin->name);

	/* A module keeps its name only if it can be used. */
	if (rival && !entry->preferred && !load_module(rival) && rival->fault)
		rival = NULL;
	if (rival && (rival->preferred ||
		      (!entry->preferred &&
		       (!rival->plugin || rival->plugin->version >= entry->plugin->version)))) {
		skip(entry, "the name %s belongs to %s", rival->name,
		     rival->file ? rival->file : "a built-in provider (see FI_PROVIDER_PATH)");
		return;
	}
	if (rival)
		skip(rival, "%s takes its place", entry->file);
	entry->name = entry->plugin->name;
	entry->native = weft_plugin_provider(entry->plugin);
}

static struct weft_entry *entry_new(const char *path)
{
	struct weft_entry *entry = calloc(1, sizeof(*entry) + strlen(path) + 1);

	if (!entry) {
		weft_log_warn(&weft_core_log, "%s is skipped: there is no memory", path);
		return NULL;
	}
	entry->file = memcpy(entry + 1, path, strlen(path) + 1);
	entry->name = entry->file;
	return entry;
}

static void load_file(const char *path, bool preferred)
{
	struct weft_entry *entry = entry_new(path);
	const char *fault;

	if (!entry)
		return;
	entry->preferred = preferred;
	fault = start(entry);
	if (fault)
		skip(entry, "%s", fault);
	else
		settle_name(entry);
	weft_registry_append(loaded, entry);
}

/* Weft's own plugin is skipped, since the drop-in has all that it has. */
static int is_plugin(const struct dirent *file)
{
	size_t len = strlen(file->d_name), suffix = strlen(FI_LIB_SUFFIX);

	return len > suffix && !strcmp(file->d_name + len - suffix, FI_LIB_SUFFIX) &&
	       strcmp(file->d_name, OWN_PLUGIN) != 0;
}

/* Return 0 or errno. */
static int load_directory(const char *dir, bool preferred)
{
	struct dirent **files;
	int count = weft_with_descriptors(scandir(dir, &files, is_plugin, versionsort), -1);

	if (count < 0)
		return errno;
	for (int i = 0; i < count; i++) {
		char path[PATH_MAX + NAME_MAX + 1];

		snprintf(path, sizeof(path), "%s/%s", dir, files[i]->d_name);
		load_file(path, preferred);
		free(files[i]);
	}
	free(files);
	return 0;
}

static void load_part(const char *text, size_t len, bool preferred)
{
	struct weft_entry *entry;
	char part[PATH_MAX];
	int err = ENAMETOOLONG;

	snprintf(part, sizeof(part), "%.*s", (int)weft_min(len, PATH_MAX), text);
	if (len < sizeof(part) && *part == '+') {
		load_file(part + 1, true);
		return;
	}
	if (len < sizeof(part))
		err = load_directory(part, preferred);
	if (err && (entry = entry_new(part))) {
		skip(entry, "%s names it, and it cannot be listed: %s", weft_path_setting.name,
		     strerror(err));
		weft_registry_append(loaded, entry);
	}
}

/* Load the files that @path names, or else its directories. Return whether it names any. */
static bool load_parts(const char *path, bool files, bool preferred)
{
	bool found = false;

	for (; *(path += strspn(path, ":")); path += strcspn(path, ":")) {
		if ((*path == '+') != files)
			continue;
		load_part(path, strcspn(path, ":"), preferred);
		found = true;
	}
	return found;
}

void weft_plugins_load(struct weft_entry *first,
		       int (*module_loader)(const struct weft_entry *entry))
{
	const char *path = path_text();
	bool preferred = path && *path == '@';
	char default_dir[PATH_MAX];

	loaded = first;
	load_module = module_loader;
	path = path ? path + preferred : "";
	load_parts(path, true, true); /* Files first: they outrank any directory's plugins. */
	if (load_parts(path, false, preferred))
		return;
	weft_path_beside_library("libfabric", default_dir, sizeof(default_dir));
	load_directory(default_dir, preferred);
}

/* The priority puts this after the end of the progress thread, which may be in a plugin. */
__attribute__((destructor(101))) static void clean_up_plugins(void)
{
	for (struct weft_entry *entry = loaded; entry; entry = entry->next)
		if (entry->plugin && entry->plugin->cleanup)
			entry->plugin->cleanup();
}
