/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints whose datagrams are lost, doubled, damaged, late and out of order. */
#include <weft/datagram.h>

#include "test/sim/world/world.h"

struct datagram {
	struct weft_list node;
	struct weft_timer timer;
	union weft_addr from, to;
	bool is_refusal; /* It has come back, since nobody has the port. */
	size_t len;
	uint8_t bytes[];
};

struct socket {
	struct resource resource;
	struct port port;
	struct weft_ep *ep;
	struct weft_watch watch;
	struct weft_list input;
	size_t input_count;
	bool reports;
};

static struct weft_list travelling = { &travelling, &travelling };

static struct datagram *datagram_of(struct weft_list *node)
{
	return weft_container_of(node, struct datagram, node);
}

static void launch(struct datagram *datagram)
{
	if (chance(network.loss) || path_opens(&datagram->from, &datagram->to) > clock_now) {
		sim_free(datagram);
		return;
	}
	weft_list_append(&travelling, &datagram->node);
	clock_call(&datagram->timer,
		   clock_now +
			   (chance(network.lateness) ? draw_scale(0, LATENESS_MAX) : draw_delay()));
}

static void arrive(struct weft_timer *timer)
{
	struct datagram *datagram = weft_container_of(timer, struct datagram, timer);
	struct port *port = port_find(datagram->is_refusal ? &datagram->from : &datagram->to, true);
	struct socket *socket = port ? weft_container_of(port, struct socket, port) : NULL;

	weft_list_unlink(&datagram->node);
	if (socket && socket->input_count < network.backlog) {
		weft_list_append(&socket->input, &datagram->node);
		socket->input_count++;
		descriptor_set(socket->watch.fd, true);
	} else if (!socket && !datagram->is_refusal && network.has_icmp) {
		datagram->is_refusal = true;
		launch(datagram);
	} else {
		sim_free(datagram);
	}
}

static int send_one(void *impl, const struct weft_op *op)
{
	struct socket *socket = impl;
	union weft_addr to;
	int ret = weft_ep_peer(socket->ep, op->addr, &to);

	if (ret || chance(network.refusal))
		return ret ? ret : -FI_EAGAIN;
	do {
		struct datagram *datagram = sim_alloc_raw(sizeof(*datagram) + op->len);

		*datagram = (struct datagram){
			.timer.fire = arrive, .from = socket->port.name, .to = to, .len = op->len
		};
		weft_iov_gather(datagram->bytes, op->iov, op->iov_count, 0, op->len);
		if (chance(network.damage) && chance(50))
			datagram->len = draw(op->len);
		else if (chance(network.damage))
			datagram->bytes[draw(op->len)] ^= (uint8_t)(1 << draw(8));
		launch(datagram);
	} while (chance(network.doubling));
	weft_portal_complete(op->portal,
			     &(struct weft_completion){ { op->context, op->flags, 0, NULL, 0, 0 },
							FI_ADDR_NOTAVAIL },
			     NULL);
	return 0;
}

static bool can_take(struct socket *socket, struct iovec **iov, size_t *count)
{
	return socket->input_count && (datagram_of(socket->input.next)->is_refusal ||
				       weft_ep_posted(socket->ep, iov, count, 1));
}

static void progress(void *impl)
{
	struct socket *socket = impl;
	struct iovec *iov = NULL;
	size_t count = 0;

	while (can_take(socket, &iov, &count)) {
		struct datagram *datagram = datagram_of(weft_list_pop(&socket->input));

		socket->input_count--;
		if (!datagram->is_refusal) {
			weft_iov_scatter(iov, count, 0, datagram->bytes, datagram->len);
			weft_ep_received(socket->ep, datagram->len, &datagram->from);
		} else if (socket->reports) {
			weft_ep_unreachable(socket->ep, &datagram->to, FI_ECONNREFUSED);
		}
		sim_free(datagram);
	}
	descriptor_set(socket->watch.fd, false);
}

static int arm(void *impl)
{
	return can_take(impl, NULL, NULL) ? -FI_EAGAIN : 0;
}

static void getname(void *impl, union weft_addr *name)
{
	*name = ((struct socket *)impl)->port.name;
}

static int report_unreachable(void *impl, bool wanted)
{
	((struct socket *)impl)->reports = wanted;
	return 0;
}

static void reclaim(struct resource *resource)
{
	struct socket *socket = weft_container_of(resource, struct socket, resource);

	while (!weft_list_empty(&socket->input))
		sim_free(weft_list_pop(&socket->input));
	port_unbind(&socket->port);
	weft_list_unlink(&resource->node);
	sim_free(socket);
}

static void close_socket(void *impl)
{
	struct socket *socket = impl;

	weft_loop_close_watch(weft_ep_loop(socket->ep), &socket->watch);
	reclaim(&socket->resource);
}

int datagram_endpoint(struct weft_ep *ep)
{
	static const struct weft_ep_ops ops = { .size = sizeof(ops),
						.send = send_one,
						.getname = getname,
						.progress = progress,
						.close = close_socket,
						.arm = arm,
						.report_unreachable = report_unreachable };
	struct socket *socket = sim_alloc(sizeof(*socket));
	union weft_addr name;
	int ret;

	socket->ep = ep;
	socket->watch.fd = descriptor_open();
	weft_list_init(&socket->input);
	process_hold(&socket->resource, "a socket", reclaim);
	weft_ep_wish(ep, &name);
	ret = socket->watch.fd < 0 ? -FI_ENOMEM :
				     weft_loop_watch(weft_ep_loop(ep), &socket->watch, EPOLLIN);
	if (ret || (ret = port_bind(&socket->port, &name, true)))
		close_socket(socket);
	else
		weft_ep_attach(ep, &ops, socket);
	return ret;
}

void datagrams_drop_all(void)
{
	while (!weft_list_empty(&travelling)) {
		struct datagram *datagram = datagram_of(weft_list_pop(&travelling));

		clock_cancel(&datagram->timer);
		sim_free(datagram);
	}
}
