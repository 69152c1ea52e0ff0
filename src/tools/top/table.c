/* SPDX-License-Identifier: BSD-2-Clause */
/* Jobs, processes and verdicts as plain text that fits a width. */
#include <stdarg.h>
#include <string.h>

#include "src/tools/top/top.h"

#define COLUMNS_MAX 16
#define HOST_WIDTH 16
#define ENTRIES_SHOWN 20

struct column {
	const char *title;
	bool is_text; /* Numbers keep to the right. */
	int dropped;  /* If the table is too wide, the greatest goes first. 0 stays. */
};

struct table {
	const struct column *columns;
	size_t column_count, row_count;
	const char *(*cells)[COLUMNS_MAX]; /* NULL is an empty cell. */
};

void sheet_line(struct sheet *sheet, const char *format, ...)
{
	char line[1024];
	va_list args;
	size_t len;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	for (len = weft_min(strlen(line), sheet->width); len && line[len - 1] == ' ';)
		len--;
	fprintf(sheet->file, "%.*s\n", (int)len, line);
	sheet->line++;
}

/* Lines after the first are indented further. */
static void paragraph(struct sheet *sheet, size_t indent, const char *text)
{
	for (size_t margin = indent; *text; margin = indent + 2, text += strspn(text, " ")) {
		size_t room = sheet->width > margin ? sheet->width - margin : 1, len = strlen(text);

		if (len > room) {
			const char *space = memrchr(text, ' ', room + 1);

			len = space && space > text ? (size_t)(space - text) : room;
		}
		sheet_line(sheet, "%*s%.*s", (int)margin, "", (int)len, text);
		text += len;
	}
}

static void fit(const struct table *table, size_t width, size_t widths[COLUMNS_MAX])
{
	size_t total = 0;

	for (size_t i = 0; i < table->column_count; i++) {
		widths[i] = strlen(table->columns[i].title);
		for_each(row, table->cells, table->row_count)
			widths[i] = weft_max(widths[i], (*row)[i] ? strlen((*row)[i]) : 0);
		total += widths[i] + !!i;
	}
	for (int dropped = COLUMNS_MAX; dropped && total > width; dropped--) {
		for (size_t i = 0; i < table->column_count; i++) {
			if (table->columns[i].dropped != dropped)
				continue;
			total -= widths[i] + 1;
			widths[i] = 0;
		}
	}
}

static void show_table(struct sheet *sheet, const struct table *table)
{
	size_t widths[COLUMNS_MAX];

	fit(table, sheet->width, widths);
	for (size_t row = 0; row <= table->row_count; row++) {
		char line[1024] = "";
		size_t used = 0;

		for (size_t i = 0; i < table->column_count && used < sizeof(line); i++) {
			const char *cell = row ? table->cells[row - 1][i] : table->columns[i].title;

			if (widths[i])
				used += (size_t)snprintf(
					line + used, sizeof(line) - used, "%*s ",
					(int)widths[i] * (table->columns[i].is_text ? -1 : 1),
					cell ? cell : "");
		}
		sheet_line(sheet, "%s", line);
	}
}

static const char *number_cell(int number, int least)
{
	return number >= least ? text_of("%d", number) : "-";
}

/* Hosts differ at the end of the first part of their names. */
static const char *host_cell(const struct process *process)
{
	int len = process->host ? (int)strcspn(process->host, ".") : 0;

	if (!process->host)
		return process->address ? process->address : "-";
	return len > HOST_WIDTH ?
		       text_of("*%.*s", HOST_WIDTH - 1, process->host + len - HOST_WIDTH + 1) :
		       text_of("%.*s", len, process->host);
}

static const char *time_cell(double seconds)
{
	return seconds < 100  ? text_of("%.*fs", seconds < 9.95, seconds) :
	       seconds < 6000 ? text_of("%.0fm", seconds / 60) :
				text_of("%.0fh", seconds / 3600);
}

enum { RANK, PID, HOST, STATE, IDLE, RECVS, SENDS, UNEXPECTED, MEMORY, RESUMES, LINK, RATES };

static const struct column process_columns[] = {
	{ "RANK", false, 0 },  { "PID", false, 1 },    { "HOST", true, 3 },   { "STATE", true, 0 },
	{ "IDLE", false, 0 },  { "RECV", false, 2 },   { "SEND", false, 2 },  { "UNEXP", false, 2 },
	{ "MEM", false, 4 },   { "RESUME", false, 5 }, { "LINK", true, 0 },   { "TX/s", false, 0 },
	{ "TXB/s", false, 0 }, { "RX/s", false, 7 },   { "RXB/s", false, 6 },
};

/* A process has a row for each link that it has used. */
static void add_process_rows(struct table *table, const struct process *process)
{
	const char **row = table->cells[table->row_count];

	row[RANK] = number_cell(process->rank, 0);
	row[PID] = number_cell(process->pid, 1);
	row[HOST] = host_cell(process);
	row[STATE] = state_names[process->state];
	if (has_answered(process)) {
		row[IDLE] = time_cell(process->idle);
		row[RECVS] = count_text((double)process->receives);
		row[SENDS] = count_text((double)process->sends);
		row[UNEXPECTED] = count_text((double)process->unexpected);
		row[MEMORY] = short_bytes_text((double)process->unexpected_bytes);
		row[RESUMES] = count_text((double)process->resumes);
	}
	for (size_t i = 0; has_answered(process) && i < process->link_count; i++) {
		row = table->cells[table->row_count + i];
		row[LINK] = process->links[i].link;
		for (size_t flow = 0; flow < FLOWS; flow++)
			row[RATES + flow] = (flow % 2 ? short_bytes_text :
							count_text)(process->links[i].rates[flow]);
	}
	table->row_count += has_answered(process) ? weft_max(process->link_count, 1) : 1;
}

static void show_processes(struct sheet *sheet, struct process **processes, size_t count)
{
	struct table table = { process_columns, WEFT_ARRAY_SIZE(process_columns), 0,
			       scratch(count * LINKS_MAX, sizeof(*table.cells)) };

	for_each(at, processes, count) {
		(*at)->line = sheet->line + 1 + table.row_count;
		add_process_rows(&table, *at);
	}
	show_table(sheet, &table);
}

static void show_unseen(struct sheet *sheet, const struct job *job)
{
	for_each(note, job->unseen, job->unseen_count)
		paragraph(sheet, 0, text_of("Not seen: %s", *note));
}

void show_job(struct sheet *sheet, struct job *job)
{
	paragraph(sheet, 0,
		  text_of("%s %s.%s", job_text(job), job->summary,
			  job->causes ? " weft-top --why says more." : ""));
	show_processes(sheet, job->processes.members, job->processes.count);
	show_unseen(sheet, job);
}

static const struct column peer_columns[] = {
	{ "PEER", true, 0 },  { "ADDRESS", true, 5 }, { "LINK", true, 1 },  { "STATE", true, 0 },
	{ "SENT", false, 0 }, { "BYTES", false, 0 },  { "READ", false, 4 }, { "RECV", false, 2 },
	{ "SEND", false, 2 }, { "UNEXP", false, 3 },
};

static void add_peer_row(struct table *table, const struct snapshot *snapshot, uint32_t index)
{
	const struct snapshot_peer *peer = &snapshot->peers[index];
	const char *cells[] = { peer_text(snapshot, index),
				socket_text(peer->socket),
				peer_link(snapshot, peer),
				peer->flags & PEER_LACKS_CREDIT ? "no credit" :
								  peer_state_names[peer->state],
				count_text((double)peer->sent),
				short_bytes_text((double)peer->sent_bytes),
				short_bytes_text((double)peer->read_bytes),
				count_text(peer->receives),
				count_text(peer->sends),
				short_bytes_text((double)peer->unexpected_bytes) };

	memcpy(table->cells[table->row_count++], cells, sizeof(cells));
}

static void show_endpoint(struct sheet *sheet, const struct snapshot *snapshot)
{
	const struct snapshot_head *head = snapshot->head;
	struct table table = { peer_columns, WEFT_ARRAY_SIZE(peer_columns), 0,
			       scratch(head->peer_count, sizeof(*table.cells)) };
	size_t shown[ENTRY_KINDS] = { 0 }, left_out = 0;

	sheet_line(sheet, "%s", "");
	sheet_line(sheet, "An endpoint of the provider %s, with %u %s:", head->provider,
		   head->peer_count, head->peer_count == 1 ? "peer" : "peers");
	for (uint32_t i = 0; i < head->peer_count; i++)
		add_peer_row(&table, snapshot, i);
	if (table.row_count)
		show_table(sheet, &table);
	for_each(path, snapshot->paths, head->path_count)
		paragraph(sheet, 2,
			  text_of("has tried %s by %s", peer_text(snapshot, path->peer),
				  path_text(snapshot, path)));
	for_each(entry, snapshot->entries, head->entry_count) {
		if (entry_is_mpis_own(snapshot, entry))
			continue;
		if (shown[entry->kind]++ >= ENTRIES_SHOWN)
			left_out += entry->count;
		else
			paragraph(sheet, 2,
				  text_of("%s%s", entry_text(snapshot, entry),
					  entry->count > 1 ? text_of(", %u times", entry->count) :
							     ""));
	}
	if (left_out || head->flags & SNAPSHOT_IS_PARTIAL)
		sheet_line(sheet, "  and more");
}

void show_process(struct sheet *sheet, struct process *process)
{
	paragraph(sheet, 0,
		  text_of("%s of %s", capitalized(process_text(process)), job_text(process->job)));
	show_processes(sheet, &process, 1);
	for_each_fresh(endpoint, process) /* An MPI may have an endpoint that it never uses. */
		if (endpoint->now.head->peer_count || !process->head->mpi.name[0] ||
		    !process->link_count)
			show_endpoint(sheet, &endpoint->now);
}

void show_why(struct sheet *sheet, const struct job *job)
{
	paragraph(sheet, 0, text_of("%s %s.", job_text(job), job->summary));
	for (const struct cause *cause = job->causes; cause; cause = cause->next) {
		paragraph(sheet, 0, cause->text);
		for_each(detail, cause->details, cause->detail_count)
			paragraph(sheet, 4, *detail);
	}
	show_unseen(sheet, job);
}
