/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Where processes run. A place has three fields: the NUMA node, and the lowest numbers among the
 * processors that share the last cache, and that share the core. Nothing but speed depends on one.
 */
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "prov/shm/shm.h"

#define CPUS_FOLDER "/sys/devices/system/cpu"
#define CPUS_KEPT 2048
#define NODES_MAX 1024
#define FIELD_BITS 20
#define FIELD_MASK ((1U << FIELD_BITS) - 1)
#define IS_KNOWN (UINT64_C(1) << 63)

/* Return the first number in a list of processors, or @otherwise. */
static unsigned int first_in(const char *folder, unsigned int cpu, const char *list,
			     unsigned int otherwise)
{
	char text[256];
	ssize_t len;
	int fd;

	snprintf(text, sizeof(text), "%s/cpu%u/%s", folder, cpu, list);
	fd = weft_with_descriptors(open(text, O_RDONLY | O_CLOEXEC), -1);
	if (fd < 0)
		return otherwise;
	len = read(fd, text, sizeof(text) - 1);
	close(fd);
	if (len <= 0)
		return otherwise;
	text[len] = '\0';
	return (unsigned int)strtoul(text, NULL, 10) & FIELD_MASK;
}

uint64_t shm_place_read(const char *cpus_folder, unsigned int cpu, unsigned int numa_node)
{
	uint64_t core = first_in(cpus_folder, cpu, "topology/thread_siblings_list", cpu);
	uint64_t cache = first_in(cpus_folder, cpu, "cache/index3/shared_cpu_list", FIELD_MASK);

	if (cache == FIELD_MASK)
		cache = first_in(cpus_folder, cpu, "cache/index2/shared_cpu_list", FIELD_MASK);
	return IS_KNOWN | (uint64_t)numa_node << 2 * FIELD_BITS | cache << FIELD_BITS | core;
}

uint64_t shm_place_now(void)
{
	static _Atomic uint64_t places[CPUS_KEPT];
	unsigned int cpu = 0, numa_node = 0;

	getcpu(&cpu, &numa_node);
	if (cpu >= CPUS_KEPT)
		return shm_place_read(CPUS_FOLDER, cpu, numa_node);
	if (!places[cpu])
		places[cpu] = shm_place_read(CPUS_FOLDER, cpu, numa_node);
	return places[cpu];
}

uint32_t shm_place_node(uint64_t place)
{
	return (place >> 2 * FIELD_BITS) % NODES_MAX;
}

enum shm_distance shm_distance(uint64_t one, uint64_t other)
{
	if (shm_place_node(one) != shm_place_node(other))
		return SHM_OTHER_NODE;
	if (one >> FIELD_BITS != other >> FIELD_BITS)
		return SHM_SAME_NODE;
	return one == other ? SHM_SAME_CORE : SHM_SAME_CACHE;
}

/* The policy belongs to the shared pages, so it holds whichever process touches them first. */
void shm_place_memory(void *memory, size_t len, uint32_t numa_node)
{
	unsigned long nodes[NODES_MAX / (8 * sizeof(long))] = { 0 };

	nodes[numa_node / (8 * sizeof(long))] = 1UL << numa_node % (8 * sizeof(long));
	syscall(SYS_mbind, memory, len, MPOL_PREFERRED, nodes, numa_node + 2UL, 0);
}

void shm_locate_peer(struct shm_conn *conn)
{
	struct shm *shm = shm_of(conn->channel.link);
	uint64_t place = conn->view.head ? shm_load(&conn->view.head->doorbell.place) : shm->place;

	conn->peer_node = shm_place_node(place);
	conn->choosers = &shm->choosers[shm_distance(shm->place, place)];
}
