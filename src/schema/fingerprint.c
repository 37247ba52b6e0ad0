#include "schema/fingerprint.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "wire/native.h"

/* 64-bit FNV-1a */
#define HASH_START UINT64_C(0xcbf29ce484222325)
#define HASH_PRIME UINT64_C(0x100000001b3)

/* The records met so far, each once. */
typedef struct walk {
    bool *met; /* by index in the table */
    const tw_type **records;
    size_t count;
} walk;

static uint64_t add_bytes(uint64_t hash, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ bytes[i]) * HASH_PRIME;
    return hash;
}

static uint64_t add_number(uint64_t hash, uint64_t number)
{
    return add_bytes(hash, (const uint8_t *)&number, sizeof number);
}

static uint64_t add_text(uint64_t hash, tw_span text)
{
    return add_bytes(add_number(hash, text.size), text.data, text.size);
}

static void meet(walk *w, const tw_type *record)
{
    if (!w->met[record->index]) {
        w->met[record->index] = true;
        w->records[w->count++] = record;
    }
}

/* Stops at records, which keeps recursive types finite. */
static uint64_t hash_type(walk *w, const tw_type *type)
{
    type = tw_wire_type(type);
    uint64_t hash = add_text(add_number(HASH_START, type->kind), type->name);
    if (type->kind == TW_KIND_RECORD) {
        meet(w, type);
        return hash;
    }
    /* Python does not keep the order of a union's choices, so a sum hides it. */
    bool ordered = type->kind == TW_KIND_FIXED_TUPLE || type->kind == TW_KIND_DICT;
    uint64_t sum = 0;
    for (size_t i = 0; i < type->count; i++) {
        uint64_t member = hash_type(w, type->members[i].type);
        if (ordered)
            hash = add_number(hash, member);
        else
            sum += member;
    }
    return add_number(hash, sum);
}

static uint64_t hash_layout(walk *w, const tw_type *record)
{
    uint64_t hash = add_number(add_text(HASH_START, record->name), record->as_map);
    hash = add_text(add_text(hash, record->tag), record->tag_field);
    for (size_t i = 0; i < record->count; i++) {
        const tw_member *field = &record->members[i];
        hash = add_number(add_text(hash, field->name), hash_type(w, field->type));
    }
    return hash;
}

bool tw_fingerprint(const tw_types *types, const tw_type *record, uint64_t *fingerprint)
{
    walk w = {calloc(types->count, sizeof(bool)), calloc(types->count, sizeof(tw_type *)), 0};
    bool ok = w.met && w.records;
    if (ok) {
        meet(&w, record);
        uint64_t own = hash_layout(&w, record), others = 0;
        for (size_t i = 1; i < w.count; i++)
            others += hash_layout(&w, w.records[i]);
        uint64_t hash = add_number(own, others);
        hash = (hash ^ hash >> 48) & TW_FINGERPRINT_MASK;
        *fingerprint = hash ? hash : 1;
    }
    free(w.met);
    free(w.records);
    return ok;
}

bool tw_check_layout(const tw_type *record, size_t count, uint64_t fingerprint, const char *schema,
                     size_t offset, tw_error *error)
{
    if (count == record->count && (!fingerprint || fingerprint == record->fingerprint))
        return true;
    char theirs[40] = "", ours[40] = "";
    if (fingerprint) {
        (void)snprintf(theirs, sizeof theirs, " and fingerprint %012" PRIx64, fingerprint);
        (void)snprintf(ours, sizeof ours, " and fingerprint %012" PRIx64, record->fingerprint);
    }
    return TW_FAIL(
        error, TW_ERR_SCHEMA, offset,
        "the layouts differ: the sender's %s has %zu fields%s, and %s%s has %zu fields%s",
        record->name.data, count, theirs, schema ? "that of schema " : "ours", schema ? schema : "",
        record->count, ours);
}
