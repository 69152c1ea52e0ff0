/* SPDX-License-Identifier: BSD-2-Clause */
/* Layers on providers. Each pair is an entry of its own, such as "tcp;ofi_rxm". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/core/registry.h"
#include "util/log.h"
#include "util/words.h"

#define MRAIL "ofi_mrail"

struct stack {
	struct weft_entry entry;
	struct weft_provider provider;
	char names[]; /* Its own, and then the lower one. */
};

static void add(struct weft_entry *first, const char *base, const char *between, const char *layer)
{
	size_t lower_len = strlen(base) + strlen(between), len = lower_len + 1 + strlen(layer);
	struct stack *stack = calloc(1, sizeof(*stack) + len + lower_len + 2);

	if (!stack) {
		weft_log_warn(&weft_core_log, "there is no memory for %s on %s", layer, base);
		return;
	}
	snprintf(stack->names, len + 1, "%s%s;%s", base, between, layer);
	stack->provider = *weft_provider_find(layer);
	stack->provider.name = stack->names;
	stack->provider.lower = memcpy(stack->names + len + 1, stack->names, lower_len);
	stack->entry = (struct weft_entry){ .name = stack->names,
					    .native = &stack->provider,
					    .layer = weft_registry_find(first, layer) };
	if (stack->entry.layer && stack->entry.layer->native &&
	    !weft_registry_find(first, stack->names))
		weft_registry_append(first, &stack->entry);
	else
		free(stack);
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

/* A filter that allows a name which nobody has names none. */
static bool names(const char *filter, const char *name)
{
	return weft_filter_allows(filter, name) && !weft_filter_allows(filter, "?");
}

bool weft_entry_is_hidden(const struct weft_entry *entry, bool names_only, const char *filter,
			  const char *other_filter)
{
	if (entry->by_name)
		return !names(filter, entry->name) && !names(other_filter, entry->name);
	if (!entry->layer) /* Those two are nothing without a provider under them. */
		return !names_only && entry->native && !entry->plugin &&
		       weft_words_among(entry->name, "ofi_rxm ofi_rxd");
	if (names_only || entry->layer->fault || !weft_filter_allows(filter, entry->name) ||
	    !weft_filter_allows(other_filter, entry->name))
		return true;
	return !strcmp(entry->layer->name, MRAIL) && !names_rails(filter, entry->name) &&
	       !names_rails(other_filter, entry->name);
}
