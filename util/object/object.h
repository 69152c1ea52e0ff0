/* SPDX-License-Identifier: BSD-2-Clause */
/* util/object: what every fid has: a name in the log, a parent, and a count of its users. */
#ifndef WEFT_UTIL_OBJECT_H
#define WEFT_UTIL_OBJECT_H

#include <stdatomic.h>

#include <rdma/fi_eq.h>

#include <weft/log.h>

struct weft_object {
	struct weft_log log;
	struct weft_object *parent;
	atomic_size_t users;
	bool is_lower; /* A layered provider has opened its fabric, and not the application. */
};

static inline void weft_object_hold(struct weft_object *object)
{
	object->users++;
}

static inline void weft_object_release(struct weft_object *object)
{
	object->users--;
}

/* Start an object under @parent. It does not hold the parent until weft_object_publish(). */
void weft_object_init(struct weft_object *object, struct weft_object *parent,
		      enum fi_log_subsys subsys);

/* The last step of an open, which cannot fail: fill in the fid and hold the parent. */
void weft_object_publish(struct weft_object *object, struct fid *fid, size_t fclass,
			 const struct fi_ops *ops, void *context);

/* The first step of a close. Return -FI_EBUSY, having changed nothing, or 0. */
int weft_object_check_idle(struct weft_object *object, const char *what);

/* The last step of a close before the memory is freed. */
static inline void weft_object_fini(struct weft_object *object)
{
	if (object->parent)
		weft_object_release(object->parent);
}

/* The whole close of an object that owns nothing but the @block of memory that it is in. */
int weft_object_free(struct weft_object *object, const char *what, void *block);

#define weft_refuse_null(log, call, what) weft_refuse(log, FI_EINVAL, "%s: %s is NULL", call, what)

#define weft_refuse_foreign(log) \
	weft_refuse(log, FI_EDOMAIN, "that object belongs to another domain")

/*
 * Flags that ask nothing of a call to which they do not apply. Stock providers do not look at most
 * calls' flags, so programs pass these anywhere. Bit 22 was FI_PRIORITY.
 */
#define WEFT_HARMLESS_FLAGS                                                                        \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE |        \
	 FI_REMOTE_READ | FI_REMOTE_WRITE | FI_MULTI_RECV | FI_REMOTE_CQ_DATA | FI_MORE |          \
	 FI_PEEK | FI_FENCE | UINT64_C(1) << 22 | FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | \
	 FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_AFFINITY |           \
	 FI_RMA_EVENT | FI_SELECTIVE_COMPLETION)

WEFT_COLD void weft_log_bad_flags(const struct weft_log *log, const char *call, uint64_t flags);

/* Return -FI_EBADFLAGS, logged, if @flags has bits outside @allowed. */
static inline int weft_check_flags(const struct weft_log *log, const char *call, uint64_t flags,
				   uint64_t allowed)
{
	if (weft_likely(!(flags & ~allowed)))
		return 0;
	weft_log_bad_flags(log, call, flags & ~allowed);
	return -FI_EBADFLAGS;
}

/* Stubs for operations that are not offered. Each ignores its arguments, and logs a refusal. */
ssize_t weft_no_bind(void);
ssize_t weft_no_collectives(void);
ssize_t weft_no_control(void);
ssize_t weft_no_extensions(void);
ssize_t weft_no_size_left(void);

#define WEFT_NOSYS(table, member, feature) \
	.member = (__typeof__(((struct table *)NULL)->member))(void (*)(void))weft_no_##feature

/* The members of a struct fi_ops that few objects have. */
#define WEFT_NO_BIND WEFT_NOSYS(fi_ops, bind, bind)
#define WEFT_NO_CONTROL WEFT_NOSYS(fi_ops, control, control)
#define WEFT_FID_OPS(close_function)                              \
	.size = sizeof(struct fi_ops), .close = (close_function), \
	WEFT_NOSYS(fi_ops, ops_open, extensions)

#endif
