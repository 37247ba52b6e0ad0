#include "cli/proc.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "cli/output.h"

typedef struct path {
    char text[64];
} path;

static path path_of(pid_t pid, const char *file)
{
    path p;
    (void)snprintf(p.text, sizeof p.text, "/proc/%d/%s", pid, file);
    return p;
}

static void end_at_newline(char *text)
{
    char *newline = strchr(text, '\n');
    if (newline)
        *newline = '\0';
}

bool read_proc_file(pid_t pid, const char *file, char *text, size_t capacity)
{
    FILE *stream = fopen(path_of(pid, file).text, "re");
    const size_t size = stream ? fread(text, 1, capacity - 1, stream) : 0;
    if (stream)
        (void)fclose(stream);
    text[size] = '\0';
    return size > 0;
}

/* The entries of a folder that are numbers. Linux lists those of /proc in rising order. */
static pid_t *list_ids(const char *folder_path, size_t *count)
{
    pid_t *ids = NULL;
    *count = 0;
    DIR *folder = opendir(folder_path);
    if (!folder)
        return NULL;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        const pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (id <= 0)
            continue;
        ids = present(reallocarray(ids, *count + 1, sizeof id));
        ids[(*count)++] = id;
    }
    (void)closedir(folder);
    return ids;
}

pid_t *list_processes(size_t *count)
{
    return list_ids("/proc", count);
}

thread *list_threads(pid_t pid, size_t *count)
{
    size_t id_count;
    pid_t *ids = list_ids(path_of(pid, "task").text, &id_count);
    thread *threads = allocate(id_count, sizeof *threads);
    *count = 0;
    for (size_t i = 0; i < id_count; i++) {
        /* /proc does not list a thread's id, but it has a folder for each. */
        char figures[96], *next = figures;
        if (!read_proc_file(ids[i], "schedstat", figures, sizeof figures))
            continue;
        thread *t = &threads[(*count)++];
        t->id = ids[i];
        t->running = strtoull(next, &next, 10);
        t->waiting = strtoull(next, &next, 10);
        t->turns = strtoull(next, &next, 10);
        read_program_name(t->id, t->name);
    }
    free(ids);
    return threads;
}

void read_program_name(pid_t pid, char name[16])
{
    read_proc_file(pid, "comm", name, 16);
    end_at_newline(name);
}

pid_t parent_of(pid_t pid)
{
    char text[512];
    read_proc_file(pid, "stat", text, sizeof text);
    const char *name_end = strrchr(text, ')'); /* then " S 123" */
    return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

uint64_t cpu_time_of(pid_t pid)
{
    clockid_t clock;
    struct timespec time;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0)
        return 0;
    return (uint64_t)time.tv_sec * 1000 * TW_MS + (uint64_t)time.tv_nsec;
}

pid_t inner_pid_of(pid_t pid)
{
    char text[4096];
    read_proc_file(pid, "status", text, sizeof text);
    char *line = strstr(text, "\nNSpid:\t"); /* its pid in each namespace, from ours inwards */
    if (!line++)
        return pid;
    end_at_newline(line);
    return (pid_t)strtol(strrchr(line, '\t'), NULL, 10);
}

ino_t pid_namespace_of(pid_t pid)
{
    struct stat file;
    return stat(path_of(pid, "ns/pid").text, &file) == 0 ? file.st_ino : 0;
}

mapping find_mapping(pid_t pid, const char *pattern)
{
    FILE *maps = fopen(path_of(pid, "maps").text, "re");
    if (!maps)
        return MAPPING_HIDDEN;
    char line[PATH_MAX];
    bool is_found = false;
    while (!is_found && fgets(line, sizeof line, maps)) {
        end_at_newline(line);
        const char *file = strchr(line, '/');
        is_found = file && fnmatch(pattern, file, 0) == 0;
    }
    (void)fclose(maps);
    return is_found ? MAPPING_PRESENT : MAPPING_ABSENT;
}
