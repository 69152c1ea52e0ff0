/* SPDX-License-Identifier: BSD-2-Clause */
/* The doctor's checks of what RDMA needs. */
#include "src/tools/info/info.h"

static enum weft_verbs_state state;

void check_verbs(void)
{
	const char *why;

	state = weft_core_verbs(&why);
	if (state == WEFT_VERBS_BROKEN)
		finding(LEVEL_WARNING,
			"Install libibverbs and librdmacm, and build Weft with their headers.",
			"this host has an RDMA device, but %s", why);
	else
		finding(LEVEL_OK, NULL, "%s", why ? why : "its module is loaded");
}

void check_cache(void)
{
	const char *why = weft_core_cache_why_off();

	if (!why)
		finding(LEVEL_OK, NULL, "registrations can be cached");
	else if (state == WEFT_VERBS_LOADED)
		finding(LEVEL_WARNING,
			"Mend that, or each long transfer registers its memory anew.",
			"the registration cache is off: %s", why);
	else
		finding(LEVEL_OK, NULL, "the registration cache is off, and not needed: %s", why);
}
