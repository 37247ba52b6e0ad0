/* What libFuzzer calls. */
#ifndef TW_FUZZ_TARGET_H
#define TW_FUZZ_TARGET_H

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerInitialize(int *argc, char ***argv); /* optional */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
