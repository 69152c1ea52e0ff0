/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The upper half of weft-top: jobs and their processes, as a survey shows them, and the ways to
 * show those. Everything here is in scratch memory, and points into the survey's snapshots.
 */
#ifndef WEFT_TOOLS_TOP_TOP_H
#define WEFT_TOOLS_TOP_TOP_H

#include "src/tools/top/survey.h"

#define STALL_TIME 2.0 /* Seconds for which nothing must have moved. */
#define LINKS_MAX 8

/* Those from STATE_STOPPED on have not answered. */
enum state {
	STATE_MOVING,
	STATE_WAITING,
	STATE_COMPUTING,
	STATE_STOPPED,
	STATE_SILENT,
	STATE_UNREACHABLE,
	STATE_GONE,
	STATE_UNKNOWN, /* It could not be asked, for the reason in err. */
	STATES
};

extern const char *const state_names[STATES];

enum { SENT, SENT_BYTES, RECEIVED, RECEIVED_BYTES, FLOWS };

struct link_traffic {
	const char *link;
	uint64_t totals[FLOWS];
	double rates[FLOWS]; /* For each second. */
};

struct process {
	struct job *job;
	size_t index; /* In the job. */
	struct endpoint *endpoints;
	const struct snapshot_head *head; /* Of one of them, or NULL if none has ever answered. */
	int rank;			  /* Or -1. */
	pid_t pid;			  /* Or 0. */
	const char *host, *program, *address; /* Each may be NULL. */
	enum state state;
	int err;

	/* Seconds since: anything moved; its last call; it began to wait; it was seen to go. */
	double idle, away, waited, gone;
	bool computes; /* Though it may also have moved lately. */
	/* Reasons to doubt that it only waits. */
	bool has_other_threads; /* They are at work, or one of them polls in place of the first. */
	bool dozes;		/* It sleeps between its polls, or does I/O. */
	double seen_at;		/* When it answered. */
	bool is_partial, lacks_thread, has_silent_endpoint;
	bool hides_traffic;  /* Its MPI has shared memory of its own, and neighbours. */
	bool hides_matching; /* Its MPI matches messages by itself. */

	uint64_t receives, sends, unexpected, unexpected_bytes, resumes;
	uint64_t sizes[SIZE_CLASSES];
	struct link_traffic links[LINKS_MAX];
	size_t link_count;
	size_t line; /* In the last table. */
};

struct group {
	struct process **members;
	size_t count, room;
};

/* In the order of how likely each is to be the root of a stall. */
enum cause_kind {
	CAUSE_UNREACHABLE,
	CAUSE_STOPPED,
	CAUSE_SILENT,
	CAUSE_LIMIT,
	CAUSE_MISMATCH,
	CAUSE_GONE,
	CAUSE_CIRCLE,
	CAUSE_NO_SENDER,
	CAUSE_COMPUTING,
	CAUSE_KINDS
};

#define DETAILS_MAX 12

struct cause {
	struct cause *next;
	enum cause_kind kind, place; /* A hint may take the place of a less likely kind. */
	bool stalls;		     /* If not, it is only a hint. */
	bool may_end;		     /* It lasts only while a process computes. */
	const char *text;
	const char *details[DETAILS_MAX];
	size_t detail_count;
	struct group culprits; /* Those to look at first. */
};

enum verdict { VERDICT_MOVING, VERDICT_UNKNOWN, VERDICT_STALLED };

#define NOTES_MAX 16

struct job {
	struct job *next;
	struct group processes; /* By rank. Those with none come last. */
	const struct weft_rank *launch;
	const struct snapshot_mpi *mpi; /* Or NULL. */
	const char *program;
	int *missing; /* The ranks that no process was found for. */
	size_t missing_count;

	/* why_explain() sets the rest. */
	enum verdict verdict;
	const char *summary;
	struct cause *causes; /* The likeliest comes first. */
	const char *unseen[NOTES_MAX];
	size_t unseen_count;
};

static inline bool has_answered(const struct process *process)
{
	return process->state < STATE_STOPPED;
}

/* Visit the endpoints of a process that have a snapshot; or only those whose snapshot is new. */
#define for_each_known(each, process)                                                           \
	for (struct endpoint * (each) = (process)->endpoints; (each); (each) = (each)->sibling) \
		if ((each)->now.head)
#define for_each_fresh(each, process) \
	for_each_known(each, process) \
		if (!(each)->err)

/* tags.c */
struct mpi_tag {
	bool is_known; /* If not, the rest is zeros. */
	bool is_any_tag;
	bool is_collective;
	bool is_ack;	  /* By which a synchronous send learns of its receive. */
	bool is_internal; /* It belongs to one of the MPI's protocols. */
	uint32_t communicator;
	int32_t tag;
	int32_t source; /* The sender's rank in the communicator, or -1 for a receive. */
};

struct mpi_tag tag_decode(const struct snapshot_head *head, const struct snapshot_entry *entry);
/* Tell whether the entry is one of the untagged receives that an MPI keeps posted for itself. */
bool entry_is_mpis_own(const struct snapshot *snapshot, const struct snapshot_entry *entry);
/* Tell whether the endpoint has an MPI's tags, in a layout that is not known. */
bool tags_are_raw(const struct snapshot_head *head);

/* words.c */
void group_add(struct group *group, struct process *process);
const char *process_text(const struct process *process); /* "rank 3" */
/* "ranks 0-2, 5". This sorts the group, and drops repeats. */
const char *group_text(struct group *group);
/* A remark on some processes of a job. Its text has a place for them. */
struct remark {
	bool (*applies)(const struct process *process);
	const char *text;
};

/* Return the text for the processes that the remark applies to, or NULL if there are none. */
const char *remark_text(const struct remark *remark, const struct job *job);
const char *ranks_text(const int *ranks, size_t count);
const char *verb_for(const struct group *group, const char *singular, const char *plural);
char *capitalized(const char *text);
const char *job_text(const struct job *job);
const char *mpi_text(const struct snapshot_mpi *mpi);
const char *error_text(int err);
/* "any source" for NO_PEER. */
const char *peer_text(const struct snapshot *snapshot, uint32_t peer);
const char *peer_link(const struct snapshot *snapshot, const struct snapshot_peer *peer);
extern const char *const peer_state_names[PEER_STATES];
const char *tag_text(const struct snapshot *snapshot, const struct snapshot_entry *entry);
/* What a process with this entry does, as in "waits for a message from rank 1 (...)". */
const char *entry_text(const struct snapshot *snapshot, const struct snapshot_entry *entry);
const char *path_error_text(const struct snapshot_path *path);
const char *path_text(const struct snapshot *snapshot, const struct snapshot_path *path);

/* process.c: fill in a process from its endpoints. */
void process_summarize(struct process *process);
bool process_hides_traffic(const struct process *process);
/* Find or add the traffic on a link. NULL if the process has LINKS_MAX others. */
struct link_traffic *process_traffic_on(struct process *process, const char *link);

/* jobs.c: this marks the endpoints that the survey is to forget. */
struct job *jobs_build(struct survey *survey);

/* why.c */
extern const char *const cause_names[CAUSE_KINDS], *const verdict_names[];
void why_explain(struct job *job);
/* Tell whether a job has been still @since it was first asked, and not yet long enough to judge. */
bool why_needs_time(const struct job *job, double since);

/* table.c. Lines are cut or wrapped at the width. */
struct sheet {
	FILE *file;
	size_t width, line;
};

WEFT_PRINTF(2) void sheet_line(struct sheet *sheet, const char *format, ...);
void show_job(struct sheet *sheet, struct job *job);
void show_process(struct sheet *sheet, struct process *process);
void show_why(struct sheet *sheet, const struct job *job);

/* json.c: with @only, leave out the other processes. */
void show_json(struct job *jobs, const struct process *only);

/* What the command line selects. */
struct selection {
	pid_t pid; /* Or 0. */
	int rank;  /* Or -1. */
};

/* jobs.c: return the jobs that are selected, and the first process that has the rank. */
struct job *jobs_select(struct job *jobs, struct selection selection);
struct process *jobs_find_rank(struct job *jobs, int rank);

/* screen.c: refresh every @interval seconds until the user quits. */
void screen_run(struct survey *survey, struct selection selection, double interval);

/* advice.c: add what is plainly wrong with a job that has ended, and return how many. */
size_t advise(const struct job *job, const char *advice[NOTES_MAX]);

/* heat_map.c: a figure of the bytes between a job's processes, and a table of the busiest pairs. */
void write_heat_map(FILE *page, const struct job *job);

/* page.c */
struct run {
	char **command;
	double seconds;
	int status;	  /* As waitpid() gives it. */
	char *last_stall; /* The explanation, if the job was stalled when it was last seen. */
};

void write_page(FILE *page, const struct run *run, const struct job *jobs);

/* command.c. Return false, with errno, if it cannot be started. */
bool command_start(char **words);
/* Pass on the signals that have come. If the command has ended, give its @status from waitpid(). */
bool command_has_ended(int *status);
/* Die of the signal that the command died of, or return its exit status. */
int command_end_alike(void);

/* record.c: run the command, write its page, and return the command's exit status. */
int record(const char *path, char **command);

#endif
