/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_WEFT_ENCRYPT, and the offers that it rules out. */
#include "util/info/info.h"

const struct weft_setting weft_encrypt_setting = {
	.name = "FI_WEFT_ENCRYPT",
	.type = WEFT_SETTING_BOOL_OR_AUTO,
	.fallback = WEFT_ENCRYPT_AUTO,
	.help = "auto (the default) encrypts tcp to public addresses beyond the local network, given a job key. yes encrypts all network traffic, and no none.",
};

bool weft_must_encrypt(void)
{
	uint64_t value;

	weft_setting_number(&weft_encrypt_setting, &value);
	return value == WEFT_ENCRYPT_YES;
}

int weft_check_encryption(const struct weft_provider *provider, const struct fi_info *offers,
			  struct weft_query *query)
{
	/* A layer has offers only if the provider under it has passed this check. */
	if (provider->encrypts || provider->lower || !weft_must_encrypt())
		return 0;
	for (; offers; offers = offers->next)
		if (offers->caps & FI_REMOTE_COMM ||
		    (offers->domain_attr && offers->domain_attr->caps & FI_REMOTE_COMM))
			return weft_query_decline(query, WEFT_CANNOT_ENCRYPT);
	return 0;
}
