/* SPDX-License-Identifier: BSD-2-Clause */
/* The results as JUnit XML. The totals come first there, so the cases wait in memory. */
#include <errno.h>
#include <stdio.h>

#include "test/fabric/runner/runner.h"

static const char *file_path;
static FILE *file, *body;
static char *body_text;
static size_t body_len;
static double total_seconds;

/* XML has no way to say most control characters, and other bytes may not be UTF-8. */
static void put_attribute(FILE *out, const char *name, const char *value)
{
	fprintf(out, " %s=\"", name);
	for (const unsigned char *at = (const unsigned char *)value; *at; at++) {
		if (strchr("<>&\"\t\n\r", *at))
			fprintf(out, "&#%d;", *at);
		else if (*at < ' ' || *at > '~')
			fprintf(out, "\\x%02x", *at);
		else
			fputc(*at, out);
	}
	fputc('"', out);
}

static void put_property(const char *name, const char *value)
{
	fputs("    <property", file);
	put_attribute(file, "name", name);
	put_attribute(file, "value", value);
	fputs("/>\n", file);
}

void junit_open(const char *path)
{
	file_path = path;
	file = fopen(path, "we");
	body = file ? open_memstream(&body_text, &body_len) : NULL;
	if (!body)
		tool_die("cannot write %s: %s", path, strerror(errno));
}

void junit_add(const char *target, const char *name, const struct outcome *outcome, double seconds)
{
	if (!file)
		return;
	total_seconds += seconds;
	fputs("  <testcase", body);
	put_attribute(body, "classname", target);
	put_attribute(body, "name", name);
	fprintf(body, " time=\"%.3f\">", seconds);
	if (outcome->verdict != PASS) {
		fputs(outcome->verdict == FAIL ? "<failure" : "<skipped", body);
		put_attribute(body, "message", outcome->why);
		fputs("/>", body);
	}
	fputs("</testcase>\n", body);
}

void junit_close(const unsigned int counts[VERDICTS])
{
	if (!file)
		return;
	if (fclose(body))
		tool_die("out of memory");
	fprintf(file,
		"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		"<testsuite name=\"weft-check\" tests=\"%u\" failures=\"%u\" errors=\"0\""
		" skipped=\"%u\" time=\"%.3f\">\n  <properties>\n",
		counts[PASS] + counts[FAIL] + counts[SKIP], counts[FAIL], counts[SKIP],
		total_seconds);
	put_property("library", tool_library_path());
	put_property("version", fi_tostr("", FI_TYPE_VERSION));
	fprintf(file, "  </properties>\n%s</testsuite>\n", body_text);
	free(body_text);
	if (ferror(file) || fclose(file))
		tool_die("cannot write %s: %s", file_path, strerror(errno));
}
