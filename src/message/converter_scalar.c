#include "message/converter.h"

static void write_scalar(tw_writer *w, const tw_view *view)
{
    if (view->form == TW_FORM_NONE)
        tw_write_token(w, &view->token);
    else
        tw_write_bytes_form(w, view->form, view->token.bytes);
}

static bool is_whole(double value)
{
    const double exact = 0x1p53; /* beyond it, a float may have been rounded */
    return value >= -exact && value <= exact && value == (double)(int64_t)value;
}

/* The same number in the family that the type has, if it lacks the number's own. */
static tw_token as_declared(const tw_converter *c, const tw_type *type, tw_token token,
                            bool retyped)
{
    bool stock = c->mode == TW_CONVERT_STOCK;
    if (type->open || type->owner[token.family])
        return token;
    if (token.family == TW_INT && type->owner[TW_FLOAT] && retyped)
        return (tw_token){TW_FLOAT, .real = token.negative ? (double)token.i : (double)token.u};
    if (token.family == TW_FLOAT && type->owner[TW_INT] && is_whole(token.real))
        return (tw_token){TW_INT, .negative = token.real < 0, .i = (int64_t)token.real};
    /* Pickle mode lets these through, and a stock peer would stop at them. */
    if (stock && token.family == TW_INT && type->owner[TW_BOOL] && token.u <= 1)
        return (tw_token){TW_BOOL, .boolean = token.u == 1};
    if (stock && token.family == TW_BOOL && type->owner[TW_INT])
        return (tw_token){TW_INT, .u = token.boolean};
    return token;
}

static bool fits(const tw_converter *c, const tw_type *type, const tw_token *token)
{
    const tw_type *owner = type->owner[token->family];
    if (!owner)
        return tw_convert_admits(c, type, token);
    return owner->kind != TW_KIND_ENUM || tw_is_choice(owner, token);
}

static bool refuse(tw_converter *c, const tw_type *type, const tw_view *view)
{
    bool has_choices = tw_has_option(type, TW_KIND_ENUM) || tw_has_option(type, TW_KIND_LITERAL);
    if (has_choices && view->kind != TW_VALUE_NONE)
        return tw_fail_mismatch(c->out->error, 0, type, tw_span_of("another value"));
    return tw_convert_mismatch(c, type, view);
}

static bool write_fitted(tw_converter *c, const tw_type *type, tw_view view, bool retyped)
{
    if (view.kind == TW_VALUE_BIGINT) {
        if (!type->open && !(type->plain & TW_BIT(TW_INT)))
            return refuse(c, type, &view);
    } else {
        view.token = as_declared(c, type, view.token, retyped);
        if (!fits(c, type, &view.token))
            return refuse(c, type, &view);
    }
    if (c->mode == TW_CONVERT_STOCK && view.form == TW_FORM_BYTEARRAY)
        view.form = TW_FORM_NONE;
    if (c->mode == TW_CONVERT_STOCK && view.form != TW_FORM_NONE)
        return tw_not_for_stock(c, view.form == TW_FORM_TEXT ? tw_span_of("a lone surrogate")
                                                             : tw_view_title(&view));
    write_scalar(c->out, &view);
    return true;
}

bool tw_convert_scalar(tw_converter *c, const tw_type *type, const tw_view *view, tw_span member_of,
                       bool retyped)
{
    const tw_type *owner = view->form ? NULL : type->owner[view->token.family];
    bool owner_is_enum = owner && owner->kind == TW_KIND_ENUM;
    if (member_of.size > 0 && owner_is_enum && owner == tw_named_option(type, member_of) &&
        tw_is_choice(owner, &view->token)) {
        tw_write_token(c->out, &view->token);
        return true;
    }

    bool keeps_class = member_of.size > 0 && c->mode != TW_CONVERT_STOCK &&
                       (!tw_must_fit(c) || type->open || tw_has_option(type, TW_KIND_CLASS) ||
                        (!owner && tw_named_option(type, member_of)));
    if (keeps_class) {
        tw_write_object(c->out, member_of);
    } else if (tw_must_fit(c)) {
        return write_fitted(c, type, *view, retyped);
    } else if (owner_is_enum) {
        tw_write_form(c->out, TW_FORM_ANY, 1);
    } else if (!owner && !retyped && view->kind == TW_VALUE_INT && type->owner[TW_FLOAT] &&
               tw_is_stock(view->inner.message)) {
        return write_fitted(c, type, *view, true); /* Python reads it as a float */
    }
    write_scalar(c->out, view);
    return true;
}
