/* SPDX-License-Identifier: BSD-2-Clause */
/* Numbers, times and addresses as text. */
#include <arpa/inet.h>
#include <string.h>

#include <weft/net.h>

#include "src/tools/top/survey.h"

double seconds_now(void)
{
	return (double)weft_now() / WEFT_SEC;
}

void make_printable(char *text, size_t size)
{
	text[size - 1] = '\0';
	for (unsigned char *at = (unsigned char *)text; *at; at++)
		*at = *at < ' ' || *at > '~' ? '?' : *at;
}

/* Divide until three digits are left, and return how often. */
static size_t scale(double *value, double base)
{
	size_t steps = 0;

	for (; *value >= 999.5 && steps < 6; steps++)
		*value /= base;
	return steps;
}

static const char *scaled_text(double value, double base)
{
	size_t steps = scale(&value, base);

	return text_of("%.*f%.*s", steps && value < 9.95, value, !!steps, &" KMGTPE"[steps]);
}

const char *count_text(double count)
{
	return scaled_text(count, 1000);
}

const char *short_bytes_text(double bytes)
{
	return scaled_text(bytes, 1024);
}

const char *bytes_text(double bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	size_t steps = bytes < 1024 ? 0 : scale(&bytes, 1024);

	return text_of(steps ? "%.3g %s" : "%.0f %s", bytes, units[steps]);
}

const char *duration_text(double seconds)
{
	unsigned long whole = (unsigned long)seconds;

	if (whole < 120)
		return text_of("%lu s", whole);
	if (whole < 3600)
		return text_of("%lu min %lu s", whole / 60, whole % 60);
	return text_of("%lu h %lu min", whole / 3600, whole / 60 % 60);
}

const char *socket_text(const uint8_t address[WEFT_ADDRESS_SIZE])
{
	union weft_sockaddr sa = { 0 };
	char host[INET6_ADDRSTRLEN];
	bool is_six;

	memcpy(&sa, address, WEFT_ADDRESS_SIZE);
	is_six = sa.any.sa_family == AF_INET6;
	if (!inet_ntop(sa.any.sa_family, is_six ? (void *)&sa.in6.sin6_addr : &sa.in.sin_addr, host,
		       sizeof(host)))
		return NULL;
	return text_of(is_six ? "[%s]:%u" : "%s:%u", host, weft_sockaddr_port(&sa));
}
