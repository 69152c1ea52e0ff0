/* SPDX-License-Identifier: BSD-2-Clause */
#include <weft/conn.h>

#include "util/ep/ep.h"

void weft_conns_start_checks(struct weft_conns *conns)
{
	if (conns->check && conns->count && !conns->timer.due)
		weft_timer_start(conns->link->loop, &conns->timer, conns->check_interval);
}

static bool is_idle(struct weft_conn *conn)
{
	return conn->state == WEFT_CONN_OPEN && conn->channel.settled == conn->channel.taken &&
	       !weft_channel_is_needed(&conn->channel);
}

static void check_all(struct weft_timer *timer)
{
	struct weft_conns *conns = weft_container_of(timer, struct weft_conns, timer);
	const struct weft_worker *worker = &conns->link->ep->worker;
	bool rests = conns->checks_rest && weft_worker_is_in_background(worker) &&
		     !worker->is_automatic && !weft_worker_is_awaited(worker);
	uint64_t now = weft_now();

	weft_list_for_each(node, &conns->all) {
		rests = rests && is_idle(weft_conn_at(node));
		conns->check(weft_conn_at(node), now);
	}
	if (!rests)
		weft_conns_start_checks(conns);
}

void weft_conns_init(struct weft_conns *conns, struct weft_link *link)
{
	conns->link = link;
	conns->timer.fire = check_all;
	weft_list_init(&conns->all);
	weft_list_init(&conns->due);
}

void weft_conns_close(struct weft_conns *conns)
{
	weft_timer_stop(conns->link->loop, &conns->timer);
	weft_ids_close(&conns->ids);
}

void weft_conn_add(struct weft_conns *conns, struct weft_conn *conn, enum weft_conn_state state)
{
	conn->channel.link = conns->link;
	conn->conns = conns;
	conn->state = state;
	weft_list_init(&conn->due);
	weft_list_append(&conns->all, &conn->node);
	conns->in_state[state]++;
	conns->count++;
	weft_conns_start_checks(conns);
}

int weft_conn_add_id(struct weft_conn *conn)
{
	conn->id = weft_ids_add_random(&conn->conns->ids, conn);
	return conn->id ? 0 : -FI_ENOMEM;
}

void weft_conn_remove(struct weft_conn *conn)
{
	conn->conns->in_state[conn->state]--;
	conn->conns->count--;
	conn->state = WEFT_CONN_DOWN;
	weft_ids_remove(&conn->conns->ids, conn->id);
	weft_list_remove(&conn->due);
	weft_list_remove(&conn->node);
}

void weft_conn_set_state(struct weft_conn *conn, enum weft_conn_state state)
{
	conn->conns->in_state[conn->state]--;
	conn->conns->in_state[state]++;
	conn->state = state;
}

void weft_conn_fail(struct weft_conn *conn, int err, const char *why)
{
	if (conn->state > WEFT_CONN_OPEN)
		return;
	if (err == FI_ENOMEM) /* The peer may report the end before the engine here does. */
		weft_log_warn(&conn->channel.link->log, "no memory to go on with a connection");
	conn->error = err;
	conn->channel.why = why;
	conn->failed_in = conn->state;
	conn->failed_at = weft_now();
	weft_conn_set_state(conn, WEFT_CONN_ENDING);
	weft_conn_schedule(conn);
}

void weft_conns_fail(struct weft_conns *conns, int err, const char *why)
{
	weft_list_for_each(node, &conns->all)
		weft_conn_fail(weft_conn_at(node), err, why);
}

void weft_conn_report_end(struct weft_conn *conn)
{
	weft_conn_set_state(conn, WEFT_CONN_DOWN);
	weft_list_remove(&conn->due);
	weft_channel_down(&conn->channel, -conn->error);
}
