/* SPDX-License-Identifier: BSD-2-Clause */
/* The reasons that no built-in provider has cause to give. */
#include "test/unit/unit.h"
#include "util/info/info.h"

static void assert_reason(const struct fi_info *offer, const struct fi_info *hints, const char *due)
{
	char buf[256];
	struct weft_text why = weft_text_start(buf, sizeof(buf));

	assert_int_equal(weft_info_match(offer, hints, WEFT_API_VERSION, &why), !*due);
	assert_string_equal(buf, due);
}

static void a_reason_says_who_needs_what(void **state)
{
	struct fi_info *offer = weft_info_alloc(), *hints = weft_info_alloc();

	offer->mode = FI_CONTEXT;
	offer->domain_attr->mr_mode = FI_MR_LOCAL;
	hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	assert_reason(offer, hints, "ep_attr->rx_ctx_cnt: wanted FI_SHARED_CONTEXT, offered none");
	offer->domain_attr->max_ep_srx_ctx = 1;
	assert_reason(offer, hints,
		      "mode: the provider needs [FI_CONTEXT], and the hints allow []");
	hints->mode = FI_CONTEXT;
	hints->domain_attr->mr_mode = FI_MR_RAW;
	assert_reason(
		offer, hints,
		"domain_attr->mr_mode: the provider needs [FI_MR_LOCAL], and the hints allow [FI_MR_RAW]");
	hints->domain_attr->mr_mode |= FI_MR_LOCAL;
	assert_reason(offer, hints, "");
	weft_info_free(offer);
	weft_info_free(hints);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(a_reason_says_who_needs_what) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
