# Builds geist-vk with cargo, and offers it as the target GeistVk::geist_vk.
cmake_minimum_required(VERSION 3.20...3.31)

file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/Cargo.toml" version_line REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(GeistVk VERSION ${version} DESCRIPTION "Tensor graphs on Vulkan devices" LANGUAGES C)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Cargo.toml)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR CMAKE_CROSSCOMPILING)
  message(FATAL_ERROR "geist-vk's CMake package supports only native Linux builds")
endif()

include(GNUInstallDirs)

find_program(GEIST_VK_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
if(NOT GEIST_VK_CARGO)
  message(FATAL_ERROR "geist-vk needs cargo: install Rust from https://rustup.rs, or set GEIST_VK_CARGO")
endif()
set(GEIST_VK_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo keeps its build")
set(top_level OFF)
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(top_level ON)
endif()
option(GEIST_VK_INSTALL "Install geist-vk with `cmake --install`" ${top_level})

# build.rs puts this name into the library. It never changes, because the interface only grows.
set(soname libgeist_vk.so.0)
set(library_name libgeist_vk.so.${PROJECT_VERSION})
set(library "${PROJECT_BINARY_DIR}/lib/${library_name}")
set(command "${PROJECT_BINARY_DIR}/bin/geist-vk")
set(built "${GEIST_VK_CARGO_TARGET_DIR}/release")

# Always runs: cargo knows what is stale. Every CMake configuration gets the release build.
add_custom_target(geist_vk_build ALL
  COMMAND "${GEIST_VK_CARGO}" build --release --locked --target-dir "${GEIST_VK_CARGO_TARGET_DIR}"
  COMMAND "${CMAKE_COMMAND}" -E make_directory "${PROJECT_BINARY_DIR}/lib" "${PROJECT_BINARY_DIR}/bin"
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}/libgeist_vk.so" "${library}"
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}/geist-vk" "${command}"
  COMMAND "${CMAKE_COMMAND}" -E create_symlink ${library_name} "${PROJECT_BINARY_DIR}/lib/${soname}"
  COMMAND "${CMAKE_COMMAND}" -E create_symlink ${soname} "${PROJECT_BINARY_DIR}/lib/libgeist_vk.so"
  BYPRODUCTS "${library}" "${command}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Building geist-vk with cargo"
  USES_TERMINAL VERBATIM)

add_library(GeistVk::geist_vk SHARED IMPORTED GLOBAL)
set_target_properties(GeistVk::geist_vk PROPERTIES
  IMPORTED_LOCATION "${library}"
  IMPORTED_SONAME ${soname}
  INTERFACE_INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/include")
add_dependencies(GeistVk::geist_vk geist_vk_build)

if(GEIST_VK_INSTALL)
  include(cmake/Install.cmake)
endif()
