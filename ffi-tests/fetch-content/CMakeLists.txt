# A project that builds geist-vk from the git URL in GEIST_VK_URL.
cmake_minimum_required(VERSION 3.20...3.31)
project(Engine LANGUAGES C)

include(FetchContent)
FetchContent_Declare(GeistVk GIT_REPOSITORY "${GEIST_VK_URL}" GIT_TAG main)
FetchContent_MakeAvailable(GeistVk)

add_executable(transformer "${geistvk_SOURCE_DIR}/ffi-tests/transformer.c")
target_link_libraries(transformer GeistVk::geist_vk m)
