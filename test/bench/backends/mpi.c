/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * weft-perf's backend on MPI, for two unbound ranks of one host. The launcher picks the transport.
 * Windows are from MPI_Win_create(), or with "--provider allocated" from MPI_Win_allocate().
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <mpi.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "src/core/open_mpi.h"
#include "src/tools/perf/perf.h"
#include "test/mpi/loaded.h"

#define WORLD MPI_COMM_WORLD
/* Every transport here sends so much at once, with no request. */
#define INJECT_MAX 256

const enum work backend_last_work = WORK_BARRIER;

static MPI_Request sends[WINDOW_MAX], receives[WINDOW_MAX], *unmatched;
static int send_count, receive_count, unmatched_count, other;
static MPI_Win window = MPI_WIN_NULL;
static bool one_sided, allocates;

/* The leader's socket has a name of the kernel's choice, and its memory is among its descriptors.
 */
void backend_start(struct peer *peer, struct options *options)
{
	struct {
		struct sockaddr_un name;
		socklen_t len;
		char path[64];
	} place = { { .sun_family = AF_UNIX }, sizeof(place.name), "" };
	int fd = socket(AF_UNIX, SOCK_STREAM, 0), memory = memfd_create("line", 0), rank, ranks;
	struct sockaddr *name = (struct sockaddr *)&place.name;
	void *line;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	other = !rank;
	if (ranks != 2 || fd < 0 || ftruncate(memory, PAGE) ||
	    bind(fd, name, sizeof(sa_family_t)) || getsockname(fd, name, &place.len) ||
	    (!rank && listen(fd, 1)))
		tool_die("it needs two ranks, and a socket");
	snprintf(place.path, sizeof(place.path), "/proc/%d/fd/%d", getpid(), memory);
	MPI_Bcast(&place, sizeof(place), MPI_BYTE, 0, WORLD);
	MPI_Barrier(WORLD);
	line = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, open(place.path, O_RDWR), 0);
	if (line == MAP_FAILED ||
	    (rank ? connect(fd, name, place.len) : (fd = accept(fd, NULL, NULL))) < 0)
		tool_die("the ranks must be on one host");
	*peer = (struct peer){ .cpus = { options->cpus[0], options->cpus[1] } };
	peer_pair(peer, !rank, fd, line);
}

struct credits backend_open(struct peer *peer, const struct setup *setup)
{
	static char version[MPI_MAX_LIBRARY_VERSION_STRING];
	const struct mca_component *pml = dlsym(RTLD_DEFAULT, "mca_pml_base_selected_component");
	size_t len;

	unmatched = calloc(setup->posted + 1, sizeof(MPI_Request));
	if (!unmatched || setup->idle_peers)
		tool_die("this backend has no idle peers");
	for (; unmatched_count < (int)setup->posted; unmatched_count++)
		MPI_Irecv(NULL, 0, MPI_BYTE, other, TAG + 1 + unmatched_count, WORLD,
			  &unmatched[unmatched_count]);
	one_sided = setup->one_sided;
	allocates = !strcmp(setup->provider, "allocated");
	MPI_Get_library_version(version, &(int){ 0 });
	len = strcspn(version, ",\n");
	snprintf(version + len, sizeof(version) - len, "%s%s", pml ? ", pml " : "",
		 pml ? pml->name : "");
	return (struct credits){ loaded_libfabric(), version };
}

static void free_window(void)
{
	if (window == MPI_WIN_NULL)
		return;
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
}

/* A link to MPI_Cancel() would keep Open MPI 4.1 off its pml cm, so the receives get messages. */
void backend_close(void)
{
	for (int i = 0; i < unmatched_count; i++)
		MPI_Send(NULL, 0, MPI_BYTE, other, TAG + 1 + i, WORLD);
	MPI_Waitall(unmatched_count, unmatched, MPI_STATUSES_IGNORE);
	free_window();
	MPI_Finalize();
}

void backend_use(char *memory, size_t size)
{
	free_window();
	if (!one_sided)
		return;
	if (allocates)
		MPI_Win_allocate((MPI_Aint)size, 1, MPI_INFO_NULL, WORLD, &memory, &window);
	else
		MPI_Win_create(memory, (MPI_Aint)size, 1, MPI_INFO_NULL, WORLD, &window);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
}

void backend_poll(void)
{
	MPI_Iprobe(other, 0, WORLD, &(int){ 0 }, MPI_STATUS_IGNORE);
}

static void await(MPI_Request *requests, int *count)
{
	if (*count == 1)
		MPI_Wait(requests, MPI_STATUS_IGNORE);
	else if (*count)
		MPI_Waitall(*count, requests, MPI_STATUSES_IGNORE);
	*count = 0;
}

void backend_await_receives(void)
{
	await(receives, &receive_count);
}

void backend_await_sends(void)
{
	await(sends, &send_count);
}

void backend_recv(char *buf, size_t len, size_t index)
{
	MPI_Irecv(buf, (int)len, MPI_BYTE, other, TAG, WORLD, &receives[receive_count++]);
}

void backend_send(const char *buf, size_t len, size_t index, bool may_inject)
{
	if (may_inject && len <= INJECT_MAX)
		MPI_Send(buf, (int)len, MPI_BYTE, other, TAG, WORLD);
	else
		MPI_Isend(buf, (int)len, MPI_BYTE, other, TAG, WORLD, &sends[send_count++]);
}

void backend_operate(enum work work, char *buf, size_t len)
{
	int count = (int)len;

	if (work == WORK_WRITE)
		MPI_Put(buf, count, MPI_BYTE, other, 0, count, MPI_BYTE, window);
	else if (work == WORK_READ)
		MPI_Get(buf, count, MPI_BYTE, other, 0, count, MPI_BYTE, window);
	else if (work == WORK_FETCH_ADD)
		MPI_Fetch_and_op(buf, buf + len, MPI_UINT64_T, other, 0, MPI_SUM, window);
	else if (work == WORK_ALLREDUCE)
		MPI_Allreduce(buf, buf + len, count / 8, MPI_UINT64_T, MPI_SUM, WORLD);
	else if (work == WORK_ALLTOALL)
		MPI_Alltoall(buf, count, MPI_BYTE, buf + 2 * len, count, MPI_BYTE, WORLD);
	else if (work == WORK_BROADCAST)
		MPI_Bcast(buf, count, MPI_BYTE, 0, WORLD);
	else
		MPI_Barrier(WORLD);
	if (work < WORK_ALLREDUCE)
		MPI_Win_flush(other, window);
}
