#include "pickle/interpreter.h"

#include <stdio.h>

#include "base/stack.h"
#include "base/utf8.h"
#include "pickle/buffers.h"
#include "pickle/classes.h"

enum {
    LONGEST_NAME = 256,
    STORAGE_PICKLES = 5,
};

/* Each rule replaces a call that has the arguments which it expects, and leaves any other alone.
 * The call's items have been interpreted. A lack of memory is left in the unpickler's error. */
typedef void rule(tw_unpickler *u, tw_node *call, const tw_node *args);

/* Takes the NULL of an earlier mismatch. */
static tw_node *item(const tw_node *tuple, size_t index, tw_node_kind kind)
{
    if (!tuple || tuple->kind != TW_NODE_TUPLE || index >= tuple->count)
        return NULL;
    return tuple->items[index]->kind == kind ? tuple->items[index] : NULL;
}

static void become(tw_node *node, tw_node value)
{
    value.height = node->height;
    value.size = node->size;
    value.interpreted = true;
    *node = value;
}

static tw_node *make(tw_unpickler *u, tw_node value)
{
    tw_node *node = tw_unpickler_alloc(u, 1, sizeof *node);
    if (node)
        become(node, value);
    return node;
}

/* `node` has at least two items. */
static void become_object(tw_unpickler *u, tw_node *node, tw_span class_name, tw_node state)
{
    node->items[0] = make(u, (tw_node){TW_NODE_NAME, .bytes = class_name});
    node->items[1] = make(u, state);
    become(node, (tw_node){TW_NODE_OBJECT, .items = node->items, .count = 2});
}

/* The concatenation, which lives as long as the nodes. */
static tw_span join(tw_unpickler *u, tw_span first, const char *middle, tw_span last)
{
    size_t size = first.size + strlen(middle) + last.size;
    uint8_t *text = tw_unpickler_alloc(u, size, 1);
    if (text)
        memcpy(mempcpy(mempcpy(text, first.data, first.size), middle, strlen(middle)), last.data,
               last.size);
    return text ? (tw_span){text, size} : tw_span_of("");
}

/* Names */

static void interpret_global(tw_unpickler *u, tw_node *global)
{
    /* What a spawned child and a later Python call modules. */
    static const char *const aliases[][2] = {
        {"__mp_main__", "__main__"},
        {"pathlib._local", "pathlib"},
    };
    tw_span module = global->items[0]->bytes, last = global->items[1]->bytes;
    if (module.size + last.size >= LONGEST_NAME || !tw_is_utf8(module) || !tw_is_utf8(last)) {
        (void)TW_READER_FAIL(&u->input, TW_ERR_MALFORMED,
                             "a name in the pickle is too long or not text");
        return;
    }
    for (size_t i = 0; i < TW_COUNT(aliases); i++)
        module = tw_span_is(module, aliases[i][0]) ? tw_span_of(aliases[i][1]) : module;

    if (tw_span_is(module, "torch") && tw_is_dtype(TW_BUFFER_TENSOR, last))
        become_object(u, global, tw_span_of("torch.dtype"), (tw_node){TW_NODE_STR, .bytes = last});
    else
        become(global, (tw_node){TW_NODE_NAME, .bytes = join(u, module, ".", last)});
}

/* The string that is the state of an object of this class. Its data is NULL for any other node. */
static tw_span text_state(const tw_node *object, const char *class_name)
{
    bool fits = object && tw_span_is(object->items[0]->bytes, class_name);
    return fits ? object->items[1]->bytes : (tw_span){0};
}

/* CPython and msgspec */

static void as_set(tw_unpickler *u, tw_node *call, const tw_node *args)
{
    (void)u;
    const tw_node *list = args->count == 1 ? item(args, 0, TW_NODE_LIST) : NULL;
    bool is_frozen = tw_span_is(call->items[TW_CALL_CALLEE]->bytes, "builtins.frozenset");
    if (list)
        become(call, (tw_node){is_frozen ? TW_NODE_FROZENSET : TW_NODE_SET, .items = list->items,
                               .count = list->count});
}

static void as_bytes(tw_unpickler *u, tw_node *call, const tw_node *args)
{
    (void)u;
    const tw_node *data = args->count == 1 ? item(args, 0, TW_NODE_BYTES) : NULL;
    bool is_array = tw_span_is(call->items[TW_CALL_CALLEE]->bytes, "builtins.bytearray");
    if (data || args->count == 0)
        become(call, (tw_node){is_array ? TW_NODE_BYTEARRAY : TW_NODE_BYTES,
                               .bytes = data ? data->bytes : tw_span_of("")});
}

/* Protocol 2 has no bytes, and writes them as text to be encoded. */
static void as_latin1(tw_unpickler *u, tw_node *call, const tw_node *args)
{
    const tw_node *text = item(args, 0, TW_NODE_STR), *encoding = item(args, 1, TW_NODE_STR);
    if (!text || !encoding || !tw_span_is(encoding->bytes, "latin1") || !tw_is_utf8(text->bytes))
        return;
    uint8_t *bytes = tw_unpickler_alloc(u, text->bytes.size, 1);
    size_t size = 0;
    for (const uint8_t *p = text->bytes.data, *end = p + text->bytes.size; bytes && p < end; p++) {
        if (*p > 0xc3)
            return;
        bytes[size++] = (uint8_t)(*p < 0x80 ? *p : *p << 6 | (p[1] & 0x3f));
        p += *p >= 0x80;
    }
    become(call, (tw_node){TW_NODE_BYTES, .bytes = {bytes, size}});
}

/* A native frame has it as its own __reduce__ does, and not as copyreg's table. */
static void as_complex(tw_unpickler *u, tw_node *call, const tw_node *args)
{
    (void)u, (void)args;
    call->kind = TW_NODE_NEW;
}

static void as_member(tw_unpickler *u, tw_node *call, const tw_node *args)
{
    (void)u;
    if (args->count == 2 && item(args, 0, TW_NODE_NAME) && item(args, 1, TW_NODE_STR))
        become(call, (tw_node){TW_NODE_MEMBER, .items = args->items, .count = 2});
}

static void as_struct(tw_unpickler *u, tw_node *call, const tw_node *args)
{
    (void)u;
    if (args->count == 2 && item(args, 0, TW_NODE_NAME) && item(args, 1, TW_NODE_DICT))
        become(call, (tw_node){TW_NODE_STRUCT, .items = args->items, .count = 2});
}

static void as_standard_object(tw_unpickler *u, tw_node *call, tw_span name, const tw_node *args)
{
    const tw_pickled_as as = tw_find_class(NULL, name).as;
    const tw_node *items = as == TW_PICKLED_BY_TUPLE ? item(args, 0, TW_NODE_TUPLE) : args;
    if (as == TW_PICKLED_BY_VALUE && args->count == 1 && args->items[0]->kind < TW_NODE_NAME)
        become_object(u, call, name, *args->items[0]);
    else if (items && as >= TW_PICKLED_BY_ITEMS)
        become_object(u, call, name,
                      (tw_node){TW_NODE_LIST, .items = items->items, .count = items->count});
}

/* Buffers */

static void become_buffer(tw_unpickler *u, tw_node *call, tw_strided buffer)
{
    uint64_t count;
    tw_strided *kept = tw_unpickler_alloc(u, 1, sizeof *kept);
    if (kept && tw_count_elements(&buffer, &count)) {
        *kept = buffer;
        become(call, (tw_node){TW_NODE_BUFFER, .buffer = kept});
    }
}

/* NULL unless it is a tuple of `count` numbers, which has a shape's length. */
static uint64_t *read_numbers(tw_unpickler *u, const tw_node *tuple, size_t count)
{
    bool fits = tuple && tuple->count == count && count <= TW_MAX_DIMS;
    uint64_t *numbers = fits ? tw_unpickler_alloc(u, count, sizeof *numbers) : NULL;
    for (size_t i = 0; numbers && i < count; i++) {
        const tw_node *number = item(tuple, i, TW_NODE_INT);
        if (!number || number->integer < 0)
            return NULL;
        numbers[i] = (uint64_t)number->integer;
    }
    return numbers;
}

/* class, typecode, machine format, data */
static void as_array(tw_unpickler *u, tw_node *call, const tw_node *args)
{
    const tw_node *typecode = item(args, 1, TW_NODE_STR), *format = item(args, 2, TW_NODE_INT);
    const tw_node *data = item(args, 3, TW_NODE_BYTES);
    if (typecode && format && data && format->integer == tw_machine_format(typecode->bytes))
        become_buffer(
            u, call,
            (tw_strided){TW_BUFFER_ARRAY, .dtype = typecode->bytes, .storage = data->bytes});
}

/* Stores a number as an array's item of `size` bytes. False if it does not fit. */
static bool pack_item(const tw_node *number, int typecode, size_t size, uint8_t *out)
{
    if (typecode == 'f' || typecode == 'd') {
        const float narrow = number->kind == TW_NODE_FLOAT ? (float)number->real : 0;
        memcpy(out, typecode == 'f' ? (const void *)&narrow : &number->real, size);
        return number->kind == TW_NODE_FLOAT;
    }
    const bool is_signed = typecode >= 'a';
    const int64_t beyond = size < sizeof(int64_t) ? number->integer >> (8 * size - is_signed) : 0;
    memcpy(out, &number->integer, size);
    return number->kind == TW_NODE_INT &&
           (is_signed ? beyond >= -1 && beyond <= 0 : beyond == 0 && number->integer >= 0);
}

/* Protocol 2 has the typecode and a list. */
static void as_array_of_items(tw_unpickler *u, tw_node *call, const tw_node *args)
{
    const tw_node *typecode = item(args, 0, TW_NODE_STR), *list = item(args, 1, TW_NODE_LIST);
    if (!typecode || !list || args->count != 2 ||
        !tw_span_among(typecode->bytes, "b B h H i I l L q Q f d"))
        return;
    const size_t size = tw_item_size(TW_BUFFER_ARRAY, typecode->bytes);
    uint8_t *data = tw_unpickler_alloc(u, list->count, size);
    for (size_t i = 0; i < list->count; i++) {
        if (!data || !pack_item(list->items[i], typecode->bytes.data[0], size, data + i * size))
            return;
    }
    become_buffer(u, call,
                  (tw_strided){TW_BUFFER_ARRAY, .dtype = typecode->bytes,
                               .storage = {data, list->count * size}});
}

static tw_span storage_dtype(const tw_node *storage_class)
{
    static const char *const dtypes[][2] = {
        {"FloatStorage", "float32"},
        {"BFloat16Storage", "bfloat16"},
        {"HalfStorage", "float16"},
        {"DoubleStorage", "float64"},
        {"LongStorage", "int64"},
        {"IntStorage", "int32"},
        {"ShortStorage", "int16"},
        {"CharStorage", "int8"},
        {"ByteStorage", "uint8"},
        {"UntypedStorage", "uint8"},
        {"BoolStorage", "bool"},
        {"ComplexFloatStorage", "complex64"},
        {"ComplexDoubleStorage", "complex128"},
    };
    for (size_t i = 0; storage_class && i < TW_COUNT(dtypes); i++) {
        if (tw_span_among(storage_class->items[0]->bytes, "torch torch.storage") &&
            tw_span_is(storage_class->items[1]->bytes, dtypes[i][0]))
            return tw_span_of(dtypes[i][1]);
    }
    return (tw_span){0};
}

/* One of the pickles has a persistent id that describes the storage. A 64-bit count follows them.
 */
bool tw_read_storage(tw_span blob, tw_limits limits, tw_strided *storage, tw_error *error)
{
    tw_error cause = {0};
    bool is_plain = true;
    *storage = (tw_strided){.kind = TW_BUFFER_TENSOR};
    for (int i = 0; is_plain && i < STORAGE_PICKLES; i++) {
        tw_unpickler u;
        tw_unpickler_init(&u, blob, limits, &cause);
        const tw_node *root = tw_unpickle(&u);
        /* Nothing is named but that id, and the class in it. */
        const bool is_id = root && root->kind == TW_NODE_PERSISTENT && !storage->dtype.data;
        is_plain = root && u.calls.count == 0 && u.named.count == (is_id ? 2 : 0);
        if (is_id) {
            const tw_node *device = item(root->items[0], 3, TW_NODE_STR);
            storage->dtype = storage_dtype(item(root->items[0], 1, TW_NODE_GLOBAL));
            is_plain &= storage->dtype.data != NULL;
            if (device && !tw_span_is(device->bytes, "cpu"))
                storage->device = device->bytes;
        }
        blob = (tw_span){u.input.pos, tw_reader_left(&u.input)};
        tw_unpickler_reset(&u);
    }
    if (cause.status == TW_ERR_MEMORY)
        return TW_NO_MEMORY(error);
    if (!is_plain || !storage->dtype.data || blob.size < sizeof(uint64_t))
        return false;
    storage->storage = (tw_span){blob.data + sizeof(uint64_t), blob.size - sizeof(uint64_t)};
    return true;
}

static void as_storage(tw_unpickler *u, tw_node *call, const tw_node *args)
{
    static const uint64_t stride = 1;
    const tw_node *blob = item(args, 0, TW_NODE_BYTES);
    uint64_t *length = tw_unpickler_alloc(u, 1, sizeof *length);
    tw_strided s;
    if (!blob || !length || !tw_read_storage(blob->bytes, u->limits, &s, u->input.error))
        return;
    *length = s.storage.size / tw_item_size(s.kind, s.dtype);
    s.ndim = 1;
    s.shape = length;
    s.strides = &stride;
    become_buffer(u, call, s);
}

/* storage, offset, shape, strides, requires_grad, hooks and in version 3 a dtype. One more would be
 * flags that change what the elements mean. */
static void as_tensor(tw_unpickler *u, tw_node *call, const tw_node *args)
{
    const tw_span callee = call->items[TW_CALL_CALLEE]->bytes;
    const bool has_dtype = callee.data[callee.size - 1] == '3';
    const tw_node *storage = item(args, 0, TW_NODE_BUFFER), *offset = item(args, 1, TW_NODE_INT);
    const tw_node *shape = item(args, 2, TW_NODE_TUPLE), *grad = item(args, 4, TW_NODE_BOOL);
    if (args->count != (has_dtype ? 7 : 6) || !storage || !offset || !shape || !grad ||
        offset->integer < 0 || storage->buffer->kind != TW_BUFFER_TENSOR)
        return;
    tw_strided s = *storage->buffer;
    if (has_dtype)
        s.dtype = text_state(item(args, 6, TW_NODE_OBJECT), "torch.dtype");
    s.requires_grad = grad->integer;
    s.offset = (uint64_t)offset->integer;
    s.ndim = shape->count;
    s.shape = read_numbers(u, shape, s.ndim);
    s.strides = read_numbers(u, item(args, 3, TW_NODE_TUPLE), s.ndim);
    if (s.shape && s.strides)
        become_buffer(u, call, s);
}

/* numpy */

/* Only the dtypes of numbers, which are all in a code and a byte order. */
static void as_dtype(tw_unpickler *u, tw_node *call, const tw_node *args)
{
    const tw_node *code = item(args, 0, TW_NODE_STR);
    const tw_node *order = item(call->items[TW_CALL_STATE], 1, TW_NODE_STR);
    if (!code || !order || order->bytes.size != 1 || code->bytes.size > strlen("c32"))
        return;
    const tw_span text = join(u, order->bytes, "", code->bytes);
    if (tw_is_number_dtype(text))
        become_object(u, call, tw_span_of("numpy.dtype"), (tw_node){TW_NODE_STR, .bytes = text});
}

static void become_ndarray(tw_unpickler *u, tw_node *call, const tw_node *data,
                           const tw_node *dtype, const tw_node *shape, bool fortran)
{
    if (!data || !shape)
        return;
    tw_strided s = {TW_BUFFER_NDARRAY, .dtype = text_state(dtype, "numpy.dtype"),
                    .storage = data->bytes, .ndim = shape->count,
                    .shape = read_numbers(u, shape, shape->count)};
    uint64_t *strides = s.shape ? tw_unpickler_alloc(u, s.ndim, sizeof *strides) : NULL;
    uint64_t count = 1;
    for (size_t n = 0; strides && n < s.ndim; n++) {
        size_t i = fortran ? n : s.ndim - 1 - n;
        strides[i] = count;
        count *= s.shape[i];
    }
    s.strides = strides;
    if (strides && count * tw_item_size(s.kind, s.dtype) == s.storage.size)
        become_buffer(u, call, s);
}

/* data, dtype, shape, order */
static void as_ndarray(tw_unpickler *u, tw_node *call, const tw_node *args)
{
    const tw_node *data = item(args, 0, TW_NODE_BYTEARRAY), *order = item(args, 3, TW_NODE_STR);
    if (order && args->count == 4)
        become_ndarray(u, call, data ? data : item(args, 0, TW_NODE_BYTES),
                       item(args, 1, TW_NODE_OBJECT), item(args, 2, TW_NODE_TUPLE),
                       tw_span_is(order->bytes, "F"));
}

/* The first argument is the class, and a subclass is left to a reader that knows it. The state is
 * version, shape, dtype, whether in Fortran order, data. */
static void as_ndarray_by_state(tw_unpickler *u, tw_node *call, const tw_node *args)
{
    const tw_node *state = call->items[TW_CALL_STATE], *fortran = item(state, 3, TW_NODE_BOOL);
    const tw_node *class = item(args, 0, TW_NODE_NAME);
    if (fortran && class && tw_span_is(class->bytes, "numpy.ndarray"))
        become_ndarray(u, call, item(state, 4, TW_NODE_BYTES), item(state, 2, TW_NODE_OBJECT),
                       item(state, 1, TW_NODE_TUPLE), fortran->integer);
}

/* An object such as numpy.float32, whose state is the number. */
static void as_number(tw_unpickler *u, tw_node *call, const tw_node *args)
{
    const tw_span dtype = text_state(item(args, 0, TW_NODE_OBJECT), "numpy.dtype");
    const tw_node *data = item(args, 1, TW_NODE_BYTES);
    const size_t size = tw_item_size(TW_BUFFER_NDARRAY, dtype);
    const int kind = dtype.data && dtype.data[0] != '>' ? dtype.data[1] : 'c';
    union {
        uint64_t bits[2]; /* the second is the sign of an unsigned one */
        float narrow;
        double wide;
    } *value = tw_unpickler_alloc(u, 1, sizeof *value);
    if (!data || !value || data->bytes.size != size || kind == 'c' || size > sizeof(uint64_t) ||
        (kind == 'f' && size < sizeof(float)))
        return;

    memcpy(value, data->bytes.data, size);
    const uint64_t sign = kind == 'i' ? (uint64_t)1 << (8 * size - 1) : 0;
    tw_node state = {TW_NODE_INT, .integer = (int64_t)((value->bits[0] ^ sign) - sign)};
    if (kind == 'b')
        state = (tw_node){TW_NODE_BOOL, .integer = value->bits[0] != 0};
    else if (kind == 'f')
        state =
            (tw_node){TW_NODE_FLOAT, .real = size == sizeof(float) ? value->narrow : value->wide};
    else if (kind == 'u' && state.integer < 0)
        state = (tw_node){TW_NODE_BIGINT, .bytes = {(const uint8_t *)value, size + 1}};

    char name[16] = "bool";
    const char *family = kind == 'f' ? "float" : kind == 'u' ? "uint" : "int";
    if (kind != 'b')
        (void)snprintf(name, sizeof name, "%s%d", family, 8 * (int)size);
    become_object(u, call, join(u, tw_span_of("numpy"), ".", tw_span_of(name)), state);
}

/* Calls */

static void interpret_call(tw_unpickler *u, tw_node *call)
{
    static const struct {
        const char *callees;
        rule *apply;
        bool has_state;
    } rules[] = {
        {"msgspec._utils.rebuild", as_struct, false},
        {"array._array_reconstructor", as_array, false},
        {"array.array", as_array_of_items, false},
        {"builtins.set builtins.frozenset", as_set, false},
        {"builtins.bytes builtins.bytearray", as_bytes, false},
        {"_codecs.encode", as_latin1, false},
        {"builtins.complex", as_complex, false},
        {"builtins.getattr", as_member, false},
        {"torch.storage._load_from_bytes", as_storage, false},
        {"torch._utils._rebuild_tensor_v2 torch._utils._rebuild_tensor_v3", as_tensor, false},
        {"numpy.dtype", as_dtype, true},
        {"numpy.core.numeric._frombuffer numpy._core.numeric._frombuffer", as_ndarray, false},
        {"numpy.core.multiarray._reconstruct numpy._core.multiarray._reconstruct",
         as_ndarray_by_state, true},
        {"numpy.core.multiarray.scalar numpy._core.multiarray.scalar", as_number, false},
    };
    const tw_node *callee = call->items[TW_CALL_CALLEE], *args = call->items[TW_CALL_ARGS];
    const bool has_state = call->items[TW_CALL_STATE] != NULL;
    if (call->items[TW_CALL_APPENDED] || call->items[TW_CALL_ASSIGNED])
        return;
    /* A time zone is pickled as ZoneInfo._unpickle(key, whether it was cached). */
    if (callee->kind == TW_NODE_MEMBER && tw_span_is(callee->items[1]->bytes, "_unpickle") &&
        tw_span_is(callee->items[0]->bytes, "zoneinfo.ZoneInfo") && item(args, 0, TW_NODE_STR))
        become_object(u, call, callee->items[0]->bytes, *args->items[0]);
    if (callee->kind != TW_NODE_NAME)
        return;
    for (size_t i = 0; i < TW_COUNT(rules); i++) {
        if (has_state == rules[i].has_state && tw_span_among(callee->bytes, rules[i].callees)) {
            rules[i].apply(u, call, args);
            return;
        }
    }
    if (!has_state)
        as_standard_object(u, call, callee->bytes, args);
}

static bool is_pending(const tw_node *node)
{
    return node && node->kind >= TW_NODE_LIST && !node->interpreted;
}

static bool interpret(tw_unpickler *u, tw_node *node)
{
    if (!tw_check_stack(u->input.error))
        return false;
    node->interpreted = true;
    for (size_t i = 0; i < node->count; i++) {
        if (is_pending(node->items[i]) && !interpret(u, node->items[i]))
            return false;
    }
    if (node->kind == TW_NODE_GLOBAL)
        interpret_global(u, node);
    else if (node->kind == TW_NODE_CALL)
        interpret_call(u, node);
    return u->input.error->status == TW_OK;
}

tw_node *tw_interpret_pickle(tw_unpickler *u)
{
    tw_node *root = tw_unpickle(u);
    return !is_pending(root) || interpret(u, root) ? root : NULL;
}
