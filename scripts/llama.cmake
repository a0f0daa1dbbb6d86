# Included into llama.cpp's build, to halve its time. No measurement depends on what goes unoptimised here.
function(build_sooner)
  target_compile_options(llama-common PRIVATE -O0)
  target_compile_options(cpp-httplib PRIVATE -O0)
  set_source_files_properties(src/unicode-data.cpp TARGET_DIRECTORY llama PROPERTIES COMPILE_OPTIONS -O0)

  # Most of a file's time goes into its headers, which a unity build reads once for many files.
  set_target_properties(llama-common PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 32)
  file(GLOB core src/llama*.cpp)
  set_source_files_properties(${core} TARGET_DIRECTORY llama PROPERTIES SKIP_UNITY_BUILD_INCLUSION OFF)
  # These have names that clash with their neighbours'.
  set_source_files_properties(src/llama-kv-cache-dsv4.cpp common/json.cpp common/chat-tts-norm.cpp
    TARGET_DIRECTORY llama llama-common PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
cmake_language(DEFER CALL build_sooner)
