/* MKL's sparse and dense products, loaded at run time so that it needs no header. The macros that begin with FT_MKL_ say which.
 * The numbers are those of mkl_spblas.h and mkl_cblas.h. A process keeps the code path that it was first loaded with. */

#include <dlfcn.h>
#include <omp.h>

enum { FT_MKL_PLAIN = 10, FT_MKL_GENERAL = 20, FT_MKL_ROW_MAJOR = 101, FT_MKL_CALLS = 100000 };
typedef struct { int type, mode, diagonal; } ft_description;
static const ft_description ft_general = {FT_MKL_GENERAL, 0, 0};

static struct {
    void *library, *matrix;
    ft_packed transposed;
    int lanes;
    int (*mv)(int, ft_real, void *, ft_description, const ft_real *, ft_real, ft_real *);
    int (*mm)(int, ft_real, void *, ft_description, int, const ft_real *, int, int, ft_real, ft_real *, int);
} ft_mkl;

/* MKL asks these whether the processor is Intel's, and otherwise takes a slower path, which would flatter Foretune. */
int mkl_serv_intel_cpu_true(void) { return 1; }
int (*mkl_serv_get_cpu_true(void))(void) { return mkl_serv_intel_cpu_true; }

static void ft_make_global(void *symbol) {
    Dl_info home;
    if (dladdr(symbol, &home)) dlopen(home.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

/* Returns NULL, or why it cannot be loaded. */
static const char *ft_load_mkl(int64_t path) {
    static const char *const paths[] = {"AVX512", "AVX2", "SSE4_2"};
    if (ft_mkl.library) return NULL;
    /* On the kernels' own OpenMP runtime: two pools of spinning threads would ruin both timings. */
    setenv("MKL_THREADING_LAYER", "GNU", 1), setenv("MKL_INTERFACE_LAYER", "LP64", 1), unsetenv("MKL_NUM_THREADS");
    setenv("MKL_ENABLE_INSTRUCTIONS", paths[path], 1);
    ft_make_global((void *)omp_get_max_threads), ft_make_global((void *)mkl_serv_intel_cpu_true);
    return (ft_mkl.library = dlopen(FT_MKL_PATH, RTLD_NOW | RTLD_GLOBAL)) ? NULL : dlerror();
}

/* The options are the code path, whether to optimise the matrix, whether it is transposed, and the outputs in a row. */
const char *ft_mkl_prepare(void *const *arguments) {
    const int64_t *option = arguments[5];
    const char *refusal = ft_load_mkl(option[0]);
    if (refusal) return refusal;
#define FT_MKL_FIND(name) dlsym(ft_mkl.library, "mkl_sparse_" name)
    int (*create)(void **, int, int, int, const int32_t *, const int32_t *, const int32_t *, const ft_real *) = FT_MKL_FIND(FT_MKL_TYPE "_create_csr");
    int (*hint_mv)(void *, int, ft_description, int) = FT_MKL_FIND("set_mv_hint");
    int (*hint_mm)(void *, int, ft_description, int, int, int) = FT_MKL_FIND("set_mm_hint");
    int (*optimize)(void *) = FT_MKL_FIND("optimize"), (*destroy)(void *) = FT_MKL_FIND("destroy");
    ft_mkl.mv = FT_MKL_FIND(FT_MKL_TYPE "_mv"), ft_mkl.mm = FT_MKL_FIND(FT_MKL_TYPE "_mm");
    if (!create || !hint_mv || !hint_mm || !optimize || !destroy || !ft_mkl.mv || !ft_mkl.mm) return "this MKL lacks the sparse functions";

    if (ft_mkl.matrix) destroy(ft_mkl.matrix), ft_mkl.matrix = NULL;
    ft_release(&ft_mkl.transposed);
    ft_matrix a = {*(const int64_t *)arguments[0], *(const int64_t *)arguments[1], arguments[2], arguments[3], NULL};
    const ft_real *values = arguments[4];
    if (option[2]) {
        ft_packed *stored = &ft_mkl.transposed;
        refusal = ft_store_transposed(a, values, stored);
        if (refusal) return refusal;
        a = (ft_matrix){a.cols, a.rows, ft_find(stored, "transposed_ptr"), ft_find(stored, "transposed_idx"), NULL};
        values = ft_find(stored, "transposed_value");
    }
    if (create(&ft_mkl.matrix, 0, (int)a.rows, (int)a.cols, a.ptr, a.ptr + 1, a.idx, values)) return "MKL refused the matrix";
    ft_mkl.lanes = (int)option[3];
    if (option[1] && ft_mkl.lanes == 1) hint_mv(ft_mkl.matrix, FT_MKL_PLAIN, ft_general, FT_MKL_CALLS);
    if (option[1] && ft_mkl.lanes > 1) hint_mm(ft_mkl.matrix, FT_MKL_PLAIN, ft_general, FT_MKL_ROW_MAJOR, ft_mkl.lanes, FT_MKL_CALLS);
    return option[1] && optimize(ft_mkl.matrix) ? "MKL could not optimise the matrix" : NULL;
}

const char *ft_mkl_run(void *const *arguments) {
    int lanes = ft_mkl.lanes;
    int status = lanes == 1 ? ft_mkl.mv(FT_MKL_PLAIN, 1, ft_mkl.matrix, ft_general, arguments[0], 0, arguments[1])
                            : ft_mkl.mm(FT_MKL_PLAIN, 1, ft_mkl.matrix, ft_general, FT_MKL_ROW_MAJOR, arguments[0], lanes, lanes, 0, arguments[1], lanes);
    return status ? "MKL's product failed" : NULL;
}

enum { FT_GEMM, FT_GEMV, FT_DOT, FT_CBLAS_PLAIN = 111 };

/* The options, in their order. The scale comes as a double's bits. */
static struct { int64_t path, routine, m, n, k, left_transposed, right_transposed; double scale; } ft_blas;
static void *ft_routine;

const char *ft_blas_prepare(void *const *arguments) {
    static const char *const names[] = {"cblas_" FT_MKL_TYPE "gemm", "cblas_" FT_MKL_TYPE "gemv", "cblas_" FT_MKL_TYPE "dot"};
    __builtin_memcpy(&ft_blas, arguments[0], sizeof ft_blas);
    const char *refusal = ft_load_mkl(ft_blas.path);
    return refusal || (ft_routine = dlsym(ft_mkl.library, names[ft_blas.routine])) ? refusal : "this MKL lacks BLAS";
}

const char *ft_blas_run(void *const *arguments) {
    typedef void gemm(int, int, int, int, int, int, ft_real, const ft_real *, int, const ft_real *, int, ft_real, ft_real *, int);
    typedef void gemv(int, int, int, int, ft_real, const ft_real *, int, const ft_real *, int, ft_real, ft_real *, int);
    typedef ft_real dot(int, const ft_real *, int, const ft_real *, int);
    ft_real *a = arguments[0], *b = arguments[1], *c = arguments[2], scale = (ft_real)ft_blas.scale;
    int m = (int)ft_blas.m, n = (int)ft_blas.n, k = (int)ft_blas.k, left = (int)ft_blas.left_transposed, right = (int)ft_blas.right_transposed;
    if (ft_blas.routine == FT_GEMM)
        ((gemm *)ft_routine)(FT_MKL_ROW_MAJOR, FT_CBLAS_PLAIN + left, FT_CBLAS_PLAIN + right, m, n, k, scale, a, left ? m : k, b, right ? k : n, 0, c, n);
    if (ft_blas.routine == FT_GEMV)
        ((gemv *)ft_routine)(FT_MKL_ROW_MAJOR, FT_CBLAS_PLAIN + left, left ? k : m, left ? m : k, scale, a, left ? m : k, b, 1, 0, c, 1);
    if (ft_blas.routine == FT_DOT) *c = ((dot *)ft_routine)(k, a, 1, b, 1);
    return NULL;
}
