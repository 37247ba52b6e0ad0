/* What a codec core keeps about layouts: its own classes' descriptions, and its peers' mappings. */
#include "codec/core.h"

#include "schema/layout.h"

static bool find_layout(codec_core *self, binding *b)
{
    b->layout = b->record;
    if (b->record || !self->describes)
        return true;
    PyObject *index = PyObject_CallMethod(self->callbacks, "members_of", "(O)", b);
    if (index && index != Py_None)
        b->layout = core_type_at(self, PyLong_AsSsize_t(index));
    Py_XDECREF(index);
    return !PyErr_Occurred();
}

/* Moves what is written into the table, which lives as long as the binding is used. */
static bool keep(codec_core *self, tw_writer *w, tw_span *kept)
{
    bool ok = tw_writer_finish(w) &&
              (tw_types_name(&self->types, tw_written(w), kept) || TW_NO_MEMORY(w->error));
    free(w->start);
    return ok;
}

bool core_describe_anew(codec_core *self, binding *b)
{
    if (!find_layout(self, b))
        return false;
    tw_error error = {0};
    if (b->layout && self->describes) {
        tw_writer w = tw_writer_on_heap(TW_MAX_LAYOUT_SIZE, &error);
        tw_write_layout_entry(&w, &self->types, b->layout, b->wire_name);
        if (keep(self, &w, &b->entry))
            b->description = tw_find_description(b->entry, b->wire_name);
    }
    if (b->record) {
        tw_writer w = tw_writer_on_heap(2 * (size_t)TW_MAX_LAYOUT_SIZE, &error);
        tw_write_described_header(&w, b->record->fingerprint, b->entry, 1 + b->record->count);
        tw_write_str(&w, b->wire_name);
        (void)keep(self, &w, &b->prefix);
    }
    b->is_described = error.status == TW_OK;
    return b->is_described || raise_core_error(self->state->encode_error, &error);
}

static void free_mapping(PyObject *capsule)
{
    tw_mapping_free(PyCapsule_GetPointer(capsule, NULL));
}

PyObject *core_mapping(codec_core *self, binding *b, tw_span description, tw_error *error)
{
    for (unsigned n = 0; n < MAPPINGS_KEPT; n++) {
        const unsigned i = (b->last_mapping + n) % MAPPINGS_KEPT;
        PyObject *kept = self->mappings[i];
        if (kept && tw_mapping_is_of(mapping_in(kept), description, b->layout)) {
            b->last_mapping = i;
            return Py_NewRef(kept);
        }
    }
    tw_mapping *mapping = tw_mapping_new(description, &self->types, b->layout, error);
    PyObject *capsule = mapping ? PyCapsule_New(mapping, NULL, free_mapping) : NULL;
    if (!capsule) {
        tw_mapping_free(mapping);
        return NULL;
    }
    b->last_mapping = self->oldest_mapping++ % MAPPINGS_KEPT;
    Py_XSETREF(self->mappings[b->last_mapping], Py_NewRef(capsule));
    return capsule;
}
