/* SPDX-License-Identifier: BSD-2-Clause */
/* What weft-info asks of the library beyond the API. */
#include <stdio.h>
#include <string.h>

#include "prov/tcp/tls.h"
#include "src/core/registry.h"
#include "util/base/log.h"
#include "util/mr/cache.h"

static void (*visit_complaint)(const char *complaint);

static void hear(const struct fi_provider *provider, enum fi_log_level level,
		 enum fi_log_subsys subsys, const char *func, int line, const char *message)
{
	char complaint[WEFT_REASON_MAX];

	snprintf(complaint, sizeof(complaint), "%.*s", (int)strlen(message) - 1, message);
	visit_complaint(complaint);
}

static int never(const struct fi_provider *provider, enum fi_log_level level,
		 enum fi_log_subsys subsys, uint64_t flags)
{
	return 0;
}

static int ask_builtin(const struct weft_provider *provider, struct fi_info **answers)
{
	return weft_provider_getinfo(provider,
				     &(struct weft_request){ .version = WEFT_API_VERSION }, answers,
				     &WEFT_TEXT_DISCARD);
}

void weft_core_check_settings(void (*visit)(const char *complaint))
{
	struct fi_ops_log ops = { .size = sizeof(ops), .log = hear };
	struct fi_info *answers;

	visit_complaint = visit;
	weft_log_redirect(&ops);
	weft_log_enabled(&weft_core_log, FI_LOG_WARN); /* This reads the log's own settings. */
	ops.enabled = never;			       /* Only complaints pass at any level. */
	if (!weft_core_getinfo(FI_VERSION(1, 5), NULL, NULL, 0, NULL, WEFT_ABI_NEWEST, &answers))
		weft_info_free(answers);
	for (const struct weft_provider *const *at = weft_builtins; *at; at++)
		if (!ask_builtin(*at, &answers))
			weft_info_free(answers);
	weft_settings_check(weft_cache_settings);
	weft_log_redirect(NULL);
}

bool weft_core_tls(char *text, size_t size)
{
	char fault[TLS_FAULT_MAX];
	const struct tls_ops *ops = tls_load(fault);

	snprintf(text, size, "%s", ops ? ops->version() : fault);
	return ops;
}

const char *weft_core_cache_why_off(void)
{
	return weft_cache_why_off();
}

int weft_core_interfaces(struct weft_iface **list, size_t *count, const struct weft_iface **chosen)
{
	int ret = weft_iface_list(list, count);
	struct fi_info *answers;

	*chosen = NULL;
	if (ret || ask_builtin(weft_provider_find("tcp"), &answers))
		return ret;
	for (size_t i = 0; i < *count && !*chosen; i++)
		if (!strcmp((*list)[i].name, answers->domain_attr->name) &&
		    weft_sockaddr_same_host(&(*list)[i].addr, answers->src_addr))
			*chosen = &(*list)[i];
	weft_info_free(answers);
	return 0;
}
