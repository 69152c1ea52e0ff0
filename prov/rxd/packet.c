/* SPDX-License-Identifier: BSD-2-Clause */
/* Datagrams: their buffers, and handing them to the lower provider. */
#include "prov/rxd/rxd.h"

struct rxd_packet *rxd_packet_get(struct rxd *rxd, size_t len)
{
	struct weft_buffers *home = sizeof(struct rxd_head) + len <= RXD_SMALL ? &rxd->small :
										 &rxd->large;
	void *desc;
	struct rxd_packet *packet = weft_buffers_get(home, &desc);

	if (packet)
		*packet = (struct rxd_packet){
			.home = home, .desc = desc, .wanted = true, .len = len
		};
	return packet;
}

void rxd_packet_put(struct rxd_packet *packet)
{
	packet->wanted = false;
	if (!packet->busy)
		weft_buffers_put(packet->home, packet, packet->desc);
}

bool rxd_packet_is_sound(const struct rxd_packet *packet)
{
	return packet->head.magic == RXD_MAGIC &&
	       packet->head.check ==
		       rxd_check_head(&packet->head, rxd_check(packet->payload, packet->len, 0));
}

/* Any failure but -FI_EAGAIN is treated as a loss. */
bool rxd_packet_send(struct rxd *rxd, struct rxd_packet *packet, fi_addr_t addr, bool more)
{
	struct iovec iov = { &packet->head, sizeof(packet->head) + packet->len };
	struct fi_msg msg = { &iov, &packet->desc, 1, addr, packet, 0 };
	ssize_t ret;

	packet->head.magic = RXD_MAGIC;
	packet->head.version = RXD_VERSION;
	packet->head.check = rxd_check_head(&packet->head, packet->payload_check);
	if (!more && iov.iov_len <= rxd->lower.info->tx_attr->inject_size)
		return fi_inject(rxd->ep, iov.iov_base, iov.iov_len, addr) != -FI_EAGAIN;
	ret = fi_sendmsg(rxd->ep, &msg, FI_COMPLETION | (more ? FI_MORE : 0));
	packet->busy = !ret;
	return ret != -FI_EAGAIN;
}

bool rxd_send_once(struct rxd *rxd, fi_addr_t addr, struct rxd_head head, const void *payload,
		   size_t len)
{
	struct rxd_packet *packet = rxd_packet_get(rxd, len);
	bool sent;

	if (!packet)
		return false;
	packet->head = head;
	weft_copy(packet->payload, payload, len);
	packet->payload_check = rxd_check(packet->payload, len, 0);
	sent = rxd_packet_send(rxd, packet, addr, false);
	rxd_packet_put(packet);
	return sent;
}

void rxd_post_receives(struct rxd *rxd)
{
	for (; rxd->posted < rxd->post_target; rxd->posted++) {
		struct rxd_packet *packet =
			rxd_packet_get(rxd, rxd->datagram_max - sizeof(struct rxd_head));

		if (!packet)
			return;
		packet->is_receive = true;
		if (fi_recv(rxd->ep, &packet->head, rxd->datagram_max, packet->desc, FI_ADDR_UNSPEC,
			    packet)) {
			rxd_packet_put(packet);
			return;
		}
	}
}
