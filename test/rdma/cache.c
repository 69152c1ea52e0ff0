/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The registration cache on a real device. A device reads the pages that were pinned, whatever is
 * at their address now. So memory is sent to this process's own queue pair, to see which it has.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <infiniband/verbs.h>

#include <weft/cache.h>

#define SIZE ((size_t)8192)
#define QKEY 1

#define require(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_ah *self;
static struct weft_cache *cache;
static int made;

static _Noreturn void fail(const char *condition, int line)
{
	fprintf(stderr, "cache.c:%d: not so: %s\n", line, condition);
	exit(1);
}

static int reg(void *device, struct weft_registration *registration)
{
	made++;
	registration->handle = ibv_reg_mr(pd, registration->base, registration->len, 0);
	return registration->handle ? 0 : -errno;
}

static void dereg(void *device, struct weft_registration *registration)
{
	require(!ibv_dereg_mr(registration->handle));
}

static void open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
	struct ibv_ah_attr path = { .is_global = 1,
				    .port_num = 1,
				    .grh = { .sgid_index = 1, .hop_limit = 1 } };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY };

	require(context);
	ibv_free_device_list(devices);
	pd = ibv_alloc_pd(context);
	cq = ibv_create_cq(context, 2, NULL, NULL, 0);
	require(pd && cq && !ibv_query_gid(context, 1, 1, &path.grh.dgid));
	self = ibv_create_ah(pd, &path);
	qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){ .send_cq = cq,
							   .recv_cq = cq,
							   .cap = { 1, 1, 1, 1, 0 },
							   .qp_type = IBV_QPT_UD,
							   .sq_sig_all = 1 });
	require(self && qp);
	require(!ibv_modify_qp(qp, &attr,
			       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
}

static char last_byte_by_device(const struct weft_registration *source)
{
	static char inbox[sizeof(struct ibv_grh) + 1];
	struct ibv_mr *mr = ibv_reg_mr(pd, inbox, sizeof(inbox), IBV_ACCESS_LOCAL_WRITE);
	struct ibv_sge from = { (uintptr_t)source->base + SIZE - 1, 1,
				((struct ibv_mr *)source->handle)->lkey };
	struct ibv_sge to = { (uintptr_t)inbox, sizeof(inbox), mr ? mr->lkey : 0 };
	struct ibv_send_wr *unsent, send = { .sg_list = &from,
					     .num_sge = 1,
					     .opcode = IBV_WR_SEND,
					     .wr.ud = { self, qp->qp_num, QKEY } };
	struct ibv_recv_wr *unposted, receive = { .sg_list = &to, .num_sge = 1 };
	struct ibv_wc done = { 0 };

	require(mr && !ibv_post_recv(qp, &receive, &unposted) &&
		!ibv_post_send(qp, &send, &unsent));
	for (int count = 0; count < 2; usleep(100)) {
		count += ibv_poll_cq(cq, 1, &done);
		require(done.status == IBV_WC_SUCCESS);
	}
	require(!ibv_dereg_mr(mr));
	return inbox[sizeof(struct ibv_grh)];
}

/* The device must see each new byte, through one new registration. */
static void use(char *memory)
{
	static char stamp;
	const struct weft_registration *got;
	int before = made;

	for (int i = 0; i < 3; i++) {
		memory[SIZE - 1] = ++stamp;
		require(!weft_cache_get(cache, memory, SIZE, FI_SEND, &got));
		require(last_byte_by_device(got) == stamp);
		weft_cache_put(cache, got);
	}
	require(made == before + 1);
}

static char *map(char *place)
{
	char *memory = mmap(place, SIZE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1, 0);

	require(memory != MAP_FAILED);
	return memory;
}

static void change_a_mapping(void)
{
	const struct weft_registration *held;
	char *memory = map(NULL);

	use(memory);
	require(!weft_cache_get(cache, memory, SIZE, FI_SEND, &held));
	use(map(memory));
	require(last_byte_by_device(held) != memory[SIZE - 1]); /* So a stale one would show. */
	weft_cache_put(cache, held);
	require(!munmap(memory, SIZE));
	use(map(memory));
	require(mremap(memory, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, map(NULL)) != MAP_FAILED);
	use(map(memory));
	require(!madvise(memory, SIZE, MADV_DONTNEED));
	use(memory);
	if (!fork()) {
		weft_cache_close(cache);
		_exit(0);
	}
	require(wait(NULL) > 0);
	use(memory);
}

static void shrink_the_heap(void)
{
	char *memory = sbrk(SIZE);

	use(memory);
	require(sbrk(-(intptr_t)SIZE) == memory + SIZE);
	require(sbrk(SIZE) == memory);
	use(memory);
}

int main(void)
{
	static const struct weft_cache_ops ops = { sizeof(ops), reg, dereg };

	open_device();
	require(!weft_cache_open(&ops, NULL, &(struct weft_log){ "test", FI_LOG_MR }, &cache));
	change_a_mapping();
	shrink_the_heap();
	weft_cache_close(cache);
	printf("%d registrations on %s\n", made, ibv_get_device_name(pd->context->device));
	return 0;
}
