# What `cmake --install` puts under the prefix. No installed file names the prefix, so it can move.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tokenwire)

install(TARGETS tokenwire)
install(FILES docs/tokenwire.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(TARGETS tokenwire_shared tokenwire_static EXPORT tokenwire-targets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/tokenwire ${generated}/tokenwire TYPE INCLUDE)

install(EXPORT tokenwire-targets NAMESPACE tokenwire:: DESTINATION ${package_folder})
write_basic_package_version_file(tokenwire-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/tokenwire-config.cmake ${PROJECT_BINARY_DIR}/tokenwire-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH libdir_to_includedir
     ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tokenwire.pc.in tokenwire.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tokenwire.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
