/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The lower half of weft-top: finding endpoints, and getting their snapshots. Those of this host
 * are found by their sockets. Their peers lead to the others, which are asked over the job's links.
 */
#ifndef WEFT_TOOLS_TOP_SURVEY_H
#define WEFT_TOOLS_TOP_SURVEY_H

#include <stdio.h>
#include <sys/un.h>

#include "src/engine/inspect/snapshot.h"
#include "src/tools/scratch.h"
#include "util/base/hash.h"

#define EXIT_STALLED 1
#define EXIT_TROUBLE 2
#define EXIT_RUN_FAILURE 125   /* For --report, as weft-run has it. */
#define JOB_SIZE_MAX (1 << 20) /* A greater size counts as unknown. */

/* Point @item at each element in turn. An empty array may be NULL. */
#define for_each(item, array, count)                                                      \
	for (__typeof__(*(array)) *(item) = (array),                                      \
				  *item##_end = (count) != 0 ? (item) + (count) : (item); \
	     (item) < item##_end; (item)++)

/* text.c */
double seconds_now(void);
/* Replace all but printable ASCII, and terminate. No other text of a process is ever shown. */
void make_printable(char *text, size_t size);
const char *count_text(double count);	    /* "12.3K" */
const char *short_bytes_text(double bytes); /* "4.0M" */
const char *bytes_text(double bytes);	    /* "4 MiB" */
const char *duration_text(double seconds);  /* "3 min 20 s" */
/* Return "HOST:PORT", or NULL if the bytes are no socket address. */
const char *socket_text(const uint8_t address[WEFT_ADDRESS_SIZE]);

/* snapshot.c */
struct snapshot {
	struct snapshot_head *head;
	struct snapshot_link *links;
	struct snapshot_peer *peers;
	struct snapshot_path *paths;
	struct snapshot_entry *entries;
	union weft_addr *addresses;
	struct process **processes; /* Each peer's, or NULL. jobs_build() sets this. */
};

/* Check @bytes, which are from malloc, and own them. Return 0 or a positive error. */
int snapshot_read(struct iovec bytes, struct snapshot *snapshot);
void snapshot_free(struct snapshot *snapshot);

/* proc.c: what /proc tells of a process of this host. */
struct local_process {
	struct weft_rank rank;
	char program[20];
};

void proc_describe(pid_t pid, struct local_process *process);
/* Return the nearest ancestor of a rank that is not that rank too, or 0. @parent may be 0. */
pid_t proc_find_launcher(pid_t pid, pid_t parent, const struct weft_rank *rank);
/* Return a variable that the process was started with, or NULL. It is good until the next call. */
const char *proc_getenv(pid_t pid, const char *name);
/* Return the letter of the kernel's state, or 0 if there is no such process. */
char proc_state(pid_t pid);
bool proc_descends_from(pid_t pid, pid_t ancestor);

/* Beside these, an endpoint's error may be any that a connection can have. */
#define NO_ANSWER FI_EINPROGRESS /* Its host has the request. */
#define NO_HOST FI_EAGAIN
#define STOPPED FI_EINTR
#define GONE FI_ECONNREFUSED
#define NO_KEY FI_ENOKEY

struct endpoint {
	struct weft_hash_node by_name, by_incarnation;
	uint64_t name_hash;
	struct snapshot now, before; /* Each has a NULL head if there is none. */
	int err;		     /* Why the last request has no answer, or 0. */
	bool is_final;		     /* It has sent its last snapshot. */
	bool is_forgotten;

	/* The request under way, and the next. */
	bool is_asking, is_overdue;
	double asked_at, answered_at;
	unsigned int answers, wanted; /* So far, and at the end of this survey. */
	uint32_t flags;
	bool knows_whole_job; /* It or its referrer has listed an endpoint for each rank. */

	/* On this host. */
	struct {
		pid_t pid; /* 0 for any other endpoint. */
		int fd;
		struct sockaddr_un address;
		bool is_readable;
		struct local_process *process; /* Only if it has never answered. From malloc. */
		pid_t launcher;		       /* 0 until it has been looked for. */
		struct iovec partial;
		struct snapshot_prefix prefix;
	} local;

	/* Otherwise. */
	struct {
		struct endpoint *referrer; /* Whose peer it is. */
		struct snapshot_peer told; /* What the referrer knows of it. */
		struct inquirer *inquirer;
	} remote;

	/* For jobs_build(). */
	struct endpoint *group; /* In a union-find tree: towards the first of its job. */
	struct process *process;
	struct endpoint *sibling; /* The next of that process. */
};

struct survey {
	struct endpoint **endpoints; /* A referrer comes before those that it has led to. */
	size_t count, room;
	struct weft_hash by_name, by_incarnation;
	struct inquirer *inquirers;
	unsigned int rounds;
	bool wants_rates;
	bool wants_peers; /* All of them, and not only those that something waits for. */
	/* If set: look only at processes with this FI_WEFT_REPORT_TO, and forget none. */
	const char *report_to;
	/* Optional: called as the survey waits. False ends it early. */
	bool (*meanwhile)(void);
};

/* local.c. Visit the name and the name's hash of each socket of this user's endpoints. */
void local_list(void (*visit)(const struct sockaddr_un *address, uint64_t name_hash, void *arg),
		void *arg);
/* These return 0, or a positive error. While there is no answer yet, that is NO_ANSWER. */
int local_connect(struct endpoint *endpoint);
int local_ask(struct endpoint *endpoint);
/* Find out which sockets have something to collect. */
void local_poll(struct survey *survey);
int local_collect(struct endpoint *endpoint, struct iovec *answer);
void local_close(struct endpoint *endpoint);

/* remote.c: likewise, and NO_HOST while no host has taken the request. */
int remote_ask(struct survey *survey, struct endpoint *endpoint);
int remote_collect(struct endpoint *endpoint, struct iovec *answer);
void remote_progress(struct survey *survey);
void remote_close_all(struct survey *survey);

/* survey.c */
void survey_init(struct survey *survey);
void survey_fini(struct survey *survey);
/* Get a new snapshot of each endpoint that answers, and for rates an earlier one if it has none. */
void survey_run(struct survey *survey);
/* Take the last snapshot of an endpoint, which came unasked. */
void survey_adopt(struct survey *survey, struct iovec bytes);
/* Return NULL if the peer is not among the endpoints. */
struct endpoint *survey_find_peer(struct survey *survey, const struct snapshot_peer *peer);
/* Join the peers that were not known yet, or had not answered, when they were first named. */
void survey_join_peers(struct survey *survey);
/* Return NULL if it is not known. */
const struct weft_rank *endpoint_rank(const struct endpoint *endpoint);
struct endpoint *endpoint_group(struct endpoint *endpoint);
void endpoint_join(struct endpoint *a, struct endpoint *b);

#endif
