#include "sglang/routers/balancer.h"

#include <inttypes.h>
#include <strings.h>

bool tw_balance_method_named(const char *name, tw_balance_method *method, tw_error *error)
{
    static const char *const names[] = {
        [TW_ROUND_ROBIN] = "round_robin",
        [TW_FOLLOW_BOOTSTRAP_ROOM] = "follow_bootstrap_room",
        [TW_TOTAL_REQUESTS] = "total_requests",
        [TW_TOTAL_TOKENS] = "total_tokens",
    };
    for (*method = 0; *method < TW_COUNT(names); ++*method) {
        if (strcasecmp(name, names[*method]) == 0)
            return true;
    }
    return TW_FAIL(error, TW_ERR_UNSUPPORTED, 0, "the method must be %s, %s, %s or %s, not '%.40s'",
                   names[0], names[1], names[2], names[3], name);
}

void tw_balancer_init(tw_balancer *b, tw_profile profile, tw_balancing settings, tw_rank *ranks,
                      size_t count)
{
    if (settings.launched == 0 || settings.launched > count)
        settings.launched = count;
    if (settings.control_step == 0)
        settings.control_step = 1;
    *b = (tw_balancer){.profile = profile, .settings = settings, .ranks = ranks, .count = count};
    for (size_t i = 0; i < count; i++) {
        bool launched = i < settings.launched;
        ranks[i] = (tw_rank){.enabled = launched, .up = launched, .active = launched};
    }
}

/* Choosing */

static bool takes_requests(const tw_rank *rank)
{
    return rank->active && !rank->draining;
}

/* Turns are counted among the ranks that take requests. One that is down forfeits its turn. */
static bool take_turn(const tw_balancer *b, size_t *turn, size_t *rank, tw_error *error)
{
    size_t takers = 0;
    for (size_t i = 0; i < b->count; i++)
        takers += takes_requests(&b->ranks[i]);

    for (size_t attempt = 0; attempt < takers; attempt++) {
        size_t place = *turn % takers;
        *turn = (place + 1) % takers;
        for (*rank = 0; !takes_requests(&b->ranks[*rank]) || place-- > 0;)
            ++*rank;
        if (b->ranks[*rank].up)
            return true;
    }
    return TW_FAIL(error, TW_ERR_UNSUPPORTED, 0, "no data-parallel rank is active");
}

static bool is_lighter(tw_balance_method method, const tw_load *a, const tw_load *b)
{
    if (method == TW_TOTAL_TOKENS && a->tokens != b->tokens)
        return a->tokens < b->tokens;
    return a->requests < b->requests;
}

static size_t charge_lightest(tw_balancer *b, size_t tokens)
{
    size_t best = 0;
    for (size_t i = 1; i < b->settings.launched; i++) {
        if (is_lighter(b->settings.method, &b->ranks[i].load, &b->ranks[best].load))
            best = i;
    }
    b->ranks[best].load.requests++;
    b->ranks[best].load.tokens += tokens;
    return best;
}

bool tw_balancer_choose(tw_balancer *b, const tw_dispatch *request, size_t *rank, tw_error *error)
{
    if (request->pinned) {
        *rank = (size_t)request->pinned_rank;
        return (*rank < b->count && takes_requests(&b->ranks[*rank])) ||
               TW_FAIL(error, TW_ERR_UNSUPPORTED, 0, "data-parallel rank %" PRId64 " is not active",
                       request->pinned_rank);
    }

    if (b->settings.method == TW_FOLLOW_BOOTSTRAP_ROOM) {
        if (!request->has_room && !b->profile.request_without_room_takes_a_turn)
            return TW_FAIL(error, TW_ERR_MALFORMED, 0,
                           "the request has no bootstrap_room, which follow_bootstrap_room needs");
        if (!request->has_room)
            return take_turn(b, &b->turn, rank, error);
        *rank = request->room % b->count;
    } else if (request->health_check && b->profile.health_checks_take_their_own_turns) {
        return take_turn(b, &b->health_turn, rank, error);
    } else if (b->settings.method == TW_ROUND_ROBIN) {
        return take_turn(b, &b->turn, rank, error);
    } else {
        *rank = charge_lightest(b, request->tokens);
    }
    return !b->ranks[*rank].draining || take_turn(b, &b->turn, rank, error);
}

void tw_balancer_control_ranks(const tw_balancer *b, bool *chosen)
{
    for (size_t i = 0, place = 0; i < b->count; i++)
        chosen[i] = b->ranks[i].active && place++ % b->settings.control_step == 0;
}

/* Reports */

void tw_balancer_report_load(tw_balancer *b, size_t rank, tw_load load)
{
    if (rank < b->settings.launched && load.timestamp != b->ranks[rank].load.timestamp)
        b->ranks[rank].load = load;
}

static void list_active(tw_balancer *b)
{
    for (size_t i = 0; i < b->count; i++)
        b->ranks[i].active = b->ranks[i].enabled && b->ranks[i].up;
}

void tw_balancer_report_status(tw_balancer *b, const bool *up)
{
    bool relists = b->settings.elastic || b->profile.rank_status_always_updates_active_ranks;
    for (size_t i = 0; i < b->count; i++)
        b->ranks[i].up = up[i] && (b->ranks[i].enabled || !relists);
    if (relists)
        list_active(b);
}

void tw_balancer_drain(tw_balancer *b, int64_t size)
{
    int64_t active = 0;
    for (size_t i = 0; i < b->count; i++)
        active += b->ranks[i].active;
    if (!b->profile.retiring_ranks_drain || size >= active)
        return;
    for (size_t i = 0; i < b->count; i++)
        b->ranks[i].draining = b->ranks[i].active && (int64_t)i >= size;
}

void tw_balancer_stop_draining(tw_balancer *b)
{
    for (size_t i = 0; i < b->count; i++)
        b->ranks[i].draining = false;
}

bool tw_balancer_scale(tw_balancer *b, int64_t first, int64_t count, bool joined, tw_error *error)
{
    tw_balancer_stop_draining(b);
    if (first < 0 || count < 0 || count > (int64_t)b->count - first)
        return TW_FAIL(error, TW_ERR_LIMIT, 0,
                       "cannot scale by %" PRId64 " ranks from rank %" PRId64 ": there are %zu",
                       count, first, b->count);
    for (tw_rank *rank = b->ranks + first; rank < b->ranks + first + count; rank++) {
        if (!joined || !rank->enabled)
            rank->enabled = rank->up = joined;
    }
    list_active(b);
    return true;
}
