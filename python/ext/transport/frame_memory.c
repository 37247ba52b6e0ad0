#include "transport/frame_memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* malloc returns a larger buffer to the system in any case, and uses a smaller one again. */
enum {
    LARGEST_REUSED = 32 << 20,
};

typedef struct piece {
    PyObject_HEAD
    frame_memory *memory;
    uint8_t *data;
    size_t size;
    TAILQ_ENTRY(piece) in_memory;
} piece;

/* The latest memory that was found to be mostly unused. Its pieces are usually all being dropped,
 * and it is then best freed whole, with its pages. So it is left until another takes its place. */
static frame_memory *spared;

frame_memory *frame_memory_new(void)
{
    frame_memory *memory = calloc(1, sizeof *memory);
    if (!memory)
        return (frame_memory *)PyErr_NoMemory();
    TAILQ_INIT(&memory->pieces);
    return memory;
}

static void destroy(frame_memory *memory)
{
    if (spared == memory)
        spared = NULL;
    tw_frame_release(&memory->frame);
    tw_block_release(memory->frame.block);
    PyBuffer_Release(&memory->adopted);
    free(memory);
}

/* The whole pages within that range. */
static void give_back(const uint8_t *start, const uint8_t *end)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), size = (size_t)(end - start);
    const size_t before = -(uintptr_t)start % page;
    if (size >= before + page)
        (void)madvise((void *)(start + before), (size - before) / page * page, MADV_DONTNEED);
}

static void give_back_gaps(frame_memory *memory)
{
    const tw_span all = memory->frame.bytes;
    const uint8_t *gap = all.data;
    const piece *p;
    TAILQ_FOREACH (p, &memory->pieces, in_memory) {
        give_back(gap, p->data);
        gap = p->data + p->size;
    }
    give_back(gap, all.data + all.size);
    memory->resident = memory->used;
}

/* For abandoned memory. Each time that it gives pages back, it at least halves what it has. */
static void settle(frame_memory *memory)
{
    const size_t unused = memory->resident - memory->used;
    if (TAILQ_EMPTY(&memory->pieces)) {
        destroy(memory);
    } else if (unused > memory->used && unused > LARGEST_REUSED) {
        give_back_gaps(memory);
    } else if (unused > memory->used && memory != spared) {
        if (spared)
            give_back_gaps(spared);
        spared = memory;
    }
}

void frame_memory_abandon(frame_memory *memory)
{
    if (!memory)
        return;
    memory->is_abandoned = true;
    memory->resident = memory->frame.bytes.size;
    settle(memory);
}

/* Pieces */

PyObject *frame_memory_lend(const module_state *state, frame_memory *memory, size_t offset,
                            size_t size)
{
    const tw_span all = memory->frame.bytes;
    const piece *last = TAILQ_LAST(&memory->pieces, piece_list);
    if (!memory->is_private || offset > all.size || size > all.size - offset ||
        (last && all.data + offset < last->data + last->size))
        Py_RETURN_NONE;
    piece *self = PyObject_New(piece, state->piece_type);
    if (self) {
        self->memory = memory;
        self->data = (uint8_t *)all.data + offset;
        self->size = size;
        TAILQ_INSERT_TAIL(&memory->pieces, self, in_memory);
        memory->used += size;
    }
    return (PyObject *)self;
}

static void piece_dealloc(piece *self)
{
    frame_memory *memory = self->memory;
    TAILQ_REMOVE(&memory->pieces, self, in_memory);
    memory->used -= self->size;
    free_instance(self);
    if (memory->is_abandoned)
        settle(memory);
}

static int piece_get_buffer(piece *self, Py_buffer *view, int flags)
{
    return PyBuffer_FillInfo(view, (PyObject *)self, self->data, (Py_ssize_t)self->size, 0, flags);
}

static PyType_Slot piece_slots[] = {
    {Py_tp_dealloc, piece_dealloc}, {Py_bf_getbuffer, piece_get_buffer}, {0}};

PyType_Spec piece_spec = {"tokenwire._core.Piece", sizeof(piece), 0,
                          FINAL_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, piece_slots};
