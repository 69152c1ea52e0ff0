/* SPDX-License-Identifier: BSD-2-Clause */
/* Layers on providers. Each pair is an entry of its own, such as "tcp;ofi_rxm". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/core/registry.h"
#include "util/base/log.h"
#include "util/base/words.h"

#define MRAIL "ofi_mrail"

#define NAME_ROOM 96

struct stack {
	struct weft_entry entry;
	struct weft_provider provider;
	char name[NAME_ROOM], lower[NAME_ROOM];
};

/* The built-in providers' stacks must not be lost for want of memory. Calls never overlap. */
static struct stack *stack_new(void)
{
	static struct stack first_ones[16];
	static size_t used;

	return used < WEFT_ARRAY_SIZE(first_ones) ? &first_ones[used++] :
						    calloc(1, sizeof(struct stack));
}

static void add(struct weft_entry *first, const char *base, const char *between, const char *layer)
{
	struct weft_entry *layer_entry = weft_registry_find(first, layer);
	char name[NAME_ROOM];
	bool fits = snprintf(name, sizeof(name), "%s%s;%s", base, between, layer) < NAME_ROOM;
	struct stack *stack;

	if (!layer_entry || !layer_entry->native || weft_registry_find(first, name))
		return;
	stack = fits ? stack_new() : NULL;
	if (!stack) {
		weft_log_warn(&weft_core_log, "%s cannot run on %s: %s", layer, base,
			      fits ? "there is no memory" : "the name is too long");
		return;
	}
	memcpy(stack->name, name, sizeof(name));
	memcpy(stack->lower, name, strlen(base) + strlen(between));
	stack->provider = *layer_entry->native;
	stack->provider.name = stack->name;
	stack->provider.lower = stack->lower;
	stack->entry = (struct weft_entry){ .name = stack->name,
					    .native = &stack->provider,
					    .layer = layer_entry };
	weft_registry_append(first, &stack->entry);
}

void weft_stack_on(struct weft_entry *first, const char *base, bool connected, bool datagrams)
{
	if (connected)
		add(first, base, "", "ofi_rxm");
	if (datagrams)
		add(first, base, "", "ofi_rxd");
	add(first, base, "", MRAIL);
	if (connected)
		add(first, base, ";ofi_rxm", MRAIL);
	if (datagrams)
		add(first, base, ";ofi_rxd", MRAIL);
}

static bool names_rails(const char *filter, const char *name)
{
	return filter && strcasestr(filter, "mrail") && weft_filter_allows(filter, name) &&
	       !weft_filter_allows(filter, MRAIL);
}

/* Tell whether a filter names @name. A filter that even allows "?" names nothing. */
static bool names(const char *filter, const char *name)
{
	return weft_filter_allows(filter, name) && !weft_filter_allows(filter, "?");
}

bool weft_entry_is_hidden(const struct weft_entry *entry, bool names_only, const char *filter,
			  const char *other_filter)
{
	if (entry->by_name)
		return !names(filter, entry->name) && !names(other_filter, entry->name);
	if (!entry->layer) /* rxm and rxd are nothing without a provider under them. */
		return !names_only && entry->native && !entry->plugin &&
		       weft_words_among(entry->name, "ofi_rxm ofi_rxd");
	if (names_only || entry->layer->fault || !weft_filter_allows(filter, entry->name) ||
	    !weft_filter_allows(other_filter, entry->name))
		return true;
	return !strcmp(entry->layer->name, MRAIL) && !names_rails(filter, entry->name) &&
	       !names_rails(other_filter, entry->name);
}
