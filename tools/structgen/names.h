/* Python's names as C identifiers. */
#ifndef TW_STRUCTGEN_NAMES_H
#define TW_STRUCTGEN_NAMES_H

typedef struct tw_identifier {
    char text[160];
} tw_identifier;

/* "tw" and "BatchTokenIDOutput" make "tw_batch_token_id_output". */
tw_identifier tw_snake_case(const char *prefix, const char *name);

tw_identifier tw_upper_case(const char *text);

/* A field's name, with an underscore after it if C or C++ reserves it. */
tw_identifier tw_member_name(const char *field);

#endif
