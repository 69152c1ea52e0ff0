/* SPDX-License-Identifier: BSD-2-Clause */
/* The engine's settings. */
#include "src/engine/engine.h"
#include "src/engine/process.h"
#include "util/queue/background.h"

static const struct weft_setting unexpected_max = {
	.name = "FI_WEFT_UNEXPECTED_MAX",
	.type = WEFT_SETTING_SIZE,
	.fallback = UINT64_C(120) << 20,
	.min = UINT64_C(64) << 10,
	.max = UINT64_C(1) << 44,
	.help = "Memory for an endpoint's unexpected messages. Past it, senders are held back. Unset, it grows to end a deadlock.",
};

static const struct weft_setting timeout = {
	.name = "FI_WEFT_TIMEOUT_MS",
	.type = WEFT_SETTING_INT,
	.fallback = 30000,
	.min = 100,
	.max = 86400000,
	.help = "How long a peer's host may stay silent before operations towards it fail.",
};

uint64_t weft_host_timeout(void)
{
	uint64_t milliseconds;

	weft_setting_number(&timeout, &milliseconds);
	return milliseconds * WEFT_MSEC;
}

static const struct weft_setting linger = {
	.name = "FI_WEFT_LINGER_MS",
	.type = WEFT_SETTING_INT,
	.max = 86400000,
	.help = "How long closing an endpoint may wait for completed sends to reach their peers. Unset: as long as those live.",
};

static const struct weft_setting stats = {
	.name = "FI_WEFT_STATS",
	.type = WEFT_SETTING_BOOL_OR_ALL,
	.help = "1 prints a table of each endpoint's traffic to standard error when it is closed. all adds every statistic by name.",
};

const struct weft_setting weft_upgrade_setting = {
	.name = "FI_WEFT_UPGRADE",
	.type = WEFT_SETTING_BOOL,
	.help = "Let tcp, ofi_rxm and ofi_rxd reach a peer by shm, or straight on tcp. Unset: on under weft-run with no provider named.",
};

const struct weft_setting weft_report_setting = {
	.name = "FI_WEFT_REPORT_TO",
	.help = "The key and the address by which a process sends its figures as it exits. weft-run --report sets it.",
};

const struct weft_setting weft_key_setting = {
	.name = "FI_WEFT_AUTH_KEY",
	.help = "The job key of endpoints that have no auth_key. Only those with the same one may talk.",
};

const struct weft_setting *const weft_engine_settings[] = { &unexpected_max,
							    &timeout,
							    &linger,
							    &stats,
							    &weft_encrypt_setting,
							    &weft_upgrade_setting,
							    &weft_firewall_setting,
							    &weft_progress_thread_setting,
							    &weft_report_setting,
							    NULL };

int settings_read(struct engine *engine)
{
	const char *key = weft_setting_text(&weft_key_setting);
	struct conn_ep *ep = &engine->conn;
	uint64_t cap, prints_stats, has_thread;
	int faults = !!weft_setting_number(&unexpected_max, &cap) +
		     !!weft_setting_number(&timeout, &ep->wires.timeout) +
		     !!weft_setting_number(&linger, &ep->linger) +
		     !!weft_setting_number(&stats, &prints_stats) +
		     !!weft_setting_number(&weft_progress_thread_setting, &has_thread);
	/* Under a layer, the layer's engine has the key, the statistics and the thread. */
	bool is_lower = ep->wires.ep->fabric->object.is_lower;

	engine->msg.cap = cap;
	engine->msg.base_cap = cap;
	engine->msg.cap_is_set = weft_setting_text(&unexpected_max);
	ep->wires.timeout *= WEFT_MSEC;
	ep->linger = weft_setting_text(&linger) ? ep->linger * WEFT_MSEC : UINT64_MAX;
	engine->prints_stats = is_lower ? STATS_NONE : (enum stats_form)prints_stats;
	ep->wires.ep->worker.wants_thread = has_thread && !is_lower;
	if (key && !is_lower)
		ep->default_key = auth_digest(key, strlen(key));
	return faults ? -FI_EINVAL : 0;
}
