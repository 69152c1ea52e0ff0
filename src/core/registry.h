/* SPDX-License-Identifier: BSD-2-Clause */
/* The providers that this process has. Each file named below calls only those named before it. */
#ifndef WEFT_SRC_CORE_REGISTRY_H
#define WEFT_SRC_CORE_REGISTRY_H

#include <limits.h>
#include <stdatomic.h>
#include <strings.h>

#include "src/core/core.h"
#include "util/info/info.h"

/* libfabric keeps these flags of fi_getinfo() for providers. A layer sets WEFT_FOR_LAYER. */
#define WEFT_HOST_FLAGS (UINT64_C(0xf) << 58)
#define WEFT_FOR_LAYER (UINT64_C(1) << 59)

#define WEFT_REASON_MAX 768

/* A provider, or a file that was skipped. Entries are only ever added, so they need no lock. */
struct weft_entry {
	struct weft_entry *_Atomic next;
	const char *name;			    /* For a skipped file, the path. */
	const struct weft_provider *_Atomic native; /* Set for a provider on the util layer. */
	struct weft_module *module; /* Set for a module, which gets native or fault as it loads. */
	struct fi_provider *plugin; /* Set, with file, for a plugin. */
	const char *file;
	const struct weft_entry *layer; /* Set for a stack: the layer that lies on top. */
	struct fi_provider *(*ini)(void);
	const char *_Atomic fault; /* Why the provider is not offered, or NULL. */
	bool preferred;		   /* No other provider of this name may replace this one. */
	bool by_name;		   /* Only a search that names the provider finds it. */
};

/* A plugin made by WEFT_PLUGIN(). Plugins are only ever added, so their list needs no lock. */
struct weft_plugin {
	struct fi_provider entry; /* The host library writes to this. */
	struct weft_provider provider;
	uint32_t host_version;
	struct weft_plugin *next;
	atomic_bool has_host; /* False for a module. */
};

static inline void weft_registry_append(struct weft_entry *first, struct weft_entry *entry)
{
	while (first->next)
		first = first->next;
	first->next = entry;
}

/* The entry that is offered under @name, or NULL. */
static inline struct weft_entry *weft_registry_find(struct weft_entry *first, const char *name)
{
	while (first && (first->fault || (first->layer && first->layer->fault) ||
			 strcasecmp(first->name, name) != 0))
		first = first->next;
	return first;
}

/* By libfabric's convention, a provider with such a name lies over another. */
static inline bool weft_entry_is_layer(const struct weft_entry *entry)
{
	return entry->layer || !strncasecmp(entry->name, "ofi_", strlen("ofi_"));
}

/* stack.c: append an entry for each layer that can lie on @base, given its endpoint types. */
void weft_stack_on(struct weft_entry *first, const char *base, bool connected, bool datagrams);
/* Tell whether a search by these filters skips @entry and gives no reason. */
bool weft_entry_is_hidden(const struct weft_entry *entry, bool names_only, const char *filter,
			  const char *other_filter);

/* loader.c */
extern const struct weft_setting weft_path_setting;
extern struct weft_plugin *_Atomic weft_kit_plugins;
/* The provider behind @entry if that is one of weft_kit_plugins, or NULL. */
const struct weft_provider *weft_plugin_provider(const struct fi_provider *entry);
/* Append an entry for each file on the path. A module whose name a plugin has is loaded too. */
void weft_plugins_load(struct weft_entry *first,
		       int (*module_loader)(const struct weft_entry *entry));
/* Tell whether the path asks for a plugin to replace a built-in provider. */
bool weft_plugins_may_replace(void);
/* Load a file for good, and find its fi_prov_ini. Return NULL, or why the file is no plugin. */
const char *weft_plugin_file_open(const char *file, struct fi_provider *(**ini)(void));

/* module.c: put verbs after @first, and append each other module that is installed. */
void weft_modules_list(struct weft_entry *first);
/* Load @entry if it is a module. Return 0, or -FI_EMFILE or -FI_ENOMEM: then a later call may. */
int weft_module_load(const struct weft_entry *entry);
/* Tell whether this thread is within weft_module_load(). */
bool weft_module_is_loading(void);

/* registry.c */
extern atomic_bool weft_has_opened_fabric;
extern const struct weft_setting weft_provider_setting;
extern const struct weft_provider *const weft_builtins[]; /* Best first. It ends with NULL. */
/* List the entries, best first. Plugins are loaded unless a filter allows only built-in ones. */
struct weft_entry *weft_registry(const char *filter, const char *other_filter);
/* List the entries, and load no plugin. */
struct weft_entry *weft_registry_own(void);
/* The entry of the module @name, loaded or not, or NULL. */
const struct weft_entry *weft_module_find(const char *name);

/* param.c */
enum fi_param_type weft_param_type(enum weft_setting_type type);
typedef void weft_setting_visit(const struct weft_setting *setting, bool ours, void *arg);
/* Visit each of Weft's own settings, and each that other code has defined. */
void weft_settings_visit(weft_setting_visit *visit, void *arg);

/* spelling.c: warn of each variable that starts with FI_, @provider and _, and is no setting. */
void weft_check_spelling(const char *provider);
/* Report each variable by which the user asks for a part of stock libfabric that Weft lacks. */
void weft_check_unsupported(void);
/* If a setting that restricts is misspelt, warn, put the cause in @why, and return -FI_EINVAL. */
int weft_check_restrictions(struct weft_text *why);

/* exclusion.c: if FI_PROVIDER does not exclude what it seems to, warn and return -FI_EINVAL. */
int weft_check_exclusions(const char *filter);

/* imports.c */
/* Tell whether a dynamic symbol of the executable has one of @parts in its name, in any case. */
bool weft_executable_names(const char *const *parts);
/*
 * As weft_executable_names(), for the executable and the libraries that it needs, directly or not.
 * A library whose name begins with one of @except is left out, with what only that library needs.
 * When in doubt, the answer is yes. Both lists end with NULL.
 */
bool weft_program_names(const char *const *parts, const char *const *except);

/*
 * mpi.c: bracket an fi_getinfo(), to keep an MPI in this process off the paths on which it gives
 * wrong results. Begin copies @hints, which may be NULL, into @request, and adapts Open MPI's
 * byte transports. It returns 0, -FI_ENOMEM, or -FI_ENODATA, logged, if the caller must be
 * offered nothing. End gives the answers the request's tx_mode, and frees the hints.
 */
int weft_request_begin(struct weft_request *request, const struct fi_info *hints,
		       enum weft_abi abi);
void weft_request_end(struct weft_request *request, struct fi_info *answers);

/* discover.c: fi_getinfo() whatever FI_PROVIDER says. */
int weft_getinfo_unfiltered(const struct fi_info *hints, struct fi_info **info);

#endif
