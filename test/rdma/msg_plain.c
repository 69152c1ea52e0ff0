/* SPDX-License-Identifier: BSD-2-Clause */
/* The exchange as a plain verbs program, which knows nothing of OFI. */
#include <rdma/rdma_verbs.h>

#include "msg_exchange.h"

static struct rdma_cm_id *id;
static struct ibv_mr *mr;

static void await(int (*get)(struct rdma_cm_id *id, struct ibv_wc *wc), int posted)
{
	struct ibv_wc wc;

	need(!posted && get(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	need(wc.opcode != IBV_WC_RECV || wc.byte_len == sizeof(struct note));
}

static void send_note(void)
{
	await(rdma_get_send_comp, rdma_post_send(id, NULL, &memory.out, sizeof(memory.out), mr, 0));
}

static void check_data(const char *data)
{
	const struct rdma_conn_param *param = &id->event->param.conn;

	need(!*data || (param->private_data_len >= strlen(data) &&
			!memcmp(param->private_data, data, strlen(data))));
}

int main(int argc, char **argv)
{
	bool listens = exchange_start(argc, argv);
	const char *data = argc > 4 ? argv[4] : "";
	struct rdma_addrinfo *place,
		hints = { .ai_flags = listens ? RAI_PASSIVE : 0, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_conn_param param = { data, (uint8_t)strlen(data), 1, 1, .retry_count = 6 };
	struct rdma_cm_event *event;
	uint64_t peer;

	need(!rdma_getaddrinfo(argv[2], argv[3], &hints, &place));
	need(!rdma_create_ep(&id, place, NULL, &attr));
	if (listens) {
		need(!rdma_listen(id, 1) && puts("listening") && !rdma_get_request(id, &id));
		check_data(data);
	}
	mr = ibv_reg_mr(id->pd, &memory, sizeof(memory),
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
	need(mr);
	memory.out = (struct note){ (uintptr_t)&memory, mr->rkey };
	for (int i = 0; i < 2; i++)
		need(!rdma_post_recv(id, NULL, &memory.in[i], sizeof(struct note), mr));
	need(!(listens ? rdma_accept : rdma_connect)(id, &param));
	if (!listens) {
		check_data(data);
		send_note();
	}
	await(rdma_get_recv_comp, 0);
	if (listens)
		send_note();
	peer = memory.in->addr;
	await(rdma_get_send_comp,
	      rdma_post_read(id, NULL, memory.copy, EXCHANGED, mr, 0,
			     peer + offsetof(struct memory, source), (uint32_t)memory.in->key));
	await(rdma_get_send_comp,
	      rdma_post_write(id, NULL, memory.copy, EXCHANGED, mr, 0,
			      peer + offsetof(struct memory, sink), (uint32_t)memory.in->key));
	if (!listens)
		send_note();
	await(rdma_get_recv_comp, 0);
	if (listens)
		send_note();
	exchange_check();
	if (listens)
		need(!rdma_get_cm_event(id->channel, &event) &&
		     event->event == RDMA_CM_EVENT_DISCONNECTED);
	else
		need(!rdma_disconnect(id));
	return 0;
}
