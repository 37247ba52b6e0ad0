#include "pickle/writer.h"

enum {
    PROTOCOL = 5,
};

/* An opcode, and the low `width` bytes of its operand. */
static void write_op(tw_writer *w, unsigned opcode, size_t width, uint64_t operand)
{
    tw_pickle_op(w, opcode);
    tw_write_raw(w, (tw_span){(const uint8_t *)&operand, width});
}

/* Picks among the opcodes for a length of one, four and eight bytes. */
static void write_length(tw_writer *w, unsigned op1, unsigned op4, unsigned op8, size_t size)
{
    if (size <= UINT8_MAX)
        write_op(w, op1, 1, size);
    else if (size <= UINT32_MAX)
        write_op(w, op4, 4, size);
    else
        write_op(w, op8, 8, size);
}

void tw_pickle_begin(tw_writer *w)
{
    write_op(w, TW_OP_PROTO, 1, PROTOCOL);
}

void tw_pickle_int(tw_writer *w, int64_t value)
{
    if (value >= 0 && value <= UINT8_MAX)
        write_op(w, TW_OP_BININT1, 1, (uint64_t)value);
    else if (value >= 0 && value <= UINT16_MAX)
        write_op(w, TW_OP_BININT2, 2, (uint64_t)value);
    else if (value >= INT32_MIN && value <= INT32_MAX)
        write_op(w, TW_OP_BININT, 4, (uint64_t)value);
    else
        tw_pickle_bigint(w, (tw_span){(const uint8_t *)&value, sizeof value});
}

void tw_pickle_uint(tw_writer *w, uint64_t value)
{
    const uint64_t with_sign[] = {value, 0};
    if (value <= INT64_MAX)
        tw_pickle_int(w, (int64_t)value);
    else
        tw_pickle_bigint(w, (tw_span){(const uint8_t *)with_sign, sizeof value + 1});
}

void tw_pickle_bigint(tw_writer *w, tw_span twos_complement)
{
    bool is_short = twos_complement.size <= UINT8_MAX;
    write_op(w, is_short ? TW_OP_LONG1 : TW_OP_LONG4, is_short ? 1 : 4, twos_complement.size);
    tw_write_raw(w, twos_complement);
}

void tw_pickle_float(tw_writer *w, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    write_op(w, TW_OP_BINFLOAT, sizeof bits, __builtin_bswap64(bits));
}

void tw_pickle_str(tw_writer *w, tw_span text)
{
    write_length(w, TW_OP_SHORT_BINUNICODE, TW_OP_BINUNICODE, TW_OP_BINUNICODE8, text.size);
    tw_write_raw(w, text);
}

void tw_pickle_bytes_head(tw_writer *w, size_t size)
{
    write_length(w, TW_OP_SHORT_BINBYTES, TW_OP_BINBYTES, TW_OP_BINBYTES8, size);
}

void tw_pickle_bytes(tw_writer *w, tw_span bytes)
{
    tw_pickle_bytes_head(w, bytes.size);
    tw_write_raw(w, bytes);
}

void tw_pickle_bytearray(tw_writer *w, tw_span bytes)
{
    write_op(w, TW_OP_BYTEARRAY8, 8, bytes.size);
    tw_write_raw(w, bytes);
}

void tw_pickle_global(tw_writer *w, tw_span qualified, size_t module_size)
{
    size_t name_at = module_size < qualified.size ? module_size + 1 : module_size;
    tw_pickle_str(w, (tw_span){qualified.data, module_size});
    tw_pickle_str(w, (tw_span){qualified.data + name_at, qualified.size - name_at});
    tw_pickle_op(w, TW_OP_STACK_GLOBAL);
}

void tw_pickle_name(tw_writer *w, tw_span qualified)
{
    const uint8_t *dot = memrchr(qualified.data, '.', qualified.size);
    tw_pickle_global(w, qualified, dot ? (size_t)(dot - qualified.data) : qualified.size);
}
