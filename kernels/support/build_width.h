/* FT_VECTOR_BYTES is the width of this build's vector registers. Code for wider ones would be correct, but slow, so
 * `prepare` passes over the variants that do not suit it. Define it yourself to get another width's variants. */
#ifndef FT_VECTOR_BYTES
#if defined(__AVX512F__)
#define FT_VECTOR_BYTES 64
#elif defined(__AVX__)
#define FT_VECTOR_BYTES 32
#else
#define FT_VECTOR_BYTES 16
#endif
#endif
#ifndef FT_SUITS_BUILD
#define FT_SUITS_BUILD(min_bytes, max_bytes) (FT_VECTOR_BYTES >= (min_bytes) && FT_VECTOR_BYTES <= (max_bytes))
#endif
