/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The settings that put each MPI on Weft. The command may be a script, so there is no telling which
 * MPI will run: one environment serves Open MPI 4.1, Open MPI 5 and MPICH.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/tools/run/run.h"
#include "util/words.h"

#define CARRIED_PREFIX "OMPI_WEFT_FI_"
#define STEERED_FOR "OMPI_WEFT_STEERED_FOR"

/*
 * Open MPI's components are named outright, so that one without them stops with an error. Messages
 * go by the mtl, and windows by the btl in its mode 0. The mtl takes only providers that can leave
 * the node, so on shm the btl carries both, in its mode 2.
 *
 * Its list of providers is of prefixes, which cannot say all that FI_PROVIDER can, and by default
 * it leaves out tcp and udp with all layers over them. So for a provider that is not in the table,
 * it is told to exclude a name that none has, and the library's filter decides alone.
 *
 * Of its windows, sm is left only the shared ones, which nothing else makes. The btl refuses rxm by
 * name. 4.1 then has pt2pt, which cannot be named, since 5 would stop for lack of it.
 */
static const char *const steered[] = { "OMPI_MCA_pml", "OMPI_MCA_btl_ofi_mode", "OMPI_MCA_osc",
				       "OMPI_MCA_opal_common_ofi_provider_include",
				       "OMPI_MCA_opal_common_ofi_provider_exclude" };
enum { FIRST_LIST = 3 };
enum { WEFT, TCP, SHM, OTHER, OTHER_LOCAL, RXM };
static const struct steering {
	const char *name;
	const char *values[WEFT_ARRAY_SIZE(steered)];
} steerings[] = {
	[WEFT] = { "weft", { "cm", "0", "rdma,sm", "weft" } },
	[TCP] = { "tcp", { "cm", "0", "rdma,sm", "tcp" } },
	[SHM] = { "shm", { "ob1", "2", "rdma,sm", "shm" } },
	[OTHER] = { "other", { "cm", "0", "rdma,sm", NULL, "no-provider" } },
	[OTHER_LOCAL] = { "other-local", { "ob1", "2", "rdma,sm", NULL, "no-provider" } },
	[RXM] = { "rxm", { "cm", "0", "^ucx,rdma", NULL, "no-provider" } },
};

/* If the filter leaves none, the library will say so. */
static const struct steering *steering_for(const char *filter, const char *drop_in)
{
	for (size_t i = 0; i < OTHER; i++)
		if (weft_filter_allows(filter, steerings[i].name))
			return &steerings[i];
	if (filter && (strcasestr(filter, "rxm") ||
		       (strcasestr(filter, "verbs") && !strcasestr(filter, "rxd"))))
		return &steerings[RXM];
	return &steerings[offers_only_local_providers(drop_in) ? OTHER_LOCAL : OTHER];
}

/* An outer weft-run's choice is not the user's, and follows the provider. */
static void undo_outer_steering(void)
{
	const char *outer = getenv(STEERED_FOR);

	for (size_t row = 0; outer && row < WEFT_ARRAY_SIZE(steerings); row++) {
		if (strcmp(outer, steerings[row].name) != 0)
			continue;
		for (size_t i = 0; i < WEFT_ARRAY_SIZE(steered); i++) {
			const char *old = getenv(steered[i]), *value = steerings[row].values[i];

			if (old && value && !strcmp(old, value))
				drop(steered[i]);
		}
	}
}

static void steer_open_mpi(const char *drop_in)
{
	const struct steering *steering = steering_for(getenv("FI_PROVIDER"), drop_in);
	bool has_list;

	undo_outer_steering();
	/* Open MPI takes only one list of providers. */
	has_list = getenv(steered[FIRST_LIST]) || getenv(steered[FIRST_LIST + 1]) ||
		   getenv("OMPI_MCA_mtl_ofi_provider_exclude") ||
		   getenv("OMPI_MCA_mtl_ofi_provider_include");
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(steered); i++)
		if (getenv(steered[i]) || (steering->values[i] && (i < FIRST_LIST || !has_list)))
			put_default(steered[i], steering->values[i]);
	put(STEERED_FOR, steering->name);
	put_default("OMPI_MCA_mtl", "ofi");
	put_default("OMPI_MCA_btl", "self,ofi");
}

static void steer_open_mpi_windows(void)
{
	put_default("OMPI_MCA_osc_rdma_priority", "101"); /* That of sm is 100. */
	put_default("OMPI_MCA_osc_rdma_btls", "ofi");
	/* As atomics, some accumulates abort 4.1, and 5 gets signed minima and maxima wrong. */
	put_default("OMPI_MCA_osc_rdma_acc_use_amo", "0");
}

/* The user's key is printed only by its name. */
static void put_copy(const char *name, const char *value)
{
	if (printing && !strcmp(name + strlen(CARRIED_PREFIX), &KEY_SETTING[strlen("FI_")]))
		printf("export %s=\"$" KEY_SETTING "\"\n", name);
	else
		put(name, value);
}

/*
 * Open MPI gives ranks on other hosts only the variables named OMPI_*. It has a setting that adds
 * more, but then refuses its own -x option. So it is told to start each rank through this program,
 * which makes the environment again from copies under such names.
 */
static void carry_open_mpi_settings(void)
{
	char *self = realpath("/proc/self/exe", NULL);

	if (self && !strchr(self, ' ')) { /* It would split the path there. */
		put_default("OMPI_MCA_orte_fork_agent", self);
		put_default("PRTE_MCA_odls_base_exec_agent", self); /* Its name in Open MPI 5. */
	}
	copy_variables("FI_", CARRIED_PREFIX, put_copy);
	free(self);
}

void restore_carried_settings(void)
{
	copy_variables(CARRIED_PREFIX, "FI_", put_default);
}

/* MPICH has several names for each setting, and one that is put here would override the others. */
static bool mpich_has(const char *setting)
{
	static const char *const prefixes[] = { "MPICH_", "MPIR_PARAM_", "MPIR_CVAR_" };
	bool found = false;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(prefixes); i++) {
		char *name = join(prefixes[i], setting, "");

		if (getenv(name)) {
			put_default(name, "");
			found = true;
		}
		free(name);
	}
	return found;
}

/* Its launcher gives every rank the whole environment, and it chooses the provider well. */
static void steer_mpich(void)
{
	if (!mpich_has("CH4_NETMOD"))
		put("MPIR_CVAR_CH4_NETMOD", "ofi");
	if (!mpich_has("NOLOCAL") && !mpich_has("NO_LOCAL"))
		put("MPIR_CVAR_NOLOCAL", "1"); /* Or ranks on one host use its own shared memory. */
}

void steer_every_mpi(const char *drop_in)
{
	steer_open_mpi(drop_in);
	steer_open_mpi_windows();
	carry_open_mpi_settings();
	steer_mpich();
}
