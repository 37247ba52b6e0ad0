/* Writes pickles of protocol 5, an opcode at a time. They use no memo, so one can follow any other
 * on the same unpickler. */
#ifndef TW_PICKLE_WRITER_H
#define TW_PICKLE_WRITER_H

#include "pickle/opcodes.h"
#include "wire/writer.h"

/* An opcode that has no operand. A pickle ends with TW_OP_STOP. */
static inline void tw_pickle_op(tw_writer *w, unsigned opcode)
{
    if (tw_reserve(w, 1))
        w->pos = tw_pack_byte(w->pos, opcode);
}

void tw_pickle_begin(tw_writer *w);

void tw_pickle_int(tw_writer *w, int64_t value);
void tw_pickle_uint(tw_writer *w, uint64_t value);
void tw_pickle_bigint(tw_writer *w, tw_span twos_complement);
void tw_pickle_float(tw_writer *w, double value);
void tw_pickle_str(tw_writer *w, tw_span text);
void tw_pickle_bytes(tw_writer *w, tw_span bytes);
void tw_pickle_bytearray(tw_writer *w, tw_span bytes);

/* The head of a bytes value. The caller writes its `size` bytes. */
void tw_pickle_bytes_head(tw_writer *w, size_t size);

/* Pushes what "module.name" names. The module is the first `module_size` bytes. */
void tw_pickle_global(tw_writer *w, tw_span qualified, size_t module_size);

/* The same where the module ends at the last dot. */
void tw_pickle_name(tw_writer *w, tw_span qualified);

#endif
