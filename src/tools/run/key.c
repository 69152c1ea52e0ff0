/* SPDX-License-Identifier: BSD-2-Clause */
/* Choosing the job key. All ranks must have the same key, so a rank never makes a new one. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "src/tools/run/run.h"
#include "util/base/launcher.h"

/* Open MPI 4.1 draws this secret for each job, and gives it only to the ranks. */
#define JOB_SECRET "OMPI_MCA_orte_precondition_transports"

const struct weft_launcher *launcher_of_this_rank(void)
{
	const struct weft_launcher *launcher = weft_launcher_find();

	return launcher && launcher->size && is_set_to(launcher->size, "1") ? NULL : launcher;
}

static const char *draw_key(void)
{
	uint64_t words[2];

	if (getrandom(words, sizeof(words), 0) != sizeof(words))
		fail("cannot draw a job key (--no-key does without)", strerror(errno));
	return text_of("%016" PRIx64 "%016" PRIx64, words[0], words[1]);
}

/* What is printed may end in a log, so the shell is told to fetch a key that outlives the job. */
static void put_lasting_key(const char *key, bool is_from_file)
{
	if (printing) {
		printf("export " KEY_SETTING "=\"$(");
		print_quoted(own_path());
		puts(" printenv " KEY_SETTING ")\"");
	}
	put_unprinted(KEY_SETTING, key);
	if (is_from_file)
		put(KEY_FILE, key_path());
}

static void put_users_key(void)
{
	const char *key = read_key_file(), *fresh = key ? NULL : draw_key();

	if (!key) {
		create_key_file(fresh);
		key = read_key_file(); /* Another process may have been first. */
	}
	put_lasting_key(key ? key : fresh, key);
}

/* Hosts that do not share a home may each have a key file, so there the job's secret is surer. */
static void put_ranks_key(const struct weft_launcher *launcher)
{
	const char *secret = getenv(JOB_SECRET), *size = getenv("OMPI_COMM_WORLD_SIZE");
	bool on_one_host = size && is_set_to("OMPI_COMM_WORLD_LOCAL_SIZE", size);
	const char *key = !secret || on_one_host ? read_key_file() : NULL;

	if (key || secret) {
		put_lasting_key(key ? key : secret, key);
		return;
	}
	put(KEY_SETTING, ""); /* A weft-run inside the command then says nothing more. */
	if (is_set_to(launcher->rank, "0"))
		fputs("weft-run: this job has no key, since its ranks cannot agree on a new one: put "
		      "weft-run in front of the launcher, or run \"weft-run true\" once to make your "
		      "key\n",
		      stderr);
}

void put_key(enum key_choice choice)
{
	const struct weft_launcher *launcher = launcher_of_this_rank();
	const char *given = getenv(KEY_SETTING);

	/* The copy is of the key that an outer weft-run had, which the user may have replaced. */
	if (getenv(KEY_FILE) && (choice != KEY_DEFAULT ||
				 (given && !is_set_to(OPEN_MPI_SETTINGS "WEFT_AUTH_KEY", given))))
		drop(KEY_FILE);
	if (choice == KEY_NONE)
		put(KEY_SETTING, "");
	else if (choice == KEY_OF_THE_JOB && !launcher)
		put(KEY_SETTING, draw_key());
	else if (choice == KEY_OF_THE_JOB && getenv(JOB_SECRET))
		put(KEY_SETTING, getenv(JOB_SECRET));
	else if (choice == KEY_OF_THE_JOB)
		fail("--key",
		     "each rank would draw another key: put weft-run --key in front of the "
		     "launcher");
	else if (given)
		return;
	else if (launcher)
		put_ranks_key(launcher);
	else
		put_users_key();
}
