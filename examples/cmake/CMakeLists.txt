# A program that uses an export. Foretune runs once, as a step of the build, and the program needs nothing from it.
cmake_minimum_required(VERSION 3.18)
project(power_iteration C)

set(MATRIX "banded:rows=20000,band=2" CACHE STRING "The matrix to tune for: a file's absolute path, or a generator")
set(BUDGET 10 CACHE STRING "How many configurations to measure")
find_program(FORETUNE foretune REQUIRED)
find_package(OpenMP REQUIRED)

# To tune elsewhere and keep the export with your sources, leave this out, and point `tuned` at its folder.
set(tuned "${CMAKE_CURRENT_BINARY_DIR}/tuned")
add_custom_command(
  OUTPUT "${tuned}/spmv.c" "${tuned}/spmv.h"
  COMMAND "${CMAKE_COMMAND}" -E env "CC=${CMAKE_C_COMPILER}"
          "${FORETUNE}" tune spmv --device cpu --dtype f64 --input "A=${MATRIX}" --budget "${BUDGET}" --export "${tuned}"
  USES_TERMINAL VERBATIM)

add_library(spmv STATIC "${tuned}/spmv.c")
target_include_directories(spmv PUBLIC "${tuned}")
target_compile_options(spmv PRIVATE -O3 -march=native)
target_link_libraries(spmv PRIVATE OpenMP::OpenMP_C)

add_executable(power_iteration main.c)
target_link_libraries(power_iteration PRIVATE spmv m)
