/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getinfo(), and the settings. */
#include <netinet/in.h>

#include "test/unit/unit.h"
#include "util/base/words.h"

#define API FI_VERSION(1, 17)

static bool with_layers;

/* The providers in the answer, such as "weft tcp udp shm", or "" if there is none. */
static const char *providers_for(const struct fi_info *hints)
{
	static char buf[128];
	struct weft_text text = weft_text_start(buf, sizeof(buf));
	struct fi_info *infos;
	int ret = getinfo(API, hints, &infos);

	assert_returns(ret, infos ? 0 : -FI_ENODATA);
	for (struct fi_info *info = infos; info; info = info->next)
		if (!strstr(buf, info->fabric_attr->prov_name) &&
		    (with_layers || !strstr(info->fabric_attr->prov_name, "ofi_")))
			weft_text_add(&text, "%s%s", text.used ? " " : "",
				      info->fabric_attr->prov_name);
	weft_info_free(infos);
	return buf;
}

static const char *providers_with(const char *name, const char *value)
{
	const char *providers;

	take_log(NULL);
	setenv(name, value, 1);
	providers = providers_for(NULL);
	unsetenv(name);
	setenv("FI_TCP_IFACE", "lo", 1);
	return providers;
}

static void layers_follow_their_providers(void **state)
{
	with_layers = true;
	assert_string_equal(providers_with("FI_PROVIDER", "^weft,shm"),
			    "tcp udp tcp;ofi_rxm udp;ofi_rxd");
	assert_string_equal(providers_with("FI_PROVIDER", "udp"), "udp udp;ofi_rxd");
	assert_string_equal(providers_with("FI_PROVIDER", "RXM"), "tcp;ofi_rxm");
	assert_string_equal(providers_with("FI_PROVIDER", "tcp;^ofi_rxm"), "tcp");
	assert_string_equal(providers_with("FI_PROVIDER", "udp;ofi_rxm"), "");
	setenv("FI_OFI_MRAIL_ADDR", "127.0.0.1", 1);
	assert_string_equal(providers_with("FI_PROVIDER", "ofi_mrail"), "ofi_mrail");
	assert_string_equal(providers_with("FI_PROVIDER", "udp;ofi_rxd;ofi_mrail"),
			    "udp;ofi_rxd;ofi_mrail");
	unsetenv("FI_OFI_MRAIL_ADDR");
	with_layers = false;
}

static void fi_provider_filters(void **state)
{
	assert_string_equal(providers_with("FI_PROVIDER", " "), "weft tcp udp shm");
	assert_string_equal(providers_with("FI_PROVIDER", "SHM, tcp,"), "tcp shm");
	assert_string_equal(providers_with("FI_PROVIDER", "^weft,shm"), "tcp udp");
	assert_string_equal(providers_with("FI_PROVIDER", "^weft,^tcp"), "udp shm");
	assert_string_equal(providers_with("FI_PROVIDER", "efa,shm"), "shm");
	assert_string_equal(providers_with("FI_PROVIDER", "tc"), "");
	assert_contains(
		take_log(NULL),
		"FI_PROVIDER=\"tc\" is not valid: it accepts a list that leaves one of weft, tcp, udp, shm");
}

static void filters_know_layered_names(void **state)
{
	static const struct {
		const char *filter, *name;
		bool allowed;
	} cases[] = {
		{ "tcp", "tcp;ofi_rxm", true },
		{ "TCP;RXM,", "tcp;ofi_rxm", true },
		{ "ofi_rxd", "udp;ofi_rxd", true },
		{ "tcp;ofi_rxm", "tcp", false },
		{ "tcp;^ofi_rxm", "tcp", true },
		{ "tcp;^ofi_rxm", "tcp;ofi_rxm", false },
		{ " ^ofi_rxm, shm", "tcp;ofi_rxm", false },
		{ "^tcp;ofi_rxm", "tcp", true },
		{ "tcp", "tcpx", false },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++)
		assert_int_equal(weft_filter_allows(cases[i].filter, cases[i].name),
				 cases[i].allowed);
	assert_true(weft_filter_is_within("SHM, tcp;^ofi_rxm", "tcp, shm"));
	assert_false(weft_filter_is_within("tcp;ofi_rxm", "tcp, shm"));
	assert_false(weft_filter_is_within("^tcp", "tcp, shm"));
}

static void a_misspelt_name_gets_the_nearest(void **state)
{
	static const char *const cases[][2] = {
		{ "FI_WEFT_TIMEOUT", "mean FI_WEFT_TIMEOUT_MS?" },
		{ "FI_WEFT_UNEXPETCED_MAX", "mean FI_WEFT_UNEXPECTED_MAX?" },
		{ "fi_weft_stats", "mean FI_WEFT_STATS?" },
		{ "FI_WEFT_TCP_IFACE", "mean FI_TCP_IFACE?" },
		{ "FI_WEFT_DISABLE_CMA", "mean FI_SHM_DISABLE_CMA?" },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		assert_string_equal(providers_with(cases[i][0], "1"), "weft tcp udp shm");
		assert_contains(take_log(NULL), cases[i][1]);
	}
	assert_string_equal(providers_with("FI_WEFT_LINKS", " TCP, shm,"), "weft tcp udp shm");
	assert_string_equal(take_log(NULL), "");
	assert_string_equal(providers_with("FI_TCP_IFACE", "nowhere0, lo,"), "weft tcp udp shm");
}

static void a_malformed_setting_names_itself(void **state)
{
	static const struct {
		const char *name, *value, *accepts;
	} cases[] = {
		{ "FI_WEFT_UNEXPECTED_MAX", "lots", "a size in bytes" },
		{ "FI_WEFT_TIMEOUT_MS", "5", "from 100 to" },
		{ "FI_WEFT_LINKS", "shm,ucx", "shm, tcp or both" },
		{ "FI_WEFT_LINKS", "^shm,tcp", "shm, tcp or both" },
		{ "FI_SHM_DISABLE_CMA", "maybe", "yes, true, on" },
		{ "FI_TCP_PORT_LOW_RANGE", "70000", "from 0 to 65535" },
		{ "FI_TCP_IFACE", "nowhere0", "lo" },
		{ "FI_UDP_IFACE", "nowhere0", "lo" },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		const char *log;

		assert_string_equal(providers_with(cases[i].name, cases[i].value), "");
		log = take_log(NULL);
		assert_contains(log, cases[i].name);
		assert_contains(strstr(log, "it accepts"), cases[i].accepts);
	}
}

static void values_are_read_as_people_type_them(void **state)
{
	static const struct {
		enum weft_setting_type type;
		const char *text;
		int64_t value; /* -1: refused. */
	} cases[] = {
		{ WEFT_SETTING_BOOL, " Yes ", 1 },
		{ WEFT_SETTING_BOOL, "OFF", 0 },
		{ WEFT_SETTING_BOOL, "True", 1 },
		{ WEFT_SETTING_BOOL, "n", 0 },
		{ WEFT_SETTING_BOOL, "Disabled", 0 },
		{ WEFT_SETTING_BOOL, "2", -1 },
		{ WEFT_SETTING_BOOL, "yes no", -1 },
		{ WEFT_SETTING_INT, "010\r", 10 },
		{ WEFT_SETTING_INT, "0x10", 16 },
		{ WEFT_SETTING_INT, "-1", -1 },
		{ WEFT_SETTING_INT, "1k", -1 },
		{ WEFT_SETTING_INT, "1,000", -1 },
		{ WEFT_SETTING_SIZE, "64 KiB", 65536 },
		{ WEFT_SETTING_SIZE, "2g", 2147483648 },
		{ WEFT_SETTING_SIZE, "1.5M", -1 },
		{ WEFT_SETTING_SIZE, "99999999999G", -1 },
		{ WEFT_SETTING_SIZE, "18446744073709551616", -1 },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		uint64_t value;

		assert_int_equal(weft_setting_parse(cases[i].type, cases[i].text, &value) ?
					 (int64_t)value :
					 -1,
				 cases[i].value);
	}
}

#define assert_refuses(member, value, explanation)            \
	do {                                                  \
		struct fi_info *wish = hints_for(NULL);       \
                                                              \
		wish->member = (value);                       \
		assert_string_equal(providers_for(wish), ""); \
		assert_contains(take_log(NULL), explanation); \
		weft_info_free(wish);                         \
	} while (0)

static void what_cannot_be_honoured_is_refused_by_name(void **state)
{
	assert_refuses(caps, FI_TAGGED | FI_HMEM, "caps: wanted [FI_HMEM], offered [FI_MSG");
	assert_refuses(rx_attr->caps, FI_COLLECTIVE, "rx_attr->caps");
	assert_refuses(tx_attr->op_flags, FI_COMMIT_COMPLETE, "tx_attr->op_flags");
	assert_refuses(tx_attr->comp_order, 0x1ff, "FI_ORDER_STRICT");
	assert_refuses(tx_attr->inject_size, 1 << 20,
		       "tx_attr->inject_size: wanted 1048576, offered");
	assert_refuses(ep_attr->type, (enum fi_ep_type)77, "ep_attr->type: wanted");
	assert_refuses(domain_attr->cq_data_size, 9, "cq_data_size");
	assert_refuses(domain_attr->threading, (enum fi_threading)77, "threading");
	assert_refuses(addr_format, FI_SOCKADDR_IB, "addr_format");
	assert_refuses(domain_attr->name, strdup("mlx5_0"), "wanted \"mlx5_0\"");
	assert_refuses(fabric_attr->prov_name, strdup("efa"), "the hints ask for \"efa\"");
}

static void the_answer_is_what_open_mpi_needs(void **state)
{
	struct fi_tx_attr tx = { .op_flags = FI_COMPLETION,
				 .msg_order = FI_ORDER_SAS,
				 .size = 5000 };
	struct fi_info hints = { .caps = FI_TAGGED | FI_DIRECTED_RECV | FI_REMOTE_COMM,
				 .mode = FI_CONTEXT | UINT64_C(1) << 53,
				 .tx_attr = &tx };
	struct fi_info *info;

	assert_string_equal(providers_for(&hints), "weft tcp");
	assert_ok(getinfo(FI_VERSION(1, 5), &hints, &info));
	assert_int_equal(info->caps, hints.caps | FI_SEND | FI_RECV | FI_LOCAL_COMM);
	assert_int_equal(info->mode, 0);
	assert_int_equal(info->tx_attr->caps, FI_TAGGED | FI_SEND);
	assert_int_equal(info->tx_attr->op_flags, FI_COMPLETION);
	assert_int_equal(info->rx_attr->op_flags, 0);
	assert_int_equal(info->tx_attr->size, 5000);
	assert_true(info->ep_attr->mem_tag_format >> 63);
	assert_int_equal(info->fabric_attr->api_version, FI_VERSION(1, 5));
	assert_in_range(info->src_addrlen, 1, 64);
	assert_null(info->nic);
	weft_info_free(info);
}

static void choices_come_back_as_hinted(void **state)
{
	static const struct {
		uint32_t version;
		int hint, answer;
	} modes[] = { { FI_VERSION(1, 4), 0, 1 },
		      { FI_VERSION(1, 4), 2, 2 },
		      { FI_VERSION(1, 4), 1, 1 },
		      { API, 0, 0 },
		      { API, 1, 1 },
		      { API, 2, 2 },
		      { API, FI_MR_LOCAL, 0 } };
	struct fi_info *hints = hints_for("weft"), *info;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(modes); i++) {
		hints->domain_attr->mr_mode = modes[i].hint;
		hints->domain_attr->threading = (enum fi_threading)(i % 6);
		hints->domain_attr->av_type = FI_AV_MAP;
		assert_ok(getinfo(modes[i].version, hints, &info));
		assert_int_equal(info->domain_attr->mr_mode, modes[i].answer);
		assert_int_equal(info->domain_attr->threading, i % 6 ? i % 6 : FI_THREAD_SAFE);
		assert_int_equal(info->domain_attr->av_type, FI_AV_MAP);
		weft_info_free(info);
	}
	assert_returns(getinfo(FI_VERSION(2, 7), hints, &info), -FI_ENOSYS);
	weft_info_free(hints);
}

static void open_objects_in_the_hints_are_shared(void **state)
{
	struct fixture *fixture = *state;
	struct fi_info *hints = hints_for(NULL), *info;

	hints->fabric_attr->fabric = fixture->fabric;
	hints->domain_attr->domain = fixture->domain;
	assert_ok(getinfo(API, hints, &info));
	assert_string_equal(info->fabric_attr->prov_name, "shm");
	assert_ptr_equal(info->domain_attr->domain, fixture->domain);
	assert_null(info->next);
	weft_info_free(info);
	weft_info_free(hints);
}

static void node_and_service_make_socket_addresses(void **state)
{
	static const struct {
		const char *node, *service;
		uint64_t flags;
		const char *text; /* NULL: refused. */
	} cases[] = {
		{ "127.0.0.1", "7471", 0, "dest_addr: fi_sockaddr_in://127.0.0.1:7471" },
		{ "127.0.0.9", "80", FI_SOURCE, "src_addr: fi_sockaddr_in://127.0.0.9:80" },
		{ NULL, "7471", FI_SOURCE, "src_addr: fi_sockaddr_in://0.0.0.0:7471" },
		{ "fi_sockaddr://127.0.0.1:9?qos=3", NULL, 0,
		  "dest_addr: fi_sockaddr_in://127.0.0.1:9" },
		{ "127.0.0.1", "65536", 0, NULL },
		{ "localhost", "1", FI_NUMERICHOST, NULL },
		{ "203.0.113.7", "1", FI_SOURCE, NULL },
	};
	struct fi_info *hints = hints_for("tcp"), *info;
	char buf[8192];

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		assert_returns(weft_core_getinfo(API, cases[i].node, cases[i].service,
						 cases[i].flags, hints, WEFT_ABI_NEWEST, &info),
			       cases[i].text ? 0 : -FI_ENODATA);
		if (info)
			assert_contains(weft_core_tostr(buf, sizeof(buf), info, FI_TYPE_INFO),
					cases[i].text);
		weft_info_free(info);
	}
	weft_info_free(hints);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(fi_provider_filters),
		cmocka_unit_test(layers_follow_their_providers),
		cmocka_unit_test(filters_know_layered_names),
		cmocka_unit_test(a_misspelt_name_gets_the_nearest),
		cmocka_unit_test(a_malformed_setting_names_itself),
		cmocka_unit_test(values_are_read_as_people_type_them),
		cmocka_unit_test(what_cannot_be_honoured_is_refused_by_name),
		cmocka_unit_test(the_answer_is_what_open_mpi_needs),
		cmocka_unit_test(choices_come_back_as_hinted),
		fixture_test(open_objects_in_the_hints_are_shared),
		cmocka_unit_test(node_and_service_make_socket_addresses),
	};

	return cmocka_run_group_tests_name("discovery", tests, NULL, NULL);
}
