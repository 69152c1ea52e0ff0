/* SPDX-License-Identifier: BSD-2-Clause */
/* The view in a terminal. Keys act on the last text at once, even while a survey waits. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "src/tools/top/top.h"

#define ENTER_SCREEN "\033[?1049h\033[?25l"
#define LEAVE_SCREEN "\033[?25h\033[?1049l"
#define POLL_MS 50

enum view { VIEW_JOBS, VIEW_PROCESS, VIEW_WHY };

struct mark {
	size_t line;
	uint64_t process; /* See identity_of(). */
};

static struct {
	enum view view;
	uint64_t chosen; /* The process under the cursor. */
	char *text;
	struct mark *marks;
	size_t mark_count, line_count, top;
	bool is_stale, quits, has_keys;
	struct termios saved;
} screen;

static volatile sig_atomic_t pending_signal;

static struct winsize window_size(void)
{
	struct winsize size = { 0 };

	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) || size.ws_row < 2 || !size.ws_col)
		size = (struct winsize){ .ws_row = 24, .ws_col = 80 };
	return size;
}

static void leave_screen(void)
{
	fputs(LEAVE_SCREEN, stdout);
	fflush(stdout);
	if (screen.has_keys)
		tcsetattr(STDIN_FILENO, TCSAFLUSH, &screen.saved);
}

static void enter_screen(void)
{
	struct termios raw;

	screen.has_keys = !tcgetattr(STDIN_FILENO, &screen.saved);
	raw = screen.saved;
	raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	if (screen.has_keys)
		tcsetattr(STDIN_FILENO, TCSAFLUSH, &raw);
	fputs(ENTER_SCREEN, stdout);
}

static struct mark *cursor(void)
{
	for_each(mark, screen.marks, screen.mark_count)
		if (mark->process == screen.chosen)
			return mark;
	return screen.mark_count ? screen.marks : NULL;
}

static void draw(void)
{
	static const char *const keys[] = { "Up/Down: choose   Enter: its peers   w: why   q: quit",
					    "Up/Down: scroll   Esc: back   w: why   q: quit",
					    "Up/Down: scroll   Esc: back   q: quit" };
	struct winsize size = window_size();
	size_t rows = size.ws_row - 1U, line = 0;
	const struct mark *mark = cursor();

	screen.top = weft_min(screen.top, screen.line_count - weft_min(screen.line_count, rows));
	if (mark && (mark == screen.marks || mark->line < screen.top))
		screen.top = mark == screen.marks ? 0 : mark->line;
	if (mark && mark->line >= screen.top + rows)
		screen.top = mark->line + 1 - rows;
	fputs("\033[H", stdout);
	for (const char *at = screen.text; at && *at && line < screen.top + rows; line++) {
		size_t len = strcspn(at, "\n");

		if (line >= screen.top)
			printf("\033[2K%s%.*s\033[m\r\n",
			       mark && mark->line == line ? "\033[7m" : "",
			       (int)weft_min(len, size.ws_col), at);
		at += len + 1;
	}
	printf("\033[J\033[%uH\033[2m%.*s\033[m", size.ws_row, size.ws_col - 1, keys[screen.view]);
	fflush(stdout);
}

static void move(long steps)
{
	struct mark *mark = cursor();
	long at = (mark ? mark - screen.marks : (long)screen.top) + steps;

	at = at < 0 ? 0 : at;
	if (mark)
		screen.chosen = screen.marks[weft_min((size_t)at, screen.mark_count - 1)].process;
	else
		screen.top = (size_t)at;
}

static void switch_to(enum view view)
{
	if (view == VIEW_PROCESS && !cursor())
		return;
	if (cursor())
		screen.chosen = cursor()->process;
	screen.view = view;
	screen.top = 0;
	screen.is_stale = true;
}

/* An escape sequence stands for the letter that does the same. Return its length in @len. */
static char key_at(const char *keys, size_t *len)
{
	*len = 1;
	if (keys[0] != '\033' || (keys[1] != '[' && keys[1] != 'O'))
		return keys[0];
	*len = 2 + strspn(keys + 2, "0123456789;");
	*len += !!keys[*len];
	for (const char *pair = "AkBjClDh5b6 "; *pair; pair += 2)
		if (keys[2] == pair[0])
			return pair[1];
	return '?';
}

static void press(char key)
{
	long page = window_size().ws_row - 2;

	if (key == 'q' || key == 'Q')
		screen.quits = true;
	else if (strchr("kjb ", key))
		move(key == 'k' ? -1 : key == 'j' ? 1 : key == 'b' ? -page : page);
	else if (strchr("\r\nl", key))
		switch_to(VIEW_PROCESS);
	else if (strchr("\033h\177", key))
		switch_to(VIEW_JOBS);
	else if (key == 'w' || key == 'W')
		switch_to(screen.view == VIEW_WHY ? VIEW_JOBS : VIEW_WHY);
}

static void note_signal(int number)
{
	if (!pending_signal || number != SIGWINCH)
		pending_signal = number;
}

static void take_signal(void)
{
	int number = pending_signal;

	pending_signal = 0;
	if (number == SIGTSTP) {
		leave_screen();
		raise(SIGSTOP);
		enter_screen();
	}
	screen.is_stale |= number == SIGTSTP || number == SIGWINCH;
	screen.quits |= number && number != SIGTSTP && number != SIGWINCH;
}

static void take_input(int timeout_ms)
{
	struct pollfd input = { screen.has_keys ? STDIN_FILENO : -1, POLLIN, 0 };
	char keys[64] = "";

	if (poll(&input, 1, timeout_ms) > 0) {
		screen.quits |= read(STDIN_FILENO, keys, sizeof(keys) - 1) <= 0;
		for (size_t at = 0, len; keys[at]; at += len)
			press(key_at(keys + at, &len));
		draw();
	}
	take_signal();
}

static bool while_surveying(void)
{
	take_input(0);
	return !screen.quits;
}

/* It stays the same from one survey to the next. */
static uint64_t identity_of(const struct process *process)
{
	const char *job = process->job->launch->job;

	return weft_hash_bytes(job, strlen(job),
			       (uint64_t)process->pid << 32 | (uint32_t)process->rank);
}

static void mark_rows(const struct job *job)
{
	screen.marks = must(reallocarray(screen.marks, screen.mark_count + job->processes.count,
					 sizeof(*screen.marks)));
	for_each(at, job->processes.members, job->processes.count)
		screen.marks[screen.mark_count++] = (struct mark){ (*at)->line, identity_of(*at) };
}

static void show_view(struct sheet *sheet, struct job *job)
{
	why_explain(job);
	if (screen.view == VIEW_PROCESS) {
		for_each(at, job->processes.members, job->processes.count)
			if (identity_of(*at) == screen.chosen && !sheet->line)
				show_process(sheet, *at);
		return;
	}
	if (sheet->line)
		sheet_line(sheet, "%s", "");
	if (screen.view == VIEW_WHY) {
		show_why(sheet, job);
	} else {
		show_job(sheet, job);
		mark_rows(job);
	}
}

static void compose(struct job *jobs)
{
	struct sheet sheet = { .width = window_size().ws_col };
	size_t len;

	free(screen.text);
	sheet.file = must(open_memstream(&screen.text, &len));
	screen.mark_count = 0;
	for (struct job *job = jobs; job; job = job->next)
		show_view(&sheet, job);
	if (!sheet.line)
		sheet_line(&sheet, jobs ? "That process has gone." :
					  "No process of yours has a Weft endpoint on this host.");
	fclose(sheet.file);
	screen.line_count = sheet.line;
}

void screen_run(struct survey *survey, struct selection selection, double interval)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH };

	for_each(number, signals, WEFT_ARRAY_SIZE(signals))
		sigaction(*number, &(struct sigaction){ .sa_handler = note_signal }, NULL);
	enter_screen();
	atexit(leave_screen);
	survey->meanwhile = while_surveying;
	while (!screen.quits) {
		double next = seconds_now() + interval;
		struct process *opened;
		struct job *jobs;

		screen.is_stale = false;
		survey->wants_peers = screen.view == VIEW_PROCESS || selection.rank >= 0;
		survey_run(survey);
		scratch_reset();
		jobs = jobs_select(jobs_build(survey), selection);
		opened = selection.rank >= 0 ? jobs_find_rank(jobs, selection.rank) : NULL;
		if (opened) {
			screen.view = VIEW_PROCESS;
			screen.chosen = identity_of(opened);
			selection.rank = -1;
		}
		compose(jobs);
		draw();
		while (!screen.quits && !screen.is_stale && seconds_now() < next)
			take_input(POLL_MS);
	}
}
