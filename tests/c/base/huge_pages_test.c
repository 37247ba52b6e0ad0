#include "base/huge_pages.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support.h"

/* Whether the mapping that holds this address has asked for huge pages. */
static bool has_asked(const void *address)
{
    FILE *maps = fopen("/proc/self/smaps", "re");
    if (!maps)
        abort();
    bool is_inside = false, asked = false;
    for (char line[1024], *end; fgets(line, sizeof line, maps);) {
        const uintptr_t start = strtoull(line, &end, 16);
        if (*end == '-')
            is_inside =
                start <= (uintptr_t)address && (uintptr_t)address < strtoull(end + 1, NULL, 16);
        else if (is_inside && strncmp(line, "VmFlags:", strlen("VmFlags:")) == 0)
            asked = strstr(line, " hg") != NULL;
    }
    assert_int_equal(fclose(maps), 0);
    return asked;
}

TEST(only_a_large_buffer_asks_and_from_its_first_byte_to_its_last)
{
    if (access("/sys/kernel/mm/transparent_hugepage", F_OK) != 0)
        skip();
    const size_t size = 2 * (size_t)TW_HUGE_BUFFER;
    uint8_t *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    uint8_t *buffer = memory + 16; /* as malloc places one */
    *buffer = 7;

    tw_will_fill(buffer, TW_HUGE_BUFFER - 1);
    assert_false(has_asked(buffer));

    tw_will_fill(buffer, TW_HUGE_BUFFER);
    assert_true(has_asked(buffer));
    assert_true(has_asked(buffer + TW_HUGE_BUFFER - 1));
    assert_false(has_asked(memory + size - 1));
    assert_int_equal(*buffer, 7);
    assert_int_equal(munmap(memory, size), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_large_buffer_asks_and_from_its_first_byte_to_its_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
