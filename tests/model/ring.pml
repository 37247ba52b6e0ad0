/* A model of src/shm/ring.c, and of how src/transport/link sleeps on it, for spin.
 *
 * Each statement touches one shared word, as each access in the C is sequentially consistent. The
 * bell is an edge: ringing sets it, and collecting events clears it. spin checks that frames arrive
 * once and in order, and that no side sleeps for good while the other has something for it.
 *
 * Each of these definitions puts in a fault that spin must find:
 *   NO_SECOND_LOOK    a side sleeps without looking again
 *   LATE_COLLECT      the reader collects events between asking for the bell and sleeping
 *   RING_FIRST        the reader loads the ring's position before the overflow's
 *   EARLY_RETURN      the writer goes back to the ring while the overflow has frames */
#define FRAMES 6
#define SLOTS 2 /* in the ring */
#define LIMIT 4 /* on unread frames */
#define WRITER 0
#define READER 1

byte ring[SLOTS], overflow[FRAMES];
byte ring_at[2], overflow_at[2], frames[2];
bool is_asleep[2], bell[2];

/* Both sides listen to the one eventfd. */
inline wake(side) {
    if
    :: is_asleep[side] ->
        atomic { was_asleep = is_asleep[side]; is_asleep[side] = false };
        if
        :: was_asleep -> atomic { bell[WRITER] = true; bell[READER] = true }
        :: else
        fi
    :: else
    fi
}

inline sleep(side) {
    atomic { bell[side] -> bell[side] = false }
}

inline maybe_collect(side) {
    if
    :: bell[side] = false
    :: skip
    fi
}

active proctype writer() {
    bool was_asleep, fits;
    byte sent;
    do
    :: sent == FRAMES -> break
    :: else ->
        maybe_collect(WRITER);
        do
        :: sent - frames[READER] < LIMIT -> break
        :: else ->
            is_asleep[WRITER] = true;
            if
#ifndef NO_SECOND_LOOK
            :: sent - frames[READER] < LIMIT -> break
#endif
            :: else -> sleep(WRITER)
            fi
        od;
        fits = ring_at[WRITER] - ring_at[READER] < SLOTS;
#ifndef EARLY_RETURN
        fits = fits && overflow_at[READER] == overflow_at[WRITER];
#endif
        if
        :: fits -> ring[ring_at[WRITER] % SLOTS] = sent; ring_at[WRITER]++
        :: true -> overflow[overflow_at[WRITER]] = sent; overflow_at[WRITER]++ /* or it is large */
        fi;
        sent++;
        wake(READER)
    od
}

inline look() {
#ifdef RING_FIRST
    in_ring = ring_at[WRITER] != ring_at[READER];
    in_overflow = overflow_at[WRITER] != overflow_at[READER]
#else
    in_overflow = overflow_at[WRITER] != overflow_at[READER];
    in_ring = ring_at[WRITER] != ring_at[READER]
#endif
}

active proctype reader() {
    bool was_asleep, in_ring, in_overflow;
    do
    :: frames[READER] == FRAMES -> break
    :: else ->
        maybe_collect(READER);
        look();
        do
        :: in_ring || in_overflow -> break
        :: else ->
            is_asleep[READER] = true;
#ifdef LATE_COLLECT
            maybe_collect(READER);
#endif
#ifndef NO_SECOND_LOOK
            look();
#endif
            if
            :: in_ring || in_overflow
            :: else -> sleep(READER); look()
            fi
        od;
        if
        :: in_ring -> assert(ring[ring_at[READER] % SLOTS] == frames[READER]); ring_at[READER]++
        :: else -> assert(overflow[overflow_at[READER]] == frames[READER]); overflow_at[READER]++
        fi;
        frames[READER]++;
        wake(WRITER)
    od
}
