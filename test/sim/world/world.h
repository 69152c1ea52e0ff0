/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the library runs on in the simulator: processes, a clock, random numbers, memory,
 * descriptors and a network. The linker sends the library's calls of libc here, so it needs no
 * hook.
 */
#ifndef WEFT_SIM_WORLD_H
#define WEFT_SIM_WORLD_H

#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include <weft/link.h>
#include <weft/net.h>

#include "util/base/hash.h"
#include "util/queue/watchdog.h"

#define NEVER UINT64_MAX
#define RAILS_MAX 3
#define LATENESS_MAX (300 * WEFT_MSEC)

/* Define the function that takes the place of @name. Makefile.include lists them for the linker. */
#define WRAP(type, name, ...)            \
	type __real_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__)

#define require(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))
#define trace(...) (tracing ? trace_line(__VA_ARGS__) : (void)0)

struct process {
	size_t host;
	bool is_untracked; /* It never dies, so its memory is not listed. */
	struct weft_list resources, mappings;
	pid_t pid;
	unsigned int cpu;
	bool is_preemptible; /* It is in a call that posts nothing. */
	bool is_suspended;   /* Other processes run while it is in a call. */
	size_t bytes;
	/* After so many allocations, so many fail. */
	size_t passes_left, failures_left;
	bool has_run_out;
	struct weft_watchdog_set thread;
};

/* What a process holds, and the kernel takes back if it dies. */
struct resource {
	struct weft_list node;
	const char *name;
	void (*reclaim)(struct resource *resource);
};

/* What a seed decides of the network, and of the provider "sim" on it. */
struct network {
	uint64_t delay_max;
	bool refuses_calls; /* Now and then a rail of mrail answers a connect with -FI_EAGAIN. */

	size_t capacity; /* Bytes that a stream holds. */
	size_t eager_max, piece_max;
	bool cuts_writes, gathers, host_acks, takes_frames, is_polled;
	size_t networks;    /* An addressed endpoint listens on so many rails. */
	size_t descriptors; /* If not 0, it may have only so many streams. */
	bool has_proxy;	    /* So a reset may lose bytes that were acknowledged. */
	bool tells_of_silence;
	/* So many streams are reset in the middle of a write, the next after so many bytes. */
	size_t resets_left, bytes_until_reset;
	void (*on_reset)(size_t host, size_t other_host);
	void (*tamper)(uint8_t *bytes, size_t len); /* Optional: sees each write. */

	size_t mtu, inject_size, receives, backlog;
	size_t loss, doubling, damage, lateness, refusal; /* Of datagrams, each in percent. */
	bool has_icmp;
};

/* What a seed decides of the one machine on which all hosts are processes, for shm. */
struct machine {
	uint64_t second_network, second_pids; /* A bit for each host in such a namespace. */
	size_t file_size_max, cpus;
	size_t backlog, datagrams_unread_max;
	size_t descriptor_refusal, preemption; /* Each in percent. */
	bool hides_proc, refuses_copies;
	uint64_t copy_time_max;
	void (*on_write)(const struct process *target,
			 struct iovec range); /* Into another process. */
};

/* What a descriptor leads to, if that can outlive it or must be told of its end. */
struct object {
	size_t uses;
	void (*release)(struct object *object);
};

/* An address that is bound. */
struct port {
	struct weft_hash_node by_name;
	union weft_addr name;
	bool is_datagram, is_bound;
};

extern struct process *current; /* NULL while the simulator itself runs. */
extern struct network network;
extern struct machine machine;
extern uint64_t clock_now;
extern bool tracing;

/* process.c */
WEFT_PRINTF(1) _Noreturn void fail(const char *format, ...);
WEFT_PRINTF(1) void trace_line(const char *format, ...);
void world_start(uint64_t seed);
/* Require that every process has ended. */
void world_end(void);
size_t draw(size_t bound);
bool chance(size_t percent);
/* As likely to have any number of digits as another. */
size_t draw_scale(size_t least, size_t most);
/* Set a variable of every process's environment. */
WEFT_PRINTF(2) void set_variable(const char *name, const char *format, ...);
void process_start(struct process *process, size_t host);
void process_hold(struct resource *resource, const char *name, void (*reclaim)(struct resource *));
void process_kill(struct process *process);
/* Require that it holds nothing. */
void process_exit(struct process *process);
/* The id by which the current process knows another, or 0. */
pid_t pid_of(const struct process *process);
/* NULL if it has ended. */
struct process *process_by_pid(pid_t pid);
/* Now and then, call process_preempt, which lets other processes run. */
void process_may_be_preempted(void);
extern void (*process_preempt)(void);

static inline bool share_namespace(uint64_t second, const struct process *a,
				   const struct process *b)
{
	return !((second >> a->host ^ second >> b->host) & 1);
}

static inline int refuse_call(int err)
{
	errno = err;
	return -1;
}

#define PICK(...) (((const size_t[]){ __VA_ARGS__ })[draw(sizeof((size_t[]){ __VA_ARGS__ }) / 8)])

/* clock.c */
/* Called in place of a sleep of this length, to let the other processes run. */
extern void (*clock_nap)(uint64_t len);
uint64_t real_time(clockid_t clock);
/* Have @timer fire at @time, unless it will before. */
void clock_call(struct weft_timer *timer, uint64_t time);
void clock_cancel(struct weft_timer *timer);
uint64_t clock_next(void);
void clock_advance(uint64_t time);

/* memory.c: the simulator's own, which never runs out. Only the raw kind is not zeroed. */
void *sim_alloc_raw(size_t size);
void *sim_alloc(size_t size);
void sim_free(void *block);
/* Count an allocation of the current process, and tell whether it succeeds. */
bool may_allocate(void);

/* descriptors.c */
int descriptor_open(void);
int descriptor_open_on(struct object *object);
/* NULL if @fd has none, or if @release is given and is not the object's. */
struct object *descriptor_object(int fd, void (*release)(struct object *object));
/* End one use of @object, which may be NULL. */
void object_put(struct object *object);
void descriptor_set(int fd, bool readable);
/* When it turns readable, unless something happens before. */
uint64_t descriptor_due(int fd);

/* sockets.c */
void sockets_free(void);

/* thread.c: when the progress thread is next woken, and its turn then. */
uint64_t thread_due(const struct process *process);
void thread_take_turn(struct process *process);

/* network.c */
extern const struct weft_provider sim_provider;
void network_start(void);
void network_end(void);
/* A layer on "sim", or that itself. */
const struct weft_provider *network_provider(const char *name);
union weft_addr address_of(size_t host, size_t rail, uint16_t port);
size_t host_of(const union weft_addr *addr);
size_t rail_of(const union weft_addr *addr);
/* Bind @port to the current process's wish, and write the whole address there. */
int port_bind(struct port *port, union weft_addr *wish, bool is_datagram);
void port_unbind(struct port *port);
struct port *port_find(const union weft_addr *name, bool is_datagram);
/* Have a host's interface drop all that comes or goes, until @time. */
void interface_silence(size_t host, size_t rail, uint64_t time);
/* When the path between two addresses is next open. */
uint64_t path_opens(const union weft_addr *a, const union weft_addr *b);
uint64_t draw_delay(void);

/* stream.c */
extern const struct weft_link_ops stream_link;
/* End the streams of an interface, and lose what is on its way. Each end learns of it in time. */
void streams_sever(size_t host, size_t rail);
/* Reset one stream between two hosts, likewise. Return whether there was one. */
bool stream_reset(size_t host, size_t other_host);

/* datagram.c */
int datagram_endpoint(struct weft_ep *ep);
void datagrams_drop_all(void);

#endif
