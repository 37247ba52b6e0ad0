/* The part of jansson's interface that the command uses, on Python's objects.
 *
 * `pip install` can count on a compiler and on Python, but not on jansson. So there the command is
 * compiled against this header: an object is a dict, an array is a list, and Python's json module
 * reads and writes the text. jansson's manual describes each function. */
#ifndef TW_EXT_COMMAND_JANSSON_H
#define TW_EXT_COMMAND_JANSSON_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/types.h>

#include "base/base.h"

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): PyObject's own tag */
typedef struct _object json_t;
typedef long long json_int_t;
#define JSON_INTEGER_FORMAT "lld"

/* Values. Running out of memory ends the program, as it does in the command with jansson. */

#define json_set_alloc_funcs(allocate, release) ((void)(allocate), (void)(release))

json_t *json_incref(json_t *json);
void json_decref(json_t *json);
bool json_equal(const json_t *a, const json_t *b);

bool json_is_object(const json_t *json);
bool json_is_array(const json_t *json);
bool json_is_string(const json_t *json);
bool json_is_integer(const json_t *json);
bool json_is_real(const json_t *json);
bool json_is_true(const json_t *json);
bool json_is_boolean(const json_t *json);
bool json_is_null(const json_t *json);
#define json_is_number(json) (json_is_integer(json) || json_is_real(json))

json_t *json_null(void);
json_t *json_boolean(bool value);
#define json_true() json_boolean(true)
json_t *json_integer(json_int_t value);
json_t *json_real(double value);
json_t *json_string(const char *text);
json_t *json_stringn(const char *text, size_t size);
#define json_stringn_nocheck json_stringn
json_t *json_sprintf(const char *format, ...) TW_PRINTF(1, 2);

/* It knows { } [ ] o O i I b and s, and the modifiers ? * % and +. */
json_t *json_pack(const char *format, ...);

json_int_t json_integer_value(const json_t *json);
double json_real_value(const json_t *json);
const char *json_string_value(const json_t *json);
size_t json_string_length(const json_t *json);

json_t *json_array(void);
size_t json_array_size(const json_t *array);
json_t *json_array_get(const json_t *array, size_t index);
int json_array_append_new(json_t *array, json_t *item);
#define json_array_append(array, item) json_array_append_new(array, json_incref(item))

json_t *json_object(void);
size_t json_object_size(const json_t *object);
json_t *json_object_get(const json_t *object, const char *key);
json_t *json_object_getn(const json_t *object, const char *key, size_t size);
int json_object_set_new(json_t *object, const char *key, json_t *item);
int json_object_setn_new(json_t *object, const char *key, size_t size, json_t *item);
int json_object_setn_new_nocheck(json_t *object, const char *key, size_t size, json_t *item);
#define json_object_set(object, key, item) json_object_set_new(object, key, json_incref(item))
int json_object_update_new(json_t *object, json_t *other);
int json_object_del(json_t *object, const char *key);

bool json_object_next(const json_t *object, ssize_t *position, const char **key, json_t **item);
#define json_object_foreach(object, key, item)                                                     \
    for (ssize_t key##_position = 0; json_object_next(object, &key##_position, &(key), &(item));)

/* Text. Any value may be the outermost, a string may hold NUL, and a key may not repeat. */

enum {
    JSON_COMPACT = 0,
    JSON_ENCODE_ANY = 0,
    JSON_DECODE_ANY = 0,
    JSON_ALLOW_NUL = 0,
    JSON_REJECT_DUPLICATES = 0,
    JSON_ENSURE_ASCII = 1,
    JSON_DISABLE_EOF_CHECK = 2,
};
#define JSON_INDENT(spaces) ((spaces) << 2)

typedef struct json_error_t {
    int line, column, position;
    char text[160];
} json_error_t;

json_t *json_load_callback(size_t (*read)(void *buffer, size_t capacity, void *user), void *user,
                           size_t flags, json_error_t *error);
int json_dump_callback(const json_t *json, int (*write)(const char *text, size_t size, void *user),
                       void *user, size_t flags);
char *json_dumps(const json_t *json, size_t flags);

#endif
