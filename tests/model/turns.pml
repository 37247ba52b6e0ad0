/* A model of src/transport/link/sender.c with two receivers, for spin.
 *
 * The steady receiver takes jobs for as long as there are any. The flaky one may hang or be killed
 * at any point, also while it asks or holds the turn. spin checks that each job is received at most
 * once, that each receiver gets its jobs in order, and that in the end all are received.
 *
 * The sender is one process here, since its owner and the watcher work under one lock. Each access
 * to a word that it shares with the steady receiver is a step of its own. The flaky one runs the
 * same code in C, so it takes larger steps. The C makes turns longer and longer for receivers that
 * keep missing them, so the steady receiver is late only once.
 *
 * Each of these definitions puts in a fault that spin must find:
 *   NO_SECOND_LOOK   the sender waits for a request without looking for one again
 *   NO_ALARM         a turn has no deadline
 *   PLAIN_REVOKE     the sender revokes by a load and a store */
#define JOBS 3
#define ROOM 9 /* in a pipe, for all the jobs that are ever written to it */
#define STEADY 0
#define FLAKY 1
#define NONE 2

typedef Pipe {
    byte job[ROOM];
    byte written, claimed;
    bool reader_sleeps, writer_sleeps, waits_for_claims
}
Pipe pipe[2];
bool bell; /* the steady receiver's */
bool call; /* of either */
bool has_hung_up;
bool is_received[JOBS];

inline wake(sleeps, edge) {
    atomic { if :: sleeps -> sleeps = false; edge = true :: else fi }
}

/* The sender. Its queue is the jobs from `next` up to `sent`. */

inline await_call(which, for_claims) {
    atomic { pipe[which].waits_for_claims = for_claims; pipe[which].writer_sleeps = true }
}

inline find_asker() {
    atomic {
        if
        :: holder == FLAKY || is_gone -> asker = NONE
        :: else ->
            if
            :: pipe[FLAKY].reader_sleeps -> asker = FLAKY
            :: else -> await_call(FLAKY, false); asker = NONE
            fi
        fi
    };
    if
    :: asker != NONE || holder == STEADY
    :: else ->
        if
        :: pipe[STEADY].reader_sleeps -> asker = STEADY
        :: else ->
            await_call(STEADY, false);
#ifndef NO_SECOND_LOOK
            asker = (pipe[STEADY].reader_sleeps -> STEADY : NONE)
#endif
        fi
    fi
}

inline take_back() {
#ifdef PLAIN_REVOKE
    first = pipe[holder].claimed;
#endif
    atomic {
#ifndef PLAIN_REVOKE
        first = pipe[holder].claimed;
#endif
        pipe[holder].claimed = pipe[holder].written;
        next = next - (pipe[holder].written - first);
        was_late = was_late || holder == STEADY;
        holder = NONE;
        first = 0
    }
}

inline give_job() {
    pipe[holder].job[pipe[holder].written] = next;
    pipe[holder].written++;
    next++
}

/* The flaky receiver asks for two jobs at a time. */
inline start_turn() {
    atomic {
        holder = asker;
        is_late = false;
        give_job();
        if
        :: holder == FLAKY && next < sent -> give_job(); pipe[FLAKY].reader_sleeps = false
        :: holder == FLAKY && next == sent -> pipe[FLAKY].reader_sleeps = false
        :: else
        fi
    };
    if :: holder == STEADY -> wake(pipe[STEADY].reader_sleeps, bell) :: else fi
}

inline deal() {
    do
    :: holder != NONE ->
        if :: next < sent -> await_call(holder, true) :: else fi;
        if
        :: atomic { pipe[holder].claimed == pipe[holder].written -> holder = NONE }
        :: pipe[holder].claimed != pipe[holder].written && is_late ->
            find_asker();
            if :: asker != NONE -> take_back() :: else -> break fi
        :: pipe[holder].claimed != pipe[holder].written && !is_late ->
#ifndef NO_ALARM
            has_alarm = true;
#endif
            break
        fi
    :: holder == NONE && next == sent -> break
    :: holder == NONE && next < sent ->
        find_asker();
        if :: asker != NONE -> start_turn() :: else -> break fi
    od;
    asker = NONE
}

active proctype sender() {
    byte next, sent, holder = NONE, asker = NONE, first;
    bool is_gone, is_late, has_alarm, was_late;
end:
    do
    :: if
       :: atomic { sent < JOBS -> sent++ }
       :: atomic { call -> call = false }
       :: atomic { has_alarm && !(holder == STEADY && was_late) -> has_alarm = false; is_late = true }
       :: has_hung_up && !is_gone ->
            is_gone = true;
            if :: holder == FLAKY -> take_back() :: else fi
       fi;
       deal()
    od
}

/* The receivers */

inline claim(me) {
    atomic {
        is_mine = pipe[me].claimed == frame;
        if
        :: is_mine ->
            pipe[me].claimed++;
            assert(!is_received[pipe[me].job[frame]] && pipe[me].job[frame] >= least);
            least = pipe[me].job[frame];
            is_received[least] = true
        :: else
        fi;
        pipe[me].job[frame] = 0;
        frame++
    };
    if
    :: is_mine ->
        atomic { is_mine = false; pipe[me].reader_sleeps = false };
        atomic {
            if
            :: pipe[me].waits_for_claims && frame == pipe[me].written ->
                wake(pipe[me].writer_sleeps, call)
            :: else
            fi
        }
    :: else
    fi
}

active proctype steady() {
    byte frame, least;
    bool is_mine;
    do
    :: pipe[STEADY].written != frame -> claim(STEADY)
    :: else ->
        pipe[STEADY].reader_sleeps = true;
        wake(pipe[STEADY].writer_sleeps, call);
        if
        :: pipe[STEADY].written != frame
        :: else ->
end:        atomic { bell -> bell = false }
        fi
    od
}

active proctype flaky() {
    byte frame, least, requests;
    bool is_mine;
    do
    :: atomic { pipe[FLAKY].written != frame -> claim(FLAKY) }
    :: atomic {
            pipe[FLAKY].written == frame && !pipe[FLAKY].reader_sleeps && requests < 2 ->
            requests++;
            pipe[FLAKY].reader_sleeps = true;
            wake(pipe[FLAKY].writer_sleeps, call)
       }
    :: atomic {
            if :: has_hung_up = true :: skip /* it only hangs */ fi;
            frame = 0; least = 0; requests = 0;
            break
       }
    od
}

active proctype judge() {
    timeout -> assert(is_received[0] && is_received[1] && is_received[2])
}
