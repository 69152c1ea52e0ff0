/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening and closing what a rank starts with, and more of the same for the cases that ask. */
#include "test/fabric/check.h"

void check_wait_obj(const char *file, int line, const char *what, int ret, enum fi_wait_obj kind)
{
	static const char *const names[] = { [FI_WAIT_UNSPEC] = "FI_WAIT_UNSPEC",
					     [FI_WAIT_SET] = "FI_WAIT_SET",
					     [FI_WAIT_FD] = "FI_WAIT_FD",
					     [FI_WAIT_YIELD] = "FI_WAIT_YIELD",
					     [FI_WAIT_POLLFD] = "FI_WAIT_POLLFD" };

	/* No attribute tells which wait objects there are, nor is the error for a refusal fixed. */
	if (kind != FI_WAIT_NONE && (ret == -FI_EINVAL || ret == -FI_ENOSYS))
		check_lacks("the provider does not offer %.*s() with %s", (int)strcspn(what, "("),
			    what, names[kind]);
	check_offered(file, line, what, ret);
}

struct fid_wait *rig_wait_set(struct rig *rig, enum fi_wait_obj wait_obj)
{
	struct fi_wait_attr attr = { .wait_obj = FI_WAIT_FD };

	if (wait_obj != FI_WAIT_SET)
		return NULL;
	if (!rig->wait_set)
		require_offered(fi_wait_open(rig->fabric, &attr, &rig->wait_set));
	return rig->wait_set;
}

struct fid_cq *rig_new_cq(struct rig *rig, enum fi_wait_obj wait_obj)
{
	struct fi_cq_attr attr = { .size = rig->check->cq_size,
				   .format = FI_CQ_FORMAT_TAGGED,
				   .wait_obj = wait_obj,
				   .wait_set = rig_wait_set(rig, wait_obj) };
	struct fid_cq *cq;

	require_wait_obj(fi_cq_open(rig->domain, &attr, &cq, rig), wait_obj);
	return cq;
}

struct fid_eq *rig_new_eq(struct rig *rig, enum fi_wait_obj wait_obj, uint64_t flags)
{
	struct fi_eq_attr attr = { .flags = flags,
				   .wait_obj = wait_obj,
				   .wait_set = rig_wait_set(rig, wait_obj) };
	struct fid_eq *eq;

	require_wait_obj(fi_eq_open(rig->fabric, &attr, &eq, NULL), wait_obj);
	return eq;
}

struct fid_cntr *rig_new_counter(struct rig *rig, enum fi_wait_obj wait_obj, void *context)
{
	struct fi_cntr_attr attr = { .events = FI_CNTR_EVENTS_COMP,
				     .wait_obj = wait_obj,
				     .wait_set = rig_wait_set(rig, wait_obj) };
	struct fid_cntr *counter;

	require_wait_obj(fi_cntr_open(rig->domain, &attr, &counter, context), wait_obj);
	return counter;
}

struct fid_av *rig_new_av(struct rig *rig, struct fi_av_attr attr)
{
	struct fid_av *av;

	attr.type = attr.type ? attr.type : FI_AV_TABLE;
	require_offered(fi_av_open(rig->domain, &attr, &av, NULL));
	return av;
}

struct fid_ep *rig_new_endpoint(struct rig *rig, struct fi_info *info, struct fid_cq *cq)
{
	struct fid_ep *ep;

	require_ok(fi_endpoint(rig->domain, info, &ep, NULL));
	require_ok(fi_ep_bind(ep, rig->av ? &rig->av->fid : &rig->eq->fid, 0));
	require_ok(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV | rig->check->bind_flags));
	return ep;
}

void *rig_keep(struct rig *rig, void *object)
{
	pile_add(&rig->kept, object);
	return object;
}

void rig_drop(struct rig *rig, void *object)
{
	for (size_t i = 0; i < rig->kept.count; i++)
		if (rig->kept.items[i] == object)
			rig->kept.items[i] = NULL;
	require_ok(fi_close(object));
}

struct fid_cq *rig_add_cq(struct rig *rig)
{
	struct fid_cq *cq = rig_keep(rig, rig_new_cq(rig, FI_WAIT_NONE));

	pile_add(&rig->more_cqs, cq);
	return cq;
}

void rig_replace_av(struct rig *rig, struct fi_av_attr attr)
{
	require_closed(rig->av);
	rig->av = rig_new_av(rig, attr);
}

void rig_open_endpoint(struct rig *rig, struct fi_info *info)
{
	rig->ep = rig_new_endpoint(rig, info, rig->cq);
	if (rig->check->prepare)
		rig->check->prepare(rig);
	require_ok(fi_enable(rig->ep));
}

void rig_close_endpoint(struct rig *rig)
{
	require_closed(rig->ep);
	rig->ep = NULL;
}

void rig_reopen_endpoint(struct rig *rig)
{
	free(rig->info->src_addr);
	rig->info->src_addr = malloc(ADDR_ROOM);
	require(rig->info->src_addr);
	memcpy(rig->info->src_addr, rig->names[rig->rank], ADDR_ROOM);
	rig->info->src_addrlen = rig->name_len;
	rig_open_endpoint(rig, rig->info);
}

fi_addr_t rig_insert_name(const struct rig *rig, struct fid_av *av, const void *name)
{
	/*
	 * fi_av(3) wants text addresses as an array of pointers. libfabric's shm has long taken the
	 * text itself, and would fail every case for it, so only the case about that insists.
	 */
	bool by_pointer = rig->info->addr_format == FI_ADDR_STR && check_on_kit();
	fi_addr_t addr;

	require_equal(fi_av_insert(av, by_pointer ? &name : name, 1, &addr, 0, NULL), 1);
	return addr;
}

fi_addr_t rig_insert(struct rig *rig, int rank)
{
	rig->addrs[rank] = rig_insert_name(rig, rig->av, rig->names[rank]);
	rig->peer = rig->addrs[!rig->rank];
	return rig->addrs[rank];
}

void rig_introduce(struct rig *rig, struct fid *own)
{
	rig_swap_names(rig, own);
	for (int rank = 0; rank < rig->ranks; rank++)
		rig_insert(rig, rank);
	rig_meet_quietly(rig); /* Some providers want both to have inserted. */
}

struct fid_ep *rig_join(struct rig *rig, struct fid_cq *cq, struct fid *context, fi_addr_t *peer)
{
	struct fi_info *info = rig->info;
	struct fid_ep *ep;

	if (!rig->av) {
		rig_meet(rig); /* Or this request could pass the last connection's FI_CONNECTED. */
		info = rig_begin_connection(rig);
	}
	ep = rig_keep(rig, rig_new_endpoint(rig, info, cq));
	if (context)
		require_ok(fi_ep_bind(ep, context, 0));
	require_ok(fi_enable(ep));
	if (rig->av)
		rig_introduce(rig, &ep->fid);
	else
		rig_end_connection(rig, ep, info);
	*peer = rig->peer;
	return ep;
}

static void open_connectionless(struct rig *rig)
{
	rig->av = rig_new_av(rig, (struct fi_av_attr){ 0 });
	if (rig->check->no_endpoint)
		return;
	rig_open_endpoint(rig, rig->info);
	(rig->check->no_insert ? rig_swap_names : rig_introduce)(rig, &rig->ep->fid);
}

static void open_connected(struct rig *rig)
{
	enum fi_wait_obj wait_obj = rig->check->eq_wait_obj;

	rig->peer = rig->addrs[0] = rig->addrs[1] = FI_ADDR_UNSPEC;
	rig->eq = rig_new_eq(rig, wait_obj ? wait_obj : FI_WAIT_UNSPEC, 0);
	if (rig->rank == 1)
		rig->pep = rig_listen(rig, rig->info);
	rig_swap_names(rig, rig->pep ? &rig->pep->fid : NULL);
	if (!rig->check->no_endpoint)
		rig_connect(rig);
}

void rig_open(struct rig *rig)
{
	rig_find_info(rig);
	if (rig->check->adjust)
		rig->check->adjust(rig);
	require_ok(fi_fabric(rig->info->fabric_attr, &rig->fabric, NULL));
	require_ok(fi_domain(rig->fabric, rig->info, &rig->domain, NULL));
	rig->cq = rig_new_cq(rig, rig->check->wait_obj);
	(rig->type == FI_EP_MSG ? open_connected : open_connectionless)(rig);
	rig_meet_quietly(rig);
}

static void close_objects(struct rig *rig)
{
	void *objects[] = { rig->pep,	   rig->cq,	rig->av,    rig->eq,
			    rig->wait_set, rig->domain, rig->fabric };

	for (size_t i = 0; i < COUNT(objects); i++)
		if (objects[i])
			require_ok(fi_close(objects[i]));
}

void rig_close(struct rig *rig)
{
	rig_meet(rig);
	rig_meet_quietly(rig); /* A close may cancel the peer's receives, whose ops are gone. */
	if (rig->ep)
		rig_close_endpoint(rig);
	while (rig->kept.count)
		if (rig->kept.items[--rig->kept.count])
			require_ok(fi_close(rig->kept.items[rig->kept.count]));
	if (rig->check->finish)
		rig->check->finish(rig);
	rig_close_regions(rig);
	close_objects(rig);
	fi_freeinfo(rig->info);
	while (rig->buffers.count)
		free(rig->buffers.items[--rig->buffers.count]);
	free(rig->buffers.items);
	free(rig->kept.items);
	free(rig->words.items);
	free(rig->more_cqs.items);
}
