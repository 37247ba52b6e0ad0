/* Writes a recording. Nothing is buffered, so a process that is killed loses at most the entry that
 * it was writing. Only one thread may use a recorder at a time. */
#ifndef TW_RECORD_RECORDER_H
#define TW_RECORD_RECORDER_H

#include "record/format.h"

typedef struct tw_recorder tw_recorder;

/* Creates a file that only its owner can read, and that will stay within `cap` bytes. It never
 * replaces one. `schema` is the text of a schema file. On an error it returns NULL, and leaves no
 * file. */
tw_recorder *tw_recorder_create(const char *path, tw_span process, tw_span schema, uint64_t cap,
                                tw_error *error);

/* Appends a frame, which should have no pooled buffers: see shm/slot.h. TW_ERR_LIMIT means that
 * it would pass the cap. After any error the recording is over, and the recorder is only good for
 * closing. */
bool tw_recorder_add(tw_recorder *recorder, const tw_entry *entry, tw_error *error);

/* NULL is fine. */
void tw_recorder_close(tw_recorder *recorder);

/* The present, as an entry's time. */
uint64_t tw_recording_time(void);

#endif
