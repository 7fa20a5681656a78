/* Vectors for device code. This needs no header. An aligned one moves in a single wide load or store. */

template <class T, int N> struct alignas(sizeof(T) * N) ft_vector {
    T lane[N];
    __device__ T operator[](int n) const { return lane[n]; }
};
typedef ft_vector<ft_real, 2> ft_v2;
typedef ft_vector<ft_real, 4> ft_v4;

#define FT_LANEWISE(expression)                                  \
    ft_vector<ft_real, N> result;                                \
    for (int n = 0; n < N; n++) result.lane[n] = (expression);   \
    return result
#define FT_OPERATOR(op)                                                                                           \
    template <int N> __device__ inline ft_vector<ft_real, N> operator op(ft_vector<ft_real, N> a, ft_vector<ft_real, N> b) { FT_LANEWISE(a[n] op b[n]); } \
    template <int N> __device__ inline ft_vector<ft_real, N> operator op(ft_real a, ft_vector<ft_real, N> b) { FT_LANEWISE(a op b[n]); }                 \
    template <int N> __device__ inline ft_vector<ft_real, N> operator op(ft_vector<ft_real, N> a, ft_real b) { FT_LANEWISE(a[n] op b); }
FT_OPERATOR(+)
FT_OPERATOR(*)
template <int N, class T> __device__ inline void operator+=(ft_vector<ft_real, N> &a, T b) { a = a + b; }

template <class T> __device__ inline T ft_min(T a, T b) { return a < b ? a : b; }

/* The value of the thread whose number differs in these bits. Every thread of the warp must come here. */
template <class T> __device__ inline T ft_shuffle(T value, int bits) { return __shfl_xor_sync(0xffffffffu, value, bits); }
template <int N> __device__ inline ft_vector<ft_real, N> ft_shuffle(ft_vector<ft_real, N> v, int bits) { FT_LANEWISE(ft_shuffle(v[n], bits)); }

/* For a caller's array that is not aligned. */
template <int N> __device__ inline ft_vector<ft_real, N> ft_load_lanes(const ft_real *at) { FT_LANEWISE(at[n]); }
template <int N> __device__ inline void ft_store_lanes(ft_real *at, ft_vector<ft_real, N> v) {
    for (int n = 0; n < N; n++) at[n] = v[n];
}
