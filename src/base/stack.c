#include "base/stack.h"

#include <pthread.h>

#define RESERVE TW_STACK_KIB(12)

/* The lowest address of this thread's stack, which grows downwards. It is 0 until it is needed. */
static _Thread_local uintptr_t stack_end;

static TW_COLD uintptr_t find_stack_end(void)
{
    pthread_attr_t attributes;
    void *lowest;
    size_t size;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0)
        return 1; /* far from any stack */
    (void)pthread_attr_getstack(&attributes, &lowest, &size);
    (void)pthread_attr_destroy(&attributes);
    return (uintptr_t)lowest;
}

size_t tw_stack_left(void)
{
    if (TW_UNLIKELY(!stack_end))
        stack_end = find_stack_end();
    return (uintptr_t)__builtin_frame_address(0) - stack_end;
}

bool tw_has_stack(void)
{
    return tw_stack_left() >= RESERVE;
}

bool tw_check_stack(tw_error *error)
{
    return tw_has_stack() ||
           TW_FAIL(error, TW_ERR_LIMIT, 0,
                   "values nest deeper than this thread's stack can hold; give it a larger one");
}
