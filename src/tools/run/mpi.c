/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The settings that put each MPI on Weft. The command may be a script, so there is no telling which
 * MPI will run: one environment serves Open MPI 4.1, Open MPI 5, MPICH, MVAPICH and Intel MPI.
 */
#include <stdlib.h>
#include <string.h>

#include "src/tools/run/run.h"
#include "util/base/launcher.h"
#include "util/base/words.h"

#define STEERED_FOR "OMPI_WEFT_STEERED_FOR"
#define AGENT_IN_4 "OMPI_MCA_orte_fork_agent"
#define AGENT_IN_5 "PRTE_MCA_odls_base_exec_agent"
/* Set to the reason, where the traffic within a host is meant for Weft. Ranks check that it is. */
#define ALL_TRAFFIC "WEFT_RUN_ALL_TRAFFIC"

/*
 * Open MPI's mtl and btl are named outright, so that one without them stops with an error. Open
 * MPI's pml is left open: cm sends messages by the mtl, and where the library offers the mtl
 * nothing, ob1 sends them by the btl. That is so for a provider that cannot leave the node, and
 * wherever cm would fail the job; see src/core/mpi.c. Windows go by the btl.
 *
 * For short messages, ob1 over any OFI provider is far slower than Open MPI's own shared memory. So
 * unless an option says otherwise, that btl is on too, and ob1 prefers it within a host. It has no
 * single copy, so ob1 reads long messages through Weft.
 *
 * The btl refuses rxm by name. There, only cm can use Weft. 4.1 then sends its windows as messages,
 * and 5, which cannot, takes its own tcp for them.
 *
 * Open MPI's list of providers is of prefixes, which cannot say all that FI_PROVIDER can, and by
 * default it leaves out tcp and udp with all layers over them. So for a provider that is not in the
 * table, it is told to exclude a name that none has, and the library's filter decides alone.
 */
static const char *const steered[] = { "OMPI_MCA_pml", "OMPI_MCA_btl",
				       "OMPI_MCA_opal_common_ofi_provider_include",
				       "OMPI_MCA_opal_common_ofi_provider_exclude" };
enum { FIRST_LIST = 2 };
enum { WEFT, TCP, SHM, OTHER, OTHER_LOCAL, RXM, WEFT_AND_OWN };
static const struct steering {
	const char *name;
	const char *values[WEFT_ARRAY_SIZE(steered)];
	bool is_local; /* The provider cannot leave the node. */
} steerings[] = {
	[WEFT] = { "weft", { "^ucx", "self,ofi", "weft" }, false },
	[TCP] = { "tcp", { "^ucx", "self,ofi", "tcp" }, false },
	[SHM] = { "shm", { "^ucx", "self,ofi", "shm" }, true },
	[OTHER] = { "other", { "^ucx", "self,ofi", NULL, "no-provider" }, false },
	[OTHER_LOCAL] = { "other-local", { "^ucx", "self,ofi", NULL, "no-provider" }, true },
	[RXM] = { "rxm", { "cm", "self,tcp", NULL, "no-provider" }, false },
	[WEFT_AND_OWN] = { "weft-and-own",
			   { "^ucx", WEFT_BTLS_WITH_SHARED_MEMORY, "weft" },
			   false },
};

/* What divides ob1's messages between Open MPI's shared memory and Weft. */
static const struct {
	const char *name, *value, *synonym;
} division[] = {
	{ "OMPI_MCA_pml_ob1_use_all_rdma", "true", NULL },
	{ "OMPI_MCA_btl_vader_single_copy_mechanism", "none", NULL }, /* In 4.1. */
	{ "OMPI_MCA_smsc", "^cma,knem,xpmem", NULL },		      /* In 5. */
	/*
	 * 8 KiB and a header. A read through Weft waits for both ranks, and takes three times as
	 * long at this size. With more, the btl's segment would hold far fewer messages.
	 */
	{ "OMPI_MCA_btl_vader_eager_limit", "8320", "OMPI_MCA_btl_sm_eager_limit" },
};

/* If the filter leaves no provider, the library will say so. */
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
			const char *value = steerings[row].values[i];

			if (value && is_set_to(steered[i], value))
				drop(steered[i]);
		}
	}
}

/* A user who names the btls, here or to mpirun, gets them as they are without Weft. */
static void divide_messages(bool outer_has_done_so)
{
	bool is_wanted = is_set_to("OMPI_MCA_btl", WEFT_BTLS_WITH_SHARED_MEMORY);

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(division); i++) {
		const char *name = division[i].name, *value = division[i].value;

		if (is_wanted && !(division[i].synonym && getenv(division[i].synonym)))
			put_default(name, value);
		else if (outer_has_done_so && is_set_to(name, value))
			drop(name);
	}
}

static void steer_open_mpi(const struct steering *steering)
{
	bool was_with_own = is_set_to(STEERED_FOR, steerings[WEFT_AND_OWN].name), has_list;

	undo_outer_steering();
	/* Open MPI takes only one list of providers. */
	has_list = getenv(steered[FIRST_LIST]) || getenv(steered[FIRST_LIST + 1]) ||
		   getenv("OMPI_MCA_mtl_ofi_provider_exclude") ||
		   getenv("OMPI_MCA_mtl_ofi_provider_include");
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(steered); i++)
		if (getenv(steered[i]) || (steering->values[i] && (i < FIRST_LIST || !has_list)))
			put_default(steered[i], steering->values[i]);
	divide_messages(was_with_own);
	put(STEERED_FOR, steering->name);
	put_default("OMPI_MCA_mtl", "ofi");
	put_default("OMPI_MCA_btl_ofi_mode", "2"); /* The btl carries messages too. */
}

static void steer_open_mpi_windows(void)
{
	put_default("OMPI_MCA_osc", "^ucx");
	/* Below sm's 100: osc rdma of 4.1 crashes in a swap on a host's allocated window. */
	put_default("OMPI_MCA_osc_rdma_priority", "99");
	put_default("OMPI_MCA_osc_rdma_btls", "ofi");
	/* The library turns this on where that is safe, but cannot find a static Open MPI. */
	put_default("OMPI_MCA_osc_rdma_acc_use_amo", WEFT_AMO_UNLESS_ADAPTED);
}

/*
 * Open MPI gives ranks on other hosts only the variables named OMPI_*. Open MPI has a setting that
 * adds more, but then refuses its own -x option. So Open MPI is told to start each rank through
 * this program, which makes the environment again from copies under such names.
 */
static void carry_open_mpi_settings(void)
{
	const char *self = own_path();

	/*
	 * Open MPI splits the command at spaces. env(1) can take the path from a variable, but 4.1
	 * passes the command through a shell that lacks the variable.
	 */
	if (strchr(self, ' ')) {
		put("OMPI_WEFT_RUN", self);
		put_default(AGENT_IN_5, "/usr/bin/env -S${OMPI_WEFT_RUN}");
	} else {
		put_default(AGENT_IN_4, self);
		put_default(AGENT_IN_5, self);
	}
	save_settings(OPEN_MPI_SETTINGS);
}

void restore_open_mpi_settings(void)
{
	restore_settings(OPEN_MPI_SETTINGS);
}

/* MPICH and MVAPICH have several names for a setting. The one put here would override the user's.
 */
static bool mpich_has(const char *setting)
{
	static const char *const prefixes[] = { "MPICH_", "MVP_", "MPIR_PARAM_", "MPIR_CVAR_" };
	bool found = false;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(prefixes); i++) {
		const char *name = text_of("%s%s", prefixes[i], setting);

		if (getenv(name)) {
			put_default(name, "");
			found = true;
		}
	}
	return found;
}

/* A setting that gives the traffic within a host to OFI. */
struct locality {
	const char *name, *value;
	const char
		*mark; /* Set where the value follows from the provider, and is not the user's. */
};

static const struct locality in_mpich = { "MPIR_CVAR_NOLOCAL", "1", "WEFT_RUN_NOLOCAL" };
static const struct locality in_intel_mpi = { "I_MPI_FABRICS", "ofi", "WEFT_RUN_FABRICS" };

static void undo_outer_locality(const struct locality *setting)
{
	if (!getenv(setting->mark))
		return;
	drop(setting->mark);
	if (is_set_to(setting->name, setting->value))
		drop(setting->name);
}

static void put_for_the_provider(const struct locality *setting)
{
	put(setting->name, setting->value);
	put(setting->mark, "1");
}

/*
 * MPICH and the MPIs that come from it give every rank the whole environment, and choose the
 * provider well. They keep a host's traffic in their own shared memory. To give that up changes
 * what a program can see, since MPICH then takes each rank for a host, so it has to be asked for.
 * A provider that cannot leave the node would otherwise carry nothing.
 */
static void steer_mpich(const struct steering *steering, bool all_traffic)
{
	if (!mpich_has("CH4_NETMOD"))
		put("MPIR_CVAR_CH4_NETMOD", "ofi");
	undo_outer_locality(&in_mpich);
	undo_outer_locality(&in_intel_mpi);
	if (is_set_to(ALL_TRAFFIC, "provider"))
		drop(ALL_TRAFFIC);
	if (all_traffic) {
		put(in_mpich.name, in_mpich.value);
		put(in_intel_mpi.name, in_intel_mpi.value);
		put(ALL_TRAFFIC, "option");
		return;
	}
	if (!mpich_has("NOLOCAL") && !mpich_has("NO_LOCAL") && steering->is_local)
		put_for_the_provider(&in_mpich);
	if (steering->is_local && !getenv(in_intel_mpi.name))
		put_for_the_provider(&in_intel_mpi);
	if (steering->is_local)
		put_default(ALL_TRAFFIC, "provider");
}

void choose_provider(const char *name)
{
	put("FI_PROVIDER", name);
	/* Intel MPI would ask for this one, which FI_PROVIDER may now leave out. */
	if (getenv("I_MPI_OFI_PROVIDER"))
		drop("I_MPI_OFI_PROVIDER");
}

void steer_every_mpi(const char *drop_in, struct choices choices)
{
	const struct steering *steering = steering_for(getenv("FI_PROVIDER"), drop_in);

	/* An outer weft-run's options hold here too. */
	if (steering == &steerings[WEFT] && !choices.all_traffic && !choices.names_provider &&
	    !is_set_to(STEERED_FOR, steering->name))
		steering = &steerings[WEFT_AND_OWN];
	steer_open_mpi(steering);
	steer_open_mpi_windows();
	carry_open_mpi_settings();
	steer_mpich(steering, choices.all_traffic);
}
