# Tests of the C API, built as a user would: against an installed copy. scripts/test-c-api.sh runs them.
cmake_minimum_required(VERSION 3.20...3.31)
project(GeistVkTests LANGUAGES C CXX)

option(SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
set(SHADER_DIR "${PROJECT_SOURCE_DIR}/../shaders" CACHE PATH "The shader sources of the installed library")

find_package(GeistVk 0.1 REQUIRED)
find_package(Threads REQUIRED)
enable_testing()

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 11)
set(CMAKE_CXX_EXTENSIONS OFF)
# The header must pass these warnings too.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-g -Wall -Wextra -Wpedantic -Werror)
if(SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
link_libraries(GeistVk::geist_vk m)
if(MINGW)
  # Windows looks for DLLs beside the program, and mingw's own are not there.
  add_link_options(-static)
  get_target_property(dll GeistVk::geist_vk IMPORTED_LOCATION)
  configure_file("${dll}" . COPYONLY)
endif()

add_executable(transformer transformer.c)
add_test(NAME transformer COMMAND transformer)

add_executable(cpp_user cpp_user.cpp)
add_test(NAME cpp_user COMMAND cpp_user)

# The library takes a file from this folder in place of its own.
set(broken "${PROJECT_BINARY_DIR}/broken-shaders")
file(READ "${SHADER_DIR}/base/prelude.glsl" prelude)
file(WRITE "${broken}/base/prelude.glsl" "#if TUNED\n#error broken on purpose\n#endif\n${prelude}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${SHADER_DIR}/base/prelude.glsl")

file(GLOB harness_sources CONFIGURE_DEPENDS harness/*.c)
add_executable(harness ${harness_sources})
target_compile_definitions(harness PRIVATE _POSIX_C_SOURCE=200809L BROKEN_SHADERS="${broken}")
target_link_libraries(harness Threads::Threads)
foreach(suite library no_device buffers tensors graphs ops lifetimes threads fallbacks strict_option strict_variable
    null_pointers unknown_values ranges shapes limits other_device engine host_memory no_host_memory copies)
  add_test(NAME ${suite} COMMAND harness ${suite})
endforeach()

if(NOT WIN32)
  add_test(NAME coverage COMMAND "${CMAKE_COMMAND}" -DNM=${CMAKE_NM} -DHARNESS=$<TARGET_FILE:harness>
    -DLIBRARY=$<TARGET_FILE:GeistVk::geist_vk> -P "${PROJECT_SOURCE_DIR}/coverage.cmake")
endif()

get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES TIMEOUT 300
  ENVIRONMENT "LSAN_OPTIONS=suppressions='${PROJECT_SOURCE_DIR}/driver-leaks.txt'")
set_property(TEST no_device APPEND PROPERTY ENVIRONMENT VK_DRIVER_FILES=none.json VK_ICD_FILENAMES=none.json)
