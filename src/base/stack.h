/* Keeps recursive walks within the stack of the thread that runs them.
 *
 * The depth limit bounds every walk, but a thread's stack may be too small even for that. So a walk
 * asks here before it goes deeper, and fails with an error where it would have crashed. */
#ifndef TW_BASE_STACK_H
#define TW_BASE_STACK_H

#include "base/error.h"

/* Stack frames are many times larger under AddressSanitizer, and without optimization. */
#if defined(__has_feature)
#define TW_HAS_FEATURE(name) __has_feature(name)
#else
#define TW_HAS_FEATURE(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || TW_HAS_FEATURE(address_sanitizer) || !defined(__OPTIMIZE__)
#define TW_STACK_KIB(count) ((size_t)7 * 1024 * (count))
#else
#define TW_STACK_KIB(count) ((size_t)1024 * (count))
#endif

enum {
    /* The levels that a hot walk may enter without asking. Ordinary messages are no deeper. */
    TW_UNCHECKED_LEVELS = 6,
};

/* The bytes of stack that the calling thread has left. The result is huge where that is not known,
 * as on a coroutine's own stack. */
size_t tw_stack_left(void);

/* Whether there is room for one more level of a walk, and for its errors. */
bool tw_has_stack(void);

/* The same, but it fails with TW_ERR_LIMIT if there is none. */
bool tw_check_stack(tw_error *error);

/* The same for a walk that knows how deep it is. */
static inline bool tw_check_stack_at(size_t depth, tw_error *error)
{
    return TW_LIKELY(depth <= TW_UNCHECKED_LEVELS) || tw_check_stack(error);
}

#endif
