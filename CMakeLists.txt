# Builds geist-vk with cargo, and offers it as the target GeistVk::geist_vk.
cmake_minimum_required(VERSION 3.20...3.31)

file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/Cargo.toml" version_line REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(GeistVk VERSION ${version} DESCRIPTION "Tensor graphs on Vulkan devices" LANGUAGES C)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Cargo.toml)

if(NOT CMAKE_SYSTEM_NAME MATCHES "^(Linux|Windows)$")
  message(FATAL_ERROR "geist-vk's CMake package supports Linux and Windows: on ${CMAKE_SYSTEM_NAME}, use cargo")
endif()
set(GEIST_VK_RUST_TARGET "" CACHE STRING "The target to give cargo, if it is not cargo's default")
if(CMAKE_CROSSCOMPILING AND NOT GEIST_VK_RUST_TARGET)
  message(FATAL_ERROR "To cross-compile geist-vk, set GEIST_VK_RUST_TARGET, as in aarch64-unknown-linux-gnu")
endif()

include(GNUInstallDirs)

find_program(GEIST_VK_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin" "$ENV{USERPROFILE}/.cargo/bin"
  NO_CMAKE_FIND_ROOT_PATH)
if(NOT GEIST_VK_CARGO)
  message(FATAL_ERROR "geist-vk needs cargo: install Rust from https://rustup.rs, or set GEIST_VK_CARGO")
endif()
set(GEIST_VK_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo keeps its build")
set(top_level OFF)
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(top_level ON)
endif()
option(GEIST_VK_INSTALL "Install geist-vk with `cmake --install`" ${top_level})

set(cargo_options --release --locked --target-dir "${GEIST_VK_CARGO_TARGET_DIR}")
if(GEIST_VK_RUST_TARGET)
  list(APPEND cargo_options --target ${GEIST_VK_RUST_TARGET})
endif()
set(built "${GEIST_VK_CARGO_TARGET_DIR}/${GEIST_VK_RUST_TARGET}/release")
set(command "${PROJECT_BINARY_DIR}/bin/geist-vk${CMAKE_EXECUTABLE_SUFFIX}")

# `link_names` are the files through which linkers and the loader reach `library`.
if(WIN32)
  set(built_library geist_vk.dll)
  set(library_name geist_vk.dll)
  set(library "${PROJECT_BINARY_DIR}/bin/${library_name}")
  # The import library is of the kind that goes with Rust's toolchain, whatever the C compiler is.
  set(rust_target "${GEIST_VK_RUST_TARGET}")
  if(NOT rust_target)
    execute_process(COMMAND "${GEIST_VK_CARGO}" -vV OUTPUT_VARIABLE rust_target COMMAND_ERROR_IS_FATAL ANY)
  endif()
  if(rust_target MATCHES "-windows-msvc")
    set(built_imports geist_vk.dll.lib)
    set(link_names "${PROJECT_BINARY_DIR}/lib/geist_vk.lib")
  else()
    set(built_imports libgeist_vk.dll.a)
    set(link_names "${PROJECT_BINARY_DIR}/lib/libgeist_vk.dll.a")
  endif()
  set(make_link_names COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}/${built_imports}" "${link_names}")
  set(link_property IMPORTED_IMPLIB "${link_names}")
else()
  # build.rs puts this name into the library. It never changes, because the interface only grows.
  set(soname libgeist_vk.so.0)
  set(built_library libgeist_vk.so)
  set(library_name libgeist_vk.so.${PROJECT_VERSION})
  set(library "${PROJECT_BINARY_DIR}/lib/${library_name}")
  set(link_names "${PROJECT_BINARY_DIR}/lib/${soname}" "${PROJECT_BINARY_DIR}/lib/libgeist_vk.so")
  set(make_link_names
    COMMAND "${CMAKE_COMMAND}" -E create_symlink ${library_name} "${PROJECT_BINARY_DIR}/lib/${soname}"
    COMMAND "${CMAKE_COMMAND}" -E create_symlink ${soname} "${PROJECT_BINARY_DIR}/lib/libgeist_vk.so")
  set(link_property IMPORTED_SONAME ${soname})
endif()

# Always runs: cargo knows what is stale. Every CMake configuration gets the release build.
add_custom_target(geist_vk_build ALL
  COMMAND "${GEIST_VK_CARGO}" build ${cargo_options}
  COMMAND "${CMAKE_COMMAND}" -E make_directory "${PROJECT_BINARY_DIR}/lib" "${PROJECT_BINARY_DIR}/bin"
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}/${built_library}" "${library}"
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}/geist-vk${CMAKE_EXECUTABLE_SUFFIX}" "${command}"
  ${make_link_names}
  BYPRODUCTS "${library}" "${command}" ${link_names}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Building geist-vk with cargo"
  USES_TERMINAL VERBATIM)

add_library(GeistVk::geist_vk SHARED IMPORTED GLOBAL)
set_target_properties(GeistVk::geist_vk PROPERTIES
  IMPORTED_LOCATION "${library}"
  ${link_property}
  INTERFACE_INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/include")
add_dependencies(GeistVk::geist_vk geist_vk_build)

if(GEIST_VK_INSTALL)
  include(cmake/Install.cmake)
endif()
