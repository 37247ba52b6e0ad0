/* The layout of a recording, which docs/recordings.md specifies. Numbers are little-endian. */
#ifndef TW_RECORD_FORMAT_H
#define TW_RECORD_FORMAT_H

#include "base/base.h"

/* Read as the first length of a .frames file, it is over the limit of a frame. */
#define TW_RECORDING_MAGIC "TWR\x89\r\n\x1a\n"
#define TW_RECORDING_SUFFIX ".twr"

enum {
    TW_RECORDING_VERSION = 1,
};

typedef struct tw_recording_head {
    uint8_t magic[8];
    uint32_t version;
    uint32_t pid;
} tw_recording_head;

/* The numbers are the format. */
typedef enum tw_entry_kind {
    TW_ENTRY_NONE = 0,     /* never written */
    TW_ENTRY_SOURCE = 1,   /* the first: the process's name, and its schema file */
    TW_ENTRY_SENT = 2,     /* an endpoint, and a frame */
    TW_ENTRY_RECEIVED = 3, /* the same */
    TW_ENTRY_FULL = 4,     /* the last, if the size cap was reached; it has nothing */
} tw_entry_kind;

/* The label follows it, and then the data. */
typedef struct tw_entry_head {
    uint32_t data_size;
    uint16_t label_size;
    uint16_t kind;
    uint64_t time;
} tw_entry_head;

_Static_assert(sizeof(tw_recording_head) == 16 && sizeof(tw_entry_head) == 16, "no padding");

typedef struct tw_entry {
    tw_entry_kind kind;
    uint64_t time; /* nanoseconds since the Unix epoch */
    tw_span label, data;
} tw_entry;

#endif
