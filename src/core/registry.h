/* SPDX-License-Identifier: BSD-2-Clause */
/* The providers that this process has, and what the files of the core call in each other. */
#ifndef WEFT_CORE_REGISTRY_H
#define WEFT_CORE_REGISTRY_H

#include <limits.h>
#include <stdatomic.h>

#include "src/core/core.h"
#include "util/info/query.h"

/* libfabric keeps these flags of fi_getinfo() for its providers. A layered one sets the second. */
#define WEFT_HOST_FLAGS (UINT64_C(0xf) << 58)
#define WEFT_FOR_LAYER (UINT64_C(1) << 59)

#define WEFT_REASON_MAX 768

/* A provider, or a file that was skipped. Entries are only ever added, so they need no lock. */
struct weft_entry {
	struct weft_entry *_Atomic next;
	const char *name;			    /* Of a skipped file: its path. */
	const struct weft_provider *_Atomic native; /* If it is written on the util layer. */
	struct weft_module *module; /* If so, it has native or a fault only once it is loaded. */
	struct fi_provider *plugin; /* If it came from a file, which is then set too. */
	const char *file;
	const struct weft_entry *layer; /* If it is that layer on another provider. */
	struct fi_provider *(*ini)(void);
	const char *_Atomic fault; /* Why it is not offered, or NULL. */
	bool preferred;		   /* No other of its name may take its place. */
	bool by_name;		   /* Only a search that names it sees it. */
};

/* registry.c */
extern atomic_bool weft_has_opened_fabric;
extern const struct weft_setting weft_provider_setting;
extern const struct weft_provider *const weft_builtins[]; /* Best first. It ends with NULL. */
/*
 * Return the first entry, best first. Plugins are loaded unless one of the two filters, which may
 * be NULL, can mean only built-in providers.
 */
struct weft_entry *weft_registry(const char *filter, const char *other_filter);
/* The same, but load nothing. */
struct weft_entry *weft_registry_own(void);
void weft_registry_append(struct weft_entry *first, struct weft_entry *entry);
/* The entry that is offered under this name, or NULL. */
struct weft_entry *weft_registry_find(struct weft_entry *first, const char *name);

/* By libfabric's convention, a provider with such a name lies over another. */
static inline bool weft_entry_is_layer(const struct weft_entry *entry)
{
	return entry->layer || !strncasecmp(entry->name, "ofi_", strlen("ofi_"));
}

/* discover.c: put a request to the one provider that is to lie under a layer. */
int weft_ask_lower(const char *name, struct weft_request request, struct fi_info **answers,
		   struct weft_text *why);

/* stack.c */
/* Append an entry for each layer on @base, by the types of endpoint that it may have. */
void weft_stack_on(struct weft_entry *first, const char *base, bool connected, bool datagrams);
/* Tell whether a search by these filters passes over an entry without a word. */
bool weft_entry_is_hidden(const struct weft_entry *entry, bool names_only, const char *filter,
			  const char *other_filter);

/* loader.c */
extern const struct weft_setting weft_path_setting;
/* Append an entry for each file on the path. */
void weft_plugins_load(struct weft_entry *first);
/* Tell whether the path asks for a plugin to replace a built-in provider. */
bool weft_plugins_may_replace(void);
/* Load a file for good, and find its fi_prov_ini. Return NULL, or why it is no plugin. */
const char *weft_plugin_file_open(const char *file, struct fi_provider *(**ini)(void));
/* Write the path of @name in this library's directory, wherever the prefix has been moved to. */
void weft_path_beside_library(const char *name, char path[PATH_MAX]);

/* module.c */
/* Put verbs after @first, and append each other module that is installed. */
void weft_modules_list(struct weft_entry *first);
/* The module's entry, loaded or not, or NULL. */
const struct weft_entry *weft_module_find(const char *name);
/* Load an entry if it is a module. Return 0, or -FI_EMFILE or -FI_ENOMEM and decide nothing. */
int weft_module_load(const struct weft_entry *entry);
/* Tell whether this thread is doing that. */
bool weft_module_is_loading(void);

/* host.c: the provider behind a plugin that was made by this library, or NULL. */
const struct weft_provider *weft_plugin_provider(const struct fi_provider *entry);

/* param.c */
enum fi_param_type weft_param_type(enum weft_setting_type type);
typedef void weft_setting_visit(const struct weft_setting *setting, bool ours, void *arg);
/* Visit each of Weft's own settings, and each that other code has defined. */
void weft_settings_visit(weft_setting_visit *visit, void *arg);

/* spelling.c: warn of each variable that starts with FI_, @provider and _, and is no setting. */
void weft_check_spelling(const char *provider);
/* Return 0, or -FI_EINVAL, told and with the cause in @why, if a restriction's name is misspelt. */
int weft_check_restrictions(struct weft_text *why);

/* exclusion.c: return 0, or -FI_EINVAL, told, if FI_PROVIDER does not exclude what it seems to. */
int weft_check_exclusions(const char *filter);

#endif
