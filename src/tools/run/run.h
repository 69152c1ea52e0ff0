/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_TOOLS_RUN_RUN_H
#define WEFT_TOOLS_RUN_RUN_H

#include "src/tools/scratch.h"

#define EXIT_OWN_FAILURE 125
#define KEY_SETTING "FI_WEFT_AUTH_KEY"
/* Set in all that weft-run starts. It has a process say so if the job passes Weft by. */
#define UNDER_WEFT_RUN "WEFT_RUN"
/* The names of the variables that weft-run has set and the user had not, parted by colons. */
#define ADDED_NAMES "WEFT_RUN_ADDED"
/* Set while the job's key is the one in this file. Slurm passes on such a name to every task. */
#define KEY_FILE "SLURM_WEFT_KEY_FILE"
/* Open MPI passes a variable with such a name to the ranks on other hosts. */
#define OPEN_MPI_SETTINGS "OMPI_WEFT_FI_"

/* The options that no FI_* setting stands for. They are int for getopt_long(). */
struct choices {
	int as_plugin, all_traffic, names_provider;
};

/* environment.c. Each call ends the program if it fails. */

extern int printing; /* Whether each variable that is put is also printed. */

_Noreturn void fail(const char *what, const char *why);
const char *own_path(void);
bool is_set_to(const char *name, const char *value);
/* Print @text as one word of a shell command. */
void print_quoted(const char *text);
void put(const char *name, const char *value);
void put_unprinted(const char *name, const char *value);
/* Put @value, unless the variable has one already. */
void put_default(const char *name, const char *value);
/* Add @item to a list parted by colons, unless an outer weft-run has done so. */
void put_in_list(const char *name, const char *item, bool first);
/* Take @item out of a list parted by colons. The caller then puts the variable. */
void take_from_list(const char *name, const char *item);
void drop(const char *name);
/* Put ADDED_NAMES, after all else. */
void put_added_names(void);
/* Copy each FI_* variable to a name with @prefix in place of "FI_", which a launcher passes on.
 * Drop older copies. */
void save_settings(const char *prefix);
/* Put each FI_* variable that was saved with @prefix, unless it has a value already. */
void restore_settings(const char *prefix);

/* key.c */

/* Return the launcher that started this process as one of several ranks, or NULL. */
const struct weft_launcher *launcher_of_this_rank(void);
enum key_choice { KEY_DEFAULT, KEY_OF_THE_JOB, KEY_NONE };
void put_key(enum key_choice choice);

/* key_file.c */

/* Return NULL for a user with no home. */
char *key_path(void);
/* Return the user's key, or NULL if there is no file. A bad file ends the program. */
const char *read_key_file(void);
/* Store @key as the user's, unless there is one already or it cannot be kept private. */
void create_key_file(const char *key);

/* probe.c */

/* Tell whether the library in @drop_in offers providers, but none that can leave the node. */
bool offers_only_local_providers(const char *drop_in);

/* mpi.c */

/* Put what each MPI needs to use the provider that FI_PROVIDER leaves, here and on other hosts. */
void steer_every_mpi(const char *drop_in, struct choices choices);
/* Put FI_PROVIDER, and drop an MPI's own setting that would contradict it. */
void choose_provider(const char *name);
/* In a rank of Open MPI: put the FI_* settings that the launcher had. */
void restore_open_mpi_settings(void);

/* slurm.c */

/* Put what lets a task run on Weft even if Slurm exports none of the other variables. */
void save_for_slurm(struct choices choices);
/* If Slurm has dropped an outer weft-run's variables, put its FI_* settings and add its choices. */
void restore_from_slurm(struct choices *choices);
/* Tell whether Slurm has started this program, with no arguments, as a task's prolog. */
bool is_task_prolog(void);
/* Print Slurm's commands for each variable that is not among @before. Return the exit status. */
int export_to_task(char *const *before);

#endif
