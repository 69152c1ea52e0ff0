/* SPDX-License-Identifier: BSD-2-Clause */
/* An MPI uses some of its code only once a provider is on offer, and part of that code is faulty.
 */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "src/core/open_mpi.h"
#include "src/core/registry.h"
#include "src/engine/inspect/snapshot.h"
#include "util/base/base.h"
#include "util/base/idle.h"
#include "util/base/launcher.h"
#include "util/base/log.h"
#include "util/base/words.h"

#define USE_AMO "osc_rdma_acc_use_amo"
#define TAG_MODE_AUTO 1 /* The values of mtl_ofi_tag_mode, as ompi_info lists them. */
#define TAG_MODE_FULL 4
#define RANKS_PER_CPU_MAX 128
#define VERSION_TEXT_MAX 8192 /* The largest MPI_MAX_LIBRARY_VERSION_STRING, which is MPICH's. */

static int note_mpi_library(struct dl_phdr_info *object, size_t size, void *path)
{
	static const char *const names[] = { "libmpi.so", "libmpich.so", "libmpi_abi.so", NULL };
	const char *slash = strrchr(object->dlpi_name, '/');

	if (!slash || !weft_find_prefix(slash + 1, names))
		return 0;
	*(const char **)path = object->dlpi_name;
	return 1;
}

/* The MPI may have been loaded privately, as Python does, so look for it by its file name. */
void *weft_core_open_mpi_library(const char **path)
{
	bool found;

	/* A forked child would inherit the lock that glibc holds during the walk. */
	weft_process_lock(WEFT_LOCK_LOADED_OBJECTS);
	found = dl_iterate_phdr(note_mpi_library, path);
	weft_process_unlock(WEFT_LOCK_LOADED_OBJECTS);
	return found ? dlopen(*path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

/* Once a pml is chosen, the caller is the application or another of its libraries. */
static bool is_choosing_its_pml(void *library)
{
	const struct mca_component *pml = weft_ompi_pml(library);

	return pml && !pml->mca_version[0];
}

static bool is_choosing_with_btl_ofi(void *library)
{
	return is_choosing_its_pml(library) && weft_ompi_variable(library, "btl_ofi_mode");
}

/*
 * Open MPI reads the variable as it makes each window. 4.1 looks for a provider before it has the
 * variable, and then takes it from the environment, which MPI_Init() is changing anyway.
 */
static void set_accumulates_by_atomics(void *library, bool on)
{
	bool *use_amo = weft_ompi_variable(library, USE_AMO);

	if (use_amo)
		*use_amo = on;
	else if (is_choosing_with_btl_ofi(library))
		setenv("OMPI_MCA_" USE_AMO, on ? "1" : "0", 1);
}

/*
 * Open MPI's OFI btl gets most accumulates wrong if it may do them as atomics. A provider cannot
 * tell those calls from right ones, and to withhold atomics would leave the job without windows. So
 * such accumulates are off, unless the btl has been adapted.
 */
static void prepare_for_the_btl(void *library)
{
	const char *use_amo = getenv("OMPI_MCA_" USE_AMO);

	if (!getenv("WEFT_RUN") || !weft_ompi_variable(library, "btl_ofi_mode") ||
	    !weft_ompi_adapt_btls(library))
		set_accumulates_by_atomics(library, false);
	else if (use_amo && !strcmp(use_amo, WEFT_AMO_UNLESS_ADAPTED))
		set_accumulates_by_atomics(library, true);
}

/*
 * With more ranks than slots, Open MPI yields in its waits, but not in those that poll OFI
 * directly, as for a blocking send or the flush of a window. Weft then yields there, as freely.
 */
static void prepare_to_share_cpus(void *library)
{
	const bool *yields = weft_ompi_variable(library, "mpi_yield_when_idle");
	struct weft_rank rank;
	size_t per_cpu;

	weft_rank_read(&rank, getenv);
	/* Some versions of get_nprocs() count only the CPUs to which the rank is bound. */
	per_cpu = rank.local_size > 0 ? (size_t)(rank.local_size / get_nprocs_conf()) : 1;
	weft_sharing.caller_yields = yields && *yields;
	weft_sharing.ranks_per_cpu = (uint32_t)weft_min(weft_max(per_cpu, 1), RANKS_PER_CPU_MAX);
}

static bool is_on(const char *name)
{
	uint64_t value;

	return getenv(name) && weft_setting_parse(WEFT_SETTING_BOOL, getenv(name), &value) && value;
}

/* Open MPI's pml cm has no shared memory, whatever its byte transports are. */
static bool keeps_local(void *library)
{
	const char *fabrics = getenv("I_MPI_FABRICS"), *btls = getenv("OMPI_MCA_btl");

	if (weft_ompi_pml(library))
		return !btls || strcmp(btls, "self,ofi") != 0;
	return !is_on("MPIR_CVAR_NOLOCAL") && !is_on("MVP_NOLOCAL") &&
	       (!fabrics || strcmp(fabrics, "ofi") != 0);
}

/* The version is the first number of the MPI's description of itself. */
static struct snapshot_mpi identify(void *library)
{
	static const char *const names[] = { "Intel(R) MPI", "MVAPICH", "MPICH", "Open MPI" };
	const int *tag_mode = weft_ompi_variable(library, "mtl_ofi_tag_mode");
	struct snapshot_mpi mpi = { .name = "MPI" };
	int (*describe)(char *text, int *len);
	char text[VERSION_TEXT_MAX], *end;
	int len;

	*(void **)&describe = dlsym(library, "PMPI_Get_library_version");
	if (!describe || describe(text, &len))
		text[0] = '\0';
	for (size_t i = WEFT_ARRAY_SIZE(names); i--;)
		if (!strncmp(text, names[i], strlen(names[i])))
			snprintf(mpi.name, sizeof(mpi.name), "%s", names[i]);
	mpi.major = (uint16_t)strtoul(text + strcspn(text, "0123456789"), &end, 10);
	mpi.minor = *end == '.' ? (uint8_t)strtoul(end + 1, NULL, 10) : 0;
	mpi.has_other_tags = tag_mode && *tag_mode != TAG_MODE_AUTO && *tag_mode != TAG_MODE_FULL;
	mpi.keeps_local = keeps_local(library);
	return mpi;
}

/* Tell the engine, whose snapshots name the MPI. Open MPI may not have its tag mode at first. */
static void publish(struct snapshot_mpi mpi)
{
	static struct snapshot_mpi published[2];
	static atomic_bool is_taken[2];

	if (is_taken[true] || atomic_exchange(&is_taken[mpi.has_other_tags], true))
		return;
	published[mpi.has_other_tags] = mpi;
	weft_engine_mpi = &published[mpi.has_other_tags];
}

/*
 * Even with no fault tolerance, ob1 revokes a communicator on the calling rank. All ranks must take
 * one pml, so this goes only by an executable that all of them run. Bindings link to every call.
 */
static bool every_rank_may_revoke(void)
{
	static const char *const calls[] = { "MPIX_Comm_revoke", NULL };
	const char *programs = getenv("OMPI_NUM_APP_CTX");

	return (!programs || !strcmp(programs, "1")) && weft_executable_names(calls);
}

/* A wrapper could give each rank another program, and a parent has chosen its pml already. */
static bool all_run_this_program(void)
{
	const char *programs = getenv("OMPI_NUM_APP_CTX"), *command = getenv("OMPI_COMMAND");

	return programs && !strcmp(programs, "1") && command &&
	       !strcmp(command, program_invocation_short_name) && !getenv("OMPI_PARENT_PORT");
}

/*
 * Open MPI 4.1's cm sends the wrong bytes of a datatype that has an offset, crashes in MPI_Cancel
 * of a send, and hangs if MPI_Mrecv takes an MPI_Ssend. But cm is faster, so it stays for a job
 * that can make none of those calls, load no code that could, and join no other job.
 */
static bool may_meet_a_fault_of_cm_4(void)
{
	static const char *const calls[] = {
		"MPI_Type_create_", "MPI_Type_indexed", "MPI_Type_hindexed",
		"MPI_Type_struct",  "MPI_Cancel",	"MPI_Mrecv",
		"MPI_Imrecv",	    "MPI_Comm_spawn",	"MPI_Comm_connect",
		"MPI_Comm_accept",  "MPI_Comm_join",	"dlopen",
		"dlmopen",	    "MPI_File_open",	NULL
	};
	/* These libraries define the calls, or load only plugins of their own. */
	static const char *const libraries[] = { "libmpi.so",	  "libmpi_cxx.",  "libmpi_mpifh.",
						 "libmpi_usempi", "libopen-pal.", "libopen-rte.",
						 "libhwloc.",	  "libgomp.",	  "libc.so",
						 "libdl.so",	  "ld-linux",	  NULL };
	static atomic_int names_a_call = -1; /* What a program links to never changes. */

	if (!all_run_this_program())
		return true;
	if (names_a_call < 0)
		names_a_call = weft_program_names(calls, libraries);
	return names_a_call;
}

/* With no provider for its mtl, Open MPI passes over the pml cm, and takes ob1 and the btl. */
static const char *fault_of_the_mtl(void *library, unsigned int version)
{
	char *const *pml = is_choosing_its_pml(library) ? weft_ompi_variable(library, "pml") : NULL;
	const bool *tolerates_faults = pml ? weft_ompi_variable(library, "mpi_ft_enable") : NULL;

	if (tolerates_faults && *tolerates_faults)
		return "Open MPI's pml cm lacks the fault tolerance that this job asks for";
	if (!pml || (*pml && !strcmp(*pml, "cm")))
		return NULL;
	if (version && version < 5 && may_meet_a_fault_of_cm_4())
		return "Open MPI 4's pml cm has faults that this program may meet; "
		       "--mca pml cm takes it all the same";
	return every_rank_may_revoke() ? "Open MPI's pml cm ignores MPIX_Comm_revoke" : NULL;
}

/* Another library of the same process, such as a storage client, may use OFI too. */
static bool is_called_by_mpi(void *library, const char *path, const void *caller)
{
	Dl_info place;

	return (is_choosing_its_pml(library) && weft_ompi_variable(library, "pml")) ||
	       (caller && dladdr(caller, &place) && !strcmp(place.dli_fname, path));
}

/* Return NULL, or why the caller must be offered nothing. */
static const char *screen(const struct fi_info *hints, struct weft_request *request)
{
	const uint64_t btl_caps = FI_MSG | FI_RMA | FI_ATOMIC;
	uint64_t caps = hints ? hints->caps & (FI_TAGGED | FI_RMA | FI_ATOMIC) : 0;
	const char *path, *fault = NULL;
	void *library = caps ? weft_core_open_mpi_library(&path) : NULL;
	struct snapshot_mpi mpi;

	if (!library)
		return NULL;
	mpi = identify(library);
	publish(mpi);
	/*
	 * Open MPI's btl makes FI_DELIVERY_COMPLETE its default, for the sake of windows. Even a
	 * short MPI_Send() would then wait until its receiver makes a call, as on no other
	 * transport.
	 */
	if ((hints->caps & btl_caps) == btl_caps && is_choosing_with_btl_ofi(library))
		request->tx_mode = WEFT_MODE_LOCAL_SENDS;
	/*
	 * MPI allows a send's cancel to fail, but not a receive that has matched. And long messages
	 * are faster without the means to cancel them.
	 */
	if (is_called_by_mpi(library, path, request->caller))
		request->tx_mode |= WEFT_MODE_FINAL_SENDS;
	/* Intel MPI crashes in MPI_Put() where keys are the provider's and targets are offsets. */
	if (hints->domain_attr && !strcmp(mpi.name, "Intel(R) MPI"))
		request->mr_mode_with_keys = hints->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
	prepare_to_share_cpus(library);
	if (getenv("WEFT_RUN") && is_choosing_its_pml(library))
		weft_ompi_defer_partitioned_progress(library);
	if (caps & FI_ATOMIC)
		prepare_for_the_btl(library);
	else if (caps == FI_TAGGED)
		fault = fault_of_the_mtl(library, mpi.major);
	dlclose(library);
	return fault;
}

int weft_request_begin(struct weft_request *request, const struct fi_info *hints, enum weft_abi abi)
{
	const char *fault = screen(hints, request);

	if (fault)
		return weft_refuse(&weft_core_log, FI_ENODATA, "fi_getinfo: %s", fault);
	request->hints = hints ? weft_info_copy_hints(hints, abi) : NULL;
	return hints && !request->hints ? -FI_ENOMEM : 0;
}

void weft_request_end(struct weft_request *request, struct fi_info *answers)
{
	for (; answers; answers = answers->next)
		if (answers->tx_attr && !answers->tx_attr->mode)
			answers->tx_attr->mode = request->tx_mode;
	weft_info_free((struct fi_info *)request->hints);
}
