/* SPDX-License-Identifier: BSD-2-Clause */
/* Posting a datagram to a peer whose path is known, and completing its send. */
#include "prov/verbs/datagram.h"

int datagram_post(struct datagram *datagram, const struct datagram_send *send,
		  struct datagram_path *path, const union weft_sockaddr *to,
		  const struct iovec *iov, size_t count)
{
	size_t slot = datagram->posted % DATAGRAM_SENDS, len = weft_iov_len(iov, count), host_len;
	struct datagram_head *head = (void *)datagram_slot(datagram, slot);
	const void *host = datagram_host_of(&datagram->name, &host_len);
	struct ibv_sge range = datagram_slot_range(datagram, slot, sizeof(*head) + len);
	struct ibv_send_wr *bad, request = { .sg_list = &range,
					     .num_sge = 1,
					     .opcode = IBV_WR_SEND,
					     .send_flags = IBV_SEND_SIGNALED,
					     .wr.ud = { path->handle, path->qp_num, path->qkey } };
	int err;

	if (datagram->posted - datagram->completed == DATAGRAM_SENDS)
		return -FI_EAGAIN;
	*head = (struct datagram_head){ .to_port = to->in.sin_port,
					.family = htons(datagram->name.any.sa_family),
					.from_port = datagram->name.in.sin_port };
	memcpy(head->from_host, host, host_len);
	weft_iov_gather(head + 1, iov, count, 0, len);
	err = ibv_post_send(datagram->qp, &request, &bad);
	if (err)
		return datagram_refuse(datagram, "ibv_post_send", err);
	datagram->in_flight[slot].send = *send;
	datagram->in_flight[slot].path = path;
	datagram->posted++;
	path->users++;
	return 0;
}

void datagram_complete(const struct datagram_send *send, int err, const char *cause)
{
	struct weft_completion done = { { .op_context = send->context, .flags = send->flags },
					FI_ADDR_NOTAVAIL };

	weft_portal_complete(send->portal, &done,
			     err ? &(struct weft_error){ .err = err, .cause = cause } : NULL);
}

void datagram_path_put(struct datagram_path *path)
{
	if (!path || --path->users)
		return;
	ibv_destroy_ah(path->handle);
	free(path);
}
