# Included into llama.cpp's build. These two take half of its time with the optimiser, and no measurement depends on them.
foreach(target llama-common cpp-httplib)
  cmake_language(EVAL CODE "cmake_language(DEFER CALL target_compile_options ${target} PRIVATE -O0)")
endforeach()
