/* A sender and a receiver on a pipe, and a peer that scribbles on their shared memory.
 *
 * The input is steps of 16 bytes. Neither side may touch memory that is not its own or fail to
 * return, and until the first scribble each frame must arrive as it was sent. */
#include "support.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shm/memory.h"
#include "transport/link/pipe.h"

enum {
    MAX_STEPS = 64,
    LARGEST = TW_RING_SIZE + 4096,
};

typedef struct step {
    uint32_t kind, place;
    uint64_t value;
} step;

typedef struct scene {
    tw_events events;
    tw_pipe *sender, *receiver;
    int spare;
    size_t sizes[MAX_STEPS], sent, received;
    bool is_spoiled;
} scene;

static void send_frame(scene *s, size_t size)
{
    static uint8_t bytes[LARGEST];
    bytes[size ? size - 1 : 0] = (uint8_t)s->sent;
    (void)tw_pipe_is_full(s->sender, 2, 0);
    if (tw_pipe_send(s->sender, &(tw_frame){.bytes = {bytes, size}}, &(uint64_t){0},
                     &(tw_error){0}))
        s->sizes[s->sent++] = size;
}

static void receive_frame(scene *s, tw_pipe *pipe)
{
    tw_frame frame;
    const bool has_frame =
        !tw_ring_is_empty(&pipe->ring) && tw_pipe_receive(pipe, &s->spare, &frame) == TW_OK;
    if (!s->is_spoiled && has_frame != (s->received < s->sent))
        report_finding("a frame arrives if one was sent", "");
    if (!has_frame)
        return;
    const tw_span bytes = frame.bytes;
    if (!s->is_spoiled && (bytes.size != s->sizes[s->received] ||
                           (bytes.size && bytes.data[bytes.size - 1] != (uint8_t)s->received)))
        report_finding("a frame arrives as it was sent", "");
    s->received++;
    for (size_t i = 0; i < frame.slots.count; i++)
        frame.slots.items[i].data[frame.slots.items[i].ref.size - 1] = 1;
    tw_pipe_release(&frame);
}

/* Small values are added, which keeps a position nearly right. */
static void scribble(scene *s, uint64_t offset, uint64_t value)
{
    const int fd = s->sender->ring.fd;
    uint64_t old = 0;
    (void)!pread(fd, &old, sizeof old, (off_t)offset);
    value += value >> 32 ? 0 : old;
    (void)!pwrite(fd, &value, sizeof value, (off_t)offset);
}

static void hand_junk(const scene *s, step now)
{
    int fd = now.place % 2 ? tw_memory_create("junk", 4096) : open("/dev/null", O_RDONLY);
    const tw_slot_ref ref = {now.place, now.value};
    (void)tw_hand_over(s->sender->connection, &ref, sizeof ref - now.place / 2 % 2, &fd, 1);
    tw_close(&fd);
}

static void play(scene *s, step now)
{
    const tw_ring *reader = &s->receiver->ring;
    const uint64_t word = now.place % 4 * sizeof now.value;
    const unsigned kind = now.kind % 8;
    s->is_spoiled |= kind > 2;
    if (kind <= 1)
        send_frame(s, now.place % (kind ? LARGEST : 64));
    else if (kind == 2)
        receive_frame(s, s->receiver);
    else if (kind == 3)
        scribble(s, now.place % 64 * sizeof now.value, now.value);
    else if (kind == 4)
        scribble(s, TW_RING_HEADER_SIZE + reader->ring % TW_RING_SIZE + word, now.value);
    else if (kind == 5)
        scribble(s, TW_RING_HEADER_SIZE + TW_RING_SIZE + reader->overflow + word, now.value);
    else if (kind == 6)
        (void)fallocate(reader->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, now.place % LARGEST,
                        LARGEST);
    else
        hand_junk(s, now);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    scene s = {.spare = -1};
    int ends[2];
    if (!tw_events_open(&s.events) || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0)
        abort();
    s.sender = tw_pipe_create(&s.events, ends[0]);
    s.receiver = tw_pipe_create(&s.events, ends[1]);
    if (!s.sender || !s.receiver || !tw_pipe_greet(s.sender, 1) ||
        tw_pipe_take_greeting(s.receiver) != TW_HANDED)
        abort();
    for (size_t i = 0; i < size / sizeof(step) && i < MAX_STEPS; i++) {
        step now;
        memcpy(&now, data + i * sizeof now, sizeof now);
        play(&s, now);
    }
    tw_pipe_destroy(s.receiver);
    tw_ring_take_back(&s.sender->ring); /* from wherever the receiver says that it stopped */
    for (size_t i = 0; i < 4; i++)
        receive_frame(&s, s.sender);
    tw_pipe_destroy(s.sender);
    tw_events_close(&s.events);
    tw_close(&s.spare);
    return 0;
}
