/* SPDX-License-Identifier: BSD-2-Clause */
/* The runner: it picks the cases, runs each in processes of its own, and reports. */
#ifndef WEFT_CHECK_RUNNER_H
#define WEFT_CHECK_RUNNER_H

#include "test/fabric/check.h"

#define NAME_ROOM 128

enum verdict { PASS, FAIL, SKIP, VERDICTS };

struct outcome {
	uint32_t verdict;
	char why[1020];
};

/* One endpoint type of one provider. */
struct target {
	char provider[NAME_ROOM];
	enum fi_ep_type type;
};

struct job {
	struct target target;
	const struct check_case *check;
	double timeout_scale;
	bool promises;
	int namespaces; /* The CLONE_NEW* flags of those that each rank has to itself. */
};

struct options {
	char **providers, **patterns, **excluded; /* Each ends with NULL. */
	unsigned int types;
	double timeout_scale;
	int namespaces;
	const char *listen, *connect, *junit;
	bool list, require_weft, promises;
};

/* options.c */
void options_read(struct options *options, int argc, char **argv);
bool options_pick(const struct options *options, const struct check_case *check);

/* catalog.c */
const struct check_case *catalog_first(void);
const struct check_case *catalog_find(const char *name);
bool catalog_applies(const struct check_case *check, enum fi_ep_type type);
/* Whether the provider is built on libweft. */
bool catalog_is_wefts(const char *provider);
/* Whether its FI_EP_MSG has FI_TAGGED. Among Weft's, only the endpoints on the engine do. */
bool catalog_connects_with_tags(const char *provider);
/* "rdm", "msg" or "dgram"; NULL for a type that has no cases. */
const char *catalog_type_name(enum fi_ep_type type);
/* What there is to test. The array ends with a target of type FI_EP_UNSPEC. */
const struct target *catalog_targets(const struct options *options);

/* ranks.c */
struct outcome ranks_run(const struct job *job);

/* namespaces.c */
/* Turn the argument of --unshare into CLONE_NEW* flags. */
int namespaces_read(char *list);
void namespaces_enter(const struct rig *rig, int flags);

/* verdict.c: what the ranks leave for the runner. */
void verdict_reset(void);
void verdict_become_rank(int rank);
/* What the first rank to fail or skip has said; PASS if none has. */
struct outcome verdict_first(void);
/* Whether the rank has ended itself, by a verdict or by check_die(). */
bool verdict_explains_end(int rank);
/* Append the place of the rank's last check to @outcome's reason. */
void verdict_add_place(int rank, struct outcome *outcome);

/* remote.c: the runner on the other host, if any. The one that connects gives the orders. */
void remote_open(const struct options *options);
bool remote_exists(void);
bool remote_has_rank(int rank);
void remote_give_job(const struct job *job);
/* Return false when there are no more. */
bool remote_take_job(struct job *job);
void remote_finish(void);
/* A new socket to the other runner, for two ranks. Both runners ask in the same order. */
int remote_new_side(void);
/* Whether the remote ranks have failed or skipped, so that ours need not be waited for. */
bool remote_has_given_up(void);
/* Trade outcomes, and return the one of the whole case. */
struct outcome remote_agree(const struct outcome *own);

/* report.c */
void report_open(const struct options *options);
void report_start(const struct job *job);
void report_end(const struct job *job, const struct outcome *outcome);
/* Return the exit status. */
int report_close(void);

/* junit.c */
void junit_open(const char *path);
void junit_add(const char *target, const char *name, const struct outcome *outcome, double seconds);
void junit_close(const unsigned int counts[VERDICTS]);

#endif
