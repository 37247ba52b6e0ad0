/* A sender and a receiver on a pipe, and a peer at either end that scribbles on what it can.
 *
 * The input is steps of 16 bytes. Neither side may touch memory that is not its own or fail to
 * return. Until the first scribble, each frame must arrive as it was sent, or be taken back. And
 * whatever a receiver does, the frames that are taken back from it must be the last that were sent,
 * as they were sent: they go to another receiver. */
#include "support.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "shm/handover.h"
#include "shm/memory.h"
#include "transport/link/pipe_reader.h"
#include "transport/link/pipe_writer.h"

enum {
    MAX_STEPS = 64,
    LARGEST = 20 * TW_SMALLEST_SEGMENT,
};

typedef struct step {
    uint32_t kind, place;
    uint64_t value;
} step;

typedef struct scene {
    tw_pipe *sender, *receiver;
    size_t sizes[MAX_STEPS], sent, settled;
    bool is_spoiled, sender_has_lied;
} scene;

static bool is_frame(const scene *s, size_t number, tw_span bytes)
{
    for (size_t i = 0; i < bytes.size; i += 61) {
        if (bytes.data[i] != (uint8_t)number)
            return false;
    }
    return bytes.size == s->sizes[number];
}

static void send_frame(scene *s, size_t size)
{
    static uint8_t bytes[LARGEST];
    memset(bytes, (int)s->sent, size);
    (void)tw_pipe_await_claims(s->sender, 2);
    if (tw_pipe_write(s->sender, &(tw_frame){.bytes = {bytes, size}}, &(uint64_t){0}))
        s->sizes[s->sent++] = size;
}

static void receive_frame(scene *s)
{
    tw_frame frame;
    const bool has_frame = tw_pipe_read(s->receiver, &frame) == TW_OK;
    if (!s->is_spoiled && has_frame != (s->settled < s->sent))
        report_finding("a frame arrives if one was sent", "");
    if (!has_frame) {
        tw_pipe_ask(s->receiver);
        return;
    }
    if (!s->is_spoiled && !is_frame(s, s->settled++, frame.bytes))
        report_finding("a frame arrives as it was sent", "");
    for (size_t i = 0; i < frame.slots.count; i++)
        frame.slots.items[i].data[frame.slots.items[i].ref.size - 1] = 1;
    tw_pipe_release(&frame);
}

static void take_back(scene *s)
{
    tw_frame_queue queue = {0};
    if (!tw_pipe_take_back(s->sender, &queue) || queue.count > s->sent)
        report_finding("no more is taken back than was sent", "");
    if (!s->is_spoiled && queue.count != s->sent - s->settled)
        report_finding("all that was not received is taken back", "");
    for (; queue.first; tw_queue_drop(&queue)) {
        if (!s->sender_has_lied && !is_frame(s, s->sent - queue.count, queue.first->bytes))
            report_finding("a frame is taken back as it was sent", "");
    }
    s->settled = s->sent;
}

/* Small values are added, which keeps a count nearly right. */
static void scribble(void *place, uint64_t value)
{
    uint64_t old;
    memcpy(&old, place, sizeof old);
    value += value >> 32 ? 0 : old;
    memcpy(place, &value, sizeof value);
}

static void scribble_on_state(const scene *s, step now)
{
    const size_t line = now.place % 3 * _Alignof(tw_ring_state), word = now.place / 3 % 3;
    scribble((uint8_t *)s->receiver->ring.state + line + word * sizeof now.value, now.value);
}

static void scribble_on_frames(const scene *s, step now)
{
    const tw_ring_cursor *tail = &s->sender->ring.tail;
    const size_t at = (tail->position + now.place % 8 * sizeof now.value) % tail->segment->size;
    scribble(tail->segment->bytes + at, now.value);
}

static void hand_junk(const scene *s, step now)
{
    const uint64_t size = now.place & 4 ? now.value : TW_SMALLEST_SEGMENT;
    const tw_note note = {
        now.place >> 3 & 7, s->sent + (now.place >> 6 & 3) - 1, {now.place, size}};
    int fd =
        now.place & 1 ? tw_memory_create("junk", TW_SMALLEST_SEGMENT) : open("/dev/null", O_RDONLY);
    (void)tw_hand_over(s->sender->connection, &note, sizeof note - (now.place >> 1 & 1), fd);
    s->sender->ring.state->sent_notes++;
    tw_close(&fd);
}

static void tend(const scene *s)
{
    (void)tw_pipe_take_notes(s->receiver);
    tw_pipe_listen(s->sender);
    (void)tw_pipe_await_request(s->sender);
    tw_pipe_trim(s->sender);
}

static void play(scene *s, step now)
{
    const unsigned kind = now.kind % 8;
    s->is_spoiled |= kind > 4;
    s->sender_has_lied |= kind == 6;
    if (kind <= 1)
        send_frame(s, now.place % (kind ? LARGEST : 64));
    else if (kind == 2)
        receive_frame(s);
    else if (kind == 3)
        take_back(s);
    else if (kind == 4)
        tend(s);
    else if (kind == 5)
        scribble_on_state(s, now);
    else if (kind == 6)
        scribble_on_frames(s, now);
    else
        hand_junk(s, now);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    tw_events events;
    int ends[2];
    if (!tw_events_open(&events) || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0)
        abort();
    scene s = {tw_pipe_create(ends[0]), tw_pipe_create(ends[1]), .sent = 0};
    if (!s.sender || !s.receiver || !tw_pipe_greet(s.sender))
        abort();
    s.receiver->options = &(tw_link_options){.pattern = TW_PULL};
    s.receiver->events = &events;
    if (tw_pipe_take_notes(s.receiver) != TW_INTAKE_DONE || !s.receiver->is_greeted)
        abort();
    for (size_t i = 0; i < size / sizeof(step) && i < MAX_STEPS; i++) {
        step now;
        memcpy(&now, data + i * sizeof now, sizeof now);
        play(&s, now);
    }
    take_back(&s);
    tw_pipe_destroy(s.receiver);
    tw_pipe_destroy(s.sender);
    tw_events_close(&events);
    return 0;
}
