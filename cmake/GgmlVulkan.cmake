# Puts geist-vk in the place of ggml's Vulkan backend, in any project that builds ggml with CMake:
#
#   cmake -B build -DCMAKE_PROJECT_INCLUDE=PREFIX/lib/cmake/GeistVk/GgmlVulkan.cmake
#
# CMake reads this file after every project() call, and ggml has one of its own.
if(NOT PROJECT_NAME STREQUAL "ggml")
  return()
endif()
if(CMAKE_VERSION VERSION_LESS 3.19)
  message(FATAL_ERROR "geist-vk's hook needs CMake 3.19 or later")
endif()

include("${CMAKE_CURRENT_LIST_DIR}/GeistVkConfig.cmake")
set(geist_vk_exports "${CMAKE_CURRENT_LIST_DIR}/ggml-exports.list")

# Only within ggml, which would look for the Vulkan SDK. The host still sees what it asked for.
set(GGML_VULKAN OFF)

function(geist_vk_add_ggml_vulkan)
  if(GGML_BACKEND_DL)
    message(FATAL_ERROR "With GGML_BACKEND_DL the hook is not needed: build without it, and run `geist-vk install`")
  endif()
  # An empty archive, for build scripts that name it.
  file(CONFIGURE OUTPUT geist-vk.c CONTENT "typedef int geist_vk_stands_in;\n")
  add_library(ggml-vulkan STATIC "${CMAKE_CURRENT_BINARY_DIR}/geist-vk.c")
  target_link_libraries(ggml-vulkan PUBLIC GeistVk::geist_vk)
  target_link_libraries(ggml PUBLIC ggml-vulkan)
  target_compile_definitions(ggml PUBLIC GGML_USE_VULKAN)
  if(NOT BUILD_SHARED_LIBS)
    # geist-vk looks ggml's functions up by name, in the program that holds them.
    target_link_options(ggml-vulkan INTERFACE "LINKER:--export-dynamic-symbol-list=${geist_vk_exports}")
  endif()
  install(TARGETS ggml-vulkan ARCHIVE)
  message(STATUS "Including geist-vk as the Vulkan backend")
endfunction()

cmake_language(DEFER CALL geist_vk_add_ggml_vulkan)
