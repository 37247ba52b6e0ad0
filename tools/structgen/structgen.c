#include "structgen/structgen.h"

#include <inttypes.h>
#include <tokenwire/structs.h>

#include "schema/schema.h"
#include "structgen/names.h"

/* The caller checks the stream once, at the end. */
#define EMIT(g, ...) ((void)fprintf((g)->out, __VA_ARGS__))

typedef struct generator {
    const tw_schema *const *schemas;
    size_t count;
    const char *prefix;
    FILE *out;
} generator;

/* A field, as all the schemas together have it. */
typedef struct member {
    const tw_field *field; /* in the newest that has it */
    tw_slot_kind kind;
    const char *nested; /* the type of a TW_SLOT_STRUCT */
} member;

typedef void type_fn(const generator *g, const char *type);
typedef void member_fn(const generator *g, const char *type, const member *m);

static const struct {
    const char *constant, *c_type;
} slots[] = {
    [TW_SLOT_VALUE] = {"TW_SLOT_VALUE", "tw_value"},
    [TW_SLOT_BOOL] = {"TW_SLOT_BOOL", "tw_opt_bool"},
    [TW_SLOT_INT] = {"TW_SLOT_INT", "tw_opt_int"},
    [TW_SLOT_FLOAT] = {"TW_SLOT_FLOAT", "tw_opt_float"},
    [TW_SLOT_STR] = {"TW_SLOT_STR", "tw_opt_str"},
    [TW_SLOT_TOKENS] = {"TW_SLOT_TOKENS", "tw_opt_tokens"},
    [TW_SLOT_STRUCT] = {"TW_SLOT_STRUCT", NULL},
};

/* Merging the schemas */

/* The one kind that a type has besides None, if it has only one. */
static const tw_type *essence_of(const tw_type *type)
{
    if (type->kind == TW_KIND_UNION && type->count == 2 && tw_has_option(type, TW_KIND_NIL))
        type = type->members[type->members[0].type->kind == TW_KIND_NIL].type;
    bool has_choices = type->kind == TW_KIND_ENUM || type->kind == TW_KIND_LITERAL;
    return has_choices && type->count == 1 ? type->members[0].type : type;
}

static member member_of(const tw_type *record, size_t index)
{
    static const tw_slot_kind kinds[TW_KIND_COUNT] = {
        [TW_KIND_BOOL] = TW_SLOT_BOOL,    [TW_KIND_INT] = TW_SLOT_INT,
        [TW_KIND_FLOAT] = TW_SLOT_FLOAT,  [TW_KIND_STR] = TW_SLOT_STR,
        [TW_KIND_ARRAY] = TW_SLOT_TOKENS, [TW_KIND_RECORD] = TW_SLOT_STRUCT,
    };
    const tw_type *type = essence_of(record->members[index].type);
    return (member){tw_type_field(record, index), kinds[type->kind], tw_type_name(type)};
}

/* Whether a schema has the field, and if so its member there. */
static bool find_member(const tw_schema *schema, const char *type, const char *field, member *m)
{
    const tw_type *record = tw_schema_find(schema, type);
    size_t index = record ? tw_field_index(record, tw_span_of(field), 0) : 0;
    if (!record || index == record->count)
        return false;
    *m = member_of(record, index);
    return true;
}

/* False if a schema after `newest` has the field too. */
static bool merge(const generator *g, const char *type, size_t newest, member *m)
{
    for (size_t s = 0; s < g->count; s++) {
        member other;
        if (!find_member(g->schemas[s], type, m->field->name, &other))
            continue;
        if (s > newest)
            return false;
        if (other.kind != m->kind ||
            (m->kind == TW_SLOT_STRUCT && strcmp(other.nested, m->nested) != 0))
            m->kind = TW_SLOT_VALUE;
    }
    return true;
}

/* Returns how many there are. */
static size_t each_member(const generator *g, const char *type, member_fn *visit)
{
    size_t count = 0;
    for (size_t s = g->count; s > 0; s--) {
        const tw_type *record = tw_schema_find(g->schemas[s - 1], type);
        for (size_t i = 0; record && i < record->count; i++) {
            member m = member_of(record, i);
            if (merge(g, type, s - 1, &m)) {
                visit(g, type, &m);
                count++;
            }
        }
    }
    return count;
}

/* The type that stands for all that have this name. */
static const tw_type *newest_record(const generator *g, const char *name)
{
    const tw_type *record = NULL;
    for (size_t s = g->count; !record && s > 0; s--)
        record = tw_schema_find(g->schemas[s - 1], name);
    return record;
}

static void each_type(const generator *g, type_fn *visit)
{
    for (size_t s = g->count; s > 0; s--) {
        const tw_schema *schema = g->schemas[s - 1];
        for (size_t i = 0; i < schema->record_count; i++) {
            const char *name = tw_type_name(schema->records[i]);
            if (newest_record(g, name) == schema->records[i])
                visit(g, name);
        }
    }
}

/* Writing */

/* Text from a schema, which must not end the string or the comment that it is in. */
static void emit_text(const generator *g, const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c > '~' || strchr("\"\\*?", *c))
            EMIT(g, "\\%03o", *c);
        else
            EMIT(g, "%c", *c);
    }
}

static void emit_declaration(const generator *g, const char *type)
{
    const tw_identifier name = tw_snake_case(g->prefix, type);
    EMIT(g, "typedef struct %s %s;\n", name.text, name.text);
    EMIT(g, "static inline const tw_layout *%s_layout(void);\n", name.text);
}

static void emit_member(const generator *g, const char *type, const member *m)
{
    const tw_identifier name = tw_member_name(m->field->name);
    if (m->kind == TW_SLOT_STRUCT) {
        const tw_identifier nested = tw_snake_case(g->prefix, m->nested);
        EMIT(g, "    const %s *%s; /* ", nested.text, name.text);
    } else {
        EMIT(g, "    %s %s; /* ", slots[m->kind].c_type, name.text);
    }
    emit_text(g, m->field->annotation);
    EMIT(g, "%s", m->field->required ? "; required" : "");

    size_t holders = 0;
    member other;
    for (size_t s = 0; s < g->count; s++)
        holders += find_member(g->schemas[s], type, m->field->name, &other);
    for (size_t s = 0, listed = 0; holders < g->count && s < g->count; s++) {
        if (find_member(g->schemas[s], type, m->field->name, &other)) {
            EMIT(g, "%s", listed++ ? ", " : "; only in ");
            emit_text(g, g->schemas[s]->name);
        }
    }
    EMIT(g, " */\n");
}

static void emit_slot(const generator *g, const char *type, const member *m)
{
    const tw_identifier name = tw_snake_case(g->prefix, type);
    const tw_identifier field = tw_member_name(m->field->name);
    const tw_identifier nested = tw_snake_case(g->prefix, m->nested);
    bool is_nested = m->kind == TW_SLOT_STRUCT;
    EMIT(g, "        {\"");
    emit_text(g, m->field->name);
    EMIT(g, "\", %s, offsetof(%s, %s), %s%s},\n", slots[m->kind].constant, name.text, field.text,
         is_nested ? nested.text : "NULL", is_nested ? "_layout" : "");
}

static void emit_struct(const generator *g, const char *type)
{
    const tw_identifier name = tw_snake_case(g->prefix, type);
    EMIT(g, "\nstruct %s {\n", name.text);
    if (each_member(g, type, emit_member) == 0)
        EMIT(g, "    char unused;\n");
    EMIT(g, "};\n");
}

static void emit_functions(const generator *g, const char *type)
{
    const tw_identifier identifier = tw_snake_case(g->prefix, type);
    const char *name = identifier.text;
    EMIT(g, "\nstatic inline const tw_layout *%s_layout(void)\n{\n", name);
    EMIT(g, "    static const tw_slot slots[] = {\n");
    size_t count = each_member(g, type, emit_slot);
    if (count == 0)
        EMIT(g, "        {\"\", TW_SLOT_VALUE, 0, NULL},\n");
    EMIT(g, "    };\n    static const tw_layout layout = {\"");
    emit_text(g, type);
    EMIT(g, "\", sizeof(%s), slots, %zu};\n    return &layout;\n}\n", name, count);

    EMIT(g,
         "\nstatic inline bool %1$s_read(tw_value value, %1$s *out)\n{\n"
         "    return tw_struct_read(%1$s_layout(), value, out);\n}\n"
         "\nstatic inline void %1$s_put(tw_builder *builder, const %1$s *in)\n{\n"
         "    tw_struct_put(%1$s_layout(), builder, in);\n}\n"
         "\nstatic inline tw_message *%1$s_build(const tw_schema *schema, const %1$s *in, "
         "tw_error *error)\n{\n"
         "    return tw_struct_build(%1$s_layout(), schema, in, error);\n}\n",
         name);
}

/* Several schemas, and several classes in one, may have the same member. The newest wins. */
static void emit_enum(const generator *g, const tw_type *type)
{
    const tw_identifier owner = tw_snake_case(g->prefix, tw_type_name(type));
    const tw_identifier head = tw_upper_case(owner.text);
    for (size_t i = 0; i < type->choice_count; i++) {
        const tw_choice *choice = &type->choices[i];
        const tw_identifier tail = tw_upper_case(choice->name);
        if (choice->value.family != TW_INT && choice->value.family != TW_STR)
            continue;
        EMIT(g, "#ifndef %1$s_%2$s\n#define %1$s_%2$s ", head.text, tail.text);
        if (choice->value.family == TW_INT) {
            EMIT(g, "(%" PRId64 ")", choice->value.i);
        } else {
            EMIT(g, "\"");
            emit_text(g, (const char *)choice->value.bytes.data);
            EMIT(g, "\"");
        }
        EMIT(g, "\n#endif\n");
    }
}

void tw_generate_structs(const tw_schema *const *schemas, size_t count, const char *prefix,
                         FILE *out)
{
    const generator g = {schemas, count, prefix, out};
    const tw_identifier guard = tw_upper_case(prefix);
    EMIT(&g, "/* Generated by tokenwire from the schemas of:");
    for (size_t s = 0; s < count; s++) {
        EMIT(&g, " ");
        emit_text(&g, schemas[s]->name);
    }
    EMIT(&g,
         "\n *\n * Each struct has _read, _put and _build functions. <tokenwire/structs.h> "
         "describes them. */\n"
         "#ifndef %1$s_GENERATED_STRUCTS_H\n#define %1$s_GENERATED_STRUCTS_H\n\n"
         "#include <tokenwire/structs.h>\n\n",
         guard.text);

    for (size_t s = count; s > 0; s--) {
        for (size_t i = 0; i < schemas[s - 1]->enum_count; i++)
            emit_enum(&g, schemas[s - 1]->enums[i]);
    }
    EMIT(&g, "\n");
    each_type(&g, emit_declaration);
    each_type(&g, emit_struct);
    each_type(&g, emit_functions);
    EMIT(&g, "\n#endif\n");
}
