/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>
#include <string.h>

#include "util/info/info.h"

/* A size with no key only asks whether such keys are offered. */
static bool copy_key(uint8_t **key, size_t *size, const uint8_t *hinted, size_t hinted_size)
{
	*size = hinted_size;
	if (!hinted || !hinted_size)
		return true;
	*key = malloc(hinted_size);
	return *key && memcpy(*key, hinted, hinted_size);
}

int weft_auth_echo(struct fi_info *answers, const struct fi_info *hints, uint32_t version)
{
	static const struct fi_ep_attr no_ep;
	static const struct fi_domain_attr no_domain;
	bool counts = hints && version >= FI_VERSION(1, 5);
	const struct fi_ep_attr *ep = counts ? hints->ep_attr : &no_ep;
	const struct fi_domain_attr *domain = counts ? hints->domain_attr : &no_domain;

	for (struct fi_info *at = answers; at; at = at->next)
		if (!copy_key(&at->ep_attr->auth_key, &at->ep_attr->auth_key_size, ep->auth_key,
			      ep->auth_key_size) ||
		    !copy_key(&at->domain_attr->auth_key, &at->domain_attr->auth_key_size,
			      domain->auth_key, domain->auth_key_size))
			return -FI_ENOMEM;
	return 0;
}

static struct iovec domain_key(const struct fi_info *info)
{
	return (struct iovec){ info->domain_attr->auth_key, info->domain_attr->auth_key_size };
}

struct iovec weft_auth_key(const struct fi_info *info, const struct fi_info *domain_info)
{
	if (info->ep_attr->auth_key_size)
		return (struct iovec){ info->ep_attr->auth_key, info->ep_attr->auth_key_size };
	return domain_key(domain_info && domain_key(domain_info).iov_len ? domain_info : info);
}

bool weft_auth_same(struct iovec a, struct iovec b)
{
	return a.iov_len == b.iov_len && (!a.iov_len || !memcmp(a.iov_base, b.iov_base, a.iov_len));
}

const char *weft_auth_confirm(struct fi_info *info, const struct fi_info *domain_info)
{
	if ((info->ep_attr->auth_key_size && !info->ep_attr->auth_key) ||
	    (info->domain_attr->auth_key_size && !info->domain_attr->auth_key))
		return "has an auth_key_size, and no auth_key";
	/* Every region has its domain's key, so peers with another key can reach no region. */
	if (domain_info && domain_key(domain_info).iov_len &&
	    !weft_auth_same(weft_auth_key(info, domain_info), domain_key(domain_info)))
		info->caps &= ~(FI_REMOTE_READ | FI_REMOTE_WRITE);
	return NULL;
}
