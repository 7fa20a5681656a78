/* MKL's sparse and dense products, as baselines. MKL is loaded at run time, so this code needs none of its headers.
 * FT_MKL_PATH is the library's path, and FT_MKL_TYPE is BLAS's letter for ft_real. */

#include <dlfcn.h>
#include <omp.h>

/* These are the values of mkl_spblas.h and mkl_cblas.h. */
enum {
    FT_MKL_ZERO_BASED = 0,     /* This is SPARSE_INDEX_BASE_ZERO. */
    FT_MKL_NON_TRANSPOSE = 10, /* This is SPARSE_OPERATION_NON_TRANSPOSE. */
    FT_MKL_GENERAL = 20,       /* This is SPARSE_MATRIX_TYPE_GENERAL. */
    FT_MKL_SYMMETRIC = 21,     /* This is SPARSE_MATRIX_TYPE_SYMMETRIC. */
    FT_MKL_UPPER = 41,         /* This is SPARSE_FILL_MODE_UPPER. */
    FT_MKL_NON_UNIT = 50,      /* This is SPARSE_DIAG_NON_UNIT. */
    FT_MKL_ROW_MAJOR = 101,    /* This is SPARSE_LAYOUT_ROW_MAJOR, and also CblasRowMajor. */
    FT_CBLAS_NO_TRANS = 111    /* This is CblasNoTrans. CblasTrans is one greater. */
};

/* MKL is told to expect this many products, so that it optimises the matrix as far as it can. */
enum {
    FT_MKL_EXPECTED_CALLS = 100000
};

/* MKL's struct matrix_descr. */
typedef struct {
    int type;     /* The structure of the matrix. */
    int mode;     /* The stored triangle, which a general matrix ignores. */
    int diagonal; /* The kind of diagonal, which a general matrix ignores. */
} ft_matrix_descr;

/* The types of MKL's functions. */
typedef int ft_create_csr_function(void **, int, int, int, const int32_t *, const int32_t *, const int32_t *,
                                   const ft_real *);
typedef int ft_mv_hint_function(void *, int, ft_matrix_descr, int);
typedef int ft_mm_hint_function(void *, int, ft_matrix_descr, int, int, int);
typedef int ft_handle_function(void *);
typedef int ft_mv_function(int, ft_real, void *, ft_matrix_descr, const ft_real *, ft_real, ft_real *);
typedef int ft_mm_function(int, ft_real, void *, ft_matrix_descr, int, const ft_real *, int, int, ft_real, ft_real *,
                           int);
typedef void ft_gemm_function(int, int, int, int, int, int, ft_real, const ft_real *, int, const ft_real *, int,
                              ft_real, ft_real *, int);
typedef void ft_gemv_function(int, int, int, int, ft_real, const ft_real *, int, const ft_real *, int, ft_real,
                              ft_real *, int);
typedef ft_real ft_dot_function(int, const ft_real *, int, const ft_real *, int);

/* The library, and the sparse product that was prepared last. */
static struct {
    void *library;         /* The handle from dlopen. */
    void *matrix;          /* MKL's handle of the sparse operand. */
    ft_matrix_descr descr; /* Whether that is a whole matrix, or the upper half of a symmetric one. */
    ft_packed arrays;      /* The arrays of a transpose or a half, which MKL does not copy. */
    int dense_cols;        /* The columns of the dense operand and of the output. */
    ft_mv_function *mv;    /* The product with a vector. */
    ft_mm_function *mm;    /* The product with a dense matrix. */
} ft_mkl;

/* MKL calls this to ask whether the processor is Intel's. Otherwise it takes a slower path, which would make the
 * comparison unfair to it. */
int mkl_serv_intel_cpu_true(void) {
    return 1;
}

/* MKL may also reach that function through this one. */
int (*mkl_serv_get_cpu_true(void))(void) {
    return mkl_serv_intel_cpu_true;
}

/* Makes the symbols of the library that defines `symbol` visible to libraries that are loaded later. */
static void ft_make_global(void *symbol) {
    Dl_info info;
    if (dladdr(symbol, &info)) {
        dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
    }
}

/* Loads MKL, limited to an instruction set. A process keeps the one that it first loaded MKL with. Returns NULL, or the
 * reason for a failure. */
static const char *ft_load_mkl(int64_t instruction_set) {
    static const char *const instruction_sets[] = {"AVX512", "AVX2", "SSE4_2"};
    if (ft_mkl.library) {
        return NULL;
    }
    /* MKL must use the kernels' OpenMP runtime, because two pools of spinning threads would disturb both timings. */
    setenv("MKL_THREADING_LAYER", "GNU", 1);
    setenv("MKL_INTERFACE_LAYER", "LP64", 1);
    unsetenv("MKL_NUM_THREADS");
    setenv("MKL_ENABLE_INSTRUCTIONS", instruction_sets[instruction_set], 1);
    ft_make_global((void *)omp_get_max_threads);
    ft_make_global((void *)mkl_serv_intel_cpu_true);
    ft_mkl.library = dlopen(FT_MKL_PATH, RTLD_NOW | RTLD_GLOBAL);
    return ft_mkl.library ? NULL : dlerror();
}

/* The positions of a sparse product's options. */
enum {
    FT_MKL_INSTRUCTION_SET, /* The argument of ft_load_mkl. */
    FT_MKL_OPTIMIZES,       /* Whether MKL's inspector optimises the matrix. */
    FT_MKL_TRANSPOSED,      /* Whether the product is with the transpose. */
    FT_MKL_DENSE_COLS,      /* The columns of the dense operand. */
    FT_MKL_TAKES_HALF       /* Whether MKL gets the upper half of a symmetric matrix. */
};

/* Replaces a matrix and its values by their upper half, which lies in `ft_mkl.arrays`. Returns 0 if memory runs out. */
static int ft_keep_upper_half(ft_matrix *matrix, const ft_real **values) {
    int64_t max_entries = (matrix->ptr[matrix->rows] + matrix->rows) / 2;
    int failed = 0;
    int32_t *ptr = ft_allocate(&ft_mkl.arrays, "half_ptr", (matrix->rows + 1) * (int64_t)sizeof *ptr, &failed);
    int32_t *idx = ft_allocate(&ft_mkl.arrays, "half_idx", max_entries * (int64_t)sizeof *idx, &failed);
    ft_real *half = ft_allocate(&ft_mkl.arrays, "half_value", max_entries * (int64_t)sizeof *half, &failed);
    if (failed) {
        return 0;
    }
    ptr[0] = 0;
    for (int64_t row = 0; row < matrix->rows; row++) {
        int32_t kept = ptr[row];
        for (int32_t entry = matrix->ptr[row]; entry < matrix->ptr[row + 1]; entry++) {
            if (matrix->idx[entry] >= row && kept < max_entries) {
                idx[kept] = matrix->idx[entry];
                half[kept++] = (*values)[entry];
            }
        }
        ptr[row + 1] = kept;
    }
    *matrix = (ft_matrix){matrix->rows, matrix->cols, ptr, idx, NULL};
    *values = half;
    return 1;
}

/* Gives MKL the matrix. The arguments are its rows, its columns, its three CSR arrays, and the options. */
const char *ft_mkl_prepare(void *const *arguments) {
    const int64_t *options = arguments[5];
    const char *error = ft_load_mkl(options[FT_MKL_INSTRUCTION_SET]);
    if (error) {
        return error;
    }
#define FT_MKL_FIND(name) dlsym(ft_mkl.library, "mkl_sparse_" name)
    ft_create_csr_function *create = FT_MKL_FIND(FT_MKL_TYPE "_create_csr");
    ft_mv_hint_function *hint_mv = FT_MKL_FIND("set_mv_hint");
    ft_mm_hint_function *hint_mm = FT_MKL_FIND("set_mm_hint");
    ft_handle_function *optimize = FT_MKL_FIND("optimize");
    ft_handle_function *destroy = FT_MKL_FIND("destroy");
    ft_mkl.mv = FT_MKL_FIND(FT_MKL_TYPE "_mv");
    ft_mkl.mm = FT_MKL_FIND(FT_MKL_TYPE "_mm");
    if (!create || !hint_mv || !hint_mm || !optimize || !destroy || !ft_mkl.mv || !ft_mkl.mm) {
        return "this MKL lacks the sparse functions";
    }

    if (ft_mkl.matrix) {
        destroy(ft_mkl.matrix);
        ft_mkl.matrix = NULL;
    }
    ft_release(&ft_mkl.arrays);
    ft_matrix matrix = {*(const int64_t *)arguments[0], *(const int64_t *)arguments[1], arguments[2], arguments[3],
                        NULL};
    const ft_real *values = arguments[4];
    if (options[FT_MKL_TRANSPOSED]) {
        ft_packed *transposed = &ft_mkl.arrays;
        error = ft_store_transposed(matrix, values, transposed);
        if (error) {
            return error;
        }
        matrix = (ft_matrix){matrix.cols, matrix.rows, ft_find(transposed, "transposed_ptr"),
                             ft_find(transposed, "transposed_idx"), NULL};
        values = ft_find(transposed, "transposed_value");
    }
    ft_mkl.descr = (ft_matrix_descr){FT_MKL_GENERAL, 0, 0};
    if (options[FT_MKL_TAKES_HALF]) {
        ft_mkl.descr = (ft_matrix_descr){FT_MKL_SYMMETRIC, FT_MKL_UPPER, FT_MKL_NON_UNIT};
        if (!ft_keep_upper_half(&matrix, &values)) {
            return "out of memory";
        }
    }
    if (create(&ft_mkl.matrix, FT_MKL_ZERO_BASED, (int)matrix.rows, (int)matrix.cols, matrix.ptr, matrix.ptr + 1,
               matrix.idx, values)) {
        return "MKL refused the matrix";
    }

    ft_mkl.dense_cols = (int)options[FT_MKL_DENSE_COLS];
    if (options[FT_MKL_OPTIMIZES] && ft_mkl.dense_cols == 1) {
        hint_mv(ft_mkl.matrix, FT_MKL_NON_TRANSPOSE, ft_mkl.descr, FT_MKL_EXPECTED_CALLS);
    }
    if (options[FT_MKL_OPTIMIZES] && ft_mkl.dense_cols > 1) {
        hint_mm(ft_mkl.matrix, FT_MKL_NON_TRANSPOSE, ft_mkl.descr, FT_MKL_ROW_MAJOR, ft_mkl.dense_cols,
                FT_MKL_EXPECTED_CALLS);
    }
    return options[FT_MKL_OPTIMIZES] && optimize(ft_mkl.matrix) ? "MKL could not optimise the matrix" : NULL;
}

/* Runs the sparse product. The arguments are the dense operand and the output. */
const char *ft_mkl_run(void *const *arguments) {
    int cols = ft_mkl.dense_cols;
    int status;
    if (cols == 1) {
        status = ft_mkl.mv(FT_MKL_NON_TRANSPOSE, 1, ft_mkl.matrix, ft_mkl.descr, arguments[0], 0, arguments[1]);
    } else {
        status = ft_mkl.mm(FT_MKL_NON_TRANSPOSE, 1, ft_mkl.matrix, ft_mkl.descr, FT_MKL_ROW_MAJOR, arguments[0], cols,
                           cols, 0, arguments[1], cols);
    }
    return status ? "MKL's product failed" : NULL;
}

/* The BLAS routines. */
enum {
    FT_GEMM,
    FT_GEMV,
    FT_DOT
};

/* The options of the dense product that was prepared last, in the order in which they are passed. */
static struct {
    int64_t instruction_set;  /* The argument of ft_load_mkl. */
    int64_t routine;          /* FT_GEMM, FT_GEMV or FT_DOT. */
    int64_t m;                /* The rows of the output. */
    int64_t n;                /* The columns of the output. */
    int64_t k;                /* The length of the reduction. */
    int64_t left_transposed;  /* Whether the left operand is stored as k x m. */
    int64_t right_transposed; /* Whether the right operand is stored as n x k. */
    double alpha;             /* The product's factor, which is passed as the bits of a double. */
} ft_blas;

/* The address of that product's routine. */
static void *ft_blas_routine;

/* Finds the routine of a dense product. The only argument is the options. */
const char *ft_blas_prepare(void *const *arguments) {
    static const char *const names[] = {"cblas_" FT_MKL_TYPE "gemm", "cblas_" FT_MKL_TYPE "gemv",
                                        "cblas_" FT_MKL_TYPE "dot"};
    __builtin_memcpy(&ft_blas, arguments[0], sizeof ft_blas);
    const char *error = ft_load_mkl(ft_blas.instruction_set);
    if (error) {
        return error;
    }
    ft_blas_routine = dlsym(ft_mkl.library, names[ft_blas.routine]);
    return ft_blas_routine ? NULL : "this MKL lacks BLAS";
}

/* Runs the dense product. The arguments are the left operand, the right operand and the output. */
const char *ft_blas_run(void *const *arguments) {
    ft_real *left = arguments[0];
    ft_real *right = arguments[1];
    ft_real *output = arguments[2];
    ft_real alpha = (ft_real)ft_blas.alpha;
    int m = (int)ft_blas.m;
    int n = (int)ft_blas.n;
    int k = (int)ft_blas.k;
    int left_transposed = (int)ft_blas.left_transposed;
    int right_transposed = (int)ft_blas.right_transposed;
    if (ft_blas.routine == FT_GEMM) {
        ft_gemm_function *gemm = ft_blas_routine;
        gemm(FT_MKL_ROW_MAJOR, FT_CBLAS_NO_TRANS + left_transposed, FT_CBLAS_NO_TRANS + right_transposed, m, n, k,
             alpha, left, left_transposed ? m : k, right, right_transposed ? k : n, 0, output, n);
    }
    if (ft_blas.routine == FT_GEMV) {
        ft_gemv_function *gemv = ft_blas_routine;
        gemv(FT_MKL_ROW_MAJOR, FT_CBLAS_NO_TRANS + left_transposed, left_transposed ? k : m, left_transposed ? m : k,
             alpha, left, left_transposed ? m : k, right, 1, 0, output, 1);
    }
    if (ft_blas.routine == FT_DOT) {
        ft_dot_function *dot = ft_blas_routine;
        *output = dot(k, left, 1, right, 1);
    }
    return NULL;
}
