#include "convert/to_pickle.h"

#include "base/stack.h"
#include "message/view.h"
#include "pickle/buffers.h"
#include "pickle/classes.h"
#include "pickle/writer.h"

/* msgspec's own way to unpickle a Struct: it calls the class with the fields as keywords. */
#define REBUILD "msgspec._utils.rebuild"

typedef struct pickler {
    const tw_schema *schema;
    tw_writer *out;
    tw_path *path;
} pickler;

static bool write_value(const pickler *p, tw_value value);

static bool op(const pickler *p, unsigned opcode)
{
    tw_pickle_op(p->out, opcode);
    return p->out->error->status == TW_OK;
}

static bool write_class(const pickler *p, const tw_type *type)
{
    tw_pickle_global(p->out, tw_detail_of(type)->qualified, tw_detail_of(type)->module_size);
    return true;
}

static bool write_name(const pickler *p, tw_span qualified)
{
    tw_pickle_name(p->out, qualified);
    return true;
}

/* A mark, the items of a container, and the opcode that takes them. */
static bool write_items(const pickler *p, const tw_view *view, unsigned opcode)
{
    tw_pickle_op(p->out, TW_OP_MARK);
    for (tw_cursor c = tw_view_items(view); tw_next(&c);) {
        if (c.field)
            tw_pickle_str(p->out, tw_detail_of(view->type)->fields[c.index].attribute);
        if ((c.key.at && !write_value(p, c.key)) || !write_value(p, c.value))
            return tw_path_cursor(p->path, &c);
    }
    return op(p, opcode);
}

static bool write_dict(const pickler *p, const tw_view *view)
{
    return op(p, TW_OP_EMPTY_DICT) && write_items(p, view, TW_OP_SETITEMS);
}

static bool write_new(const pickler *p)
{
    return op(p, TW_OP_EMPTY_TUPLE) && op(p, TW_OP_NEWOBJ);
}

static bool write_struct(const pickler *p, const tw_view *view)
{
    if (tw_detail_of(view->type)->pickled_by_state)
        return write_class(p, view->type) && write_new(p) && write_dict(p, view) &&
               op(p, TW_OP_BUILD);
    return write_name(p, tw_span_of(REBUILD)) && write_class(p, view->type) &&
           write_dict(p, view) && op(p, TW_OP_TUPLE2) && op(p, TW_OP_REDUCE);
}

static bool write_scalar(const pickler *p, const tw_view *view)
{
    const tw_token *token = &view->token;
    if (view->kind == TW_VALUE_NONE)
        tw_pickle_op(p->out, TW_OP_NONE);
    else if (view->kind == TW_VALUE_BOOL)
        tw_pickle_op(p->out, token->boolean ? TW_OP_NEWTRUE : TW_OP_NEWFALSE);
    else if (view->kind == TW_VALUE_INT && token->negative)
        tw_pickle_int(p->out, token->i);
    else if (view->kind == TW_VALUE_INT)
        tw_pickle_uint(p->out, token->u);
    else if (view->kind == TW_VALUE_BIGINT)
        tw_pickle_bigint(p->out, token->bytes);
    else if (view->kind == TW_VALUE_FLOAT)
        tw_pickle_float(p->out, token->real);
    else if (view->kind == TW_VALUE_STR)
        tw_pickle_str(p->out, token->bytes);
    else if (view->form == TW_FORM_BYTEARRAY)
        tw_pickle_bytearray(p->out, token->bytes);
    else
        tw_pickle_bytes(p->out, token->bytes);
    return p->out->error->status == TW_OK;
}

static TW_NOINLINE bool write_buffer(const pickler *p, const tw_view *view)
{
    tw_buffer buffer;
    return tw_view_buffer(view, &buffer) ? tw_pickle_buffer(p->out, &buffer)
                                         : TW_NO_MEMORY(p->out->error);
}

/* Objects. docs/wire-format.md says what the state of each class is.
 *
 * Whoever loads a pickle imports and calls what it names. So a name that comes from a value must be
 * that of a known class, which is then built only in the way that it is known to be. */

static bool refuse_class(const pickler *p, tw_span name)
{
    return TW_FAIL(p->out->error, TW_ERR_UNSUPPORTED, 0,
                   "refused to write a pickle that names %.*s, which is not among the \"classes\" "
                   "of schema %s",
                   TW_SHOW(name), p->schema->name);
}

static bool refuse_state(const pickler *p, tw_span name)
{
    return TW_FAIL(p->out->error, TW_ERR_UNSUPPORTED, 0, "a %.*s with this state cannot be pickled",
                   TW_SHOW(name));
}

static bool write_known(const pickler *p, const tw_class *class)
{
    tw_pickle_global(p->out, class->qualified, class->module_size);
    return true;
}

/* Whatever is given a class may call it, as a defaultdict does its factory. The constructor of an
 * image, say, opens files. */
static bool write_class_value(const pickler *p, tw_span name)
{
    const tw_type *record = tw_schema_record(p->schema, name);
    const tw_class class = tw_find_class(tw_schema_enum(p->schema, name) ? p->schema : NULL, name);
    if (record)
        return write_class(p, record);
    if (class.as == TW_PICKLED_NEVER || class.as == TW_PICKLED_BY_STATE)
        return TW_FAIL(p->out->error, TW_ERR_UNSUPPORTED, 0,
                       "refused to write a pickle that names %.*s as a value", TW_SHOW(name));
    return write_known(p, &class);
}

/* Adds a part of a state to the object on the stack, if it is there. */
static bool write_part(const pickler *p, const tw_view *state, const char *key, tw_value_kind kind,
                       unsigned opcode)
{
    tw_view part = tw_look(tw_view_item(state, key));
    return part.kind != kind || write_items(p, &part, opcode);
}

static TW_NOINLINE bool write_by_parts(const pickler *p, const tw_class *class,
                                       const tw_view *parts)
{
    const tw_value call = tw_view_item(parts, "call"), kwargs = tw_view_item(parts, "kwargs");
    const tw_value state = tw_view_item(parts, "state");
    const tw_view args = tw_look(call.at ? call : tw_view_item(parts, "new"));
    if (args.kind != TW_VALUE_LIST)
        return refuse_state(p, class->qualified);
    bool made;
    if (kwargs.at && call.at)
        made = write_name(p, tw_span_of(REBUILD)) && write_known(p, class) &&
               write_value(p, kwargs) && op(p, TW_OP_TUPLE2) && op(p, TW_OP_REDUCE);
    else
        made = write_known(p, class) && write_items(p, &args, TW_OP_TUPLE) &&
               (kwargs.at ? write_value(p, kwargs) && op(p, TW_OP_NEWOBJ_EX)
                          : op(p, call.at ? TW_OP_REDUCE : TW_OP_NEWOBJ));
    return made && write_part(p, parts, "appended", TW_VALUE_LIST, TW_OP_APPENDS) &&
           write_part(p, parts, "assigned", TW_VALUE_DICT, TW_OP_SETITEMS) &&
           (!state.at || (write_value(p, state) && op(p, TW_OP_BUILD)));
}

/* A numpy scalar is pickled as its dtype and its bytes. */
static bool write_numpy_scalar(const pickler *p, tw_span name, const tw_token *number)
{
    size_t size = number->family == TW_BOOL ? 1 : tw_item_size(TW_BUFFER_TENSOR, name);
    char kind = number->family == TW_BOOL ? 'b' : (char)tw_short_name(name).data[0];
    if (size == 0 || size > sizeof(uint64_t) || (kind == 'f' && size < sizeof(float)) ||
        (kind == 'f') != (number->family == TW_FLOAT))
        return refuse_state(p, name);
    uint64_t bits = number->family == TW_BOOL ? number->boolean : number->u;
    if (kind == 'f' && size == sizeof(float))
        memcpy(&bits, &(float){(float)number->real}, size);

    const char dtype[] = {size == 1 ? '|' : '<', kind, (char)('0' + size), '\0'};
    write_name(p, tw_span_of("numpy._core.multiarray.scalar"));
    tw_pickle_dtype(p->out, TW_BUFFER_NDARRAY, tw_span_of(dtype));
    tw_pickle_bytes(p->out, (tw_span){(const uint8_t *)&bits, size});
    return op(p, TW_OP_TUPLE2) && op(p, TW_OP_REDUCE);
}

/* The classes that have a state of tokenwire's own, which they would not understand. */
static bool write_unlisted(const pickler *p, tw_span name, const tw_view *state)
{
    tw_span text = state->token.bytes;
    bool is_text = state->kind == TW_VALUE_STR;
    if (is_text && tw_span_is(name, "builtins.type"))
        return write_class_value(p, text);
    if (is_text && tw_span_starts(name, "numpy.dtype"))
        return tw_pickle_dtype(p->out, TW_BUFFER_NDARRAY, text);
    if (is_text && tw_span_is(name, "torch.dtype"))
        return tw_pickle_dtype(p->out, TW_BUFFER_TENSOR, text);
    if (tw_span_starts(name, "numpy.") && tw_short_name(name).size > 0 &&
        state->token.family >= TW_BOOL && state->token.family <= TW_FLOAT)
        return write_numpy_scalar(p, name, &state->token);
    if (tw_span_is(name, "msgspec.UnsetType"))
        return write_name(p, tw_span_of("msgspec.UNSET"));
    return tw_span_among(name, "torch.Tensor numpy.ndarray") ? refuse_state(p, name)
                                                             : refuse_class(p, name);
}

static TW_NOINLINE bool write_object(const pickler *p, const tw_view *view)
{
    const tw_class class = tw_find_class(p->schema, view->name);
    const tw_view state = tw_look(view->inner);
    switch (class.as) {
    case TW_PICKLED_BY_STATE:
        return write_known(p, &class) && write_new(p) &&
               (state.kind == TW_VALUE_NONE || (write_value(p, view->inner) && op(p, TW_OP_BUILD)));
    case TW_PICKLED_BY_PARTS:
        return write_by_parts(p, &class, &state);
    case TW_PICKLED_BY_VALUE:
        return write_known(p, &class) && write_value(p, view->inner) && op(p, TW_OP_TUPLE1) &&
               op(p, TW_OP_REDUCE);
    case TW_PICKLED_BY_ITEMS:
    case TW_PICKLED_BY_TUPLE:
        if (state.kind != TW_VALUE_LIST)
            return refuse_state(p, view->name);
        return write_known(p, &class) && write_items(p, &state, TW_OP_TUPLE) &&
               (class.as == TW_PICKLED_BY_ITEMS || op(p, TW_OP_TUPLE1)) && op(p, TW_OP_REDUCE);
    default:
        return write_unlisted(p, view->name, &state);
    }
}

static bool write_value(const pickler *p, tw_value value)
{
    tw_view view = tw_look(value);
    if (!tw_is_scalar(view.kind) && !tw_check_stack(p->out->error))
        return false;
    switch (view.kind) {
    case TW_VALUE_ABSENT:
        return tw_fail_absent(value, p->out->error);
    case TW_VALUE_LIST:
        return op(p, TW_OP_EMPTY_LIST) &&
               (view.token.count == 0 || write_items(p, &view, TW_OP_APPENDS));
    case TW_VALUE_TUPLE:
        return write_items(p, &view, TW_OP_TUPLE);
    case TW_VALUE_SET:
        if (view.form == TW_FORM_FROZENSET)
            return write_items(p, &view, TW_OP_FROZENSET);
        return op(p, TW_OP_EMPTY_SET) && write_items(p, &view, TW_OP_ADDITEMS);
    case TW_VALUE_DICT:
        return write_dict(p, &view);
    case TW_VALUE_STRUCT:
        return write_struct(p, &view);
    case TW_VALUE_OBJECT:
        return write_object(p, &view);
    case TW_VALUE_ARRAY:
    case TW_VALUE_TENSOR:
    case TW_VALUE_NDARRAY:
        return write_buffer(p, &view);
    default:
        if (!view.type)
            return write_scalar(p, &view);
        return write_class(p, view.type) && write_scalar(p, &view) && op(p, TW_OP_TUPLE1) &&
               op(p, TW_OP_REDUCE);
    }
}

bool tw_value_to_pickle(tw_value value, tw_writer *w, tw_path *path)
{
    const pickler p = {value.message->schema, w, path};
    tw_pickle_begin(w);
    return write_value(&p, value) && op(&p, TW_OP_STOP);
}

void tw_message_to_pickle(tw_message *message, tw_writer *w)
{
    tw_path path = {0};
    if (!tw_value_to_pickle(message->root, w, &path))
        tw_path_blame(&path, tw_message_title(message), false, w->error);
}
