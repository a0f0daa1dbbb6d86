cmake_minimum_required(VERSION 3.20...3.31)
project(SmolLM2 LANGUAGES CXX)

find_package(GeistVk 0.1 REQUIRED)

add_executable(smollm2 main.cpp)
target_compile_features(smollm2 PRIVATE cxx_std_17)
target_link_libraries(smollm2 PRIVATE GeistVk::geist_vk)
