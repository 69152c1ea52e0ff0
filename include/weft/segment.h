/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shared memory that is named by a number, for processes that can pass no descriptor.
 *
 * Context: any thread, with any lock held.
 */
#ifndef WEFT_SEGMENT_H
#define WEFT_SEGMENT_H

#include <weft/base.h>

/**
 * weft_segment_create() - Make and attach a sparse System V segment, which shmdt() closes.
 *
 * It is marked for removal, so it goes with its last user. Until then, this user's processes in the
 * IPC namespace can shmat() it. A process that is killed within this call may leave an empty one,
 * which the user's next job removes as it opens its first mailbox.
 * Return: the segment's id, or an error, which is not logged.
 */
WEFT_API int weft_segment_create(size_t size, void **memory);

#endif
