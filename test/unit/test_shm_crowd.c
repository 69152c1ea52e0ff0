/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How the shm link shares its memory among many peers. Endpoint 0 is the one under test. A peer is
 * stopped by making no progress on it. The topology is made up: getcpu() gives any NUMA node.
 */
#include <ftw.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "src/tools/pattern.h"
#include "test/unit/shm.h"

#define PEERS (CROWD_MAX - 1)
#define NEIGHBOURS 26
#define LONG_LEN ((size_t)9 << 20)

static unsigned int made_up_node;

/* NOLINTNEXTLINE */
int __wrap_getcpu(unsigned int *cpu, unsigned int *node);
int __wrap_getcpu(unsigned int *cpu, unsigned int *node) /* NOLINT */
{
	*cpu = made_up_node;
	*node = made_up_node;
	return 0;
}

static int crowd_setup(void **state)
{
	static struct crowd crowd;

	made_up_node = 0;
	setenv("FI_WEFT_LINGER_MS", "0", 1);
	crowd_open(&crowd, "shm", CROWD_MAX);
	*state = &crowd;
	return 0;
}

/* Return the connection of endpoint @from with endpoint @to. */
static struct shm_conn *conn_between(struct crowd *crowd, size_t from, size_t to)
{
	struct peer *peer = peer_known_at(weft_handle_of(crowd->eps[from])->portal->impl, to);

	return peer && conn_is_up(peer) ? shm_conn_of(peer->wire.channel) : NULL;
}

static void drive_both(struct crowd *crowd, size_t peer)
{
	drive(crowd->eps[0]);
	drive(crowd->eps[peer]);
}

/* Pass @count messages with one tag, so that any change of their order shows. */
static void pass(struct crowd *crowd, size_t from, size_t to, size_t count, size_t len)
{
	char *out = malloc(count * len), *in = calloc(count, len);

	tool_pattern_fill(out, count * len, weft_now());
	for (size_t i = 0; i < count; i++) {
		assert_ok(fi_trecv(crowd->eps[to], in + i * len, len, NULL, from, 1, 0, NULL));
		assert_ok(fi_tsend(crowd->eps[from], out + i * len, len, NULL, to, 1, NULL));
	}
	crowd_complete(crowd, 2 * count);
	assert_memory_equal(in, out, count * len);
	free(in);
	free(out);
}

static void meet_all(struct crowd *crowd)
{
	for (size_t peer = 1; peer <= PEERS; peer++)
		pass(crowd, 0, peer, 1, 8);
}

static size_t resident_bytes(struct crowd *crowd)
{
	struct stat status;

	assert_ok(fstat(link_of(crowd->eps[0])->segments[SHM_BY_SOCKET].handle, &status));
	return (size_t)status.st_blocks * 512;
}

static size_t count_descriptors(void)
{
	size_t count = 0;

	for (int fd = 0; fd < 4096; fd++)
		count += !fstat(fd, &(struct stat){ 0 });
	return count;
}

static void a_peer_takes_no_descriptor_and_little_memory(void **state)
{
	struct crowd *crowd = *state;
	size_t descriptors = count_descriptors();

	meet_all(crowd);
	for (size_t peer = 1; peer <= PEERS; peer++)
		for (int i = 0; i < 10; i++)
			pass(crowd, 0, peer, 10, 4096);
	assert_int_equal(count_descriptors(), descriptors);
	assert_int_equal(link_of(crowd->eps[0])->rings_lent, 0);
	assert_in_range(resident_bytes(crowd), 1, 2 * SHM_EXTENT);
}

static void an_idle_ring_gives_back_what_it_has_grown_by(void **state)
{
	struct crowd *crowd = *state;

	for (size_t len = 16384; len > 1000; len /= 3) {
		pass(crowd, 0, 1, 100, len);
		pass(crowd, 0, 1, 100, len);
		assert_true(conn_between(crowd, 0, 1)->segment->bulk_growth > 0);
		eventually(!conn_between(crowd, 0, 1)->segment->bulk_growth, drive_both(crowd, 1));
		assert_in_range(resident_bytes(crowd), 1, SHM_EXTENT);
	}
}

static void halo(struct crowd *crowd, size_t count)
{
	for (size_t peer = 1; peer <= NEIGHBOURS; peer++) {
		pass(crowd, 0, peer, count, 16 * peer);
		pass(crowd, peer, 0, count, 16 * peer);
	}
}

static void the_26_neighbours_of_a_halo_all_keep_their_rings(void **state)
{
	struct crowd *crowd = *state;
	struct shm *shm = link_of(crowd->eps[0]);
	uint64_t records;

	meet_all(crowd);
	for (int round = 0; round < 20; round++)
		halo(crowd, 16);
	records = shm->records_sent;
	for (int round = 0; round < 50; round++)
		halo(crowd, 1);
	assert_int_equal(shm->records_sent, records);
	eventually(shm->hot_count == NEIGHBOURS, halo(crowd, 1));
	assert_int_equal(shm->rings_lent, NEIGHBOURS);
	assert_int_equal(shm->rings_borrowed, NEIGHBOURS);
}

static void earn_ring(struct crowd *crowd, size_t peer)
{
	eventually(conn_between(crowd, 0, peer)->tx, pass(crowd, 0, peer, 64, 1 + peer * 97));
}

static void rings_pass_from_idle_peers_to_busy_ones_in_order(void **state)
{
	struct crowd *crowd = *state;
	struct shm *shm = link_of(crowd->eps[0]);

	meet_all(crowd);
	for (size_t turn = 0; turn < 2 * (size_t)PEERS; turn++)
		earn_ring(crowd, 1 + turn % PEERS);
	assert_true(shm->rings_recalled >= PEERS - SHM_RINGS + 1);
	assert_true(shm->rings_lent - shm->rings_recalled <= SHM_RINGS);
	assert_in_range(resident_bytes(crowd), 1, (size_t)5 << 20);
}

/* Act as if endpoint 0 had sent much to peer @to. */
static void want_ring(struct crowd *crowd, size_t to)
{
	conn_between(crowd, 0, to)->heat = UINT16_MAX;
	shm_lend_if_due(conn_between(crowd, 0, to), true);
}

static void a_copy_outlives_the_recall_of_its_ring(void **state)
{
	char *out = malloc(LONG_LEN), *in = calloc(1, LONG_LEN);
	struct crowd *crowd = *state;
	struct shm_conn *reader;

	meet_all(crowd);
	for (size_t peer = 1; peer <= SHM_RINGS; peer++)
		want_ring(crowd, peer);
	reader = conn_between(crowd, 1, 0);
	reader->can_write = conn_between(crowd, 0, 1)->can_write = false;
	tool_pattern_fill(out, LONG_LEN, 1);
	assert_ok(fi_trecv(crowd->eps[1], in, LONG_LEN, NULL, 0, 1, 0, NULL));
	assert_ok(fi_tsend(crowd->eps[0], out, LONG_LEN, NULL, 1, 1, NULL));
	eventually(reader->tasks && reader->tasks->live, drive(crowd->eps[1]));
	eventually(!conn_between(crowd, 0, 1)->tx, want_ring(crowd, PEERS));
	eventually(!reader->rx, drive(crowd->eps[1]));
	assert_false(weft_list_empty(&reader->copies));
	crowd_complete(crowd, 2);
	assert_memory_equal(in, out, LONG_LEN);
	free(in);
	free(out);
}

/* All peers but the last are sent more than they can be given, and read none of it. */
static void stopped_peers_hold_up_no_other_and_little_memory(void **state)
{
	static char out[SHM_SEND_MAX / 2], in[sizeof(out)];
	struct crowd *crowd = *state;
	struct shm_conn *live;

	meet_all(crowd);
	live = conn_between(crowd, 0, PEERS);
	for (size_t peer = 1; peer <= SHM_RINGS; peer++)
		want_ring(crowd, peer);
	for (size_t peer = 1; peer < PEERS; peer++)
		for (int i = 0; i < 40; i++)
			assert_ok(fi_tsend(crowd->eps[0], out, sizeof(out), NULL, peer, 1, NULL));
	for (uint64_t i = 1; i <= 100; i++) {
		tool_pattern_fill(out, sizeof(out), i);
		assert_ok(fi_trecv(crowd->eps[PEERS], in, sizeof(in), NULL, 0, 1, 0, NULL));
		assert_ok(fi_tsend(crowd->eps[0], out, sizeof(out), NULL, PEERS, 1, NULL));
		eventually(!memcmp(in, out, sizeof(in)), drive_both(crowd, PEERS));
	}
	assert_null(live->tx);
	assert_true(live->segment->held > SHM_EXTENT_UNITS);
	assert_in_range(resident_bytes(crowd), 1, (size_t)6 << 20);
}

/* Without /proc, as between containers, all but the last peer stop once they have said hello. */
static void few_descriptors_are_in_flight_and_stopped_peers_keep_none(void **state)
{
	struct crowd *crowd = *state;
	struct shm *shm = link_of(crowd->eps[0]);
	size_t descriptors = count_descriptors();

	for (size_t peer = 0; peer <= PEERS; peer++)
		link_of(crowd->eps[peer])->segments[SHM_BY_SOCKET].inode = 0;
	for (size_t peer = 1; peer <= PEERS; peer++)
		assert_ok(fi_tsend(crowd->eps[peer], NULL, 0, NULL, 0, 1, NULL));
	eventually(shm->conn_count == PEERS, drive(crowd->eps[0]));
	/* Each peer keeps the socket of its hello. */
	assert_in_range(count_descriptors(), descriptors, descriptors + PEERS + SHM_ASKS);
	eventually(conn_between(crowd, PEERS, 0), drive_both(crowd, PEERS));
	crowd_complete(crowd, PEERS);
	assert_true(shm->segments_asked >= PEERS);
}

static void a_segment_is_given_only_for_the_job_key(void **state)
{
	struct crowd *crowd = *state;
	struct fi_cq_err_entry error = { 0 };

	link_of(crowd->eps[0])->segments[SHM_BY_SOCKET].inode = 0;
	link_of(crowd->eps[1])->link.job_key[0]++;
	assert_ok(fi_tsend(crowd->eps[1], NULL, 0, NULL, 0, 1, NULL));
	eventually(fi_cq_readerr(crowd->cq, &error, 0) == 1, drive_both(crowd, 1));
	assert_int_equal(error.err, FI_EKEYREJECTED);
	pass(crowd, 2, 0, 1, 8);
}

static bool is_writable(const void *memory)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], *rest = NULL;

	while (fgets(line, sizeof(line), maps) &&
	       (strtoull(line, &rest, 16) > (uintptr_t)memory ||
		strtoull(rest + 1, &rest, 16) <= (uintptr_t)memory))
		;
	assert_false(feof(maps));
	fclose(maps);
	return rest && rest[2] == 'w';
}

static void a_peer_can_write_only_the_head_and_its_ring(void **state)
{
	struct crowd *crowd = *state;
	struct shm_conn *conn;
	const void *memory;

	pass(crowd, 0, 1, 100, 8);
	conn = conn_between(crowd, 1, 0);
	assert_true(is_writable(conn->view.head) && is_writable(conn->rx));
	assert_false(is_writable(conn->peer_pair));
	for (size_t extent = 1; extent < SHM_EXTENTS_MAX; extent *= 2) {
		assert_ok(shm_view_find(&conn->channel.link->log, &conn->view, extent * SHM_EXTENT,
					1, &memory));
		assert_false(is_writable(memory));
	}
}

/* Return the node that the kernel has been told to put @memory on, or -1. */
static int preferred_node(const void *memory)
{
	unsigned long nodes[16] = { 0 };
	int mode;

	if (syscall(SYS_get_mempolicy, &mode, nodes, 8 * sizeof(nodes), memory, MPOL_F_ADDR))
		skip();
	return mode == MPOL_PREFERRED ? __builtin_ctzl(nodes[0]) : -1;
}

static const void *last_record(const struct shm_conn *conn)
{
	uint32_t place = conn->pair->records[(conn->queue.written - 1) % SHM_QUEUE];

	return shm_segment_at(conn->segment, (size_t)place * SHM_UNIT);
}

/* Endpoint 0 and peer 2 run on a node 1 that need not exist, and peer 1 on the real node 0. */
static void rings_and_records_lie_on_their_readers_node(void **state)
{
	struct crowd *crowd = *state;
	struct shm_conn *far, *near;
	struct shm *shm;

	crowd_close(crowd);
	made_up_node = 1;
	crowd_open(crowd, "shm", 3);
	shm = link_of(crowd->eps[0]);
	link_of(crowd->eps[1])->check.fire = NULL; /* It would tell its peers where it runs. */
	link_of(crowd->eps[1])->doorbell->place = shm_place_read("", 0, 0);
	for (size_t peer = 1; peer <= 2; peer++)
		pass(crowd, 0, peer, 1, 8);
	far = conn_between(crowd, 0, 1);
	near = conn_between(crowd, 0, 2);
	assert_int_equal(preferred_node(last_record(far)), 0);
	assert_int_equal(preferred_node(last_record(near)), -1);
	earn_ring(crowd, 1);
	earn_ring(crowd, 2);
	assert_int_equal(preferred_node(far->tx->slots), 0);
	assert_int_equal(preferred_node(far->tx->bulk + SHM_BULK_SIZE - 1), 0);
	assert_int_equal(preferred_node(near->tx->slots), -1);

	assert_ptr_equal(far->choosers, &shm->choosers[SHM_OTHER_NODE]);
	assert_ptr_equal(near->choosers, &shm->choosers[SHM_SAME_CORE]);
	*near->choosers = (struct shm_choosers){ 0 };
	pass(crowd, 1, 0, 1, 1 << 20);
	assert_int_equal(far->choosers->for_copies[SHM_LONE][shm_length_class(1 << 20)].samples,
			 far->can_read);
	assert_int_equal(near->choosers->for_copies[SHM_LONE][shm_length_class(1 << 20)].samples,
			 0);
}

static void write_list(const char *root, unsigned int cpu, const char *folder, const char *name,
		       unsigned int first, unsigned int count)
{
	char path[256];
	FILE *file;

	snprintf(path, sizeof(path), "%s/cpu%u/%s/%s", root, cpu, folder, name);
	for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		mkdir(path, 0700);
	}
	assert_non_null(file = fopen(path, "w"));
	fprintf(file, "%u-%u\n", first, first + count - 1);
	fclose(file);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *at)
{
	return remove(path);
}

/* Two nodes have two caches each, with two cores of two threads under each cache. */
static void distances_follow_the_topology(void **state)
{
	char root[] = "/tmp/weft-topology-XXXXXX";
	uint64_t places[16];

	assert_non_null(mkdtemp(root));
	for (unsigned int cpu = 0; cpu < 16; cpu++) {
		write_list(root, cpu, "topology", "thread_siblings_list", cpu / 2 * 2, 2);
		write_list(root, cpu, "cache/index2", "shared_cpu_list", cpu / 2 * 2, 2);
		write_list(root, cpu, "cache/index3", "shared_cpu_list", cpu / 4 * 4, 4);
		places[cpu] = shm_place_read(root, cpu, cpu / 8);
	}
	assert_ok(nftw(root, remove_entry, 8, FTW_DEPTH));
	for (unsigned int one = 0; one < 16; one++)
		for (unsigned int other = 0; other < 16; other++)
			assert_int_equal(shm_distance(places[one], places[other]),
					 one / 2 == other / 2 ? SHM_SAME_CORE :
					 one / 4 == other / 4 ? SHM_SAME_CACHE :
					 one / 8 == other / 8 ? SHM_SAME_NODE :
								SHM_OTHER_NODE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		crowd_test(a_peer_takes_no_descriptor_and_little_memory),
		crowd_test(an_idle_ring_gives_back_what_it_has_grown_by),
		crowd_test(the_26_neighbours_of_a_halo_all_keep_their_rings),
		crowd_test(rings_pass_from_idle_peers_to_busy_ones_in_order),
		crowd_test(a_copy_outlives_the_recall_of_its_ring),
		crowd_test(stopped_peers_hold_up_no_other_and_little_memory),
		crowd_test(few_descriptors_are_in_flight_and_stopped_peers_keep_none),
		crowd_test(a_segment_is_given_only_for_the_job_key),
		crowd_test(a_peer_can_write_only_the_head_and_its_ring),
		crowd_test(rings_and_records_lie_on_their_readers_node),
		cmocka_unit_test(distances_follow_the_topology),
	};

	return cmocka_run_group_tests_name("shm_crowd", tests, NULL, NULL);
}
