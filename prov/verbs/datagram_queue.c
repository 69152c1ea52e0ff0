/* SPDX-License-Identifier: BSD-2-Clause */
/* A datagram endpoint's queue pair and slots. */
#include <sys/mman.h>

#include <weft/descriptor.h>

#include "prov/verbs/datagram.h"

#define SLOTS (DATAGRAM_SENDS + DATAGRAM_RECEIVES)
#define ROUTING_HEADER sizeof(struct ibv_grh) /* The device puts it before what it receives. */
#define CLOSE_WAIT (100 * WEFT_MSEC)

static int post_receive(struct datagram *datagram, uint64_t slot)
{
	struct ibv_sge range = datagram_slot_range(datagram, slot, datagram->slot_size);
	struct ibv_recv_wr request = { .wr_id = slot, .sg_list = &range, .num_sge = 1 }, *bad;
	int err = ibv_post_recv(datagram->qp, &request, &bad);

	return err ? datagram_refuse(datagram, "ibv_post_recv", err) : 0;
}

static bool has_polled(struct datagram_cq *queue)
{
	int count;

	if (queue->next < queue->count)
		return true;
	count = ibv_poll_cq(queue->cq, DATAGRAM_BATCH, queue->polled);
	queue->next = 0;
	queue->count = count > 0 ? (size_t)count : 0;
	return queue->count;
}

/* A send that fails stops the send queue, and the rest are flushed. */
static void restart_sending(struct datagram *datagram)
{
	ibv_modify_qp(datagram->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE);
}

static void end_send(struct datagram *datagram, enum ibv_wc_status status)
{
	size_t slot = datagram->completed++ % DATAGRAM_SENDS;

	datagram_path_put(datagram->in_flight[slot].path);
	datagram_complete(&datagram->in_flight[slot].send, status ? FI_EIO : 0,
			  status ? ibv_wc_status_str(status) : NULL);
	if (status && datagram->completed == datagram->posted)
		restart_sending(datagram);
}

/* A datagram is dropped unless it is from an endpoint like this one, and for this one. */
static void deliver(struct datagram *datagram, const struct ibv_wc *done)
{
	const struct datagram_head *head =
		(void *)(datagram_slot(datagram, done->wr_id) + ROUTING_HEADER);
	size_t len = done->byte_len - ROUTING_HEADER - sizeof(*head), host_len, count;
	union weft_sockaddr from = { 0 };
	struct iovec *iov;
	void *host;

	if (done->byte_len < ROUTING_HEADER + sizeof(*head) || head->zero ||
	    head->to_port != datagram->name.in.sin_port ||
	    ntohs(head->family) != datagram->name.any.sa_family)
		return;
	from.any.sa_family = datagram->name.any.sa_family;
	from.in.sin_port = head->from_port;
	host = datagram_host_of(&from, &host_len);
	memcpy(host, head->from_host, host_len);
	datagram_heard(datagram, &from, done->src_qp);
	weft_ep_posted(datagram->ep, &iov, &count, 1);
	weft_iov_scatter(iov, count, 0, head + 1, len);
	weft_ep_received(datagram->ep, len, &from.addr);
}

static bool can_receive(struct datagram *datagram)
{
	return weft_ep_posted(datagram->ep, NULL, NULL, 1);
}

static bool is_sending(const struct datagram *datagram)
{
	return datagram->completed != datagram->posted;
}

/* With no receive posted, a datagram stays in its slot. */
bool datagram_poll(struct datagram *datagram)
{
	size_t count = 0;

	for (; is_sending(datagram) && has_polled(&datagram->tx); count++)
		end_send(datagram, datagram->tx.polled[datagram->tx.next++].status);
	for (; count < SLOTS && can_receive(datagram) && has_polled(&datagram->rx); count++) {
		const struct ibv_wc *done = &datagram->rx.polled[datagram->rx.next++];

		if (!done->status)
			deliver(datagram, done);
		else
			weft_log_warn(weft_ep_log(datagram->ep), "a receive failed: %s",
				      ibv_wc_status_str(done->status));
		if (done->status != IBV_WC_WR_FLUSH_ERR) /* It would only come straight back. */
			post_receive(datagram, done->wr_id);
	}
	return count;
}

/* Return whether it is safe to sleep. */
static bool arm_cq(struct datagram_cq *queue)
{
	queue->armed = queue->armed || !ibv_req_notify_cq(queue->cq, 0);
	return queue->armed && !has_polled(queue);
}

int datagram_queue_arm(struct datagram *datagram)
{
	if ((is_sending(datagram) && !arm_cq(&datagram->tx)) ||
	    (can_receive(datagram) && !arm_cq(&datagram->rx)))
		return -FI_EAGAIN;
	return 0;
}

static void take_wakeups(struct weft_watch *watch, uint32_t events)
{
	struct datagram *datagram = weft_container_of(watch, struct datagram, channel_watch);
	struct ibv_cq *cq;
	void *queue;

	while (!ibv_get_cq_event(datagram->channel, &cq, &queue)) {
		((struct datagram_cq *)queue)->armed = false;
		ibv_ack_cq_events(cq, 1);
	}
}

static int open_cqs(struct datagram *datagram)
{
	struct ibv_context *context = datagram->domain->context;

	datagram->channel = weft_with_descriptors(ibv_create_comp_channel(context), NULL);
	if (!datagram->channel || verbs_unblock(datagram->channel->fd))
		return datagram_refuse(datagram, "ibv_create_comp_channel", errno);
	datagram->tx.cq =
		ibv_create_cq(context, DATAGRAM_SENDS, &datagram->tx, datagram->channel, 0);
	if (datagram->tx.cq)
		datagram->rx.cq = ibv_create_cq(context, DATAGRAM_RECEIVES, &datagram->rx,
						datagram->channel, 0);
	if (!datagram->rx.cq)
		return datagram_refuse(datagram, "ibv_create_cq", errno);
	datagram->channel_watch =
		(struct weft_watch){ .fd = datagram->channel->fd, .ready = take_wakeups };
	return weft_loop_watch(weft_ep_loop(datagram->ep), &datagram->channel_watch, EPOLLIN);
}

static int open_slots(struct datagram *datagram)
{
	size_t size = ROUTING_HEADER + datagram->domain->device->mtu;
	void *slots;

	datagram->slot_size = (size + 63) & ~(size_t)63;
	size = SLOTS * datagram->slot_size;
	slots = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (slots == MAP_FAILED)
		return datagram_refuse(datagram, "mmap", errno);
	datagram->slots = slots;
	datagram->region = ibv_reg_mr(datagram->domain->pd, slots, size, IBV_ACCESS_LOCAL_WRITE);
	return datagram->region ? 0 : verbs_refused("a registration", size, "bytes");
}

/* The RDMA CM knows the port, the partition and the key that go with the address. */
static int open_pair(struct datagram *datagram)
{
	struct ibv_qp_init_attr wish = {
		.send_cq = datagram->tx.cq,
		.recv_cq = datagram->rx.cq,
		.cap = { DATAGRAM_SENDS, DATAGRAM_RECEIVES, 1, 1, 0 },
		.qp_type = IBV_QPT_UD,
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };
	int mask, err;

	datagram->qp = ibv_create_qp(datagram->domain->pd, &wish);
	if (!datagram->qp)
		return datagram_refuse(datagram, "ibv_create_qp", errno);
	if (rdma_init_qp_attr(datagram->listener, &attr, &mask))
		return datagram_refuse(datagram, "rdma_init_qp_attr", errno);
	err = ibv_modify_qp(datagram->qp, &attr, mask);
	attr.qp_state = IBV_QPS_RTR;
	err = err ? err : ibv_modify_qp(datagram->qp, &attr, IBV_QP_STATE);
	attr.qp_state = IBV_QPS_RTS;
	attr.sq_psn = 0;
	err = err ? err : ibv_modify_qp(datagram->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
	return err ? datagram_refuse(datagram, "ibv_modify_qp", err) : 0;
}

int datagram_queue_open(struct datagram *datagram)
{
	int ret = open_cqs(datagram);

	ret = ret ? ret : open_slots(datagram);
	ret = ret ? ret : open_pair(datagram);
	for (size_t slot = DATAGRAM_SENDS; slot < SLOTS && !ret; slot++)
		ret = post_receive(datagram, slot);
	return ret;
}

/* An inject that has been posted is to leave, though its endpoint is closed straight after. */
static void let_sends_leave(struct datagram *datagram)
{
	uint64_t left = datagram->posted - datagram->completed, end = weft_now() + CLOSE_WAIT;

	while (left && weft_now() < end) {
		if (has_polled(&datagram->tx)) {
			datagram->tx.next++;
			left--;
		}
	}
}

void datagram_queue_close(struct datagram *datagram)
{
	let_sends_leave(datagram);
	if (datagram->qp)
		ibv_destroy_qp(datagram->qp);
	while (is_sending(datagram))
		datagram_path_put(datagram->in_flight[datagram->completed++ % DATAGRAM_SENDS].path);
	if (datagram->region)
		ibv_dereg_mr(datagram->region);
	if (datagram->slots)
		munmap(datagram->slots, SLOTS * datagram->slot_size);
	if (datagram->rx.cq)
		ibv_destroy_cq(datagram->rx.cq);
	if (datagram->tx.cq)
		ibv_destroy_cq(datagram->tx.cq);
	weft_loop_watch(weft_ep_loop(datagram->ep), &datagram->channel_watch, 0);
	if (datagram->channel)
		ibv_destroy_comp_channel(datagram->channel);
}
