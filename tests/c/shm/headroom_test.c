#include "shm/headroom.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support.h"

static void put(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

TEST(the_tightest_cgroup_of_either_version_counts_and_its_cache_does_not)
{
    char top[] = P_tmpdir "/tokenwire-XXXXXX";
    assert_true(mkdtemp(top) && chdir(top) == 0);
    assert_true(mkdir("a", 0700) == 0 && mkdir("a/b", 0700) == 0 && mkdir("memory", 0700) == 0);
    assert_int_equal(tw_headroom("own", "."), SIZE_MAX);

    put("own", "0::/a/b\n");
    put("a/b/memory.max", "max\n");
    assert_int_equal(tw_headroom("own", "."), SIZE_MAX);
    put("a/memory.max", "1000\n");
    put("a/memory.current", "900\n");
    put("a/memory.stat", "anon 5\ninactive_file 300\n");
    assert_int_equal(tw_headroom("own", "."), 400);
    put("a/memory.high", "700\n");
    assert_int_equal(tw_headroom("own", "."), 100);
    put("a/memory.high", "max\n");

    /* As in a container, which sees its own cgroup at the top. */
    put("own", "4:memory:/docker/1\n0::/a/b\n");
    put("memory/memory.limit_in_bytes", "9223372036854771712\n");
    assert_int_equal(tw_headroom("own", "."), 400);
    put("memory/memory.limit_in_bytes", "500\n");
    put("memory/memory.usage_in_bytes", "600\n");
    assert_int_equal(tw_headroom("own", "."), 0);
    assert_true(chdir("/") == 0 && nftw(top, remove_one, 4, FTW_DEPTH) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_cgroup_of_either_version_counts_and_its_cache_does_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
