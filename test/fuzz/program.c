/* SPDX-License-Identifier: BSD-2-Clause */
/* An application that makes only valid calls, and requires each to complete at most once. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <weft/ep.h>

#include "test/fuzz/pair.h"
#include "util/mr/atomic.h"

#define REGION_SIZE 140000

/* Near each size at which a protocol changes. */
static size_t take_size(void)
{
	static const size_t bases[] = { 0,    0,    0,	  36,	 156,	1020,  1020,
					2044, 4000, 9000, 20000, 70000, 135000 };
	uint8_t choice = take_byte();

	return bases[choice % 16 % WEFT_ARRAY_SIZE(bases)] + choice / 16;
}

void program_release(struct op *op)
{
	free(op->iov[0].iov_base);
	free(op->iov[1].iov_base);
	free(op->result);
	*op = (struct op){ 0 };
}

/* One may be written, one only read, one neither, and one is in two pieces. */
void program_toggle_region(struct side *side, size_t index)
{
	static const uint64_t rights[REGIONS] = { FI_REMOTE_READ | FI_REMOTE_WRITE, FI_REMOTE_READ,
						  FI_READ | FI_WRITE,
						  FI_REMOTE_READ | FI_REMOTE_WRITE };
	static const _Alignas(16) uint8_t read_only[REGION_SIZE] = { 1 };
	struct iovec *memory = side->memory[index];
	size_t count = index == 3 && side->info->domain_attr->mr_iov_limit > 1 ? 2 : 1;

	if (side->regions[index]) {
		require(!fi_close(&side->regions[index]->fid));
		side->regions[index] = NULL;
		for (size_t i = 0; i < count && rights[index] & FI_REMOTE_WRITE; i++)
			free(memory[i].iov_base);
		return;
	}
	for (size_t i = 0; i < count; i++) {
		memory[i].iov_len = index == 3 ? 1501 : REGION_SIZE;
		memory[i].iov_base = rights[index] & FI_REMOTE_WRITE ? malloc(memory[i].iov_len) :
				     rights[index] & FI_REMOTE_READ  ? (void *)read_only :
								       NULL;
	}
	require(!fi_mr_regv(side->domain, memory, count, rights[index], 0, index, 0,
			    &side->regions[index], NULL));
	side->keys[index] = fi_mr_key(side->regions[index]);
}

static void on_completion(struct side *side, const struct fi_cq_err_entry *entry)
{
	struct op *op = entry->op_context;

	require(entry->err || !side->must_hear_nothing || (op && op->is_multi && !entry->len));
	fuzz_depths_reached += !entry->err && entry->flags & FI_RECV;
	if (!op)
		return;
	require(op >= side->ops && op < side->ops + OPS_MAX && op->posted);
	if (entry->flags & FI_RECV && op->iov[0].iov_base)
		require(entry->len <= weft_iov_len(op->iov, 2));
	if (!op->is_multi || entry->flags & FI_MULTI_RECV)
		program_release(op);
}

static void answer(struct side *side, struct fi_info *request)
{
	uint8_t choice = take_byte();
	size_t len = choice & 4 ? take_number() % (2 * WEFT_CM_DATA_MAX) : 0;
	void *data = calloc(1, len + 1);

	require(!side->must_hear_nothing);
	if (side->ep || choice % 4 == 3) {
		require(!fi_reject(side->pep, request->handle, data, len));
	} else {
		side_open_endpoint(side, request);
		require(!fi_accept(side->ep, data, len));
	}
	weft_info_free(request);
	free(data);
}

static void read_event(struct side *side)
{
	struct fi_eq_cm_entry *entry = malloc(sizeof(*entry) + WEFT_CM_DATA_MAX);
	struct fi_eq_err_entry error = { 0 };
	uint32_t kind;
	ssize_t ret = fi_eq_read(side->eq, &kind, entry, sizeof(*entry) + WEFT_CM_DATA_MAX, 0);

	require(ret >= (ssize_t)sizeof(*entry) || ret == -FI_EAGAIN || ret == -FI_EAVAIL);
	if (ret == -FI_EAVAIL) {
		require(fi_eq_readerr(side->eq, &error, 0) > 0);
		require(error.err > 0 && error.err_data_size <= WEFT_CM_DATA_MAX);
		require(fi_eq_strerror(side->eq, error.prov_errno, error.err_data, (char[80]){ 0 },
				       80));
	} else if (ret > 0 && kind == FI_CONNREQ) {
		answer(side, entry->info);
	} else if (ret > 0) {
		require(kind == FI_SHUTDOWN || !side->must_hear_nothing);
	}
	free(entry);
}

void program_poll(struct side *side)
{
	fuzz_clock += 200 * WEFT_USEC;
	if (side->eq)
		read_event(side);
	fi_cq_read(side->cq, NULL, 0);
	for (;;) {
		struct fi_cq_err_entry entry = { 0 };
		ssize_t ret = fi_cq_read(side->cq, &entry, 1);

		if (ret == -FI_EAGAIN)
			return;
		require(ret == 1 || (fi_cq_readerr(side->cq, &entry, 0) == 1 && entry.err > 0));
		on_completion(side, &entry);
	}
}

void program_connect(struct side *side)
{
	size_t len = take_number() % (2 * WEFT_CM_DATA_MAX);
	void *data = calloc(1, len + 1);

	require(!fi_connect(side->ep, &other_than(side)->name, data, len));
	free(data);
}

static size_t give_buffers(struct op *op, size_t len, bool in_two)
{
	op->iov[0].iov_len = in_two ? len / 3 : len;
	op->iov[1].iov_len = len - op->iov[0].iov_len;
	for (size_t i = 0; i <= in_two; i++)
		op->iov[i].iov_base = malloc(op->iov[i].iov_len);
	return 1 + in_two;
}

static ssize_t receive(struct side *side, struct op *op, uint8_t how)
{
	fi_addr_t from = how & 8 && side->av ? 0 : FI_ADDR_UNSPEC;
	bool peeks = how >> 4 == 15 && how & 1;
	size_t count;

	op->is_multi = how >> 4 == 15 && !peeks;
	op->may_wait = true; /* A directed one too, since its peer closes in good order. */
	count = peeks ? 0 : give_buffers(op, take_size(), how & 2 && !op->is_multi);
	if (how & 1)
		return fi_trecvmsg(side->rx,
				   &(struct fi_msg_tagged){ op->iov, NULL, count, from,
							    how / 16 % 2, how & 4 ? UINT64_MAX : 0,
							    op, 0 },
				   FI_COMPLETION | (peeks ? FI_PEEK | FI_DISCARD : 0));
	return fi_recvmsg(side->rx, &(struct fi_msg){ op->iov, NULL, count, from, op, 0 },
			  FI_COMPLETION | (op->is_multi ? FI_MULTI_RECV : 0));
}

static uint64_t send_flags(uint8_t how, size_t len)
{
	return FI_COMPLETION | (how & 4 ? FI_REMOTE_CQ_DATA : 0) |
	       (how & 8 ? FI_DELIVERY_COMPLETE : 0) | (how & 0x80 && len <= 1024 ? FI_INJECT : 0);
}

static ssize_t send_message(struct side *side, struct op *op, uint8_t how)
{
	size_t len = take_size(), count = give_buffers(op, len, how & 2);

	if (how & 1)
		return fi_tsendmsg(side->ep,
				   &(struct fi_msg_tagged){ op->iov, NULL, count, 0, how / 16 % 2,
							    0, op, 5 },
				   send_flags(how, len));
	return fi_sendmsg(side->ep, &(struct fi_msg){ op->iov, NULL, count, 0, op, 5 },
			  send_flags(how, len));
}

static ssize_t read_or_write(struct side *side, struct op *op, uint8_t how)
{
	size_t len = take_size(), count = give_buffers(op, len, how & 2);
	uint64_t key = other_than(side)->keys[how / 16 % REGIONS];
	size_t first = how & 0x40 && side->info->tx_attr->rma_iov_limit > 1 ? len / 2 : len;
	struct fi_rma_iov ranges[] = { { 8, first, key }, { 0, len - first, key } };
	struct fi_msg_rma msg = { op->iov, NULL, count, 0, ranges, 1 + (first < len), op, 5 };

	return how & 1 ? fi_readmsg(side->ep, &msg, FI_COMPLETION) :
			 fi_writemsg(side->ep, &msg, send_flags(how, len));
}

/* Whether a type has an operation is left for the library to say. */
static ssize_t apply_atomic(struct side *side, struct op *op, uint8_t how)
{
	static const size_t counts[] = { 1, 2, 30, 400 };
	enum fi_datatype datatype = (enum fi_datatype)take_below(FI_LONG_DOUBLE_COMPLEX + 3);
	enum fi_op operation = (enum fi_op)take_below(FI_MSWAP + 1);
	size_t count = counts[how / 4 % 4], len = count * weft_atomic_size(datatype);
	uint64_t key = other_than(side)->keys[how / 16 % REGIONS], addr = how & 0x40 ? 1492 : 0;
	void *operands;

	give_buffers(op, len, false);
	operands = memset(op->iov[0].iov_base, how, len);
	op->result = malloc(len);
	if (operation >= FI_CSWAP)
		return fi_compare_atomic(side->ep, operands, count, NULL, operands, NULL,
					 op->result, NULL, 0, addr, key, datatype, operation, op);
	if (how & 1)
		return fi_fetch_atomic(side->ep, operands, count, NULL, op->result, NULL, 0, addr,
				       key, datatype, operation, op);
	return fi_atomic(side->ep, operands, count, NULL, 0, addr, key, datatype, operation, op);
}

void program_step(struct side *side)
{
	static ssize_t (*const calls[])(struct side *, struct op *,
					uint8_t) = { receive,	   receive,	  send_message,
						     send_message, read_or_write, apply_atomic };
	size_t choice = take_below(WEFT_ARRAY_SIZE(calls) + 1);
	uint8_t how = take_byte();
	struct op *op = side->ops;

	while (op < side->ops + OPS_MAX && op->posted)
		op++;
	if (!side->ep || op == side->ops + OPS_MAX)
		return;
	if (choice < WEFT_ARRAY_SIZE(calls)) {
		op->posted = true;
		if (calls[choice](side, op, how))
			program_release(op);
	} else if (how < 0x80) {
		program_toggle_region(side, how % REGIONS);
	} else if (how < 0xc0) {
		fi_cancel(&side->rx->fid, &side->ops[how % OPS_MAX]);
	} else if (how < 0xf8 || !side->eq) {
		fi_trywait(side->fabric, &(struct fid *){ &side->cq->fid }, 1);
	} else {
		fi_shutdown(side->ep, 0);
	}
}
