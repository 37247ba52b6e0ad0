#include "schema/type.h"

#include "schema/describe.h"
#include "support.h"

#define OF(...)                                                                                    \
    (tw_type *[])                                                                                  \
    {                                                                                              \
        __VA_ARGS__, NULL                                                                          \
    }

static tw_types types;

static tw_type *add(tw_kind kind, tw_type *const *members)
{
    size_t count = 0;
    while (members && members[count])
        count++;
    tw_type *type = tw_types_add(&types, kind, count);
    for (size_t i = 0; i < count; i++)
        type->members[i] = (tw_member){members[i], .name = SPAN("field")};
    return type;
}

static tw_type *leaf(tw_kind kind)
{
    return add(kind, NULL);
}

static tw_type *record(const char *name, bool tagged, tw_type *const *fields)
{
    tw_type *type = add(TW_KIND_RECORD, fields);
    assert_true(tw_types_name(&types, tw_span_of(name), &type->name));
    if (tagged)
        type->tag = type->name;
    return type;
}

static void seal(void)
{
    assert_true(tw_types_seal(&types, &(tw_error){0}));
}

TEST(each_family_of_a_union_has_the_one_member_that_writes_it)
{
    tw_type *set = add(TW_KIND_SET, OF(leaf(TW_KIND_INT)));
    tw_type *level = add(TW_KIND_ENUM, OF(leaf(TW_KIND_INT)));
    tw_type *choice = add(TW_KIND_UNION, OF(leaf(TW_KIND_NIL), set, level, leaf(TW_KIND_STR)));
    seal();
    assert_ptr_equal(choice->owner[TW_ARRAY], set);
    assert_ptr_equal(choice->owner[TW_INT], level);
    assert_null(choice->owner[TW_MAP]);
    assert_int_equal(choice->plain, TW_BIT(TW_NIL) | TW_BIT(TW_STR));
    assert_false(choice->open);
    tw_types_reset(&types);
}

TEST(rivals_for_a_family_own_it_only_if_tags_tell_them_apart)
{
    tw_type *cat = record("Cat", true, NULL), *dog = record("Dog", true, NULL);
    tw_type *tagged = add(TW_KIND_UNION, OF(cat, dog));
    tw_type *mixed = add(TW_KIND_UNION, OF(cat, record("Bare", false, NULL)));
    tw_type *twins = add(TW_KIND_UNION, OF(cat, record("Cat", true, NULL)));
    seal();
    assert_ptr_equal(tagged->owner[TW_ARRAY], tagged);
    assert_ptr_equal(tw_union_find_tag(tagged, SPAN("Dog")), dog);
    assert_null(tw_union_find_tag(tagged, SPAN("Do")));
    assert_null(mixed->owner[TW_ARRAY]);
    assert_null(twins->owner[TW_ARRAY]);
    tw_types_reset(&types);
}

TEST(a_fingerprint_sees_nested_fields_but_not_the_order_of_a_union)
{
    tw_type *integer = leaf(TW_KIND_INT), *text = leaf(TW_KIND_STR);
    tw_type *inners[] = {
        record("Inner", false, OF(add(TW_KIND_UNION, OF(integer, text)))),
        record("Inner", false, OF(add(TW_KIND_UNION, OF(text, integer)))),
        record("Inner", false, OF(add(TW_KIND_DICT, OF(integer, text)))),
        record("Inner", false, OF(add(TW_KIND_DICT, OF(text, integer)))),
    };
    uint64_t prints[TW_COUNT(inners)];
    for (size_t i = 0; i < TW_COUNT(inners); i++) {
        tw_type *outer = record("Outer", true, OF(inners[i], inners[i]));
        outer->members[1].type = outer;
        seal();
        prints[i] = outer->fingerprint;
    }
    assert_int_equal(prints[0], prints[1]);
    assert_int_not_equal(prints[0], prints[2]);
    assert_int_not_equal(prints[2], prints[3]);
    tw_types_reset(&types);
}

static void assert_refused(tw_status status, const char *words)
{
    tw_error error = {0};
    assert_false(tw_types_seal(&types, &error));
    assert_error(error, status, words);
    tw_types_reset(&types);
}

TEST(a_table_that_could_not_be_walked_is_refused)
{
    leaf(TW_KIND_LIST);
    assert_refused(TW_ERR_MALFORMED, "a list type cannot have 0 members");
    tw_types_add(&types, TW_KIND_LIST, 1);
    assert_refused(TW_ERR_MALFORMED, "lacks member 0");
    add(TW_KIND_UNION, OF(leaf(TW_KIND_UNION)));
    assert_refused(TW_ERR_MALFORMED, "cannot have a union member");
    tw_type *endless = tw_types_add(&types, TW_KIND_LIST, 1);
    endless->members[0].type = endless;
    assert_refused(TW_ERR_LIMIT, "without passing through a record");
}

TEST(a_type_is_described_as_python_writes_it_and_cut_if_long)
{
    tw_type *pair =
        add(TW_KIND_DICT, OF(leaf(TW_KIND_STR), add(TW_KIND_TUPLE, OF(record("R", false, NULL)))));
    tw_description text = tw_describe(add(TW_KIND_UNION, OF(pair, leaf(TW_KIND_NIL))));
    assert_string_equal(text.text, "dict[str, tuple[R, ...]] | None");

    for (int i = 0; i < 4; i++)
        pair = add(TW_KIND_FIXED_TUPLE, OF(pair, pair));
    text = tw_describe(pair);
    assert_string_equal(text.text + sizeof text.text - sizeof "...", "...");
    tw_types_reset(&types);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_family_of_a_union_has_the_one_member_that_writes_it),
        cmocka_unit_test(rivals_for_a_family_own_it_only_if_tags_tell_them_apart),
        cmocka_unit_test(a_fingerprint_sees_nested_fields_but_not_the_order_of_a_union),
        cmocka_unit_test(a_table_that_could_not_be_walked_is_refused),
        cmocka_unit_test(a_type_is_described_as_python_writes_it_and_cut_if_long),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
