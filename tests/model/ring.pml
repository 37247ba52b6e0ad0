/* A model of src/shm/ring.c, and of how a pipe claims and sleeps on it, for spin.
 *
 * Each statement touches one shared word, as each access in the C is sequentially consistent. The
 * bell and the call are edges: ringing sets one, and collecting events clears it. spin checks that
 * each frame goes to the reader or back to the writer and never to both, that the reader gets the
 * right bytes in order, and that no side sleeps for good while the other has something for it.
 *
 * Each of these definitions puts in a fault that spin must find:
 *   NO_SECOND_LOOK   a side sleeps without looking again
 *   LATE_COLLECT     the reader collects events between asking for the bell and sleeping
 *   NOTES_FIRST      the reader looks for a new segment before it looks for a frame
 *   PLAIN_CLAIM      the reader claims by a load and a store
 *   EARLY_REUSE      the writer takes the room of a frame that is claimed and not released */
#define FRAMES 5
#define SLOTS 2 /* in the first segment; the second has room for all */
#define LIMIT 3 /* on unclaimed frames */
#define NONE 255

byte small[SLOTS] = NONE, large[FRAMES] = NONE;
byte large_from = NONE; /* the note that hands over the second segment */
byte written, claimed, released, wake_at;
bool reader_sleeps, writer_sleeps, bell, call;
byte takers[FRAMES]; /* not in the C: how many sides have taken each frame */

inline wake(sleeps, edge) {
    if
    :: sleeps ->
        atomic { was_asleep = sleeps; sleeps = false };
        if
        :: was_asleep -> edge = true
        :: else
        fi
    :: else
    fi
}

inline maybe_collect(edge) {
    if
    :: edge = false
    :: skip
    fi
}

inline take(frame) {
    takers[frame]++;
    assert(takers[frame] == 1)
}

active proctype writer() {
    bool was_asleep;
    byte sent, first;
    do
    :: sent == FRAMES -> break
    :: sent > 0 && sent < FRAMES -> /* it revokes what is unclaimed */
        atomic {
            first = claimed;
            claimed = sent;
            do
            :: first < sent -> take(first); first++
            :: else -> break
            od
        };
        goto write
    :: sent < FRAMES ->
write:
        maybe_collect(call);
        do
        :: sent - claimed < LIMIT -> break
        :: else ->
            wake_at = sent - LIMIT + 1;
            writer_sleeps = true;
            if
#ifndef NO_SECOND_LOOK
            :: sent - claimed < LIMIT -> break
#endif
            :: else -> atomic { call -> call = false }
            fi
        od;
        if
#ifdef EARLY_REUSE
        :: large_from == NONE && sent - claimed >= SLOTS -> large_from = sent
#else
        :: large_from == NONE && sent - released >= SLOTS -> large_from = sent
#endif
        :: else
        fi;
        if
        :: large_from == NONE -> small[sent % SLOTS] = sent
        :: else -> large[sent] = sent
        fi;
        sent++;
        written = sent;
        wake(reader_sleeps, bell)
    od
}

active proctype reader() {
    bool was_asleep, has_frame, is_mine;
    byte frame, known_from = NONE;
    do
    :: frame == FRAMES -> break
    :: else ->
        maybe_collect(bell);
#ifdef NOTES_FIRST
        known_from = large_from;
#endif
        has_frame = written != frame;
        do
        :: has_frame -> break
        :: else ->
            reader_sleeps = true;
            wake(writer_sleeps, call);
#ifdef LATE_COLLECT
            maybe_collect(bell);
#endif
#ifndef NO_SECOND_LOOK
            has_frame = written != frame;
#endif
            if
            :: has_frame
            :: else -> atomic { bell -> bell = false }; has_frame = written != frame
            fi
        od;
#ifndef NOTES_FIRST
        known_from = large_from;
#endif
#ifdef PLAIN_CLAIM
        is_mine = claimed == frame;
        atomic { if :: is_mine -> claimed = frame + 1; take(frame) :: else fi };
#else
        atomic {
            is_mine = claimed == frame;
            if :: is_mine -> claimed++; take(frame) :: else fi
        };
#endif
        if
        :: is_mine ->
            reader_sleeps = false;
            if
            :: writer_sleeps -> if :: frame + 1 >= wake_at -> wake(writer_sleeps, call) :: else fi
            :: else
            fi;
            assert((frame >= known_from -> large[frame] : small[frame % SLOTS]) == frame)
        :: else -> assert(takers[frame] == 1)
        fi;
        frame++;
        released = frame
    od
}
