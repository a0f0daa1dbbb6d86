# What `cmake --install` does. The package files find the prefix from their own place, so it can be moved.
include(CMakePackageConfigHelpers)

# Windows looks for a DLL beside the program.
if(WIN32)
  set(library_dir "${CMAKE_INSTALL_BINDIR}")
else()
  set(library_dir "${CMAKE_INSTALL_LIBDIR}")
endif()

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/GeistVk")
configure_package_config_file(cmake/GeistVkConfig.cmake.in GeistVkConfig.cmake
  INSTALL_DESTINATION "${package_dir}"
  PATH_VARS library_dir CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(GeistVkConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

file(RELATIVE_PATH pc_to_prefix "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
string(REGEX REPLACE "/$" "" pc_to_prefix "${pc_to_prefix}")
file(RELATIVE_PATH prefix_to_lib "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_LIBDIR}")
file(RELATIVE_PATH prefix_to_include "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/geist-vk.pc.in geist-vk.pc @ONLY)

install(PROGRAMS "${library}" DESTINATION "${library_dir}")
install(FILES ${link_names} DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(PROGRAMS "${command}" DESTINATION "${CMAKE_INSTALL_BINDIR}")
install(FILES include/geist_vk.h DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES "${PROJECT_BINARY_DIR}/GeistVkConfig.cmake" "${PROJECT_BINARY_DIR}/GeistVkConfigVersion.cmake"
  DESTINATION "${package_dir}")
install(FILES "${PROJECT_BINARY_DIR}/geist-vk.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
# All the pages, since they link to each other.
install(DIRECTORY docs/ DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/geist-vk")
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/geist-vk")

# For hosts with ggml built in.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  configure_file(cmake/geist-vk-ggml.pc.in geist-vk-ggml.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/geist-vk-ggml.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
  install(FILES cmake/GgmlVulkan.cmake cmake/ggml-exports.list DESTINATION "${package_dir}")
endif()
