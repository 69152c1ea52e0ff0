/* SPDX-License-Identifier: BSD-2-Clause */
/* The settings of gni. */
#include "prov/gni/gni.h"

#define INJECT_MAX 1000

static const struct weft_setting bte_threshold = {
	.name = "FI_GNI_BTE_THRESHOLD",
	.type = WEFT_SETTING_SIZE,
	.fallback = 8192,
	.min = 1,
	.max = 1 << 20,
	.help = "Reads and writes of this length or more go by the BTE, and shorter ones by FMA.",
};

static const struct weft_setting max_attempts = {
	.name = "FI_GNI_MAX_ATTEMPTS",
	.type = WEFT_SETTING_INT,
	.fallback = 5,
	.min = 1,
	.max = INJECT_MAX,
	.help = "How often a read or write is tried, in all, if its errors are recoverable.",
};

static const struct weft_setting inject_count = {
	.name = "FI_GNI_ERR_INJECT_COUNT",
	.help = "For tests. K fails each request's first K attempts, and -K up to K - 1 at random.",
};

static const struct weft_setting descriptors = {
	.name = "FI_GNI_DESCRIPTORS",
	.type = WEFT_SETTING_INT,
	.fallback = 1024,
	.min = 2,
	.max = 65536,
	.help = "The most posts that an endpoint has with the NIC. More requests wait.",
};

static const struct weft_setting slots = {
	.name = "FI_GNI_BOUNCE_SLOTS",
	.type = WEFT_SETTING_INT,
	.fallback = 1024,
	.min = 1,
	.max = 65536,
	.help = "An endpoint's slots of 64 bytes, for unaligned reads and atomics.",
};

static const struct weft_setting tx_cq_size = {
	.name = "FI_GNI_TX_CQ_SIZE",
	.type = WEFT_SETTING_INT,
	.fallback = 2048,
	.min = 2,
	.max = 65536,
	.help = "The depth of the NIC's queue for an endpoint's own posts and messages.",
};

static const struct weft_setting rx_cq_size = {
	.name = "FI_GNI_RX_CQ_SIZE",
	.type = WEFT_SETTING_INT,
	.fallback = 16384,
	.min = 1,
	.max = 65536,
	.help = "The depth of the NIC's queue for arrivals. An overrun costs time, and no message.",
};

const struct weft_setting *const gni_setting_list[] = {
	&bte_threshold, &max_attempts, &inject_count, &descriptors,
	&slots,		&tx_cq_size,   &rx_cq_size,   NULL,
};

static int read_inject_count(int64_t *count)
{
	const char *text = weft_setting_text(&inject_count);
	bool negative;
	uint64_t value;

	if (!text)
		return 0;
	text += strspn(text, " \t");
	negative = *text == '-';
	if (!weft_setting_parse(WEFT_SETTING_INT, text + negative, &value) || value > INJECT_MAX)
		return weft_setting_reject(&inject_count, "a whole number from -%d to %d",
					   INJECT_MAX, INJECT_MAX);
	*count = negative ? -(int64_t)value : (int64_t)value;
	return 0;
}

int gni_read_settings(struct gni_settings *settings)
{
	if (weft_setting_number(&bte_threshold, &settings->bte_threshold) ||
	    weft_setting_number(&max_attempts, &settings->max_attempts) ||
	    weft_setting_number(&descriptors, &settings->descriptors) ||
	    weft_setting_number(&slots, &settings->slots) ||
	    weft_setting_number(&tx_cq_size, &settings->tx_cq_size) ||
	    weft_setting_number(&rx_cq_size, &settings->rx_cq_size))
		return -FI_EINVAL;
	return read_inject_count(&settings->inject_count);
}
