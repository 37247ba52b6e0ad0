/* Works out how much text a request's stop_regex can match. The scheduler keeps that much of the
 * answer to match it against. */
#ifndef TW_SGLANG_CLIENT_REGEX_H
#define TW_SGLANG_CLIENT_REGEX_H

#include "base/base.h"

/* What SGLang counts for a repeat with no bound. */
#define TW_REGEX_UNBOUNDED ((uint64_t)1 << 30)

/* Finds the most characters that a pattern in Python's syntax can match. Returns NULL, or what is
 * wrong with the pattern. Backreferences, lookarounds and flags are refused. */
const char *tw_regex_max_length(tw_span pattern, uint64_t *length);

#endif
