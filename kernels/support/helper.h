/* A function that only some schedules call. */
#define FT_HELPER static inline __attribute__((unused))
