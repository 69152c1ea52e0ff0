/* SPDX-License-Identifier: BSD-2-Clause */
/* Running one input: its bytes, and a clock and random numbers that are the same each time. */
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "test/fuzz/fuzz.h"
#include "util/base/hash.h"
#include "util/base/log.h"

#define TEXT_MAX 2000

static const struct {
	const char *name;
	void (*run)(void);
} fuzzers[] = {
	{ "addresses", fuzz_addresses },   { "calls", fuzz_calls },
	{ "frames", fuzz_frames },	   { "greetings", fuzz_greetings },
	{ "handshakes", fuzz_handshakes }, { "layers", fuzz_layers },
	{ "rings", fuzz_rings },	   { "rxd", fuzz_rxd },
	{ "settings", fuzz_settings },	   { "inquiries", fuzz_inquiries },
};

size_t fuzz_depths_reached;
uint64_t fuzz_goals_set, fuzz_goals_met, fuzz_clock;
static uint64_t draws;
static const uint8_t *input;
static size_t input_left;

void fuzz_fail(const char *what, const char *file, int line)
{
	fprintf(stderr, "%s:%d: it is not so that %s\n", file, line, what);
	abort();
}

void fuzz_goal(unsigned int number, bool is_met)
{
	fuzz_goals_set |= UINT64_C(1) << number;
	fuzz_goals_met |= (uint64_t)is_met << number;
}

void fuzz_randomize(void)
{
	draws = weft_hash_bytes(input, input_left, 0);
}

bool input_is_left(void)
{
	return input_left;
}

void take_bytes(void *bytes, size_t len)
{
	size_t part = weft_min(len, input_left);

	memcpy(bytes, input, part);
	memset((char *)bytes + part, 0, len - part);
	input += part;
	input_left -= part;
}

uint8_t take_byte(void)
{
	uint8_t byte;

	take_bytes(&byte, 1);
	return byte;
}

uint64_t take_number(void)
{
	uint8_t form = take_byte();
	uint64_t number = 0;

	if (form < 0x80)
		return form;
	if (form < 0xa0) /* As the engine's ids are made. */
		return (uint64_t)(1 + form % 4) << 32 | form / 4 % 8;
	if (form < 0xc0)
		return (UINT64_C(1) << take_byte() % 64) + form % 32 - 16;
	if (form < 0xc8)
		return UINT64_MAX - form % 8;
	take_bytes(&number, form < 0xe8 ? 2 : form < 0xf8 ? 4 : 8);
	return number;
}

void *take_block(size_t len)
{
	void *block = malloc(len ? len : 1);

	require(block);
	take_bytes(block, len);
	return block;
}

char *take_text(void)
{
	size_t len = strnlen((const char *)input, weft_min(input_left, TEXT_MAX));
	char *text = take_block(len + 1);

	text[len] = '\0';
	return text;
}

/* NOLINTBEGIN */
WRAP(uint64_t, weft_now, (void))
{
	return fuzz_clock += WEFT_USEC;
}

WRAP(void, weft_random, (void *buf, size_t len))
{
	for (size_t i = 0; i < len; i++)
		((uint8_t *)buf)[i] = (uint8_t)weft_hash_word(weft_hash_word(++draws));
}
/* NOLINTEND */

/* Each line is made, since it may hold a peer's bytes. WEFT_FUZZ_LOG also prints it. */
static bool prints_log;

static int log_enabled(const struct fi_provider *provider, enum fi_log_level level,
		       enum fi_log_subsys subsys, uint64_t flags)
{
	return level < FI_LOG_DEBUG || prints_log;
}

static void log_line(const struct fi_provider *provider, enum fi_log_level level,
		     enum fi_log_subsys subsys, const char *func, int line, const char *message)
{
	if (prints_log)
		fprintf(stderr, "%s: %s", provider->name, message);
}

static void (*choose_fuzzer(void))(void)
{
	const char *name = getenv("WEFT_FUZZER");

	for (size_t i = 0; name && i < WEFT_ARRAY_SIZE(fuzzers); i++)
		if (!strcmp(name, fuzzers[i].name))
			return fuzzers[i].run;
	fputs("WEFT_FUZZER must be one of:", stderr);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(fuzzers); i++)
		fprintf(stderr, " %s", fuzzers[i].name);
	fputs("\n", stderr);
	_exit(2);
}

static void prepare(void)
{
	static const struct fi_ops_log ops = { sizeof(ops), log_enabled, NULL, log_line };
	static const char *const settings[][2] = {
		{ "FI_TCP_IFACE", "lo" },
		{ "FI_UDP_IFACE", "lo" },
		{ "FI_OFI_MRAIL_ADDR", "127.0.0.1,127.0.0.2" },
		{ "FI_WEFT_PROGRESS_THREAD", "no" }, /* An input must replay. */
		{ "FI_WEFT_TIMEOUT_MS", "1000" },
		{ "FI_WEFT_LINGER_MS", "0" },
		{ "FI_WEFT_UNEXPECTED_MAX", "64K" },
		{ "FI_PROVIDER_PATH", "/nonexistent" },
		{ "SYSFS_PATH", "/nonexistent" }, /* So that no RDMA device is found. */
	};

	prints_log = getenv("WEFT_FUZZ_LOG");
	weft_log_redirect(&ops);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(settings); i++)
		setenv(settings[i][0], settings[i][1], 1);
	unsetenv("FI_PROVIDER");
	unsetenv("FI_WEFT_AUTH_KEY");
}

static int count_descriptors(void)
{
	struct pollfd fds[64];
	int count = 0;

	for (int i = 0; i < (int)WEFT_ARRAY_SIZE(fds); i++)
		fds[i] = (struct pollfd){ .fd = i };
	ppoll(fds, WEFT_ARRAY_SIZE(fds), &(struct timespec){ 0 }, NULL);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(fds); i++)
		count += !(fds[i].revents & POLLNVAL);
	return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*run)(void);
	int descriptors;

	if (!run) {
		run = choose_fuzzer();
		prepare();
	}
	input = size ? data : (const uint8_t *)"";
	input_left = size;
	fuzz_clock = 1000 * WEFT_SEC;
	draws = 0;
	fence_reset();
	descriptors = count_descriptors();
	run();
	require(count_descriptors() == descriptors);
	return 0;
}
