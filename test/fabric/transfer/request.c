/* SPDX-License-Identifier: BSD-2-Clause */
/* One description of a transfer, and every call that can post it. */
#include <stdio.h>

#include "test/fabric/transfer/transfer.h"

enum { LOCAL, COMPARED, RESULT };

static const struct {
	const char *name;
	uint64_t flags;
	enum form last_form;
} verbs[VERBS] = {
	[SEND] = { "send", FI_MSG | FI_SEND, INJECT_WITH_DATA },
	[TSEND] = { "tagged send", FI_TAGGED | FI_SEND, INJECT_WITH_DATA },
	[RECV] = { "receive", FI_MSG | FI_RECV, MESSAGE },
	[TRECV] = { "tagged receive", FI_TAGGED | FI_RECV, MESSAGE },
	[WRITE] = { "write", FI_RMA | FI_WRITE, INJECT_WITH_DATA },
	[READ] = { "read", FI_RMA | FI_READ, MESSAGE },
	[ATOMIC] = { "atomic", FI_ATOMIC | FI_WRITE, INJECT },
	[FETCH] = { "fetching atomic", FI_ATOMIC | FI_READ, MESSAGE },
	[COMPARE] = { "comparing atomic", FI_ATOMIC | FI_READ, MESSAGE },
};

char request_last[128] = "before any request";

static void name_last(const struct request *request)
{
	static const char *const forms[FORMS] = { "plain",  "vector",	 "message",
						  "inject", "with data", "inject with data" };

	snprintf(request_last, sizeof(request_last), "at a %zu-byte %s (%s)",
		 pieces_len(&request->local), verbs[request->verb].name, forms[request->form]);
}

void check_request(const char *file, int line, const char *what, int64_t got, int64_t wanted)
{
	char text[400] = "";

	if (got != wanted)
		snprintf(text, sizeof(text), "%s, %s", request_last, what);
	check_equal(file, line, text, got, wanted);
}

bool has_form(enum verb verb, enum form form)
{
	return form <= verbs[verb].last_form;
}

bool is_inject(const struct request *request)
{
	return request->form == INJECT || request->form == INJECT_WITH_DATA;
}

uint64_t verb_flags(enum verb verb)
{
	return verbs[verb].flags;
}

int verb_valid(struct rig *rig, enum verb verb, enum fi_datatype datatype, enum fi_op operation,
	       size_t *count)
{
	if (verb == ATOMIC)
		return fi_atomicvalid(rig->ep, datatype, operation, count);
	if (verb == FETCH)
		return fi_fetch_atomicvalid(rig->ep, datatype, operation, count);
	return fi_compare_atomicvalid(rig->ep, datatype, operation, count);
}

size_t verb_limit(struct rig *rig, enum verb verb, enum fi_op operation)
{
	size_t count;

	if (verb < ATOMIC)
		return rig->info->ep_attr->max_msg_size;
	if (verb_valid(rig, verb, FI_UINT64, operation, &count))
		check_lacks("the provider lacks an atomic on 64-bit words that this case needs");
	return least(count, SIZE_MAX / WORD) * WORD;
}

struct request *request_new(struct rig *rig, enum verb verb, void *buf, size_t len,
			    struct place place)
{
	struct request *request = rig_alloc(rig, sizeof(*request));

	*request = (struct request){ .verb = verb,
				     .form = MESSAGE,
				     .local = whole(buf, len),
				     .ranges = { { place.addr, len, place.key } },
				     .range_count = 1,
				     .datatype = FI_UINT64,
				     .operation = verb == COMPARE ? FI_CSWAP : FI_SUM,
				     .unit = WORD };
	if (verb >= FETCH)
		request->result = whole(local_alloc(rig, len), len);
	if (verb == COMPARE)
		request->compare = whole(local_alloc(rig, len), len);
	return request;
}

struct request *request_word(struct rig *rig, enum verb verb, uint64_t value, struct place place)
{
	struct request *request = request_new(rig, verb, local_alloc(rig, WORD), WORD, place);

	verb_limit(rig, verb, request->operation);
	*words(&request->local) = value;
	return request;
}

static void *context_of(struct request *request)
{
	return request->context ? request->context : &request->op;
}

static void atomic_arguments(struct rig *rig, struct request *request, struct arguments *args)
{
	struct fi_msg_atomic msg = { args->iocs[LOCAL], args->descs[LOCAL], request->local.count,
				     rig->peer,		args->ranges,	    request->range_count,
				     request->datatype, request->operation, context_of(request),
				     request->data };
	struct fi_msg_fetch fetch = { args->iocs[RESULT], args->descs[RESULT],
				      request->result.count };
	struct fi_msg_compare compare = { args->iocs[COMPARED], args->descs[COMPARED],
					  request->compare.count };

	for (size_t i = 0; i < request->range_count; i++) {
		const struct fi_rma_iov *range = &request->ranges[i];

		args->ranges[i] =
			(struct fi_rma_ioc){ range->addr, range->len / request->unit, range->key };
	}
	if (request->verb == ATOMIC)
		args->atomic = (struct fi_op_atomic){ rig->ep, msg, request->flags };
	else if (request->verb == FETCH)
		args->fetch = (struct fi_op_fetch_atomic){ rig->ep, msg, fetch, request->flags };
	else
		args->compare = (struct fi_op_compare_atomic){ rig->ep, msg, fetch, compare,
							       request->flags };
}

void request_arguments(struct rig *rig, struct request *request, struct arguments *args)
{
	const struct pieces *lists[] = { &request->local, &request->compare, &request->result };
	const struct iovec *iov = request->local.iov;
	size_t count = request->local.count;
	void *context = context_of(request);

	name_last(request);
	memset(args, 0, sizeof(*args));
	for (size_t list = 0; list < COUNT(lists); list++) {
		for (size_t i = 0; i < lists[list]->count; i++) {
			const struct iovec *piece = &lists[list]->iov[i];

			args->descs[list][i] = local_desc(piece->iov_base);
			args->iocs[list][i] =
				(struct fi_ioc){ piece->iov_base, piece->iov_len / request->unit };
		}
	}
	if (request->verb >= ATOMIC)
		atomic_arguments(rig, request, args);
	else if (request->verb >= WRITE)
		args->rma = (struct fi_op_rma){ rig->ep,
						{ iov, args->descs[LOCAL], count, rig->peer,
						  request->ranges, request->range_count, context,
						  request->data },
						request->flags };
	else if (verb_flags(request->verb) & FI_TAGGED)
		args->tagged = (struct fi_op_tagged){ rig->ep,
						      { iov, args->descs[LOCAL], count, rig->peer,
							request->tag, 0, context, request->data },
						      request->flags };
	else
		args->msg = (struct fi_op_msg){ rig->ep,
						{ iov, args->descs[LOCAL], count, rig->peer,
						  context, request->data },
						request->flags };
}

/* The calls that take one buffer. */
static ssize_t call_single(struct rig *rig, struct request *request, struct arguments *args)
{
	void *buf = words(&request->local), *desc = args->descs[LOCAL][0];
	size_t len = request->local.iov[0].iov_len, count = len / request->unit;
	uint64_t addr = request->ranges[0].addr, key = request->ranges[0].key;
	uint64_t tag = request->tag, data = request->data;
	enum fi_datatype type = request->datatype;
	enum fi_op operation = request->operation;
	void *context = context_of(request);
	struct fid_ep *ep = rig->ep;
	fi_addr_t peer = rig->peer;

	switch (request->verb * FORMS + request->form) {
#define CALL(verb, form, call)      \
	case (verb)*FORMS + (form): \
		return call
		CALL(SEND, PLAIN, fi_send(ep, buf, len, desc, peer, context));
		CALL(SEND, INJECT, fi_inject(ep, buf, len, peer));
		CALL(SEND, WITH_DATA, fi_senddata(ep, buf, len, desc, data, peer, context));
		CALL(SEND, INJECT_WITH_DATA, fi_injectdata(ep, buf, len, data, peer));
		CALL(TSEND, PLAIN, fi_tsend(ep, buf, len, desc, peer, tag, context));
		CALL(TSEND, INJECT, fi_tinject(ep, buf, len, peer, tag));
		CALL(TSEND, WITH_DATA, fi_tsenddata(ep, buf, len, desc, data, peer, tag, context));
		CALL(TSEND, INJECT_WITH_DATA, fi_tinjectdata(ep, buf, len, data, peer, tag));
		CALL(RECV, PLAIN, fi_recv(ep, buf, len, desc, peer, context));
		CALL(TRECV, PLAIN, fi_trecv(ep, buf, len, desc, peer, tag, 0, context));
		CALL(WRITE, PLAIN, fi_write(ep, buf, len, desc, peer, addr, key, context));
		CALL(WRITE, INJECT, fi_inject_write(ep, buf, len, peer, addr, key));
		CALL(WRITE, WITH_DATA,
		     fi_writedata(ep, buf, len, desc, data, peer, addr, key, context));
		CALL(WRITE, INJECT_WITH_DATA,
		     fi_inject_writedata(ep, buf, len, data, peer, addr, key));
		CALL(READ, PLAIN, fi_read(ep, buf, len, desc, peer, addr, key, context));
		CALL(ATOMIC, PLAIN,
		     fi_atomic(ep, buf, count, desc, peer, addr, key, type, operation, context));
		CALL(ATOMIC, INJECT,
		     fi_inject_atomic(ep, buf, count, peer, addr, key, type, operation));
		CALL(FETCH, PLAIN,
		     fi_fetch_atomic(ep, buf, count, desc, words(&request->result),
				     args->descs[RESULT][0], peer, addr, key, type, operation,
				     context));
		CALL(COMPARE, PLAIN,
		     fi_compare_atomic(ep, buf, count, desc, words(&request->compare),
				       args->descs[COMPARED][0], words(&request->result),
				       args->descs[RESULT][0], peer, addr, key, type, operation,
				       context));
	default:
		check_fail(__FILE__, __LINE__, "the API has no such call, %s", request_last);
	}
}

/* The calls that take vectors. */
static ssize_t call_vector(struct rig *rig, struct request *request, struct arguments *args)
{
	uint64_t addr = request->ranges[0].addr, key = request->ranges[0].key;
	void **descs = args->descs[LOCAL], *context = context_of(request);
	size_t count = request->local.count, results = request->result.count;
	const struct iovec *iov = request->local.iov;
	uint64_t tag = request->tag, flags = request->flags;
	enum fi_datatype type = request->datatype;
	enum fi_op operation = request->operation;
	struct fid_ep *ep = rig->ep;
	fi_addr_t peer = rig->peer;

	switch (request->verb * FORMS + request->form) {
		CALL(SEND, VECTOR, fi_sendv(ep, iov, descs, count, peer, context));
		CALL(SEND, MESSAGE, fi_sendmsg(ep, &args->msg.msg, flags));
		CALL(TSEND, VECTOR, fi_tsendv(ep, iov, descs, count, peer, tag, context));
		CALL(TSEND, MESSAGE, fi_tsendmsg(ep, &args->tagged.msg, flags));
		CALL(RECV, VECTOR, fi_recvv(ep, iov, descs, count, peer, context));
		CALL(RECV, MESSAGE, fi_recvmsg(ep, &args->msg.msg, flags));
		CALL(TRECV, VECTOR, fi_trecvv(ep, iov, descs, count, peer, tag, 0, context));
		CALL(TRECV, MESSAGE, fi_trecvmsg(ep, &args->tagged.msg, flags));
		CALL(WRITE, VECTOR, fi_writev(ep, iov, descs, count, peer, addr, key, context));
		CALL(WRITE, MESSAGE, fi_writemsg(ep, &args->rma.msg, flags));
		CALL(READ, VECTOR, fi_readv(ep, iov, descs, count, peer, addr, key, context));
		CALL(READ, MESSAGE, fi_readmsg(ep, &args->rma.msg, flags));
		CALL(ATOMIC, VECTOR,
		     fi_atomicv(ep, args->iocs[LOCAL], descs, count, peer, addr, key, type,
				operation, context));
		CALL(ATOMIC, MESSAGE, fi_atomicmsg(ep, &args->atomic.msg, flags));
		CALL(FETCH, VECTOR,
		     fi_fetch_atomicv(ep, args->iocs[LOCAL], descs, count, args->iocs[RESULT],
				      args->descs[RESULT], results, peer, addr, key, type,
				      operation, context));
		CALL(FETCH, MESSAGE,
		     fi_fetch_atomicmsg(ep, &args->fetch.msg, args->iocs[RESULT],
					args->descs[RESULT], results, flags));
		CALL(COMPARE, VECTOR,
		     fi_compare_atomicv(ep, args->iocs[LOCAL], descs, count, args->iocs[COMPARED],
					args->descs[COMPARED], request->compare.count,
					args->iocs[RESULT], args->descs[RESULT], results, peer,
					addr, key, type, operation, context));
		CALL(COMPARE, MESSAGE,
		     fi_compare_atomicmsg(ep, &args->compare.msg, args->iocs[COMPARED],
					  args->descs[COMPARED], request->compare.count,
					  args->iocs[RESULT], args->descs[RESULT], results, flags));
	default:
		return call_single(rig, request, args);
	}
}

ssize_t request_try_once(struct rig *rig, struct request *request)
{
	struct arguments args;

	request_arguments(rig, request, &args);
	return call_vector(rig, request, &args);
}

ssize_t request_try(struct rig *rig, struct request *request)
{
	bool has_data = request->form >= WITH_DATA || request->flags & FI_REMOTE_CQ_DATA;
	struct arguments args;
	ssize_t ret;

	request_arguments(rig, request, &args);
	if (request->verb == SEND || (has_data && rig->info->mode & FI_RX_CQ_DATA))
		rig_await_receive(rig);
	ret = retry(rig, call_vector(rig, request, &args));
	if (!ret && request->verb == RECV)
		rig_announce_receive(rig);
	return ret;
}

struct request *request_post(struct rig *rig, struct request *request)
{
	expect_equal(request_try(rig, request), 0);
	return request;
}

void request_check_flags(const struct request *request)
{
	uint64_t flags = verb_flags(request->verb);
	/* The pages leave open whether the initiator's entry repeats that flag. Weft's does not. */
	uint64_t optional = flags & FI_RECV || !check_on_kit() ? FI_REMOTE_CQ_DATA : 0;

	if (!is_inject(request))
		expect_equal(request->op.result.flags & ~optional, flags);
}

void request_await(struct rig *rig, struct request *request)
{
	name_last(request);
	if (!is_inject(request))
		expect_equal(rig_wait(rig, &request->op), 0);
	if (check_on_kit())
		request_check_flags(request);
}

void request_run(struct rig *rig, struct request *request)
{
	request->op = (struct op){ 0 };
	request_await(rig, request_post(rig, request));
}
