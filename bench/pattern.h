/* Input data, and the results to expect from it.
 *
 * Every element is a positive whole number that depends on its rank, its position and a generation, and is
 * small enough for sums to be exact: over 8 ranks in f32, over 2 in the 16-bit types. An input and a sum of
 * inputs are both `scale * base(position) + offset`, so one vectorised loop writes or checks either. */
#pragma once

#include <string.h>

#include "library.h"

typedef struct {
    Type type;
    uint32_t generation, first, scale, offset;
} Pattern;

static inline size_t element_size(Type type) { return type == F32 ? 4 : 2; }

/* The input of `rank`, from position `first` on. */
static inline Pattern input_of(Type type, uint32_t generation, int rank, size_t first) {
    return (Pattern){type, generation, first, 1, 1 + 3 * rank};
}

/* The sum of the inputs of `ranks` ranks, from position `first` on. */
static inline Pattern sum_of(Type type, uint32_t generation, int ranks, size_t first) {
    return (Pattern){type, generation, first, ranks, ranks + 3 * ranks * (ranks - 1) / 2};
}

static inline uint32_t float_bits(Pattern pattern, uint32_t index, uint32_t mask) {
    uint32_t position = pattern.first + index;
    /* The shifted terms keep the pattern from repeating at a power of two, such as a chunk's size. */
    uint32_t base = (position + (position >> 6) + (position >> 15) + 7 * pattern.generation) & mask;
    float value = (int32_t)(pattern.scale * base + pattern.offset);
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline uint32_t wide_element(Pattern pattern, uint32_t index) { return float_bits(pattern, index, 0xffff); }

static inline uint16_t narrow_element(Pattern pattern, uint32_t index) {
    uint32_t bits = float_bits(pattern, index, 63);
    return pattern.type == BF16 ? bits >> 16 : (bits >> 13) - ((127 - 15) << 10);
}

static void write_pattern(void* buffer, uint32_t count, Pattern pattern) {
    if (pattern.type == F32)
        for (uint32_t i = 0; i < count; i++) ((uint32_t*)buffer)[i] = wide_element(pattern, i);
    else
        for (uint32_t i = 0; i < count; i++) ((uint16_t*)buffer)[i] = narrow_element(pattern, i);
}

/* How many of the `count` elements from `buffer[at]` on differ from the pattern. */
static uint32_t count_wrong(const void* buffer, size_t at, uint32_t count, Pattern pattern) {
    uint32_t wrong = 0;
    if (pattern.type == F32)
        for (uint32_t i = 0; i < count; i++) wrong += ((const uint32_t*)buffer)[at + i] != wide_element(pattern, i);
    else
        for (uint32_t i = 0; i < count; i++) wrong += ((const uint16_t*)buffer)[at + i] != narrow_element(pattern, i);
    return wrong;
}
