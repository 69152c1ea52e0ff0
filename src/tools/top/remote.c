/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Asking the endpoints of other hosts. For each provider and job key, weft-top opens an endpoint of
 * its own, an inquirer, with the network settings of the job's process on this host.
 */
#include <stdlib.h>
#include <string.h>

#include "src/core/core.h"
#include "src/tools/top/survey.h"

#define KEY_SETTING "FI_WEFT_AUTH_KEY"

struct inquirer {
	struct inquirer *next;
	char provider[sizeof(((struct snapshot_head *)0)->provider)];
	uint32_t addr_format;
	char *key;
	int err; /* Positive if it could not be opened. */
	struct weft_own_endpoint own;
};

static void copy_settings(pid_t pid)
{
	static const char *const names[] = { "FI_WEFT_LINKS",	   "FI_WEFT_ENCRYPT",
					     "FI_TCP_IFACE",	   "FI_UDP_IFACE",
					     "FI_VERBS_IFACE",	   "FI_OFI_MRAIL_ADDR",
					     "FI_OFI_MRAIL_CONFIG" };

	setenv("FI_WEFT_UPGRADE", "0", 1);
	for_each(name, names, WEFT_ARRAY_SIZE(names)) {
		const char *value = proc_getenv(pid, *name);

		if (value)
			setenv(*name, value, 1);
		else
			unsetenv(*name);
	}
}

/* A program that gives its key to the API has none in its environment, so the user names it. */
static char *key_of(const struct endpoint *local)
{
	const char *key = proc_getenv(local->local.pid, KEY_SETTING);

	if (!key || !*key)
		key = getenv(KEY_SETTING);
	return key && *key ? must(strdup(key)) : NULL;
}

/* Return NULL if there is no key to ask with. */
static struct inquirer *inquirer_for(struct survey *survey, const struct endpoint *local)
{
	const struct snapshot_head *head = local->now.head;
	char *key = head && head->flags & SNAPSHOT_HAS_KEY ? key_of(local) : NULL;
	struct inquirer *inquirer = survey->inquirers;

	if (!key)
		return NULL;
	while (inquirer &&
	       (strcmp(inquirer->provider, head->provider) != 0 ||
		inquirer->addr_format != head->addr_format || strcmp(inquirer->key, key) != 0))
		inquirer = inquirer->next;
	if (inquirer) {
		free(key);
		return inquirer;
	}
	inquirer = must(malloc(sizeof(*inquirer)));
	*inquirer = (struct inquirer){ survey->inquirers, .addr_format = head->addr_format,
				       .key = key };
	memcpy(inquirer->provider, head->provider, sizeof(inquirer->provider));
	copy_settings(local->local.pid);
	inquirer->err = -weft_core_own_open(
		&(struct weft_own_wish){ inquirer->provider, head->addr_format, key, INQUIRY_OPS },
		&inquirer->own);
	return survey->inquirers = inquirer;
}

static int prepare(struct survey *survey, struct endpoint *endpoint)
{
	struct endpoint *referrer = endpoint->remote.referrer;
	struct inquirer *inquirer = referrer->remote.inquirer;

	if (!inquirer)
		inquirer = referrer->remote.inquirer = inquirer_for(survey, referrer);
	if (!inquirer)
		return NO_KEY;
	if (!inquirer->err)
		endpoint->remote.inquirer = inquirer;
	return inquirer->err;
}

int remote_ask(struct survey *survey, struct endpoint *endpoint)
{
	int err = endpoint->remote.inquirer ? 0 : prepare(survey, endpoint);
	const struct weft_own_endpoint *own;

	if (err)
		return err;
	own = &endpoint->remote.inquirer->own;
	return -((const struct inquiry_ops *)own->ops)
			->ask(own->ep, &endpoint->remote.told.name, endpoint->flags);
}

int remote_collect(struct endpoint *endpoint, struct iovec *answer)
{
	const struct weft_own_endpoint *own = &endpoint->remote.inquirer->own;

	return -((const struct inquiry_ops *)own->ops)
			->collect(own->ep, &endpoint->remote.told.name, answer);
}

void remote_progress(struct survey *survey)
{
	for (struct inquirer *at = survey->inquirers; at; at = at->next)
		if (!at->err)
			fi_cq_read(at->own.cq, NULL, 0);
}

void remote_close_all(struct survey *survey)
{
	for (struct inquirer *inquirer; (inquirer = survey->inquirers); free(inquirer)) {
		survey->inquirers = inquirer->next;
		weft_core_own_close(&inquirer->own);
		free(inquirer->key);
	}
}
