/* Lets a thread with a small stack encode and decode values of any allowed depth.
 *
 * The codec recurses, and so do CPython and msgspec when they hash, compare or read what it passes
 * them. All of that is bounded by the depth limit. So a thread whose stack cannot hold the whole
 * limit makes a trial, with a limit that it can hold. If the value turns out to be deeper, the work
 * starts again on a helper thread with a large stack, while the caller waits. */
#ifndef TW_EXT_CODEC_SMALL_STACK_H
#define TW_EXT_CODEC_SMALL_STACK_H

#include "base/stack.h"
#include "codec/core.h"

/* For the encoder's first buffer, and for the Python code that the deepest level may call. */
#define STACK_FOR_A_CALL TW_STACK_KIB(80)
/* Several times what the deepest path takes, so that another compiler has room too. */
#define STACK_FOR_A_LEVEL TW_STACK_KIB(4)

typedef struct depth_trial {
    unsigned max_depth;
    bool gave_up; /* so the result does not count, even if it is a value */
} depth_trial;

/* Encodes or decodes what `job` describes. `trial` is NULL if the stack holds the whole limit. */
typedef PyObject *job_fn(codec_core *core, const void *job, depth_trial *trial);

static inline size_t stack_needed(const codec_core *core)
{
    return STACK_FOR_A_CALL + core->limits.max_depth * STACK_FOR_A_LEVEL;
}

PyObject *run_with_small_stack(codec_core *core, job_fn *run, const void *job);

/* Returns what `run` returns. */
TW_INLINE PyObject *run_within_stack(codec_core *core, job_fn *run, const void *job)
{
    return TW_LIKELY(tw_stack_left() >= stack_needed(core)) ? run(core, job, NULL)
                                                            : run_with_small_stack(core, run, job);
}

#endif
