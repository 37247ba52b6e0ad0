cmake_minimum_required(VERSION 3.21)
project(bench_objects LANGUAGES C)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(bench_objects MODULE WITH_SOABI objects.c)
target_compile_options(bench_objects PRIVATE -fno-plt)
