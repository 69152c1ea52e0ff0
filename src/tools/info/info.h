/* SPDX-License-Identifier: BSD-2-Clause */
/* weft-info. It calls libweft directly, so it describes Weft whichever libfabric is preloaded. */
#ifndef WEFT_TOOLS_INFO_H
#define WEFT_TOOLS_INFO_H

#include "src/core/core.h"
#include "src/tools/json.h"
#include "src/tools/scratch.h"
#include "util/info/names.h"

enum status { STATUS_OK, STATUS_FAILED, STATUS_USAGE, STATUS_WARNED };
enum task { TASK_ANSWERS, TASK_PROVIDERS, TASK_SETTINGS, TASK_DOCTOR };

struct options {
	enum task task;
	bool json, verbose;
	const char *containing; /* Show only answers or settings that contain this text. */
	uint32_t api;
	const char *node, *service;
	uint64_t flags;
	struct fi_info *hints; /* NULL if there is no filter. */
};

/* answers.c */
/* Hints that allow every mode, and ask for nothing. */
struct fi_info *open_hints(void);

/* answers.c, settings.c and doctor.c: the tasks. */
enum status show_answers(const struct options *options);
enum status show_settings(const struct options *options);
enum status run_doctor(const struct options *options);

/* report.c: report for the check that is running. Only LEVEL_OK goes without @advice. */
enum level { LEVEL_OK, LEVEL_NOTE, LEVEL_WARNING, LEVEL_ERROR };
extern const char *const level_names[];
extern struct findings {
	const char *running; /* The name of the check. */
	enum level worst;
	bool as_json;
} findings;
WEFT_PRINTF(3) void finding(enum level level, const char *advice, const char *format, ...);

/* The checks, in settings.c, host.c, copy.c, containers.c and library.c. */
void check_settings(void);
void check_plugins(void);
void check_endpoint(void);
void check_interface(void);
void check_descriptors(void);
void check_locked_memory(void);
void check_copy(void);
void check_containers(void);
void check_encryption(void);
void check_verbs(void);
void check_cache(void);
void check_library(void);

#endif
