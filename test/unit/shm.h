/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tests of the shm link share. */
#ifndef WEFT_TEST_UNIT_SHM_H
#define WEFT_TEST_UNIT_SHM_H

#include "prov/shm/shm.h"
#include "src/engine/conn/conn.h"
#include "test/unit/unit.h"

#define eventually(condition, step)                                                \
	for (uint64_t deadline = weft_now() + 20 * WEFT_SEC; !(condition); (step)) \
	assert_true(weft_now() < deadline)

static inline struct shm *link_of(struct fid_ep *ep)
{
	return shm_of(((struct conn_ep *)weft_handle_of(ep)->portal->impl)->wires.routes[1].link);
}

/* Make progress on one endpoint, though it shares its CQ. */
static inline void drive(struct fid_ep *ep)
{
	struct weft_worker *worker = &weft_handle_of(ep)->portal->ep->worker;

	weft_worker_lock(worker);
	weft_worker_progress_locked(worker);
	weft_worker_unlock(worker);
}

static inline int crowd_teardown(void **state)
{
	allocation_failed();
	crowd_close(*state);
	return 0;
}

#define crowd_test(function) cmocka_unit_test_setup_teardown(function, crowd_setup, crowd_teardown)

#endif
