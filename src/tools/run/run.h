/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_TOOLS_RUN_RUN_H
#define WEFT_TOOLS_RUN_RUN_H

#include <weft/base.h>

#define EXIT_OWN_FAILURE 125
#define KEY_SETTING "FI_WEFT_AUTH_KEY"

/* environment.c. Each call ends the program if it fails. */

extern int printing; /* Whether each variable that is put is also printed. */

_Noreturn void fail(const char *what, const char *why);
/* As sprintf(). The program is about to end or to become the command, so no result is freed. */
WEFT_PRINTF(1) char *text_of(const char *format, ...);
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
/* Copy each variable whose name starts with @from to the name that starts with @to instead. */
void copy_variables(const char *from, const char *to, void (*store)(const char *, const char *));

/* key.c */

enum key_choice { KEY_DEFAULT, KEY_OF_THE_JOB, KEY_NONE };
void put_key(enum key_choice choice);

/* key_file.c */

/* Return the user's key, or NULL if there is no file. A bad file ends the program. */
const char *read_key_file(void);
/* Store @key as the user's, unless there is one already or it cannot be kept private. */
void create_key_file(const char *key);

/* probe.c */

/* Tell whether the library in @drop_in offers providers, but none that can leave the node. */
bool offers_only_local_providers(const char *drop_in);

/* mpi.c */

/*
 * Put what each MPI needs to use the provider that FI_PROVIDER leaves, here and on other hosts.
 * With @all_traffic, MPICH uses it within a host too.
 */
void steer_every_mpi(const char *drop_in, bool all_traffic);
/* In a rank of Open MPI: put the FI_* settings that the launcher had. */
void restore_carried_settings(void);

#endif
