#include "codec/encoder.h"

#include "codec/encode_run.h"

enum {
    CACHE_LINE = 64,
};

bool encode_fields(encoder *e, const tw_type *record, PyObject *value, bool with_names)
{
    const binding *b = binding_of(record);
    step s;
    if (!encoder_enter(e, &s, record, record->count))
        return false;
    /* Slots are laid out by name, so the fields are read in no order that the hardware foresees. */
    for (Py_ssize_t offset = CACHE_LINE; offset < b->cls->tp_basicsize; offset += CACHE_LINE)
        __builtin_prefetch((char *)value + offset);
    bool ok = true;
    for (size_t i = 0; ok && i < record->count; i++) {
        if (b->slots && with_names)
            i = pack_fields(&e->out.pos, e->out.end, b, value, i, record->count, true);
        else if (b->slots)
            i = pack_fields(&e->out.pos, e->out.end, b, value, i, record->count, false);
        if (i == record->count)
            break;
        if (with_names)
            write_short_text(e, record->members[i].name);

        const tw_member *member = &record->members[i];
        s.index = (Py_ssize_t)i;
        PyObject *field = get_field(b, value, i);
        ok = field ? encode_value(e, member->type, field) : !!walk_fail_from_callback(&e->walk);
        Py_XDECREF(field);
    }
    walk_leave(&e->walk);
    return ok;
}

/* Returns 1 if every key is a field, with their number in `*count`; 0; or -1 on an error. */
static int has_only_fields(const binding *b, PyObject *attributes, Py_ssize_t *count)
{
    const Py_ssize_t fields = PyTuple_GET_SIZE(b->fields);
    Py_ssize_t position = 0;
    for (PyObject *key; PyDict_Next(attributes, &position, &key, NULL);) {
        int found = *count < fields && key == PyTuple_GET_ITEM(b->fields, *count);
        if (!found && PyUnicode_CheckExact(key)) {
            /* A call of Box[int] leaves this behind, for the sake of type checkers. */
            if (PyUnicode_CompareWithASCIIString(key, "__orig_class__") == 0)
                continue;
            found = PySequence_Contains(b->fields, key);
        }
        if (found <= 0)
            return found;
        ++*count;
    }
    return 1;
}

int is_just_its_fields(const binding *b, PyObject *record)
{
    if (!b->to_state)
        return 1;
    if (!b->other_slots || b->record->has_own_state)
        return 0;
    const Py_ssize_t fields = PyTuple_GET_SIZE(b->fields);
    Py_ssize_t set = 0;
    int result = 1;
    if (b->cls->tp_dictoffset) {
        PyObject *attributes = PyObject_GenericGetDict(record, NULL);
        result = attributes ? has_only_fields(b, attributes, &set) : -1;
        Py_XDECREF(attributes);
    }
    for (Py_ssize_t i = 0; result > 0 && set < fields && i < fields; i++)
        result = b->slots ? *slot_at(record, &b->slots[i]) != NULL
                          : PyObject_HasAttr(record, PyTuple_GET_ITEM(b->fields, i));
    for (Py_ssize_t i = 0; result > 0 && i < PyTuple_GET_SIZE(b->other_slots); i++)
        result = !PyObject_HasAttr(record, PyTuple_GET_ITEM(b->other_slots, i));
    return result;
}

bool encode_record(encoder *e, const tw_type *record, PyObject *value)
{
    const tw_span head = binding_of(record)->head;
    const bool tagged = record->tag.size > 0;
    if (head.size > 0) {
        if (tw_reserve(&e->out, head.size))
            e->out.pos = copy_bytes(e->out.pos, head);
        return encode_fields(e, record, value, false);
    }
    tw_write_length(&e->out, record->as_map ? TW_MAP : TW_ARRAY, record->count + tagged);
    if (tagged && record->as_map)
        write_short_text(e, record->tag_field);
    if (tagged)
        write_short_text(e, record->tag);
    return encode_fields(e, record, value, record->as_map);
}
