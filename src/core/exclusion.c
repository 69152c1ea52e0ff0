/* SPDX-License-Identifier: BSD-2-Clause */
/* What FI_PROVIDER leaves out. A mistyped name after a ^ would leave out nothing. */
#include <stdio.h>
#include <string.h>

#include "src/core/registry.h"
#include "util/base/words.h"

static const char own[] = "weft,tcp,udp,shm,verbs,ofi_rxm,ofi_rxd,ofi_mrail";
/* Sites exclude libfabric's providers for all their jobs, so those names are no mistake. */
static const char others[] = "bgq,coll,cxi,efa,efa-direct,gni,lnx,lpp,mlx,net,netdir,off_coll,opx,"
			     "psm,psm2,psm3,psmx2,psmx3,rstream,sm2,sockets,ucx,usnic,xpmem,"
			     "hook_debug,hook_dmabuf_peer_mem,hook_hmem,hook_monitor,hook_noop,"
			     "hook_perf,hook_profile,hook_trace";

static bool is_foreign(const char *part)
{
	return weft_words_among(part + (strncasecmp(part, "ofi_", 4) ? 0 : 4), others);
}

static bool fits_an_entry(const struct weft_entry *first, const char *word)
{
	while (first && !weft_filter_allows(word, first->name))
		first = first->next;
	return first;
}

/* Each excluded part must name some provider, and Weft's own parts must name one entry together. */
static bool names_something(const struct weft_entry *first, const char *word, bool is_excluded)
{
	char copy[NAME_MAX + 1], *rest = copy;

	if (is_excluded && weft_filter_is_within(word, own))
		return fits_an_entry(first, word);
	snprintf(copy, sizeof(copy), "%s", word);
	for (char *part; (part = strsep(&rest, ";"));) {
		bool matters = is_excluded || *part == '^';

		part += strspn(part, "^");
		if (matters && !is_foreign(part) && !fits_an_entry(first, part))
			return false;
	}
	return true;
}

int weft_check_exclusions(const char *filter)
{
	bool is_excluded = weft_words_exclude(filter);
	char word[NAME_MAX + 1];

	if (!filter || !strchr(filter, '^'))
		return 0;
	if (!weft_words_are_clear(filter))
		return weft_setting_reject(&weft_provider_setting, WEFT_WORDS_FORM);
	/* The plugins are loaded only for a name that is not Weft's own. */
	for (const char *rest = filter; weft_words_take(&rest, word, sizeof(word));)
		if (!names_something(weft_registry_own(), word, is_excluded) &&
		    !names_something(weft_registry(NULL, NULL), word, is_excluded))
			return weft_setting_reject(
				&weft_provider_setting,
				"only names of providers after a ^, parted by commas");
	return 0;
}
