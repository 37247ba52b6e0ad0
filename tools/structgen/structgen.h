/* Generates typed structs, which <tokenwire/structs.h> describes. */
#ifndef TW_STRUCTGEN_STRUCTGEN_H
#define TW_STRUCTGEN_STRUCTGEN_H

#include <stdio.h>
#include <tokenwire/schema.h>

/* Writes a header with a struct for each type of any of the schemas, which has each field that any
 * of them gives that type. They come oldest first. `prefix`, such as "tw", opens every name. */
void tw_generate_structs(const tw_schema *const *schemas, size_t count, const char *prefix,
                         FILE *out);

#endif
