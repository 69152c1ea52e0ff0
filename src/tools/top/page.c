/* SPDX-License-Identifier: BSD-2-Clause */
/* The page of weft-run --report. It has no script, and loads nothing. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "src/tools/top/top.h"

#define ROWS_OPEN_MAX 32
#define KEY_NAME "AUTH_KEY"

static const char head[] =
	"<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
	"<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
	"<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
	"<style>\n"
	"body{font:15px/1.5 system-ui,sans-serif;max-width:60em;margin:2em auto;padding:0 1em;color:#1c2430;background:#fff}\n"
	"h1{font-size:1.6em;margin-bottom:.2em}h2{font-size:1.25em;margin-top:1.6em;border-bottom:1px solid #ccd3dc}\n"
	"h3{font-size:1.05em;margin:1.6em 0 .4em}h1,h2,p,li{overflow-wrap:anywhere}\n"
	"pre{background:#f2f4f7;padding:.6em .8em;white-space:pre-wrap;overflow-wrap:anywhere}\n"
	".advice{background:#fff7e0;border-left:4px solid #d99a00;padding:.6em 1em .6em 2em}\n"
	"table{border-collapse:collapse;font-variant-numeric:tabular-nums}caption{text-align:left;color:#566}\n"
	"th,td{padding:.15em .7em;text-align:right;white-space:nowrap}th{border-bottom:1px solid #ccd3dc}\n"
	".text{text-align:left}.wide{overflow-x:auto}.sizes{width:100%}.sizes td:last-child{width:100%}\n"
	".bar{height:.9em;min-width:1px;background:#2171b5}summary{cursor:pointer;color:#566}\n"
	".beside{display:flex;flex-wrap:wrap;gap:1.5em;align-items:flex-start}.map{width:600px;max-width:100%}\n"
	".map text{font-size:12px;text-anchor:middle;dominant-baseline:central;fill:#1c2430}.map .light{fill:#fff}\n"
	".cell{fill:transparent;stroke:#fff;stroke-width:.5}.empty{fill:#f6f7f9}\n"
	".s0{fill:#f7dc6f}.s1{fill:#cde68f}.s2{fill:#a1dab4}.s3{fill:#6cc5bc}.s4{fill:#41b0c4}\n"
	".s5{fill:#1d86bc}.s6{fill:#225ea8}.s7{fill:#253494}.s8{fill:#081d58}\n"
	"</style>\n";

/* All text that is not this file's own goes through here. */
static const char *escaped(const char *text)
{
	char *copy = scratch(strlen(text), sizeof("&#255;")), *end = copy;

	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		if (strchr("<>&\"'", *at))
			end += sprintf(end, "&#%d;", *at);
		else
			*end++ = (char)(*at < ' ' && *at != '\n' ? '?' : *at);
	}
	return copy;
}

/* A launcher's arguments may pass a key on, as in "-genv FI_WEFT_AUTH_KEY ...". */
static const char *word_text(char **word, char **first)
{
	const char *key = getenv("FI_WEFT_AUTH_KEY"), *name = strstr(*word, KEY_NAME);
	const char *before = word > first ? strstr(word[-1], KEY_NAME) : NULL;

	if ((before && !strcmp(before, KEY_NAME)) || (key && *key && strstr(*word, key)))
		return "(hidden)";
	return name && strcmp(name, KEY_NAME) != 0 ?
		       text_of("%.*s" KEY_NAME "(hidden)", (int)(name - *word), *word) :
		       *word;
}

static void write_run(FILE *page, const struct run *run, const char *title)
{
	fprintf(page, "%s<title>Weft report: %s</title>\n<h1>Weft report: %s</h1>\n<pre>", head,
		escaped(title), escaped(title));
	for (char **word = run->command; *word; word++)
		fprintf(page, "%s%s", word > run->command ? " " : "",
			escaped(word_text(word, run->command)));
	fprintf(page, "</pre>\n<p>It ran for %s, and ",
		run->seconds < 10 ? text_of("%.1f s", run->seconds) : duration_text(run->seconds));
	if (WIFSIGNALED(run->status))
		fprintf(page, "was ended by signal %d.</p>\n", WTERMSIG(run->status));
	else
		fprintf(page, "ended with status %d.</p>\n", WEXITSTATUS(run->status));
	if (run->last_stall && run->status)
		fprintf(page, "<p>This is what weft-top --why last found:</p>\n<pre>%s</pre>\n",
			escaped(run->last_stall));
}

static void write_advice(FILE *page, const struct job *job)
{
	const char *advice[NOTES_MAX];
	size_t count = advise(job, advice);

	fputs("<h3>Advice</h3>\n", page);
	fputs(count ? "<ul class=\"advice\">\n" : "<p>Nothing is plainly wrong.</p>\n", page);
	for_each(text, advice, count)
		fprintf(page, "<li>%s\n", escaped(*text));
	fputs(count ? "</ul>\n" : "", page);
}

static void write_sizes(FILE *page, const struct job *job)
{
	size_t first = SIZE_CLASSES, last = 0;
	double counts[SIZE_CLASSES] = { 0 }, most = 0;

	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		for_each(at, job->processes.members, job->processes.count)
			counts[i] += (double)(*at)->sizes[i];
		most = fmax(most, counts[i]);
		first = counts[i] ? weft_min(first, i) : first;
		last = counts[i] ? i : last;
	}
	if (!most)
		return;
	fputs("<h3>Message sizes</h3>\n<table class=\"sizes\">\n"
	      "<tr><th>From<th>To below<th>Count<th class=\"text\">Messages and RMA operations\n",
	      page);
	for (size_t i = first; i <= last; i++) {
		fprintf(page, "<tr><td>%s<td>%s<td>%.0f<td>", bytes_text(i ? ldexp(1, (int)i) : 0),
			bytes_text(ldexp(2, (int)i)), counts[i]);
		if (counts[i])
			fprintf(page, "<div class=\"bar\" style=\"width:%.1f%%\"></div>",
				100 * counts[i] / most);
		fputc('\n', page);
	}
	fputs("</table>\n", page);
}

static void write_links(FILE *page, const struct job *job)
{
	size_t users[LINKS_MAX] = { 0 };
	struct process all = { 0 };

	for_each(at, job->processes.members, job->processes.count) {
		for_each(traffic, (*at)->links, (*at)->link_count) {
			struct link_traffic *sum = process_traffic_on(&all, traffic->link);

			if (!sum)
				continue;
			users[sum - all.links]++;
			sum->totals[SENT] += traffic->totals[SENT];
			sum->totals[SENT_BYTES] += traffic->totals[SENT_BYTES];
		}
	}
	if (!all.link_count)
		return;
	fputs("<h3>Links</h3>\n<table>\n"
	      "<tr><th class=\"text\">Link<th>Processes<th>Operations<th>Bytes\n",
	      page);
	for_each(sum, all.links, all.link_count)
		fprintf(page, "<tr><td class=\"text\">%s<td>%zu<td>%.0f<td>%s\n",
			escaped(sum->link), users[sum - all.links], (double)sum->totals[SENT],
			bytes_text((double)sum->totals[SENT_BYTES]));
	fputs("</table>\n", page);
}

static void write_process(FILE *page, const struct process *process)
{
	double totals[FLOWS] = { 0 };
	const char *links = "";
	uint64_t peak = 0;

	for_each(traffic, process->links, process->link_count) {
		for (size_t flow = 0; flow < FLOWS; flow++)
			totals[flow] += (double)traffic->totals[flow];
		links = text_of("%s%s%s", links, *links ? ", " : "", traffic->link);
	}
	for_each_known(endpoint, process)
		peak = weft_max(peak, endpoint->now.head->unexpected_peak);
	fprintf(page,
		"<tr><td>%s<td>%d<td class=\"text\">%s<td class=\"text\">%s"
		"<td>%.0f<td>%s<td>%.0f<td>%s<td>%s<td>%.0f\n",
		process->rank < 0 ? "" : text_of("%d", process->rank), process->pid,
		escaped(process->host), escaped(links), totals[SENT],
		bytes_text(totals[SENT_BYTES]), totals[RECEIVED],
		bytes_text(totals[RECEIVED_BYTES]), bytes_text((double)peak),
		(double)process->resumes);
}

static void write_job(FILE *page, const struct job *job)
{
	fprintf(page, "<h2>%s</h2>\n", escaped(job_text(job)));
	write_advice(page, job);
	fputs("<h3>Who sent how much to whom</h3>\n", page);
	write_heat_map(page, job);
	write_sizes(page, job);
	write_links(page, job);
	fprintf(page,
		"<h3>Processes</h3>\n<details%s><summary>Each process's totals</summary>\n"
		"<div class=\"wide\"><table>\n<tr><th>Rank<th>PID<th class=\"text\">Host"
		"<th class=\"text\">Links<th>Sent<th>Bytes<th>Received<th>Bytes"
		"<th>Most unexpected<th>Resumes\n",
		job->processes.count <= ROWS_OPEN_MAX ? " open" : "");
	for_each(at, job->processes.members, job->processes.count)
		if ((*at)->head)
			write_process(page, *at);
	fputs("</table></div></details>\n", page);
}

void write_page(FILE *page, const struct run *run, const struct job *jobs)
{
	write_run(page, run, jobs ? jobs->program : "no job");
	if (!jobs)
		fputs("<p class=\"advice\">No process sent any figures. Either none had a Weft "
		      "endpoint, or none could reach this host, or the command ended before the job "
		      "did, as sbatch does: put weft-run --report inside the batch script.</p>\n",
		      page);
	for (const struct job *job = jobs; job; job = job->next)
		write_job(page, job);
	fputs("</html>\n", page);
}
