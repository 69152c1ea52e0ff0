/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_TOOLS_RUN_RUN_H
#define WEFT_TOOLS_RUN_RUN_H

#include <stdbool.h>

#define EXIT_OWN_FAILURE 125
#define KEY_SETTING "FI_WEFT_AUTH_KEY"

/* environment.c. Each call ends the program if it fails. */

extern bool printing; /* Whether each variable that is put is also printed. */

_Noreturn void fail(const char *what, const char *why);
/* The caller frees the result. */
char *join(const char *a, const char *b, const char *c);
void put(const char *name, const char *value);
/* Put @value, unless the variable has one already. */
void put_default(const char *name, const char *value);
/* Add @item to a list parted by colons, unless an outer weft-run has done so. */
void put_in_list(const char *name, const char *item, bool first);
/* Take @item out of such a list, which the caller then puts. */
void take_from_list(const char *name, const char *item);
void drop(const char *name);
/* Copy each variable whose name starts with @from to the name that starts with @to instead. */
void copy_variables(const char *from, const char *to, void (*store)(const char *, const char *));

/* key.c */

bool is_launcher(const char *command);
void put_fresh_key(void);

/* probe.c */

/* Tell whether the library in @drop_in offers providers, but none that can leave the node. */
bool offers_only_local_providers(const char *drop_in);

/* mpi.c */

/* Put what each MPI needs to use the provider that FI_PROVIDER leaves, here and on other hosts. */
void steer_every_mpi(const char *drop_in);
/* In a rank of Open MPI: put the FI_* settings that the launcher had. */
void restore_carried_settings(void);

#endif
