/* SPDX-License-Identifier: BSD-2-Clause */
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/aries/rules/bench.h"

static void *shared(size_t len)
{
	void *memory = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	assert_true(memory != MAP_FAILED);
	return memory;
}

void node_open(struct node *node, uint32_t cookie)
{
	uint64_t start;

	node->memory = node->memory ? node->memory : shared(AREA);
	start = (uintptr_t)node->memory;
	assert_int_equal(getrandom(&node->id, sizeof(node->id), 0), sizeof(node->id));
	assert_ok(GNI_CdmCreate(node->id, 1, cookie, GNI_CDM_MODE_ERR_NO_KILL, &node->cdm));
	assert_ok(GNI_CdmAttach(node->cdm, 0, &node->addr, &node->nic));
	assert_ok(GNI_CqCreate(node->nic, DEPTH, 0, GNI_CQ_NOBLOCK, NULL, NULL, &node->source));
	assert_ok(GNI_CqCreate(node->nic, DEPTH, 0, GNI_CQ_NOBLOCK, NULL, NULL, &node->arrivals));
	assert_ok(GNI_MemRegister(node->nic, start, AREA, node->arrivals, GNI_MEM_READWRITE,
				  ANY_INDEX, &node->handle));
	assert_ok(GNI_MemRegister(node->nic, start + 8, 8, NULL, GNI_MEM_READ_ONLY, ANY_INDEX,
				  &node->read_only));
}

void node_close(struct node *node)
{
	assert_ok(GNI_MemDeregister(node->nic, &node->handle));
	assert_ok(GNI_MemDeregister(node->nic, &node->read_only));
	assert_ok(GNI_CqDestroy(node->source));
	assert_ok(GNI_CqDestroy(node->arrivals));
	assert_ok(GNI_CdmDestroy(node->cdm));
	munmap(node->memory, AREA);
}

gni_ep_handle_t ep_between(struct node *from, const struct node *to)
{
	gni_ep_handle_t ep;

	assert_ok(GNI_EpCreate(from->nic, from->source, &ep));
	if (to)
		assert_ok(GNI_EpBind(ep, to->addr, to->id));
	return ep;
}

/* The child stops itself, so it is sure to make no call. */
int bench_open(void **state)
{
	struct bench *bench = *state = calloc(1, sizeof(*bench));
	int status;

	assert_non_null(bench);
	bench->far = shared(sizeof(struct node));
	bench->far->memory = shared(AREA);
	bench->child = fork();
	if (!bench->child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		node_open(bench->far, COOKIE);
		raise(SIGSTOP);
		_exit(1);
	}
	assert_int_equal(waitpid(bench->child, &status, WUNTRACED), bench->child);
	assert_true(WIFSTOPPED(status));
	node_open(&bench->own, COOKIE);
	node_open(&bench->other, COOKIE);
	bench->ep = ep_between(&bench->own, bench->far);
	aries_control.focus(0, UINT64_MAX);
	return 0;
}

int bench_close(void **state)
{
	struct bench *bench = *state;

	if (bench->child > 0) {
		kill(bench->child, SIGKILL);
		waitpid(bench->child, NULL, 0);
	}
	assert_ok(GNI_EpDestroy(bench->ep));
	node_close(&bench->own);
	node_close(&bench->other);
	munmap(bench->far->memory, AREA);
	munmap(bench->far, sizeof(struct node));
	free(bench);
	assert_int_equal(counters().live_objects + counters().live_regions + counters().live_posts,
			 0);
	return 0;
}

int bench_in_child(const char *name, const char *value, void (*test)(struct bench *bench))
{
	pid_t child = fork();
	void *bench;
	int status;

	if (!child) {
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		setenv(name, value, 1);
		bench_open(&bench);
		test(bench);
		bench_close(&bench);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

gni_post_descriptor_t post_of(const struct bench *bench, gni_post_type_t type, size_t len)
{
	gni_post_descriptor_t pd;

	memset(&pd, 0, sizeof(pd));
	pd.type = type;
	pd.cq_mode = GNI_CQMODE_GLOBAL_EVENT;
	pd.dlvr_mode = GNI_DLVMODE_PERFORMANCE;
	pd.local_addr = (uintptr_t)bench->own.memory;
	pd.local_mem_hndl = bench->own.handle;
	pd.remote_addr = (uintptr_t)bench->far->memory;
	pd.remote_mem_hndl = bench->far->handle;
	pd.length = len;
	pd.src_cq_hndl = bench->own.source;
	return pd;
}

gni_return_t next_event(gni_cq_handle_t cq, gni_cq_entry_t *event)
{
	gni_return_t rc;

	while ((rc = GNI_CqGetEvent(cq, event)) == GNI_RC_NOT_DONE)
		;
	return rc;
}

gni_post_descriptor_t *next_done(struct bench *bench, gni_cq_entry_t *event)
{
	gni_return_t rc = next_event(bench->own.source, event);
	gni_post_descriptor_t *pd;

	assert_int_equal(GNI_GetCompleted(bench->own.source, *event, &pd), rc);
	assert_int_equal(pd->status, rc);
	return pd;
}

gni_return_t run_post(struct bench *bench, gni_post_descriptor_t *pd, uint32_t *recoverable)
{
	bool by_bte = pd->type == GNI_POST_RDMA_PUT || pd->type == GNI_POST_RDMA_GET;
	gni_return_t rc = by_bte	 ? GNI_PostRdma(bench->ep, pd) :
			  pd->next_descr ? GNI_CtPostFma(bench->ep, pd) :
					   GNI_PostFma(bench->ep, pd);
	gni_cq_entry_t event;

	if (rc)
		return rc;
	assert_ptr_equal(next_done(bench, &event), pd);
	if (pd->status && recoverable)
		assert_ok(GNI_CqErrorRecoverable(event, recoverable));
	return (gni_return_t)pd->status;
}

struct aries_counters counters(void)
{
	struct aries_counters all;

	aries_control.read(&all);
	return all;
}

bool all_are(const uint8_t *bytes, size_t len, uint8_t value)
{
	while (len && bytes[len - 1] == value)
		len--;
	return !len;
}
