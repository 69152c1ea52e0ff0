/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints for the benchmark's own programs, in one domain. A failure ends the program. */
#ifndef WEFT_TEST_BENCH_ENDS_H
#define WEFT_TEST_BENCH_ENDS_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include "src/tools/tool.h"

#define WINDOW 64
#define must(call) ((call) < 0 ? tool_die("%s failed", #call) : (void)0)

struct name {
	char bytes[256];
};

/* With @contexts above 0, the domain is for scalable endpoints with so many of each kind. */
void open_domain(const char *provider, uint64_t caps, enum fi_threading threading, size_t contexts);
const char *provider_name(void);
/* These two give the endpoint, or the pair of contexts, a completion queue of its own. */
struct fid_ep *open_endpoint(struct fid_cq **cq);
void open_contexts(struct fid_ep *scalable, int index, struct fid_ep **tx, struct fid_ep **rx,
		   struct fid_cq **cq);
/* The caller enables it, after opening its contexts. */
struct fid_ep *open_scalable(void);
struct name name_of(struct fid_ep *ep);
fi_addr_t insert_name(struct name name);
fi_addr_t address_of_context(fi_addr_t scalable, int index);
/* Register memory for peers to read and write, until the process ends. */
struct fi_rma_iov expose(void *memory, size_t len);

/* Return: how many completions were read. */
static inline size_t poll_cq(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entries[WINDOW];
	ssize_t count = fi_cq_read(cq, entries, WINDOW);

	if (count < 0 && count != -FI_EAGAIN)
		tool_die("a transfer failed");
	return count < 0 ? 0 : (size_t)count;
}

#endif
