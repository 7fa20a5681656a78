/* Vectors for device code. They need no header. */

/* A vector of N elements. Its alignment lets it move in a single wide load or store. */
template <class T, int N>
struct alignas(sizeof(T) * N) ft_vector {
    T lane[N]; /* The elements. */

    /* Returns one element. */
    __device__ T operator[](int n) const {
        return lane[n];
    }
};
typedef ft_vector<ft_real, 2> ft_v2;
typedef ft_vector<ft_real, 4> ft_v4;

/* This is the body of a function that returns a vector whose lane n is `expression`. */
#define FT_LANEWISE(expression)        \
    ft_vector<ft_real, N> result;      \
    for (int n = 0; n < N; n++) {      \
        result.lane[n] = (expression); \
    }                                  \
    return result

/* This defines a lane-wise operator on two vectors, and on a vector and a scalar in either order. */
#define FT_DEFINE_OPERATOR(op)                                                                              \
    template <int N>                                                                                        \
    __device__ inline ft_vector<ft_real, N> operator op(ft_vector<ft_real, N> a, ft_vector<ft_real, N> b) { \
        FT_LANEWISE(a[n] op b[n]);                                                                          \
    }                                                                                                       \
    template <int N>                                                                                        \
    __device__ inline ft_vector<ft_real, N> operator op(ft_real a, ft_vector<ft_real, N> b) {               \
        FT_LANEWISE(a op b[n]);                                                                             \
    }                                                                                                       \
    template <int N>                                                                                        \
    __device__ inline ft_vector<ft_real, N> operator op(ft_vector<ft_real, N> a, ft_real b) {               \
        FT_LANEWISE(a[n] op b);                                                                             \
    }
FT_DEFINE_OPERATOR(+)
FT_DEFINE_OPERATOR(-)
FT_DEFINE_OPERATOR(*)
FT_DEFINE_OPERATOR(/)

/* Negates a vector. */
template <int N>
__device__ inline ft_vector<ft_real, N> operator-(ft_vector<ft_real, N> a) {
    FT_LANEWISE(-a[n]);
}

/* Adds a vector or a scalar to a vector. */
template <int N, class T>
__device__ inline void operator+=(ft_vector<ft_real, N> &a, T b) {
    a = a + b;
}

/* Returns the smaller of two values. */
template <class T>
__device__ inline T ft_min(T a, T b) {
    return a < b ? a : b;
}

/* Returns the remainder of `value` that is not negative. A modulus below 1 counts as 1. */
template <class T>
__device__ inline T ft_wrap(T value, T modulus) {
    if (modulus < 1) {
        return 0;
    }
    T nearer = value < 0 ? value + modulus : value >= modulus ? value - modulus : value;
    if (nearer >= 0 && nearer < modulus) {
        return nearer;
    }
    T remainder = value % modulus;
    return remainder < 0 ? remainder + modulus : remainder;
}

/* Returns positive infinity. */
template <class T = ft_real>
__device__ inline T ft_infinity() {
    union {
        unsigned bits;
        float real;
    } punned = {0x7f800000u};
    return punned.real;
}

/* Returns a quiet NaN. */
template <class T = ft_real>
__device__ inline T ft_nan() {
    union {
        unsigned bits;
        float real;
    } punned = {0x7fc00000u};
    return punned.real;
}

/* Returns whether a stored value marks a cell that holds no entry. All the bits of such a value are ones. */
template <class T>
__device__ inline bool ft_is_fill(T value) {
    union {
        T real;
        int words[sizeof(T) / sizeof(int)];
    } punned = {value};
    return (punned.words[0] & punned.words[sizeof(T) / sizeof(int) - 1]) == -1;
}

/* Returns the value of the thread whose number is this one's XOR `mask`. Every thread of the warp must call it. */
template <class T>
__device__ inline T ft_shuffle(T value, int mask) {
    const unsigned whole_warp = 0xffffffffu;
    return __shfl_xor_sync(whole_warp, value, mask);
}

/* Shuffles each element of a vector. */
template <int N>
__device__ inline ft_vector<ft_real, N> ft_shuffle(ft_vector<ft_real, N> vector, int mask) {
    FT_LANEWISE(ft_shuffle(vector[n], mask));
}

/* Loads a vector element by element, from an address that need not be aligned. */
template <int N>
__device__ inline ft_vector<ft_real, N> ft_load_lanes(const ft_real *at) {
    FT_LANEWISE(at[n]);
}

/* Stores a vector element by element, to an address that need not be aligned. */
template <int N>
__device__ inline void ft_store_lanes(ft_real *at, ft_vector<ft_real, N> vector) {
    for (int n = 0; n < N; n++) {
        at[n] = vector[n];
    }
}

/* Returns the value of the warp's thread that has this number. Every thread of the warp must call it. */
template <class T>
__device__ inline T ft_shuffle_from(T value, int thread) {
    const unsigned whole_warp = 0xffffffffu;
    return __shfl_sync(whole_warp, value, thread);
}

/* The type of this size for which CUDA has loads and stores with cache hints. */
template <int BYTES>
struct ft_word;
#define FT_DEFINE_WORD(Word)       \
    template <>                    \
    struct ft_word<sizeof(Word)> { \
        typedef Word type;         \
    }
FT_DEFINE_WORD(unsigned char);
FT_DEFINE_WORD(unsigned short);
FT_DEFINE_WORD(unsigned);
FT_DEFINE_WORD(uint2);
FT_DEFINE_WORD(uint4);

/* Loads a scalar or a vector that is used once, and so is the first to leave the caches. */
template <class T>
__device__ inline T ft_load_once(const T *at) {
    typedef typename ft_word<sizeof(T)>::type Word;
    union {
        Word word;
        T value;
    } punned = {__ldcs((const Word *)at)};
    return punned.value;
}

/* Stores a scalar or a vector that is the first to leave the caches. */
template <class T>
__device__ inline void ft_store_once(T *at, T value) {
    typedef typename ft_word<sizeof(T)>::type Word;
    union {
        T value;
        Word word;
    } punned = {value};
    __stcs((Word *)at, punned.word);
}

/* Starts COPIES copies of LANES elements each, from `array[offset]` on, to shared memory. Unless the elements exist, it
 * reads nothing and writes zeros. */
template <int COPIES, int LANES, class Index>
__device__ inline void ft_copy_async(ft_real *to, const ft_real *array, Index offset, bool exists) {
    const int bytes = LANES * sizeof(ft_real);
    for (int n = 0; n < COPIES * LANES; n += LANES) {
        ft_cp_async<bytes>(to + n, array + (exists ? offset + n : 0), exists ? bytes : 0);
    }
}

/* Counts an arrival, and returns whether it is the last of `count`, which is at least 2. The counter holds all ones at
 * first, and `count - 1` after every last arrival. Either wraps to 0 at the next one. */
__device__ inline int ft_arrives_last(ft_real *counter, unsigned count) {
    return atomicInc((unsigned *)counter, count - 1) == count - 2;
}
