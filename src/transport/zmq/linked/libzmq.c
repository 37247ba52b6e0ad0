/* The libzmq that the library is linked to. */
#include "transport/zmq/libzmq.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define DECLARE(result, name, parameters) result zmq_##name parameters;
#define ADDRESS(result, name, parameters) zmq_##name,

TW_LIBZMQ_FUNCTIONS(DECLARE)

tw_libzmq tw_zmq = {TW_LIBZMQ_FUNCTIONS(ADDRESS)};
